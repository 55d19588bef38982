"""The CTC loss and its gradient, from logits."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from workload import Peer, Uncaptured, Workload, node


def pytorch(x: torch.Tensor, labels: torch.Tensor, *lengths: torch.Tensor) -> object:
    label_lengths, input_lengths = lengths
    logits = x.detach().requires_grad_()
    losses = F.ctc_loss(logits.log_softmax(-1), labels, input_lengths, label_lengths, reduction="none")
    return losses, torch.autograd.grad(losses.sum(), logits)


def cudnn() -> dict[str, Peer]:
    """One call that takes the softmax too. Its integers are converted once, to lie on the host or on the GPU."""

    @functools.cache
    def on_gpu(labels: torch.Tensor, *lengths: torch.Tensor) -> list[torch.Tensor]:
        return [integers.flatten().int() for integers in [labels, *reversed(lengths)]]

    @functools.cache
    def on_host(*integers: torch.Tensor) -> list[Any]:
        labels, *lengths = on_gpu(*integers)
        return [labels.cpu(), *(one.tolist() for one in lengths)]

    def peer(convert: Callable[..., Any]) -> Callable[..., object]:
        loss: Any = torch._cudnn_ctc_loss
        return lambda x, *integers: loss(x, *convert(*integers), 0, True, False)

    return {"cuDNN": Uncaptured(peer(on_host)), "cuDNN, lengths on the GPU": peer(on_gpu)}


def loss(device: str, frames: int, batch: int, classes: int, labels: int) -> Workload:
    def inputs() -> dict[str, torch.Tensor]:
        return {
            "x": torch.randn([frames, batch, classes], device=device),
            "labels": torch.randint(1, classes, [batch, labels], device=device),
            "label_lengths": torch.full([batch], labels, device=device),
            "input_lengths": torch.full([batch], frames, device=device),
        }

    return Workload(
        f"CTC loss + gradient, float32 T{frames} B{batch} C{classes} L{labels}",
        [node("ctc_loss", ["x", "labels", "label_lengths", "input_lengths"], ["losses", "grad"])],
        inputs,
        {"eager": pytorch, **(cudnn() if device == "cuda" else {})},
        target=4 if device == "cuda" else 2,
    )


def workloads(device: str) -> Iterator[Workload]:
    if device == "cuda":
        sizes = [(500, 64, 32, 100), (250, 64, 5000, 50), (1500, 16, 29, 250), (400, 48, 1025, 80)]
    else:
        sizes = [(200, 16, 32, 40), (100, 16, 2000, 20)]
    for size in sizes:
        yield loss(device, *size)
