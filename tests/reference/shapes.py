"""Shape, indexing and creation ops. They only move data, so results must be exact."""

from functools import partial

import numpy as np
import torch
from cases import Cases

INT64 = np.iinfo(np.int64)


def counting(*shape, dtype="int32"):
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


x, matrix = counting(2, 3, 4), counting(4, 5, dtype="float32")


def reshaping(add):
    add("reshape", [x, ints(4, -1)], [x.reshape(4, -1)])
    add("reshape", [x], [x.reshape(2, 2, 6)], shape=[0, 2, -1], zero_copies_extent=True)
    add("reshape", [x], [x.reshape((4, 6), order="F")], shape=[4, 6], order="f")
    add("reshape", [counting(3, 0)], [counting(0, 7)], shape=[0, 7])
    add("reshape", [counting(3, 0)], [counting(0, 7)], shape=[-1, 7])
    add("reshape", [counting(1, 1), ints()], [counting()])
    add("permute", [x], [x.T])
    add("transpose", [x, ints(1, -1, 0)], [x.transpose(1, 2, 0)])
    add("expand_dims", [x], [np.expand_dims(x, -1)], axis=-1)
    add("expand_dims", [x, ints(-2, 0)], [np.expand_dims(x, (-2, 0))])
    add("squeeze", [counting(1, 3, 1)], [counting(3)])
    add("squeeze", [counting(1, 3, 1)], [counting(1, 3)], axes=[-1])
    for axis, shape in [(0, (1, 24)), (1, (2, 12)), (-1, (6, 4)), (3, (24, 1))]:
        add("flatten_2d", [x], [x.reshape(shape)], axis=axis)
    add("broadcast_to", [counting(3, 1), ints(2, 3, 2)], [np.broadcast_to(counting(3, 1), (2, 3, 2))])
    add("broadcast_to", [counting(1)], [counting(0)], shape=[0])
    add("expand", [counting(2, 3, 1), ints(1, 2)], [counting(2, 3, 1) * np.ones((1, 2), np.int32)])
    add("shape_of", [x], [ints(*x.shape)])
    add("shape", [x], [np.int32(x.shape[-2:99])], start=-2, end=99, dtype="int32")
    add("shape_of", [counting()], [ints()])
    add("size", [x], [np.int64(x.size)])
    add("rank", [x], [np.int64(x.ndim)])


def slicing(add):
    add("slice", [x, ints(1, 0, 1), ints(1, -1, 2)], [x[1:2, :, 1:3]])
    add("slice", [matrix], [matrix[4:, 2:]], begin=[4, 2], size=[0, -1])
    bounds = [INT64.min, -2, 0, 3, INT64.max]
    row = counting(5)
    for start in bounds:
        for end in bounds:
            for step in (2, -1):
                add("slice_axes", [row], [row[start:end:step]], starts=[start], ends=[end], steps=[step])
    for step in (INT64.min, INT64.max):
        add("slice_axes", [row], [row[2 : -step - 1 : step]], starts=[2], ends=[-step - 1], steps=[step])
    add("slice_axes", [x, ints(3, 1), ints(0, 2), ints(-1, 0), ints(-2, 1)], [x[1:2, :, 3:0:-2]])
    add("slice_axes", [x, ints(1, 1), ints(2, 3)], [x[1:2, 1:3]])
    add("reverse", [x, ints(0, -1)], [np.flip(x, (0, -1))])
    add("reverse", [x], [np.flip(x, ())], axes=[])
    add("split", [x], np.split(x, 2), count=2)
    add("split", [x, np.int32(-1)], np.split(x, 4, -1), count=4)
    add("split_v", [x, ints(1, 0, -1)], np.split(x, [1, 1], 2), axis=2)


def joining(add):
    parts = [counting(2, 3), counting(2, 0), -counting(2, 1)]
    add("concat", parts, [np.concatenate(parts, -1)], axis=-1)
    add("concat", [x > 7, x[:1] > 2], [np.concatenate([x > 7, x[:1] > 2])], axis=0)
    for axis in (0, 1, -1):
        add("stack", [x[0], x[1]], [np.stack([x[0], x[1]], axis)], axis=axis)
    add("stack", [np.int64(3), np.int64(INT64.max)], [ints(3, INT64.max)])
    add("tile", [counting(2, 1, 3), ints(2, 3, 2)], [np.tile(counting(2, 1, 3), (2, 3, 2))])
    add("tile", [matrix], [np.tile(matrix, (0, 2))], repeats=[0, 2])
    small, widths = counting(3, 4), np.array([[2, 1], [0, 3]])
    for mode in ("constant", "reflect", "symmetric", "edge", "wrap"):
        add("pad", [small, widths], [np.pad(small, widths, mode)], mode=mode)
    add("pad", [small, widths, np.int32([-7])], [np.pad(small, widths, constant_values=-7)])
    add("pad", [counting(0)], [np.int32([5, 5, 5])], paddings=[1, 2], value=5)
    cropped = torch.nn.functional.pad(torch.tensor(matrix), (-2, 1, 1, -1), value=-np.inf)
    add("pad", [matrix], [cropped], paddings=[1, -1, -2, 1], value=-np.inf)


