"""The operators that arrays and a graph's values share."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from ndgraph._interop import dtype_name

T = TypeVar("T", bound="Operators")


def unary(op: str) -> Callable[[T], T]:
    return lambda self: self._call(op, self)


def binary(op: str) -> Callable[[T, Any], T]:
    return lambda self, other: self._call(op, self, other)


def reflected(op: str) -> Callable[[T, Any], T]:
    return lambda self, other: self._call(op, other, self)


def has_dtype(operand: object, word: str) -> bool:
    """Whether the name of the dtype of an array, a number or a list holds `word`."""
    dtype = np.asarray(operand).dtype if type(operand) in (list, tuple) else getattr(operand, "dtype", None)
    return word in (type(operand).__name__ if dtype is None else str(dtype))


def connective(name: str, *operands: object) -> str:
    """The op of `&`, `|`, `^` or `~`."""
    is_logical = has_dtype(operands[0], "bool") and has_dtype(operands[-1], "bool")
    return f"boolean_{name}" if is_logical else f"bitwise_{name}"


def promoted(owner: T, op: str, *operands: Any) -> T:
    """Calls an op whose inputs must share a dtype, with the operands promoted as in NumPy if they do not."""
    try:
        return owner._call(op, *operands)
    except TypeError:
        arrays = [np.asarray(one) if isinstance(one, list | tuple) else one for one in operands]
        dtypes = [one if isinstance(one, int) else getattr(one, "dtype", None) for one in arrays]
        if any(dtype is None or "bfloat16" in str(dtype) for dtype in dtypes):
            raise
    dtype = np.result_type(*(one if isinstance(one, int) else dtype_name(one) for one in dtypes))
    return owner._call(
        op, *(one if isinstance(one, int) else owner._call("cast", one, dtype=dtype) for one in arrays)
    )


def logical(name: str) -> Callable[..., Any]:
    return lambda self, *others: promoted(self, connective(name, self, *others), self, *others)


def promoting(op: str) -> tuple[Callable[[T, Any], T], Callable[[T, Any], T]]:
    """The operator and its reflection."""
    return lambda self, other: promoted(self, op, self, other), lambda self, other: promoted(
        self, op, other, self
    )


def check_exponent(base: object, exponent: object) -> None:
    if isinstance(exponent, int) and exponent < 0 and has_dtype(base, "int"):
        raise ValueError(f"integers have no whole power of {exponent}; write it as {float(exponent)}")


class Operators:
    """Each calls the op of the same meaning. As in NumPy, `/` on integers gives float64."""

    # Has NumPy leave `numpy_array + ours` to us.
    __array_priority__ = 100

    def _call(self, op: str, /, *inputs: object, **args: Any) -> Self:
        raise NotImplementedError

    __add__, __radd__ = binary("add"), reflected("add")
    __sub__, __rsub__ = binary("subtract"), reflected("subtract")
    __mul__, __rmul__ = binary("multiply"), reflected("multiply")
    __floordiv__, __rfloordiv__ = binary("floordiv"), reflected("floordiv")
    __mod__, __rmod__ = binary("floormod"), reflected("floormod")
    __lshift__, __rlshift__ = promoting("shift_bits")
    __rshift__, __rrshift__ = promoting("rshift_bits")
    __rpow__ = reflected("pow")
    __matmul__, __rmatmul__ = promoting("matmul")
    __and__ = __rand__ = logical("and")
    __or__ = __ror__ = logical("or")
    __xor__ = __rxor__ = logical("xor")
    __lt__, __le__ = binary("less"), binary("less_equal")
    __gt__, __ge__ = binary("greater"), binary("greater_equal")
    __neg__, __abs__, __invert__ = unary("neg"), unary("abs"), logical("not")

    def __pos__(self) -> Self:
        return self._call("multiply", self, 1)

    def __divmod__(self, other: object) -> tuple[Self, Self]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple[Self, Self]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __pow__(self, other: object) -> Self:
        check_exponent(self, other)
        return self._call("pow", self, other)

    def __truediv__(self, other: object) -> Self:
        return self._call("divide", self._for_true_division(other), other)

    def __rtruediv__(self, other: object) -> Self:
        return self._call("divide", other, self._for_true_division(other))

    def _for_true_division(self, other: object) -> Self:
        has_float = "float" in str(getattr(self, "dtype", "")) or "float" in str(getattr(other, "dtype", ""))
        return self if has_float else self.astype("float64")

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        return NotImplemented if other is None else self._call("equals", self, other)

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        return NotImplemented if other is None else self._call("not_equals", self, other)

    @property
    def T(self) -> Self:
        """Its axes in reverse order."""
        return self._call("transpose", self)

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        """Under another shape, in which one extent may be -1."""
        is_listed = len(shape) == 1 and isinstance(shape[0], Sequence)
        return self._call("reshape", self, shape=shape[0] if is_listed else shape)

    def astype(self, dtype: object) -> Self:
        """Converted as the `cast` op does."""
        return self._call("cast", self, dtype=dtype_name(dtype))
