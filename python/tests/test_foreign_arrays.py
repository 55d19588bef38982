"""Other libraries' arrays, where their memory alone does not tell the whole story."""

import json
import operator
import shutil
import subprocess
from pathlib import Path

import ndgraph
import numpy as np
import pytest
from conftest import same
from ndgraph import ops

BYTES = np.array([[255, 0, 1, 2], [0, 128, 0, 254], [1, 0, 0, 3]], np.uint8)
USES = [
    lambda x: ops.multiply(x, 2.0),
    lambda x: ops.boolean_not(x),
    lambda x: ops.boolean_and(x, x[::-1]),
    lambda x: ops.equals(x, True),
    lambda x: ops.bitcast(x, dtype="uint8"),
    lambda x: ops.argmax(x, axes=[1]),
    lambda x: ops.reduce_all(x, axes=[0]),
    lambda x: ops.sort(x)[1],
    lambda x: ops.unique(ops.reshape(x, shape=[-1]))[0],
    lambda x: ops.where(x),
    lambda x: ops.concat(x, x),
    lambda x: ops.gather(x, [1, 0]),
    lambda x: ops.compress(np.arange(9), x[0]),
    lambda x: x.copy(),
]


def as_bytes(result):
    return np.ascontiguousarray(result).view(np.uint8)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.T[1:, ::-1],
        lambda x: np.broadcast_to(x[1], (2, 4)),
        lambda x: np.lib.stride_tricks.sliding_window_view(x.ravel()[1:], 3),
    ],
)
def test_any_byte_but_zero_is_true(view, device):
    odd, plain = view(BYTES.view(bool)), view(BYTES != 0)
    same(ops.multiply(odd, 2.0, device=device), plain * 2.0)
    same(ops.sort(odd, device=device)[1], np.argsort(plain, kind="stable"))
    for use in USES:
        same(as_bytes(use(ndgraph.asarray(odd))), as_bytes(use(ndgraph.asarray(plain).copy())))
    assert BYTES[0, 0] == 255


def test_a_tensors_bools_are_read_the_same_way(torch_device):
    torch = pytest.importorskip("torch")
    odd = torch.tensor(BYTES, device=torch_device).view(torch.bool)[:, 1:]
    for use in USES:
        same(as_bytes(use(ndgraph.asarray(odd))), as_bytes(use(ndgraph.asarray(BYTES[:, 1:] != 0).copy())))
    graph = ndgraph.Graph()
    graph.output(graph.input("x", "bool", [3, 3]) * 2.0, "y")
    same(graph.compile(torch_device).run({"x": odd})["y"], (BYTES[:, 1:] != 0) * 2.0)


def test_odd_bools_may_arrive_later_or_in_a_graph(device):
    ours = ops.zeros_as(BYTES != 0)
    np.asarray(ours).view(np.uint8)[:] = BYTES
    same(ours * 2.0, (BYTES != 0) * 2.0)
    graph = ndgraph.Graph()
    graph.output(
        graph.input("x", "bool", [3, 4]) * 2.0 + graph.constant(ours) + graph.variable("v", ours), "y"
    )
    same(graph.compile(device).run({"x": ours})["y"], (BYTES != 0) * 4.0)
    ours &= ops.ones_as(ours)
    same(as_bytes(ours), BYTES.clip(max=1))


