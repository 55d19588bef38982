import json
from pathlib import Path

import ndgraph
import numpy as np
import pytest
from ndgraph import ops
from numpy.testing import assert_allclose

X = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)
REVERSE_ROWS = """
template <class T> __global__ void kernel(Array<const T> x, Array<T> y, double scale, i64 skip) {
    const i64 at = global_thread(), width = y.shape[1];
    if (at < y.len) y[at] = narrow<T>(widen(x[at / width * x.shape[1] + width - 1 - at % width + skip]) * scale);
}
"""


@ndgraph.register_op
def leaky_centre(x, *, slope=0.25, axis=-1):
    """Centres x, and flattens what is then negative."""
    centred = x - ops.reduce_mean(x, axes=axis, keep_dims=True)
    return ops.select((centred > 0) | ~(x < float("inf")), centred, centred / (1 / slope))


def test_a_traced_op_runs_checks_and_differentiates(device):
    centred = X - X.mean(0)
    result = np.asarray(ndgraph.call("leaky_centre", X, slope=0.5, axis=0, device=device))
    assert_allclose(result, np.where(centred > 0, centred, centred / 2), atol=1e-6, strict=True)
    assert "leaky_centre" in dir(ops) and "Centres x" in leaky_centre.__doc__
    assert ndgraph.check("leaky_centre", device) == []

    graph = ndgraph.Graph()
    gradients = graph.gradients(leaky_centre(graph.input("x", "float32", [3, 4])), ["x"]).compile(device)
    slopes = np.where(X > X.mean(1, keepdims=True), 1, 0.25)
    assert_allclose(
        np.asarray(gradients.run({"x": X})["x_grad"]), slopes - slopes.mean(1, keepdims=True), atol=1e-6
    )


def test_a_name_that_is_taken_is_refused():
    def relu(x):
        return -x

    with pytest.raises(ValueError, match="`relu` is taken"):
        ndgraph.register_op(relu)
    assert ops.relu([-1.0]).tolist() == [0]


def test_a_file_of_functions_is_loaded():
    ndgraph.load_plugin(Path(__file__).parents[2] / "examples/custom_ops/functions.json")
    assert_allclose(np.asarray(ops.soft_clip(X, limit=3)), 3 * np.tanh(X / 3), atol=1e-6)


def register_reversal(name, source):
    try:
        return ndgraph.register_cuda_op(
            name, source, args={"scale": 1.0, "skip": 0}, shape=lambda x, scale, skip: (x[0], x[1] - skip)
        )
    except RuntimeError as failure:
        if "CUDA needs libnvrtc" in str(failure):
            pytest.skip("needs NVRTC")
        raise


def test_cuda_source_runs_on_the_gpu_alone(device):
    op = register_reversal(f"reverse_rows_{device}", REVERSE_ROWS)
    if device == "cpu":
        with pytest.raises(NotImplementedError, match="no kernel for this device"):
            op(X)
        return
    assert_allclose(np.asarray(op(X, scale=2, skip=1, device=device)), 2 * X[:, :0:-1])
    assert ndgraph.check(op.__name__, device) == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("widen(", "widn(", r"(?s)op `broken`.*\(4\).*widn"),
        (", i64 skip", ", i64 skip, i64 more", "an Array for each input"),
    ],
)
def test_source_that_does_not_compile_adds_nothing(old, new, message):
    with pytest.raises(RuntimeError, match=message):
        register_reversal("broken", REVERSE_ROWS.replace(old, new))
    assert "broken" not in dir(ops)


def test_a_stored_function_still_divides_integers(tmp_path):
    nodes = [
        {"op": "divide", "inputs": ["seven", "d"], "outputs": ["quotient"]},
        {"op": "multiply", "inputs": ["x", "quotient"], "outputs": ["y"]},
    ]
    function = {"inputs": [{"name": "x", "dtype": "float"}], "args": {"d": 2}, "constants": {"seven": 7}}
    functions = {"times_quotient": function | {"nodes": nodes, "outputs": ["y"]}}
    (tmp_path / "stored.json").write_text(json.dumps({"ndgraph": 1, "functions": functions}))
    ndgraph.load_plugin(tmp_path / "stored.json")
    assert ops.times_quotient([1.0]).tolist() == [3]
