"""The transducer's joint and loss, with the signatures of `apex.contrib.transducer`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ndgraph.torch._autograd import gradient
from ndgraph.torch._custom_op import accumulator, cast, custom_op

JOINT_INPUTS = "Tensor f, Tensor g, Tensor f_len, Tensor g_len"
JOINT_ARGS = "bool pack_output, SymInt packed_batch, bool relu, float dropout_prob"
LOSS_INPUTS = "Tensor x, Tensor labels, Tensor f_len, Tensor y_len"
LOSS_ARGS = 'int blank, str topology="regular", float fastemit_lambda=0.0, float delay_penalty=0.0'


@custom_op(
    f"transducer_joint({JOINT_INPUTS}, Tensor? batch_offset, Tensor? seed, {JOINT_ARGS}) -> Tensor",
    with_mask=False,
)
def transducer_joint(f: Tensor, g: Tensor, *rest: Any) -> Tensor:
    pack_output, packed_batch = rest[-4:-2]
    return f.new_empty([packed_batch, *f.shape[2:]] if pack_output else [*f.shape[:2], *g.shape[1:]])


@custom_op(
    f"transducer_joint_bp({JOINT_INPUTS}, Tensor dh, Tensor? batch_offset, Tensor? mask, Tensor? seed, {JOINT_ARGS})"
    " -> (Tensor, Tensor)"
)
def transducer_joint_bp(f: Tensor, g: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return f.new_empty(f.shape), g.new_empty(g.shape)


@gradient(transducer_joint)
def transducer_joint_gradient(inputs: Sequence[Any], _kept: Any, dh: Tensor) -> Any:
    return transducer_joint_bp(*inputs[:4], dh, inputs[4], None, *inputs[5:])


def losses_and_sums(x: Tensor, f_len: Tensor, cells: int, durations: int = 0) -> tuple[Tensor, Tensor]:
    """The outputs of a loss whose backward pass finds its sums over paths in their workspace."""
    wide = accumulator(x.dtype)
    # A row of scores has a pair of logarithms. A cell has another, one for each duration, and a pair of float64 sums.
    # The op checks that this is enough.
    logarithms = 2 * math.prod(x.shape[:-1]) + (2 + durations) * cells
    size = logarithms * wide.itemsize + 16 * cells + f_len.numel() * 64 + 4096
    return x.new_empty(f_len.shape, dtype=wide), x.new_zeros([size], dtype=torch.uint8)


@custom_op(
    f"transducer_loss({LOSS_INPUTS}, Tensor? batch_offset, {LOSS_ARGS}) -> (Tensor, Tensor workspace)",
    "transducer_loss_and_sums",
    with_grad=False,
)
def transducer_loss(x: Tensor, _labels: Tensor, f_len: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return losses_and_sums(x, f_len, math.prod(x.shape[:-1]))


@custom_op(
    f"transducer_loss_bp_from_sums({LOSS_INPUTS}, Tensor dloss, Tensor? batch_offset, Tensor workspace, {LOSS_ARGS})"
    " -> Tensor"
)
def transducer_loss_bp(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


@gradient(transducer_loss, keep_outputs=slice(1, 2))
def transducer_loss_gradient(
    inputs: Sequence[Any], kept: Sequence[Tensor], dloss: Tensor, *_: Any
) -> list[Tensor]:
    return [transducer_loss_bp(*inputs[:4], dloss, inputs[4], kept[0], *inputs[5:])]


class TransducerJoint(torch.nn.Module):
    """`f[:, :, None] + g[:, None]` within the lengths, with optional ReLU, dropout and packing.

    `opt` and `fwd_tile_size` tune Apex's kernels, and mean nothing here.
    """

    def __init__(
        self,
        pack_output: bool = False,
        relu: bool = False,
        dropout: bool = False,
        opt: int = 1,
        fwd_tile_size: int = 4,
        dropout_prob: float = 0.0,
    ) -> None:
        super().__init__()
        self.pack_output, self.relu, self.dropout, self.dropout_prob = (
            pack_output,
            relu,
            dropout,
            dropout_prob,
        )

    def forward(
        self,
        f: Tensor,
        g: Tensor,
        f_len: Tensor,
        g_len: Tensor,
        batch_offset: Tensor | None = None,
        packed_batch: int = 0,
    ) -> Tensor:
        dtype = torch.promote_types(f.dtype, g.dtype)
        probability = float(self.dropout_prob) if self.dropout and self.training else 0.0
        seed = torch.randint(2**62, [], device=f.device) if probability else None
        cells = int(packed_batch or (f_len * g_len).sum()) if self.pack_output else 0
        args = self.pack_output, cells, self.relu, probability
        joint: Tensor = transducer_joint(
            cast(f, dtype), cast(g, dtype), f_len, g_len, batch_offset, seed, *args
        )
        return joint


class TransducerLoss(torch.nn.Module):
    """Each item's RNN-T loss, from logits.

    `fuse_softmax_backward`, `opt` and `max_f_len` tune Apex's kernels, and mean nothing here.
    """

    # For a module that an earlier release pickled.
    topology, fastemit_lambda, delay_penalty = "regular", 0.0, 0.0

    def __init__(
        self,
        fuse_softmax_backward: bool = True,
        opt: int = 1,
        packed_input: bool = False,
        *,
        topology: str = "regular",
        fastemit_lambda: float = 0.0,
        delay_penalty: float = 0.0,
    ) -> None:
        super().__init__()
        self.packed_input = packed_input
        self.topology, self.fastemit_lambda, self.delay_penalty = topology, fastemit_lambda, delay_penalty

    def forward(
        self,
        x: Tensor,
        label: Tensor,
        f_len: Tensor,
        y_len: Tensor,
        blank_idx: int,
        batch_offset: Tensor | None = None,
        max_f_len: int | None = None,
    ) -> Tensor:
        if self.packed_input != (x.dim() == 2):
            raise ValueError(f"`packed_input` is {self.packed_input}, but x has shape {list(x.shape)}")
        args = blank_idx, self.topology, self.fastemit_lambda, self.delay_penalty
        losses: Tensor = transducer_loss(x, label, f_len, y_len, batch_offset, *args)[0]
        return losses
