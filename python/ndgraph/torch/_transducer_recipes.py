"""The pruned, token-and-duration and fused transducer losses, and alignment. Each loss gives one value for each item."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ndgraph.torch._autograd import gradient
from ndgraph.torch._custom_op import accumulator, cast, custom_op
from ndgraph.torch._transducer import losses_and_sums

TRANSCRIPTS = "Tensor labels, Tensor f_len, Tensor y_len"
LATTICE_ARGS = "int blank, bool zero_infinity, str topology, float fastemit_lambda, float delay_penalty"
SIMPLE_INPUTS = f"Tensor am, Tensor lm, {TRANSCRIPTS}"
SIMPLE_ARGS = f"float lm_scale, float am_scale, {LATTICE_ARGS}"
PRUNED_INPUTS = f"Tensor x, {TRANSCRIPTS}, Tensor starts"
TDT_ARGS = "int[] durations, float sigma, int blank, bool zero_infinity, float fastemit_lambda"
JOINT_INPUTS = f"Tensor f, Tensor g, Tensor weight, Tensor? bias, {TRANSCRIPTS}"
JOINT_ARGS = f"str activation, {LATTICE_ARGS}"


def cells_of(by_frame: Tensor, by_step: Tensor, *last: int) -> Tensor:
    shape = [*by_frame.shape[:2], *by_step.shape[1:2], *last]
    return by_frame.new_empty(shape, dtype=accumulator(by_frame.dtype))


def losses_of(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[:1], dtype=accumulator(x.dtype))


@custom_op(f"simple_transducer_loss({SIMPLE_INPUTS}, {SIMPLE_ARGS}) -> (Tensor, Tensor, Tensor)")
def simple_loss(am: Tensor, lm: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    return losses_of(am), cells_of(am, lm), cells_of(am, lm)


@custom_op(
    f"simple_transducer_loss_bp_from_occupancies({SIMPLE_INPUTS}, Tensor dloss, Tensor blank_occupancy, "
    f"Tensor label_occupancy, {SIMPLE_ARGS}) -> (Tensor, Tensor)"
)
def simple_loss_bp(am: Tensor, lm: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return am.new_empty(am.shape), lm.new_empty(lm.shape)


@gradient(simple_loss, keep_outputs=slice(1, 3))
def simple_loss_gradient(inputs: Sequence[Any], kept: Sequence[Tensor], dloss: Tensor, *_: Any) -> Any:
    return simple_loss_bp(*inputs[:5], dloss, *kept, *inputs[5:])


@custom_op(
    "transducer_prune_ranges(Tensor blank_occupancy, Tensor label_occupancy, Tensor f_len, Tensor y_len, int width, "
    "str topology) -> Tensor"
)
def prune_ranges(occupancy: Tensor, *_: Any) -> Tensor:
    return occupancy.new_empty(occupancy.shape[:2], dtype=torch.int64)


@custom_op("transducer_prune_gather(Tensor g, Tensor starts, int width) -> Tensor")
def prune_gather(g: Tensor, starts: Tensor, width: int) -> Tensor:
    return g.new_empty([*starts.shape, max(width, 0), *g.shape[2:]])


@custom_op("transducer_prune_gather_bp(Tensor g, Tensor starts, Tensor dy, int width) -> Tensor")
def prune_gather_bp(g: Tensor, *_: Any) -> Tensor:
    return g.new_empty(g.shape)


@gradient(prune_gather)
def prune_gather_gradient(inputs: Sequence[Any], _kept: Any, dy: Tensor) -> list[Tensor]:
    return [prune_gather_bp(*inputs[:2], dy, inputs[2])]


@custom_op(
    f"pruned_transducer_loss({PRUNED_INPUTS}, {LATTICE_ARGS}) -> (Tensor, Tensor workspace)",
    "pruned_transducer_loss_and_sums",
    with_grad=False,
)
def pruned_loss(x: Tensor, labels: Tensor, f_len: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return losses_and_sums(x, f_len, math.prod(x.shape[:2]) * (math.prod(labels.shape[1:]) + 1))


@custom_op(
    f"pruned_transducer_loss_bp_from_sums({PRUNED_INPUTS}, Tensor dloss, Tensor workspace, {LATTICE_ARGS}) -> Tensor"
)
def pruned_loss_bp(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


@gradient(pruned_loss, keep_outputs=slice(1, 2))
def pruned_loss_gradient(
    inputs: Sequence[Any], kept: Sequence[Tensor], dloss: Tensor, *_: Any
) -> list[Tensor]:
    return [pruned_loss_bp(*inputs[:5], dloss, *kept, *inputs[5:])]


@custom_op(
    f"tdt_loss(Tensor x, {TRANSCRIPTS}, {TDT_ARGS}) -> (Tensor, Tensor workspace)",
    "tdt_loss_and_sums",
    with_grad=False,
)
def tdt_loss(
    x: Tensor, _labels: Tensor, f_len: Tensor, _y_len: Tensor, durations: Sequence[int], *_: Any
) -> tuple[Tensor, Tensor]:
    return losses_and_sums(x, f_len, math.prod(x.shape[:-1]), len(durations))


@custom_op(
    f"tdt_loss_bp_from_sums(Tensor x, {TRANSCRIPTS}, Tensor dloss, Tensor workspace, {TDT_ARGS}) -> Tensor"
)
def tdt_loss_bp(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


@gradient(tdt_loss, keep_outputs=slice(1, 2))
def tdt_loss_gradient(inputs: Sequence[Any], kept: Sequence[Tensor], dloss: Tensor, *_: Any) -> list[Tensor]:
    return [tdt_loss_bp(*inputs[:4], dloss, *kept, *inputs[4:])]


@custom_op(
    f"transducer_joint_loss({JOINT_INPUTS}, {JOINT_ARGS}) -> (Tensor, Tensor, Tensor)",
    "transducer_joint_loss_and_cells",
)
def joint_loss(f: Tensor, g: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    return losses_of(f), cells_of(f, g), cells_of(f, g, 2)


@custom_op(
    f"transducer_joint_loss_bp_from_cells({JOINT_INPUTS}, Tensor dloss, Tensor normalizers, Tensor slopes, {JOINT_ARGS})"
    " -> (Tensor, Tensor, Tensor, Tensor)"
)
def joint_loss_bp(f: Tensor, g: Tensor, weight: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return tuple(f.new_empty(shape) for shape in (f.shape, g.shape, weight.shape, weight.shape[:1]))


@gradient(joint_loss, keep_outputs=slice(1, 3))
def joint_loss_gradient(inputs: Sequence[Any], kept: Sequence[Tensor], dloss: Tensor, *_: Any) -> Any:
    return joint_loss_bp(*inputs[:7], dloss, *kept, *inputs[7:])[: 3 if inputs[3] is None else 4]


@custom_op(f"transducer_align(Tensor x, {TRANSCRIPTS}, int blank, str topology) -> (Tensor, Tensor)")
def align(x: Tensor, labels: Tensor, f_len: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(labels.shape, dtype=torch.int64), x.new_empty(f_len.shape, dtype=accumulator(x.dtype))


def transducer_prune_ranges(
    blank_occupancy: Tensor,
    label_occupancy: Tensor,
    f_len: Tensor,
    y_len: Tensor,
    width: int,
    topology: str = "regular",
) -> Tensor:
    """`starts` [B, T]: the first of the `width` steps that each frame keeps, from `SimpleTransducerLoss`'s occupancies."""
    starts: Tensor = prune_ranges(
        blank_occupancy.detach(), label_occupancy.detach(), f_len, y_len, width, topology
    )
    return starts


