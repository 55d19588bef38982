"""The trainer from Python, and trained models in ONNX Runtime. tests/suite/training has the optimisers."""

import copy
import json
import warnings

import ndgraph
import numpy as np
import pytest
from conftest import same
from ndgraph import ops
from numpy.testing import assert_allclose

onnx, ort = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def assert_runtime_agrees(model, path, feeds):
    model.save(path)
    onnx.checker.check_model(path, full_check=True)
    session, ours = ort.InferenceSession(path), model.compile().run(feeds)
    assert [output.name for output in session.get_outputs()] == list(ours)
    for (name, got), expected in zip(ours.items(), session.run(None, feeds), strict=True):
        assert_allclose(np.asarray(got), expected, 1e-5, 1e-5, err_msg=name, strict=True)


def write_source(folder, opset=17, ir_version=8, lists_weights=False, is_external=False):
    """It has a transposed weight, one that two nodes read, a copy of one, and one in a `Constant` node."""
    model = onnx.parser.parse_model(f"""
        <ir_version: {ir_version}, opset_import: ["": {opset}], producer_name: "a test", metadata_props: ["k": "v"]>
        source (float[n, 4] x) => (float[n, 4] y) {{
            first = Gemm <transB = 1> (x, w, b)
            hidden = Tanh(first)
            transposed = Transpose(w)
            second = MatMul(hidden, transposed)
            b2 = Identity(b)
            shifted = Add(second, b2)
            gain = Constant <value = float[4] {{1, 2, 3, 4}}> ()
            y = Mul(shifted, gain)
        }}""")
    for name, array in {"w": normal(4, 4), "b": normal(4), "unread": normal(3)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        model.graph.initializer[-1].doc_string = f"about {name}"
        if lists_weights:
            model.graph.input.append(
                onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape)
            )
    (folder / "source").mkdir()
    path, kept = folder / "source" / "model.onnx", copy.deepcopy(model)
    onnx.save(model, path, save_as_external_data=is_external, size_threshold=0)
    return path, kept


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"is_external": True},
        {"lists_weights": True},
        {"lists_weights": True, "ir_version": 3, "opset": 8},
    ],
)
def test_trained_weights_go_back_into_their_file(form, device, tmp_path):
    source, original = write_source(tmp_path, **form)
    graph = ndgraph.Graph.load(source)
    graph.output(graph["y"] @ graph.constant(normal(4, 2), "head"), "logits")
    graph.add_loss("cross_entropy", "logits", "labels")
    trainer = ndgraph.Trainer(graph, "adamw", lr=0.05, device=device, progress=False)
    assert {"w", "b", "head"} <= set(trainer.weights) <= {"w", "b", "b2", "head"}
    x = normal(8, 4)
    losses = trainer.fit([{"x": x, "labels": np.arange(8) % 2}] * 10)
    assert losses[-1] < losses[0] / 2
    assert_runtime_agrees(trainer.model(), tmp_path / "trained.onnx", {"x": x})

    written = onnx.load(tmp_path / "trained.onnx", load_external_data=False)
    assert (written.producer_name, written.metadata_props) == (
        original.producer_name,
        original.metadata_props,
    )
    assert (
        written.graph.node[:4] == original.graph.node[:4]
        and written.graph.output[0] == original.graph.output[0]
    )
    w, _, unread = written.graph.initializer[:3]
    assert (w.name, w.doc_string) == ("w", "about w") and w.raw_data != original.graph.initializer[0].raw_data
    assert unread.raw_data == original.graph.initializer[2].raw_data


