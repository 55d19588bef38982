"""The models whose steps of training are timed, and their ONNX files, which keep dropout and batch norm."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from model_files import architectures, kept_file, zoo


def classifier(**sizes: Any) -> Any:
    """BERT-base with two classes, unless `sizes` say otherwise."""
    return zoo.first_output(architectures.tiny("BertForSequenceClassification", num_labels=2, **sizes))


def minilm() -> Any:
    return classifier(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)


@dataclass(frozen=True)
class Classifier:
    name: str
    build: Callable[[], Any]
    feeds: Callable[..., zoo.Feeds]
    # The arguments of `feeds` to export with.
    example: tuple[int, ...]

    def module(self) -> Any:
        torch.manual_seed(0)
        return self.build().requires_grad_()

    def batch(self, *size: int) -> zoo.Feeds:
        return self.feeds(*size) | {"labels": np.arange(size[0]) % 2}

    def file(self) -> Path:
        def write(path: Path) -> None:
            example = self.feeds(*self.example)
            torch.onnx.export(
                self.module().train(),
                tuple(map(torch.from_numpy, example.values())),
                path,
                input_names=list(example),
                output_names=["logits"],
                dynamic_axes={
                    name: {0: "batch", 1: "length"} if x.ndim == 2 else {0: "batch"}
                    for name, x in example.items()
                },
                dynamo=False,
                training=torch.onnx.TrainingMode.TRAINING,
                do_constant_folding=False,
            )

        return kept_file(f"{self.name}-training", write)


BERT = Classifier("bert-base", classifier, zoo.tokens, (2, 8))
MINILM = Classifier("minilm", minilm, zoo.tokens, (2, 8))
RESNET50 = Classifier("resnet50", zoo.random_resnet50, zoo.images, (2, 224, 224))
RESNET18 = Classifier("resnet18", lambda: zoo.resnet18(True), zoo.images, (2, 224, 224))
