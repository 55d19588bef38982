"""Batch normalisation over all of a process group's shards, as a function."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ndgraph.torch._autograd import gradient
from ndgraph.torch._custom_op import accumulator, cast, custom_op

MOMENTS = "Tensor ex, Tensor exs, Tensor gamma, Tensor beta"
# No shard knows the total count beforehand, so all divide by this, which is exact, and rescale after summing.
UNIT = 2**48
FIVE_TENSORS = "(Tensor, Tensor, Tensor, Tensor, Tensor)"


def per_channel(x: Tensor) -> tuple[Tensor, Tensor]:
    first = x.new_empty(x.shape[1:2], dtype=torch.float64)
    return first, torch.empty_like(first)


def like_first(count: int) -> Any:
    return lambda *inputs: (
        tuple(map(torch.empty_like, inputs[:count])) if count > 1 else torch.empty_like(inputs[0])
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
track_statistics = custom_op(
    "track_statistics(Tensor(a!) running_mean, Tensor(b!) running_var, Tensor(c!)? batches, Tensor mean,"
    " Tensor variance, Tensor? counts, SymInt count, float? momentum) -> ()"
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
        scale = UNIT / count.clamp(min=1)
        ex, exs = totals[0] * scale, totals[1] * scale
        if inplace:
            normalize_inplace(x, ex, exs, gamma, beta, eps)
            ctx.mark_dirty(x)
        y = x if inplace else normalize(x, ex, exs, gamma, beta, eps)
        variance = (exs - ex * ex).clamp(min=0)
        ctx.eps, ctx.group, ctx.inplace = eps, group, inplace
        ctx.save_for_backward(x, scale, ex, exs, gamma, beta)
        ctx.mark_non_differentiable(ex, variance, count)
        return y, ex, variance, count

    @staticmethod
    def backward(ctx: Any, dy: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        x, scale, *moments = ctx.saved_tensors
        # Under `create_graph`, this op's results refuse a second derivative.
        dx, dex, dexs, dgamma, dbeta = (normalize_inplace_bp if ctx.inplace else normalize_bp)(
            x, *moments, dy, ctx.eps
        )
        with torch.no_grad():
            dsums = summed(torch.stack([dex, dexs]), ctx.group) * scale
            if ctx.inplace:
                add_sums_bp(dx, x, dsums[0], dsums[1], *moments, ctx.eps)
            else:
                dx += sums_bp(x, dsums[0], dsums[1])
        return dx, dgamma, dbeta, None, None, None


def normalize_batch(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    group: dist.ProcessGroup | None,
    inplace: bool,
) -> tuple[Tensor, Tensor, Tensor, Any]:
    """Gives what `AcrossShards` gives. With no group, the count is a number."""
    count: Any = x.numel() // max(x.shape[1], 1)
    if count == 1 and (group is None or dist.get_world_size(group) == 1):
        raise ValueError(f"training needs more than one value in each channel, not shape {list(x.shape)}")
    dtype = accumulator(x.dtype)
    gamma = x.new_ones(x.shape[1:2], dtype=dtype) if weight is None else cast(weight, dtype)
    beta = x.new_zeros(x.shape[1:2], dtype=dtype) if bias is None else cast(bias, dtype)
    if group is None and not inplace:
        return *normalize_alone(x, gamma, beta, eps), count
    y, mean, variance, total = AcrossShards.apply(x, gamma, beta, eps, group, inplace)
    return y, mean, variance, count if group is None else total


def track(
    running: Sequence[Tensor | None],
    batches: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    count: Any,
    momentum: float | None,
) -> None:
    """Counts a batch, and moves the running mean and variance towards its own. With no `momentum`, all weigh the same."""
    if batches is None and running[0] is None and running[1] is None:
        return
    # Only the device knows a group's count, and asking it would be a wait in every step.
    counts = (count, 0) if isinstance(count, Tensor) else (None, count)
    running = [torch.zeros_like(mean) if one is None else one for one in running]
    track_statistics(*running, batches, mean, variance, *counts, momentum)
