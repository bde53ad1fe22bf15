"""Small Paddle programs that cover the exporter's translations, and a way to save them.

Paddle 3 cannot build most operators in the legacy format, so tests/paddle/legacy_models.zip holds these
programs as Paddle 2.6.2 saved them. After changing one, run this file with that version to renew the archive.
"""

import io
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.base.proto.framework_pb2 import ProgramDesc
from paddle.jit.dy2static.parameter_recorder import _global_inplace_map
from paddle.vision import ops as vision

ARCHIVE = Path(__file__).parents[1] / "paddle" / "legacy_models.zip"
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def integers(low, high, *shape, dtype=np.int64):
    return RNG.integers(low, high, shape, dtype)


def each(names, module, *arguments):
    return [getattr(module, name)(*arguments) for name in names.split()]


def assigned(x, index, value):
    x = x * 1
    if not paddle.in_dynamic_mode():
        return paddle.static.setitem(x, index, value)
    x[index] = value
    return x


def group_norm(x, scale, bias):
    if hasattr(F, "group_norm"):
        return F.group_norm(x, 2, 0.001, scale, bias)
    inputs = {"X": x, "Scale": scale, "Bias": bias}
    return legacy_op("group_norm", inputs, ["Y", "Mean", "Variance"], groups=2, epsilon=0.001)[0]


def psroi_pool(x, rois, counts):
    if paddle.__version__ >= "3":
        return vision.psroi_pool(x, rois, counts, (2, 3), 0.25)
    grid = {"pooled_height": 2, "pooled_width": 3, "output_channels": 2, "spatial_scale": 0.25}
    return legacy_op("psroi_pool", {"X": x, "ROIs": rois, "RoisNum": counts}, ["Out"], **grid)


def legacy_op(op_type, inputs, results, **attributes):
    """An operator that has no function in Paddle 2.6."""
    block = paddle.static.default_main_program().current_block()
    outputs = {slot: block.create_var(dtype="float32") for slot in results}
    block.append_op(type=op_type, inputs=inputs, outputs=outputs, attrs=attributes)
    return list(outputs.values())


X, MAP = normal(3, 4, 5), normal(2, 4, 9, 11)
SMALL_MAP = MAP[:, :, :3, :4].copy()
HALVES = np.arange(-12, 12, dtype=np.float32).reshape(2, 12) / 4
DIVISORS = np.array([[3, -3, 2, -5]] * 3)

