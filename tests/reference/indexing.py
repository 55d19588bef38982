"""Scatters, segments, sorting, selection, scans and the rearrangements that ND4J has."""

import numpy as np
import torch
import torch.nn.functional as F
from cases import Cases
from onnx import helper
from onnx.reference import ReferenceEvaluator

random = np.random.default_rng(0)
NAN, INF = np.nan, np.inf


def counting(*shape, dtype="int32"):
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def eighths(*shape):
    """Small numbers whose sums are exact, none of them 0."""
    return np.float32(random.integers(1, 25, shape) * random.choice([-1, 1], shape) / 8)


def ints(*values):
    return np.array(values, np.int64)


def onnx_op(op, *inputs, **attributes):
    feeds = {f"input{position}": array for position, array in enumerate(inputs)}
    return ReferenceEvaluator(helper.make_node(op, list(feeds), ["y"], **attributes)).run(None, feeds)[0]


def applied(ufunc, x, at, updates):
    y = x.copy()
    ufunc.at(y, at, updates)
    return y


def replaced(x, at, updates):
    y = x.copy()
    y[at] = updates
    return y


x = counting(2, 3, 4)


def creation(add):
    add("create", [ints(2, 3)], [np.zeros((2, 3), np.int8)], dtype="int8", order="f")
    add("lin_space", [np.float64(1), np.float64(-2), np.int32(7)], [np.linspace(1, -2, 7)])
    for count in (0, 1, 4):
        add("lin_space", [], [torch.linspace(0.1, 0.7, count)], start=0.1, stop=0.7, count=count)
    add("range", [np.uint64(2**64 - 3), np.uint64(2**64 - 1)], [np.uint64([2**64 - 3, 2**64 - 2])])
    add("range", [], [np.arange(2.0, -3, -2)], start=2, limit=-3, step=-2, dtype="float64")
    add("eye", [], [np.eye(3, dtype=np.float32)], rows=3)
    add("eye", [ints(2, 3, 2)], [np.stack([np.eye(2, 3, 1, bool)] * 2)], diagonal=1, dtype="bool")
    add("eye", [], [np.eye(3, 2, dtype=np.float32)[None]], rows=3, columns=2, batch_shape=[1])
    add("matrix_band_part", [x], [np.triu(np.tril(x, 1), 0)], lower=0, upper=1)
    add("band_part", [x, np.int32(1), np.int32(-1)], [np.triu(x, -1)])
    picks = ints(2, 0, -1, 3)
    hot = picks[:, None] == np.arange(3)
    add("onehot", [picks], [np.float32(hot)], depth=3)
    add(
        "onehot",
        [np.float32(picks), np.int32(3), np.int8(5), np.int8(-1)],
        [np.int8(np.where(hot.T, 5, -1))],
        axis=0,
        dtype="int8",
    )
    add("shapes_of", [x, np.float32(1), ints(4)], [ints(*x.shape), ints(), ints(1)])
    add("size_at", [x], [np.int64(4)], axis=-1)


def rearranging(add):
    def strided(expected, begin, end, strides, **masks):
        add("strided_slice", [x, ints(*begin), ints(*end), ints(*strides)], [expected], **masks)

    strided(x[1:2, -1:0:-1], (1, -1), (2, 0), (1, -1))
    strided(x[:1, ::-2, 1:], (9, 0, 1), (1, 0, 0), (1, -2, 1), begin_mask=3, end_mask=6)
    strided(x[..., -1], (0, -1), (0, 0), (1, 1), ellipsis_mask=1, shrink_axis_mask=2)
    strided(
        x[None, 1, ..., None, 1:3],
        (0, 1, 0, 0, 1),
        (0, 2, 0, 0, 3),
        [1] * 5,
        new_axis_mask=9,
        shrink_axis_mask=2,
        ellipsis_mask=4,
    )
    add("stridedslice", [x], [x[1, 2, 3]], begin=[1, 2, 3], end=[2, 3, 4], shrink_axis_mask=7)
    add("unstack", [x], list(x.transpose(1, 0, 2)), axis=1)
    add("reshapeas", [x, np.zeros((6, 4), bool)], [x.reshape(6, 4)])
    add("reverse", [x], [x])
    add(
        "concat",
        [eighths(0, 1), np.float32([[1]]), np.int32(-2)],
        [np.float32([[1]])],
        axis_is_last_input=True,
    )
    add("gather", [x], [x[:, -1]], axis=1, indices=-1)
    add("gather", [x], [x[:, [2]]], axis=1, indices=[2])
    add("repeat", [x], [np.repeat(x, 2, 1)], repeats=[2], axis=1)
    add("repeat", [x, ints(0, 3, 1, 0)], [np.repeat(x, [0, 3, 1, 0], -1)], axis=-1)
    sequences, lengths = counting(4, 3, 2), ints(4, 0, 2)
    expected = onnx_op("ReverseSequence", sequences, lengths, batch_axis=1, time_axis=0)
    add("reverse_sequence", [sequences, lengths], [expected], sequence_axis=0, batch_axis=1)
    table, ids = counting(8, 2), np.array([[7, 0, 2], [4, 5, 6]])
    add("embedding_lookup", [table, ids], [table[ids]])
    add("embedding_lookup", [table[0::3], table[1::3], table[2::3], ids], [table[ids]])
    add("embedding_lookup", [*np.array_split(table, 3), ids], [table[ids]], partition_mode="div")


