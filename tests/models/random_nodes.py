"""The nodes, and the runs of nodes, that `random_graphs.py` grows its models from. Many tries are not valid."""

import contextlib
import math

import numpy as np
from onnx import TensorProto

EXTENTS = [0, *[1, 2, 3] * 5, 4, 4, 4, 5, 5, 7, 8, 17, 33]
UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor HardSwish Identity IsInf IsNaN Log Mish Neg
    Not Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh BitwiseNot Size Det NonZero"""
WITH_ALPHA = "Celu Elu HardSigmoid LeakyRelu Selu ThresholdedRelu Shrink Gelu"
BINARY = """Add Add Add Sub Mul Mul Div Pow Mod PRelu Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor BitwiseAnd
    BitwiseOr BitwiseXor Max Min Sum Mean"""
REDUCTIONS = "L1 L2 Max Min Prod Sum SumSquare"
TYPES = "FLOAT FLOAT FLOAT DOUBLE INT32 INT64 INT8 UINT8 BOOL"
MAKERS = []


class Rejected(Exception):
    pass


class Chooser:
    def __init__(self, seed):
        self.random, self.recent = np.random.default_rng(seed), []

    def below(self, bound):
        return int(self.random.integers(max(bound, 1)))

    def pick(self, *choices):
        return choices[self.below(len(choices))]

    def word(self, words):
        return self.pick(*words.split())

    def maybe(self, value):
        return self.pick(value, None)

    def ints(self, count, low, high):
        return [low + self.below(high - low + 1) for _ in range(count)]

    def axis(self, x):
        return self.below(x.ndim) - x.ndim * self.below(2)

    def axes(self, x):
        chosen = self.random.permutation(x.ndim)[: 1 + self.below(x.ndim)]
        return [int(axis) - x.ndim * self.below(2) for axis in chosen]

    def fresh(self, shape, dtype=np.float32, low=-2.0):
        if math.prod(shape) > 20_000:
            raise Rejected
        values = self.random.uniform(low, 2, shape)
        if np.dtype(dtype).kind == "f":
            return np.asarray(values, dtype)
        # Never 0, since ONNX Runtime may not survive a division by it.
        return np.asarray(
            values > 0 if dtype == np.bool_ else np.ceil(abs(values) * 3) * np.sign(values)
        ).astype(dtype)

    def indices(self, shape, extent):
        return np.asarray(self.random.integers(-extent, max(extent, 1), shape))

    def value(self, ranks=range(6), is_float=False, is_filled=False):
        """One of the latest values that suits, or a new one."""
        suitable = [
            x
            for x in self.recent[-6:]
            if x.ndim in ranks and (x.dtype == np.float32 or not is_float) and (x.size or not is_filled)
        ]
        if suitable and self.below(8):
            return self.pick(suitable[-1], self.pick(*suitable))
        shape = [max(self.pick(*EXTENTS), int(is_filled)) for _ in range(self.pick(*ranks))]
        return self.fresh(shape, np.float32 if is_float else self.pick(*[np.float32] * 5, np.int32, np.int64))

    def partner(self, x, dtype=None):
        """A value that broadcasts with `x`."""
        alike = [y for y in self.recent if (y.shape, y.dtype) == (x.shape, dtype or x.dtype)]
        if alike and self.below(2):
            return self.pick(*alike)
        shape = [self.pick(1, extent, extent if extent != 1 else 3) for extent in x.shape]
        return self.fresh([1] * (not self.below(8)) + shape[self.below(x.ndim + 1) :], dtype or x.dtype)


def grow(g):
    with contextlib.suppress(Rejected):
        g.pick(*MAKERS)(g)


def maker(weight):
    return lambda function: MAKERS.extend([function] * weight)


@maker(4)
def formula(g):
    alpha, beta = g.maybe(0.7), g.maybe(0.3)
    x, named = g.value(), {"alpha": alpha, "beta": beta, "gamma": beta, "lambd": alpha, "bias": beta}
    g.add(g.word(g.pick(UNARY, UNARY, WITH_ALPHA)), x, approximate=g.maybe("tanh"), **named)


@maker(5)
def pair(g):
    op, x = g.word(BINARY), g.value()
    inputs = [x, g.partner(x)][:: g.pick(1, -1)]
    if op in ("Div", "Mod") and not inputs[1].all():
        raise Rejected
    inputs += [g.partner(x)] if op in ("Max", "Min", "Sum", "Mean") and g.below(2) else []
    g.add(op, *inputs, fmod=1 if x.dtype.kind == "f" else g.below(2))


@maker(2)
def choice(g):
    x = g.value()
    match g.below(3):
        case 0:
            g.add("Where", g.partner(x, np.bool_), x, g.partner(x))
        case 1:
            g.add("Clip", x, g.maybe(g.fresh([], x.dtype)), g.maybe(g.fresh([], x.dtype)))
        case 2:
            to = g.word(TYPES)
            # ONNX does not say what a float becomes in an integer that cannot hold it.
            if x.dtype.kind != "f" or "8" not in to or ((x >= 0) & (x < 127)).all():
                g.add("Cast", x, to=getattr(TensorProto, to))


@maker(3)
def reduction(g):
    x = g.value()
    axes, skips = g.pick(None, [], g.axes(x), g.axes(x), g.axes(x)), g.maybe(g.below(2))
    # ONNX does not say what the mean of nothing is, or how an integer's logarithm is rounded.
    kind = g.word(REDUCTIONS + " Mean" * (x.size > 0) + " LogSum LogSumExp" * (x.dtype.kind == "f"))
    g.add("Reduce" + kind, x, axes=axes, keepdims=g.below(2), noop_with_empty_axes=skips)


@maker(3)
def along_an_axis(g):
    x = g.value(range(1, 6))
    op, axis = (
        g.word("ArgMax ArgMin Softmax LogSoftmax Hardmax CumSum Flatten TopK LpNormalization"),
        g.axis(x),
    )
    if op.startswith("Arg") and x.shape[axis] == 0:
        raise Rejected
    flags = {
        name: g.below(2) for name in ["keepdims", "select_last_index", "exclusive", "reverse", "largest"]
    }
    g.add(
        op, x, axis=axis, K=g.ints(1, 0, x.shape[axis]), p=g.pick(1, 2), outputs=1 + (op == "TopK"), **flags
    )


@maker(5)
def view(g):
    x = g.value()
    order = g.random.permutation(x.ndim).tolist()
    match g.below(8):
        case 0 | 1:
            g.add("Transpose", x, perm=g.maybe(order or None))
        case 2:
            shape = [x.shape[axis] for axis in order][: g.below(x.ndim + 1)]
            shape.insert(g.below(len(shape) + 1), -1)
            g.add("Reshape", x, shape=g.pick(shape, [0, -1], list(x.shape[::-1])), allowzero=g.maybe(1))
        case 3:
            g.add("Unsqueeze", x, axes=g.ints(g.pick(1, 1, 2), -x.ndim - 1, x.ndim))
        case 4:
            g.add(
                "Squeeze",
                x,
                axes=g.maybe([axis for axis in g.axes(x) if x.ndim and x.shape[axis] == 1] or None),
            )
        case 5:
            g.add("Expand", x, list(g.partner(x).shape))
        case 6:
            g.add("Tile", x, g.ints(x.ndim, g.pick(0, 1, 1, 1), 2))
        case 7:
            extents = g.add("Shape", x, start=g.maybe(g.axis(x)), end=g.maybe(g.axis(x)))
            g.add("Reshape", x, g.add("Concat", extents, [-1], axis=0))


@maker(4)
def cut_or_join(g):
    x = g.value(range(1, 6))
    axis, axes = g.axis(x), g.axes(x)
    match g.below(6):
        case 0 | 1:
            starts, ends = ([g.pick(*range(-4, 6), 2**63 - 1, -(2**63), 0) for _ in axes] for _ in range(2))
            steps = g.maybe([g.pick(1, 1, 2, 3, -1, -2) for _ in axes])
            # Going backwards, ONNX Runtime takes this end for the axis's start, against the specification.
            if steps and any(end == 2**63 - 1 and step < 0 for end, step in zip(ends, steps, strict=True)):
                raise Rejected
            g.add("Slice", x, starts, ends, axes, steps)
        case 2:
            shape = list(x.shape)
            shape[axis] = g.below(4)
            g.add("Concat", *[g.pick(x, g.fresh(shape, x.dtype)) for _ in range(1 + g.below(3))], axis=axis)
        case 3:
            first = g.below(x.shape[axis] + 1)
            sizes = g.maybe([first, x.shape[axis] - first])
            g.add("Split", x, axis=axis, split=sizes, num_outputs=None if sizes else 2, outputs=2)
        case 4:
            mode = g.word("constant constant edge reflect" + " wrap" * (g.opset >= 19))
            axes = g.maybe(axes) if g.opset >= 18 else None
            pads = g.ints(2 * len(axes or x.shape), g.pick(0, 0, -1) if x.size else 0, 2)
            g.add("Pad", x, pads, g.maybe(g.fresh([], x.dtype)), axes=axes, mode=mode)
        case 5:
            g.add("Trilu", x, g.maybe(g.pick(-9, -1, 0, 1, 2)), upper=g.below(2))


@maker(3)
def indexing(g):
    x = g.value(range(1, 5), is_filled=True)
    axis, combine = g.axis(x), g.word("add mul max min" if g.opset >= 18 else "add mul")
    # Without a reduction, an index that repeats would leave the result open.
    count = g.below(4) if g.opset >= 16 else 1
    shape = [count if at == axis % x.ndim else 1 + g.below(extent) for at, extent in enumerate(x.shape)]
    batch = g.below(x.ndim) if g.opset >= 12 else 0
    depth = 1 + g.below(x.ndim - batch)
    match g.below(7):
        case 0:
            g.add("Gather", x, g.indices(g.ints(g.below(3), 0, 3), x.shape[axis]), axis=axis)
        case 1:
            g.add("GatherElements", x, g.indices(shape, x.shape[axis]), axis=axis)
        case 2:
            places = g.indices(shape, x.shape[axis])
            g.add("ScatterElements", x, places, g.fresh(shape, x.dtype), axis=axis, reduction=combine)
        case 3:
            tuples = [g.indices([*x.shape[:batch], count], extent) for extent in x.shape[batch:][:depth]]
            g.add("GatherND", x, np.stack(tuples, -1), batch_dims=batch)
        case 4:
            tuples = np.stack([g.indices([count], extent) for extent in x.shape[:depth]], -1)
            g.add("ScatterND", x, tuples, g.fresh([count, *x.shape[depth:]], x.dtype), reduction=combine)
        case 5:
            g.add("Compress", x, g.fresh([g.below(x.shape[axis] + 1)], np.bool_), axis=g.maybe(axis))
        case 6:
            g.add(
                "OneHot", g.indices(x.shape, 5), np.array(g.pick(1, 3, 5)), g.fresh([2]), axis=g.maybe(axis)
            )


def follow(g, y):
    """What may join a product's or a convolution's epilogue."""
    for op in g.pick(
        [], ["Add"], ["Add", "Relu"], ["Mul", "Add", "Add", "Relu"], ["Relu", "Add"], ["Add", "Gelu"]
    ):
        y = g.add(op, *[y, g.partner(y)][:: g.pick(1, -1)]) if op in ("Add", "Mul") else g.add(op, y)


@maker(3)
def product(g):
    x, columns = g.value(range(1, 5)), g.pick(*EXTENTS)
    if x.ndim == 2 and g.below(2):
        a, b = g.below(2), g.below(2)
        w, c = (
            g.fresh([x.shape[1 - a], columns][:: 1 - 2 * b], x.dtype),
            g.pick([], [columns], [x.shape[a], 1]),
        )
        scales = {"alpha": g.maybe(0.5), "beta": g.maybe(-2.0)}
        return follow(g, g.add("Gemm", x, w, g.maybe(g.fresh(c, x.dtype)), transA=a, transB=b, **scales))
    batch = [g.pick(1, extent) for extent in x.shape[:-2]][g.below(3) :]
    w = g.fresh(g.pick([x.shape[-1]], *[[*batch, x.shape[-1], columns]] * 3), x.dtype)
    equation = g.word("...ij,...jk->...ik ...ij,...jk->...ki ...ij,...jk ...ij,...jk->...j")
    return follow(g, g.add("MatMul", x, w) if g.below(4) else g.add("Einsum", x, w, equation=equation))


def window(g, x):
    count, mode = x.ndim - 2, g.pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    kernel = [1 + g.below(min(extent + 1, 3)) for extent in x.shape[2:]]
    pads = None if mode else [g.below(extent) for extent in kernel * 2]
    # ONNX Runtime works out automatic padding as if there were no dilation.
    strides, dilations = g.maybe(g.ints(count, 1, 3)), None if mode else g.maybe(g.ints(count, 1, 2))
    if strides and mode not in (None, "VALID"):
        # Where the padding would be negative, ONNX Runtime crops and ONNX's shape inference does not.
        strides = np.minimum(strides, kernel).tolist()
    ceil_mode, spans = 0 if mode else g.below(2), (np.array(kernel) - 1) * (dilations or 1) + 1
    room = x.shape[2:] + np.reshape(pads or [0, 0], [2, -1]).sum(0) + ceil_mode * (np.array(strides or 1) - 1)
    # With no window at all, ONNX Runtime gives an empty result or a partial window where ndgraph refuses.
    if mode in (None, "VALID") and (spans > room).any():
        raise Rejected
    return {
        "kernel_shape": kernel,
        "ceil_mode": ceil_mode,
        "strides": strides,
        "dilations": dilations,
        "pads": pads,
        "auto_pad": mode,
    }


def batch_norm(g, x):
    scale, bias, mean = (g.fresh(x.shape[1:2]) for _ in range(3))
    return g.add(
        "BatchNormalization", x, scale, bias, mean, g.fresh(x.shape[1:2], low=0.1), epsilon=g.maybe(0.1)
    )


@maker(3)
def convolution(g):
    x = g.value([3, 4, 4, 4, 5], is_float=True, is_filled=True)
    channels, named = x.shape[1], window(g, x)
    groups = g.pick(1, *[count for count in range(1, channels + 1) if channels % count == 0])
    filters, kernel = g.pick(1, 2, 3, 9), named["kernel_shape"]
    bias = g.maybe(g.fresh([groups * filters]))
    if g.below(3):
        y = g.add(
            "Conv", x, g.fresh([groups * filters, channels // groups, *kernel]), bias, group=groups, **named
        )
    else:
        extra = g.maybe([g.below(stride) for stride in named["strides"] or [1] * len(kernel)])
        y = g.add(
            "ConvTranspose",
            x,
            g.fresh([channels, filters, *kernel]),
            bias,
            group=groups,
            output_padding=extra,
            **named,
        )
    follow(g, y if g.below(2) else batch_norm(g, y))


@maker(2)
def pooling(g):
    x = g.value([3, 4, 4, 5], is_float=True, is_filled=True)
    op, named = (
        g.word("MaxPool MaxPool AveragePool AveragePool LpPool GlobalMaxPool GlobalAveragePool"),
        window(g, x),
    )
    # `window` counts on its `ceil_mode`, which LpPool has only from opset 18.
    if op == "LpPool" and g.opset < 18 and named["ceil_mode"]:
        raise Rejected
    named["count_include_pad"] = g.below(2)
    g.add(
        op,
        x,
        p=g.pick(1, 2, 3),
        storage_order=g.below(2),
        outputs=1 + (op == "MaxPool") * g.below(2),
        **named,
    )


@maker(2)
def resampling(g):
    x = g.value([4], is_float=True, is_filled=True)
    mode = g.word("nearest linear cubic")
    match g.below(5):
        case 0:
            g.add(g.word("DepthToSpace SpaceToDepth"), x, blocksize=g.pick(1, 2, 2), mode=g.word("DCR CRD"))
        case 1 if g.opset >= 20:
            grid, padding = g.fresh([x.shape[0], 2, 3, 2]), g.word("zeros border reflection")
            g.add("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=g.below(2))
        case _ if g.opset >= 13:
            scales = np.float32([1, 1, g.pick(0.5, 1, 1.5, 2), g.pick(0.75, 1, 2, 3)])
            g.add(
                "Resize",
                x,
                **g.pick({"scales": scales}, {"sizes": [*x.shape[:2], *g.ints(2, 1, 9)]}),
                mode=mode,
                coordinate_transformation_mode=g.word(
                    "half_pixel pytorch_half_pixel align_corners asymmetric"
                ),
                nearest_mode=g.word("round_prefer_floor round_prefer_ceil floor ceil"),
                exclude_outside=g.below(2) if mode == "cubic" else None,
            )


@maker(2)
def normalization(g):
    x = g.value(range(2, 5), is_float=True, is_filled=True)
    axis, epsilon = g.axis(x), g.pick(0.01, 0.5)
    match g.below(4):
        case 0:
            batch_norm(g, x)
        case 1:
            g.add("InstanceNormalization", x, g.fresh(x.shape[1:2]), g.fresh(x.shape[1:2]), epsilon=epsilon)
        case 2:
            op, scale = g.word("LayerNormalization RMSNormalization"), g.fresh(x.shape[axis:])
            g.add(op, x, scale, B=g.maybe(g.fresh(x.shape[axis:])), axis=axis, epsilon=epsilon)
        case 3:
            g.add("LRN", x, size=g.pick(1, 3, 5), alpha=0.3)


def usually(g, right, wrong):
    """Passes must recognise what exporters write, and nothing that only resembles it."""
    return right if g.below(8) else wrong


def mean_over(g, x, axes):
    # Chosen for another rank, two of `axes` may be the same, which only ONNX Runtime lets pass.
    if len({axis % max(x.ndim, 1) for axis in axes}) < len(axes):
        raise Rejected
    return g.add("ReduceMean", x, axes=axes, keepdims=usually(g, 1, 0))


@maker(1)
def spelt_out_layer_norm(g):
    x = g.value(range(1, 5), is_float=True, is_filled=True)
    axes = g.pick([-1], [-1], g.axes(x))
    centred = g.add("Sub", x, mean_over(g, usually(g, x, g.partner(x)), axes))
    squares = g.add("Pow", centred, np.float32(usually(g, 2, 4)))
    variance = mean_over(g, squares, usually(g, axes, g.axes(x)))
    deviation = g.add("Sqrt", g.add("Add", variance, usually(g, np.float32(0.1), g.partner(variance))))
    scaled = g.add(
        "Mul", g.add("Div", usually(g, centred, x), deviation), g.pick(g.fresh(x.shape[-1:]), g.partner(x))
    )
    g.add("Add", scaled, g.pick(g.fresh(x.shape[-1:]), g.partner(x)))


@maker(1)
def spelt_out_gelu(g):
    x = g.value(is_float=True)
    root, one, half = (
        np.full(usually(g, [], [1, 1, 1]), usually(g, right, 0.9), np.float32) for right in (2**0.5, 1, 0.5)
    )
    gate = g.add("Add", g.add("Erf", g.add("Div", x, root)), one)
    first, second, third = g.pick([usually(g, x, g.partner(x)), gate, half], [x, half, gate], [gate, half, x])
    g.add("Mul", g.add("Mul", first, second), third)


@maker(1)
def spelt_out_attention(g):
    q, keys = g.value(range(2, 5), is_float=True), g.pick(*EXTENTS)
    batch = [usually(g, extent, 1) for extent in q.shape[:-2]][usually(g, 0, 1) :]
    scores = g.add("MatMul", q, g.fresh([*batch, q.shape[-1], keys]))
    for op in g.pick(["Mul"], ["Div", "Add"], ["Add", "Mul"], ["Mul", "Add", "Add"], ["Add"], []):
        scores = g.add(
            op, scores, g.partner(scores) if op == "Add" else usually(g, np.float32(0.6), g.partner(scores))
        )
    weights = g.add("Softmax", scores, axis=usually(g, -1, g.axis(scores)))
    g.add("MatMul", weights, g.fresh([*batch, keys, g.pick(*EXTENTS)]))
