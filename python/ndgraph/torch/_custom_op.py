"""Registering one of ndgraph's ops with PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from ndgraph import _native
from ndgraph.torch._autograd import autograd_kernel

LIBRARY = torch.library.Library("ndgraph", "DEF")


def capsule(tensor: torch.Tensor | None) -> object:
    return None if tensor is None else to_dlpack(tensor)


def current_stream(tensors: tuple[torch.Tensor | None, ...]) -> int | None:
    for tensor in tensors:
        if tensor is not None and tensor.is_cuda:
            return torch.cuda.current_stream(tensor.device).cuda_stream
    return None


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
            stream = current_stream(given[:tensor_count])
            _native.run_on_tensors(op or name, inputs, outputs, workspace, stream, args)
            if not results:
                torch.autograd.graph.increment_version(given[0])
            return result

        LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
        LIBRARY.impl(name, autograd_kernel(overload, tensor_count), "Autograd", with_keyset=True)
        torch.library.register_fake(overload, allocate, lib=LIBRARY)
        return overload

    return register


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)
