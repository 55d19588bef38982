"""The quantised ops that ONNX Runtime's tools write, with each of their attributes and optional inputs."""

import itertools

import ml_dtypes
import numpy as np
from node_batch import (
    IS_RECENT_RUNTIME,
    Fed,
    but_for_ties,
    exact,
    floats,
    in_runtime,
    integers,
    random,
    scales,
    within,
)
from onnx import helper
from onnx.reference import ReferenceEvaluator

# Of the activations and of the weights.
SIGNS = [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]


def weights(dtype, *shape):
    """Signed ones have 7 bits, since without VNNI ONNX Runtime saturates sums of two products."""
    return integers(dtype, *shape) // dtype(2 if dtype == np.int8 else 1)


def quantization(dtype, *shape, factor=1):
    """A scale, and a zero point near the middle."""
    middle = 128 if dtype == np.uint8 else 0
    return [scales(*shape) * np.float32(factor), (random.integers(-9, 9, shape) + middle).astype(dtype)]


def operand(dtype, *shape):
    return [Fed(integers(dtype, *shape)), *quantization(dtype)]


def integer_products(batch):
    for (left, right), columns, rows in itertools.product(SIGNS, [(), (70,)], [1, 9]):
        (a, a_scale, a_zero), b = operand(left, 2, rows, 45), weights(right, 45, 70)
        (b_scale, b_zero), bias = quantization(right, *columns), floats(70)
        batch.add("MatMulInteger", [a, b, a_zero, b_zero], domain="")
        batch.add("MatMulIntegerToFloat", [a, b, a_scale, b_scale, a_zero, b_zero, bias])
        batch.add(
            "DynamicQuantizeMatMul", [Fed(floats(2, rows, 45)), b, b_scale, b_zero, bias if columns else None]
        )
        result = quantization(left, factor=20)
        batch.add("QLinearMatMul", [a, a_scale, a_zero, b, b_scale, b_zero, *result], domain="")
        sums = random.integers(-9999, 9999, 70, np.int32)
        inputs = [Fed(a.array[0]), a_scale, a_zero, b.T, b_scale, b_zero, sums]
        batch.add("QGemm", [*inputs, *result], transB=1)
        batch.add("QGemm", [Fed(a.array[0].T), *inputs[1:3], b, *inputs[4:]], transA=1, alpha=0.5)
    batch.add(
        "MatMulInteger", [Fed(integers(np.uint8, 2, 3, 300)), Fed(integers(np.uint8, 2, 300, 4))], domain=""
    )


def integer_convolutions(batch):
    windows = [
        ((2, 5, 9, 8), (7, 5, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}),
        ((1, 5, 9, 8), (70, 5, 1, 1), {"strides": [2, 2]}),
        ((2, 6, 7, 7), (6, 1, 3, 3), {"group": 6, "auto_pad": "SAME_UPPER"}),
        ((2, 3, 20), (4, 3, 4), {"auto_pad": "SAME_LOWER"}),
        ((1, 2, 4, 5, 6), (3, 2, 2, 3, 2), {"pads": [1] * 6}),
    ]
    for (left, right), (shape, filters, window) in itertools.product(SIGNS, windows):
        (x, x_scale, x_zero), w = operand(left, *shape), weights(right, *filters)
        w_scale, w_zero = scales(len(w)), np.full(len(w), 120 if right == np.uint8 else 0, right)
        batch.add("ConvInteger", [x, w, x_zero, w_zero[0]], domain="", **window)
        rest = [
            x_scale,
            x_zero,
            w,
            w_scale,
            w_zero,
            *quantization(left, factor=20),
            random.integers(-999, 999, len(w), np.int32),
        ]
        batch.add("QLinearConv", [x, *rest], domain="", **window)
        batch.add("QLinearConv", [Fed(np.moveaxis(x.array, 1, -1)), *rest], channels_last=1, **window)


