"""Where a model can come from, and what it tells of itself."""

import io
import json
import pickle
from pathlib import Path

import ndgraph
import numpy as np
import pytest
from conftest import same

ROOT = Path(__file__).parents[2]
MLP = ROOT / "examples/mlp.json"


def test_a_model_loads_from_bytes_a_file_object_or_any_name(tmp_path):
    x = np.load(ROOT / "examples/mlp_x.npy")
    expected, contents = ndgraph.load(MLP).run({"x": x})["y"], MLP.read_bytes()
    (tmp_path / "model.bin").write_bytes(contents)
    wrapped = [bytearray(contents), memoryview(contents), io.BytesIO(contents), io.StringIO(MLP.read_text())]
    for source in [contents, *wrapped, tmp_path / "model.bin"]:
        same(ndgraph.load(source, format="json").run({"x": x})["y"], expected)
    with MLP.open("rb") as file:
        same(ndgraph.load(file).run({"x": x})["y"], expected)


def test_large_onnx_weights_load_from_bytes(device, tmp_path):
    onnx = pytest.importorskip("onnx")
    text = '<ir_version: 9, opset_import: ["": 18]> net (float[n, 200] x) => (float[n, 300] y) {y = MatMul(x, w)}'
    model, weights = onnx.parser.parse_model(text), np.arange(60_000, dtype=np.float32).reshape(200, 300)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    graph = ndgraph.Graph.load(model.SerializeToString(), format="onnx")
    compiled = graph.compile(device)
    same(compiled.run({"x": np.eye(200, dtype=np.float32)})["y"].to("cpu"), weights)
    assert (compiled.inputs[0].shape, compiled.outputs[0].shape) == (("n", 200), ("n", 300))
    with pytest.raises(NotImplementedError, match="path"):
        graph.save(tmp_path / "copy.onnx")

    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="net.data")
    with pytest.raises(NotImplementedError, match="net.data.*path"):
        ndgraph.load((tmp_path / "net.onnx").read_bytes(), format="onnx")


def test_bad_sources_are_refused():
    outside = {"ndgraph": 2, "constants": {"w": {"file": "mlp_x.npy"}}, "nodes": [], "outputs": ["w"]}
    for source, options, kind, words in [
        (MLP.read_bytes(), {}, ValueError, "format"),
        (MLP, {"format": "yaml"}, ValueError, "json, onnx or samediff"),
        (MLP.read_bytes(), {"format": "json", "mmap": True}, ValueError, "path"),
        (json.dumps(outside).encode(), {"format": "json"}, NotImplementedError, "mlp_x.npy"),
        (b"{\xff}", {"format": "json"}, ValueError, "UTF-8"),
        (MLP.read_bytes(), {"format": "onnx"}, ValueError, "ONNX"),
        (b"", {"format": "samediff"}, ValueError, "empty"),
        (7, {"format": "json"}, TypeError, "int"),
    ]:
        with pytest.raises(kind, match=words):
            ndgraph.load(source, **options)


def test_a_model_tells_its_inputs_and_outputs():
    model = ndgraph.load(MLP)
    assert (model.inputs, model.outputs) == (["x"], ["y"])
    x, y = pickle.loads(pickle.dumps(model.inputs + model.outputs))
    assert (x.name, x.dtype, x.shape) == ("x", np.float32, ("batch", 4))
    assert repr(y) == "<y: float32[batch, 2]>"
    assert model.run({x: np.zeros((3, 4), x.dtype)})[y].shape == (3, 2)

    graph = ndgraph.Graph()
    x = graph.input("x", "int32", [None, "n"])
    graph.outputs = [ndgraph.ops.concat(x, x, axis=1), x > 0]
    described = [(one.dtype, one.shape[1:]) for one in graph.compile().outputs]
    assert described == [("int32", ("n * 2",)), ("bool", ("n",))]
