"""Indices and methods against NumPy's, on generated cases."""

import copy
import itertools
import pickle

import ndgraph
import numpy as np
import pytest
from conftest import same
from numpy.testing import assert_allclose


def random_key(rng, extents):
    """A key for the first of `extents`, which is now and then out of range, and how many it takes."""
    extent = extents[0] if extents else 1
    reach = extent + (rng.random() < 0.05)

    def positions(*shape):
        return rng.integers(-reach, max(reach, 1), shape)

    def bound():
        return None if rng.random() < 0.4 else int(rng.integers(-extent - 2, extent + 3))

    match rng.choice(["int", "slice", "slice", "new", "...", "list", "array", "mask", "bool"]):
        case "int":
            return rng.choice([int, np.int64, np.array])(positions()), 1
        case "slice":
            return slice(bound(), bound(), rng.choice([None, 1, 2, -1, -3])), 1
        case "list":
            return positions(rng.choice([0, 1, 2, 2])).tolist(), 1
        case "array":
            return positions(*rng.integers(1, 3, rng.integers(1, 3))).astype(
                rng.choice(["i1", "i4", "i8"])
            ), 1
        case "mask":
            shape = extents[: rng.integers(1, 3)] or (1,)
            return rng.random(shape) < 0.5, len(shape)
        case "bool":
            return bool(rng.random() < 0.8), 0
        case kind:
            return None if kind == "new" else ..., int(kind == "..." and rng.integers(2))


def random_case(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([0, 1, 2, 3, 4], rng.integers(5), p=[0.03, 0.1, 0.27, 0.3, 0.3]).tolist())
    keys, axis = [], 0
    for _ in range(rng.integers(len(shape) + 1) + (rng.random() < 0.5)):
        key, taken = random_key(rng, shape[axis:])
        keys.append(key)
        axis += taken
    array = rng.integers(-99, 99, shape[::-1]).astype(rng.choice(["i2", "f4", "f8"])).T
    return rng, np.asarray(array), keys[0] if len(keys) == 1 else tuple(keys)


def with_our_arrays(index, device):
    if isinstance(index, tuple):
        return tuple(with_our_arrays(key, device) for key in index)
    return ndgraph.asarray(index, device) if isinstance(index, np.ndarray) else index


@pytest.mark.parametrize("first_seed", range(0, 1500, 500))
def test_generated_indices_read_and_write_as_numpys(first_seed, device):
    valid = 0
    for seed in range(first_seed, first_seed + 500):
        rng, theirs, index = random_case(seed)
        ours, our_index = ndgraph.asarray(theirs.copy("K"), device), with_our_arrays(index, device)
        our_index = our_index if seed % 2 else index
        try:
            expected = theirs[index]
        except IndexError:
            if device == "cpu":
                with pytest.raises(IndexError):
                    ours[our_index]
            continue
        same(ours[our_index], expected, f"seed {seed}")
        shape = [extent if rng.random() < 0.7 else 1 for extent in expected.shape]
        value = rng.uniform(100, 999, shape[rng.integers(len(shape) + 1) :])
        theirs[index], ours[our_index] = value, value
        same(ours, theirs, f"seed {seed}")
        valid += 1
    assert valid > 250


def test_everyday_indices(device):
    def use(x):
        results = [x[x > 0], x[[0, 2], 1:], x[x[:, 0].argmax()].copy(), x[x[:, 0] < 0, ::-1], x[x.nonzero()]]
        x[x < 0] = 0
        x[[0, 2], 1:] += x[1, 1:]
        x[x[:, 0].argmin()] = np.array([[7, 8, 9, 10]])
        x[[2, 1, 0]] = x
        return [*results, x]

    values = np.random.default_rng(1).normal(size=(3, 4))
    for ours, theirs in zip(use(ndgraph.asarray(values.copy(), device)), use(values), strict=True):
        same(ours, theirs)


@pytest.mark.parametrize(
    ("index", "value", "exception"),
    [
        (2, 0, IndexError),
        ((0, 0, 0), 0, IndexError),
        ([0, 5], 0, IndexError),
        ([0.5], 0, IndexError),
        ("name", 0, IndexError),
        ([True], 0, IndexError),
        (([0, 1], [0, 1, 2]), 0, IndexError),
        (0, 300, OverflowError),
        ([0], [1, 2], ValueError),
        (0, [[1, 2, 3]] * 2, ValueError),
    ],
)
def test_a_bad_assignment_is_refused_as_numpy_refuses_it(index, value, exception):
    for array in [np.ones((2, 3), np.int8), ndgraph.asarray(np.ones((2, 3), np.int8))]:
        with pytest.raises(exception):
            array[index] = value
        assert array.all()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float32", "float64"])
def test_methods_give_numpys_values_and_dtypes(dtype, device):
    theirs = np.random.default_rng(2).choice([0, 1, 1, 2, 200], (2, 1, 3, 2)).astype(dtype)
    ours, one, several = ndgraph.asarray(theirs, device), [None, 0, -2], [(), (0, 2), (-1, 1)]
    calls = [
        *itertools.product(["sum", "prod", "mean", "max", "min", "any", "all", "var", "std"], one + several),
        *itertools.product(["argmax", "argmin"], one),
    ]
    calls = [(name, {"axis": axis, "keepdims": keep}) for name, axis in calls for keep in [False, True]]
    calls += [(name, {"axis": axis}) for name in ["cumsum", "cumprod"] for axis in one]
    calls += [(name, {"ddof": ddof}) for name in ["var", "std"] for ddof in [1, 3]]
    calls += [("sum", {"dtype": np.int32}), ("mean", {"dtype": "float64"}), ("squeeze", {"axis": 1})]
    calls += [(name, {}) for name in ["squeeze", "transpose", "ravel", "flatten"]] + [
        ("clip", {"min": 1, "max": 9})
    ]
    for name, options in calls:
        result, expected = (np.asarray(getattr(array, name)(**options)) for array in [ours, theirs])
        assert_allclose(result, expected, rtol=1e-6, strict=True, err_msg=f"{name} {options}")
    same(ours.transpose(2, 0, -1, 1), theirs.transpose(2, 0, -1, 1))
    same(ours.transpose(np.array([1, 0, 3, 2])), theirs.transpose(1, 0, 3, 2))
    with pytest.raises(np.exceptions.AxisError):
        ours.sum(4)
    with pytest.raises(ValueError):
        ours[:0].max()


@pytest.mark.parametrize("dtype", ["bool", "int16", "bfloat16", "float64"])
def test_copies_and_pickles_own_their_values(dtype, device):
    array = ndgraph.asarray([[1, 0, 3], [4, 5, 0]], device).astype(dtype)[::-1, 1:]
    expected = array.tolist()
    copies = [copy.copy(array), copy.deepcopy([array])[0], pickle.loads(pickle.dumps(array))]
    array[...] = 0
    for one in copies:
        assert (one.tolist(), one.dtype, one.device) == (expected, dtype, array.device)
        one[...] = 1


def test_scalars_are_formatted_and_serve_as_numbers():
    x = ndgraph.asarray([1.0, 2.126])
    assert f"{x[1]:.2f} {x.argmax():03d} {x} {x[0]}" == "2.13 001 [1.    2.126] 1.0"
    assert "ab"[x.argmax()] == "b" and round(x[1], 1) == 2.1
    with pytest.raises(TypeError):
        f"{x:.2f}"
