"""Small ops on shapes, bits, conditions, merging, clipping and fake quantisation."""

import operator

import numpy as np
import torch
import torch.nn.functional as F
from cases import Cases
from layers import random
from torch import tensor

INT64 = 10


def shapes(cases):
    x, row, column = random(2, 3, 4), random(3), random(2)
    cases.add("roll", [x], [x.roll(-5)], iArgs=[-5])
    cases.add("roll", [x], [x.roll((1, 1), (0, -1))], iArgs=[1, 0, -1])
    cases.add("roll", [x, tensor([7, -1, 2]), tensor([1, 2, 1])], [np.roll(x, (7, -1, 2), (1, 2, 1))])
    cases.add("flatten", [x, row], [np.concatenate([x.numpy().ravel("F"), row])], iArgs=[102])
    cases.add("flatten", [row, x], [torch.cat([row, x.flatten()])])
    cases.add("meshgrid", [row, column, row], torch.meshgrid(row, column, row, indexing="xy"))
    cases.add("meshgrid", [row, column], torch.meshgrid(row, column, indexing="ij"), iArgs=[0])
    order = tensor([3, 0, 4, 1, 2])
    cases.add("invert_permutation", [order[None].double()], [order.argsort()[None].double()], iArgs=[])
    cases.add("invert_permutation", [order], [order.argsort()])
    cases.add("fill_as", [x], [torch.full_like(x, 2.5)], tArgs=[2.5])
    cases.add("fill_as", [order, tensor(7)], [torch.full_like(order, 7)])
    cases.add("tile_to_shape", [x[0, :, :1]], [x[0, :, :1].tile(2, 2, 5)], iArgs=[2, 6, 5])
    cases.add_bp("tile_to_shape_bp", lambda x: x.tile(2, 2), [row], shape=[2, 6])
    image, margins = random(1, 3, 2, 1), tensor([[1, 0], [0, 2]])
    padded = F.pad(image, (0, 0, 0, 2, 1, 0))
    blocks = torch.cat([padded[:, i::2, j::2] for i in range(2) for j in range(2)])
    cases.add("space_to_batch", [image, margins], [blocks], iArgs=[2])
    cases.add("batch_to_space", [blocks, margins], [image], iArgs=[2])
    first, second = tensor([2, 1, 0, 1]), tensor([3, 1, 1])
    cases.add("broadcast_dynamic_shape", [first, second], [np.broadcast_shapes((2, 1, 0, 1), (3, 1, 1))])
    cases.add("broadcastgradientargs", [first, second], [tensor([1]), tensor([0, 2])], iArgs=[])
    for axis, flags, shape in [(1, [True], (5, 1)), (0, [False], (3,)), (0, [False, True], (1, 3))]:
        cases.add("evaluate_reduction_shape", [tensor([5, 3]), tensor([axis])], [shape], bArgs=flags)


def conditions(cases):
    comparisons = {"eq": "eq", "neq": "ne", "lt": "lt", "lte": "le", "gt": "gt", "gte": "ge"}
    for name, function in comparisons.items():
        for y in (1.0, 2.0, 3.0):
            cases.add(
                f"{name}_scalar", [tensor(2), tensor([y])], [getattr(operator, function)(2, y)], iArgs=[]
            )
    for values in ([1.0, 2, 3], [1.0, 1, 3], [1.0, 3, 2], [1.0, np.nan], [1.0], []):
        cases.add("is_non_decreasing", [values], [(np.diff(values) >= 0).all()])
        cases.add("is_strictly_increasing", [values], [(np.diff(values) > 0).all()])
    cases.add("is_numeric_tensor", [tensor([1])], [True])
    cases.add("is_numeric_tensor", [tensor([True])], [False])
    x, y = random(3, 4), random(3, 4)
    cases.add("check_numerics", [x], [x])
    cases.add("match_condition", [x, y[0]], [x.abs() >= y[0]], condition="abs_greater_equal")
    cases.add("choose", [x, y], [x[x > y], (x > y).sum()], iArgs=[3])
    cases.add("choose", [x], [x[x < 0.2], (x < 0.2).sum()], iArgs=[2], tArgs=[0.2])
    cases.add("choose", [tensor([0.2]), x], [x[x < 0.2], (x < 0.2).sum()], iArgs=[2])
    cases.add("where_np", [x > 0], np.nonzero(x.numpy() > 0))
    cases.add("where_np", [x > 0, x, y], [x.masked_scatter(x > 0, y)])
    cases.add("where_np", [x > 0, x, tensor([7.0])], [x.masked_fill(x > 0, 7)])
    cases.add("where_np", [tensor([True, False, True]), x, y], [torch.stack([x[0], y[1], x[2]])])


