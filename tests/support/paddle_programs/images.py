"""Convolution, pooling and resizing: functions of one feature map."""

import paddle
import paddle.nn.functional as F
from paddle.vision import ops as vision

from support.paddle_programs.common import weights


def nhwc(x):
    return x.transpose([0, 2, 3, 1])


CASES = {
    "convolution": lambda x: (
        F.conv2d(x, weights(6, 4, 3, 3), weights(6), padding=1),
        F.conv2d(x, weights(6, 2, 3, 2), stride=[2, 1], padding=[0, 1, 2, 1], dilation=[1, 2], groups=2),
        F.conv2d(x, weights(4, 1, 3, 3), padding=[2, 1], groups=4),
        [F.conv2d(x, weights(2, 4, 4, 3), stride=2, padding=padding) for padding in ("SAME", "VALID")],
        F.conv2d(nhwc(x), weights(6, 4, 3, 3), weights(6), padding=[1, 0], data_format="NHWC"),
        F.conv2d(x, weights(2, 4, 2, 2), padding="SAME"),
        F.conv2d(x[:, :, 1:], weights(2, 4, 1, 1), stride=4, padding="SAME"),
        F.conv1d(x[:, :, 0], weights(3, 4, 3), padding=1),
        F.conv3d(x.unsqueeze(2), weights(2, 4, 1, 3, 3), padding=[0, 1, 0]),
    ),
    "transposed_convolution": lambda x: (
        F.conv2d_transpose(x, weights(4, 3, 2, 2), weights(3), stride=2),
        F.conv2d_transpose(x, weights(4, 3, 3, 3), stride=[2, 3], padding=1, output_padding=[1, 2], groups=2),
        F.conv2d_transpose(x, weights(4, 1, 3, 3), padding=[0, 1, 2, 0], dilation=2, groups=4),
        F.conv2d_transpose(x, weights(4, 3, 3, 3), stride=2, padding=1, output_size=[18, 21]),
    ),
    "deformable_convolution": lambda x: (
        vision.deform_conv2d(x, x.tile([1, 5, 1, 1])[:, :18] * 3, weights(6, 4, 3, 3), padding=1),
        vision.deform_conv2d(
            x,
            x.tile([1, 6, 1, 1])[:, :, ::2] * 2,
            weights(6, 2, 3, 2),
            weights(6),
            stride=[2, 1],
            padding=[1, 1],
            dilation=[1, 2],
            deformable_groups=2,
            groups=2,
            mask=F.sigmoid(x.tile([1, 3, 1, 1])[:, :, ::2]),
        ),
    ),
    "pooling": lambda x: (
        [F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 2, ceil_mode=True), F.max_pool2d(x, 1, 2)],
        [
            F.max_pool2d(x, [2, 3], 2, "SAME"),
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.max_pool2d(x, 5, 1, 2),
        ],
        [F.avg_pool2d(x, 3, 2, 1, exclusive=exclusive) for exclusive in (True, False)],
        [F.avg_pool2d(x, 2, ceil_mode=True), F.avg_pool2d(x, [3, 2], 1, [0, 1, 1, 0])],
        [F.avg_pool2d(nhwc(x), 2, data_format="NHWC"), F.avg_pool2d(x, 3, 2, "SAME")],
        [F.adaptive_avg_pool2d(x, size) for size in (1, [3, 1], [2, 4], [12, 5])],
        [F.max_pool2d(x, 2, 1, "SAME", ceil_mode=True), F.max_pool2d(x[:, :, 1:, 1:], 1, 4, "SAME")],
        [F.max_pool2d(x[:, :, :2], 3, 2), F.avg_pool2d(x[:, :, :2], 3, 2)],
        [F.adaptive_max_pool2d(x, size) for size in (1, [3, 1], [4, 3])],
    ),
    "nearest": lambda x: (
        [F.interpolate(x, scale_factor=factor) for factor in (2, 3, 7, [4, 2], 0.5, 1.5, 1.7, 4 / 3)],
        [F.interpolate(x, size) for size in ([18, 33], [13, 7], [1, 1], [63, 55], [27, 41])],
        F.interpolate(x, paddle.shape(x)[2:].cast("int32") + 3),
        F.interpolate(x, [paddle.shape(x)[3].cast("int32"), 5]),
        F.interpolate(nhwc(x), scale_factor=2, data_format="NHWC"),
    ),
    "bilinear": lambda x: [
        F.interpolate(x, **target, mode=mode, **alignment)
        for target in (
            {"scale_factor": 2},
            {"scale_factor": [1.5, 0.7]},
            {"size": [13, 7]},
            {"size": [1, 20]},
        )
        for mode, alignment in [
            ("bilinear", {}),
            ("bilinear", {"align_mode": 1}),
            ("bilinear", {"align_corners": True}),
            ("bicubic", {}),
            ("bicubic", {"align_corners": True}),
        ]
        if (mode, alignment, target) != ("bicubic", {}, {"size": [1, 20]})
    ],
    "grid_sample": lambda x: [
        F.grid_sample(x, nhwc(x)[..., :2], mode, padding, aligned)
        for mode in ("bilinear", "nearest")
        for padding in ("zeros", "border", "reflection")
        for aligned in (False, True)
    ],
}
