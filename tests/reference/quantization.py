"""Quantisation, from ONNX's reference implementation."""

import numpy as np
from cases import Cases
from onnx import TensorProto
from onnx_op import onnx_op

rng = np.random.default_rng(0)

# Each format's elements and bytes in a block, and where its float16 scales start.
GGUF = {
    "q4_0": (32, 18, [0]),
    "q4_1": (32, 20, [0, 2]),
    "q5_0": (32, 22, [0]),
    "q5_1": (32, 24, [0, 2]),
    "q8_0": (32, 34, [0]),
    "q2_k": (256, 84, [80, 82]),
    "q4_k": (256, 144, [0, 2]),
    "q5_k": (256, 176, [0, 2]),
    "q6_k": (256, 210, [208]),
    "iq4_nl": (32, 18, [0]),
    "mxfp4": (32, 17, []),
}


def linear(cases):
    ties = np.float32([-1000, -2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 1000])
    x = (rng.integers(-400, 400, (2, 5, 3)) / 8).astype(np.float32)
    for each, scale, zero_point, args in [
        (ties, np.float32(1), np.int8(3), {}),
        (ties, np.float32(1), None, {}),
        (x, np.float32([0.3, 0.5, 2]), np.uint8([0, 128, 255]), {"axis": -1}),
        (x, np.abs(x[:, :3]) / 64 + 0.125, x[:, :3].astype(np.int16), {"block_size": 2}),
    ]:
        [y] = onnx_op("QuantizeLinear", [each, scale, zero_point], **args)
        cases.add("quantize_linear", [each, scale, zero_point], [y], **args)
        inputs = [y, scale, zero_point]
        cases.add("dequantize_linear", inputs, onnx_op("DequantizeLinear", inputs, **args), **args)
    for each in [x, np.abs(x) + 1, -np.abs(x), np.zeros(3, np.float32)]:
        cases.add("dynamic_quantize_linear", [each], onnx_op("DynamicQuantizeLinear", [each], outputs=3))


def blocks(cases):
    for name, (elements, size, scales) in GGUF.items():
        x = rng.integers(0, 256, (2, size), np.uint8)
        for at in scales:
            x[:, at : at + 2] = (rng.integers(1, 9, (2, 1)) / 4).astype(np.float16).view(np.uint8)
        if not scales:
            x[:, 0] = [125, 130]
        y = onnx_op("DequantizePacked", [x.ravel()], format=f"gguf:{name}", shape=[2 * elements])
        cases.add("dequantize_gguf", [x.ravel()], y, format=name)


def integer_products(cases):
    def extremes(dtype, *shape):
        return rng.choice(np.array([0, 1, 127, 128, 129, 255], np.uint8), shape).view(dtype)

    for left, right in [(np.uint8, np.int8), (np.int8, np.uint8)]:
        inputs = [extremes(left, 7, 9), extremes(right, 9, 17), extremes(left, 7, 1), extremes(right, 17)]
        x, y, x_zero, y_zero = map(np.int32, inputs)
        cases.add("matmul_integer", inputs, [(x - x_zero) @ (y - y_zero)])
    for groups in [1, 2]:
        inputs = [
            extremes(np.uint8, 2, 4, 4, 3),
            extremes(np.int8, 2, 4 // groups, 2, 2),
            np.uint8(9),
            np.int8([-3, 5]),
        ]
        centred = [np.float64(inputs[0]) - 9, np.float64(inputs[1]) - inputs[3].reshape(2, 1, 1, 1)]
        [y] = onnx_op("Conv", centred, group=groups, pads=[1, 0, 0, 1], strides=[2, 1])
        cases.add("conv_integer", inputs, [np.int32(y)], groups=groups, padding=[1, 0, 0, 1], strides=[2, 1])


def block_products(cases):
    def pack(codes, bits):
        return np.packbits(
            np.unpackbits(codes[..., None], -1, bits, "little").reshape(*codes.shape[:-1], -1), -1, "little"
        )

    for bits, rows in [(2, 1), (4, 3), (8, 5)]:
        codes, zeros = (rng.integers(0, 1 << bits, shape, np.uint8) for shape in [(5, 3, 16), (5, 3)])
        x, scales = np.float32(rng.integers(-4, 5, (rows, 37))), np.float32(rng.integers(1, 9, (5, 3)) / 64)
        weights = ((np.float32(codes) - zeros[..., None]) * scales[..., None]).reshape(5, -1)[:, :37]
        cases.add(
            "matmul_nbits", [x, pack(codes, bits), scales, pack(zeros, bits)], [x @ weights.T], bits=bits
        )


def minifloats(cases):
    x = np.float32([0, -0.0, 1e-7, -0.002, 0.25, 1.0625, 1.1875, -1.25, 5, 240, 464, -465, 6e4, -np.inf])
    for name in [
        "float8e4m3fn",
        "float8e4m3fnuz",
        "float8e5m2",
        "float8e5m2fnuz",
        "float4e2m1",
        "float8e8m0",
    ]:
        numbers = np.abs(x[2:-1]) if name == "float8e8m0" else x
        [narrow] = onnx_op("Cast", [numbers], to=getattr(TensorProto, name.upper()))
        cases.add("encode_minifloat", [numbers], [narrow.view(np.uint8)], format=name)
        cases.add("decode_minifloat", [narrow.view(np.uint8)], [narrow.astype(np.float32)], format=name)


def float8_products(cases):
    for name, scales in [("float8e4m3fn", 1), ("float8e5m2", 16)]:
        [x], [y] = (
            onnx_op(
                "Cast", [np.float32(rng.integers(-6, 7, shape) / 2)], to=getattr(TensorProto, own.upper())
            )
            for shape, own in [((3, 16), name), ((16, 16), "float8e4m3fn")]
        )
        scale = np.float32(rng.integers(1, 9, scales) / 8)
        product = x.astype(np.float32) @ y.astype(np.float32) * scale
        cases.add("matmul_float8", [x.view(np.uint8), y.view(np.uint8), scale], [product], x_format=name)


with Cases("quantization") as cases:
    x, y = rng.integers(250, 256, (1, 300), np.int32), rng.integers(-255, -250, (300, 2), np.int32)
    cases.add("exact_matmul", [x.astype(np.float32), y.astype(np.float32)], [x @ y])
    linear(cases)
    blocks(cases)
    integer_products(cases)
    block_products(cases)
    minifloats(cases)
    float8_products(cases)
