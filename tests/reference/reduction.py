"""Reductions and arg-reductions."""

import warnings

import numpy as np
import torch
from cases import Cases

inf, nan = np.inf, np.nan
rng = np.random.default_rng(0)


def log_sum_exp(x, axis, keepdims):
    return torch.logsumexp(torch.tensor(x), axis, keepdims).numpy()


TOTALS = {
    "reduce_sum": np.sum,
    "reduce_prod": np.prod,
    "reduce_norm1": lambda x, **over: np.sum(np.abs(x), **over),
    "reduce_sqnorm": lambda x, **over: np.sum(x * x, **over),
}
TRUTHS = {"reduce_any": np.any, "reduce_all": np.all}
STATISTICS = {
    "reduce_norm2": lambda x, **over: np.sqrt(np.sum(x * x, **over)),
    "reduce_mean": np.mean,
    "reduce_variance": np.var,
    "reduce_stdev": np.std,
    "reduce_logsumexp": log_sum_exp,
}
EXTREMES = {
    "reduce_max": np.max,
    "reduce_min": np.min,
    "reduce_norm_max": lambda x, **over: np.max(np.abs(x), **over),
}
ALL = TOTALS | TRUTHS | STATISTICS | EXTREMES


def add(cases, ops, x, axes, keep_dims=False, **options):
    """Floats are reduced in float64, and then converted to the dtype of x."""
    for op in ops:
        wide = x.astype(np.float64) if x.dtype.kind == "f" else x
        if x.dtype.kind != "f" and op in TOTALS:
            wide = x.astype(x.sum().dtype)
        y = np.asarray(ALL[op](wide, axis=tuple(axes or range(x.ndim)), keepdims=keep_dims))
        if y.dtype.kind == "f" or options.get("keep_dtype"):
            y = y.astype(x.dtype)
        cases.add(op, [x], [y], axes=axes, keep_dims=keep_dims, **options)


def floats(cases):
    x = rng.normal(size=(2, 3, 4)).round(2)
    add(cases, ALL, x, [])
    add(cases, ALL, x.astype(np.float32), [0, -1], keep_dims=True)
    add(cases, ALL, x.astype(np.float16), [1])
    special = np.float32([[1, nan, 2], [nan, inf, 0], [inf, 1, -inf], [-inf] * 3, [0, 0, 0], [900, 899, inf]])
    add(cases, ALL, special, [1])
    add(cases, ALL, special.T, [0])
    add(cases, ["reduce_logsumexp"], np.float32([[900, 899], [-900, -899]]), [1])
    cases.add("reduce_sum", [x, np.int32([2, 0])], [x.sum((0, 2))])
    for op, function in [("reduce_variance", np.var), ("reduce_stdev", np.std)]:
        for part in (x, x[:, :1]):
            cases.add(op, [part], [function(part, 1, ddof=1)], axes=[1], bias_corrected=True)


def accuracy(cases):
    far_from_zero = (10000 + rng.normal(size=(40, 2))).astype(np.float32)
    add(cases, ["reduce_mean", "reduce_variance", "reduce_stdev"], far_from_zero, [0])
    # Each of these overflows or stalls if it is accumulated in float16.
    add(cases, STATISTICS, np.float16([6e4, 6e4, 59904, 59808]), [])
    add(cases, ["reduce_sum"], np.float16([2048] + [1] * 64), [])
    add(cases, ["reduce_sum"], np.ones(1025, np.float32), [], slack=0.0)


def integers(cases):
    for dtype in ("int8", "uint8", "int64", "uint64"):
        info = np.iinfo(dtype)
        x = np.array([[info.max, 3, info.max], [info.min + 1, info.min + 2, 0], [info.min + 1] * 3], dtype)
        add(cases, TOTALS | TRUTHS | EXTREMES, x, [1])
        add(cases, TOTALS, x, [1], keep_dtype=True)
        cases.add("reduce_mean", [x[:2]], [x[:2].mean(1).astype(np.float32)], axes=[1])
    cancelling = np.int32([2**30 + 1, -(2**30), 2])
    cases.add("reduce_mean", [cancelling], [np.float32(cancelling.mean())])
    flags = np.array([[True, False], [True, True], [False, False]])
    add(cases, TOTALS | TRUTHS, flags, [1])
    add(cases, TOTALS, flags, [1], keep_dtype=True)
    cases.add("reduce_sum", [np.full(1000, 200, np.uint8)], [np.uint64(200_000)])


def running_and_segment_totals(cases):
    for x in (
        np.int8([-100, -100, 127]),
        np.uint16([60000] * 3),
        np.int32([2**31 - 1] * 2 + [1]),
        np.ones(3, bool),
    ):
        ids = np.int32([0, 0, 2])
        for keep_dtype in (False, True):
            dtype = x.dtype if keep_dtype else None
            for name, total in [("sum", np.add), ("prod", np.multiply)]:
                cases.add(f"cum{name}", [x], [total.accumulate(x, dtype=dtype)], keep_dtype=keep_dtype)
                segments = np.array([total.reduce(x[ids == id], dtype=dtype) for id in range(3)])
                for op in (f"segment_{name}", f"unsorted_segment_{name}"):
                    cases.add(op, [x, ids], [segments], keep_dtype=keep_dtype)
    # A positional call keeps the dtype, and so does einsum, as in NumPy.
    x = np.uint8([200, 200])
    cases.add("reduce_sum", [x], [x.sum(dtype=np.uint8)], iArgs=[0])
    cases.add("cumsum", [x], [x.cumsum(dtype=np.uint8)], iArgs=[0, 0, 0])
    cases.add("REDUCE_SAME:0", [x], [x.sum(dtype=np.uint8)])
    cases.add("einsum", [x], [np.einsum("i->", x)], equation="i->")


def empty(cases):
    x = np.zeros((2, 0), np.float32)
    add(cases, TOTALS | TRUTHS | STATISTICS, x, [1])
    add(cases, ALL, x, [0])


def positions(cases):
    ties = np.zeros((2, 300), np.int8)
    ties[0, [70, 71, 260]], ties[1, [33, 290]] = 1, -1
    special = np.float32([[-2, -1, -1], [1, nan, nan], [inf, 0, nan], [-inf] * 3, [inf] * 3, [0, -0.0, 0]])
    large = np.array([[2**63, 2**64 - 2, 2**64 - 1], [0, 0, 0], [2**64 - 1] * 3], np.uint64)
    for op, function in [("argmax", np.argmax), ("argmin", np.argmin)]:
        for x in (ties, special, special.astype(np.float16), large, special > 0):
            cases.add(op, [x], [function(x, 1)], axes=[1])
            cases.add(op, [x.T], [function(x.T, 0, keepdims=True)], axes=[0], keep_dims=True)
        x = rng.permutation(24).reshape(2, 3, 4)
        cases.add(op, [x], [np.int32(function(x))], dtype="int32")
        cases.add(op, [x], [function(x.transpose(1, 0, 2).reshape(3, 8), 1)], axes=[2, 0])


with Cases("reduction") as cases, warnings.catch_warnings(action="ignore"):
    for family in (floats, accuracy, integers, running_and_segment_totals, empty, positions):
        family(cases)
