"""In-place operators, which write through whether our array is on the left or on the right."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ndgraph import _native
from ndgraph._operators import check_exponent, connective

# Each of NumPy's ufuncs that an operator calls, with our method for an array on its right.
REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.true_divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
    np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
}


def update(array: Any, op: str, plain: str, other: object) -> Any:
    """Writes `op` of an array and `other` over the array. `plain` names the operator that gives a new array."""
    if array._is_read_only and not array.shape:
        # Like a NumPy scalar, it is replaced.
        return getattr(array, plain)(other)
    try:
        _native.call(op, array, other, out=array, device=array.device)
    except TypeError:
        result = getattr(array, plain)(other)
        if not np.can_cast(result.dtype._like, array.dtype._like, "same_kind"):
            raise TypeError(
                f"{op} gives {result.dtype}, which cannot be written over {array.dtype}"
            ) from None
        _native.call("assign", array, result, out=array, device=array.device)
    return array


def in_place(op: str, plain: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: update(self, op, plain, other)


def logical_in_place(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: update(self, connective(name, self, other), f"__{name}__", other)


def is_ours(value: object) -> bool:
    return isinstance(value, _native.NDArray)


def for_numpy(value: Any) -> Any:
    """Our arrays, alone or in a tuple, as NumPy's. A copy is read-only, since a write to it would be lost."""
    if type(value) is tuple:
        return tuple(map(for_numpy, value))
    if not is_ours(value):
        return value
    array = np.asarray(value)
    if value._is_exported_as_copy:
        array.flags.writeable = False
    return array


class InPlaceOperators:
    """As in NumPy, the result must have the array's shape, and a dtype of its kind or a lower one."""

    __iadd__ = in_place("add", "__add__")
    __isub__ = in_place("subtract", "__sub__")
    __imul__ = in_place("multiply", "__mul__")
    __itruediv__ = in_place("true_divide", "__truediv__")
    __ifloordiv__ = in_place("floordiv", "__floordiv__")
    __imod__ = in_place("floormod", "__mod__")
    __imatmul__ = in_place("matmul", "__matmul__")
    __ilshift__ = in_place("shift_bits", "__lshift__")
    __irshift__ = in_place("rshift_bits", "__rshift__")
    __iand__, __ior__, __ixor__ = map(logical_in_place, ["and", "or", "xor"])

    def __ipow__(self, other: object) -> Any:
        check_exponent(self, other)
        return update(self, "pow", "__pow__", other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """Without this, NumPy would take `theirs += ours` as `theirs = theirs + ours`."""
        if ufunc in REFLECTED and method == "__call__" and not options and not is_ours(inputs[0]):
            return getattr(inputs[1], REFLECTED[ufunc])(inputs[0])
        options = {name: for_numpy(one) for name, one in options.items()}
        if method == "at" and is_ours(inputs[0]):
            # This method writes even to an array that is read-only.
            inputs = np.asarray(inputs[0], copy=False), *inputs[1:]
        return getattr(ufunc, method)(*map(for_numpy, inputs), **options)

    @property
    def __cupy_get_ndarray__(self: Any) -> Callable[[], Any]:
        """The same for CuPy, whose kernels take any array that has this method."""
        if self.device == "cpu" or self.dtype == "bfloat16":
            raise AttributeError("CuPy cannot use this array where it lies")
        return lambda: sys.modules["cupy"].from_dlpack(self)

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """The same for a tensor. PyTorch does the write, so autograd knows of it."""
        import torch  # Only PyTorch calls this.

        name = getattr(function, "__name__", "")
        is_in_place = name.startswith("__i") or name.endswith("_") and name[0] != "_"
        if not (is_in_place or name in ("__getitem__", "__setitem__")) or not args or is_ours(args[0]):
            return NotImplemented

        def as_tensor(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(as_tensor, value))
            return torch.from_dlpack(value).to(args[0].device) if is_ours(value) else value

        return function(*as_tensor(args), **{name: as_tensor(one) for name, one in (kwargs or {}).items()})
