"""The transducer joint and loss."""

from collections.abc import Iterator

import torch
from workload import Workload, node, peers_with_gradients, torch_peers

Tensor = torch.Tensor


def joint(f: Tensor, g: Tensor, f_len: Tensor, g_len: Tensor) -> Tensor:
    frames = torch.arange(f.shape[1], device=f.device) < f_len[:, None]
    steps = torch.arange(g.shape[1], device=g.device) < g_len[:, None]
    valid = frames[:, :, None, None] & steps[:, None, :, None]
    return torch.where(valid, (f[:, :, None] + g[:, None]).relu(), -1)


def joint_workloads(device: str, dtype: torch.dtype, shape: list[int]) -> Iterator[Workload]:
    batch, frames, steps, width = shape
    size = f"{str(dtype).removeprefix('torch.')} B{batch} T{frames} U{steps} H{width}"

    def inputs() -> dict[str, Tensor]:
        return {
            "f": torch.randn(batch, frames, width, dtype=dtype, device=device),
            "g": torch.randn(batch, steps, width, dtype=dtype, device=device),
            "f_len": torch.randint(frames // 2, frames + 1, [batch], device=device),
            "g_len": torch.randint(steps // 2, steps + 1, [batch], device=device),
        }

    names = ["f", "g", "f_len", "g_len"]
    forward = node("transducer_joint", names, ["h"], relu=True, with_mask=False)
    yield Workload(f"Transducer joint + ReLU, {size}", [forward], inputs, torch_peers(joint), target=1)
    yield Workload(
        f"Transducer joint + ReLU + gradients, {size}",
        [forward, node("transducer_joint_bp", [*names, "dh"], ["df", "dg"], relu=True)],
        lambda: inputs() | {"dh": torch.randn(shape, dtype=dtype, device=device)},
        peers_with_gradients(joint, 2),
        target=2.5 if device == "cuda" else 1,
    )


def torchaudio_loss(x: Tensor, labels: Tensor, f_len: Tensor, y_len: Tensor) -> object:
    # Imported here, so that the other subjects run without it.
    from torchaudio.functional import rnnt_loss

    losses = rnnt_loss(x, labels, f_len, y_len, blank=0, reduction="none")
    return losses, torch.autograd.grad(losses.sum(), x)


def loss_workload(device: str, dtype: torch.dtype, shape: list[int]) -> Workload:
    batch, frames, steps, classes = shape
    return Workload(
        f"Transducer loss + gradient, {str(dtype).removeprefix('torch.')} B{batch} T{frames} U{steps} V{classes}",
        [node("transducer_loss", ["x", "labels", "f_len", "y_len"], ["losses", "grad"])],
        lambda: {
            "x": torch.randn(shape, dtype=dtype, device=device, requires_grad=True),
            "labels": torch.randint(1, classes, [batch, steps - 1], dtype=torch.int32, device=device),
            "f_len": torch.full([batch], frames, dtype=torch.int32, device=device),
            "y_len": torch.full([batch], steps - 1, dtype=torch.int32, device=device),
        },
        {"torchaudio": torchaudio_loss},
        target=8 if device == "cuda" else 2,
    )


def workloads(device: str) -> Iterator[Workload]:
    if device == "cuda":
        yield from joint_workloads(device, torch.float16, [32, 256, 64, 512])
        yield from joint_workloads(device, torch.bfloat16, [6, 500, 110, 640])
        yield loss_workload(device, torch.float32, [32, 256, 64, 512])
        yield loss_workload(device, torch.float16, [6, 500, 110, 1025])
    else:
        yield from joint_workloads(device, torch.float32, [8, 128, 32, 256])
        yield loss_workload(device, torch.float32, [8, 128, 32, 256])
        yield loss_workload(device, torch.float32, [3, 300, 100, 29])
