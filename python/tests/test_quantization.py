"""Quantised ONNX files are valid, and give in ONNX Runtime what they give here."""

import ndgraph
import numpy as np
import pytest

onnx, ort = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

random = np.random.default_rng(0)
SHAPES = {
    "k1": (8, 3, 3, 3),
    "c1": (8,),
    "k2": (8, 8, 1, 1),
    "w": (72, 128),
    "b": (72,),
    "table": (64, 72),
    "v": (72, 40),
}
WEIGHTS = {name: random.standard_normal(shape, np.float32) / 4 for name, shape in SHAPES.items()}
NODES = """
    stem = Conv <pads = [1, 1, 1, 1]> (image, k1, c1)
    positive = Relu (stem)
    pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (positive)
    branch = Conv (pooled, k2)
    sum = Add (branch, pooled)
    flat = Flatten (sum)
    dense = Gemm <transB = 1> (flat, w, b)
    rows = Gather (table, ids)
    both = Add (dense, rows)
    y = MatMul (both, v)
"""


def write_model(path, opset):
    header = f'<ir_version: 8, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(
        f"{header} g (float[n, 3, 8, 8] image, int64[n] ids) => (float[n, 40] y) {{{NODES}}}"
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()
    )
    onnx.save(model, path)
    return path


def batch(size):
    return {"image": random.standard_normal((size, 3, 8, 8), np.float32), "ids": random.integers(0, 64, size)}


def in_runtime(path, feeds):
    """Without its integer kernels, which saturate on some processors."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(path, options).run(None, feeds)[0]


def error(got, exact):
    return np.linalg.norm(np.asarray(got) - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(("scheme", "bound"), [("int8-dynamic", 0.03), ("int8-static", 0.04), ("int4", 0.15)])
def test_a_saved_file_agrees_with_onnx_runtime(tmp_path, device, opset, scheme, bound):
    source, path, feeds = write_model(tmp_path / "float.onnx", opset), tmp_path / "small.onnx", batch(16)
    quantized, report = ndgraph.Graph.load(source).quantize(scheme, feeds, device=device)
    quantized.save(path)
    onnx.checker.check_model(path)
    assert path.stat().st_size < source.stat().st_size / 2.5

    expected = in_runtime(path, feeds)
    assert error(ndgraph.load(path, device).run(feeds)["y"], expected) < bound / 20
    assert report.outputs["y"].relative == pytest.approx(error(expected, in_runtime(source, feeds)), rel=0.05)
    assert report.outputs["y"].relative < bound
    assert report.quantized == len(report.layers) == (3 if scheme == "int4" else 5)


def test_calibration_spans_all_batches_and_layers_can_be_left_out(tmp_path):
    graph = ndgraph.Graph.load(write_model(tmp_path / "float.onnx", 17))
    faint, usual = batch(4), batch(8)
    faint["image"] /= 100
    report = graph.quantize("int8-static", iter([faint, usual, faint]), exclude="k*")[1]
    assert report.left == {"stem": "it is excluded", "branch": "it is excluded"}
    assert report.outputs["y"].relative < 0.03 and "3 of 5 layers" in str(report)
    with pytest.raises(ValueError, match="int8-dynamic, int8-static or int4"):
        graph.quantize("int8")


def test_calibration_sees_each_batch_of_a_loader_that_refills_its_array():
    graph = ndgraph.Graph()
    graph.output(graph.input("x", "float32", [1, 8]) @ graph.constant(np.ones((8, 2), np.float32), "w"), "y")

    def batches():
        x = np.empty((1, 8), np.float32)
        for value in 10, 1:
            x[:] = value
            yield {"x": x}

    model = graph.quantize("int8-static", batches())[0].compile()
    assert model.run({"x": np.full((1, 8), 10, np.float32)})["y"].tolist()[0] == pytest.approx([80, 80], 1e-5)


@pytest.mark.parametrize("scales", [(), (272,)])
def test_a_product_of_dequantised_float8_agrees_with_onnx_runtime(tmp_path, device, scales):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 19]> g (float[n, 256] x) => (float[n, 272] y) {
        codes = QuantizeLinear (x, step, zero)
        rounded = DequantizeLinear (codes, step, zero)
        weights = DequantizeLinear (bits, scales)
        y = MatMul (rounded, weights)
    }""")
    float8 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN)
    constants = {
        "step": np.float32(0.01),
        "zero": np.zeros([], float8),
        "bits": random.normal(0, 50, (256, 272)).astype(float8),
        "scales": random.uniform(0.01, 0.02, scales).astype(np.float32),
    }
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in constants.items()
    )
    onnx.save(model, path := tmp_path / "float8.onnx")
    feeds = {"x": random.standard_normal((33, 256), np.float32)}
    assert error(ndgraph.load(path, device).run(feeds)["y"], in_runtime(path, feeds)) < 1e-3
