"""Whole models: in float32 against ONNX Runtime on the CPU, and in float16 against PyTorch on CUDA."""

import functools
from collections.abc import Iterator

import model_files as files
from model_files import HalfModel, Size, exports
from workload import Workload


def on_cpu(label: str, name: str, size: Size, target: float) -> Workload:
    return Workload(
        label,
        functools.partial(files.float32_file, name),
        lambda: files.on_device(exports.ALL_MODELS[name].feeds(*size), "cpu"),
        files.ONNX_RUNTIME,
        target,
    )


def in_halves(label: str, model: HalfModel, size: Size, target: float, seconds: float) -> Workload:
    return Workload(
        label,
        model.file,
        lambda: files.on_device(files.in_halves(model.feeds(*size)), "cuda"),
        files.module_peers(model.module),
        target,
        preparation_seconds=seconds,
    )


def workloads(device: str) -> Iterator[Workload]:
    if device == "cpu":
        yield on_cpu("MiniLM-L6, 2×64 tokens", "minilm", (2, 64), 1)
        yield on_cpu("ResNet-18, 1 image", "resnet18", (1, 224, 224), 1)
        yield on_cpu("wav2vec2-base, 2 s", "wav2vec2", (1, 32_000), 1)
        yield on_cpu("distilgpt2, 2×64 tokens", "distilgpt2", (2, 64), 1)
        return
    yield in_halves("Llama, 2,048 tokens", files.LLAMA_ON_A_PROMPT, (1, 2048), 1.1, 120)
    yield in_halves("ViT-base, 64 images", files.VIT, (64, 224, 224), 1.1, 70)
    yield in_halves("EfficientNet-B0, 64 images", files.EFFICIENTNET, (64, 224, 224), 1.1, 130)
    yield in_halves("Whisper-small's encoder, 8×30 s", files.WHISPER, (8,), 1.1, 70)
    yield in_halves("ResNet-50, 1 image", files.RESNET50, (1, 224, 224), 1, 60)
    yield in_halves("ResNet-50, 64 images", files.RESNET50, (64, 224, 224), 1, 60)
    yield in_halves("BERT-base, 1×128 tokens", files.BERT, (1, 128), 1.25, 60)
    yield in_halves("BERT-base, 64×128 tokens", files.BERT, (64, 128), 1, 60)
    yield in_halves("wav2vec2-base, 1×10 s", files.WAV2VEC2, (1, 160_000), 1.25, 80)
    yield in_halves("wav2vec2-base, 16×10 s", files.WAV2VEC2, (16, 160_000), 1.25, 80)
