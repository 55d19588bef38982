"""The CTC loss."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ndgraph.torch._autograd import gradient
from ndgraph.torch._custom_op import accumulator, cast, custom_op

INPUTS = "Tensor x, Tensor labels, Tensor label_lengths, Tensor input_lengths"
ARGS = "int blank, bool zero_infinity, bool apply_softmax=False"
# With more, another pass over a kept gradient costs more than summing the paths again.
MOST_CLASSES_TO_KEEP = 512


@custom_op(f"ctc_loss({INPUTS}, {ARGS}) -> Tensor", apply_softmax=False, with_grad=False)
def ctc_loss(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape[1:2], dtype=accumulator(x.dtype))


@custom_op(f"ctc_loss_bp({INPUTS}, Tensor dloss, {ARGS}) -> Tensor", apply_softmax=False)
def ctc_loss_bp(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


@gradient(ctc_loss)
def ctc_loss_gradient(inputs: Sequence[Any], _kept: Any, dlosses: Tensor) -> list[Tensor]:
    return [ctc_loss_bp(*inputs[:4], dlosses, *inputs[4:])]


@custom_op(f"ctc_loss_and_gradient({INPUTS}, {ARGS}) -> (Tensor, Tensor)", "ctc_loss", apply_softmax=False)
def ctc_loss_and_gradient(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape[1:2], dtype=accumulator(x.dtype)), x.new_empty(x.shape)


@gradient(ctc_loss_and_gradient, keep_outputs=slice(1, 2))
def scale_kept_gradient(
    inputs: Sequence[Any], kept: Sequence[Tensor], dlosses: Tensor, *_: Any
) -> list[Tensor]:
    if torch.is_grad_enabled():
        # A second derivative may follow, to which the kept gradient would seem a constant.
        return [ctc_loss_bp(*inputs[:4], dlosses, *inputs[4:])]
    return [kept[0] * cast(dlosses.unsqueeze(1), kept[0].dtype)]


@custom_op(f"ctc_loss_mean_and_gradient({INPUTS}, {ARGS}) -> (Tensor, Tensor)", apply_softmax=False)
def mean_and_gradient(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(()), x.new_empty(x.shape)


@gradient(mean_and_gradient, keep_outputs=slice(1, 2))
def scale_mean_gradient(
    inputs: Sequence[Any], kept: Sequence[Tensor], dmean: Tensor, *_: Any
) -> list[Tensor]:
    if torch.is_grad_enabled():
        # As above, the kept gradient would seem a constant.
        lengths = inputs[2].to(dmean.device)
        return [ctc_loss_bp(*inputs[:4], dmean / lengths.clamp(min=1) / len(lengths), *inputs[4:])]
    return [kept[0] * dmean]


def as_vector(lengths: Tensor | Sequence[int]) -> Tensor:
    is_vector = isinstance(lengths, Tensor) and lengths.dim() == 1
    return lengths if is_vector else torch.as_tensor(lengths).reshape(-1)  # type: ignore[return-value]


class CTCLoss(torch.nn.CTCLoss):
    """`torch.nn.CTCLoss`, which repeats bit for bit and takes labels of any length.

    The gradient is the true one by `log_probs`. PyTorch's differs by a term that `log_softmax` cancels.
    With `from_logits` it takes logits, and its own kernels do the `log_softmax`.
    """

    # For a module that an earlier release pickled.
    from_logits = False

    def __init__(
        self,
        blank: int = 0,
        reduction: str = "mean",
        zero_infinity: bool = False,
        *,
        from_logits: bool = False,
    ) -> None:
        super().__init__(blank, reduction, zero_infinity)
        self.from_logits = from_logits

    def forward(
        self,
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Tensor | Sequence[int],
        target_lengths: Tensor | Sequence[int],
    ) -> Tensor:
        if self.reduction not in ("none", "mean", "sum"):
            raise ValueError(f"`reduction` must be none, mean or sum, not {self.reduction!r}")
        is_batched = log_probs.dim() != 2
        # A half's gradient would underflow before a loss scale reached it.
        x = cast(log_probs if is_batched else log_probs[:, None], accumulator(log_probs.dtype))
        targets = targets if is_batched else targets.reshape(1, -1)
        frames, labels = as_vector(input_lengths), as_vector(target_lengths)
        inputs = x, targets, labels, frames, self.blank, self.zero_infinity, self.from_logits
        keeps_gradient = x.requires_grad and torch.is_grad_enabled() and x.shape[-1] <= MOST_CLASSES_TO_KEEP
        if keeps_gradient and self.reduction == "mean":
            mean: Tensor = mean_and_gradient(*inputs)[0]
            return mean
        losses: Tensor = ctc_loss_and_gradient(*inputs)[0] if keeps_gradient else ctc_loss(*inputs)
        if self.reduction == "mean":
            return (losses / labels.to(losses.device).clamp(min=1)).mean()
        return losses if self.reduction == "none" and is_batched else losses.sum()