def qlinear(batch):
    for dtype in [np.uint8, np.int8]:
        x, y, result = operand(dtype, 2, 9, 8, 7), operand(dtype, 9, 1, 7), quantization(dtype, factor=2)
        batch.add("QLinearAdd", [*x, *y, *result], compare=but_for_ties)
        batch.add("QLinearMul", [*x, *y, *result], compare=but_for_ties)
        batch.add("QLinearLeakyRelu", [*x[:2], None, result[0], None])
        batch.add("QLinearLeakyRelu", [*x, *result], alpha=0.3)
        unit = [np.float32(1 / 256), dtype(np.iinfo(dtype).min)]
        batch.add("QLinearSigmoid", [*x, *unit])
        for opset, axis in [(13, -1), (13, 1), (11, 2)]:
            batch.add("QLinearSoftmax", [*x, *unit], compare=but_for_ties, opset=opset, axis=axis)
        batch.add("QLinearConcat", [*result, *x, *operand(dtype, 2, 3, 8, 7), x[0], *result], axis=1)
        batch.add("QLinearWhere", [Fed(floats(8, 1) > 0), *x, *y, *result])
        batch.add("NhwcMaxPool", x[:1], kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0])
        for last in [0, 1]:
            batch.add("QLinearGlobalAveragePool", [*x, *quantization(dtype, factor=0.2)], channels_last=last)
            window = {
                "kernel_shape": [3, 2],
                "strides": [2, 1],
                "pads": [1, 0, 1, 1],
                "count_include_pad": last,
            }
            batch.add("QLinearAveragePool", [*x, *result], compare=but_for_ties, channels_last=last, **window)
    for dtype in [np.uint8, np.int16]:
        parameters = quantization(dtype, 5)
        batch.add("QuantizeLinear", [Fed(floats(3, 5)), *parameters], axis=1)
        batch.add("DequantizeLinear", [Fed(integers(dtype, 3, 5)), *parameters], axis=1)


def quantized_layers(batch):
    for dtype, columns in itertools.product([np.uint8, np.int8], [False, True]):
        (x, x_scale, x_zero), (scale, zero) = (
            operand(np.uint8, 2, 5, 24),
            quantization(dtype, *[96][:columns], factor=0.1),
        )
        inputs = [x, weights(dtype, 24, 96), floats(96), x_scale, scale, Fed(np.int32([5, 3])), x_zero, zero]
        batch.add("QAttention", inputs, num_heads=2)
        batch.add("QAttention", [*inputs, Fed(floats(2, 2, 2, 3, 16))], 2, num_heads=2, unidirectional=1)

        parameters = [
            scales(2, *[24][:columns]) / 4,
            np.full((2, *[24][:columns]), 128 * (dtype == np.uint8), dtype),
        ]
        lstm = [weights(dtype, 2, 7, 24), weights(dtype, 2, 6, 24), floats(2, 48)]
        for steps, state, compare in [(1, None, within(1e-5)), (5, floats(2, 3, 6), within(2e-2))]:
            # ONNX Runtime also rounds the state, which only the first step of a state of zeros is free of.
            rest = [
                np.int32([steps, 1, steps]),
                state,
                floats(2, 3, 6),
                floats(2, 18),
                *parameters,
                *parameters,
            ]
            batch.add(
                "DynamicQuantizeLSTM",
                [Fed(floats(steps, 3, 7)), *lstm, *rest],
                3,
                compare,
                hidden_size=6,
                direction="bidirectional",
            )
    ids = [Fed(random.integers(0, limit, (2, 5), np.int32)) for limit in (30, 2, 2)]
    tables = [integers(np.uint8, *shape) for shape in [(30, 16), (9, 16), (2, 16), (16,), (16,)]]
    batch.add("QEmbedLayerNormalization", [*ids[:2], *tables, ids[2], *scales(5), *integers(np.uint8, 5)], 2)


