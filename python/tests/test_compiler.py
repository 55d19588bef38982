"""Transforms and importers keep a graph's meaning at the edges of its dtypes, and a failed run changes nothing."""

import ndgraph
import numpy as np
import pytest
from conftest import same
from ndgraph import ops


def only_output(compiled, **feeds):
    (value,) = compiled.run(feeds).values()
    return np.asarray(value.to("cpu"))


def from_onnx_text(text, folder, device="cpu"):
    onnx = pytest.importorskip("onnx")
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}'), folder / "model.onnx"
    )
    return ndgraph.load(folder / "model.onnx", device)


def test_a_cast_of_a_value_whose_rank_is_open_is_kept(tmp_path):
    text = """top (float[n, 4] x) => (float[] y) <int64[1] k = {2}> {
        row = Squeeze(x)  values, indices = TopK(row, k)  y = Cast <to = 1> (indices) }"""
    same(only_output(from_onnx_text(text, tmp_path), x=np.float32([[1, 9, 3, 7]])), np.float32([1, 3]))


def test_a_stale_value_info_changes_no_result(tmp_path):
    text = """pool (float[n, 2, 2, 2] x) => (float[] y) <float[1, 2, 4] squeezed> {
        squeezed = Squeeze(x)  y = GlobalAveragePool(squeezed) }"""
    x = np.arange(16, dtype=np.float32).reshape(2, 2, 2, 2)
    same(only_output(from_onnx_text(text, tmp_path), x=x), x.mean((2, 3), keepdims=True))


def test_a_batch_norm_is_not_folded_into_weights_that_would_overflow(device, tmp_path):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 9, opset_import: ["": 18]> net (float16[1, 1, 1, 1] x) => (float16[1, 1, 1, 1] y) {
        c = Conv(x, w)  y = BatchNormalization(c, one, zero, zero, zero) }"""
    model = onnx.parser.parse_model(text)
    for name, values in {"w": [[[[300]]]], "one": [1], "zero": [0]}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float16(values), name))
    onnx.save(model, tmp_path / "net.onnx")
    got = only_output(ndgraph.load(tmp_path / "net.onnx", device), x=np.float16([[[[0.01]]]]))
    assert got.item() == pytest.approx(949, abs=1)


def test_half_precision_keeps_a_float32_residual_wide(device):
    graph = ndgraph.Graph()
    x, residual = (graph.input(name, "float32", [1, 1]) for name in ("x", "residual"))
    graph.output(x @ np.float32([[1]]) + residual)
    compiled = graph.compile(device, precision="f16")
    same(only_output(compiled, x=np.float32([[1]]), residual=np.float32([[1e5]])), np.float32([[100_001]]))


def test_a_large_negative_factor_is_no_mask(device):
    graph = ndgraph.Graph()
    graph.output(graph.input("x", "float32", [1, 1]) @ np.float32([[1]]))
    same(only_output(graph.compile(device, precision="f16"), x=np.float32([[-2e6]])), np.float32([[-np.inf]]))


@pytest.mark.parametrize("without", [[], ["planning"]])
def test_a_run_that_fails_changes_no_variable(device, without):
    graph = ndgraph.Graph()
    table, steps = (
        graph.variable("table", np.zeros((4, 2), np.float32)),
        graph.variable("steps", np.float32(0)),
    )
    rows, picks = graph.input("rows", "int64", [2]), graph.input("picks", "int64", [1])
    written = ops.scatter_add(table, rows, np.ones((2, 2), np.float32))
    graph.update(table, written)
    graph.update(steps, steps + 1)
    graph.output(ops.gather(written, picks))
    compiled, expected = graph.compile(device, without=without), np.zeros((4, 2), np.float32)
    for step in range(1, 6):
        expected[1] += 2
        same(only_output(compiled, rows=np.array([1, 1]), picks=np.array([1])), expected[1:2])
        for bad_rows, bad_picks in [([0, 2], [9]), ([0, 9], [0])]:
            with pytest.raises(Exception, match="9"):
                only_output(compiled, rows=np.array(bad_rows), picks=np.array(bad_picks))
        state = {name: np.asarray(value.to("cpu")) for name, value in compiled.variables().items()}
        same(state["table"], expected)
        same(state["steps"], np.float32(step))


def test_shapes_are_known_as_expressions_while_building():
    graph = ndgraph.Graph()
    past, new = graph.input("past", "float32", ["batch", "seen"]), graph.input("new", "float32", ["batch", 1])
    assert ops.concat(past, new, axis=1).shape == ("batch", "seen + 1")
