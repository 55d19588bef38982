"""Reading and writing an array through NumPy's indices."""

import operator
from typing import Any

import numpy as np

from ndgraph import _native
from ndgraph._native import call


def as_key(key: Any, device: str) -> Any:
    """An index as an int, a slice, `...`, None, or an array of bools or integers on `device`."""
    if key is None or key is Ellipsis or type(key) in (int, slice):
        return key
    if isinstance(key, list | tuple | range):
        key = np.asarray(key)
        key = key if key.size else key.astype(np.int64)
    if hasattr(key, "__dlpack__") or isinstance(key, bool | np.bool):
        array = _native.asarray(key)
        if array.dtype.kind == "f":
            raise IndexError(f"an array that is an index must hold integers or bools, not {array.dtype}")
        return array.to(device) if array.shape or array.dtype == "bool" else operator.index(array)
    if not hasattr(key, "__index__"):
        raise IndexError(f"an index is an integer, a slice, ..., None or an array, not {type(key).__name__}")
    return operator.index(key)


def is_mask(key: Any) -> bool:
    return isinstance(key, _native.NDArray) and key.dtype == "bool"


def axes_taken(key: Any) -> int:
    return 0 if key is None or key is Ellipsis else key.ndim if is_mask(key) else 1


def check_range(positions: Any, axis: int, extent: int) -> None:
    for position in positions:
        if not -extent <= position < extent:
            raise IndexError(f"index {position} is out of range for axis {axis} of extent {extent}")


class Selection:
    """What an index selects: a view by its integers and slices, of which its arrays then pick elements."""

    def __init__(self, array: Any, index: object) -> None:
        device, extents = array.device, array.shape
        keys = [as_key(key, device) for key in (index if isinstance(index, tuple) else [index])]
        untouched = len(extents) - sum(map(axes_taken, keys))
        if untouched < 0 or sum(key is Ellipsis for key in keys) > 1:
            raise IndexError(f"{index!r} does not index an array of shape {extents}")
        self.is_element = not untouched and all(type(key) is int for key in keys)
        # Each array, with the first axis of the view that it indexes.
        self.arrays: list[tuple[int, Any]] = []
        # The keys that count as arrays if there is one, by position, and where the first falls in the view.
        picks: list[tuple[int, int]] = []
        shape: list[int] = []
        axis = 0
        for position, key in enumerate(keys):
            taken = untouched if key is Ellipsis else axes_taken(key)
            if key is None or key is Ellipsis:
                shape += extents[axis : axis + taken] if key is Ellipsis else [1]
            elif type(key) is slice:
                span = range(extents[axis])[key]
                bounds = (span.start, span.stop if span.stop >= 0 else None, span.step) if span else (0, 0, 1)
                array = array._slice(axis, *bounds)
                shape.append(len(span))
            elif type(key) is int:
                check_range([key], axis, extents[axis])
                array = array._slice(axis, key, key + 1 or None, 1)
                picks.append((position, len(shape)))
            else:
                picks.append((position, len(shape)))
                self._add_array(key, len(shape), axis, extents[axis : axis + taken])
                # A bool of rank 0 is a mask over a new axis.
                shape += extents[axis : axis + taken] or [1]
            axis += taken
        shape += extents[axis:]
        self.view = array if array.shape == tuple(shape) else call("reshape", array, shape=shape)
        # The arrays' axes take their place if they are neighbours, and else come first.
        are_adjacent = picks and picks[-1][0] - picks[0][0] == len(picks) - 1
        self.place = picks[0][1] if are_adjacent else 0

    def _add_array(self, key: Any, view_axis: int, axis: int, extents: tuple[int, ...]) -> None:
        if is_mask(key) and key.shape != extents:
            raise IndexError(
                f"a mask of shape {key.shape} does not fit the extents {extents} from axis {axis}"
            )
        # On a GPU the kernel checks, so that the host need not wait.
        if not is_mask(key) and key.device == "cpu" and key.size:
            check_range([int(call(op, key)) for op in ["reduce_min", "reduce_max"]], axis, extents[0])
        self.arrays.append((view_axis, key if key.shape else key.reshape(1)))

    def _coordinates(self) -> tuple[Any, Any]:
        """The view with the picked axes first, and the coordinates along those, on a last axis."""
        axes: list[int] = []
        columns = []
        for axis, key in self.arrays:
            axes += range(axis, axis + axes_taken(key))
            columns.append(
                call("where", key) if is_mask(key) else call("cast", key, dtype="int64")[..., None]
            )
        if len(columns) > 1:
            shapes = [one.shape[:-1] for one in columns]
            try:
                shape = np.broadcast_shapes(*shapes)
            except ValueError:
                raise IndexError(f"indices of shapes {shapes} do not broadcast together") from None
            columns = [call("broadcast_to", one, shape=[*shape, one.shape[-1]]) for one in columns]
            columns = [call("concat", *columns, axis=-1)]
        others = [axis for axis in range(self.view.ndim) if axis not in axes]
        return self.view.transpose(axes + others), columns[0]

    def _result_axes(self, picked_rank: int, rank: int) -> list[int]:
        """The permutation that moves the picked axes from the front to their place."""
        before = picked_rank + self.place
        return [*range(picked_rank, before), *range(picked_rank), *range(before, rank)]

    def read(self) -> Any:
        if not self.arrays:
            return self.view.copy()._frozen() if self.is_element else self.view
        view, coordinates = self._coordinates()
        picked = call("gather_nd", view, coordinates)
        return picked.transpose(self._result_axes(coordinates.ndim - 1, picked.ndim))

    def write(self, value: Any) -> None:
        view = self.view
        if isinstance(value, int | float | list | tuple):
            # NumPy refuses a number that the dtype cannot hold.
            value = np.asarray(value, None if view.dtype == "bfloat16" else view.dtype)
        value = _native.asarray(value)
        if not self.arrays:
            call("assign", view, fitted(value, view.shape), out=view, device=view.device)
            return
        value = call("cast", value, dtype=view.dtype, device=view.device)
        (axis, mask), *others = self.arrays
        if is_mask(mask) and not others and not value.shape:
            # This needs no count of the mask's elements, which a GPU would be waited for.
            mask = mask.reshape(*mask.shape, *[1] * (view.ndim - axis - mask.ndim))
            call("select", mask, value, view, out=view)
            return
        view, coordinates = self._coordinates()
        shape = [*coordinates.shape[:-1], *view.shape[coordinates.shape[-1] :]]
        axes = self._result_axes(coordinates.ndim - 1, len(shape))
        result_shape = tuple(shape[axis] for axis in axes)
        updates = call("broadcast_to", fitted(value, result_shape), shape=result_shape)
        call("scatter_nd_update", view, coordinates, updates.transpose(np.argsort(axes).tolist()), out=view)


def fitted(value: Any, shape: tuple[int, ...]) -> Any:
    """`value` without the leading axes of extent 1 that it has beyond `shape`, to which it must broadcast."""
    own = value.shape
    if own == shape or not own:
        return value
    extra = max(len(own) - len(shape), 0)
    padded = (1,) * extra + shape
    if any(given not in (1, wanted) for given, wanted in zip(own[::-1], padded[::-1], strict=False)):
        raise ValueError(f"a value of shape {own} does not broadcast to the selection's shape {shape}")
    return value.reshape(own[extra:])