CASES = {
    "unary": (
        lambda x: (
            each("abs asinh atan ceil cos cosh erf exp floor sign sin sinh square tanh neg", paddle, x),
            each("acosh log log2 reciprocal rsqrt sqrt", paddle, x * x + 1.5),
            each("acos asin atanh tan", paddle, paddle.sin(x) * 0.9),
        ),
        [X],
    ),
    "rounding": (lambda x: each("round floor ceil sign", paddle, x), [HALVES]),
    "not_finite": (
        lambda x: each("isnan isinf isfinite", paddle, x),
        [np.float32([[1, np.nan, np.inf, -np.inf]] * 2)],
    ),
    "activations": (
        lambda x: (
            each("relu relu6 sigmoid hardsigmoid hardswish swish silu mish gelu selu elu celu", F, x),
            each("softsign softplus log_sigmoid leaky_relu hardtanh softmax log_softmax", F, x),
        ),
        [X * 4],
    ),
    "activation_attributes": (
        lambda x: (
            [F.leaky_relu(x, slope) for slope in (0.1, 0.0, 1.5, -0.3)],
            [F.hardsigmoid(x, 0.3, 0.4), F.gelu(x, True), F.elu(x, 0.4), F.celu(x, 0.7), F.selu(x, 1.2, 2.0)],
            [F.softplus(x, 2, 3), F.hardtanh(x, -0.5, 2), F.softmax(x, 1), F.log_softmax(x, 0)],
            [
                F.dropout(x, 0.3, training=False, mode=mode)
                for mode in ("upscale_in_train", "downscale_in_infer")
            ],
        ),
        [X * 3],
    ),
    "prelu": (
        lambda x: (
            F.prelu(x, paddle.full([1], 0.3)),
            F.prelu(x, paddle.arange(4, dtype="float32")),
            F.prelu(x, paddle.arange(11, dtype="float32"), data_format="NHWC"),
        ),
        [MAP],
    ),
    "binary": (
        lambda x, y: (
            each("add subtract multiply divide maximum minimum remainder floor_divide", paddle, x, y),
            [
                paddle.pow(x * x, y),
                x**2,
                2 - x,
                3 / x,
                paddle.add_n([x, x, x * y]),
                paddle.where(x > y, x, x * 2),
            ],
        ),
        [X, normal(3, 1, 5)],
    ),
    "integer_arithmetic": (
        lambda x, y: (
            each("add subtract multiply divide maximum minimum remainder floor_divide", paddle, x, y),
            each("bitwise_and bitwise_or bitwise_xor", paddle, x, y),
            [
                x * 3 + 1,
                x / y,
                x**2,
                paddle.clip(x, min=-2),
                paddle.clip(x.cast("int32"), max=3),
                ~x,
                x.abs(),
            ],
        ),
        [integers(-9, 9, 3, 4), DIVISORS],
    ),
    "comparisons": (
        lambda x, y: (
            each("equal not_equal less_than less_equal greater_than greater_equal", paddle, x, y),
            each("logical_and logical_or logical_xor bitwise_and bitwise_or", paddle, x > 0, y > 0),
            [paddle.logical_not(x), ~(x > 0), paddle.logical_and(x, y)],
        ),
        [integers(-2, 2, 3, 4).astype(np.float32), integers(-2, 2, 3, 4).astype(np.float32)],
    ),
    "scale_clip_cast": (
        lambda x: (
            [paddle.scale(x, 2.5, 1.5, after) for after in (True, False)],
            [paddle.scale(x, x.max().reshape([1]), 1), paddle.clip(x, -1, 0.5), paddle.clip(x, max=x.mean())],
            [(x * 3).cast(dtype) for dtype in ("int32", "int64", "bool", "float64", "float16")],
        ),
        [X],
    ),
    "creation": (
        lambda x: (
            [paddle.full([paddle.shape(x)[0], 2], 1.5), paddle.full(paddle.shape(x), 7, "int32")],
            [
                paddle.full([2], x.max()),
                paddle.full([2], float("-inf")),
                paddle.full([1], 2**40 + 1, "int64"),
            ],
            [paddle.zeros_like(x), paddle.ones_like(x, "int64"), paddle.full_like(x, 2.5)],
            [paddle.assign(np.int64([[1, 2], [3, 4]])), paddle.assign(np.float32([0.1, np.inf]))],
            [
                paddle.arange(paddle.shape(x)[0]),
                paddle.arange(9, 1, -3),
                paddle.arange(0.5, 3, 0.75, "float32"),
            ],
            [
                paddle.linspace(-1, 1, paddle.shape(x)[2].cast("int32")),
                paddle.linspace(2, 5, 1),
                paddle.eye(3, 4),
            ],
            [paddle.meshgrid(x[:, 0, 0], x[0, :, 0], x[0, 0]), F.one_hot(x.argmax(1), 6), paddle.numel(x)],
        ),
        [X],
    ),
    "reshaping": (
        lambda x: (
            [
                x.reshape([0, -1]),
                x.reshape([-1, 2, 2, 5]),
                x.reshape([paddle.shape(x)[1], -1, paddle.shape(x)[0]]),
            ],
            [x.flatten(), x.flatten(1), x.flatten(0, 1), x.transpose([2, 0, 1]), x.unsqueeze([0, -1, 2])],
            [x[:, :1].squeeze(1), x.reshape([-1, 1, 5, 1]).squeeze([1, 2]), x.sum().flatten()],
            [x.flip([0, -1]), paddle.roll(x, [1, -7], [1, 2]), paddle.roll(x, 4), x.tril(1), x.triu(-1)],
        ),
        [X],
    ),
    "joining": (
        lambda x: (
            [paddle.concat([x, x * 2], axis) for axis in (0, -1)],
            [paddle.stack([x, x * 2], axis) for axis in (0, 2, -1)],
            [
                paddle.split(x, 2, 1),
                paddle.split(x, [1, -1, 2], -1),
                paddle.split(x, [paddle.shape(x)[0], -1], 2),
            ],
            [paddle.unbind(x.reshape([-1, 2, 5]), 1), paddle.unstack(x.reshape([-1, 3]), -1)],
        ),
        [X],
    ),
    "repeating": (
        lambda x: (
            [x[:, :1].expand([-1, 3, -1]), x[:, :, :1].expand([2, paddle.shape(x)[0], 4, 2])],
            [x.tile([2]), x.tile([2, 1, 1, 3]), x.tile([paddle.shape(x)[0], 1]), x.repeat_interleave(2, 1)],
            paddle.broadcast_tensors([x[:, :1], x[0]]),
        ),
        [X],
    ),
    "shuffles": (
        lambda x: (
            [F.pixel_shuffle(x, 2), F.pixel_shuffle(x.transpose([0, 2, 3, 1]), 2, "NHWC")],
            [F.channel_shuffle(x, 2), F.channel_shuffle(x[..., :6], 3, "NHWC")],
        ),
        [normal(2, 8, 3, 7)],
    ),
    "padding": (
        lambda x: (
            [F.pad(x, [1, 2, 0, 3], mode, 0.5) for mode in ("constant", "reflect", "replicate", "circular")],
            [F.pad(x, [1, 2, 0, 3], data_format="NHWC"), F.pad(x, [0, 1, 1, 0, 2, 0, 0, 3], value=2)],
        ),
        [MAP],
    ),
    "slices": (
        lambda x: (
            [
                x[1],
                x[-1],
                x[:, 1:3],
                x[..., -2:],
                x[0, :, -1],
                x[1, 2, 3],
                x[:, 3:3],
                x[:, :99],
                x[:, None, 2],
            ],
            [x[::2], x[:, ::-1], x[..., 3:0:-2], x[1, 1::2], x[..., -1:-4:-1], x[..., 1::-1], x[..., -9:4:3]],
        ),
        [X],
    ),
    "computed_slices": (
        lambda x, i: (x[i[0]], x[i[1]], x[:, i[0] : i[0] + 2], x[i[0], :, : i[1]], x[:, i[0] :: 2]),
        [X, np.int64([1, -1])],
    ),
    "slice_assignment": (
        lambda x, i: [
            assigned(x, index, value)
            for index, value in [
                (np.s_[1], 2.0),
                (np.s_[-1, 1:3], x[0, :2]),
                (np.s_[:, ::2, 1:], x[:, :2, :1]),
                (np.s_[:, 3:0:-1], x[:, 1:]),
                (np.s_[:, 2, None], x[:, :1]),
                (np.s_[:, 3:3], 5.0),
                (np.s_[i[0] : 9, 0 : i[1]], x[0, 0]),
                (np.s_[:, :, i[0]], x[..., 0]),
            ]
        ],
        [X, np.int64([1, -1])],
    ),
    "advanced_indexing": (
        lambda x, i: (
            [x[i], x[:, i], x[i, i], x[x > 0], x[x[:, 0, 0] > 0]],
            [assigned(x, x > 0, 0.5), assigned(x, (i, i), x[0, 0])],
        ),
        [X, np.int64([2, 0])],
    ),
    "gathering": (
        lambda x, i: (
            [paddle.gather(x, i[0], axis) for axis in (0, 1, 2)],
            [paddle.gather(x, i[:, :1]), paddle.gather(x, i[0, 0], 1), paddle.index_select(x, i[1], 2)],
            [
                paddle.gather_nd(x, i),
                paddle.gather_nd(x, i.cast("int32")[:, :1]),
                paddle.index_sample(x[:, 0], i),
            ],
            [
                paddle.take_along_axis(x[:, 0], i, 1, False),
                F.embedding(i, x[0]),
                F.embedding(i, x[0], padding_idx=1),
            ],
            [paddle.nonzero(x > 0), paddle.nonzero(i), paddle.masked_select(x, x > 0), paddle.nonzero(x > 9)],
        ),
        [X, integers(0, 3, 3, 2)],
    ),
    "scattering": (
        lambda x, i: (
            [paddle.scatter(x, i[:2], x[:2] * 2), paddle.scatter(x, i, x * 2, overwrite=False)],
            paddle.scatter_nd_add(x, i.unsqueeze(1), x),
            paddle.put_along_axis(x[:, 0], i.unsqueeze(1), x[:, 1, :1], 1, broadcast=False),
            paddle.put_along_axis(x[:, 0], i.unsqueeze(1), x[:, 1, :1], 1, "add", broadcast=False),
        ),
        [X, np.int64([2, 0, 2])],
    ),
    "sorting": (
        lambda x: (
            [
                paddle.topk(x, 2),
                paddle.topk(x, 3, 1, largest=False),
                paddle.topk(x, paddle.shape(x)[0].cast("int32")),
            ],
            [paddle.argsort(x, 1), paddle.argsort(x, descending=True), paddle.sort(x, 0)],
            [x.argmax(), x.argmax(1, keepdim=True), x.argmin(-1, dtype="int32")],
        ),
        [X],
    ),
    "reductions": (
        lambda x: (
            [
                each("sum mean max min prod amax amin logsumexp", paddle, x, axis)
                for axis in (None, 1, [0, -1])
            ],
            [x.sum(-1, keepdim=True), x.mean([1, 2], keepdim=True), x.max(keepdim=True), x.sum(1, "float64")],
            [(x > 0).sum(1), (x > 0).all(2), (x > 1).any([0, 1], keepdim=True), (x[:, :0] > 0).any(1)],
            [(x * 9).cast("int32").sum(0), (x * 9).cast("int64").max(1), (x * 3).cast("int32").prod(1)],
            [
                x.cumsum(1),
                x.cumsum(),
                F.normalize(x, axis=2),
                [paddle.norm(x, p, 1) for p in (1, 2, 3, np.inf)],
            ],
        ),
        [X],
    ),
    "products": (
        lambda x, y: (
            [paddle.matmul(x, y, transpose_y=True), paddle.matmul(x, y, transpose_x=True), x @ y[0, 0]],
            [paddle.bmm(x, y.transpose([0, 2, 1])), F.linear(x, y[0].t(), y[0, :, 0])],
            paddle.einsum("bik,bjk->bij", x, y),
        ),
        [X, normal(3, 4, 5)],
    ),
    "normalization": (
        lambda x: (
            F.batch_norm(x, *[paddle.linspace(0.5, 2, 4) * k for k in (1, 2, 3, 4)], epsilon=0.001),
            F.batch_norm(x, *[paddle.linspace(0.5, 2, 11) * k for k in (1, 2, 3, 4)], data_format="NHWC"),
            F.layer_norm(x, [9, 11], epsilon=0.001),
            F.layer_norm(x, 11, paddle.linspace(0.5, 2, 11), paddle.linspace(-1, 1, 11)),
            F.instance_norm(x, weight=weights(4), bias=weights(4) + 1, eps=0.001),
            group_norm(x, weights(4), weights(4) + 1),
            F.local_response_norm(x, 3, 0.1),
        ),
        [MAP],
    ),
}


