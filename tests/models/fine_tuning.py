"""Fine-tunes published models beside PyTorch, from the same weights and batches, with dropout off."""

import argparse
import copy
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ndgraph
import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F

TOLERANCE = 1e-3
Batch = dict[str, np.ndarray]


def minilm(random: np.random.Generator, steps: int, _: Path) -> tuple[Any, ...]:
    from huggingface_hub import hf_hub_download
    from transformers import AutoModel

    graph = ndgraph.Graph.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    encoder = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)
    head = torch.tensor(random.normal(0, 0.05, (384, 2)), dtype=torch.float32)
    first_token = ndgraph.ops.gather(graph["last_hidden_state"], 0, axis=1)
    graph.outputs = [graph.call("matmul", first_token, graph.constant(head, "head"), out="logits")]

    def batch() -> Batch:
        """The label says whether the second token is from the upper half of the eight words."""
        words = random.integers(8, size=(4, random.integers(4, 9)))
        mask = np.arange(words.shape[1]) < random.integers(3, words.shape[1] + 1, (4, 1))
        tokens = {"input_ids": 2000 + 50 * words, "attention_mask": mask.astype(np.int64)}
        return tokens | {"token_type_ids": 0 * words, "labels": words[:, 1] // 4}

    def logits(**tokens: torch.Tensor) -> Any:
        return encoder(**tokens).last_hidden_state[:, 0] @ head

    optimizer = torch.optim.AdamW([*encoder.eval().parameters(), head.requires_grad_()], lr=2e-5)
    return graph, {"optimizer": "adamw", "lr": 2e-5}, logits, optimizer, [batch() for _ in range(steps)]


def resnet18(random: np.random.Generator, steps: int, folder: Path) -> tuple[Any, ...]:
    import timm

    net, path = timm.create_model("resnet18.a1_in1k", pretrained=True), folder / "resnet18.onnx"
    with warnings.catch_warnings(action="ignore"):
        names: dict[str, Any] = {
            "input_names": ["x"],
            "output_names": ["logits"],
            "do_constant_folding": False,
        }
        torch.onnx.export(copy.deepcopy(net), (torch.zeros(4, 3, 64, 64),), path, dynamo=False, **names)
    images = random.normal(size=(min(steps, 5), 4, 3, 64, 64)).astype(np.float32)
    batches = [{"x": x, "labels": random.integers(1000, size=4)} for x in images]
    settings = {"lr": 1e-3, "momentum": 0.9}
    optimizer = torch.optim.SGD(net.train().parameters(), lr=settings["lr"], momentum=settings["momentum"])
    return ndgraph.Graph.load(path), {"optimizer": "sgd", **settings}, net, optimizer, batches


def check(prepare: Callable[..., tuple[Any, ...]], steps: int, device: str, folder: Path) -> bool:
    graph, settings, logits, optimizer, batches = prepare(np.random.default_rng(0), steps, folder)
    graph.add_loss("cross_entropy", "logits", "labels")
    trainer = ndgraph.Trainer(graph, device=device, dropout=False, progress=False, **settings)
    ours, theirs = trainer.fit(batches), []
    for batch in batches:
        tensors = {name: torch.tensor(array) for name, array in batch.items()}
        labels = tensors.pop("labels")
        loss = F.cross_entropy(logits(**tensors), labels)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        theirs.append(loss.item())

    model, feeds = trainer.model(), {name: array for name, array in batches[0].items() if name != "labels"}
    model.save(folder / "tuned.onnx")
    [elsewhere] = onnxruntime.InferenceSession(folder / "tuned.onnx").run(None, feeds)
    apart = np.abs(np.subtract(ours, theirs)).max()
    off = np.abs(np.asarray(model.compile().run(feeds)["logits"]) - elsewhere).max()
    print(f"{prepare.__name__}: the loss goes from {ours[0]:.4f} to {ours[-1]:.4f} in {len(ours)} steps,")
    print(f"  within {apart:.1e} of PyTorch's. ONNX Runtime's logits are within {off:.1e} of ours.")
    return bool(apart <= TOLERANCE and off <= TOLERANCE)


def main() -> None:
    models = {"minilm": minilm, "resnet18": resnet18}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=models)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chosen = [prepare for name, prepare in models.items() if options.only in (None, name)]
        passed = [check(prepare, options.steps, options.device, Path(folder)) for prepare in chosen]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
