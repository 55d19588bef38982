"""Dropout and random arrays."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from workload import Workload, node, torch_peers


def workloads(device: str) -> Iterator[Workload]:
    shape = [16384, 4096] if device == "cuda" else [2048, 1024]
    size = f"float32 {shape[0]}×{shape[1]}"
    yield Workload(
        f"dropout, {size}",
        [node("dropout", ["x", None, "seed"], ["y"], keep_probability=0.9)],
        lambda: {"x": torch.randn(shape, device=device), "seed": torch.tensor(1, device=device)},
        torch_peers(lambda x, _: F.dropout(x, 0.1)),
        target=0.8,
        is_checked=False,
    )
    # The seed is an input, or the graph would be folded into a constant.
    yield Workload(
        f"random_normal, {size}",
        [node("random_normal", [None, "seed"], ["y"], shape=shape)],
        lambda: {"seed": torch.tensor(1, device=device)},
        torch_peers(lambda _: torch.randn(shape, device=device)),
        target=0.8,
        is_checked=False,
    )
