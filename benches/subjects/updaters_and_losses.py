"""An updater's step against PyTorch's optimiser, and ND4J's losses against PyTorch's."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from workload import Workload, node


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
        {"torch eager": pytorch},
        target=0.5,
    )


def loss(device: str, size: int, op: str, peer: Callable[[torch.Tensor, torch.Tensor], object]) -> Workload:
    shapes = {"x": [size // 1024, 1024], "weights": [], "labels": [size // 1024, 1024]}
    return Workload(
        f"{op}, float32 {size // 1024}×1024",
        [node(op, list(shapes), ["loss"])],
        lambda: {name: torch.rand(shape, device=device) for name, shape in shapes.items()},
        {"torch eager": lambda x, _, labels: peer(x, labels)},
        target=0.5,
    )


def workloads(device: str) -> Iterator[Workload]:
    size = 1 << (26 if device == "cuda" else 22)
    yield step(device, size, "ada_grad_updater", 1, torch.optim.Adagrad)
    yield step(device, size, "ams_grad_updater", 3, lambda weights: torch.optim.Adam(weights, amsgrad=True))
    yield loss(device, size, "log_poisson_loss", F.poisson_nll_loss)
    yield loss(
        device, size, "cosine_distance_loss", lambda x, labels: (1 - torch.linalg.vecdot(x, labels)).mean()
    )
