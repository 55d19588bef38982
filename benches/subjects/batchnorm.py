"""Batch normalisation in training, forward and backward."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from workload import Workload, node, peers_with_gradients


def normalize(x: torch.Tensor, gamma: torch.Tensor, beta: torch.Tensor) -> torch.Tensor:
    return F.batch_norm(x, None, None, gamma, beta, training=True)


def training(device: str, dtype: torch.dtype, shape: list[int], target: float) -> Workload:
    def inputs() -> dict[str, torch.Tensor]:
        return {
            "x": torch.randn(shape, dtype=dtype, device=device),
            "gamma": torch.randn(shape[1], device=device),
            "beta": torch.randn(shape[1], device=device),
            "dy": torch.randn(shape, dtype=dtype, device=device),
        }

    forward = node("batchnorm_training", ["x", "gamma", "beta"], ["y", "mean", "variance"])
    saved = ["x", "gamma", "beta", "dy", "mean", "variance"]
    return Workload(
        f"Batch norm + gradients, {str(dtype).removeprefix('torch.')} {'×'.join(map(str, shape))}",
        [forward, node("batchnorm_training_bp", saved, ["dx", "dgamma", "dbeta"])],
        inputs,
        peers_with_gradients(normalize, 3),
        target,
    )


def workloads(device: str) -> Iterator[Workload]:
    if device == "cuda":
        yield training(device, torch.float32, [64, 256, 56, 56], 1.25)
        yield training(device, torch.float16, [8, 96, 193, 193], 1.1)
        yield training(device, torch.float32, [32768, 1000], 1.1)
    else:
        yield training(device, torch.float32, [16, 64, 56, 56], 1)
        yield training(device, torch.float32, [4096, 500], 1)