def padding(add):
    small, widths = counting(1, 3), np.array([[2, 1], [7, 3]])
    for mode in ("reflect", "symmetric", "wrap"):
        add(
            "pad" if mode == "wrap" else "mirror_pad",
            [small, widths],
            [np.pad(small, widths, mode)],
            mode=mode,
        )
    add("pad", [counting(3)], [np.pad(counting(3), (0, 2))[4:]], paddings=[-4, 2])


def blocks(add):
    deep = counting(1, 8, 2, 3)
    for mode in ("dcr", "crd"):
        wide = onnx_op("DepthToSpace", deep, blocksize=2, mode=mode.upper())
        for layout, order in [("NCHW", (0, 1, 2, 3)), ("NHWC", (0, 2, 3, 1))]:
            a, b = deep.transpose(order), wide.transpose(order)
            add("depth_to_space", [a], [b], block_size=2, layout=layout, mode=mode)
            add("space_to_depth", [b], [a], block_size=2, layout=layout, mode=mode)
    image, margins = counting(2, 3, 4, 2), np.array([[1, 0], [0, 2]])
    padded = np.pad(image, [(0, 0), *margins, (0, 0)])
    batched = np.concatenate([padded[:, i::2, j::3] for i in range(2) for j in range(3)])
    add("space_to_batch_nd", [image, ints(2, 3), margins], [batched])
    add("batch_to_space_nd", [batched, ints(2, 3), margins], [image])


UFUNCS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
}


def scatters(add):
    table, rows, updates = eighths(4, 3), np.array([[3, 0], [-1, 3]]), eighths(2, 2, 3)
    updates[0, 0, 0] = NAN
    for name, ufunc in UFUNCS.items():
        add(f"scatter_{name}", [table, rows, updates], [applied(ufunc, table, rows, updates)])
    add("scatter_upd", [table, rows, updates], [replaced(table, rows, updates)])
    add("scatter_add", [np.float16([2048]), ints(0, 0, 0, 0), np.ones(4, np.float16)], [np.float16([2052])])
    add("scatter_add", [np.int8([100]), np.int64(0), np.int8(100)], [np.int8([-56])])
    tuples, slices = np.array([[1, 2], [0, -1], [-1, 2]]), counting(3, 4)
    add("scatter_nd_update", [x, tuples, slices], [replaced(x, tuple(tuples.T), slices)])
    for name in ("add", "sub"):
        add(f"scatter_nd_{name}", [x, tuples, slices], [applied(UFUNCS[name], x, tuple(tuples.T), slices)])
    add("scatter_nd", [tuples, slices, ints(*x.shape)], [applied(np.add, 0 * x, tuple(tuples.T), slices)])
    add(
        "scatter_nd_update",
        [x, tuples[:2], ints(7, 8).astype(x.dtype)],
        [replaced(x, ([0, 1], *tuples[:2].T), [7, 8])],
        batch_dims=1,
    )
    places, values = random.integers(0, 3, (2, 5, 3)), np.int32(random.integers(-30, 30, (2, 5, 3)))
    for reduction, name in [
        ("add", "sum"),
        ("mul", "prod"),
        ("max", "amax"),
        ("min", "amin"),
        ("mean", "mean"),
    ]:
        expected = torch.tensor(x).scatter_reduce(1, torch.tensor(places), torch.tensor(values), name)
        add("scatter_elements", [x, places - 3, values], [expected], axis=-2, reduction=reduction)
    flags = np.array([True, False, False])
    add(
        "scatter_elements",
        [flags, ints(0, 0, 1), ~flags],
        [applied(np.add, flags, ints(0, 0, 1), ~flags)],
        reduction="add",
    )


