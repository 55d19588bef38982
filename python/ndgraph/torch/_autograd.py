"""The derivatives of the custom ops. One that an op lacks raises, where PyTorch's defaults would give zeros."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

# For each op that has a gradient: its function, and the outputs that it reads.
GRADIENTS: dict[object, tuple[Callable[..., Sequence[Tensor]], slice]] = {}


def gradient(overload: Any, keep_outputs: slice = slice(0)) -> Callable[[Callable[..., Any]], None]:
    """Registers `backward(inputs, kept_outputs, *upstream)`, which gives the first inputs' gradients.

    Outputs that are kept for it are not differentiable themselves.
    """
    return lambda backward: GRADIENTS.update({overload: (backward, keep_outputs)})


def has_tangent(tensors: Sequence[Tensor | None]) -> bool:
    return forward_ad._current_level >= 0 and any(
        one is not None and forward_ad.unpack_dual(one).tangent is not None for one in tensors
    )


def autograd_kernel(overload: Any, tensor_count: int) -> Callable[..., Any]:
    """The op's kernel for the dispatcher's Autograd key. Its first `tensor_count` inputs are tensors or None."""
    name = overload._schema.name
    no_gradient = f"{name} has no derivative, so ndgraph's modules have no second derivatives"

    def run(keyset: Any, inputs: Sequence[Any]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return overload.redispatch(keyset & torch._C._after_autograd_keyset, *inputs)

    def forward(ctx: Any, keyset: Any, *inputs: Any) -> Any:
        output = run(keyset, inputs)
        if overload in GRADIENTS:
            kept = output[GRADIENTS[overload][1]] if isinstance(output, tuple) else ()
            ctx.args = inputs[tensor_count:]
            ctx.mark_non_differentiable(*kept)
            # Zeros for a kept output could be as large as the input.
            ctx.set_materialize_grads(not kept)
            ctx.save_for_backward(*inputs[:tensor_count], *kept)
        return output

    def backward(ctx: Any, *upstream: Any) -> tuple[Tensor | None, ...]:
        if overload not in GRADIENTS:
            raise NotImplementedError(no_gradient)
        saved = ctx.saved_tensors
        inputs = [*saved[:tensor_count], *ctx.args]
        gradients = (
            [] if upstream[0] is None else GRADIENTS[overload][0](inputs, saved[tensor_count:], *upstream)
        )
        return None, *gradients, *[None] * (len(inputs) - len(gradients))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(name.replace("::", "_"), (torch.autograd.Function,), methods)

    def kernel(keyset: Any, *inputs: Any) -> Any:
        if has_tangent(inputs[:tensor_count]):
            raise NotImplementedError(f"{name} has no forward-mode derivative")
        if not (torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs)):
            return run(keyset, inputs)
        if overload._schema.is_mutable:
            raise NotImplementedError(f"{name} has no derivative of its own; use SyncBatchNorm(inplace=True)")
        return function.apply(keyset, *inputs)

    return kernel
