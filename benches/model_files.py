"""The models of the benchmarks, and their ONNX files, which are kept in the folder that NDGRAPH_MODELS names.

The weights are random, so nothing is downloaded, and a file is the export of the very module that PyTorch runs.
"""

import fcntl
import functools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from workload import Captured, Peer, Program, compiled

BENCHES = Path(__file__).resolve().parent
sys.path.append(str(BENCHES.parent / "tests/models"))

import architectures
import exports
import zoo

Size = tuple[int, ...]

ONNX_RUNTIME = {"ONNX Runtime": Program([sys.executable, str(BENCHES / "onnxruntime_bench.py")])}
LLAMA: dict[str, Any] = {
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 32_000,
    "head_dim": 64,
}


def kept_file(name: str, write: Callable[[Path], None]) -> Path:
    """Of the workers that need a file, one makes it while the others wait."""
    folder = Path(os.environ.get("NDGRAPH_MODELS") or BENCHES.parent / "target/models")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return zoo.kept_file(folder / name, write)


def float32_file(name: str) -> Path:
    """One of the models that the tests check."""
    return kept_file(f"{name}-random", lambda path: exports.ALL_MODELS[name].write(path, True))


def in_halves(feeds: zoo.Feeds) -> zoo.Feeds:
    return {name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in feeds.items()}


def on_device(feeds: zoo.Feeds, device: str) -> dict[str, torch.Tensor]:
    """Images are channels-last, in which PyTorch is faster."""
    tensors = {name: torch.from_numpy(array).to(device) for name, array in feeds.items()}
    return {
        name: tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor
        for name, tensor in tensors.items()
    }


def module_peers(build: Callable[[], Any]) -> dict[str, Peer]:
    """A module as it is and compiled, each with a CUDA graph too."""
    module = functools.cache(lambda: build().cuda().to(memory_format=torch.channels_last))
    compiled_module = functools.cache(lambda: compiled(module()))
    forms = {
        "eager": torch.no_grad()(lambda *tensors: module()(*tensors)),
        "torch.compile": torch.no_grad()(lambda *tensors: compiled_module()(*tensors)),
    }
    # Transformers looks at a mask on the host, unless it is being captured.
    return {**forms, **{f"{name} + graph": Captured(form) for name, form in forms.items()}}


def for_export(module: Any) -> Any:
    """On the CPU, with matrices that are dense once the exporter has transposed them. It writes others an element at a time."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.data = layer.weight.data.T.contiguous().T
    return module.cpu()


@dataclass(frozen=True)
class HalfModel:
    name: str
    build: Callable[[], Any]
    feeds: Callable[..., zoo.Feeds]
    # The arguments of `feeds` to export with.
    example: Size
    free_axes: dict[int, str] = field(default_factory=lambda: {1: "length"})
    # The legacy exporter writes a float32 mask into a float16 transformer, which is not valid ONNX.
    legacy_exporter: bool = False

    def module(self) -> Any:
        torch.manual_seed(0)
        module = self.build().requires_grad_(False)
        # An exporter leaves out a bias of zeros, which a trained model would not have.
        for parameter in module.parameters():
            if parameter.ndim == 1 and not parameter.any():
                parameter.normal_(std=0.02)
        return module.half()

    def file(self) -> Path:
        def write(path: Path) -> None:
            example = in_halves(self.feeds(*self.example))
            axes = {name: {0: "batch", **self.free_axes} for name in example}
            zoo.export(for_export(self.module()), example, axes, path, self.legacy_exporter)

        return kept_file(f"{self.name}-random-f16", write)


def vit() -> Any:
    return zoo.first_output(architectures.tiny("ViTForImageClassification", num_labels=1000))


def efficientnet() -> Any:
    import torchvision

    model = torchvision.models.efficientnet_b0(norm_layer=functools.partial(torch.nn.BatchNorm2d, momentum=1))
    # Without statistics that fit its weights, the activations die away.
    with torch.no_grad():
        model(torch.randn(4, 3, 224, 224))
    return model.eval()


def whisper_encoder() -> Any:
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    config = WhisperConfig(d_model=768, encoder_layers=12, encoder_attention_heads=12, encoder_ffn_dim=3072)
    return zoo.first_output(WhisperEncoder(config))


def llama() -> Any:
    """A GPU draws its billion weights far sooner."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.manual_seed(0)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(LlamaConfig(**LLAMA), dtype=torch.float16)
    return model.eval().requires_grad_(False)


def spectrograms(batch: int) -> zoo.Feeds:
    return {"features": exports.normal(batch, 80, 3000)}


def token_ids(batch: int, length: int) -> zoo.Feeds:
    return {"input_ids": zoo.tokens(batch, length)["input_ids"]}


PICTURE = {2: "height", 3: "width"}
RESNET50 = HalfModel("resnet50", zoo.random_resnet50, zoo.images, (2, 32, 32), PICTURE, legacy_exporter=True)
BERT = HalfModel("bert-base", zoo.random_bert, zoo.tokens, (2, 8))
WAV2VEC2 = HalfModel("wav2vec2-base", functools.partial(zoo.wav2vec2, True), zoo.audio, (2, 800))
VIT = HalfModel("vit-base", vit, zoo.images, (2, 224, 224), {})
EFFICIENTNET = HalfModel("efficientnet-b0", efficientnet, zoo.images, (2, 224, 224), {})
WHISPER = HalfModel("whisper-small-encoder", whisper_encoder, spectrograms, (2,), {})
LLAMA_ON_A_PROMPT = HalfModel("llama", lambda: zoo.first_output(llama(), use_cache=False), token_ids, (2, 8))


def cached_file(name: str, build: Callable[[], Any], cache: Size, dtype: type[np.floating[Any]]) -> Path:
    """A language model that takes its past keys and values. `cache` is their layers, heads and width."""

    def write(path: Path) -> None:
        export = exports.with_cache(
            lambda _: architectures.wrapped(for_export(build()), architectures.continue_text), *cache
        )
        if dtype == np.float16:
            export = replace(export, feeds=lambda *size, feeds=export.feeds: in_halves(feeds(*size)))
        export.write(path, True, legacy=False)

    return kept_file(name, write)
