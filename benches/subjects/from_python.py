"""The PyTorch modules, beside their own kernels in a graph.

The `ndgraph` column is the graph, run by the command, and a module should take at most 100 µs more. `CTCLoss` is
compared with PyTorch's and cuDNN's losses instead. It needs the Python package.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator

import torch
from ndgraph.torch import (
    CTCLoss,
    SyncBatchNorm,
    TransducerJoint,
    TransducerLoss,
    criss_cross_attention,
)
from subjects import batchnorm, criss_cross, ctc, transducer
from workload import Captured, Peer, Uncaptured, Workload, with_gradients

Tensor = torch.Tensor


def loss_with_backward(loss: Callable[..., Tensor]) -> Callable[..., object]:
    """The loss's last input has an entry for each item."""
    ones = functools.cache(lambda like: torch.ones(like.shape, device=like.device))
    return lambda *tensors: with_gradients(loss, 1)(*tensors, ones(tensors[-1]))


def normalize(x: Tensor, _gamma: Tensor, _beta: Tensor, dy: Tensor) -> object:
    layer, x = norm_layer(x.shape[1], x.device), x.detach().requires_grad_()
    y = layer(x)
    return y, torch.autograd.grad(y, [x, *layer.parameters()], dy)


@functools.cache
def norm_layer(channels: int, device: torch.device) -> SyncBatchNorm:
    return SyncBatchNorm(channels, device=device)


def ctc_module(kernels: Workload, from_logits: bool, target: float) -> Workload:
    """Here the `ndgraph` column is the module. It is eager, so no peer is captured either."""
    loss = CTCLoss(reduction="none", from_logits=from_logits)

    def module(x: Tensor, labels: Tensor, lengths: Tensor, frames: Tensor) -> Tensor:
        return loss(x if from_logits else x.log_softmax(-1), labels, frames, lengths)

    form = "CTCLoss(from_logits=True)" if from_logits else "log_softmax + CTCLoss"
    return dataclasses.replace(
        kernels,
        name=kernels.name.replace("CTC loss", f"Eager {form}"),
        ours=Uncaptured(loss_with_backward(module)),
        peers={name: Uncaptured(peer) for name, peer in kernels.peers.items() if callable(peer)},
        target=target,
        is_checked=False,
    )


def workloads(device: str) -> Iterator[Workload]:
    def first(subject: Iterable[Workload], text: str, module: Callable[..., object]) -> Workload:
        found = next(workload for workload in subject if text in workload.name)
        peers: dict[str, Peer] = {"ndgraph.torch": module}
        if device == "cuda":
            peers["ndgraph.torch + graph"] = Captured(module)
        return dataclasses.replace(found, peers=peers, target=None, is_checked=False)

    joint, rnnt = TransducerJoint(relu=True), TransducerLoss()
    yield first(transducer.workloads(device), "gradients", with_gradients(joint, 2))
    yield first(
        transducer.workloads(device), "loss", loss_with_backward(functools.partial(rnnt, blank_idx=0))
    )
    yield first(criss_cross.workloads(device), "gradients", with_gradients(criss_cross_attention, 3))
    yield first(batchnorm.workloads(device), "Batch norm", normalize)
    sizes = [((500, 64, 32, 100), 2.5), ((250, 64, 5000, 50), 2)]
    for size, target in sizes if device == "cuda" else [((200, 16, 32, 40), 2)]:
        for from_logits in [False, True]:
            yield ctc_module(ctc.loss(device, *size), from_logits, target)
