"""Greedy decoding of an RNN-T with an LSTM predictor, by label looping. It needs the Python package."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from workload import Uncaptured, Workload, graph_file

Tensor = torch.Tensor

MAX_SYMBOLS = 10
# The share of decisions that are blanks, which gives about a label for every four frames.
BLANKS = 0.8


@dataclass(frozen=True)
class Model:
    embedding: torch.nn.Embedding
    lstm: torch.nn.LSTMCell
    projection: torch.nn.Linear
    output: torch.nn.Linear


@functools.cache
@torch.no_grad()
def model(width: int, classes: int, device: str) -> Model:
    torch.manual_seed(0)
    embedding, lstm = torch.nn.Embedding(classes, width), torch.nn.LSTMCell(width, width)
    projection, output = torch.nn.Linear(width, width), torch.nn.Linear(width, classes)
    # The predictor must weigh as much as the encoder, or a frame that gives one label would give all that it may.
    g = projection(lstm(embedding.weight)[0])
    projection.weight /= g.std()
    output.weight -= output.weight.mean(1, keepdim=True)
    output.weight[0] = 0
    output.bias[0] = output((torch.randn_like(g) + g / g.std()).relu())[:, 1:].amax(1).quantile(BLANKS)
    return Model(embedding.to(device), lstm.to(device), projection.to(device), output.to(device))


def decoder(width: int, classes: int) -> Path:
    import ndgraph
    from ndgraph import ops

    own, predictor, joint = model(width, classes, "cpu"), ndgraph.Graph(), ndgraph.Graph()
    labels = predictor.input("labels", "int64", ["batch"])
    h, c = (predictor.input(name, "float32", ["batch", width]) for name in "hc")
    weights = own.lstm.weight_ih.T, own.lstm.weight_hh.T, own.lstm.bias_ih + own.lstm.bias_hh
    embedded = ops.gather(predictor.constant(own.embedding.weight.detach()), labels)
    by_input, by_state, bias = (weight.detach() for weight in weights)
    h, c = ops.lstm_layer_cell(embedded, by_input, by_state, bias, h, c)
    predictor.outputs = [
        ops.xw_plus_b(h, own.projection.weight.detach().T, own.projection.bias.detach()),
        h,
        c,
    ]
    f, g = (joint.input(name, "float32", ["batch", width]) for name in "fg")
    joint.output(ops.xw_plus_b(ops.relu(f + g), own.output.weight.detach().T, own.output.bias.detach()))
    return graph_file(ndgraph.transducer_decoder(predictor, joint, max_symbols=MAX_SYMBOLS).save)


@torch.inference_mode()
def label_looping(classes: int, f: Tensor, f_len: Tensor) -> tuple[Tensor, Tensor]:
    (batch, frames, width), own = f.shape, model(f.shape[2], classes, f.device.type)
    items, state = (
        torch.arange(batch, device=f.device),
        (f.new_zeros(batch, width), f.new_zeros(batch, width)),
    )
    t, label, repeats, last = (torch.zeros_like(items) for _ in range(4))
    labels, times = torch.full([2, batch, MAX_SYMBOLS * frames], -1, device=f.device)
    position = 0
    while (searching := t < f_len).any():
        # An item that finds no label has ended, so its state need not be kept.
        state = own.lstm(own.embedding(label), state)
        g = own.projection(state[0])
        while True:
            label = own.output((f[items, t.clamp(max=frames - 1)] + g).relu()).argmax(1)
            searching &= label == 0
            t += searching
            searching &= t < f_len
            if not searching.any():
                break
        found = t < f_len
        labels[:, position], times[:, position] = label.where(found, -1), t.where(found, -1)
        repeats, last, position = repeats * (t == last) + 1, t, position + 1
        t = t + (repeats >= MAX_SYMBOLS)
    return labels, times


def workload(
    device: str, batch: int, frames: int, width: int, classes: int, target: float | None
) -> Workload:
    return Workload(
        f"Greedy transducer decoding, float32 B{batch} T{frames}, an LSTM predictor of {width}, V{classes}",
        functools.partial(decoder, width, classes),
        lambda: {
            "f": torch.randn(batch, frames, width, device=device),
            "f_len": torch.full([batch], frames, device=device),
        },
        {"eager": Uncaptured(functools.partial(label_looping, classes))},
        target=target,
    )


def workloads(device: str) -> Iterator[Workload]:
    if device == "cuda":
        yield workload(device, 32, 400, 640, 1024, 5)
        yield workload(device, 4, 250, 320, 500, 1)
    else:
        yield workload(device, 8, 100, 320, 500, None)
