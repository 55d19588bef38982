"""One rank under torchrun: `training_rank.py DEVICE FOLDER` trains model.json on its half of each batch of 8."""

import sys
from pathlib import Path

import ndgraph
import ndgraph.torch
import numpy as np
import torch.distributed as dist

device, folder = sys.argv[1], Path(sys.argv[2])
dist.init_process_group("gloo")
with ndgraph.torch.join(timeout=20):
    graph, examples = ndgraph.Graph.load(folder / "model.json"), np.load(folder / "examples.npz")
    graph.add_loss("cross_entropy", "logits", "labels")
    trainer = ndgraph.Trainer(graph, "adamw", lr=0.05, clip_norm=0.5, device=device, data_parallel=True)
    starts = range(4 * dist.get_rank(), len(examples["x"]), 8)
    trainer.fit({name: array[start : start + 4] for name, array in examples.items()} for start in starts)
    # The ranks hold the same weights, so the last one's serve.
    if dist.get_rank() == 1:
        trainer.model().save(folder / "trained.json")
dist.destroy_process_group()
