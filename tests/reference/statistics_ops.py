"""Counts, order statistics, moments in two steps, norms and partitions."""

import numpy as np
import torch
from cases import Cases

inf, nan = np.inf, np.nan
rng = np.random.default_rng(0)
cube = rng.normal(size=(2, 3, 4)).round(2)


def counts(add):
    values, weights = rng.integers(0, 6, 20), rng.normal(size=20).round(2)
    add("bincount", [values.astype(np.uint8)], [np.bincount(values)])
    add("bincount", [values, weights], [np.bincount(values, weights, 9)], min_length=9)
    add("bincount", [values, weights], [np.bincount(values, weights)[:3]], max_length=3)
    add("bincount", [np.int32([1, 1]), np.uint8([200, 200])], [np.uint64([0, 400])])
    add("bincount", [values[:0]], [np.zeros(2, np.int64)], min_length=2)
    add("bincount", [np.int64([0, 2**62])], [np.int64([1, 0])], max_length=2)
    add("bincount", [values, np.int32(0), np.int32(4)], [np.int32(np.bincount(values)[:4])], iArgs=[])
    others = rng.integers(0, 4, 20)
    edges = [np.arange(7)] * 2
    add("confusion_matrix", [values, others], [np.int64(np.histogram2d(values, others, edges)[0])])
    weighted = np.histogram2d(values, others, edges, weights=weights)[0]
    add("confusion_matrix", [values, others, weights], [weighted], count=6)
    for x in (cube, np.int8([-128, 0, 1, 127, 127]), np.float32([])):
        add("histogram", [x], [np.histogram(x.astype(float), 7)[0]], bins=7)
    add("histogram", [np.float32([2, 2])], [np.int64([2, 0, 0])], bins=3)
    x = np.append(cube, [inf, -inf, nan, 1])
    expected = np.histogram(x[~np.isnan(x)].clip(-1, 1), 4, (-1, 1))[0]
    add("histogram_fixed_width", [x, np.int32([-1, 1])], [expected], bins=4)
    add("zero_fraction", [cube.round()], [(cube.round() == 0).mean(1)], axes=[1])


def ranks(add):
    long = rng.permutation(700).astype(np.int16)
    for n in (0, 100, 500, 699):
        add("nth_element", [long], [np.sort(long)[n]], n=n)
    add("nth_element", [cube], [np.sort(cube, 1)[:, -1]], n=0, axis=1, descending=True)
    add("nth_element", [np.float32([nan, 1, 2])], [np.float32(2)], n=1)
    for method in ("lower", "higher", "nearest", "linear"):
        for q in (0, 37, 100):
            expected = np.percentile(cube, q, (0, 2), method=method, keepdims=True)
            add("percentile", [cube], [expected], q=q, axes=[0, 2], interpolation=method, keep_dims=True)
    holed = np.float32([[1, nan, 3], [1, 2, 3]])
    add("percentile", [holed], [np.percentile(holed, 0, 1)], q=0, axes=[1])
    scores, targets = torch.tensor(cube.reshape(6, 4)), torch.tensor([0, 1, 2, 3, 0, 1])
    add("in_top_k", [scores, targets], [(scores.topk(2).indices == targets[:, None]).any(1)], k=2)
    tied = np.float32([[1, 1], [1, 1], [nan, 1]])
    add("in_top_k", [tied, np.int32([0, 1, 0])], [np.array([True, False, False])])
    for op, function in [("argamax", np.argmax), ("argamin", np.argmin)]:
        add(op, [cube], [function(abs(cube), 1)], axes=[1])
        add(op, [np.int8([5, -128, 127, -1])], [function([5, 128, 127, 1])])


def moments_and_norms(cases):
    for shift in (None, 0.5):
        shifted, args = cube - (shift or 0), {"shift": shift} if shift else {}
        sums = [np.float64(8), shifted.sum((0, 2)), (shifted**2).sum((0, 2))]
        cases.add(
            "sufficient_statistics",
            [cube],
            sums + [np.float64(s) for s in args.values()],
            axes=[0, 2],
            **args,
        )
        cases.add("normalize_moments", sums, [cube.mean((0, 2)), cube.var((0, 2))], **args)
    x = cube * np.array([0, 1, 1, 1])
    for p in (0.5, 1, 2, 3, inf):
        cases.add("norm", [x], [np.linalg.norm(x, p, 1)], axes=[1], p=p)
    for t_args, p in [([0], 2), ([2], 1), ([4], inf), ([5, 3], 3)]:
        cases.add("norm", [x[0]], [np.linalg.norm(x[0].ravel(), p)], tArgs=t_args)
    leaf = torch.tensor(x, requires_grad=True)
    norms = leaf.norm(3, 1)
    cases.add(
        "norm.gradient",
        [leaf, None, None, norms],
        torch.autograd.grad(norms, leaf, norms),
        axes=[1],
        p=3,
        wrt=[0],
    )
    cases.add("reduce_dot", [cube, x], [np.vecdot(cube, x, axis=1)], axes=[1])
    cases.add_bp("reduce_dot_bp", lambda x, y: torch.linalg.vecdot(x, y), [cube, x[0]], axes=[-1])


def partitions(add):
    ids = np.int32([[2, 0, 2], [3, 0, 0]])
    parts = [cube[ids == part] for part in range(4)]
    add("dynamic_partition", [cube, ids], parts, count=4)
    add("dynamic_partition_bp", [cube * 0, ids, *parts], [cube, ids], count=4)
    places = [np.flatnonzero(ids == part) for part in range(4)]
    add("dynamic_stitch", places + parts, [cube.reshape(6, 4)])
    add(
        "dynamic_stitch",
        [np.int32([3, 0]), np.int64(0), np.float32([1, 2]), np.float32(5)],
        [np.float32([5, 0, 0, 1])],
    )
    x = np.float32([3, nan, -0.0, 7, 3, -1, 9])
    for y in (np.float32([nan, 3, 0, 8]), np.float32([])):
        add("listdiff", [x, y], [x[~np.isin(x, y)], np.flatnonzero(~np.isin(x, y))])


with Cases("statistics") as cases:
    for family in (counts, ranks, partitions):
        family(cases.add)
    moments_and_norms(cases)
