"""More models in float32, against ONNX Runtime on the CPU and PyTorch on CUDA."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import model_files as files
import torch
from model_files import Size, architectures, exports, zoo
from subjects.models import on_cpu
from workload import Workload


def on_cuda(label: str, name: str, size: Size, build: Callable[[], Any]) -> Workload:
    def seeded() -> Any:
        torch.manual_seed(0)
        return build()

    return Workload(
        f"{label}, float32",
        functools.partial(files.float32_file, name),
        lambda: files.on_device(exports.ALL_MODELS[name].feeds(*size), "cuda"),
        files.module_peers(seeded),
        target=1,
        preparation_seconds=40,
    )


def workloads(device: str) -> Iterator[Workload]:
    if device == "cpu":
        yield on_cpu("BERT-base NER, 128 tokens", "bert-ner-legacy", (1, 128), 0.9)
        yield on_cpu("DETR, 480×640", "detr-legacy", (1, 480, 640), 0.9)
        yield on_cpu("T5-small's encoder, 2×128 tokens", "t5-encoder-legacy", (2, 128), 0.9)
        yield on_cpu("T5-small's decoder, 2×32 tokens", "t5-decoder-legacy", (2, 32, 128), 0.9)
        return
    yield on_cuda("MiniLM-L6, 64×128 tokens", "minilm", (64, 128), zoo.random_minilm)
    yield on_cuda("ResNet-18, 64 images", "resnet18-legacy", (64, 224, 224), lambda: zoo.resnet18(True))
    yield on_cuda(
        "T5-small's encoder, 2×128 tokens",
        "t5-encoder-legacy",
        (2, 128),
        lambda: architectures.t5_encoder(True),
    )
