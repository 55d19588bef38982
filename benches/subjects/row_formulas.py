"""Formulas with reductions in them, which no pass knows by name."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from subjects.primitives import normal
from torch import Tensor
from workload import Node, Workload, compiled, node


def total(op: str, source: str, result: str, axes: Sequence[int]) -> Node:
    return node(op, [source], [result], axes=list(axes), keep_dims=True)


class Formulas:
    def __init__(self, device: str, dtype: torch.dtype) -> None:
        self.device, self.dtype, self.dtype_name = device, dtype, str(dtype).removeprefix("torch.")

    def workload(
        self, name: str, nodes: Sequence[Node], peer: Callable[..., object], **shapes: list[int]
    ) -> Workload:
        size = "×".join(map(str, shapes["x"]))
        return Workload(
            f"{name}, {self.dtype_name} {size}",
            nodes,
            normal(self.device, self.dtype, **shapes),
            {"torch.compile": compiled(peer)},
            target=1 if self.device == "cuda" else None,
        )

    def rms_norm(self, shape: list[int]) -> Workload:
        def peer(x: Tensor, r: Tensor, w: Tensor, epsilon: Tensor) -> Tensor:
            h = (x + r).float()
            return (h / (h.square().mean(-1, keepdim=True) + epsilon).sqrt()).to(x.dtype) * w

        nodes = [
            node("add", ["x", "r"], ["sum"]),
            node("cast", ["sum"], ["h"], dtype="float32"),
            node("square", ["h"], ["squares"]),
            total("reduce_mean", "squares", "mean", [-1]),
            node("add", ["mean", "epsilon"], ["padded"]),
            node("sqrt", ["padded"], ["rms"]),
            node("divide", ["h", "rms"], ["wide"]),
            node("cast", ["wide"], ["scaled"], dtype=self.dtype_name),
            node("multiply", ["scaled", "w"], ["y"]),
        ]
        norm = self.workload("add, then an RMS norm", nodes, peer, x=shape, r=shape, w=shape[-1:])
        return replace(
            norm, inputs=lambda: {**norm.inputs(), "epsilon": torch.tensor(1e-5, device=self.device)}
        )

    def softmax(self, shape: list[int], axis: int) -> Workload:
        nodes = [
            node("multiply", ["x", "w"], ["scaled"]),
            node("add", ["scaled", "r"], ["scores"]),
            node("softmax", ["scores"], ["weights"], axis=axis),
            node("multiply", ["weights", "r"], ["y"]),
        ]
        return self.workload(
            f"softmax(x*w + r) * r over axis {axis}",
            nodes,
            lambda x, w, r: (x * w + r).softmax(axis) * r,
            x=shape,
            w=shape[-1:],
            r=shape,
        )

    def standardized(self, shape: list[int], axes: list[int]) -> Workload:
        def peer(x: Tensor) -> Tensor:
            centred = x - x.mean(axes, keepdim=True)
            return F.relu(centred * centred.square().mean(axes, keepdim=True).rsqrt())

        nodes = [
            total("reduce_mean", "x", "mean", axes),
            node("subtract", ["x", "mean"], ["centred"]),
            node("square", ["centred"], ["squares"]),
            total("reduce_mean", "squares", "variance", axes),
            node("rsqrt", ["variance"], ["scale"]),
            node("multiply", ["centred", "scale"], ["normal"]),
            node("relu", ["normal"], ["y"]),
        ]
        return self.workload(f"relu of standardized axes {axes}", nodes, peer, x=shape)

    def rescaled(self, shape: list[int]) -> Workload:
        def peer(x: Tensor) -> Tensor:
            least = x.amin(-1, keepdim=True)
            return (x - least) / (x.amax(-1, keepdim=True) - least)

        nodes = [
            total("reduce_min", "x", "least", [-1]),
            total("reduce_max", "x", "most", [-1]),
            node("subtract", ["most", "least"], ["range"]),
            node("subtract", ["x", "least"], ["above"]),
            node("divide", ["above", "range"], ["y"]),
        ]
        return self.workload("(x - min) / (max - min)", nodes, peer, x=shape)

    def layer_norm_gradient(self, shape: list[int]) -> Workload:
        def peer(x: Tensor, w: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
            _, mean, scale = torch.native_layer_norm(x, shape[-1:], w, w, 1e-5)
            backward = torch.ops.aten.native_layer_norm_backward
            dx, dgain, dbias = backward(dy, x, shape[-1:], mean, scale, w, w, [True] * 3)
            return dx + dy, dgain, dbias

        nodes = [
            node("layer_norm_bp", ["x", "w", "w", "dy"], ["dx", "dgain", "dbias"]),
            node("add", ["dx", "dy"], ["with_residual"]),
        ]
        return self.workload("gradients of x + layer_norm(x)", nodes, peer, x=shape, w=shape[-1:], dy=shape)

    def softmax_gradient(self, shape: list[int]) -> Workload:
        def peer(x: Tensor, w: Tensor, dy: Tensor) -> Tensor:
            y = (x * w).softmax(-1)
            return y * (dy - (y * dy).sum(-1, keepdim=True)) * w

        nodes = [
            node("multiply", ["x", "w"], ["scores"]),
            node("softmax_bp", ["scores", "dy"], ["dscores"]),
            node("multiply", ["dscores", "w"], ["dx"]),
        ]
        return self.workload("gradient of softmax(x*w)", nodes, peer, x=shape, w=shape[-1:], dy=shape)

    def add(self, shape: list[int]) -> Workload:
        """What moving the norm's arrays costs."""
        return self.workload("add alone", [node("add", ["x", "r"], ["y"])], torch.add, x=shape, r=shape)


def workloads(device: str) -> Iterator[Workload]:
    is_gpu = device == "cuda"
    formulas = Formulas(device, torch.float16 if is_gpu else torch.float32)
    matrix, batch = ([16384, 4096], 64) if is_gpu else ([8192, 2048], 8)
    if not is_gpu:
        yield formulas.add(matrix)
    yield formulas.rms_norm(matrix)
    yield formulas.softmax(matrix, -1)
    yield formulas.softmax([batch, 128, 4096], 1)
    yield formulas.standardized([batch * 256, 4096], [0])
    yield formulas.softmax([batch << 14, 32], -1)
    yield formulas.standardized([4, 1 << 22], [1])
    yield formulas.rescaled([batch << 10, 1000])
    yield formulas.softmax_gradient(matrix)
    yield formulas.layer_norm_gradient(matrix)
