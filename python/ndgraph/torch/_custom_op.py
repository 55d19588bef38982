"""Registering one of ndgraph's ops with PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from ndgraph import _native

LIBRARY = torch.library.Library("ndgraph", "DEF")


def capsule(tensor: torch.Tensor | None) -> object:
    return None if tensor is None else to_dlpack(tensor)


def custom_op(
    schema: str, op: str | None = None, **fixed_args: object
) -> Callable[[Callable[..., Any]], Any]:
    """Defines an op whose tensors and args are those of ndgraph's `op`, or else of its namesake, in that order.

    The decorated function allocates its outputs, which is also all that tracing needs. If the op has none, it
    writes over its first input. A last tensor or output that is called `workspace` is the call's.
    """
    name = schema.partition("(")[0]
    LIBRARY.define(schema)
    overload = getattr(torch.ops.ndgraph, name).default
    parameters, results = overload._schema.arguments, overload._schema.returns
    tensor_count = sum("Tensor" in str(parameter.type) for parameter in parameters)
    arg_names = [parameter.name for parameter in parameters[tensor_count:]]
    takes_workspace = parameters[tensor_count - 1].name == "workspace"
    gives_workspace = bool(results) and results[-1].name == "workspace"

    def register(allocate: Callable[..., Any]) -> Any:
        def kernel(*given: Any) -> Any:
            result = allocate(*given)
            inputs = [*map(capsule, given[:tensor_count])]
            outputs = [*map(capsule, [result] if len(results) == 1 else result or [])]
            workspace = inputs.pop() if takes_workspace else outputs.pop() if gives_workspace else None
            args = dict(zip(arg_names, given[tensor_count:], strict=True), **fixed_args)
            if "dtype" in args:
                args["dtype"] = str(args["dtype"]).removeprefix("torch.")
            # On PyTorch's current stream, its allocator needs no further ordering.
            stream = torch.cuda.current_stream(given[0].device).cuda_stream if given[0].is_cuda else None
            _native.run_on_tensors(op or name, inputs, outputs, workspace, stream, args)
            return result

        LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(overload, allocate, lib=LIBRARY)
        return overload

    return register


def gradient(overload: Any, keep_outputs: slice = slice(0)) -> Callable[[Callable[..., Any]], None]:
    """Registers `backward(inputs, kept_outputs, *upstream)`, which gives the first inputs' gradients.

    Outputs that are kept for it are not differentiable themselves.
    """

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        kept = output[keep_outputs] if isinstance(output, tuple) else []
        tensors = [one for one in inputs if one is None or isinstance(one, torch.Tensor)]
        ctx.tensor_count, ctx.args = len(tensors), inputs[len(tensors) :]
        ctx.mark_non_differentiable(*kept)
        # Zeros for a kept output could be as large as the input.
        ctx.set_materialize_grads(not kept)
        ctx.save_for_backward(*tensors, *kept)

    def register(backward: Callable[..., Any]) -> None:
        def full_backward(ctx: Any, *upstream: Any) -> tuple[torch.Tensor | None, ...]:
            saved = ctx.saved_tensors
            inputs = [*saved[: ctx.tensor_count], *ctx.args]
            gradients = [] if upstream[0] is None else backward(inputs, saved[ctx.tensor_count :], *upstream)
            return *gradients, *[None] * (len(inputs) - len(gradients))

        torch.library.register_autograd(overload, full_backward, setup_context=save, lib=LIBRARY)

    return register


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)
