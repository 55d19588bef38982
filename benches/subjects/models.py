"""Whole models: in float32 against ONNX Runtime on the CPU, and in float16 against PyTorch on CUDA.

The files are kept in the folder that NDGRAPH_MODELS names. On CUDA the weights are random, so nothing is
downloaded, and the graph is the export of the very module that PyTorch runs.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from workload import Captured, Peer, Program, Workload, compiled

BENCHES = Path(__file__).resolve().parents[1]
sys.path.append(str(BENCHES.parent / "tests/models"))

import zoo

Size = tuple[int, ...]

CPU_SIZES: dict[str, Size] = {
    "minilm": (2, 64),
    "resnet18": (1, 224, 224),
    "wav2vec2": (1, 32_000),
    "distilgpt2": (2, 64),
}


@dataclass(frozen=True)
class HalfModel:
    name: str
    build: Callable[[], Any]
    feeds: Callable[..., zoo.Feeds]
    # The arguments of `feeds` to export with, and those to time with their targets.
    example: Size
    targets: dict[Size, float]
    free_axes: dict[int, str] = field(default_factory=lambda: {1: "length"})
    # The legacy exporter writes a float32 mask into a float16 transformer, which is not valid ONNX.
    legacy_exporter: bool = False

    def half_feeds(self, size: Size) -> zoo.Feeds:
        feeds = self.feeds(*size).items()
        return {
            name: array.astype(np.float16) if array.dtype == np.float32 else array for name, array in feeds
        }

    def write(self, path: Path) -> None:
        example = self.half_feeds(self.example)
        axes = {name: {0: "batch", **self.free_axes} for name in example}
        zoo.export(self.build().half(), example, axes, path, self.legacy_exporter)


HALF_MODELS = [
    HalfModel(
        "resnet50",
        zoo.random_resnet50,
        zoo.images,
        (2, 32, 32),
        {(1, 224, 224): 1, (64, 224, 224): 1},
        {2: "height", 3: "width"},
        legacy_exporter=True,
    ),
    HalfModel(
        "bert-base",
        zoo.random_bert,
        zoo.tokens,
        (2, 8),
        {(1, 128): 1.25, (64, 128): 1},
    ),
    HalfModel(
        "wav2vec2-base",
        functools.partial(zoo.wav2vec2, random_weights=True),
        zoo.audio,
        (2, 800),
        {(1, 160_000): 1.25, (16, 160_000): 1.25},
    ),
]


def cpu_workload(name: str, size: Size, folder: Path) -> Workload:
    def inputs() -> dict[str, torch.Tensor]:
        return {key: torch.from_numpy(array) for key, array in zoo.MODELS[name].feeds(*size).items()}

    peers = {"ONNX Runtime": Program([sys.executable, str(BENCHES / "onnxruntime_bench.py")])}
    graph = functools.partial(zoo.model_file, name, folder, random_weights=False)
    return Workload(f"{name}, {'×'.join(map(str, size))}", graph, inputs, peers, 1)


def cuda_workload(model: HalfModel, size: Size, folder: Path) -> Workload:
    def inputs() -> dict[str, torch.Tensor]:
        feeds = model.half_feeds(size).items()
        return {name: in_best_layout(torch.from_numpy(array).cuda()) for name, array in feeds}

    @functools.cache
    def forms() -> dict[str, Callable[..., object]]:
        module = model.build().half().cuda().to(memory_format=torch.channels_last)
        return {"torch eager": module, "torch.compile": compiled(module)}

    def peer(name: str) -> Callable[..., object]:
        return torch.no_grad()(lambda *tensors: forms()[name](*tensors))

    peers: dict[str, Peer] = {name: peer(name) for name in ["torch eager", "torch.compile"]}
    peers |= {f"{name} + CUDA graph": Captured(peer(name)) for name in peers}
    graph = functools.partial(zoo.kept_file, folder / f"{model.name}-random-f16", model.write)
    return Workload(
        f"{model.name}, f16 {'×'.join(map(str, size))}", graph, inputs, peers, model.targets[size]
    )


def in_best_layout(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def workloads(device: str) -> Iterator[Workload]:
    folder = os.environ.get("NDGRAPH_MODELS")
    if not folder:
        print("models: skipped; set NDGRAPH_MODELS to a folder to keep them in", file=sys.stderr)
    elif device == "cpu":
        yield from (cpu_workload(name, size, Path(folder)) for name, size in CPU_SIZES.items())
    else:
        yield from (
            cuda_workload(model, size, Path(folder)) for model in HALF_MODELS for size in model.targets
        )
