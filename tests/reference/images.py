"""Colours, crops, patches, drawing and ND4J's resizing ops."""

import colorsys

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
import torchvision.transforms.v2.functional as V
from cases import Cases
from layers import add, random
from PIL import Image, ImageDraw
from scipy import ndimage


def channels_first(function):
    """`function` of NCHW images as one of NHWC images."""
    return lambda x, *others: function(x.movedim(-1, -3), *others).movedim(-3, -1)


def each_pixel(function):
    return lambda x: torch.tensor([function(*pixel) for pixel in x.tolist()], dtype=x.dtype)


def add_colors(cases):
    corners = [[0, 0, 0], [0.5, 0.5, 0.5], [1, 0, 0], [1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 0.2, 0.3]]
    pixels = torch.cat([torch.tensor(corners), torch.rand(13, 3).round(decimals=2)])
    add(cases, "rgb_to_hsv", each_pixel(colorsys.rgb_to_hsv), [pixels])
    add(cases, "rgb_to_hsv", lambda x: each_pixel(colorsys.rgb_to_hsv)(x.T).T, [pixels.T.half()], axis=0)
    add(cases, "hsv_to_rgb", each_pixel(colorsys.hsv_to_rgb), [pixels])

    # Both spaces are luma and two scaled colour differences. YIQ turns those by 33 degrees.
    luma, (red, _, blue) = torch.tensor([0.299, 0.587, 0.114]).double(), torch.eye(3).double()
    u, v = (blue - luma) * 0.492111, (red - luma) * 0.877283
    sin, cos = np.sin(np.radians(33)), np.cos(np.radians(33))
    spaces = {"yuv": ([luma, u, v], 1), "yiq": ([luma, v * cos - u * sin, v * sin + u * cos], 10)}
    for name, (rows, slack) in spaces.items():
        matrix = torch.stack(rows).T.float()
        cases.add(f"rgb_to_{name}", [pixels], [pixels @ matrix], slack)
        cases.add(f"{name}_to_rgb", [pixels @ matrix], [pixels], slack)

    images = pixels.reshape(2, 2, 5, 3)
    add(cases, "rgb_to_grayscale", channels_first(V.rgb_to_grayscale), [images])
    bright = (images * 255).to(torch.uint8)
    cases.add("rgb_to_grs", [bright], [channels_first(V.rgb_to_grayscale)(bright)])
    for delta in (0.3, -0.45):
        add(cases, "adjust_hue", channels_first(lambda x, d=delta: V.adjust_hue(x, d)), [images], delta=delta)
    for factor in (0.5, 3.0, -1.0):

        def saturate(*rgb, factor=factor):
            hue, saturation, value = colorsys.rgb_to_hsv(*rgb)
            return colorsys.hsv_to_rgb(hue, min(max(saturation * factor, 0), 1), value)

        cases.add("adjust_saturation", [pixels, torch.tensor(factor)], [each_pixel(saturate)(pixels)])
    for op, axes in {"adjust_contrast": (0, 1, 2), "adjust_contrast_v2": (1, 2)}.items():
        cases.add(op, [images], [torch.lerp(images.mean(axes, keepdim=True), images, 1.5)], factor=1.5)


def pillow(x, size, method):
    planes = [Image.fromarray(plane.numpy()).resize(size[::-1], method) for plane in x.movedim(-1, 0)]
    return np.stack(planes, -1)


def filtered(x, size, kernel):
    """Widens `kernel` where an axis shrinks, and leaves out what is past the edges."""
    for axis, extent in enumerate(size):
        scale = x.shape[axis] / extent
        distances = (np.arange(x.shape[axis]) + 0.5) - (np.arange(extent)[:, None] + 0.5) * scale
        weights = kernel(np.abs(distances) / max(scale, 1))
        x = np.moveaxis(np.tensordot(weights / weights.sum(1, keepdims=True), x, (1, axis)), 0, axis)
    return x


def mitchell(x, b=1 / 3, c=1 / 3):
    near = np.polyval([12 - 9 * b - 6 * c, -18 + 12 * b + 6 * c, 0, 6 - 2 * b], x)
    far = np.polyval([-b - 6 * c, 6 * b + 30 * c, -12 * b - 48 * c, 8 * b + 24 * c], x)
    return np.where(x < 1, near, far * (x < 2)) / 6


