"""Convolution's gradients and relatives, pooling's gradient and resizing, on channels-last float32 images."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from workload import Workload, node, torch_peers


def nchw(x: torch.Tensor) -> torch.Tensor:
    """A view of an NHWC or OHWI array as PyTorch indexes it, in its channels-last memory format."""
    return x.permute(0, 3, 1, 2)


def channels_last(result: Any) -> object:
    """The other way, for a result or a tuple of them."""
    results = result if isinstance(result, tuple) else [result]
    return [one.permute(0, 2, 3, 1) for one in results if one is not None]


def convolution_gradients(x: torch.Tensor, w: torch.Tensor, dy: torch.Tensor) -> object:
    ones, wanted = [1, 1], [True, True, False]
    return torch.ops.aten.convolution_backward(
        nchw(dy), nchw(x), nchw(w), None, ones, ones, ones, False, [0, 0], 1, wanted
    )


def pooling_gradient(x: torch.Tensor, dy: torch.Tensor) -> object:
    """Like `maxpool2d_bp`, it has to find the maxima first."""
    _, indices = F.max_pool2d(nchw(x), 3, 2, 1, return_indices=True)
    window = [3, 3], [2, 2], [1, 1], [1, 1]
    return torch.ops.aten.max_pool2d_with_indices_backward(nchw(dy), nchw(x), *window, False, indices)


def workloads(device: str) -> Iterator[Workload]:
    batch = 64 if device == "cuda" else 4

    def workload(
        name: str, op: str, peer: Callable[..., object], shapes: dict[str, list[int]], **args: object
    ) -> Workload:
        return Workload(
            f"{name}, {'×'.join(map(str, shapes['x']))}",
            [node(op, list(shapes), ["dx", "dw"] if op == "conv2d_bp" else ["y"], **args)],
            lambda: {name: torch.randn(shape, device=device) for name, shape in shapes.items()},
            torch_peers(lambda *tensors: channels_last(peer(*tensors))),
            target=0.8,
        )

    yield workload(
        "3×3 convolution's gradients",
        "conv2d_bp",
        convolution_gradients,
        {"x": [batch, 28, 28, 128], "w": [128, 3, 3, 128], "dy": [batch, 28, 28, 128]},
        layout="NHWC",
        weight_layout="OHWI",
        padding=1,
    )
    yield workload(
        "4×4 transposed convolution",
        "deconv2d",
        lambda x, w: F.conv_transpose2d(nchw(x), nchw(w), stride=2, padding=1),
        {"x": [batch, 32, 32, 128], "w": [128, 4, 4, 64]},
        layout="NHWC",
        weight_layout="IHWO",
        strides=2,
        padding=1,
    )
    yield workload(
        "3×3 depthwise convolution",
        "conv2d",
        lambda x, w: F.conv2d(nchw(x), nchw(w), padding=1, groups=144),
        {"x": [batch, 56, 56, 144], "w": [144, 3, 3, 1]},
        layout="NHWC",
        weight_layout="OHWI",
        padding=1,
        groups=144,
    )
    yield workload(
        "max pooling's gradient",
        "maxpool2d_bp",
        pooling_gradient,
        {"x": [batch, 112, 112, 64], "dy": [batch, 56, 56, 64]},
        layout="NHWC",
        kernel=3,
        strides=2,
        padding=1,
    )
    yield workload(
        "bilinear resizing to twice the size",
        "resize_bilinear",
        lambda x: F.interpolate(nchw(x), [128, 128], mode="bilinear"),
        {"x": [batch, 64, 64, 64]},
        size=[128, 128],
        half_pixel_centers=True,
    )
