"""Python's syntax means what it means in NumPy."""

import operator

import ndgraph
import numpy as np
import pytest
from conftest import same
from ndgraph import ops

WHOLE = np.arange(-4, 5).reshape(3, 3)
OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
OPERATORS += ["and", "or", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("int64", "int64"),
        ("int8", "int32"),
        ("float32", "float64"),
        ("float64", "int8"),
        ("int32", "float64"),
        ("uint8", "int8"),
    ],
)
def test_in_place_operators_write_through_from_either_side(name, left, right, device):
    apply, other = getattr(operator, f"__i{name}__"), (WHOLE % 2 + 1).astype(right)
    theirs, ours = WHOLE.astype(left), ndgraph.asarray(WHOLE.astype(left), device)
    try:
        expected = apply(WHOLE.astype(left), other)
    except TypeError:
        with pytest.raises(TypeError):
            apply(ours, other)
        same(ours, theirs)
        return
    assert apply(ours, other) is ours and apply(theirs, ndgraph.asarray(other, device)) is theirs
    same(ours, expected)
    same(theirs, expected)


def test_views_are_updated_and_elements_are_not(device):
    def update(array):
        for row in array:
            row += 1
        array[1:] *= array[:-1]
        array[0, 0] -= 7
        total = array[2, 2]
        total += 100
        array[0, 1], array[0, 2] = array[0, 2], array[0, 1]
        converted = array.astype(array.dtype)
        converted += 1
        mask = array > 0
        view = mask[0]
        view |= True
        return array, total, mask

    for ours, theirs in zip(update(ndgraph.asarray(WHOLE.copy(), device)), update(WHOLE.copy()), strict=True):
        same(ours, theirs)


def test_a_write_that_would_be_lost_is_refused():
    array = ndgraph.asarray(WHOLE.copy())
    for action in [
        lambda: ops.neg(array[0, 0], out=array[0, 0]),
        lambda: np.negative(WHOLE, out=array[::-1]),
        lambda: np.add.at(array[::-1], 0, 1),
        lambda: np.copyto(array[::-1], 0),
        lambda: operator.iadd(ndgraph.asarray(np.broadcast_to(1, 3)), 1),
        lambda: operator.iadd(array[0], array),
    ]:
        with pytest.raises(ValueError, match="read-only|copy|overlap|is int64"):
            action()
    same(array, WHOLE)


def test_numpy_keeps_its_functions_and_leaves_us_the_operators(device):
    array = ndgraph.asarray(WHOLE, device)
    assert isinstance(WHOLE - array, ndgraph.NDArray) and isinstance(np.float64(2) < array, ndgraph.NDArray)
    same(WHOLE.T < array, WHOLE.T < WHOLE)
    for function in [np.exp, np.sum, np.add.reduce, np.argmax, np.transpose, lambda x: np.stack([x, x])]:
        assert type(function(array)) is type(function(WHOLE))
        same(function(array), function(WHOLE))


def test_a_tensor_is_updated_in_place(torch_device):
    torch = pytest.importorskip("torch")
    ours = ndgraph.asarray([1.0, 2.0], torch_device)
    tensor = alias = torch.ones(2, dtype=torch.float64, device=torch_device)
    tensor += ours
    tensor **= ours
    tensor //= ours
    tensor[:1] *= ours[1:]
    assert tensor is alias and tensor.tolist() == [4, 4]
    same(tensor - ours, [3.0, 2.0])
    assert tensor[ours > 1].tolist() == [4]


