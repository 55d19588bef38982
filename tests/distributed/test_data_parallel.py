"""Data-parallel training, against PyTorch in one process with twice the batch."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose
from test_ranks import BINARY, DEVICE, HERE, start

pytestmark = pytest.mark.skipif(not BINARY, reason="NDGRAPH_BINARY is not set")


@pytest.mark.parametrize("engine", ["mpi", "torch"])
def test_two_ranks_match_one_with_twice_the_batch(engine, tmp_path):
    torch.manual_seed(0)
    x, labels = torch.randn(32, 3, dtype=torch.float64), torch.randint(4, [32])
    shapes = {"w": (3, 4), "mean": (4,), "variance": (4,), "gamma": (4,), "beta": (4,)}
    stored = {name: torch.rand(shape, dtype=torch.float64) for name, shape in shapes.items()}
    graph = {
        "ndgraph": 2,
        "inputs": {"x": {"dtype": "float64", "shape": ["batch", 3]}},
        "constants": {
            name: {"dtype": "float64", "shape": shapes[name], "data": array.flatten().tolist()}
            for name, array in stored.items()
        },
        "nodes": [
            {"op": "matmul", "inputs": ["x", "w"], "outputs": ["h"]},
            {"op": "batchnorm", "inputs": ["h", "mean", "variance", "gamma", "beta"], "outputs": ["logits"]},
        ],
        "outputs": ["logits"],
    }
    (tmp_path / "model.json").write_text(json.dumps(graph))
    np.savez(tmp_path / "examples.npz", x=x, labels=labels)
    if engine == "mpi":
        words = [
            "train",
            tmp_path / "model.json",
            "-i",
            tmp_path / "examples.npz",
            "-o",
            tmp_path / "trained.json",
        ]
        words += ["--loss", "cross_entropy", "--target", "labels", "--batch-size", 4, "--no-shuffle"]
        words += ["--arg", "lr=0.05", "--arg", "clip_norm=0.5"]
    else:
        words = [HERE / "training_rank.py", DEVICE, tmp_path]
    finished = start(engine, 2, words)
    assert finished.returncode == 0 and finished.stderr.count("step 1") == 1, finished.stderr

    w, mean, variance, gamma, beta = stored.values()
    weights = [weight.requires_grad_() for weight in (w, gamma, beta)]
    optimizer = torch.optim.AdamW(weights, lr=0.05)
    for rows, wanted in zip(x.split(8), labels.split(8), strict=True):
        optimizer.zero_grad()
        F.cross_entropy(F.batch_norm(rows @ w, mean, variance, gamma, beta, training=True), wanted).backward()
        torch.nn.utils.clip_grad_norm_(weights, 0.5)
        optimizer.step()
    trained = json.loads((tmp_path / "trained.json").read_text())["constants"]
    for name, expected in stored.items():
        assert_allclose(
            np.ravel(trained[name]["data"]), expected.detach().flatten(), atol=1e-10, err_msg=name
        )
