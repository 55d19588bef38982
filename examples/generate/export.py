"""Exports a language model from Hugging Face to a folder, as model.onnx with a cache, and tokenizer.json.

python examples/generate/export.py FOLDER [MODEL]
"""

import sys
from pathlib import Path
from typing import Any

import torch
import transformers


class WithCache(torch.nn.Module):
    """Takes and gives the keys and values of each layer as plain tensors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, tokens: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(tokens, attention_mask=mask, past_key_values=cache, use_cache=True).logits
        layers: list[Any] = cache.layers
        return logits, *(part for layer in layers for part in [layer.keys, layer.values])


def export(folder: Path, name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = model.config
    parts = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ["key", "value"]]
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    past = {f"past_key_values.{part}": torch.zeros(2, config.num_key_value_heads, 5, width) for part in parts}
    example = {"input_ids": torch.ones(2, 3).long(), "attention_mask": torch.ones(2, 8).long(), **past}
    axes = {"input_ids": {0: "batch", 1: "length"}, "attention_mask": {0: "batch", 1: "total"}}
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    torch.onnx.export(
        WithCache(model).eval(),
        tuple(example.values()),
        folder / "model.onnx",
        input_names=list(example),
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_axes=axes | {name: {0: "batch", 2: "past"} for name in past},
        dynamo=False,
    )


if __name__ == "__main__":
    export(Path(sys.argv[1]), *sys.argv[2:])
