"""What a subject is written with.

A subject is a file in `subjects/` whose `workloads(device)` yields `Workload`s. Yielding one must be cheap:
tensors are made, and peers compiled, only if the workload is run.
"""

import atexit
import functools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

Node = dict[str, Any]


@dataclass(frozen=True)
class Program:
    """A peer in a process of its own, so that its peak memory can be told.

    It is run as `ndgraph bench` is, with `command` in place of those two words, and prints the same JSON. In that,
    `outputs` may name a file of its results.
    """

    command: Sequence[str]


@dataclass(frozen=True)
class Requests:
    """A contender on CUDA whose calls differ. Each is made once, so the first sight of a shape counts.

    `serve` is given the input tensors. It yields when it has compiled, and in its turn when it is ready to start. Then
    it yields the result of each request, which it has waited for. The last is compared.
    """

    serve: Callable[..., Iterator[object]]


class Captured:
    """A peer that replays `function` as a CUDA graph, on the tensors that it was captured with.

    Every function that does not wait for the GPU gets such a twin, so a subject need only name one for a function that
    waits unless it is being captured.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.graph: torch.cuda.CUDAGraph | None = None

    def capture(self, *tensors: torch.Tensor) -> object:
        """Gives the result, which each replay fills. Compiling and tuning must be over."""
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            return self.function(*tensors)

    def __call__(self, *tensors: torch.Tensor) -> object:
        if self.graph is None:
            return self.function(*tensors)
        self.graph.replay()
        return None


@dataclass(frozen=True)
class Uncaptured:
    """A function that must not get a captured twin, as one that reads the host's memory."""

    function: Callable[..., object]

    def __call__(self, *tensors: torch.Tensor) -> object:
        return self.function(*tensors)


# A function is called with the workload's input tensors, in their order.
Peer = Callable[..., object] | Program | Requests


@dataclass(frozen=True)
class Training:
    """Turns a graph whose output is a loss into a step that also updates some of its inputs, as variables."""

    # Their names and shapes.
    weights: Mapping[str, Sequence[int]]
    updater: str
    # How many arrays the updater keeps for each.
    states: int
    args: Mapping[str, object]


@dataclass(frozen=True)
class Workload:
    """One row of the table."""

    name: str
    # Nodes, of which the values that none reads are the outputs; or a function that gives a graph's file.
    graph: Sequence[Node] | Callable[[], Path]
    # Makes the graph's inputs, by name, on the device.
    inputs: Callable[[], Mapping[str, torch.Tensor]]
    peers: Mapping[str, Peer]
    # The least acceptable ratio of the fastest peer's time to ours.
    target: float | None = None
    # The outputs of `graph`'s nodes, where they are not just the unread values.
    outputs: Sequence[str] | None = None
    training: Training | None = None
    # What the graph is compiled for.
    precision: str = "f32"
    # What is timed in place of `ndgraph bench`.
    ours: Program | Requests | Uncaptured | None = None
    # Whether each tensor that the first peer gives must be among our outputs. Not so for random numbers, or for a peer
    # with weights of its own.
    is_checked: bool = True
    # A guess, by which the longest starts first.
    preparation_seconds: float = 0


def node(op: str, inputs: Sequence[str | None], outputs: Sequence[str], **args: object) -> Node:
    """A node of a JSON graph: `node("softmax", ["x"], ["y"], axis=-1)`."""
    return {"op": op, "inputs": list(inputs), "outputs": list(outputs), "args": args}


def graph_file(save: Callable[[Path], None]) -> Path:
    """A file for a graph that the Python package has built, which lasts as long as this process."""
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    save(path := Path(folder.name) / "graph.json")
    return path


def compiled(function: Callable[..., object], **options: Any) -> Callable[..., object]:
    """`torch.compile` for fixed shapes, put off until the first call because importing it takes seconds."""
    compile_once = functools.cache(lambda: torch.compile(function, dynamic=False, **options))
    return lambda *tensors: compile_once()(*tensors)


def torch_peers(function: Callable[..., object]) -> dict[str, Peer]:
    """`function` as it is and compiled."""
    return {"eager": function, "torch.compile": compiled(function)}


def with_gradients(forward: Callable[..., Any], leaves: int) -> Callable[..., object]:
    """Its last input is the upstream gradient, and the first `leaves` are differentiated."""

    def run(*tensors: torch.Tensor) -> object:
        own = [tensor.detach().requires_grad_() for tensor in tensors[:leaves]]
        result = forward(*own, *tensors[leaves:-1])
        return result, torch.autograd.grad(result, own, tensors[-1])

    return run


def peers_with_gradients(forward: Callable[..., object], leaves: int) -> dict[str, Peer]:
    return {
        "eager": with_gradients(forward, leaves),
        "torch.compile": with_gradients(compiled(forward), leaves),
    }
