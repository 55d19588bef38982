"""Gather, scatter, top_k and cumsum, at the sizes of a language model."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from workload import Workload, node, torch_peers

VOCABULARY, WIDTH = 50257, 768


def workloads(device: str) -> Iterator[Workload]:
    tokens, rows = (16384, 256) if device == "cuda" else (4096, 32)

    def lookup() -> dict[str, torch.Tensor]:
        # Word frequencies fall as 1 / rank, so many tokens repeat.
        frequencies = 1 / torch.arange(1, VOCABULARY + 1, device=device)
        return {
            "table": torch.randn(VOCABULARY, WIDTH, device=device),
            "ids": frequencies.multinomial(tokens, replacement=True),
        }

    def logits() -> dict[str, torch.Tensor]:
        return {"x": torch.randn(rows, VOCABULARY, device=device)}

    yield Workload(
        f"gather, float32 {tokens} rows of {VOCABULARY}×{WIDTH}",
        [node("gather", ["table", "ids"], ["y"])],
        lookup,
        torch_peers(lambda table, ids: F.embedding(ids, table)),
        target=0.8,
    )
    yield Workload(
        f"scatter_add, float32 {tokens} rows into {VOCABULARY}×{WIDTH}",
        [node("scatter_add", ["table", "ids", "updates"], ["y"])],
        lambda: {**lookup(), "updates": torch.randn(tokens, WIDTH, device=device)},
        torch_peers(lambda table, ids, updates: table.index_add(0, ids, updates)),
        target=0.8,
    )
    yield Workload(
        f"top_k, float32 50 of {rows}×{VOCABULARY}",
        [node("top_k", ["x"], ["values", "indices"], k=50)],
        logits,
        {"eager": lambda x: x.topk(50)},
        target=0.8,
    )
    yield Workload(
        f"cumsum, float32 {rows}×{VOCABULARY}",
        [node("cumsum", ["x"], ["y"], axes=[-1])],
        logits,
        torch_peers(lambda x: x.cumsum(-1)),
        target=0.8,
    )
