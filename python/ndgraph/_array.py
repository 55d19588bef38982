"""The methods of NDArray that are written in Python."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ndgraph import _native
from ndgraph._in_place import InPlaceOperators, for_numpy
from ndgraph._indexing import Selection
from ndgraph._interop import DType
from ndgraph._operators import Operators
from ndgraph._reductions import Reductions


class ArrayMethods(InPlaceOperators, Reductions, Operators):
    shape: tuple[int, ...]
    dtype: DType
    device: str

    def _call(self, op: str, /, *inputs: object, **args: Any) -> Any:
        return _native.call(op, *inputs, **args)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __contains__(self: Any, value: object) -> bool:
        return bool((self == value).any())

    def __getitem__(self, index: object) -> Any:
        """As in NumPy: slices give a view, while arrays, and an integer for every axis, give a copy."""
        return Selection(self, index).read()

    def __setitem__(self, index: object, value: object) -> None:
        Selection(self, index).write(value)

    def astype(self: Any, dtype: object) -> Any:
        """A copy, converted as the `cast` op does."""
        converted = Operators.astype(self, dtype)
        return converted.copy() if converted._shares_buffer(self) else converted

    def transpose(self, *axes: Any) -> Any:
        """A view with its axes in this order, or else in reverse."""
        order = axes[0] if len(axes) == 1 and (axes[0] is None or np.ndim(axes[0])) else axes or None
        return (
            self.T
            if order is None
            else self._call("permute", self, permutation=normalize_axis_tuple(order, self.ndim))
        )

    def squeeze(self, axis: int | tuple[int, ...] | None = None) -> Any:
        """A view without these axes, or else without all that have extent 1."""
        ones = [axis for axis, extent in enumerate(self.shape) if extent == 1]
        dropped = normalize_axis_tuple(ones if axis is None else axis, self.ndim)
        if not set(dropped) <= set(ones):
            raise ValueError(f"axis {axis} of shape {self.shape} does not have extent 1")
        return self.reshape([extent for axis, extent in enumerate(self.shape) if axis not in dropped])

    def ravel(self) -> Any:
        """Its elements in c order, as a view if its strides allow one."""
        return self.reshape(self.size)

    def flatten(self: Any) -> Any:
        """A copy of its elements in c order."""
        return self.copy().ravel()

    def clip(self: Any, min: object = None, max: object = None) -> Any:
        """A copy that is no less than `min` and no more than `max`."""
        raised = self.copy() if min is None else self._call("maximum", self, min)
        return raised if max is None else self._call("minimum", raised, max)

    def nonzero(self) -> tuple[Any, ...]:
        """For each axis, the positions of the elements that are not zero."""
        return tuple(self._call("where", self).T)

    def __copy__(self: Any) -> Any:
        return self.copy()

    def __deepcopy__(self: Any, _memo: object) -> Any:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle, (np.asarray(readable(self)), str(self.dtype), self.device)

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.dtype == "bfloat16" and dtype is None:
            raise TypeError('NumPy has no bfloat16; use astype("float32") first')
        if copy is False and (self._is_exported_as_copy or self.dtype == "bfloat16"):
            raise ValueError(f"NumPy can have this {self.dtype} array on {self.device} only as a copy")
        return np.array(np.from_dlpack(readable(self)), dtype=dtype, copy=copy)

    def __array_function__(self, function: Any, _types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy's functions get NumPy's arrays. They would otherwise call our methods, with parameters that those lack."""
        if function not in (np.shape, np.ndim, np.size):
            args, kwargs = map(for_numpy, args), {name: for_numpy(one) for name, one in kwargs.items()}
        return np.empty(0).__array_function__(function, (np.ndarray,), tuple(args), kwargs)

    def tolist(self) -> Any:
        return np.asarray(readable(self)).tolist()

    def item(self) -> Any:
        return np.asarray(readable(self)).item()

    def __bool__(self) -> bool:
        return bool(np.asarray(readable(self)))

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError(f"only an integer of rank 0 is an index, not {self.dtype} of shape {self.shape}")
        return int(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __format__(self, spec: str) -> str:
        return format(np.asarray(readable(self))[()], spec) if spec else str(self)

    def __str__(self) -> str:
        return str(np.asarray(readable(self)))

    def __repr__(self) -> str:
        values = np.array2string(np.asarray(readable(self)), separator=", ", prefix="NDArray(")
        shape = f", shape={self.shape}" if self.size == 0 and self.ndim > 1 else ""
        device = "" if self.device == "cpu" else f", device='{self.device}'"
        return f"NDArray({values}{shape}, dtype={self.dtype}{device})"


def readable(array: Any) -> Any:
    """On the CPU, in a dtype that NumPy has."""
    return (array.astype("float32") if array.dtype == "bfloat16" else array).to("cpu")


def unpickle(values: np.ndarray, dtype: str, device: str) -> Any:
    """Stored pickles name this function."""
    return _native.asarray(values).astype(dtype).to(device)


def extend_native_class() -> None:
    """A native class cannot derive from one in Python, so it is given the methods instead."""
    not_methods = {"__module__", "__doc__", "__dict__", "__weakref__", "__annotations__"}
    for name, member in (
        vars(Operators) | vars(InPlaceOperators) | vars(Reductions) | vars(ArrayMethods)
    ).items():
        if name not in not_methods:
            setattr(_native.NDArray, name, member)
