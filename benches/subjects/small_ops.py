"""One op of each small family: rearranging, partitioning, merging, clipping and fake quantisation."""

from collections.abc import Iterator

import torch
from workload import Workload, node, torch_peers


def workloads(device: str) -> Iterator[Workload]:
    side = 8192 if device == "cuda" else 2048

    def arrays(*names: str) -> dict[str, torch.Tensor]:
        return {name: torch.randn(side, side, device=device) for name in names}

    yield Workload(
        f"roll, float32 {side}×{side} along both axes",
        [node("roll", ["x"], ["y"], shifts=[5, 7], axes=[0, 1])],
        lambda: arrays("x"),
        torch_peers(lambda x: x.roll((5, 7), (0, 1))),
        target=0.5,
    )
    yield Workload(
        f"dynamic_partition, float32 rows of {side}×{side} in two",
        [node("dynamic_partition", ["x", "ids"], ["y", "z"], count=2)],
        lambda: {**arrays("x"), "ids": torch.randint(2, (side,), device=device)},
        {"eager": lambda x, ids: (x[ids == 0], x[ids == 1])},
        target=0.5,
    )
    yield Workload(
        f"dynamic_stitch, float32 rows of {side}×{side}",
        [node("dynamic_stitch", ["rows", "x"], ["y"])],
        lambda: {"rows": torch.randperm(side, device=device), **arrays("x")},
        {"eager": lambda rows, x: torch.zeros_like(x).index_copy_(0, rows, x)},
        target=0.5,
    )
    yield Workload(
        f"merge_max, float32 3 of {side}×{side}",
        [node("merge_max", ["a", "b", "c"], ["y"])],
        lambda: arrays("a", "b", "c"),
        torch_peers(lambda a, b, c: a.maximum(b).maximum(c)),
        target=0.5,
    )
    yield Workload(
        f"clip_by_average_norm, float32 rows of {side}×{side}",
        [node("clip_by_average_norm", ["x"], ["y"], axes=[1], max_norm=1 / side)],
        lambda: arrays("x"),
        torch_peers(lambda x: x.renorm(2, 0, 1)),
        target=0.5,
    )
    # The inputs avoid ties, which PyTorch rounds to even.
    yield Workload(
        f"fake_quant_with_min_max_vars, float32 {side}×{side}",
        [node("fake_quant_with_min_max_vars", ["x"], ["y"], min=-4, max=127 / 32)],
        lambda: {"x": (arrays("x")["x"] * 32).round().add(0.25) / 32},
        torch_peers(lambda x: torch.fake_quantize_per_tensor_affine(x, 1 / 32, 128, 0, 255)),
        target=0.5,
    )
