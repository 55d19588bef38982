"""What the planner adds to single ops: a fused chain and a fused reduction."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from subjects.primitives import normal
from workload import Workload, node, torch_peers


def fused(device: str, dtype: torch.dtype, rows: int, columns: int) -> Iterator[Workload]:
    size = f"{str(dtype).removeprefix('torch.')} {rows}×{columns}"
    inputs = normal(device, dtype, m=[rows, columns], w=[columns])
    scale = node("multiply", ["m", "w"], ["scaled"])
    chain = [
        node("add", ["scaled", "w"], ["shifted"]),
        node("gelu", ["shifted"], ["active"]),
        node("multiply", ["active", "m"], ["y"]),
    ]
    yield Workload(
        f"gelu(m*w + w) * m, {size}",
        [scale, *chain],
        inputs,
        torch_peers(lambda m, w: F.gelu(m * w + w) * m),
        1,
    )
    mean = [node("reduce_mean", ["scaled"], ["mean"], axes=[1]), node("tanh", ["mean"], ["y"])]
    yield Workload(
        f"tanh(mean(m*w)), {size}", [scale, *mean], inputs, torch_peers(lambda m, w: (m * w).mean(1).tanh())
    )


def workloads(device: str) -> Iterator[Workload]:
    if device == "cuda":
        yield from fused(device, torch.float16, 16384, 4096)
    else:
        yield from fused(device, torch.float32, 2048, 1024)
