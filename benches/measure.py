"""Runs one workload on ndgraph and on its peers."""

import gc
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from timing import median_ms
from training_step import make_step
from workload import OURS, Captured, Peer, Program, Workload

MEMORY_FOLDER = Path("/dev/shm")


@dataclass(frozen=True)
class Settings:
    device: str
    threads: int
    seconds: float
    binary: Path


@dataclass(frozen=True)
class Measurement:
    milliseconds: float
    # On the device that ran it. A function's share of this process's host memory cannot be told.
    peak_bytes: int | None


def write_graph(workload: Workload, tensors: Mapping[str, torch.Tensor], folder: Path) -> Path:
    if callable(workload.graph):
        return workload.graph()
    read = {name for node in workload.graph for name in node["inputs"]}
    unread = [name for node in workload.graph for name in node["outputs"] if name not in read]
    inputs = {
        name: {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}
        for name, tensor in tensors.items()
    }
    graph = {"ndgraph": 2, "inputs": inputs, "nodes": workload.graph, "outputs": workload.outputs or unread}
    path = folder / "graph.json"
    path.write_text(json.dumps(graph))
    return path


def time_program(program: Program, graph: Path, inputs: Path, settings: Settings) -> Measurement:
    options = ["--device", settings.device, "--threads", settings.threads, "--seconds", settings.seconds]
    words = [settings.binary if word == OURS else word for word in program.command]
    command = [*words, graph, "-i", inputs, *options, "--json"]
    finished = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        raise RuntimeError(finished.stderr.strip() or f"exit status {finished.returncode}")
    report = json.loads(finished.stdout)
    peak = "peak_host_bytes" if settings.device == "cpu" else "peak_device_bytes"
    return Measurement(report["median_ms"], report.get(peak))


def time_function(run: Callable[[], object], settings: Settings, unrelated_bytes: int) -> Measurement:
    if settings.device == "cpu":
        return Measurement(median_ms(run, lambda: None, settings.seconds), None)
    # Compiling and tuning take memory that a warm run does not.
    run()
    torch.cuda.reset_peak_memory_stats()
    milliseconds = median_ms(run, torch.cuda.synchronize, settings.seconds)
    return Measurement(milliseconds, torch.cuda.max_memory_allocated() - unrelated_bytes)


def forget_earlier_workloads(device: str) -> int:
    """Frees what can be freed, and gives the device memory that is still in use."""
    if "torch._dynamo" in sys.modules:
        # Past a few shapes of one function, torch.compile would silently run it eagerly.
        torch.compiler.reset()
    torch.manual_seed(0)
    if device == "cpu":
        return 0
    if torch.cuda.memory_allocated():
        gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_allocated()


def warm(workload: Workload, settings: Settings) -> None:
    """Makes the graph's file and calls each peer once, so that a later run finds both cached on disk."""
    forget_earlier_workloads(settings.device)
    if callable(workload.graph):
        workload.graph()
    tensors = workload.inputs()
    for peer in workload.peers.values():
        if not isinstance(peer, Program):
            peer(*tensors.values())


def measure(
    workload: Workload, peers: Mapping[str, Peer], settings: Settings
) -> dict[str, Measurement | Exception]:
    """Ours and each of `peers`, by name."""
    unrelated_bytes = forget_earlier_workloads(settings.device)
    tensors = workload.inputs()
    with tempfile.TemporaryDirectory(dir=MEMORY_FOLDER if MEMORY_FOLDER.is_dir() else None) as folder:
        graph, inputs = write_graph(workload, tensors, Path(folder)), Path(folder, "inputs.safetensors")
        # Copies, since the format refuses tensors that share memory.
        copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
        if workload.training:
            weights = {name: copies.pop(name) for name in workload.training.weights}
            make_step(graph, workload.training, weights, settings.binary)
        save_file(copies, inputs)
        del copies

        def attempt(peer: Peer) -> Measurement | Exception:
            try:
                if isinstance(peer, Program):
                    return time_program(peer, graph, inputs, settings)
                arguments = tuple(tensors.values())
                unseen_bytes = peer.capture(*arguments) if isinstance(peer, Captured) else 0
                return time_function(lambda: peer(*arguments), settings, unrelated_bytes - unseen_bytes)
            except Exception as failure:  # noqa: BLE001 - shown in the table, while the others go on
                return failure.with_traceback(None)

        contenders = {OURS: Program([OURS, "bench"]), **peers}
        return {name: attempt(peer) for name, peer in contenders.items()}
