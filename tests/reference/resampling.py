"""Resizing and sampling, from PyTorch and from ONNX's reference evaluator."""

import numpy as np
import torch
import torch.nn.functional as F
import torchvision.ops
from cases import Cases
from onnx import helper
from onnx.reference import ReferenceEvaluator

rng = np.random.default_rng(0)


def tensor(*shape):
    """Multiples of 1/8, which keep the file small."""
    return torch.from_numpy((rng.integers(-16, 17, shape) / 8).astype(np.float32))


def onnx_resize(x, sizes=None, scales=None, roi=None, **attributes):
    feeds = {"x": np.asarray(x), "roi": roi, "scales": scales, "sizes": sizes}
    names = [name if value is not None else "" for name, value in feeds.items()]
    node = helper.make_node("Resize", names, ["y"], **attributes)
    return ReferenceEvaluator(node).run(None, {name: feeds[name] for name in names if name})[0]


def resizing():
    x, spatial = tensor(1, 2, 5, 4), {"axes": [2, 3]}
    for size in [[7, 9], [3, 2], [2, 6]]:
        for mode, theirs in [("linear", "bilinear"), ("cubic", "bicubic")]:
            for coordinates in ["half_pixel", "align_corners"]:
                y = F.interpolate(x, size, mode=theirs, align_corners=coordinates == "align_corners")
                cases.add("resize", [x], [y], sizes=size, mode=mode, coordinates=coordinates, **spatial)
        y = F.interpolate(x, size, mode="bilinear", antialias=True)
        cases.add(
            "resize", [x], [y], sizes=size, mode="linear", antialias=True, exclude_outside=True, **spatial
        )
    for dtype in [np.float32, np.int64]:
        line = np.arange(10, dtype=dtype)
        for scale in [0.7, 1.1, 3.0]:
            y = F.interpolate(torch.arange(10.0)[None, None], scale_factor=scale)[0, 0].numpy().astype(dtype)
            cases.add(
                "resize", [line, None, np.float32([scale])], [y], coordinates="asymmetric", rounding="floor"
            )
        sizes, roi = np.int64([6]), np.float32([0.25, 1.25])
        crop = "tf_crop_and_resize"
        y = onnx_resize(line, sizes, None, roi, coordinate_transformation_mode=crop, extrapolation_value=-7.0)
        cases.add("resize", [line, sizes, None, roi], [y], coordinates=crop, fill=-7)
    # An infinity spreads only to the outputs that weigh it.
    args = {"mode": "linear", "coordinates": "align_corners", "sizes": [5]}
    cases.add("resize", [np.float32([1, 2, np.inf])], [np.float32([1, 1.5, 2, np.inf, np.inf])], **args)
    pixels = np.uint8([0, 255, 255, 3])
    y = onnx_resize(pixels, np.int64([7]), mode="cubic")
    cases.add("resize", [pixels], [y], sizes=[7], mode="cubic")


def images():
    x, size = tensor(2, 2, 3, 5), [5, 3]
    nhwc = x.movedim(1, -1)

    def add(op, y, **args):
        cases.add(op, [nhwc], [torch.as_tensor(y).movedim(1, -1)], size=size, **args)

    def from_onnx(coordinates, **attributes):
        return onnx_resize(
            x, np.int64([2, 2, *size]), coordinate_transformation_mode=coordinates, **attributes
        )

    add("resize_bilinear", from_onnx("asymmetric", mode="linear"))
    add("resize_bilinear", F.interpolate(x, size, mode="bilinear"), half_pixel_centers=True)
    add("resize_bilinear", F.interpolate(x, size, mode="bilinear", align_corners=True), align_corners=True)
    add("resize_nearest_neighbor", F.interpolate(x, size))
    add("resize_nearest_neighbor", F.interpolate(x, size, mode="nearest-exact"), half_pixel_centers=True)
    y = from_onnx("align_corners", nearest_mode="round_prefer_ceil")
    add("resize_nearest_neighbor", y, align_corners=True)
    hwc = np.int32([[[0], [3]]])
    cases.add("resize_bilinear", [hwc, np.int32([1, 4])], [np.float32([[[0], [1.5], [3], [3]]])])

    cases.add("upsampling2d", [x], [F.interpolate(x, scale_factor=(2, 3))], factors=[2, 3], layout="NCHW")
    cases.add_bp("upsampling2d_bp", lambda x: F.interpolate(x, scale_factor=(2, 3)), [x], layout="NCHW")

    def upsample(x):
        return F.interpolate(x.movedim(-1, 1), scale_factor=(3, 1, 2)).movedim(1, -1)

    x = tensor(1, 2, 2, 3, 2)
    cases.add("upsampling3d", [x], [upsample(x)], factors=[3, 1, 2])
    cases.add_bp("upsampling3d_bp", upsample, [x])


def sampling():
    x, grid = tensor(2, 2, 3, 4), tensor(2, 2, 3, 2) * 1.375 + 1 / 256
    for mode, theirs in [("nearest", "nearest"), ("linear", "bilinear"), ("cubic", "bicubic")]:
        for padding_mode in ["zeros", "border", "reflection"]:
            for align_corners in [False, True]:
                args = {"padding_mode": padding_mode, "align_corners": align_corners}
                cases.add(
                    "grid_sample", [x, grid], [F.grid_sample(x, grid, theirs, **args)], 4, mode=mode, **args
                )
    x, grid = tensor(1, 2, 3, 2, 4), tensor(1, 2, 2, 2, 3) / 2
    cases.add("grid_sample", [x, grid], [F.grid_sample(x, grid, align_corners=False)])
    for theta, size in [(tensor(2, 2, 3), [2, 1, 3, 4]), (tensor(1, 3, 4), [1, 1, 2, 3, 2])]:
        for align_corners in [False, True]:
            y = F.affine_grid(theta, size, align_corners)
            cases.add("affine_grid", [theta], [y], size=size, align_corners=align_corners)

    x, images = tensor(2, 2, 5, 6), torch.tensor([1, 0, 1])
    boxes = torch.tensor([[0.5, 1, 11, 8.5], [-5, 2, 3, 14], [3, 3, 3.5, 3.25]])
    for samples, aligned in [(0, True), (0, False), (2, True)]:
        y = torchvision.ops.roi_align(
            x, torch.cat([images[:, None], boxes], 1), (2, 3), 0.5, samples, aligned
        )
        cases.add(
            "roi_align", [x, boxes, images], [y], size=[2, 3], scale=0.5, samples=samples, aligned=aligned
        )
    node = helper.make_node("RoiAlign", ["x", "b", "i"], ["y"], mode="max", output_height=2, output_width=2)
    y = ReferenceEvaluator(node).run(None, {"x": x.numpy(), "b": boxes.numpy(), "i": images.numpy()})[0]
    cases.add("roi_align", [x, boxes, images], [y], size=2, mode="max")
    y = torchvision.ops.roi_pool(x, torch.cat([images[:, None], boxes], 1), (2, 3), 0.5)
    cases.add("roi_pool", [x, boxes, images], [y], size=[2, 3], scale=0.5)


with Cases("resampling") as cases:
    resizing()
    images()
    sampling()
