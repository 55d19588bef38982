"""Whole steps of training: forward, backward and the update of the weights."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from workload import Node, Peer, Training, Workload, compiled, node

Tensors = Mapping[str, torch.Tensor]
Shapes = dict[str, list[int]]


def step(
    name: str,
    nodes: Sequence[Node],
    data: Callable[[], Tensors],
    training: Training,
    loss: Callable[[Tensors], torch.Tensor],
    optimiser: Callable[[Sequence[torch.Tensor]], torch.optim.Optimizer],
    device: str,
) -> Workload:
    names: list[str] = []

    def inputs() -> Tensors:
        tensors = dict(data())
        for weight, shape in training.weights.items():
            values = torch.randn(shape, device=device) / math.sqrt(math.prod(shape[1:]))
            tensors[weight] = values.requires_grad_()
        names[:] = tensors
        return tensors

    @functools.lru_cache(maxsize=1)
    def optimiser_of(*weights: torch.Tensor) -> torch.optim.Optimizer:
        return optimiser(weights)

    def peer(function: Callable[..., object]) -> Peer:
        def run(*tensors: torch.Tensor) -> object:
            own = optimiser_of(*tensors[-len(training.weights) :])
            value = function(dict(zip(names, tensors, strict=True)))
            assert isinstance(value, torch.Tensor)
            torch.autograd.backward(value)
            own.step()
            own.zero_grad()
            return value

        return run

    peers = {"eager": peer(loss), "torch.compile": peer(compiled(loss))}
    return Workload(
        name,
        nodes,
        inputs,
        peers,
        1.2 if device == "cuda" else 0.8,
        outputs=["loss"],
        training=training,
        preparation_seconds=60,
    )


def recogniser(device: str) -> Workload:
    """The model of examples/train. PyTorch's LSTM has weights of its own, which it keeps in one buffer."""
    batch, frames, features, channels, hidden, classes, labels = 16, 48, 16, 32, 48, 11, 5
    weights = {"filters": [channels, features, 5], "filter_bias": [channels]}
    weights |= {"wx": [2, channels, 4 * hidden], "wr": [2, hidden, 4 * hidden], "lstm_bias": [2, 4 * hidden]}
    weights |= {"dense": [classes, 2 * hidden], "dense_bias": [classes]}
    window = {"layout": "NWC", "weight_layout": "OIW", "strides": 2, "padding": 2}
    nodes = [
        node("conv1d", ["x", "filters", "filter_bias"], ["filtered"], **window),
        node("relu", ["filtered"], ["features"]),
        node(
            "lstm_layer", ["features", "wx", "wr", "lstm_bias"], ["states"], layout="btf", direction="concat"
        ),
        node("xw_plus_b", ["states", "dense", "dense_bias"], ["logits"], transpose_w=True),
        node(
            "ctc_loss", ["logits", "labels", "label_lengths", "steps"], ["losses", "slopes"], time_major=False
        ),
        node("reduce_mean", ["losses"], ["loss"]),
    ]

    def data() -> Tensors:
        return {
            "x": torch.randn([batch, frames, features], device=device),
            "labels": torch.randint(1, classes, [batch, labels], device=device),
            "label_lengths": torch.full([batch], labels, device=device),
            "steps": torch.full([batch], frames // 2, device=device),
        }

    @functools.cache
    def lstm() -> torch.nn.LSTM:
        return torch.nn.LSTM(channels, hidden, batch_first=True, bidirectional=True, device=device)

    @torch.compiler.disable
    def states(x: torch.Tensor) -> torch.Tensor:
        return torch.as_tensor(lstm()(x)[0])

    def loss(at: Tensors) -> torch.Tensor:
        x = F.conv1d(at["x"].mT, at["filters"], at["filter_bias"], stride=2, padding=2).relu().mT
        scores = F.linear(states(x), at["dense"], at["dense_bias"]).log_softmax(-1).transpose(0, 1)
        lengths = torch.full([batch], frames // 2), torch.full([batch], labels)
        return F.ctc_loss(scores, at["labels"], *lengths, reduction="none").mean()

    def adam(tensors: Sequence[torch.Tensor]) -> torch.optim.Optimizer:
        return torch.optim.Adam([*tensors, *lstm().parameters()], lr=1e-3)

    training = Training(weights, "adam_updater", states=2, args={"lr": 1e-3})
    name = f"A training step of convolution + LSTM + CTC, B{batch}"
    return replace(step(name, nodes, data, training, loss, adam, device), is_checked=False)


def resnet_blocks() -> Iterator[tuple[str, int, int, int]]:
    """Each block's name, channels in and out, and stride."""
    channels = 64
    for stage, width in enumerate([64, 128, 256, 512]):
        for block in range(2):
            yield f"block{stage}{block}", channels, width, width // channels
            channels = width


def resnet_graph() -> tuple[list[Node], Shapes]:
    nodes: list[Node] = []
    weights: Shapes = {}

    def add(op: str, *inputs: str, **args: object) -> str:
        nodes.append(node(op, inputs, [f"value{len(nodes)}"], **args))
        return f"value{len(nodes) - 1}"

    def unit(name: str, x: str, channels: int, width: int, kernel: int, stride: int) -> str:
        weights.update(
            {name: [width, channels, kernel, kernel], f"{name}.gamma": [width], f"{name}.beta": [width]}
        )
        x = add("conv2d", x, name, strides=stride, padding=kernel // 2, weight_layout="OIHW")
        return add("batchnorm_training", x, f"{name}.gamma", f"{name}.beta")

    x = add("maxpool2d", add("relu", unit("stem", "x", 3, 64, 7, 2)), kernel=3, strides=2, padding=1)
    for name, channels, width, stride in resnet_blocks():
        y = add("relu", unit(f"{name}.first", x, channels, width, 3, stride))
        y = unit(f"{name}.second", y, width, width, 3, 1)
        x = add(
            "relu", add("add", y, unit(f"{name}.skip", x, channels, width, 1, stride) if stride > 1 else x)
        )
    weights.update({"dense": [1000, 512], "dense_bias": [1000]})
    logits = add("xw_plus_b", add("reduce_mean", x, axes=[2, 3]), "dense", "dense_bias", transpose_w=True)
    picked = add("gather_elements", add("log_softmax", logits), "labels", axis=1)
    mean = add("reduce_mean", picked)
    return [*nodes, node("neg", [mean], ["loss"])], weights


def resnet_loss(at: Tensors) -> torch.Tensor:
    def unit(name: str, x: torch.Tensor, stride: int) -> torch.Tensor:
        x = F.conv2d(x, at[name], stride=stride, padding=at[name].shape[-1] // 2)
        return F.batch_norm(x, None, None, at[f"{name}.gamma"], at[f"{name}.beta"], training=True)

    x = F.max_pool2d(unit("stem", at["x"], 2).relu_(), 3, 2, 1)
    for name, _, _, stride in list(resnet_blocks()):
        y = unit(f"{name}.second", unit(f"{name}.first", x, stride).relu_(), 1)
        x = y.add_(unit(f"{name}.skip", x, stride) if stride > 1 else x).relu_()
    return F.cross_entropy(F.linear(x.mean([2, 3]), at["dense"], at["dense_bias"]), at["labels"][:, 0])


def resnet(device: str, batch: int) -> Workload:
    """Neither side keeps running statistics."""

    def data() -> Tensors:
        x = torch.randn([batch, 3, 224, 224], device=device)
        return {"x": x, "labels": torch.randint(1000, [batch, 1], device=device)}

    def nesterov(tensors: Sequence[torch.Tensor]) -> torch.optim.Optimizer:
        return torch.optim.SGD(tensors, lr=1e-4, momentum=0.9, nesterov=True, fused=True)

    nodes, weights = resnet_graph()
    training = Training(weights, "nesterovs_updater", states=1, args={"lr": 1e-4, "momentum": 0.9})
    return step(
        f"A training step of ResNet-18, float32 B{batch}",
        nodes,
        data,
        training,
        resnet_loss,
        nesterov,
        device,
    )


def workloads(device: str) -> Iterator[Workload]:
    # On a GPU, a step this small would measure only the cost of PyTorch's launches.
    if device == "cpu":
        yield recogniser(device)
    yield resnet(device, 64 if device == "cuda" else 4)
