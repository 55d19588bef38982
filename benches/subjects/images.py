"""Colours, resizing, crops and patches of channels-last images."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
import torchvision.ops
import torchvision.transforms.v2.functional as V
from workload import Workload, node, torch_peers


def of_images(
    device: str, shape: list[int], op: str, peer: Callable[[torch.Tensor], torch.Tensor], **args: object
) -> Workload:
    """`peer` is given a channels-first view of the same memory."""
    return Workload(
        f"{op} {args.get('method', '')}".strip() + f", float32 {'×'.join(map(str, shape))}",
        [node(op, ["x"], ["y"], **args)],
        lambda: {"x": torch.rand(shape, device=device)},
        torch_peers(lambda x: peer(x.movedim(-1, 1)).movedim(1, -1)),
        target=0.5,
        # PyTorch's functions of these names do as much work, by other definitions.
        is_checked=op in ("rgb_to_grayscale", "adjust_hue"),
    )


def crops(device: str, count: int) -> Workload:
    def inputs() -> dict[str, torch.Tensor]:
        starts = torch.rand(count, 2, device=device) / 2
        boxes, indices = torch.cat([starts, starts + 0.4], 1), torch.arange(count, device=device) % 4
        return {"x": torch.rand(4, 64, 64, 256, device=device), "boxes": boxes, "indices": indices}

    def roi_align(x: torch.Tensor, boxes: torch.Tensor, indices: torch.Tensor) -> object:
        regions = torch.cat([indices[:, None], boxes], 1)
        return torchvision.ops.roi_align(x.movedim(-1, 1), regions, 14, 63, 1, aligned=True)

    return Workload(
        f"crop_and_resize, float32 {count} boxes of 14×14×256",
        [node("crop_and_resize", ["x", "boxes", "indices"], ["y"], size=[14, 14])],
        inputs,
        {"torchvision": roi_align},
        target=0.5,
        is_checked=False,
    )


def workloads(device: str) -> Iterator[Workload]:
    shape = [64 if device == "cuda" else 4, 512, 512, 3]
    yield of_images(device, shape, "rgb_to_grayscale", V.rgb_to_grayscale)
    yield of_images(device, shape, "adjust_hue", lambda x: V.adjust_hue(x, 0.2), delta=0.2)
    small = [224, 224]
    yield of_images(
        device,
        shape,
        "image_resize",
        lambda x: F.interpolate(x, small, mode="bicubic", antialias=True),
        size=small,
        method="bicubic",
        antialias=True,
    )
    yield of_images(device, shape, "extract_image_patches", lambda x: F.unfold(x, 3), kernel=3)
    yield crops(device, 2048 if device == "cuda" else 128)