def weights(*shape):
    return paddle.assign(np.random.default_rng(1).standard_normal(shape, np.float32) / 3)


def nhwc(x):
    return x.transpose([0, 2, 3, 1])


IMAGE_CASES = {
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
        paddle.vision.ops.deform_conv2d(x, x.tile([1, 5, 1, 1])[:, :18] * 3, weights(6, 4, 3, 3), padding=1),
        paddle.vision.ops.deform_conv2d(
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


def boxes(count, size=40):
    corners = RNG.uniform(-4, size, (count, 2))
    return np.hstack([corners, corners + np.exp(RNG.uniform(0, np.log(size), (count, 2)))]).astype(np.float32)


def pyramid(x, rois, counts, fused=True, **options):
    levels = [x, x[:, :, ::2, ::2], x[:, :, ::4, ::4] * 2]
    parts, order, part_counts = vision.distribute_fpn_proposals(rois, 2, 4, 3, 12, rois_num=counts, **options)
    pooled = [
        vision.roi_align(level, part, count, 2, 0.25 / 2**number, aligned=fused or number == 0)
        for number, (level, part, count) in enumerate(zip(levels, parts, part_counts, strict=True))
    ]
    return paddle.gather(paddle.concat(pooled), order)


ROIS, COUNTS = boxes(12), np.int32([5, 7])
EDGE_ROIS = np.float32(
    [[0, 0, 12, 12], [0, 0, 24, 24], [0, 0, 11, 11], [9, 9, 3, 3], [5, 5, 5, 5], [0, 0, 99, 99]]
)

DETECTION_CASES = {
    "roi_pooling": (
        lambda x, rois, counts: (
            vision.roi_pool(x, rois, counts, (2, 3), 0.25),
            vision.roi_align(x, rois, counts, (2, 3), 0.25),
            vision.roi_align(x, rois, counts, 3, 0.5, sampling_ratio=2, aligned=False),
            vision.roi_align(x, rois, counts, 1, 0.125, sampling_ratio=0, aligned=False),
        ),
        [MAP, ROIS, COUNTS],
    ),
    "psroi_pool": (
        psroi_pool,
        [normal(2, 12, 9, 11), ROIS, COUNTS],
    ),
    "distribution": (
        lambda rois, counts: [
            vision.distribute_fpn_proposals(rois, 2, top, 3, 12, pixel_offset, counts)
            for top, pixel_offset in [(4, False), (7, True)]
        ],
        [np.vstack([ROIS, EDGE_ROIS]), np.int32([11, 7])],
    ),
    "pyramid": (
        lambda *inputs: [pyramid(*inputs), pyramid(*inputs, pixel_offset=True)],
        [MAP, np.vstack([ROIS, np.delete(EDGE_ROIS, [3, 4], 0)]), np.int32([9, 7])],
    ),
    "irregular_pyramid": (lambda *inputs: pyramid(*inputs, fused=False), [MAP, ROIS, COUNTS]),
    "proposals": (
        lambda scores, deltas, sizes, anchors: [
            vision.generate_proposals(
                scores, deltas, sizes, anchors, variances, **options, return_rois_num=True
            )
            for variances, options in [
                (paddle.ones_like(anchors), {"pre_nms_top_n": 30, "post_nms_top_n": 9, "nms_thresh": 0.7}),
                (
                    paddle.full_like(anchors, 0.3),
                    {"min_size": 5.0, "eta": 0.9, "nms_thresh": 0.8, "pixel_offset": True},
                ),
            ]
        ],
        [
            normal(2, 3, 4, 5),
            normal(2, 12, 4, 5) / 2,
            np.float32([[40, 50], [30, 35]]),
            boxes(60).reshape(4, 5, 3, 4),
        ],
    ),
    "matrix_nms": (
        lambda corners, scores: [
            vision.matrix_nms(corners, scores, 0.1, 0.2, 20, 15, return_index=True, **options)
            for options in [
                {},
                {"use_gaussian": True, "gaussian_sigma": 1.5, "background_label": -1, "normalized": False},
            ]
        ],
        [boxes(60).reshape(2, 30, 4), normal(2, 3, 30)],
    ),
    "nms": (
        lambda corners, scores: [vision.nms(corners, 0.3), vision.nms(corners, 0.1, scores)],
        [boxes(40), normal(40)],
    ),
    "yolo_box": (
        lambda x, size: (
            vision.yolo_box(x[:, :14], size, [10, 13, 16, 30], 2, 0.3, 8),
            vision.yolo_box(x[:, :14], size, [10, 13, 16, 30], 2, 0.01, 16, clip_bbox=False, scale_x_y=1.2),
            vision.yolo_box(x, size, [10, 13, 16, 30], 2, 0.4, 8, iou_aware=True, iou_aware_factor=0.3),
        ),
        [normal(2, 16, 3, 5), np.int32([[30, 50], [41, 27]])],
    ),
    "prior_box": (
        lambda x, image: (
            vision.prior_box(x, image, [2.0, 4.0], [3.0, 6.0], [2.0, 1.0, 3.0], flip=True, clip=True),
            vision.prior_box(
                x, image, [2.0], [5.0], [2.0], steps=[3, 2], offset=0.3, min_max_aspect_ratios_order=True
            ),
            vision.prior_box(x, image, [4.0], variance=[1.0, 2.0, 3.0, 4.0]),
        ),
        [normal(2, 1, 3, 4), MAP],
    ),
    "box_coder": (
        lambda priors, deltas: (
            vision.box_coder(priors, [0.1, 0.1, 0.2, 0.2], priors[:3] + 1),
            vision.box_coder(priors, deltas[0].abs() + 1, priors[:3] + 1, box_normalized=False),
            vision.box_coder(priors, [0.1, 0.1, 0.2, 0.2], deltas, "decode_center_size"),
            vision.box_coder(
                priors, deltas[0] / 4, deltas.transpose([1, 0, 2]), "decode_center_size", False, 1
            ),
        ),
        [ROIS, normal(2, 12, 4)],
    ),
}


def pasted_masks(masks, columns, rows):
    shape = [paddle.shape(masks)[0], paddle.shape(rows)[1], paddle.shape(columns)[1]]
    grid = paddle.stack([columns[:, None, :].expand(shape), rows[:, :, None].expand(shape)], axis=3)
    return [F.grid_sample(masks, grid, align_corners=aligned) for aligned in (False, True)]


def deformable_attention(value, locations, attention):
    """As RT-DETR and DINO compute it: 2 heads of 4 channels, and 2 levels with 3 points each."""
    batch, grids, samples = paddle.shape(value)[0], 2 * locations - 1, []
    for level, (part, sides) in enumerate(zip(value.split([12, 4], axis=1), [(3, 4), (2, 2)], strict=True)):
        maps = part.flatten(2).transpose([0, 2, 1]).reshape([batch * 2, 4, *sides])
        grid = grids[:, :, :, level].transpose([0, 2, 1, 3, 4]).flatten(0, 1)
        samples.append(F.grid_sample(maps, grid, align_corners=False))
    attention = attention.transpose([0, 2, 1, 3, 4]).reshape([batch * 2, 1, 5, 6])
    summed = (paddle.stack(samples, axis=-2).flatten(-2) * attention).sum(-1)
    return summed.reshape([batch, 8, 5]).transpose([0, 2, 1])


DETECTION_CASES["pasted_masks"] = pasted_masks, [MAP[:, :1].copy(), normal(2, 13), normal(2, 7)]
DETECTION_CASES["deformable_attention"] = (
    deformable_attention,
    [normal(3, 16, 2, 4), normal(3, 5, 2, 2, 3, 2) / 2 + 0.5, normal(3, 5, 2, 2, 3)],
)


def legacy_only(x):
    """Operators and attributes that Paddle's functions no longer produce, but older models hold."""

    def op(op_type, inputs, results=("Out",), **attributes):
        return legacy_op(op_type, inputs, results, **attributes)[0]

    channel = paddle.linspace(1, 2, 4)
    return (
        op("elementwise_add", {"X": x, "Y": channel}, axis=1),
        op("elementwise_sub", {"X": weights(4, 3), "Y": x}, axis=1),
        op("mul", {"X": x, "Y": weights(12, 3)}, x_num_col_dims=2),
        op("matmul", {"X": x, "Y": x}, transpose_Y=True, alpha=0.5),
        op("affine_channel", {"X": x, "Scale": channel, "Bias": channel * 2}, data_layout="NCHW"),
        op("flatten2", {"X": x}, ["Out", "XShape"], axis=2),
        op("shuffle_channel", {"X": x}, group=2),
        op("top_k", {"X": x}, ["Out", "Indices"], k=3),
        op("mean", {"X": x}),
        op("reverse", {"X": x}, axis=[1]),
        paddle.strided_slice(x, [1, 3], [2**31 - 1, 2], [-1, -1], [-1, -2]),
        op("norm", {"X": x}, ["Out", "Norm"], axis=1, epsilon=0.1),
        op("lrn", {"X": x}, ["Out", "MidOut"], n=3, k=1.5, alpha=0.1, beta=0.6, data_format="NHWC"),
        op("pool2d", {"X": x}, pooling_type="max", ksize=[2, 2], global_pooling=True),
        op(
            "fill_constant_batch_size_like", {"Input": x}, shape=[3, -1], output_dim_idx=1, value=2.0, dtype=5
        ),
    )


def branches(x, n):
    if n[0] > 1:
        y, extra = x * 2, x[:1]
        if x.sum() > 0:
            y = y + 1
    else:
        y, extra = x - 1, x
    return y, extra


def swapping_loop(x, n):
    a, b = x, x * 0 + 1
    for _ in range(n[0]):
        a, b = b, a + b
    return a, b


def growing_loop(x, n):
    total = x[:1]
    while paddle.shape(total)[0] < n[0]:
        total = paddle.concat([total, total[-1:] * 2])
    return total


def nested_loops(x, n):
    total = paddle.zeros([1])
    for i in range(paddle.shape(x)[0]):
        for j in range(n[0]):
            if j > 1:
                break
            total = total + x[i, j].sum()
    return total


def lists(x, n):
    rows = [x[:1]]
    for i in range(n[0]):
        row = x[: i + 1] * 2 if x[i].sum() > 0 else x[:1] - 1
        rows.append(row)
    return paddle.concat(rows), rows[0], rows[-1]


def arrays(x, n):
    array = paddle.tensor.create_array("float32")
    for i in range(paddle.shape(x)[0]):
        array = paddle.tensor.array_write(x[i], paddle.full([1], i, "int64"), array)
    array = paddle.tensor.array_write(x[0] * 9, n, array)
    return (
        paddle.stack(array, 1),
        paddle.tensor.array_read(array, n * 0 + 1),
        paddle.full([1], paddle.tensor.array_length(array), "int64"),
    )


def pasting(x, n):
    """As Mask R-CNN pastes its masks."""
    canvas = paddle.zeros([paddle.shape(x)[0], 6, 7]) - 1
    for i in range(n[0]):
        canvas[i : i + 1, : i + 2, :5] = x[i : i + 1, : i + 2]
    return canvas


def counted_loop(x, n):
    for i in range(paddle.full([], 3, "int64")):
        x = x * 2 + paddle.full([1], i, "int64").cast("float32")
    for _ in range(paddle.full([], 70, "int64")):
        x = x + n.cast("float32")
    return x


CONTROL_FLOW = {
    function.__name__: function
    for function in (
        branches,
        swapping_loop,
        growing_loop,
        nested_loops,
        lists,
        arrays,
        pasting,
        counted_loop,
    )
}

# The function, its inputs, and the axes that are saved as dynamic.
PROGRAMS = {
    **{name: (function, inputs, (0,)) for name, (function, inputs) in (CASES | DETECTION_CASES).items()},
    **{name: (function, [MAP], (0, 2, 3)) for name, function in IMAGE_CASES.items()},
    **{name: (function, [X, np.int64([2])], (0,)) for name, function in CONTROL_FLOW.items()},
}
LEGACY_PROGRAMS = PROGRAMS | {"legacy_only": (legacy_only, [SMALL_MAP], (0,))}
# Paddle 3 runs these files with other results or crashes, so the archive holds Paddle 2's results too.
RECORDED = ("rounding", "slices", "legacy_only")


def as_list(results):
    if not isinstance(results, list | tuple):
        return [results]
    return [tensor for result in results for tensor in as_list(result)]


def save(function, inputs, dynamic, folder):
    """Saves `function` of inputs x0, x1... that are shaped like `inputs`, but for the `dynamic` axes."""
    specs = [
        paddle.static.InputSpec(
            [-1 if axis in dynamic else size for axis, size in enumerate(array.shape)],
            array.dtype.name,
            f"x{position}",
        )
        for position, array in enumerate(inputs)
    ]
    path = str(folder / "model")
    with warnings.catch_warnings(action="ignore"):
        if function in CONTROL_FLOW.values():
            # Paddle keeps earlier programs' in-place results under addresses that a new one may reuse.
            _global_inplace_map.params_dict.clear()
            paddle.jit.save(paddle.jit.to_static(function, specs, full_graph=True), path)
            return folder
        paddle.enable_static()
        try:
            with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
                variables = [paddle.static.data(spec.name, spec.shape, spec.dtype) for spec in specs]
                results = as_list(function(*variables))
                paddle.static.save_inference_model(path, variables, results, paddle.static.Executor())
        finally:
            paddle.disable_static()
    return folder


def run_eagerly(function, inputs):
    with warnings.catch_warnings(action="ignore"):
        return [result.numpy() for result in as_list(function(*map(paddle.to_tensor, inputs)))]


def without_callstacks(path):
    graph = ProgramDesc.FromString(path.read_bytes())
    for attribute in (attribute for block in graph.blocks for op in block.ops for attribute in op.attrs):
        if attribute.name == "op_callstack":
            attribute.ClearField("strings")
    return graph.SerializeToString()


def recorded_results(folder, inputs):
    paddle.enable_static()
    executor, results = paddle.static.Executor(), io.BytesIO()
    program, _, outputs = paddle.static.load_inference_model(str(folder / "model"), executor)
    np.savez(results, *executor.run(program, {f"x{at}": array for at, array in enumerate(inputs)}, outputs))
    paddle.disable_static()
    return results.getvalue()


def renew_archive(folder):
    files = {}
    for name, program in LEGACY_PROGRAMS.items():
        files[f"{name}.pdmodel"] = without_callstacks(save(*program, folder) / "model.pdmodel")
        if name in RECORDED:
            files[f"{name}.npz"] = recorded_results(folder, program[1])
    with zipfile.ZipFile(ARCHIVE, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        renew_archive(Path(scratch))
