"""Random ops without a seed draw fresh numbers, and `set_seed` repeats them."""

import os

import ndgraph
import numpy as np
import pytest
from conftest import same
from ndgraph import ops

ONES = np.ones(256, np.float32)


def host(array):
    return np.asarray(array.to("cpu"))


def are_distinct(arrays):
    return len({array.tobytes() for array in arrays}) == len(arrays)


def draws(compiled, runs):
    return [host(value) for _ in range(runs) for value in compiled.run({"x": ONES}).values()]


def twins():
    graph = ndgraph.Graph()
    x = graph.input("x", "float32", [256])
    graph.variable("unused", ONES)
    graph.outputs = [ops.dropout(x, keep_probability=0.5) for _ in range(2)]
    graph.outputs = [*graph.outputs, *(graph.call("random_uniform", shape=[256]) for _ in range(2))]
    return graph


def test_each_call_differs_and_a_seed_repeats_them(device):
    def calls():
        ndgraph.set_seed(7)
        x = ndgraph.asarray(ONES).to(device)
        return [host(ops.dropout(x, keep_probability=0.5)) for _ in range(5)]

    assert are_distinct(calls())
    same(calls(), calls())


def test_an_op_with_its_own_seed_repeats(device):
    graph = ndgraph.Graph()
    graph.output(ops.dropout(graph.input("x", "float32", [256]), keep_probability=0.5, seed=3))
    same(draws(graph.compile(device), 5), [host(ops.dropout(ONES, keep_probability=0.5, seed=3))] * 5)


def test_each_node_and_each_replay_differs_and_every_device_agrees(device):
    ndgraph.set_seed(7)
    got = draws(twins().compile(device), 6)
    assert are_distinct(got)
    ndgraph.set_seed(7)
    same(got, draws(twins().compile("cpu"), 6))


def test_a_checkpoint_resumes_the_stream(device, tmp_path):
    compiled = twins().compile(device)
    draws(compiled, 3)
    compiled.save_checkpoint(tmp_path / "state.safetensors")
    resumed = twins().compile(device)
    resumed.load_checkpoint(tmp_path / "state.safetensors")
    same(draws(resumed, 2), draws(compiled, 2))


def test_a_gradient_uses_the_mask_of_its_forward(device):
    graph = ndgraph.Graph()
    x = graph.input("x", "float32", [256])
    zero = graph.constant(np.int64(0))
    step = lambda i, h: (i + 1, ops.dropout(h, keep_probability=0.75))
    y = ops.dropout(graph.while_loop(lambda i, _: i < 3, step, zero, x)[1], keep_probability=0.75)
    got = draws(graph.gradients(y, [x]).compile(device), 5)
    np.testing.assert_allclose(got[::2], got[1::2], rtol=1e-6)
    assert are_distinct(got[::2])
    # Four independent masks keep 0.32 of the elements, and one mask 0.75.
    assert 0.25 < np.mean(np.array(got[::2]) != 0) < 0.4


@pytest.mark.parametrize("seed", ["", ", seed = 1.0"])
def test_an_onnx_loop_draws_a_row_in_each_iteration(device, seed, tmp_path):
    onnx = pytest.importorskip("onnx")
    text = f"""<ir_version: 9, opset_import: ["": 18]> rows (int64 n) => (float[n, 8] y) {{
        y = Loop(n, "") <body = body (int64 i, bool go) => (bool more, float[8] row)
            {{ more = Identity(go)  row = RandomUniform <shape = [8]{seed}> () }}> }}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "rows.onnx")
    compiled = ndgraph.load(tmp_path / "rows.onnx", device)
    assert are_distinct([row for _ in range(2) for row in host(compiled.run({"n": np.int64(6)})["y"])])


def test_a_forked_child_does_not_repeat_its_parent():
    compiled, (reader, writer) = twins().compile(), os.pipe()
    draws(compiled, 1)

    def both():
        return draws(compiled, 1)[-1][:4].tobytes() + host(ops.random_uniform(shape=[4])).tobytes()

    if (child := os.fork()) == 0:
        os.write(writer, both())
        os._exit(0)
    os.waitpid(child, 0)
    theirs, ours = os.read(reader, 32), both()
    assert theirs[:16] != ours[:16] and theirs[16:] != ours[16:]
