"""Attention, against PyTorch's fused kernels."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from workload import Peer, Workload, node, with_gradients

BACKENDS = {"flash attention": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}


def attention(
    device: str,
    name: str,
    queries: list[int],
    keys: list[int],
    causal: bool,
    target: float | None,
    trains: bool = False,
) -> Workload:
    def inputs() -> dict[str, torch.Tensor]:
        dtype = torch.float32 if device == "cpu" else torch.float16
        shapes = {"q": queries, "k": keys, "v": keys} | ({"dy": queries} if trains else {})
        return {name: torch.randn(shape, dtype=dtype, device=device) for name, shape in shapes.items()}

    def pytorch(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=queries[1] != keys[1])

    nodes = [node("attention", ["q", "k", "v"], ["y"], causal=causal)]
    if trains:
        # As `Graph.gradients` writes it. `attention_bp` is not given y, and would compute it again.
        given = ["q", "k", "v", None, "y", "dy"]
        nodes.append(node("attention.gradient", given, ["dq", "dk", "dv"], causal=causal, wrt=[0, 1, 2]))
    peer = with_gradients(pytorch, 3) if trains else pytorch
    peers: dict[str, Peer] = {"eager": peer}
    if device == "cuda":
        peers = {name: sdpa_kernel(backend)(peer) for name, backend in BACKENDS.items()}
    return Workload(name, nodes, inputs, peers, target, ["y", "dq", "dk", "dv"] if trains else None)


def workloads(device: str) -> Iterator[Workload]:
    def of_itself(shape: list[int], causal: bool, target: float | None = None) -> Workload:
        name = f"{'Causal attention' if causal else 'Attention'}, {'×'.join(map(str, shape))}"
        return attention(device, name, shape, shape, causal, target)

    if device == "cuda":
        yield of_itself([4, 16, 4096, 128], False, 1)
        yield of_itself([4, 16, 4096, 128], True, 1)
        yield of_itself([4, 8, 2048, 256], True, 0.95)
        shape = [16, 12, 1024, 64]
        name = "Causal attention + gradients, 16×12×1024×64"
        yield attention(device, name, shape, shape, True, 0.95, trains=True)
        name = "Attention of one query of 32 heads on 8×16384×128 keys"
        yield attention(device, name, [1, 32, 1, 128], [1, 8, 16384, 128], False, 1)
    for causal in [False, True]:
        yield of_itself([16 if device == "cuda" else 1, 12, 512, 64], causal)