def add_resizing(cases):
    x = random(7, 5, 2)
    methods = {"bilinear": "BILINEAR", "bicubic": "BICUBIC", "lanczos3": "LANCZOS", "nearest": "NEAREST"}
    for method, name in methods.items():
        y = pillow(x, [3, 9], Image.Resampling[name])
        cases.add("image_resize", [x], [y], size=[3, 9], method=method, antialias=True)
    kernels = {
        "lanczos5": lambda x: np.sinc(x) * np.sinc(x / 5) * (x < 5),
        "gaussian": lambda x: np.exp(-0.5 * (x / 0.5) ** 2) * (x < 1.5),
        "mitchell": mitchell,
    }
    for method, kernel in kernels.items():
        # The last two blur even an axis that keeps its extent.
        for size in ([3, 9], [7, 5]):
            y = filtered(x.double().numpy(), size, kernel)
            cases.add("image_resize", [x.double()], [y], size=size, method=method, antialias=True)

    def interpolated(size, mode, **args):
        return channels_first(lambda x: F.interpolate(x[None], size, mode=mode, **args)[0])

    add(
        cases, "image_resize", interpolated([3, 3], "bilinear"), [x], size=[3, 99], preserve_aspect_ratio=True
    )
    # At these sizes every position is a multiple of 1/1024.
    cubic = interpolated([13, 9], "bicubic", align_corners=True)
    add(cases, "resize_bicubic", cubic, [x], size=[13, 9], align_corners=True)
    add(cases, "resize_images", cubic, [x], size=[13, 9], method="bicubic", align_corners=True)
    y = pillow(x, [14, 10], Image.Resampling.BICUBIC)
    cases.add("resize_bicubic", [x], [y], size=[14, 10], half_pixel_centers=True)
    cases.add("image_resize", [x.double(), torch.tensor([14, 10])], [y], iArgs=[2])
    cases.add(
        "resize_images",
        [x, torch.tensor([3, 9]), torch.tensor(1)],
        [interpolated([3, 9], "nearest")(x)],
        iArgs=[],
    )

    whole = (x * 40).int()
    fine = whole.float().repeat_interleave(3, 0).repeat_interleave(9, 1)
    y = channels_first(lambda x: F.avg_pool2d(x, (7, 5)))(fine)
    cases.add("resize_area", [whole], [y], 4, size=[3, 9])
    cases.add("image_resize", [whole], [y], 4, size=[3, 9], method="area")


def add_crops(cases):
    images, indices = random(2, 5, 6, 2), torch.tensor([1, 0, 1])
    boxes = torch.tensor([[0, 0, 1, 1], [0.9, -0.2, 0.15, 0.75], [0.2, 0.37, 1.3, 0.8]])
    for method, size in [("bilinear", [3, 4]), ("bilinear", [1, 2]), ("nearest", [4, 4])]:
        shares = [torch.linspace(0, 1, count) if count > 1 else torch.tensor([0.5]) for count in size]
        y, x = (torch.lerp(boxes[:, axis, None], boxes[:, axis + 2, None], shares[axis]) for axis in (0, 1))
        grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), -1) * 2 - 1
        crops = F.grid_sample(images[indices].movedim(-1, 1), grid, method, align_corners=True).movedim(1, -1)
        crops = crops.where((grid.abs() <= 1).all(-1, keepdim=True), 7)
        cases.add("crop_and_resize", [images, boxes, indices], [crops], size=size, method=method, fill=7)


def add_patches(cases):
    x, weights = random(2, 5, 4, 2), random(3, 3, 2)
    columns = F.unfold(F.pad(x.movedim(-1, 1), [1, 1, 1, 1]), (3, 2), dilation=(1, 2), stride=(2, 1))
    patches = columns.reshape(2, 2, 6, 3, 4).permute(0, 3, 4, 2, 1).flatten(3)
    args = {"kernel": [3, 2], "strides": [2, 1], "dilation": [1, 2], "padding_mode": "same"}
    cases.add("extract_image_patches", [x], [patches], **args)
    # SciPy mirrors the weights.
    planes = [
        ndimage.grey_dilation(
            x[..., c], structure=weights[None, ..., c].flip(1, 2), mode="constant", cval=-99
        )
        for c in range(2)
    ]
    y = np.stack(planes, -1)
    cases.add("dilation2d", [x, weights], [y], padding_mode="same")
    cases.add(
        "dilation2d",
        [x, weights, torch.ones(4).int(), torch.tensor([1, 2, 1, 1])],
        [y[:, 1:4:2, 1:3]],
        iArgs=[0],
    )


def add_boxes(cases):
    image, colors = torch.zeros(1, 9, 7, 1), torch.tensor([[2.0], [3.0]])
    corners = [[1, 1, 6, 4], [3, -2, 12, 5], [5, 2, 5, 6]]
    canvas = Image.fromarray(image[0, ..., 0].numpy())
    for number, (top, left, bottom, right) in enumerate(corners):
        outline = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
        ImageDraw.Draw(canvas).line(outline, colors[number % 2].item())
    inverted = [7, 1, 2, 3]
    boxes = (torch.tensor([[*corners, inverted]]) + 0.25) / torch.tensor([8, 6, 8, 6])
    drawn = np.asarray(canvas)[None, ..., None]
    cases.add("draw_bounding_boxes", [image, boxes, colors], [drawn])
    cases.add("draw_bounding_boxes", [image, boxes], [drawn.clip(max=1)])

    starts = torch.rand(12, 2)
    boxes, scores = torch.cat([starts, starts + 1], 1), torch.rand(12)
    kept = torchvision.ops.nms(boxes, scores, 0.4).int()
    cases.add(
        "non_max_suppression_overlaps",
        [torchvision.ops.box_iou(boxes, boxes), scores],
        [kept],
        max_count=9,
        overlap_threshold=0.4,
    )


with Cases("images") as cases:
    for add_family in (add_colors, add_resizing, add_crops, add_patches, add_boxes):
        add_family(cases)
