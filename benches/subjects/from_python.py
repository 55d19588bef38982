"""What calling from Python costs: a tiny op, and the PyTorch modules beside their own kernels in a graph.

The `ndgraph` column is the graph, run by the command, so a module keeps 90% of its speed up to a ratio of 1.11. It needs
the Python package.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator

import ndgraph
import torch
from ndgraph.torch import (
    CTCLoss,
    SyncBatchNorm,
    TransducerJoint,
    TransducerLoss,
    criss_cross_attention,
    sequence_mask,
)
from subjects import batchnorm, criss_cross, ctc, primitives, transducer
from workload import Captured, Peer, Workload, node

Tensor = torch.Tensor


def tiny_call(device: str) -> Workload:
    ours = ndgraph.call("add", torch.ones(4, 4), 0, device=device)
    return Workload(
        "add, float32 4×4",
        [node("add", ["x", "x"], ["y"])],
        primitives.normal(device, torch.float32, x=[4, 4]),
        {
            "torch eager": lambda x: torch.add(x, x),
            "ndgraph.call": lambda _: ndgraph.call("add", ours, ours),
            "ndgraph.call on tensors": lambda x: ndgraph.call("add", x, x),
        },
    )


def with_backward(forward: Callable[..., Tensor], leaves: int) -> Callable[..., object]:
    """Its last input is the upstream gradient, and the first `leaves` are differentiated."""

    def run(*tensors: Tensor) -> object:
        own = [tensor.detach().requires_grad_() for tensor in tensors[:leaves]]
        result = forward(*own, *tensors[leaves:-1])
        return result, torch.autograd.grad(result, own, tensors[-1])

    return run


def loss_with_backward(loss: Callable[..., Tensor]) -> Callable[..., object]:
    """The loss's last input has an entry for each item."""
    ones = functools.cache(lambda like: torch.ones(like.shape, device=like.device))
    return lambda *tensors: with_backward(loss, 1)(*tensors, ones(tensors[-1]))


def normalize(x: Tensor, _gamma: Tensor, _beta: Tensor, dy: Tensor) -> object:
    layer = norm_layer(x.shape[1], x.device)
    y = layer(x)
    return y, torch.autograd.grad(y, [x, *layer.parameters()], dy)


@functools.cache
def norm_layer(channels: int, device: torch.device) -> SyncBatchNorm:
    return SyncBatchNorm(channels, device=device)


def workloads(device: str) -> Iterator[Workload]:
    def first(subject: Iterable[Workload], text: str, module: Callable[..., object]) -> Workload:
        found = next(workload for workload in subject if text in workload.name)
        peers: dict[str, Peer] = {"ndgraph.torch": module}
        if device == "cuda":
            peers["ndgraph.torch, CUDA graph"] = Captured(module)
        return dataclasses.replace(found, peers=peers, target=None)

    joint, rnnt, ctc_loss = TransducerJoint(relu=True), TransducerLoss(), CTCLoss(reduction="none")
    yield tiny_call(device)
    width = 4096 if device == "cuda" else 1024
    yield first(
        primitives.workloads(device), "mask", functools.partial(sequence_mask, maxlen=width, truncate=True)
    )
    yield first(transducer.workloads(device), "joint", joint)
    yield first(transducer.workloads(device), "backward", with_backward(joint, 2))
    yield first(
        transducer.workloads(device), "loss", loss_with_backward(functools.partial(rnnt, blank_idx=0))
    )
    yield first(criss_cross.workloads(device), "forward", criss_cross_attention)
    yield first(criss_cross.workloads(device), "backward", with_backward(criss_cross_attention, 3))
    yield first(batchnorm.workloads(device), "batch norm", normalize)
    # The module takes log-probabilities, and the lengths in the other order.
    module = loss_with_backward(lambda x, labels, lengths, frames: ctc_loss(x, labels, frames, lengths))
    from_log_probs = node(
        "ctc_loss", ["x", "labels", "label_lengths", "input_lengths"], ["losses", "grad"], apply_softmax=False
    )
    for workload in list(ctc.workloads(device))[:2]:
        yield dataclasses.replace(first([workload], "CTC", module), graph=[from_log_probs])
