"""The methods of NDArray that reduce or scan it, with NumPy's parameters and dtypes."""

import math
from collections.abc import Callable
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from ndgraph._interop import dtype_name
from ndgraph._native import call

Axes = int | tuple[int, ...] | None


def reduce(op: str, x: Any, axis: Axes, keepdims: bool, **args: Any) -> Any:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if not axes:
        # To an op, no axes means all.
        x, axes, keepdims = x[..., None], (x.ndim,), False
    result = call(op, x, axes=axes, keep_dims=keepdims, **args)
    return result if result.shape else result._frozen()


def converted(x: Any, dtype: object) -> Any:
    return x if x.dtype == dtype else call("cast", x, dtype=dtype_name(dtype))


def as_float(x: Any) -> Any:
    return x if x.dtype.kind == "f" else converted(x, "float64")


def accumulated(x: Any, dtype: object, accumulate: Callable[[Any], Any]) -> Any:
    """A sum or a product in `dtype`. By default, that of bools and integers has 64 bits."""
    return accumulate(x) if dtype is None else converted(accumulate(converted(x, dtype)), dtype)


def total(op: str) -> Callable[..., Any]:
    def method(self: Any, axis: Axes = None, dtype: object = None, *, keepdims: bool = False) -> Any:
        return accumulated(self, dtype, lambda x: reduce(op, x, axis, keepdims))

    return method


def running(op: str) -> Callable[..., Any]:
    def method(self: Any, axis: int | None = None, dtype: object = None) -> Any:
        x = self.ravel() if axis is None else self
        return accumulated(x, dtype, lambda x: call(op, x, axes=normalize_axis_tuple(axis or 0, x.ndim)))

    return method


def plain(op: str) -> Callable[..., Any]:
    def method(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
        return reduce(op, self, axis, keepdims)

    return method


def extreme(op: str, op_for_bools: str) -> Callable[..., Any]:
    def method(self: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
        is_bool = self.dtype == "bool"
        if is_bool and not self.size:
            # An op for bools would give its identity, where there is no extreme.
            return converted(reduce(op, converted(self, "uint8"), axis, keepdims), "bool")
        return reduce(op_for_bools if is_bool else op, self, axis, keepdims)

    return method


def spread(op: str, power: float) -> Callable[..., Any]:
    def method(self: Any, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
        result = reduce(op, as_float(self), axis, keepdims, bias_corrected=ddof == 1)
        if ddof in (0, 1) or not result.size:
            return result
        count = self.size // result.size
        return result * ((count / (count - ddof)) ** power if count > ddof else math.inf)

    return method


class Reductions:
    sum, prod = total("reduce_sum"), total("reduce_prod")
    cumsum, cumprod = running("cumsum"), running("cumprod")
    max, min = extreme("reduce_max", "reduce_any"), extreme("reduce_min", "reduce_all")
    any, all = plain("reduce_any"), plain("reduce_all")
    argmax, argmin = plain("argmax"), plain("argmin")
    var, std = spread("reduce_variance", 1), spread("reduce_stdev", 0.5)

    def mean(self, axis: Axes = None, dtype: object = None, *, keepdims: bool = False) -> Any:
        result = reduce(
            "reduce_mean", as_float(self if dtype is None else converted(self, dtype)), axis, keepdims
        )
        return result if dtype is None else converted(result, dtype)