def test_a_constant_node_is_trained_only_by_its_name(tmp_path):
    graph, x = ndgraph.Graph.load(write_source(tmp_path)[0]), normal(3, 4)
    loss = ops.reduce_mean(graph["y"] ** 2 * np.ones(4, np.float32))
    assert ndgraph.Trainer(graph, loss=loss).weights == ["w", "b", "b2"]
    trainer = ndgraph.Trainer(graph, "sgd", lr=0.01, loss=loss, trainable=[graph["gain"], "b"])
    trainer.step({"x": x})
    assert_runtime_agrees(trainer.model(), tmp_path / "trained.onnx", {"x": x})


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_the_ops_of_a_new_head_are_written_in_the_files_opset(opset, tmp_path):
    graph = ndgraph.Graph.load(write_source(tmp_path, opset)[0])
    y, counts = graph["y"], graph.input("counts", "int64", [None, 4])
    cube, positive = ops.expand_dims(y, axes=[-1]) * normal(3), abs(y) + 1
    unary = "cos erf exp identity neg relu sigmoid sin softplus stop_gradient tanh square silu gelu transpose"
    graph.outputs = [
        *(graph.call(op, y) for op in [*unary.split(), "softmax", "log_softmax", "reduce_mean"]),
        *(graph.call(op, positive) for op in ["log", "sqrt", "reciprocal"]),
        *(graph.call(op, positive, counts) for op in ["subtract", "divide", "pow", "maximum", "minimum"]),
        *(graph.call(f"reduce_{op}", cube, axes=[-2]) for op in ["max", "min", "mean", "sum", "norm2"]),
        ops.reduce_sum(counts, axes=[0], keep_dims=True),
        ops.select(counts == 2, y, 0.5),
        (y > 0).astype("float32") + (y < counts),
        ops.matmul(y, y, transpose_x=True),
        ops.xw_plus_b(y, normal(2, 4), normal(2), transpose_w=True),
        ops.layer_norm(cube, normal(3), normal(3), epsilon=0.1),
        ops.clip_by_value(y, min=-0.5),
        ops.dropout(y, keep_probability=0.5, training=False),
        ops.argmax(cube, axes=[1]),
        ops.gather(cube, -1, axis=1),
        ops.concat(y, positive, axis=-1),
        ops.squeeze(y.reshape(-1, 1, 2), axes=[1]),
        ops.flatten_2d(ops.permute(cube, permutation=[0, 2, 1])),
    ]
    feeds = {"x": normal(3, 4), "counts": RANDOM.integers(1, 4, (3, 4))}
    assert_runtime_agrees(graph, tmp_path / "head.onnx", feeds)


def test_what_cannot_be_written_back_is_refused(tmp_path):
    source, original = write_source(tmp_path)
    graph, path = ndgraph.Graph.load(source), tmp_path / "out.onnx"
    with pytest.raises(OSError, match="choose another name"):
        graph.save(source)
    for head, message in [
        (ops.cumsum(graph["y"]), "cumsum"),
        (ops.matmul(graph["y"], "w", alpha=2), "arg `alpha`"),
    ]:
        graph.outputs = [head]
        with pytest.raises(NotImplementedError, match=message):
            graph.save(path)
    graph.outputs = ["y"]
    original.graph.node[1].op_type = "Sigmoid"
    onnx.save(original, source)
    with pytest.raises(NotImplementedError, match="`hidden` is not what it is in the ONNX file"):
        graph.save(path)
    source.unlink()
    with pytest.raises(OSError, match="the ONNX file that the graph came from"):
        graph.save(path)
    assert not path.exists()


