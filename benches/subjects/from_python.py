"""The PyTorch modules, beside their own kernels in a graph.

The `ndgraph` column is the graph, run by the command, so a module keeps 90% of its speed up to a ratio of 1.11. It needs
the Python package.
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
from workload import Captured, Peer, Workload, node, with_gradients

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


def workloads(device: str) -> Iterator[Workload]:
    def first(subject: Iterable[Workload], text: str, module: Callable[..., object]) -> Workload:
        found = next(workload for workload in subject if text in workload.name)
        peers: dict[str, Peer] = {"ndgraph.torch": module}
        if device == "cuda":
            peers["ndgraph.torch + graph"] = Captured(module)
        return dataclasses.replace(found, peers=peers, target=None, is_checked=False)

    joint, rnnt, ctc_loss = TransducerJoint(relu=True), TransducerLoss(), CTCLoss(reduction="none")
    yield first(transducer.workloads(device), "gradients", with_gradients(joint, 2))
    yield first(
        transducer.workloads(device), "loss", loss_with_backward(functools.partial(rnnt, blank_idx=0))
    )
    yield first(criss_cross.workloads(device), "gradients", with_gradients(criss_cross_attention, 3))
    yield first(batchnorm.workloads(device), "Batch norm", normalize)
    # The module takes log-probabilities, and the lengths in the other order.
    module = loss_with_backward(lambda x, labels, lengths, frames: ctc_loss(x, labels, frames, lengths))
    from_log_probs = node(
        "ctc_loss", ["x", "labels", "label_lengths", "input_lengths"], ["losses", "grad"], apply_softmax=False
    )
    yield dataclasses.replace(first(ctc.workloads(device), "CTC", module), graph=[from_log_probs])
