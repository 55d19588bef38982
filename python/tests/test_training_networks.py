"""Small exported networks, whose attention and norms are fused before their gradients are taken, against PyTorch."""

import copy
import json
import warnings

import ndgraph
import numpy as np
import pytest
from numpy.testing import assert_allclose

torch, onnx = pytest.importorskip("torch"), pytest.importorskip("onnx")
nn, F = torch.nn, torch.nn.functional


class Layer(nn.Module):
    """Causal attention with grouped keys after an RMS norm, and a GELU after a layer norm."""

    def __init__(self, dropout):
        super().__init__()
        self.q, self.k, self.v, self.up = (nn.Linear(32, width) for width in (32, 16, 16, 32))
        self.gain, self.norm, self.dropout = nn.Parameter(torch.rand(32) + 0.5), nn.LayerNorm(32), dropout

    def forward(self, x):
        normal = x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * self.gain
        q, k, v = (part(normal).view(3, 9, -1, 8).transpose(1, 2) for part in (self.q, self.k, self.v))
        k, v = (part[:, :, None].expand(3, 2, 2, 9, 8).reshape(3, 4, 9, 8) for part in (k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=self.dropout)
        x = x + mixed.transpose(1, 2).reshape(3, 9, 32)
        return x + F.dropout(F.gelu(self.up(self.norm(x))), self.dropout)


def transformer(dropout=0.0):
    net = nn.Sequential(nn.Embedding(11, 32), Layer(dropout), Layer(dropout), nn.Linear(32, 11))
    labels = torch.randint(11, [3, 9])
    labels[0, 4:] = -100
    return net, torch.randint(11, [3, 9]), labels


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.narrow = nn.Sequential(nn.Conv2d(16, 8, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU())
        self.widen = nn.Sequential(nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16))

    def forward(self, x):
        return (x + self.widen(self.narrow(x))).relu()


def residual_network():
    stem = [nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.Conv2d(16, 8, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)]
    net = nn.Sequential(*stem, Block(), Block(), *head)
    for norm in (part for part in net.modules() if isinstance(part, nn.BatchNorm2d)):
        for vector in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
            vector.uniform_(0.3, 1)
    return net, torch.randn(4, 3, 68, 68), torch.randint(5, [4])


def exported(make, folder, *arguments):
    torch.manual_seed(0)
    net, x, labels = make(*arguments)
    options = {"dynamo": False, "do_constant_folding": False, "training": torch.onnx.TrainingMode.TRAINING}
    with warnings.catch_warnings(action="ignore"):
        path = folder / "net.onnx"
        torch.onnx.export(net, (x,), path, input_names=["x"], output_names=["y"], **options)
    # Tracing has moved the statistics.
    stored = {
        one.name: torch.tensor(onnx.numpy_helper.to_array(one)) for one in onnx.load(path).graph.initializer
    }
    net.load_state_dict(stored, strict=False)
    graph = ndgraph.Graph.load(path)
    graph.add_loss("cross_entropy", "y", "labels")
    return graph, {"x": x.numpy(), "labels": labels.numpy()}, net, lambda: loss_of(net(x), labels)


def loss_of(logits, labels):
    return F.cross_entropy(logits.flatten(0, -2), labels.flatten())


def ops_of(graph, folder):
    graph.save(folder / "saved.json")
    return [node["op"] for node in json.loads((folder / "saved.json").read_text())["nodes"]]


def assert_near(ours, theirs, tolerance):
    """Beside the largest of `theirs`."""
    error = max(np.abs(np.asarray(ours[name]) - array.numpy()).max() for name, array in theirs.items())
    assert error <= tolerance * max(array.abs().max() for array in theirs.values())


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-4), ("bf16", 5e-2)])
@pytest.mark.parametrize(
    ("make", "is_live"), [(transformer, False), (residual_network, False), (residual_network, True)]
)
def test_steps_follow_pytorch(make, is_live, precision, tolerance, device, tmp_path):
    graph, batch, net, loss = exported(make, tmp_path)
    before = copy.deepcopy(net.train(is_live).state_dict())
    modes = {"device": device, "precision": precision, "batch_statistics": is_live}
    trainer = ndgraph.Trainer(graph, "sgd", lr=0.02, momentum=0.5, **modes)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.02, momentum=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        (expected := loss()).backward()
        optimizer.step()
        assert_allclose(trainer.step(batch), expected.item(), tolerance)
    ours = {name: np.asarray(array) for name, array in trainer.variables().items()}
    changes = {name: weight.detach() - before[name] for name, weight in net.named_parameters()}
    assert_near({name: ours[name] - before[name].numpy() for name in changes}, changes, tolerance)
    if is_live:
        assert_near(ours, {name: array for name, array in net.named_buffers() if array.ndim}, tolerance)


@pytest.mark.parametrize("make", [transformer, residual_network])
def test_bfloat16_reaches_the_loss_of_float32(make, device, tmp_path):
    graph, batch, _, _ = exported(make, tmp_path)
    exact, half = (
        ndgraph.Trainer(graph, lr=3e-3, device=device, precision=precision, progress=False).fit([batch] * 30)
        for precision in ("f32", "bf16")
    )
    assert exact[-1] < exact[0] / 2 and half != exact
    assert_allclose(half[-1], exact[-1], 0.05)


@pytest.mark.parametrize(("make", "fused"), [(transformer, "fused_attention"), (residual_network, "conv2d")])
def test_a_gradient_fuses_first_and_keeps_every_name(make, fused, device, tmp_path):
    graph, batch, net, loss = exported(make, tmp_path)
    weights = dict(net.eval().named_parameters())
    graph = ndgraph.Trainer(graph, "sgd").model()
    gradients = graph.gradients("loss", weights)
    ops = ops_of(gradients, tmp_path)
    assert f"{fused}.gradient" in ops and not {"softmax.gradient", "batchnorm.gradient"} & set(ops)
    expected = torch.autograd.grad(loss(), list(weights.values()))
    expected = {f"{name}_grad": gradient for name, gradient in zip(weights, expected, strict=True)}
    assert_near(gradients.compile(device).run(batch), expected, 1e-4)

    inner = "/1/Softmax_output_0" if make is transformer else "/0/Conv_output_0"
    graph.outputs, gradients.outputs = [inner], [inner]
    assert_allclose(*(np.asarray(one.compile().run(batch)[inner]) for one in (graph, gradients)), 1e-5, 1e-6)


def test_recomputed_blocks_draw_the_same_dropout(device, tmp_path):
    graph, batch, _, _ = exported(transformer, tmp_path, 0.25)
    losses, counts = [], []
    for recompute in [(), ["1", "2"]]:
        trainer = ndgraph.Trainer(graph, "sgd", lr=0.1, device=device, recompute=recompute, progress=False)
        ndgraph.set_seed(1)
        losses.append(trainer.fit([batch] * 4))
        ops = ops_of(trainer.step_graph(), tmp_path)
        counts.append([ops.count(op) for op in ("fused_attention", "fused_attention.gradient", "softmax")])
    assert counts == [[2, 2, 0], [4, 2, 0]]
    assert_allclose(*losses, 1e-5)
    with pytest.raises(Exception, match="`9.*` matches no node to recompute"):
        ndgraph.Trainer(graph, recompute="9.*")
