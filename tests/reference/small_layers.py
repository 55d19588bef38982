"""Layers and activations that are one or two other ops."""

import torch
import torch.nn.functional as F
from cases import Cases
from layers import add, random

with Cases("small_layers") as cases:
    x = random(3, 4)
    add(cases, "crelu", lambda x: torch.cat([x, -x], -1).relu(), [x], "crelu_bp")
    add(
        cases, "thresholded_relu", lambda x: F.threshold(x, 0.5, 0), [x], "thresholded_relu_bp", threshold=0.5
    )
    add(cases, "relu_layer", lambda x, w, b: (x @ w + b).relu(), [x, random(4, 2), random(2)])

    ties = torch.tensor([[1, 5, 5], [7, 2, 7]], dtype=torch.int32)
    cases.add("is_max", [ties], [F.one_hot(ties.argmax(1), 3).int()], axes=[1])
    cases.add("is_max", [ties], [F.one_hot(ties.argmax(), 6).reshape(2, 3).int()])

    images, weights, bias = random(2, 3, 4, 5), random(2, 3, 1, 1), random(2)
    cases.add(
        "pointwise_conv2d", [images, weights.permute(2, 3, 1, 0), bias], [F.conv2d(images, weights, bias)]
    )
    y, pixels = F.max_pool2d(images, 2, 1, return_indices=True)
    channels = torch.arange(3)[:, None, None]
    cases.add("max_pool_with_argmax", [images], [y, pixels + channels * 20], kernel=2)
    outputs = [y.movedim(1, -1), (pixels * 3 + channels).movedim(1, -1).int()]
    cases.add(
        "max_pool_with_argmax", [images.movedim(1, -1)], outputs, kernel=2, layout="NHWC", dtype="int32"
    )