def transducer_prune_gather(g: Tensor, starts: Tensor, width: int) -> Tensor:
    """[B, T, width, H]: the rows of `g` [B, U + 1, H] that each frame keeps."""
    kept: Tensor = prune_gather(g, starts, width)
    return kept


def transducer_align(
    x: Tensor, labels: Tensor, f_len: Tensor, y_len: Tensor, blank: int = 0, topology: str = "regular"
) -> tuple[Tensor, Tensor]:
    """The frame of each label on an item's likeliest path, padded with -1, and that path's log-probability."""
    frames, scores = align(x.detach(), labels, f_len, y_len, blank, topology)
    return frames, scores


class LatticeLoss(torch.nn.Module):
    """The options that the losses of an RNN-T share."""

    def __init__(
        self,
        *,
        blank: int = 0,
        zero_infinity: bool = False,
        topology: str = "regular",
        fastemit_lambda: float = 0.0,
        delay_penalty: float = 0.0,
    ) -> None:
        super().__init__()
        self.blank, self.zero_infinity, self.topology = blank, zero_infinity, topology
        self.fastemit_lambda, self.delay_penalty = fastemit_lambda, delay_penalty

    def _lattice_args(self) -> tuple[int, bool, str, float, float]:
        return self.blank, self.zero_infinity, self.topology, self.fastemit_lambda, self.delay_penalty


