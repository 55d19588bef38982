"""What the native module asks about other libraries' objects. None of those libraries is imported here."""

import sys
from typing import Any

import numpy as np

from ndgraph import _native

# The libraries whose arrays must never change, and whose capsules do not say so.
IMMUTABLE_LIBRARIES = ("jax", "jaxlib", "tensorflow")
DTYPE_NAMES = {"bool", "bfloat16", "float16", "float32", "float64"}
DTYPE_NAMES |= {f"{sign}int{bits}" for sign in ["", "u"] for bits in [8, 16, 32, 64]}
MOST_KEPT_STREAMS = 64
kept_streams: list[object] = []


class DType(str):
    """A dtype's name, which also equals whatever stands for that dtype in NumPy or PyTorch."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str) and other in DTYPE_NAMES or other is None:
            return str.__eq__(self, other) is True
        try:
            return str.__eq__(self, dtype_name(np.dtype(other) if isinstance(other, str) else other))
        except (TypeError, ValueError):
            return False

    def __ne__(self, other: object) -> bool:
        return not self == other

    @property
    def name(self) -> str:
        return str(self)

    @property
    def kind(self) -> str:
        """NumPy's letter: b, i, u or f."""
        return str(self._like.kind)

    @property
    def itemsize(self) -> int:
        return int(self._like.itemsize)

    @property
    def _like(self) -> np.dtype[Any]:
        """NumPy's dtype of the same kind and size."""
        return np.dtype(self.replace("bfloat", "float"))


class TypedName(str):
    """The name of a model's input or output, with its dtype and shape as a graph's `Value` has them."""

    dtype: DType | None
    shape: tuple[int | str | None, ...] | None

    @property
    def name(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        extents = ["..."] if self.shape is None else ["?" if one is None else str(one) for one in self.shape]
        return f"<{self}: {self.dtype or '?'}[{', '.join(extents)}]>"


def typed_name(name: str, dtype: str | None, shape: list[int | str | None] | None) -> TypedName:
    typed = TypedName(name)
    typed.dtype = None if dtype is None else DType(dtype)
    typed.shape = None if shape is None else tuple(shape)
    return typed


def is_tensor(value: object) -> bool:
    return (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor)


def sharing_terms(array: Any, is_on_gpu: bool) -> tuple[bool, bool, int | None]:
    """Whether an array is PyTorch's, whether it is immutable, and its library's current stream.

    It refuses one whose values are not those in its memory.
    """
    if is_tensor(array) and array.is_neg():
        raise BufferError(
            "the tensor has a pending negation, so it cannot be written; use resolve_neg() first"
        )
    if has_masked_elements(array):
        raise BufferError(
            "the array has masked elements, which ops cannot skip; use filled() or compressed()"
        )
    is_immutable = type(array).__module__.partition(".")[0] in IMMUTABLE_LIBRARIES
    return is_tensor(array), is_immutable, current_stream(array) if is_on_gpu else None


def has_masked_elements(array: object) -> bool:
    return (masked := sys.modules.get("numpy.ma")) is not None and bool(masked.is_masked(array))


def spread(op: str, inputs: tuple[object, ...]) -> tuple[object, ...]:
    """`inputs`, with the items of a list in its place where the op takes any number: `stack([a, b])` is `stack(a, b)`."""
    lists = {at: one for at, one in enumerate(inputs) if isinstance(one, list | tuple)}
    if not lists or (first := _native.repeated_input(op)) is None:
        return inputs
    chosen = [at for at, items in lists.items() if any(map(is_array, items))]
    # A list of numbers is one operand of einsum, as in NumPy.
    if len(inputs) == 1 and first == 0 and op != "einsum":
        chosen = [0]
    if len(chosen) != 1:
        return inputs
    return *inputs[: chosen[0]], *lists[chosen[0]], *inputs[chosen[0] + 1 :]


def is_array(value: object) -> bool:
    """Whether it is an array with axes or a graph's value, and not a number or a list."""
    return not isinstance(value, list | tuple | int | float) and getattr(value, "ndim", None) != 0


def shareable_copy(value: Any) -> object:
    """A copy of a list, a number, a NumPy array that is byte-swapped or misaligned, or a lazily negated tensor."""
    if is_tensor(value):
        return value.resolve_neg() if value.is_neg() else None
    if has_masked_elements(value):
        return None
    if not isinstance(value, np.ndarray | np.generic | list | tuple | range | int | float):
        return None
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise TypeError(f"ndgraph has no dtype for NumPy's {array.dtype}")
    return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")


def dtype_name(dtype: Any) -> str:
    """The name of one of NumPy's, PyTorch's or our own dtypes."""
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    return str(np.dtype(dtype).name)


def plain_arg(value: Any) -> object:
    """An array, a NumPy number or a dtype as Python's own lists, numbers and strings."""
    is_numpy_type = isinstance(value, type) and issubclass(value, np.generic | int | float)
    if is_numpy_type or isinstance(value, np.dtype) or type(value).__name__ == "dtype":
        return dtype_name(value)
    return value.tolist() if hasattr(value, "tolist") else None


def stream_handle(stream: Any) -> int:
    """The `cudaStream_t` of a stream of PyTorch's, CuPy's or cuda-python's."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for attribute in ["cuda_stream", "ptr"]:
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    raise TypeError(f"`stream` must be a CUDA stream or its handle, not {type(stream).__name__}")


def current_stream(array: Any) -> int | None:
    """The stream that the library of a device array is queueing its work on, if it has such a thing."""
    if is_tensor(array):
        stream = sys.modules["torch"].cuda.current_stream(array.device)
    elif (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        stream = cupy.cuda.get_current_stream(array.device.id)
    else:
        return None
    # DLPack calls the legacy default stream 1.
    return stream_handle(stream) or 1


def keep_stream(handle: int, named: Any) -> bool:
    """Whether the stream with this handle is sure never to be destroyed. `named` is what the caller passed for it."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        stream = named if isinstance(named, torch.cuda.Stream) else torch.cuda.current_stream()
        # PyTorch keeps its own streams for good. One that it only wraps has the handle as its id.
        if stream.cuda_stream == handle != stream.stream_id:
            return True
    if (cupy := sys.modules.get("cupy")) and len(kept_streams) < MOST_KEPT_STREAMS:
        stream = named if isinstance(named, cupy.cuda.Stream) else cupy.cuda.get_current_stream()
        is_cupys = type(stream) is cupy.cuda.Stream and getattr(stream, "_foreign_stream_ref", None) is None
        if is_cupys and stream.ptr == handle != cupy.cuda.Stream.ptds.ptr:
            # CuPy destroys a stream only with its last reference.
            kept_streams.append(stream)
            return True
    return False