def test_the_other_operators_follow_numpy():
    for expression in [
        lambda x: +x,
        lambda x: (x << 2) + (64 >> abs(x)),
        lambda x: divmod(x, 3)[0] * divmod(7, x + 5)[1],
        lambda x: (x > 0) & 1 | x,
        lambda x: (x > 0) ^ [True, False, True],
        lambda x: x.astype("int8") & x.astype("int32"),
        lambda x: [3 in x, 9 in x],
    ]:
        same(expression(ndgraph.asarray(WHOLE)), expression(WHOLE))
    with pytest.raises(ValueError, match=r"write it as -1\.0"):
        ndgraph.asarray(WHOLE) ** -1


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floor_division_is_numpys_to_the_bit(dtype, device):
    special = [0.0, -0.0, 1, -1, 0.1, -0.1, 6, 0.3, 1e-4, 6e4, np.inf, -np.inf, np.nan]
    values = np.concatenate([special, np.random.default_rng(0).normal(0, 9, 60).round(1)]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = divmod(values[:, None], values)
    for ours, theirs in zip(divmod(ndgraph.asarray(values[:, None], device), values), expected, strict=True):
        same(ours, theirs)
        same(np.signbit(ours)[theirs == 0], np.signbit(theirs)[theirs == 0])


def test_a_list_of_arrays_is_the_inputs_of_an_op_that_takes_any_number():
    m, rows = np.arange(24.0).reshape(6, 4), [[1, 2], [3, 4]]
    for given in [[m, m + 1], (ndgraph.asarray(m), m), [m], rows]:
        same(ops.stack(given, axis=1), np.stack(given, 1))
        same(ndgraph.call("concat", given), np.concatenate(given))
        same(ops.merge_add(given), np.sum([np.asarray(one) for one in given], 0))
    same(ops.concat(*rows), [1, 2, 3, 4])
    same(ops.einsum([m, m], equation="ij,kj"), m @ m.T)
    same(ops.einsum(rows, equation="ii"), 5)
    same(ops.embedding_lookup(m, [np.int64(2), 0]), m[[2, 0]])
    same(ops.embedding_lookup([m[::2], m[1::2]], [3, 0]), m[[3, 0]])
    same(ops.identity_n([m, m.T])[1], m.T)
    same(ops.neg([m, m]), -np.stack([m, m]))

    graph = ndgraph.Graph()
    x = graph.input("x", "float64", [6, 4])
    graph.output(ops.stack([m, x]) + graph.call("concat", [x]), "y")
    same(graph.compile().run({"x": m})["y"], np.stack([m, m]) * 2)


@pytest.mark.parametrize("name", ["bool", "uint8", "int64", "float32", "float64"])
def test_a_dtype_equals_what_numpys_would(name):
    theirs = np.dtype(name)
    for ours in [ndgraph.asarray(np.zeros(1, name)).dtype, ndgraph.Graph().input("x", name, []).dtype]:
        for other in [
            np.float64,
            np.dtype("float32"),
            np.bool_,
            float,
            int,
            bool,
            np.uint8,
            "int64",
            "f4",
            list,
        ]:
            assert (ours == other, other == ours, ours != other) == (*[theirs == other] * 2, theirs != other)
        assert (ours.name, ours.kind, ours.itemsize) == (theirs.name, theirs.kind, theirs.itemsize)
        assert {name: 1}[ours] and np.zeros(1, ours).dtype == theirs and ours not in (None, 3, "text")


FUNCTIONS = {
    "quotients": lambda x, *, d=4: x * d**-1 + x * (d / 8),
    "powers": lambda x, *, d=4: x * 2**d + x * 2**-d + x * ((d + 6) ** 20 / 10**18),
    "stays_whole": lambda x, *, d=4: x * (d**2 // 3 % 7) - 2**d,
    "arrays": lambda x, *, d=4: x / d + 300 / (x * x + 1) + x / (x * x + 1),
    "listed": lambda x, *, d=4: ops.merge_add([x, -x, x]) * d if isinstance(x, ndgraph.Value) else x * d,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_traced_function_computes_what_python_does(name):
    function = FUNCTIONS[name]
    function.__name__ = f"traced_{name}"
    op = ndgraph.register_op(function, dtypes="numeric")
    for x in [WHOLE.astype("float32"), WHOLE.astype("int32")]:
        for d in [4, -2, 3, 0.5]:
            expected = function(x, d=d)
            np.testing.assert_allclose(np.asarray(op(x, d=d)), expected, rtol=1e-6, strict=True)