@pytest.mark.parametrize("copies", [1, 50_000])
def test_odd_bools_in_a_models_file(copies, tmp_path):
    onnx = pytest.importorskip("onnx")
    helper, values = onnx.helper, np.tile(BYTES.ravel(), copies)
    cast = helper.make_node("Cast", ["mask"], ["y"], to=onnx.TensorProto.INT64)
    mask = helper.make_tensor("mask", onnx.TensorProto.BOOL, values.shape, values.tobytes(), raw=True)
    output = helper.make_tensor_value_info("y", onnx.TensorProto.INT64, None)
    for name, is_external in [("inside.onnx", False), ("beside.onnx", True)]:
        model = helper.make_model(helper.make_graph([cast], "g", [], [output], [mask]))
        model.opset_import[0].version = 18
        onnx.save(model, tmp_path / name, save_as_external_data=is_external, size_threshold=0)
        same(ndgraph.load(tmp_path / name).run()["y"], (values != 0).astype(np.int64))

    graph = ndgraph.Graph()
    graph.output(graph.variable("v", values == 0) * 1, "y")
    header = json.dumps(
        {"v": {"dtype": "BOOL", "shape": values.shape, "data_offsets": [0, values.size]}}
    ).encode()
    (tmp_path / "v.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + values.tobytes())
    compiled = graph.compile()
    compiled.load_checkpoint(tmp_path / "v.safetensors")
    same(compiled.run()["y"], (values != 0).astype(np.int64))


PLUGIN = """
#include "ndgraph_plugin.h"
static const char* shape(const ndgraph_call* call) { call->outputs[0].dtype = NDGRAPH_BOOL; return 0; }
static const char* cpu(const ndgraph_call* call) {
    for (int at = 0; at < call->inputs[0].shape[0]; ++at)
        ((uint8_t*)call->outputs[0].data)[at] = ((uint8_t*)call->inputs[0].data)[at];
    return 0;
}
static const ndgraph_input input = {"x", 1 << NDGRAPH_UINT8, 1, {4}};
static const ndgraph_op op = {"bytes_as_bools", "", 1, 1, 0, &input, 0, shape, cpu, 0};
static const ndgraph_plugin plugin = {NDGRAPH_ABI_VERSION, 1, &op};
const ndgraph_plugin* ndgraph_plugin_entry(void) { return &plugin; }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_odd_bools_from_a_plugin(tmp_path):
    include, library = Path(__file__).parents[2] / "include", tmp_path / "bools.so"
    command = ["cc", "-shared", "-fPIC", f"-I{include}", "-xc", "-", "-o", library]
    subprocess.run(command, input=PLUGIN, text=True, check=True)
    ndgraph.load_plugin(library)
    same(ops.bytes_as_bools(BYTES[0]) * 2.0, (BYTES[0] != 0) * 2.0)


def test_odd_bools_from_cuda_source(device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    source = """template <class T> __global__ void kernel(Array<const T> x, Array<unsigned char> y) {
        if (global_thread() < y.len) y[global_thread()] = x[global_thread()] ? 255 : 0;
    }"""
    op = ndgraph.register_cuda_op("widen_true", source, dtypes="bool")
    same(as_bytes(op(BYTES != 0, device=device)), BYTES.clip(max=1))


def test_a_pending_negation_is_applied(torch_device):
    torch = pytest.importorskip("torch")
    negated = torch.tensor([1 + 2j], device=torch_device).conj().imag
    for tensor in [negated, torch.nn.Parameter(negated, requires_grad=False)]:
        assert tensor.is_neg()
        assert ops.add(tensor, 0).tolist() == ndgraph.asarray(tensor).tolist() == [-2]
        with pytest.raises(BufferError, match="resolve_neg"):
            ops.add(tensor, 0, out=tensor)


def test_masked_elements_are_refused():
    with pytest.raises(BufferError, match="masked"):
        ops.reduce_sum(np.ma.array([1, 2], mask=[False, True]))
    assert ops.reduce_sum(np.ma.array([1, 2])).item() == 3


@pytest.mark.parametrize(
    "write",
    [
        lambda x: ops.add(x, 5, out=x),
        lambda x: ops.split(x * 2, count=2, out=(None, x[1:])),
        lambda x: ops.neg(x, out=x.as_subclass(type("Subclass", (type(x),), {}))),
        lambda x: operator.iadd(ndgraph.asarray(x).T[0], 1),
        lambda x: operator.setitem(ndgraph.asarray(x), [0], 1),
        lambda x: ops.sync_batchnorm_inplace(x, *[np.ones(2)] * 4),
    ],
)
def test_autograd_notices_a_write(write, torch_device):
    torch = pytest.importorskip("torch")
    weight = torch.ones(2, 2, dtype=torch.float64, device=torch_device, requires_grad=True)
    x = torch.ones_like(weight)
    loss = (weight * x).sum()
    # Reading it, and lending it on, are no writes.
    wrapped = ndgraph.asarray(x)
    torch.from_dlpack(wrapped), wrapped + 1
    loss.backward(retain_graph=True)
    write(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_tensor_without_a_version_can_be_written():
    torch = pytest.importorskip("torch")
    with torch.inference_mode():
        x = torch.ones(2)
        ops.add(x, 5, out=x)
    assert x.tolist() == [6, 6]


class OldProducer:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def test_a_producer_from_before_max_version_is_accepted(device):
    array = ndgraph.asarray([1.0, 2.0], device)
    ops.neg(OldProducer(array), out=OldProducer(array))
    same(array, [-1.0, -2.0])


def test_an_ort_value_is_accepted():
    runtime = pytest.importorskip("onnxruntime")
    value = runtime.OrtValue.ortvalue_from_numpy(np.float32([1, 2]))
    if not hasattr(value, "__dlpack__"):
        pytest.skip("this ONNX Runtime has no DLPack")
    same(ops.neg(value), np.float32([-1, -2]))


def test_an_old_consumer_cannot_write_a_read_only_array():
    original = np.frombuffer(bytes(8))
    ops.add(original, 1, out=OldProducer(ndgraph.asarray(original)))
    assert original[0] == 0


def test_a_jax_array_is_never_written(device, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    theirs = jax.numpy.ones(2, device=jax.devices(device)[0])
    with pytest.raises(ValueError, match="read-only"):
        ops.neg(theirs, out=theirs)
