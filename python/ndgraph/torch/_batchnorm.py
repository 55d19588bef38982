"""Batch normalisation over all of a process group's shards."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ndgraph.torch._custom_op import accumulator, custom_op, gradient

MOMENTS = "Tensor ex, Tensor exs, Tensor gamma, Tensor beta"
# No shard knows the total count beforehand, so all divide by this, which is exact, and rescale after summing.
UNIT = 2**48
FIVE_TENSORS = "(Tensor, Tensor, Tensor, Tensor, Tensor)"


def per_channel(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape[1:2], dtype=torch.float64), x.new_empty(x.shape[1:2], dtype=torch.float64)


def like_first(count: int) -> Any:
    return lambda *inputs: (
        tuple(torch.empty_like(one) for one in inputs[:count]) if count > 1 else torch.empty_like(inputs[0])
    )


@custom_op("batchnorm_training(Tensor x, Tensor gamma, Tensor beta, float eps) -> (Tensor, Tensor, Tensor)")
def normalize_alone(x: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return torch.empty_like(x), *per_channel(x)


normalize_alone_bp = custom_op(
    "batchnorm_training_bp(Tensor x, Tensor gamma, Tensor beta, Tensor dy, Tensor mean, Tensor variance, float eps)"
    " -> (Tensor, Tensor, Tensor)"
)(like_first(3))
sums = custom_op("expectation(Tensor x) -> (Tensor, Tensor)", count=UNIT)(per_channel)
sums_bp = custom_op("expectation_bp(Tensor x, Tensor dex, Tensor dexs) -> Tensor", count=UNIT)(like_first(1))
normalize = custom_op(f"sync_batchnorm(Tensor x, {MOMENTS}, float eps) -> Tensor")(like_first(1))
normalize_bp = custom_op(f"sync_batchnorm_bp(Tensor x, {MOMENTS}, Tensor dy, float eps) -> {FIVE_TENSORS}")(
    like_first(5)
)
normalize_inplace = custom_op(f"sync_batchnorm_inplace(Tensor(a!) x, {MOMENTS}, float eps) -> ()")(
    lambda *_: None
)
normalize_inplace_bp = custom_op(
    f"sync_batchnorm_inplace_bp(Tensor y, {MOMENTS}, Tensor dy, float eps) -> {FIVE_TENSORS}"
)(like_first(5))
add_sums_bp = custom_op(
    f"expectation_inplace_bp(Tensor(a!) dx, Tensor y, Tensor dex, Tensor dexs, {MOMENTS}, float eps) -> ()",
    count=UNIT,
)(lambda *_: None)


@gradient(normalize_alone, keep_outputs=slice(1, 3))
def normalize_alone_gradient(inputs: Sequence[Any], statistics: Sequence[Tensor], dy: Tensor, *_: Any) -> Any:
    return normalize_alone_bp(*inputs[:3], dy, *statistics, inputs[3])


def summed(values: Tensor, group: dist.ProcessGroup | None) -> Tensor:
    if group is not None:
        dist.all_reduce(values, group=group)
    return values


class AcrossShards(torch.autograd.Function):
    """Gives y, the mean, the biased variance and the number of elements in a channel."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gamma: Tensor,
        beta: Tensor,
        eps: float,
        group: dist.ProcessGroup | None,
        inplace: bool,
    ) -> tuple[Tensor, ...]:
        first, second = sums(x)
        totals = summed(torch.stack([first, second, torch.full_like(first, x.numel() // x.shape[1])]), group)
        count = totals[2].clone()
        ex, exs = totals[0] * (UNIT / count), totals[1] * (UNIT / count)
        if inplace:
            normalize_inplace(x, ex, exs, gamma, beta, eps)
            ctx.mark_dirty(x)
        y = x if inplace else normalize(x, ex, exs, gamma, beta, eps)
        variance = (exs - ex * ex).clamp(min=0)
        ctx.eps, ctx.group, ctx.inplace = eps, group, inplace
        ctx.save_for_backward(x, count, ex, exs, gamma, beta)
        ctx.mark_non_differentiable(ex, variance, count)
        return y, ex, variance, count

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        x, count, *moments = ctx.saved_tensors
        dx, dex, dexs, dgamma, dbeta = (normalize_inplace_bp if ctx.inplace else normalize_bp)(
            x, *moments, dy, ctx.eps
        )
        dsums = summed(torch.stack([dex, dexs]), ctx.group) * (UNIT / count)
        if ctx.inplace:
            add_sums_bp(dx, x, dsums[0], dsums[1], *moments, ctx.eps)
        else:
            dx += sums_bp(x, dsums[0], dsums[1])
        return dx, dgamma, dbeta, None, None, None


class SyncBatchNorm(torch.nn.SyncBatchNorm):
    """`torch.nn.SyncBatchNorm`, on the CPU too, for shards of any size.

    With `inplace`, training writes the result over the input and keeps no other copy; no weight may then be 0.
    """

    def __init__(self, *args: Any, inplace: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        if not self.training and self.running_mean is not None:
            return super().forward(input)
        self._check_input_dim(input)
        is_shared = self.training and dist.is_available() and dist.is_initialized()
        group = (self.process_group or dist.group.WORLD) if is_shared else None
        count: Any = input.numel() // max(input.shape[1], 1)
        if group is None and count == 1:
            raise ValueError(
                f"training needs more than one value in each channel, not shape {list(input.shape)}"
            )
        dtype = accumulator(input.dtype)
        gamma, beta = (
            input.new_full([self.num_features], default, dtype=dtype) if given is None else given.to(dtype)
            for given, default in [(self.weight, 1), (self.bias, 0)]
        )
        y: Tensor
        if group is None and not self.inplace:
            y, mean, variance = normalize_alone(input, gamma, beta, self.eps)
        else:
            y, mean, variance, count = AcrossShards.apply(input, gamma, beta, self.eps, group, self.inplace)
        if self.training and (group is not None or input.numel() > 0):
            self._track(mean, variance * (count / (count - 1)))
        return y

    def _track(self, mean: Tensor, unbiased_variance: Tensor) -> None:
        if self.running_mean is None or self.running_var is None or self.num_batches_tracked is None:
            return
        self.num_batches_tracked.add_(1)
        weight = (
            1 / self.num_batches_tracked.to(self.running_mean.dtype)
            if self.momentum is None
            else self.momentum
        )
        for running, latest in [(self.running_mean, mean), (self.running_var, unbiased_variance)]:
            running.lerp_(latest.to(running.dtype), weight)

    @classmethod
    def convert_sync_batchnorm(cls, module: torch.nn.Module, process_group: Any = None) -> torch.nn.Module:
        """`module` with each of its batch norms replaced by one of these."""
        converted: torch.nn.Module = torch.nn.SyncBatchNorm.convert_sync_batchnorm(module, process_group)
        for layer in converted.modules():
            if isinstance(layer, torch.nn.SyncBatchNorm):
                layer.__class__ = cls
                vars(layer)["inplace"] = False
        return converted