def segments(add):
    data, lowest = eighths(5, 2), np.finfo(np.float32).min
    summaries = {
        "sum": (np.sum, 0),
        "prod": (np.prod, 1),
        "mean": (np.mean, 0),
        "max": (np.max, lowest),
        "min": (np.min, -lowest),
        "sqrt_n": (lambda part, axis: part.sum(axis) / len(part) ** 0.5, 0),
    }

    def reduced(summary, ids, count, if_empty):
        return np.float32([summary(data[ids == s], 0) if s in ids else [if_empty] * 2 for s in range(count)])

    for name, (summary, if_empty) in summaries.items():
        ids = ints(3, 0, 3, 2, 3)
        add(f"unsorted_segment_{name}", [data, ids], [reduced(summary, ids, 5, if_empty)], count=5)
        if name != "sqrt_n":
            add(f"segment_{name}", [data, np.sort(ids)], [reduced(summary, np.sort(ids), 4, name == "prod")])


def sorting(add):
    special = torch.tensor([[1, NAN, -0.0, -INF, 0, 1, -NAN, INF, -2]])
    for row in (
        special,
        special.double(),
        special.bfloat16(),
        torch.tensor(np.int8([[3, -128, 3, 127, -1]])),
    ):
        for descending in (False, True):
            values, indices = row.sort(stable=True, descending=descending)
            add("sort", [row], [values, indices], descending=descending)
            add("top_k", [row, np.int32(4)], [values[:, :4], indices[:, :4]], largest=descending)
    add("top_k", [np.uint64([1, 2**64 - 1, 2**63])], [np.uint64([2**64 - 1]), ints(1)])
    add(
        "top_k",
        [ints(5, 1, 9, 7)[:, None]],
        [ints(5, 9, 7)[:, None], ints(0, 2, 3)[:, None]],
        k=3,
        axis=0,
        sorted=False,
    )
    add("top_k", [x], [x[..., :0], np.int64(x[..., :0])], k=0)


def selection(add):
    values = np.float32([2, NAN, 1, 2, -0.0, NAN, 0, 2])
    distinct, firsts, inverse, counts = np.unique(values, True, True, True)
    add("unique_all", [values], [distinct, firsts, inverse, counts], sorted=True)
    order = np.argsort(firsts)
    add("unique", [values], [distinct[order], np.argsort(order)[inverse]])
    add("unique_with_counts", [values], [distinct[order], np.argsort(order)[inverse], counts[order]])
    add("unique", [ints()], [ints(), ints()])
    slices = random.integers(0, 2, (5, 6, 1))[:, ints(0, 1, 2, 1, 3, 4, 0, 5)]
    add("unique_all", [slices], list(np.unique(slices, True, True, True, axis=1)), axis=1, sorted=True)
    for cond in (x % 5 == 0, np.float32([0, NAN, -0.0, 1]), x < 0, x[:0], np.int8(1)):
        add("Where", [cond], [np.argwhere(cond)])
    add("Where", [ints(0, 1) > 0, x, -x], [np.stack([-x[0], x[1]])])
    add("compress", [x, ints(1, 0, 1) > 0], [np.compress([1, 0, 1], x, -1)], axis=-1)
    add("compress", [x, ints(0, 1, 1) > 0], [np.compress([0, 1, 1], x)])


