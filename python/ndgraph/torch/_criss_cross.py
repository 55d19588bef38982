"""Criss-cross attention, with the parameters of CCNet's module."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ndgraph.torch._autograd import gradient
from ndgraph.torch._custom_op import cast, custom_op


@custom_op("criss_cross_attention(Tensor q, Tensor k, Tensor v) -> Tensor")
def attend(_q: Tensor, _k: Tensor, v: Tensor) -> Tensor:
    return v.new_empty(v.shape)


@custom_op("criss_cross_attention_bp(Tensor q, Tensor k, Tensor v, Tensor dout) -> (Tensor, Tensor, Tensor)")
def attend_bp(*inputs: Tensor) -> tuple[Tensor, ...]:
    return tuple(one.new_empty(one.shape) for one in inputs[:3])


@gradient(attend)
def attend_gradient(inputs: Sequence[Tensor], _kept: Any, dout: Tensor) -> Any:
    return attend_bp(*inputs, dout)


def criss_cross_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Each pixel's attention over its row and column, for maps of [N, C, H, W]."""
    dtype = torch.promote_types(torch.promote_types(q.dtype, k.dtype), v.dtype)
    attended: Tensor = attend(cast(q, dtype), cast(k, dtype), cast(v, dtype))
    return attended


class CrissCrossAttention(torch.nn.Module):
    """`gamma * attention + x`. CCNet's checkpoints load into it."""

    def __init__(self, in_dim: int) -> None:
        super().__init__()
        self.query_conv = torch.nn.Conv2d(in_dim, in_dim // 8, 1)
        self.key_conv = torch.nn.Conv2d(in_dim, in_dim // 8, 1)
        self.value_conv = torch.nn.Conv2d(in_dim, in_dim, 1)
        self.gamma = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        return (
            self.gamma * criss_cross_attention(self.query_conv(x), self.key_conv(x), self.value_conv(x)) + x
        )
