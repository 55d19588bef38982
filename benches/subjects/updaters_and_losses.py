"""An updater's step against PyTorch's optimiser, and ND4J's losses against PyTorch's."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from workload import Workload, node, torch_peers


def step(
    device: str, size: int, op: str, states: int, make: Callable[..., torch.optim.Optimizer]
) -> Workload:
    names = [f"state{number}" for number in range(states)]
    optimisers: list[torch.optim.Optimizer] = []

    def pytorch(weights: torch.Tensor, gradient: torch.Tensor, *_: torch.Tensor) -> None:
        """It keeps weights and states of its own, and updates them in place."""
        if not optimisers:
            own = weights.clone()
            own.grad = gradient
            optimisers.append(make([own]))
        optimisers[0].step()

    return Workload(
        f"{op}, float32 {size:,} weights",
        [
            node(op, ["gradient", *names], ["update", *(f"next_{name}" for name in names)]),
            node("subtract", ["weights", "update"], ["next_weights"]),
        ],
        lambda: {name: torch.rand(size, device=device) for name in ["weights", "gradient", *names]},
        {"eager": pytorch},
        target=0.5,
        is_checked=False,
    )


def loss(device: str, size: int, op: str, peer: Callable[[torch.Tensor, torch.Tensor], Any]) -> Workload:
    shapes = {"x": [size // 1024, 1024], "weights": [], "labels": [size // 1024, 1024]}
    return Workload(
        f"{op}, float32 {size // 1024}×1024",
        [node(op, list(shapes), ["loss"])],
        lambda: {name: torch.rand(shape, device=device) for name, shape in shapes.items()},
        torch_peers(lambda x, weight, labels: weight * peer(x, labels)),
        target=0.5,
    )


def workloads(device: str) -> Iterator[Workload]:
    size = 1 << (26 if device == "cuda" else 22)
    adam = functools.partial(torch.optim.Adam, amsgrad=True, fused=True, capturable=device == "cuda")
    yield step(device, size, "ams_grad_updater", 3, adam)
    yield loss(device, size, "log_poisson_loss", F.poisson_nll_loss)
    yield loss(
        device, size, "cosine_distance_loss", lambda x, labels: (1 - torch.linalg.vecdot(x, labels)).mean()
    )
