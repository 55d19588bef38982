"""LSTM and GRU layers, forward alone and with their gradients."""

import functools
from collections.abc import Iterator

import torch
from workload import Workload, node

GATES = {"lstm": 4, "gru": 3}


def layer(device: str, kind: str, steps: int, batch: int, size: int, with_gradients: bool) -> Workload:
    def inputs() -> dict[str, torch.Tensor]:
        columns = GATES[kind] * size
        shapes = {"x": [steps, batch, size], "wx": [size, columns], "wr": [size, columns], "bias": [columns]}
        shapes |= {"dy": [steps, batch, size]} if with_gradients else {}
        return {name: torch.randn(shape, device=device) / size**0.5 for name, shape in shapes.items()}

    modules: list[torch.nn.Module] = []

    def pytorch(x: torch.Tensor, *others: torch.Tensor) -> object:
        """It has weights of its own, in the one buffer that cuDNN wants."""
        if not modules:
            modules.append({"lstm": torch.nn.LSTM, "gru": torch.nn.GRU}[kind](size, size, device=device))
        with torch.set_grad_enabled(with_gradients):
            x = x.detach().requires_grad_(with_gradients)
            y = modules[0](x)[0]
            return torch.autograd.grad(y, [x, *modules[0].parameters()], others[-1]) if with_gradients else y

    names, args = ["x", "wx", "wr", "bias"], {"linear_before_reset": True} if kind == "gru" else {}
    absent = [None] * GATES[kind]
    backward = node(f"{kind}_layer_bp", [*names, *absent, "dy"], [f"d{name}" for name in names], **args)
    return Workload(
        f"{kind.upper()}{' + gradients' * with_gradients}, float32 T{steps} B{batch} H{size}",
        [node(f"{kind}_layer", names, ["y"], **args), *[backward] * with_gradients],
        inputs,
        # It calls cuDNN, or on the CPU oneDNN for an LSTM. torch.compile leaves these layers as they are.
        {"eager": pytorch},
        target=0.8,
        is_checked=False,
    )


def projected(device: str, steps: int, batch: int, size: int) -> Workload:
    width, gates = size // 2, 4 * size
    shapes = {"x": [steps, batch, size], "h0": [batch, width], "c0": [batch, size], "wx": [size, gates]}
    shapes |= {"wh": [width, gates], "peephole": [3 * size], "projection": [size, width], "bias": [gates]}
    module = functools.cache(lambda: torch.nn.LSTM(size, size, proj_size=width, device=device))
    return Workload(
        f"LSTM with a projection, float32 T{steps} B{batch} H{size}",
        [node("lstm", list(shapes), ["h", "c"], use_projection=True)],
        lambda: {name: torch.randn(shape, device=device) / size**0.5 for name, shape in shapes.items()},
        {"eager": torch.no_grad()(lambda x, *_: module()(x))},
        target=0.5,
        is_checked=False,
    )


def workloads(device: str) -> Iterator[Workload]:
    steps, batch, size = (100, 64, 512) if device == "cuda" else (50, 32, 256)
    for kind in GATES:
        yield layer(device, kind, steps, batch, size, with_gradients=True)
    yield layer(device, "lstm", 200, 1, size, with_gradients=False)
    yield projected(device, steps, batch, size)
