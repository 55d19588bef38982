"""Steps of a `Trainer` on exported models. On CUDA they are in bfloat16, from float32 weights."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from model_files import on_device
from trained_models import BERT, MINILM, RESNET18, RESNET50, Classifier
from workload import Captured, Peer, Workload, compiled

RATE = 1e-5


def peers(model: Classifier, device: str, is_whole: bool) -> dict[str, Peer]:
    is_gpu = device == "cuda"

    @functools.cache
    def module() -> Any:
        net = model.module().train(is_whole)
        return net.to(device, memory_format=torch.channels_last) if is_gpu else net

    @functools.cache
    def optimiser() -> torch.optim.Optimizer:
        return torch.optim.AdamW(module().parameters(), lr=RATE, fused=True, capturable=is_gpu)

    def loss(net: Any, *tensors: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=is_gpu, cache_enabled=False):
            return F.cross_entropy(net(*tensors[:-1]), tensors[-1])

    def stepping(function: Callable[..., Any]) -> Callable[..., object]:
        def step(*tensors: torch.Tensor) -> object:
            value = function(module(), *tensors)
            value.backward()
            if is_whole:
                optimiser().step()
            module().zero_grad()
            return value.detach()

        return step

    if not is_gpu:
        return {"eager": stepping(loss)}
    forms = {"eager": stepping(loss), "torch.compile": stepping(compiled(loss))}
    # Transformers looks at a mask on the host, unless it is being captured.
    return {**forms, **{f"{name} + graph": Captured(form) for name, form in forms.items()}}


def step(
    model: Classifier, name: str, size: tuple[int, ...], device: str, is_whole: bool, target: float
) -> Workload:
    """Unless it `is_whole`, dropout is off and statistics are frozen. The peers then update nothing, but ours applies SGD."""
    precision, folder = "bf16" if device == "cuda" else "f32", functools.cache(tempfile.TemporaryDirectory)

    def inputs() -> dict[str, torch.Tensor]:
        tensors = on_device(model.batch(*size), device)
        return tensors if device == "cuda" else {name: x.contiguous() for name, x in tensors.items()}

    def file() -> Path:
        import ndgraph

        graph, path = ndgraph.Graph.load(model.file()), Path(folder().name, "step.json")
        graph.add_loss("cross_entropy", "logits", "labels")
        modes: dict[str, Any] = {"dropout": is_whole, "batch_statistics": is_whole}
        trainer = ndgraph.Trainer(
            graph, "adamw" if is_whole else "sgd", lr=RATE, precision=precision, **modes
        )
        trainer.step_graph().save(path)
        return path

    return Workload(
        f"{name}, {precision}, {'a step of AdamW' if is_whole else 'forward + backward'}",
        file,
        inputs,
        peers(model, device, is_whole),
        target,
        precision=precision,
        is_checked=False,
        preparation_seconds=150 if device == "cuda" else 20,
    )


def workloads(device: str) -> Iterator[Workload]:
    if device == "cpu":
        yield step(MINILM, "MiniLM 8×128", (8, 128), device, True, 1.2)
        yield step(RESNET18, "ResNet-18 B4", (4, 224, 224), device, True, 1.2)
        return
    for is_whole in [False, True]:
        yield step(BERT, "BERT-base 32×512", (32, 512), device, is_whole, 1.1)
        yield step(RESNET50, "ResNet-50 B64", (64, 224, 224), device, is_whole, 1.1 if is_whole else 1.15)
