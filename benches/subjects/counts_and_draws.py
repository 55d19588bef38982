"""Histograms, order statistics, long segment sums, and distributions other than the normal."""

from collections.abc import Callable, Iterator

import torch
from workload import Node, Workload, node

BINS = 1000


def workloads(device: str) -> Iterator[Workload]:
    rows, columns = (4096, 4096) if device == "cuda" else (512, 2048)
    size = rows * columns
    makers: dict[str, Callable[[], torch.Tensor]] = {
        "x": lambda: torch.randn(rows, columns, device=device),
        "vector": lambda: torch.randn(size, device=device),
        "ids": lambda: torch.randint(BINS, (size,), device=device),
        "many_ids": lambda: torch.randint(size // 16, (size,), device=device),
        "row_ids": lambda: torch.randint(BINS, (size // 64,), device=device),
        "rows": lambda: torch.randn(size // 64, 64, device=device),
        "rates": lambda: torch.rand(size, device=device) * 20 + 0.1,
        # As an input, it keeps the graph from being folded into a constant.
        "seed": lambda: torch.tensor(1, device=device),
    }

    def row(name: str, step: Node, peer: Callable[..., object]) -> Workload:
        def inputs() -> dict[str, torch.Tensor]:
            return {name: makers[name]() for name in step["inputs"] if name}

        # torch.compile has no kernels of its own for these.
        label, is_checked = f"{name}, {rows}×{columns}", not name.startswith("random")
        return Workload(label, [step], inputs, {"eager": peer}, target=0.5, is_checked=is_checked)

    yield row("bincount", node("bincount", ["ids"], ["y"]), torch.bincount)
    yield row("histogram", node("histogram", ["x"], ["y"], bins=BINS), lambda x: x.histc(BINS))
    yield row(
        "unsorted_segment_sum",
        node("unsorted_segment_sum", ["vector", "ids"], ["y"], count=BINS),
        lambda x, ids: x.new_zeros(BINS).index_add_(0, ids, x),
    )
    yield row(
        "unsorted_segment_sum, 16 terms each",
        node("unsorted_segment_sum", ["vector", "many_ids"], ["y"], count=size // 16),
        lambda x, ids: x.new_zeros(size // 16).index_add_(0, ids, x),
    )
    yield row(
        "unsorted_segment_sum, rows of 64",
        node("unsorted_segment_sum", ["rows", "row_ids"], ["y"], count=BINS),
        lambda x, ids: x.new_zeros(BINS, 64).index_add_(0, ids, x),
    )
    yield row(
        "unsorted_segment_max",
        node("unsorted_segment_max", ["vector", "ids"], ["y"], count=BINS),
        lambda x, ids: x.new_zeros(BINS).scatter_reduce_(0, ids, x, "amax", include_self=False),
    )
    yield row(
        "unsorted_segment_mean",
        node("unsorted_segment_mean", ["vector", "ids"], ["y"], count=BINS),
        lambda x, ids: x.new_zeros(BINS).scatter_reduce_(0, ids, x, "mean", include_self=False),
    )
    yield row("nth_element", node("nth_element", ["x"], ["y"], n=700), lambda x: x.kthvalue(701)[0])
    yield row(
        "random_gamma",
        node("random_gamma", [None, "rates", None, "seed"], ["y"]),
        lambda rates, _: torch._standard_gamma(rates),
    )
    yield row(
        "random_poisson",
        node("random_poisson", [None, "rates", "seed"], ["y"]),
        lambda rates, _: torch.poisson(rates),
    )
    yield row(
        "random_shuffle",
        node("random_shuffle", ["vector", "seed"], ["y"]),
        lambda x, _: x[torch.randperm(size, device=device)],
    )