def suppression(add):
    boxes, scores = eighths(2, 20, 4), np.float32(random.permutation(80).reshape(2, 2, 20))
    limits = [ints(6), np.float32([0.2]), np.float32([10.5])]
    kept = onnx_op("NonMaxSuppression", boxes, scores, *limits)
    add("non_max_suppression_batched", [boxes, scores, *limits], [kept])
    first = np.int32(kept[(kept[:, :2] == 0).all(1), 2])
    add("non_max_suppression", [boxes[0], scores[0, 0], *limits], [first])
    centred = onnx_op("NonMaxSuppression", abs(boxes), scores, *limits, center_point_box=1)
    add("non_max_suppression_batched", [abs(boxes), scores, *limits], [centred], box_format="center")
    apart, ranks = np.float32([[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]), np.float32([1, 2, NAN])
    add("non_max_suppression", [apart, ranks], [np.int32([1, 0])], max_count=3, score_threshold=1)
    add("non_max_suppression_v3", [apart, ranks], [np.int32([1])], max_count=3, score_threshold=1)


def scans(add):
    factors = eighths(2, 3, 2)
    add("cumprod", [factors], [np.cumprod(factors, 1)], axes=[1])
    add("cumprod", [np.int8([-7, 100, 3])], [np.int64([300, 3, 1])], exclusive=True, reverse=True)
    across = np.cumsum(x.transpose(1, 0, 2).reshape(3, 8), 1).reshape(3, 2, 4).transpose(1, 0, 2)
    add("cumsum", [x], [across], axes=[0, 2])
    terms = torch.tensor([[-INF, -INF, 1, 1000, 999], [0, INF, INF, -INF, 1], [1, -1e3, NAN, INF, 2]])
    add("logcumsumexp", [terms], [terms.logcumsumexp(1)], axes=[1])


def gradients(add):
    data = eighths(3, 4)
    add(
        "strided_slice_bp",
        lambda x, *_: x[-1, 1::2],
        [data, ints(-1, 1), ints(0, 4), ints(1, 2)],
        upstream_at=1,
        shrink_axis_mask=1,
    )
    add("slice_bp", lambda x: x[1:, 2:3], [data], begin=[1, 2], size=[-1, 1])
    add("concat_bp", lambda *parts: torch.cat(parts, 1), [data, eighths(3, 0), eighths(3, 1)], axis=1)
    add(
        "concat_bp",
        lambda a, b, _: torch.cat([a, b], 1),
        [data, data, np.int32(-1)],
        upstream_at=2,
        axis_is_last_input=True,
    )
    add("reverse_bp", lambda x, _: x.flip(1), [data, ints(1)])
    add("tile_bp", lambda x, _: x.tile(2, 3), [data, ints(2, 3)])
    add("triu_bp", lambda x: x.triu(1), [data], diagonal=1)
    add("cumsum_bp", lambda x: x.cumsum(1) - x, [data], axes=[1], exclusive=True)
    zeros = np.float32([[2, 0, 3, 4], [2, 3, 0, 0], [0, 1.5, 2, 3]])
    add("cumprod_bp", lambda x: x.cumprod(1), [zeros], axes=[1])
    add(
        "cumprod_bp",
        lambda x: F.pad(x.flip(1), (1, -1), value=1).cumprod(1).flip(1),
        [zeros],
        axes=[1],
        exclusive=True,
        reverse=True,
    )


def segment_gradients(add):
    """Each also gives zeros for the ids."""
    data, ids = torch.tensor([[2, 0, 1], [2, 3, 0], [1, 4, 0], [5, 6, 7.0]]), torch.tensor([0, 0, 0, 2])
    upstream = torch.tensor(eighths(3, 3))
    summaries = {
        "sum": torch.sum,
        "prod": torch.prod,
        "mean": torch.mean,
        "max": torch.amax,
        "min": torch.amin,
        "sqrt_n": lambda part, axis: part.sum(axis) / len(part) ** 0.5,
    }
    for name, summary in summaries.items():
        leaf = data.clone().requires_grad_()
        sum((summary(leaf[ids == s], 0) * upstream[s]).sum() for s in (0, 2)).backward()
        add(f"unsorted_segment_{name}_bp", [data, ids, upstream], [leaf.grad, 0 * ids], count=3)
        if name != "sqrt_n":
            add(f"segment_{name}_bp", [data, ids, upstream], [leaf.grad, 0 * ids])


with Cases("indexing") as cases:
    for family in (
        creation,
        rearranging,
        padding,
        blocks,
        scatters,
        segments,
        sorting,
        selection,
        suppression,
        scans,
        segment_gradients,
    ):
        family(cases.add)
    gradients(cases.add_bp)