@pytest.mark.parametrize("mode", ["EVAL", "TRAINING"])
def test_exported_batch_norms_follow_pytorch_and_end_in_evaluation_mode(mode, device, tmp_path):
    """In evaluation mode, the exporter stores the fresh norms' equal vectors once."""
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)
    layers = [nn.Conv2d(4, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Conv2d(4, 4, 1, bias=False)]
    net = nn.Sequential(
        *layers, nn.BatchNorm2d(4, momentum=0.3), nn.Flatten(), nn.Dropout(0.25), nn.Linear(16, 3)
    )
    batches = [{"x": normal(5, 4, 4, 4), "labels": RANDOM.integers(3, size=5)} for _ in range(4)]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            copy.deepcopy(net),
            (torch.zeros(5, 4, 4, 4),),
            tmp_path / "net.onnx",
            input_names=["x"],
            output_names=["logits"],
            training=getattr(torch.onnx.TrainingMode, mode),
            do_constant_folding=False,
            dynamo=False,
        )
    graph = ndgraph.Graph.load(tmp_path / "net.onnx")
    for name, array in onnx_statistics(tmp_path / "net.onnx").items():
        net.get_buffer(name).copy_(torch.tensor(array))
    graph.add_loss("cross_entropy", "logits", "labels")
    trainer = ndgraph.Trainer(
        graph, "sgd", lr=0.1, momentum=0.9, dropout=False, device=device, progress=False
    )

    net[6].eval()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
    for batch in batches:
        loss = nn.functional.cross_entropy(net(torch.tensor(batch["x"])), torch.tensor(batch["labels"]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert trainer.step(batch) == pytest.approx(loss.item(), abs=1e-5)
    x = normal(5, 4, 4, 4)
    expected = net.eval()(torch.tensor(x)).detach()
    assert_allclose(np.asarray(trainer.model().compile().run({"x": x})["logits"]), expected, atol=1e-5)
    assert_runtime_agrees(trainer.model(), tmp_path / "trained.onnx", {"x": x})


@pytest.mark.parametrize("place", ["fused", "branch", "function"])
def test_no_batch_norms_statistics_are_weights(place, tmp_path):
    norm = {"op": "batchnorm", "inputs": ["x", "mean", "variance", "gain", "shift"], "outputs": ["z"]}
    graph = {
        "ndgraph": 2,
        "inputs": {"x": {"dtype": "float32", "shape": [2, 1, 1, 3]}, "c": {"dtype": "bool", "shape": []}},
        "constants": {
            name: {"dtype": "float32", "shape": [3], "data": [1, 1, 1]} for name in norm["inputs"][1:]
        },
        "outputs": ["y"],
    }
    if place == "fused":
        node = {"op": "fused_batch_norm", "inputs": ["x", "gain", "shift", "mean", "variance"]}
    elif place == "branch":
        branches = {"then": {"nodes": [norm], "outputs": ["z"]}, "else": {"nodes": [], "outputs": ["x"]}}
        node = {"op": "if", "inputs": ["c"], **branches}
    else:
        inputs = [{"name": name, "dtype": "float32"} for name in norm["inputs"]]
        graph["functions"] = {"normalized": {"inputs": inputs, "nodes": [norm], "outputs": ["z"]}}
        node = {"op": "normalized", "inputs": norm["inputs"]}
    (tmp_path / "norm.json").write_text(json.dumps(graph | {"nodes": [node | {"outputs": ["y"]}]}))
    trainer = ndgraph.Trainer(ndgraph.Graph.load(tmp_path / "norm.json"), loss="y", batch_statistics=False)
    assert trainer.weights == ["gain", "shift"]


def onnx_statistics(path):
    """Tracing in training mode has moved them."""
    stored = onnx.load(path).graph.initializer
    return {one.name: onnx.numpy_helper.to_array(one) for one in stored if "running" in one.name}


@pytest.mark.parametrize("dropout", ["Dropout(scaled, ratio)", "Dropout(scaled, ratio, on)"])
def test_a_files_dropout_is_on_only_in_training(dropout, device, tmp_path):
    text = f"""<ir_version: 8, opset_import: ["": 17]> source (float[n] x) => (float[n] y)
        <float[1] w = {{1}}, float ratio = {{0.75}}, bool on = {{1}}> {{ scaled = Mul(x, w)  y = {dropout} }}"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    graph, x = ndgraph.Graph.load(tmp_path / "model.onnx"), np.ones(4000, np.float32)
    trainer = ndgraph.Trainer(graph, "sgd", lr=0, loss=ops.reduce_mean(graph["y"] ** 2), device=device)
    # A quarter of the elements are kept, and become 4.
    assert trainer.step({"x": x}) == pytest.approx(4, abs=0.7)
    same(trainer.model().compile().run({"x": x})["y"], x)
    assert_runtime_agrees(trainer.model(), tmp_path / "trained.onnx", {"x": x})


@pytest.mark.parametrize("op", ["alpha_dropout", "dropout_attention", "transducer_joint"])
def test_the_dropout_of_other_ops_is_on_only_in_training(op, device):
    graph, x = ndgraph.Graph(), normal(1, 2, 9, 8)
    h = graph.input("x", "float32", x.shape) * graph.constant(np.ones(8, np.float32), "w")
    if op == "alpha_dropout":
        y, expected = ops.alpha_dropout(h, keep_probability=0.5), x
    elif op == "dropout_attention":
        y, expected = ops.dropout_attention(h, h, h, keep_probability=0.5), np.asarray(ops.attention(x, x, x))
    else:
        rows, lengths = h.reshape(2, 9, 8), np.array([9, 9])
        y = ops.transducer_joint(rows, rows, lengths, lengths, dropout_prob=0.5)[0]
        expected = x[0, :, :, None] + x[0, :, None]
    graph.output(y, "y")
    loss = ops.reduce_mean(y**2)
    on, off = (
        ndgraph.Trainer(graph, "sgd", lr=0, loss=loss, dropout=dropout, device=device)
        for dropout in (True, False)
    )
    assert len({on.step({"x": x}) for _ in range(3)}) > 1
    assert_allclose(off.step({"x": x}), np.mean(expected**2), 1e-5)
    assert_allclose(np.asarray(on.model().compile().run({"x": x})["y"]), expected, 1e-5, 1e-5)


def test_a_compiled_graph_and_a_lone_batch_are_refused(tmp_path):
    source = write_source(tmp_path)[0]
    with pytest.raises(TypeError, match="a trainer takes a Graph.*not CompiledGraph"):
        ndgraph.Trainer(ndgraph.load(source))
    with pytest.raises(TypeError, match="give one batch to `step`"):
        ndgraph.Trainer(ndgraph.Graph.load(source), loss="y").fit({"x": normal(3, 4)})


def test_fit_shows_progress_and_its_batches_may_use_the_trainer(capsys, tmp_path):
    graph = ndgraph.Graph()
    graph.output(graph.input("x", "float32", [None]) * graph.variable("w", np.float32(0)), "y")
    graph.add_loss("mean_squared_error", "y", "wanted")
    trainer = ndgraph.Trainer(
        graph, "sgd", lr=0.25, checkpoint=tmp_path / "state.safetensors", checkpoint_every=1
    )
    batch, seen = {"x": np.ones(3, np.float32), "wanted": np.full(3, 4, np.float32)}, []

    def batches():
        for _ in range(2):
            seen.append(trainer.variables()["w"].item())
            yield batch
        yield batch | {"x": np.full(3, np.inf, np.float32)}

    with pytest.raises(ValueError, match="step 3: the loss is inf"):
        trainer.fit(batches())
    assert seen == [0, 2] and capsys.readouterr().err.startswith("step 1: loss 16.00000")
    resumed = ndgraph.Trainer(graph, "sgd", lr=0.25, checkpoint=tmp_path / "state.safetensors")
    assert resumed.fit([batch] * 3) == [1] and capsys.readouterr().err.startswith("step 3 of 3: loss 1.00000")
    finished = ndgraph.Trainer(graph, "sgd", lr=0.25, checkpoint=tmp_path / "state.safetensors")
    assert finished.fit([batch] * 2) == []
    assert capsys.readouterr().err == "skipped all 2 batch(es), since the checkpoint is at step 3\n"


def test_the_default_of_a_carried_input_can_be_trained(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[2] x, float[2] state) => (float loss) <float[2] state = {0.0, 0.0}> {
            next = Add (state, x)
            loss = ReduceSum <keepdims = 0> (next)
        }""")
    onnx.save(model, path := tmp_path / "recurrent.onnx")
    graph, batch = ndgraph.Graph.load(path), {"x": np.full(2, 3, np.float32)}
    trainer = ndgraph.Trainer(graph.carry("next", "state"), "sgd", lr=1.0, progress=False)
    assert trainer.fit([batch] * 2) == [6, 4]
    trained = trainer.model().compile()
    assert [trained.run(batch)["loss"].item() for _ in range(2)] == [2, 8]
