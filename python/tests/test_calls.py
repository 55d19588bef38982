import inspect
import threading
import tomllib
from pathlib import Path

import ndgraph
import numpy as np
import pytest
from conftest import same
from ndgraph import ops
from numpy.testing import assert_allclose

GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
DTYPES = [
    "bool",
    *(f"{sign}int{bits}" for sign in ["", "u"] for bits in [8, 16, 32, 64]),
    "float16",
    "float32",
    "float64",
]


def test_a_call_gives_an_array_or_a_tuple(device):
    same(ndgraph.call("add", GRID, GRID[0], device=device), GRID + GRID[0])
    first, second = ndgraph.call("split", GRID, count=2, axis=2, device=device)
    same(second, GRID[:, :, 2:])
    assert (first.shape, first.dtype, first.device[:3]) == ((2, 3, 2), "float32", device[:3])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_shared_both_ways(dtype):
    original = GRID.astype(dtype)
    array = ndgraph.asarray(original)
    assert array.dtype == dtype and np.shares_memory(np.asarray(array), original)
    same(array, original)


@pytest.mark.parametrize(
    "view",
    [
        GRID.T,
        GRID[::-1, 1:, ::-2],
        np.broadcast_to(GRID[0, 0], (5, 4)),
        GRID[:, :0],
        GRID[1, 2, 3],
        GRID.astype(">f4"),
        np.frombuffer(b"x" + GRID.tobytes(), np.float32, offset=1),
        np.array([(1, 2.5), (2, -1)], dtype="i1,f4")["f1"],
    ],
)
def test_any_layout_of_numpy_array_is_read(view, device):
    same(ops.neg(view, device=device), -np.array(view, dtype=np.float32))


def test_numbers_adapt_to_the_arrays_beside_them():
    same(ops.multiply(GRID.astype(np.float16), 0.5), GRID.astype(np.float16) * 0.5)
    same(ops.subtract(3, GRID.astype(np.int8)), 3 - GRID.astype(np.int8))
    same(ops.multiply(GRID.astype(np.int8), 0.5), GRID.astype(np.int8) * 0.5)
    same(ops.gather(GRID, 1), GRID[1])
    with pytest.raises(ValueError, match="300 is out of range for int8"):
        ops.add(GRID.astype(np.int8), 300)


def test_args_may_be_numpy_values():
    same(ops.reduce_sum(GRID, axes=np.array([0, 2]), keep_dims=np.True_), GRID.sum((0, 2), keepdims=True))
    same(ops.cast(GRID, dtype=np.int16), GRID.astype(np.int16))
    same(ops.reshape(GRID, shape=(np.int64(-1), 4)), GRID.reshape(-1, 4))


def test_an_output_may_overlap_an_input_that_was_passed_apart():
    shifted, square = np.arange(5000.0), np.arange(1600.0).reshape(40, 40)
    expected = np.concatenate([[0], -shifted[:-1]]), square @ square
    ops.neg(shifted[:-1], out=shifted[1:])
    ops.matmul(square, square, out=square)
    same(shifted, expected[0])
    same(square, expected[1])


def test_changes_through_numpy_are_seen(device):
    original = np.ones(3)
    array = ndgraph.asarray(original)
    for value in [1, 2, 3]:
        original[:] = value
        same(ops.square(array, device=device), original**2)


@pytest.mark.parametrize(
    ("action", "exception", "message"),
    [
        (lambda: ndgraph.call("sofmax", GRID), ValueError, "did you mean `softmax`"),
        (lambda: ops.sofmax, AttributeError, "did you mean `softmax`"),
        (lambda: ops.add(GRID, GRID.T), ValueError, r"add.*\[2, 3, 4\].*\[4, 3, 2\]"),
        (lambda: ops.softmax(GRID.astype(int)), TypeError, "softmax.*int64"),
        (lambda: ops.softmax(GRID, axs=1), ValueError, "did you mean `axis`"),
        (lambda: ops.softmax(GRID, axis={}), TypeError, "softmax: arg `axis`"),
        (lambda: ops.neg("text"), TypeError, "expected an array"),
        (lambda: ops.neg(GRID.astype(complex)), TypeError, "complex128"),
        (
            lambda: ops.neg(GRID, out=np.frombuffer(GRID.tobytes(), np.float32).reshape(2, 3, 4)),
            ValueError,
            "read-only",
        ),
        (lambda: ops.neg(GRID, device="gpu"), ValueError, "unknown device"),
        (lambda: ndgraph.load("no such file.json"), OSError, "no such file.json"),
    ],
)
def test_bad_calls_raise_ordinary_exceptions(action, exception, message):
    with pytest.raises(exception, match=message):
        action()


def test_each_op_is_a_function_with_its_signature_and_doc():
    assert str(inspect.signature(ops.softmax)).startswith("(x, *, axis=-1, device=None")
    assert "sum to 1" in ops.softmax.__doc__
    assert all(inspect.signature(getattr(ops, name)).parameters for name in dir(ops))
    same(ops.subtract(y=GRID, x=GRID[0]), GRID[0] - GRID)


def test_operators_follow_numpy(device):
    x, whole = ndgraph.asarray(GRID, device), GRID.astype(np.int32) - 7
    n = ndgraph.asarray(whole, device)
    same((2 * x - GRID / 4) ** 2 + abs(-x), (2 * GRID - GRID / 4) ** 2 + GRID)
    same(GRID[0].T @ x, GRID[0].T @ GRID)
    same(n // 3 + n % 3, whole // 3 + whole % 3)
    same(n / 2, whole / 2)
    same(~n & 6 ^ n, ~whole & 6 ^ whole)
    same(~(x > 3) | (x == 9), ~(GRID > 3) | (GRID == 9))
    same(x.T.reshape(4, -1).astype(np.int8), GRID.T.reshape(4, -1).astype(np.int8))
    assert float(x[1, 2, 3]) == 23 and [row.shape for row in x] == [(3, 4)] * 2


def test_arrays_print_as_numpys_do():
    assert repr(ndgraph.asarray([[1, 2], [3, 4]])) == "NDArray([[1, 2],\n         [3, 4]], dtype=int64)"
    assert repr(ndgraph.asarray([0.5]).astype("bfloat16")) == "NDArray([0.5], dtype=bfloat16)"


def test_memory_outlives_whichever_side_is_dropped_first():
    ours = ndgraph.asarray(np.full(1 << 20, 7.0))
    theirs = np.asarray(ours + 1)
    for _ in range(4):
        ndgraph.asarray(np.zeros(1 << 20)) * 2
    assert_allclose([np.asarray(ours).mean(), theirs.mean()], [7, 8])


def test_other_threads_run_during_a_call():
    """With the GIL held throughout, the watcher would see the output only before the call and after it."""
    x, out, seen = np.ones(1 << 22), np.zeros(1 << 22), threading.Event()

    def work():
        for _ in range(200):
            if not seen.is_set():
                ops.erf(x, out=out)
                ops.zeros_as(x, out=out)

    worker = threading.Thread(target=work)
    worker.start()
    while worker.is_alive():
        if len(set(out[:: 1 << 18].tolist())) > 1:
            seen.set()
    assert seen.is_set()


def test_the_version_is_the_crates():
    manifest = tomllib.loads((Path(__file__).parents[2] / "Cargo.toml").read_text())
    assert ndgraph.__version__ == manifest["workspace"]["package"]["version"]


def test_numbers_that_are_tied_share_a_dtype():
    chosen = ndgraph.call("select", np.array([True, False]), 1, 0.5)
    assert (chosen.dtype, chosen.tolist()) == ("float64", [1.0, 0.5])
