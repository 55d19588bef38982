"""Models in float32, against ONNX Runtime on the CPU and eager PyTorch on CUDA.

The files are kept in the folder that NDGRAPH_MODELS names. On CUDA the weights are random.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from workload import Peer, Program, Workload

BENCHES = Path(__file__).resolve().parents[1]
sys.path.append(str(BENCHES.parent / "tests/models"))

import exports
import zoo

Size = tuple[int, ...]

SIZES: dict[str, Size] = {
    "bert-ner": (1, 128),
    "detr": (1, 480, 640),
    "t5-encoder": (2, 128),
    "t5-decoder": (2, 32, 128),
    "distilgpt2-cached": (1, 1, 63),
}
# The subject `models` has these on the CPU.
CUDA_ONLY: dict[str, tuple[Callable[[], Any], list[Size]]] = {
    "minilm": (zoo.random_minilm, [(2, 64), (64, 128)]),
    "resnet18": (functools.partial(zoo.resnet18, random_weights=True), [(1, 224, 224), (64, 224, 224)]),
}


def workload(name: str, size: Size, build: Callable[[], Any], device: str, folder: Path) -> Workload:
    def inputs() -> dict[str, torch.Tensor]:
        feeds = exports.ALL_MODELS[name].feeds(*size)
        return {key: torch.from_numpy(array).to(device) for key, array in feeds.items()}

    module = functools.cache(lambda: build().to(device))
    peers: dict[str, Peer]
    if device == "cpu":
        peers = {"ONNX Runtime": Program([sys.executable, str(BENCHES / "onnxruntime_bench.py")])}
    else:
        peers = {"torch eager": torch.inference_mode()(lambda *tensors: module()(*tensors))}
    graph = functools.partial(zoo.model_file, name, folder, device != "cpu", exports.ALL_MODELS)
    return Workload(
        f"{name}, {'×'.join(map(str, size))}", graph, inputs, peers, 0.9 if device == "cpu" else 1
    )


def workloads(device: str) -> Iterator[Workload]:
    folder = os.environ.get("NDGRAPH_MODELS")
    if not folder:
        print("more_models: skipped; set NDGRAPH_MODELS to a folder to keep them in", file=sys.stderr)
        return
    for name, size in SIZES.items():
        build = functools.partial(exports.EXPORTS[name].build, True)
        yield workload(f"{name}-legacy", size, build, device, Path(folder))
    if device == "cuda":
        for name, (build_random, sizes) in CUDA_ONLY.items():
            yield from (workload(name, size, build_random, device, Path(folder)) for size in sizes)