def numbers(cases):
    x = random(2, 16)
    for name in ("float16", "float32", "int32", "int64", "uint32", "uint64", "double"):
        cases.add(f"to_{name}", [x.abs().double() * 9], [(x.abs().double() * 9).numpy().astype(name)])
    divisors, dividends = tensor([2.5, -2.5, 2.0]), tensor([6.0, 6.0, -7.0])
    cases.add("reversemod", [divisors, dividends], [dividends.fmod(divisors)], iArgs=[])
    cases.add_bp("reversemod_bp", lambda x, y: y.fmod(x), [divisors, dividends])
    cases.add("compare_and_bitpack", [x, tensor(0.1)], [np.packbits(x > 0.1, -1)])
    cases.add("compare_and_bitpack", [x > 0, tensor(True)], [np.packbits(x > 0, -1)])
    for dtype in ("int8", "int32", "uint64"):
        first, second = np.array([-1, 37, -128]).astype(dtype), np.array([0, -90, 5]).astype(dtype)
        count = np.unpackbits((first ^ second).view("uint8")).sum(dtype="int64")
        cases.add("bits_hamming_distance", [first, second], [count])


def merging(cases):
    arrays = [random(2, 3) for _ in range(3)]
    arrays[2][0] = arrays[0][0]
    cases.add("mergeavg", arrays, [torch.stack(arrays).mean(0)], iArgs=[])
    cases.add_bp("mergeavg_bp", lambda *arrays: torch.stack(arrays).mean(0), arrays)
    cases.add_bp("mergemax_bp", lambda *arrays: torch.stack(arrays).max(0).values, arrays)
    arrays[1][1, 0] = np.nan
    largest, winners = torch.stack(arrays).max(0)
    cases.add("mergemax", arrays, [largest], iArgs=[])
    cases.add("mergemaxindex", arrays, [winners.int()], iArgs=[])
    cases.add("mergemaxindex", arrays, [winners], iArgs=[INT64])
    x, updates = random(3, 4).abs() + 1, random(3, 2).abs() + 1
    old = x[:, [3, 0]]
    results = [
        old + updates,
        old - updates,
        old * updates,
        old / updates,
        updates - old,
        updates / old,
        updates,
    ]
    for code, result in enumerate(results):
        expected = x.index_copy(1, tensor([3, 0]), result)
        cases.add("scatter_update", [x, updates], [expected], iArgs=[code, 1, 0, 2, 3, 0])
    cases.add("scatter_update", [x[0], x[1, :1]], [torch.cat([x[0, :3], x[1, :1]])], iArgs=[6, 0, 1, 3])


def clipping(cases):
    x, y = random(4, 3), random(5)

    def by_average_norm(x):
        return x * (0.3 * 3 / x.norm(dim=1, keepdim=True)).clamp(max=1)

    cases.add("clipbyavgnorm", [x], [by_average_norm(x)], iArgs=[1], tArgs=[0.3])
    cases.add_bp("clipbyavgnorm_bp", by_average_norm, [x], axes=[1], max_norm=0.3)
    norm = torch.cat([x.flatten(), y]).norm()
    cases.add("clip_by_global_norm", [x, y], [x * 0.5 / norm, y * 0.5 / norm, norm], tArgs=[0.5])
    cases.add("clip_by_global_norm", [x, y], [x, y, norm], max_norm=99)
    cases.add("global_norm", [x, y], [norm])


def fake_quantization(cases):
    def quantize(x, low, high, lowest, highest):
        step = ((high - low) / (highest - lowest)).detach()
        zero = (lowest - low / step).round().clamp(lowest, highest).int()
        y = torch.fake_quantize_per_channel_affine(x, step, zero, 1, lowest, highest)
        # Each bound has the slope 1 where x is past it, and x has it elsewhere.
        slopes = torch.where(
            x < (lowest - zero) * step, low, torch.where(x > (highest - zero) * step, high, x)
        )
        return y.detach() + (slopes - slopes.detach())

    def per_tensor(x, low, high):
        return quantize(x, low.expand(3), high.expand(3), 1, 15)

    # The factor avoids ties, which PyTorch rounds to even.
    x, low, high = random(6, 3) * 0.997, tensor([-0.4, 0.1, -0.9]), tensor([0.7, 0.6, -0.2])
    name, bounds = "fake_quant_with_min_max_vars", [low[0], high[0]]
    cases.add(name, [x], [per_tensor(x, *bounds)], iArgs=[4], tArgs=[-0.4, 0.7], bArgs=[True])
    cases.add(name, [x], [x * 0], min=0, max=0)
    cases.add_bp(f"{name}_bp", per_tensor, [x, *bounds], bits=4, narrow_range=True)
    cases.add(f"{name}_per_channel", [x, low, high], [quantize(x, low, high, 0, 255)], iArgs=[8])
    cases.add_bp(f"{name}_per_channel_bp", lambda *inputs: quantize(*inputs, 0, 255), [x, low, high])


if __name__ == "__main__":
    with Cases("small_ops") as cases:
        for family in (shapes, conditions, numbers, merging, clipping, fake_quantization):
            family(cases)
