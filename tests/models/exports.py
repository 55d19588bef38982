"""More kinds of model, which are checked only on request: published ones, and tiny ones with random weights.

Each is exported by both of PyTorch's exporters; the name of the older one's file ends in `-legacy`.
"""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import architectures
import numpy as np
from zoo import MODELS, DynamicAxes, Feeds, Model, images, prompts, tokens

SEQUENCE = {0: "batch", 1: "length"}
PICTURES = {"images": {0: "batch", 2: "height", 3: "width"}}
BATCH_ONLY = {"images": {0: "batch"}}
PROMPTS = {"input_ids": SEQUENCE, "attention_mask": SEQUENCE}


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def words(batch: int, length: int) -> Feeds:
    """Tokens that every vocabulary here has."""
    feeds = prompts(batch, length)
    return feeds | {"input_ids": feeds["input_ids"] % architectures.VOCABULARY}


def typed_words(batch: int, length: int) -> Feeds:
    return tokens(batch, length) | words(batch, length)


def translation(batch: int, length: int, source: int) -> Feeds:
    return {
        "input_ids": words(batch, length)["input_ids"],
        "encoder_hidden_states": normal(batch, source, 512) / 4,
        "encoder_attention_mask": words(batch, source)["attention_mask"],
    }


def speech(batch: int, length: int) -> Feeds:
    return {"features": normal(batch, 16, 60)} | words(batch, length)


def cache_names(prefix: str, layers: int) -> list[str]:
    return [f"{prefix}.{layer}.{part}" for layer in range(layers) for part in ["key", "value"]]


def continuation(layers: int, heads: int, width: int, batch: int, length: int, past: int) -> Feeds:
    names = cache_names("past_key_values", layers)
    cache = dict(zip(names, normal(len(names), batch, heads, past, width), strict=True))
    return words(batch, length) | {"attention_mask": np.ones((batch, past + length), np.int64)} | cache


@dataclass(frozen=True)
class Export:
    # Given whether the weights are random, makes a module that takes the feeds in order.
    build: Callable[[bool], Any]
    feeds: Callable[..., Feeds]
    axes: DynamicAxes
    # The first is the example that is traced, so it has no dynamic extent of 0 or 1.
    sizes: Sequence[tuple[int, ...]]
    outputs: Sequence[str] | None = None

    def write(self, path: Path, random_weights: bool, legacy: bool) -> None:
        import torch

        example = self.feeds(*self.sizes[0])
        by_position = (tuple(self.axes[name] for name in example),)
        dynamic: dict[str, Any] = {"dynamic_axes": self.axes} if legacy else {"dynamic_shapes": by_position}
        torch.manual_seed(0)
        torch.onnx.export(
            self.build(random_weights),
            tuple(map(torch.from_numpy, example.values())),
            path,
            input_names=list(example),
            output_names=self.outputs,
            dynamo=not legacy,
            verbose=False,
            **dynamic,
        )


def with_cache(build: Callable[[bool], Any], layers: int, heads: int, width: int) -> Export:
    """A language model with the inputs and outputs that examples/generate/chat.py expects."""
    axes = {name: {0: "batch", 2: "past"} for name in cache_names("past_key_values", layers)}
    axes |= {"input_ids": SEQUENCE, "attention_mask": {0: "batch", 1: "past + length"}}
    feeds, outputs = partial(continuation, layers, heads, width), ["logits", *cache_names("present", layers)]
    return Export(build, feeds, axes, [(2, 3, 5), (1, 7, 0), (1, 1, 40)], outputs)


SOURCE = {0: "batch", 1: "source"}
SENTENCES = [(2, 9), (1, 1), (1, 70)]
EXPORTS = {
    "bert-ner": Export(
        architectures.bert_ner, typed_words, PROMPTS | {"token_type_ids": SEQUENCE}, SENTENCES
    ),
    "detr": Export(architectures.detr, images, PICTURES, [(2, 96, 128), (1, 211, 300)]),
    "distilgpt2-cached": with_cache(architectures.distilgpt2, layers=6, heads=12, width=64),
    "t5-encoder": Export(architectures.t5_encoder, words, PROMPTS, SENTENCES),
    "t5-decoder": Export(
        architectures.t5_decoder,
        translation,
        {"input_ids": SEQUENCE, "encoder_hidden_states": SOURCE, "encoder_attention_mask": SOURCE},
        [(2, 5, 9), (1, 1, 30), (1, 40, 2)],
    ),
    "tiny-convnext": Export(architectures.convnext, images, PICTURES, [(2, 64, 96), (1, 45, 32)]),
    "tiny-deberta": Export(architectures.deberta, words, PROMPTS, SENTENCES),
    "tiny-llama": with_cache(architectures.llama, layers=2, heads=2, width=8),
    "tiny-mobilenet": Export(architectures.mobilenet, images, PICTURES, [(2, 64, 96), (1, 45, 32)]),
    "tiny-swin": Export(architectures.swin, images, BATCH_ONLY, [(2, 32, 32), (1, 32, 32)]),
    "tiny-unet": Export(architectures.unet, images, PICTURES, [(2, 16, 24), (1, 36, 20)]),
    "tiny-whisper": Export(
        architectures.whisper, speech, {"features": {0: "batch"}} | PROMPTS, [(2, 5), (1, 1)]
    ),
}


def write_quantized(name: str, path: Path, random_weights: bool) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    with tempfile.TemporaryDirectory() as folder:
        EXPORTS[name].write(Path(folder, path.name), random_weights, legacy=True)
        quantize_dynamic(Path(folder, path.name), path, weight_type=QuantType.QUInt8)


MORE_MODELS = {
    name + suffix: Model(partial(export.write, legacy=bool(suffix)), export.feeds, export.sizes)
    for name, export in EXPORTS.items()
    for suffix in ["", "-legacy"]
} | {
    # A value on the edge between two codes may go either way, and all that follows then differs. One of
    # Llama's does at its third size.
    f"{name}-quantized": Model(partial(write_quantized, name), EXPORTS[name].feeds, EXPORTS[name].sizes[:2])
    for name in ["tiny-convnext", "tiny-llama"]
}
ALL_MODELS = MODELS | MORE_MODELS
