"""Loops with small bodies, whose time is mostly that of going round."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import model_files as files
import torch
from workload import Node, Uncaptured, Workload, node

ITERATIONS = 1000
ROWS, WIDTH = 16, 640
SCANNED_STEPS, SCANNED_WIDTH = 100_000, 4


def recurrence() -> Node:
    variables = ["state", "i"]
    step = [node("matmul", ["state", "w"], ["product"]), node("tanh", ["product"], ["next"])]
    return {
        **node("while", ["h", "start"], ["y"]),
        "condition": {
            "inputs": variables,
            "nodes": [node("less", ["i", "limit"], ["more"])],
            "outputs": ["more"],
        },
        "body": {
            "inputs": variables,
            "nodes": [*step, node("add", ["i", "step"], ["following"])],
            "outputs": ["next", "following"],
        },
    }


def recurrence_inputs() -> dict[str, torch.Tensor]:
    """The state settles near its first signs, so that roundings do not grow."""
    w = 2 * torch.eye(WIDTH) + 0.1 * torch.randn(WIDTH, WIDTH) / WIDTH**0.5
    counts = {"start": torch.tensor(0), "step": torch.tensor(1), "limit": torch.tensor(ITERATIONS)}
    tensors = {"h": torch.randn(ROWS, WIDTH).sign().half(), "w": w.half(), **counts}
    return {name: tensor.cuda() for name, tensor in tensors.items()}


def host_loop(replays: bool) -> Callable[..., torch.Tensor]:
    """Reads the condition after each iteration, which it launches or replays as a CUDA graph."""

    @functools.cache
    def prepare(*tensors: torch.Tensor) -> tuple[Callable[[], None], list[torch.Tensor]]:
        h, w, start, step, limit = tensors
        state, i, more = h.clone(), start.clone(), start < limit

        def iterate() -> None:
            torch.tanh(state @ w, out=state)
            torch.lt(i.add_(step), limit, out=more)

        iterate()
        if not replays:
            return iterate, [state, i, more]
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            iterate()
        return graph.replay, [state, i, more]

    def run(*tensors: torch.Tensor) -> torch.Tensor:
        (h, _, start, _, limit), (iterate, (state, i, more)) = tensors, prepare(*tensors)
        state.copy_(h)
        torch.lt(i.copy_(start), limit, out=more)
        while more.item():
            iterate()
        return state

    return run


def write_scan(path: Path) -> None:
    import onnx.parser

    row, rows = f"float[{SCANNED_WIDTH}]", f"float[steps, {SCANNED_WIDTH}]"
    text = f"""
        <ir_version: 8, opset_import: ["": 17]>
        running_sums ({row} first, {rows} x) => ({row} total, {rows} sums) {{
            total, sums = Scan <num_scan_inputs = 1, body = step ({row} sum, {row} term) => ({row} next, {row} item) {{
                next = Add(sum, term)
                item = Identity(next)
            }}> (first, x)
        }}"""
    onnx.save(onnx.parser.parse_model(text), path)


def workloads(device: str) -> Iterator[Workload]:
    if device == "cuda":
        yield Workload(
            f"{ITERATIONS:,} iterations of tanh(h @ w), float16 {ROWS}×{WIDTH}, with the counter on the device",
            [recurrence()],
            recurrence_inputs,
            {
                "eager": Uncaptured(host_loop(False)),
                "a graph for each iteration": Uncaptured(host_loop(True)),
            },
            target=2,
        )
    else:
        yield Workload(
            f"Scan of {SCANNED_STEPS:,} steps that adds {SCANNED_WIDTH} floats",
            functools.partial(files.kept_file, "running_sums", write_scan),
            lambda: {"first": torch.zeros(SCANNED_WIDTH), "x": torch.randn(SCANNED_STEPS, SCANNED_WIDTH)},
            files.ONNX_RUNTIME,
            target=1,
        )
