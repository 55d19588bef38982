"""One of ndgraph's ops as a function on tensors, and as a registered op for torch.compile and export."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey as Key

from ndgraph import _native
from ndgraph.torch._autograd import below_autograd, with_autograd

LIBRARY = torch.library.Library("ndgraph", "DEF")
PLAIN_TYPES = (Tensor, torch.nn.Parameter)
# A thread includes other keys only while it is being traced, transformed or watched by a dispatch mode.
PLAIN_KEYS = torch._C.DispatchKeySet(Key.BackendSelect).add(Key.ADInplaceOrView).raw_repr()


def needs_dispatcher(tensors: Sequence[Tensor | None]) -> bool:
    """Whether a call means more than running a kernel on these tensors' memory."""
    if torch.compiler.is_compiling():
        return True
    for one in tensors:
        if one is not None and (
            type(one) not in PLAIN_TYPES or one.is_neg() or one.is_meta or one._is_zerotensor()
        ):
            return True
    return bool(torch._C._dispatch_tls_local_include_set().raw_repr() & ~PLAIN_KEYS)


def current_stream(tensors: Sequence[Tensor | None]) -> int | None:
    for tensor in tensors:
        if tensor is not None and tensor.is_cuda:
            return torch._C._cuda_getCurrentRawStream(tensor.get_device())
    return None


def custom_op(
    schema: str, op: str | None = None, **fixed_args: object
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Defines an op whose tensors and args are those of ndgraph's `op`, or else of its namesake, in that order.

    The decorated function allocates its outputs, which is also all that tracing needs. If the op has none, it
    writes over the inputs that are marked `(a!)`. A last tensor or output that is called `workspace` is the call's.

    The result takes every input by position. In eager mode it goes around the dispatcher, which costs more than most kernels.
    """
    name = schema.partition("(")[0]
    LIBRARY.define(schema)
    overload = getattr(torch.ops.ndgraph, name).default
    parameters, results = overload._schema.arguments, overload._schema.returns
    tensor_count = sum("Tensor" in str(parameter.type) for parameter in parameters)
    mutated = [at for at, parameter in enumerate(parameters) if parameter.is_write]
    run = _native.TensorOp(
        op or name,
        tensor_count,
        [(parameter.name, str(parameter.type) == "bool") for parameter in parameters[tensor_count:]],
        fixed_args,
        takes_workspace=parameters[tensor_count - 1].name == "workspace",
        gives_workspace=bool(results) and results[-1].name == "workspace",
    ).run

    def register(allocate: Callable[..., Any]) -> Callable[..., Any]:
        def kernel(*given: Any) -> Any:
            result = allocate(*given)
            written = tuple([given[at] for at in mutated if given[at] is not None]) if mutated else result
            # On PyTorch's current stream, its allocator needs no further ordering.
            run(given, written, current_stream(given[:tensor_count]))
            if mutated:
                torch._C._increment_version(written)
            return result

        def call(*given: Any) -> Any:
            return (
                overload(*given) if needs_dispatcher(given[:tensor_count]) else differentiate(kernel, given)
            )

        def autograd_kernel(keyset: Any, *given: Any) -> Any:
            return differentiate(functools.partial(below_autograd, overload, keyset), given)

        differentiate = with_autograd(call, overload._schema, tensor_count)
        LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
        LIBRARY.impl(name, autograd_kernel, "Autograd", with_keyset=True)
        torch.library.register_fake(overload, allocate, lib=LIBRARY)
        return call

    return register


def accumulator(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype is torch.float32 else torch.promote_types(dtype, torch.float32)


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor.to(dtype)`, which takes a microsecond even when it does nothing."""
    return tensor if tensor.dtype is dtype else tensor.to(dtype)