def block_products(batch):
    rows = itertools.cycle([(1,), (2, 2), (3,), (2, 19), (1, 1)])
    for bits, (depth, size), zeros in itertools.product(
        [2, 4, 8], [(64, 16), (100, 32), (96, 128), (600, 256)], range(3)
    ):
        blocks, columns = -(-depth // size), 53
        zero_points = [
            None,
            integers(np.uint8, columns, -(-blocks * bits // 8)),
            floats(columns, blocks) + 2,
        ][zeros]
        inputs = [
            Fed(floats(*next(rows), depth)),
            integers(np.uint8, columns, blocks, size * bits // 8),
            scales(columns, blocks),
            zero_points,
        ]
        layout = {"K": depth, "N": columns, "bits": bits, "block_size": size}
        if zeros < 2 or bits == 4:
            batch.add("MatMulNBits", [*inputs, None, floats(columns) if zeros else None], **layout)
            # Both round each block of a row to 8 bits, unless ONNX Runtime has no such kernel for this processor.
            batch.add("MatMulNBits", inputs, compare=within(2e-2), accuracy_level=4, **layout)
    inputs = [Fed(floats(3, 64)), integers(np.uint8, 9, 2, 16), scales(18), integers(np.uint8, 9)]
    layout = {"K": 64, "N": 9, "block_size": 32}
    for level in range(5):
        # At level 4, ONNX Runtime rounds the activations to 8 bits.
        batch.add(
            "MatMulNBits",
            inputs,
            compare=within(1e-2 if level == 4 else 1e-5),
            accuracy_level=level,
            **layout,
        )
    # Given `g_idx`, ONNX Runtime takes every zero point for 8, so the weights are worked out here.
    (x, codes, scale, zeros), ids = inputs, np.int32(random.permutation(64) // 32)
    codes, zeros = (np.stack([part & 15, part >> 4], -1).reshape(9, -1) for part in (codes, zeros))
    matrix = (np.float32(codes) - zeros[:, ids]) * scale.reshape(9, 2)[:, ids]
    batch.add("MatMulNBits", [*inputs, ids], expected=[x.array @ matrix.T], **layout)
    batch.add("MatMulNBits", [*inputs[:3], None, ids], **layout)
    batch.add("MatMulNBits", [Fed(np.float16(inputs[0].array)), inputs[1], np.float16(inputs[2])], **layout)

    for dtype, has_zeros in itertools.product(
        [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, np.int8, np.uint8], [False, True]
    ):
        codes, zero_points = (integers(np.int8, *shape).astype(dtype) for shape in [(75, 7), (5, 7)])
        parts, x = [codes, scales(5, 7), zero_points if has_zeros else None], floats(3, 75)
        [matrix] = in_runtime("DequantizeLinear", parts, domain="", axis=0, block_size=16)
        [name] = batch.node("DequantizeLinear", parts, domain="", axis=0, block_size=16)
        batch.add("MatMul", [Fed(x), name], expected=[x @ matrix], domain="")


def chain(batch, compare, *nodes):
    """Adds ONNX's nodes, each a tuple of an op, inputs and attributes. An input that is an `int` is an earlier result."""
    names, arrays = [], []
    for op, inputs, attributes in nodes:
        given = [Fed(arrays[one]) if type(one) is int else one for one in inputs]
        arrays += in_runtime(op, given, domain="", **attributes)
        inputs = [names[one] if type(one) is int else one for one in inputs]
        if len(arrays) < len(nodes):
            names += batch.node(op, inputs, domain="", **attributes)
    batch.add(op, inputs, compare=compare, expected=arrays[-1:], domain="", **attributes)


def groups(batch):
    """Float ops between `DequantizeLinear` and `QuantizeLinear`."""
    layers = [
        ("Conv", (2, 3, 13, 11), (20, 3, 3, 3), 0, {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        ("Conv", (1, 16, 9, 8), (70, 16, 3, 3), 0, {"pads": [1] * 4}),
        ("Conv", (2, 12, 7, 7), (18, 4, 3, 2), 0, {"group": 3, "dilations": [1, 2]}),
        ("Conv", (2, 20, 9, 9), (20, 1, 3, 3), 0, {"group": 20, "auto_pad": "SAME_UPPER"}),
        ("Conv", (2, 3, 40), (5, 3, 4), 0, {"auto_pad": "SAME_LOWER"}),
        ("Conv", (1, 2, 4, 5, 6), (5, 2, 2, 3, 2), 0, {"pads": [1] * 6}),
        ("Gemm", (41, 45), (70, 45), 0, {"transB": 1}),
        ("Gemm", (1, 45), (45, 300), 1, {}),
        ("MatMul", (2, 9, 128), (128, 70), 1, {}),
    ]
    for (left, right), (op, shape, filters, axis, attributes) in itertools.product(SIGNS, layers):
        x, columns = operand(left, *shape), filters[axis]
        w = [integers(right, *filters), *quantization(right, *([] if left == np.int8 else [columns]))]
        start = [("DequantizeLinear", x, {}), ("DequantizeLinear", w, {"axis": axis})]
        whole = [random.integers(-9999, 9999, columns, np.int32), x[1] * w[1]]
        result = quantization(left, factor=20)
        with_bias = op != "MatMul"
        nodes = [("DequantizeLinear", whole, {"axis": 0}), (op, [0, 1, 2][: 2 + with_bias], attributes)]
        chain(batch, but_for_ties, *start, *nodes, ("QuantizeLinear", [3, *result], {}))
        product = (op, [0, 1, floats(columns)][: 2 + with_bias], attributes)
        chain(batch, within(1e-5), *start, product)
        chain(batch, but_for_ties, *start, product, ("QuantizeLinear", [2, *result], {}))
        chain(batch, but_for_ties, *start, product, ("Relu", [2], {}), ("QuantizeLinear", [3, result[0]], {}))
    for dtype in [np.uint8, np.int8]:
        x = operand(dtype, 2, 35, 8, 7)
        pool = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
        for (op, attributes), result in itertools.product(
            [("MaxPool", pool), ("Flatten", {})], [x[1:], quantization(dtype)]
        ):
            chain(
                batch,
                exact,
                ("DequantizeLinear", x, {}),
                (op, [0], attributes),
                ("QuantizeLinear", [1, *result], {}),
            )
        for zero_point, more in itertools.product([dtype(8), dtype(9)], [[], [("Relu", [2], {})]]):
            terms = [("DequantizeLinear", term, {}) for term in (x, operand(dtype, 35, 1, 7))]
            rounding = ("QuantizeLinear", [2 + len(more), scales(), zero_point], {})
            chain(batch, but_for_ties, *terms, ("Add", [0, 1], {}), *more, rounding)
        table = [integers(dtype, 9, 5), *quantization(dtype)]
        chain(batch, exact, ("DequantizeLinear", table, {}), ("Gather", [0, Fed(np.int64([[8, 0, -2]]))], {}))


def dequantized_weights(batch):
    """Float rows times weights that have a scale for each column, or one in all."""
    for dtype, columns, axis in itertools.product([ml_dtypes.int4, np.int8, np.uint8], [(), (330,)], [0, 1]):
        codes, zero_points = (
            integers(np.int8, *shape).astype(dtype)
            for shape in [(330, 200) if axis == 0 else (200, 330), columns]
        )
        source = ("DequantizeLinear", [codes, scales(*columns), zero_points], {"axis": axis})
        chain(
            batch, within(1e-5), source, ("Gemm", [Fed(floats(3, 200)), 0, floats(330)], {"transB": 1 - axis})
        )


def block_lookups(batch):
    op, indices = "GatherBlockQuantized", Fed(np.int64([[0, -1, 4], [2, 2, -5]]))
    for bits, has_zeros in itertools.product([2, 4, 8], [False, True]):
        zero_points = integers(np.uint8, 5, -(-3 * bits // 8)) if has_zeros else None
        batch.add(
            op,
            [integers(np.uint8, 5, 6 * bits), indices, scales(5, 3), zero_points],
            bits=bits,
            block_size=16,
        )
    for dtype, shape, (axis, block_axis) in itertools.product(
        [ml_dtypes.int4, ml_dtypes.uint4], [(20, 6, 40), (20, 6, 35)], [(0, 2), (0, 0), (1, 0), (-1, 1)]
    ):
        blocks = [-(-extent // 16) if at == block_axis else extent for at, extent in enumerate(shape)]
        data, zero_points = (integers(np.int8, *each).astype(dtype) for each in (shape, blocks))
        inputs = [data, indices, scales(*blocks), zero_points if axis < 1 else None]
        batch.add(op, inputs, gather_axis=axis, quantize_axis=block_axis, block_size=16)
    if not IS_RECENT_RUNTIME:
        return print("skipped tables of narrow floats, which this ONNX Runtime lacks")
    for dtype in [ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn]:
        data = (6 * floats(5, 32)).astype(dtype)
        batch.add(op, [data, Fed(np.int32([1, 5, -6, 3])), np.float16(scales(5, 2))], block_size=16)
        batch.add(op, [data, indices, scales(1, 1)], block_size=0)


def narrow_floats(batch):
    """Against ONNX's reference: float16s that include every tie, and the float32s on either side of each."""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)[::16].astype(np.float32)
    x = np.stack(
        [halves, np.nextafter(halves, np.float32(np.inf)), np.nextafter(halves, np.float32(-np.inf))]
    )
    finite = x[np.isfinite(x) & (x != 0)]
    powers = np.float32(np.outer([1, 1.25, 1.5, 1.75], 2.0 ** np.arange(-126, 128)))
    casts = [(x, {"to": to, "saturate": saturate}) for to in (17, 18, 19, 20) for saturate in (0, 1)]
    casts += [
        (finite, {"to": 23}),
        *((powers, {"to": 24, "round_mode": mode}) for mode in ("up", "down", "nearest")),
    ]
    for numbers, attributes in casts:
        [narrow] = ReferenceEvaluator(helper.make_node("Cast", ["x"], ["y"], **attributes)).run(
            None, {"x": numbers}
        )
        [name] = batch.node("Cast", [Fed(numbers)], domain="", **attributes)
        [name] = batch.node("Transpose", [name], domain="")
        batch.add("Cast", [name], compare=exact, expected=[narrow.astype(np.float32).T], domain="", to=1)


FAMILIES = [
    integer_products,
    integer_convolutions,
    qlinear,
    quantized_layers,
    groups,
    dequantized_weights,
    block_products,
    block_lookups,
    narrow_floats,
]