def gathering(add):
    picks = np.array([[1, -2], [0, -1]], np.int8)
    for axis in (0, 1, -1):
        add("gather", [x, picks], [np.take(x, picks, axis)], axis=axis)
    add("gather", [x, np.uint64(2), np.int32(1)], [x[:, 2]])
    add("gather", [x, ints()], [x[:0]])
    for dtype in ("bool", "uint8", "float16", "float64"):
        table = (counting(3, 16) % 7).astype(dtype)
        add("gather", [table, ints(2, 0)], [table[[2, 0]]])
    tuples = np.array([[[1, -1], [0, 2]], [[-2, 0], [1, 1]]])
    add("gather_nd", [x, tuples], [x[tuples[..., 0], tuples[..., 1]]])
    add("gather_nd", [x, tuples], [x[[[0], [1]], tuples[..., 0], tuples[..., 1]]], batch_dims=1)
    add("gather_nd", [x, ints(1, 2, 3)], [x[1, 2, 3]])
    add("gather_nd", [x[0], counting(2, 0)], [np.stack([x[0], x[0]])])
    for axis in (0, 1, -1):
        indices = counting(2, 2, 3, dtype="int64") * 5 // 3 % x.shape[axis]
        expected = torch.gather(torch.tensor(x), axis, torch.tensor(indices))
        add("gather_elements", [x, indices], [expected], axis=axis)
        add("gather_elements", [x, indices - x.shape[axis]], [expected], axis=axis)


def creation(add):
    add("fill", [ints(2, 3), np.float16([1.5])], [np.full((2, 3), 1.5, np.float16)])
    for value in (True, INT64.max, 2.5):
        add("fill", [], [torch.full((2,), value)], shape=[2], value=value)
    add("fill", [ints()], [np.uint8(7)], value=7, dtype="uint8")
    add("zeros_as", [np.float32([np.nan, np.inf])], [np.zeros(2, np.float32)])
    add("ones_as", [counting(2, 2)], [np.ones((2, 2), bool)], dtype="bool")
    add("range", [np.int32(4)], [np.arange(4, dtype=np.int32)])
    for bounds in [(10, 4, -2), (1, 8, 3), (5, 2, 1), (2, 5, -1), (INT64.max - 3, INT64.max, 2)]:
        add("range", list(ints(*bounds)), [ints(*range(*bounds))])
    add("range", [], [torch.arange(1, 2.1, 0.25)], start=1, limit=2.1, step=0.25)
    add("range", [], [np.arange(3.0)], limit=3, dtype="float64")
    for diagonal in (-1, 0, 2, 99):
        add("triu", [x], [np.triu(x, diagonal)], diagonal=diagonal)
        add("tril", [x, np.int64(diagonal)], [np.tril(x, diagonal)])
    add("triu", [x], [x], diagonal=INT64.min)
    add("tril", [x], [x], diagonal=INT64.max)
    add("triu", [np.full((2, 2), np.nan)], [np.triu(np.full((2, 2), np.nan))])


def running_sums(add):
    add("cumsum", [x], [np.cumsum(x).reshape(x.shape)])
    add("cumsum", [x, np.int64(1)], [np.cumsum(x, 1)])
    long = counting(70, dtype="int8")
    add("cumsum", [long], [np.cumsum(long[::-1])[::-1] - long], exclusive=True, reverse=True)
    add("cumsum", [np.float32([1, np.inf, 2])], [np.float32([0, 1, np.inf])], exclusive=True)
    halves = np.float16([2048, 1, 1, 1, 1])
    add("cumsum", [halves], [np.cumsum(halves, dtype=np.float32).astype(np.float16)])


with Cases("shapes") as cases:
    for family in (reshaping, slicing, joining, gathering, creation, running_sums):
        family(partial(cases.add, slack=0.0))
