"""The derivatives of the custom ops. One that an op lacks raises, where PyTorch's defaults would give zeros."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

# For each op that has a gradient: its function, and the outputs that it reads.
GRADIENTS: dict[object, tuple[Callable[..., Sequence[Tensor]], slice]] = {}


def gradient(op: object, keep_outputs: slice = slice(0)) -> Callable[[Callable[..., Any]], None]:
    """Registers `backward(inputs, kept_outputs, *upstream)`, which gives the first inputs' gradients.

    Outputs that are kept for it are not differentiable themselves.
    """
    return lambda backward: GRADIENTS.update({op: (backward, keep_outputs)})


def has_tangent(tensors: Sequence[Tensor | None]) -> bool:
    return any(one is not None and forward_ad.unpack_dual(one).tangent is not None for one in tensors)


def below_autograd(overload: Any, keyset: Any, *inputs: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return overload.redispatch(keyset & torch._C._after_autograd_keyset, *inputs)


def with_autograd(op: object, schema: Any, tensor_count: int) -> Callable[..., Any]:
    """Gives `differentiate(run, inputs)`, which records `run(*inputs)` as a call of `op` if autograd needs it.

    The first `tensor_count` inputs are tensors or None.
    """
    name, is_mutable = schema.name, schema.is_mutable

    def forward(ctx: Any, run: Callable[..., Any], *inputs: Any) -> Any:
        output = run(*inputs)
        if op in GRADIENTS:
            kept = output[GRADIENTS[op][1]] if isinstance(output, tuple) else ()
            ctx.args = inputs[tensor_count:]
            if kept:
                ctx.mark_non_differentiable(*kept)
                # Zeros for a kept output could be as large as the input.
                ctx.set_materialize_grads(False)
            ctx.save_for_backward(*inputs[:tensor_count], *kept)
        return output

    def backward(ctx: Any, *upstream: Any) -> tuple[Tensor | None, ...]:
        if op not in GRADIENTS:
            raise NotImplementedError(
                f"{name} has no derivative, so ndgraph's modules have no second derivatives"
            )
        saved = ctx.saved_tensors
        inputs = [*saved[:tensor_count], *ctx.args]
        gradients = [] if upstream[0] is None else GRADIENTS[op][0](inputs, saved[tensor_count:], *upstream)
        return None, *gradients, *[None] * (len(inputs) - len(gradients))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(name.replace("::", "_"), (torch.autograd.Function,), methods)
    # `Function.apply` adds to this only what functorch needs.
    record = super(torch.autograd.Function, function).apply

    def differentiate(run: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        if forward_ad._current_level >= 0 and has_tangent(inputs[:tensor_count]):
            raise NotImplementedError(f"{name} has no forward-mode derivative")
        if not (torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs)):
            return run(*inputs)
        if is_mutable:
            raise NotImplementedError(f"{name} has no derivative of its own; use SyncBatchNorm(inplace=True)")
        return (function.apply if torch._C._are_functorch_transforms_active() else record)(run, *inputs)

    return differentiate