class SimpleTransducerLoss(LatticeLoss):
    """The RNN-T loss of the logits `am[:, :, None] + lm[:, None]`, as k2's `rnnt_loss_smoothed`.

    It gives the losses, and then the occupancies of blanks and of labels, which have no gradient.
    """

    def __init__(self, lm_scale: float = 0.0, am_scale: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.lm_scale, self.am_scale = lm_scale, am_scale

    def forward(
        self, am: Tensor, lm: Tensor, labels: Tensor, f_len: Tensor, y_len: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        dtype, args = (
            torch.promote_types(am.dtype, lm.dtype),
            (self.lm_scale, self.am_scale, *self._lattice_args()),
        )
        losses, blanks, others = simple_loss(cast(am, dtype), cast(lm, dtype), labels, f_len, y_len, *args)
        return losses, blanks, others


class PrunedTransducerLoss(LatticeLoss):
    """The RNN-T loss within a band, as k2's `rnnt_loss_pruned`. `x[b, t, r]` has the logits at step `starts[b, t] + r`."""

    def forward(self, x: Tensor, labels: Tensor, f_len: Tensor, y_len: Tensor, starts: Tensor) -> Tensor:
        losses: Tensor = pruned_loss(x, labels, f_len, y_len, starts, *self._lattice_args())[0]
        return losses


class TransducerJointLoss(LatticeLoss):
    """The RNN-T loss of `linear(activation(f[:, :, None] + g[:, None]), weight, bias)`, which is never all stored.

    Under autocast it computes in autocast's dtype, as `linear` would.
    """

    def __init__(self, activation: str = "relu", **options: Any) -> None:
        super().__init__(**options)
        self.activation = activation

    def forward(
        self,
        f: Tensor,
        g: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        f_len: Tensor,
        y_len: Tensor,
    ) -> Tensor:
        dtype = torch.promote_types(torch.promote_types(f.dtype, g.dtype), weight.dtype)
        if dtype is not torch.float64 and torch.is_autocast_enabled(f.device.type):
            dtype = torch.get_autocast_dtype(f.device.type)
        floats = [x if x is None else cast(x, dtype) for x in (f, g, weight, bias)]
        losses: Tensor = joint_loss(*floats, labels, f_len, y_len, self.activation, *self._lattice_args())[0]
        return losses


class TDTLoss(torch.nn.Module):
    """The token-and-duration loss, as NeMo's `TDTLossNumba`. `x` ends with a logit for each of `durations`."""

    def __init__(
        self,
        durations: Sequence[int],
        sigma: float = 0.0,
        *,
        blank: int = 0,
        zero_infinity: bool = False,
        fastemit_lambda: float = 0.0,
    ) -> None:
        super().__init__()
        self.durations, self.sigma, self.blank = list(durations), sigma, blank
        self.zero_infinity, self.fastemit_lambda = zero_infinity, fastemit_lambda

    def forward(self, x: Tensor, labels: Tensor, f_len: Tensor, y_len: Tensor) -> Tensor:
        args = self.durations, self.sigma, self.blank, self.zero_infinity, self.fastemit_lambda
        losses: Tensor = tdt_loss(x, labels, f_len, y_len, *args)[0]
        return losses
