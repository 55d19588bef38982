"""Criss-cross attention, against batched matrix products over rows and columns in PyTorch."""

from collections.abc import Callable, Iterator

import torch
from workload import Workload, node, peers_with_gradients, torch_peers


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    height, width = q.shape[2:]
    itself = torch.eye(height, dtype=torch.bool, device=q.device)[:, None, :]
    along_row = torch.einsum("ncyx,ncyj->nyxj", q, k)
    along_column = torch.einsum("ncyx,ncix->nyxi", q, k).masked_fill(itself, -torch.inf)
    row, column = torch.cat([along_row, along_column], -1).softmax(-1).split([width, height], -1)
    return torch.einsum("nyxj,ncyj->ncyx", row, v) + torch.einsum("nyxi,ncix->ncyx", column, v)


def both_ways(device: str, dtype: torch.dtype, size: tuple[int, int, int, int, int]) -> Iterator[Workload]:
    images, channels, values, height, width = size
    label = f"{str(dtype).removeprefix('torch.')} N{images} C{channels} Cv{values} {height}×{width}"
    target = 4 if device == "cuda" and dtype == torch.float16 and height == width else 2

    def inputs(*names: str) -> Callable[[], dict[str, torch.Tensor]]:
        planes = {"q": channels, "k": channels, "v": values, "dout": values}
        return lambda: {
            name: torch.randn(images, planes[name], height, width, dtype=dtype, device=device)
            for name in names
        }

    forward = node("criss_cross_attention", ["q", "k", "v"], ["out"])
    backward = node("criss_cross_attention_bp", ["q", "k", "v", "dout"], ["dq", "dk", "dv"])
    yield Workload(
        f"Criss-cross attention, {label}", [forward], inputs("q", "k", "v"), torch_peers(attention), target
    )
    yield Workload(
        f"Criss-cross attention + gradients, {label}",
        [forward, backward],
        inputs("q", "k", "v", "dout"),
        peers_with_gradients(attention, 3),
        target,
    )


def workloads(device: str) -> Iterator[Workload]:
    if device == "cuda":
        yield from both_ways(device, torch.float16, (8, 64, 512, 97, 97))
        yield from both_ways(device, torch.float32, (8, 64, 512, 97, 97))
        yield from both_ways(device, torch.float16, (4, 32, 256, 64, 160))
    else:
        yield from both_ways(device, torch.float32, (1, 64, 512, 97, 97))
