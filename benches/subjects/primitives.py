"""Ops that are bound by memory bandwidth, `sequence_mask`, and large matrix products."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from workload import Workload, node, torch_peers


def normal(device: str, dtype: torch.dtype, **shapes: list[int]) -> Callable[[], dict[str, torch.Tensor]]:
    return lambda: {name: torch.randn(shape, dtype=dtype, device=device) for name, shape in shapes.items()}


def bandwidth_bound(device: str, dtype: torch.dtype, rows: int, columns: int) -> Iterator[Workload]:
    matrix, row = [rows, columns], [columns]

    def workload(
        name: str, op: str, peer: Callable[..., object], shapes: dict[str, list[int]], **args: object
    ) -> Workload:
        return Workload(
            f"{name}, {str(dtype).removeprefix('torch.')} {rows}×{columns}",
            [node(op, list(shapes), ["result"], **args)],
            normal(device, dtype, **shapes),
            torch_peers(peer),
            target=1,
        )

    yield workload("add a row", "add", lambda x, y: x + y, {"x": matrix, "y": row})
    yield workload("add a matrix", "add", lambda x, y: x + y, {"x": matrix, "y": matrix})
    yield workload("softmax", "softmax", lambda x: x.softmax(-1), {"x": matrix})
    yield workload(
        "layer_norm",
        "layer_norm",
        lambda x, gain, bias: F.layer_norm(x, row, gain, bias),
        {"x": matrix, "gain": row, "bias": row},
    )
    yield workload("sum over axis 0", "reduce_sum", lambda x: x.sum(0), {"x": matrix}, axes=[0])
    # A graph's outputs are dense, so the view is copied.
    yield workload("transposed copy", "transpose", lambda x: x.t().contiguous(), {"x": matrix})


def sequence_mask(device: str, rows: int, width: int) -> Workload:
    return Workload(
        f"sequence_mask, bool {rows}×{width}",
        [node("sequence_mask", ["lengths"], ["mask"], maxlen=width, truncate=True)],
        lambda: {"lengths": torch.randint(width + 1, [rows], device=device)},
        torch_peers(lambda lengths: torch.arange(width, device=device) < lengths[:, None]),
        target=1.5,
    )


def matmul(device: str, dtype: torch.dtype, size: int) -> Workload:
    return Workload(
        f"matmul, {str(dtype).removeprefix('torch.')} {size}³",
        [node("matmul", ["x", "y"], ["z"])],
        normal(device, dtype, x=[size, size], y=[size, size]),
        {"eager": torch.matmul},
        target=0.95,
    )


def workloads(device: str) -> Iterator[Workload]:
    if device == "cuda":
        yield from bandwidth_bound(device, torch.float16, 16384, 4096)
        yield sequence_mask(device, 65536, 4096)
        yield matmul(device, torch.float16, 8192)
        yield matmul(device, torch.float32, 4096)
    else:
        yield from bandwidth_bound(device, torch.float32, 2048, 1024)
        yield sequence_mask(device, 8192, 1024)
        yield matmul(device, torch.float32, 1024)
