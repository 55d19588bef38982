"""Factorisations of one large matrix and of many small ones, and the special functions."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from workload import Workload, node

Tensors = dict[str, torch.Tensor]


def general(shape: tuple[int, ...], device: str) -> Tensors:
    return {"x": torch.randn(shape, dtype=torch.float64, device=device) / shape[-1] ** 0.5}


def definite(shape: tuple[int, ...], device: str) -> Tensors:
    x = general(shape, device)["x"]
    return {"x": x @ x.mT + torch.eye(shape[-1], device=device)}


def system(shape: tuple[int, ...], device: str) -> Tensors:
    return {**general(shape, device), "b": torch.randn(*shape[:-1], 1, dtype=torch.float64, device=device)}


def least_squares(a: torch.Tensor, b: torch.Tensor) -> object:
    return torch.linalg.lstsq(a, b).solution


def factorisations(device: str) -> Iterator[Workload]:
    def workload(
        op: str,
        shape: tuple[int, ...],
        inputs: Callable[[tuple[int, ...], str], Tensors],
        peer: Callable[..., object],
        target: float = 0.5,
        outputs: int = 1,
        **args: object,
    ) -> Workload:
        label = ", ".join(
            [op, *(f"{name}={value}" for name, value in args.items()), f"float64 {'×'.join(map(str, shape))}"]
        )
        graph = [node(op, ["x", "b"] if inputs is system else ["x"], ["y", "z", "w"][:outputs], **args)]
        # Vectors differ from PyTorch's in their signs.
        arrays = partial(inputs, shape, device)
        return Workload(label, graph, arrays, {"eager": peer}, target, is_checked=outputs == 1)

    large, small = ((4096, 4096) if device == "cuda" else (512, 512)), (10000, 8, 8)
    for shape in (large, small):
        target = 0.9 if device == "cuda" else 0.8 if shape == large else 0.5
        yield workload("solve", shape, system, torch.linalg.solve, target)
        yield workload("cholesky", shape, definite, torch.linalg.cholesky, target)
        yield workload("svd", shape, general, torch.linalg.svdvals, target, compute_vectors=False)
        yield workload("matrix_determinant", shape, general, torch.linalg.det, target)
    medium = (1024, 1024) if device == "cuda" else (512, 512)
    yield workload("matrix_inverse", large, general, torch.linalg.inv)
    yield workload("matrix_inverse", (500, 64, 64), general, torch.linalg.inv)
    yield workload("matrix_band_part", (4096, 4096), general, torch.tril, lower=-1, upper=0)
    yield workload("qr", large, general, torch.linalg.qr, outputs=2)
    yield workload("svd", medium, general, torch.linalg.svd, outputs=3)
    yield workload("eigh", medium, definite, torch.linalg.eigh, outputs=2)
    yield workload("eig", (512, 512), general, torch.linalg.eig, outputs=2)
    # On CUDA, PyTorch's assumes a full rank, and ours does not.
    yield workload("lstsq", (4096, 256), system, least_squares)


def special_functions(device: str) -> Iterator[Workload]:
    count = 1 << (24 if device == "cuda" else 19)

    def arguments(names: list[str], dtype: torch.dtype) -> Tensors:
        return {name: 1.1 + 20 * torch.rand(count, dtype=dtype, device=device) for name in names}

    peers: list[tuple[str, list[str], Callable[..., object]]] = [
        ("lgamma", ["x"], torch.lgamma),
        ("digamma", ["x"], torch.digamma),
        ("zeta", ["x", "q"], torch.special.zeta),
        ("igamma", ["a", "x"], torch.igamma),
    ]
    for op, names, peer in peers:
        for dtype in [torch.float32, *[torch.float64] * (op == "lgamma")]:
            label = f"{op}, {str(dtype).removeprefix('torch.')} {count}"
            yield Workload(
                label, [node(op, names, ["y"])], partial(arguments, names, dtype), {"eager": peer}, 0.5
            )


def workloads(device: str) -> Iterator[Workload]:
    yield from factorisations(device)
    yield from special_functions(device)
