"""Families of legacy operators that no function makes any more, most of them first versions."""

import numpy as np

from support.paddle_cases import drawing
from support.paddle_cases.drawing import VERSION, family

legacy = family(since=(1, 8), before=(3, 0))
only_paddle_1 = family(since=(1, 8), before=(2, 0))


def op(op_type, inputs, results="Out", **attributes):
    """Appends an operator. A result is float32 unless its slot is written as `Index:int32`."""
    block = drawing.fluid.default_main_program().current_block()
    slots = [(slot + ":float32").split(":")[:2] for slot in results.split()]
    outputs = {slot: block.create_var(dtype=dtype) for slot, dtype in slots}
    block.append_op(type=op_type, inputs=inputs, outputs=outputs, attrs=attributes)
    return list(outputs.values()) if len(outputs) > 1 else outputs[slots[0][0]]


@legacy
def first_layouts(d):
    x = d.input(d.normal(2, 4, 5, 6), fixed=[1, 2, 3])
    return (
        op("reshape", {"X": x}, shape=d.choice([[0, -1], [-1, 2, 0, 3]])),
        op("transpose", {"X": x}, axis=d.sample(range(4), 4)),
        op("expand", {"X": x}, expand_times=d.sizes(4, 1, 2)),
        op("crop", {"X": d.fixed(d.normal(4, 5))}, shape=d.sizes(2, 1, 3), offsets=d.sizes(2, 0, 1)),
        op(
            "im2sequence",
            {"X": x},
            kernels=d.sizes(2, 1, 3),
            strides=d.sizes(2, 1, 2),
            paddings=d.sizes(4, 0, 1),
        ),
        op("lookup_table", {"Ids": d.input(np.int64([[2], [0]]), [1]), "W": d.fixed(d.normal(3, 2))}),
    )


@only_paddle_1
def removed_operators(d):
    x, image, layout = d.input(d.normal(2, 1, 3), [1, 2]), d.tensor(2, 4, 5, 6), d.choice(["NCHW", "NHWC"])
    return (
        [
            op("pad2d", {"X": image}, paddings=d.sizes(4, 0, 3), mode=mode, pad_value=0.5, data_format=layout)
            for mode in ("constant", "reflect", "edge")
        ],
        [op("squeeze", {"X": x}, axes=[1]), op("unsqueeze", {"X": x}, axes=[d.randint(0, 3)])],
        op("flatten", {"X": x}, axis=d.randint(0, 3)),
        op("expand_as", {"X": x, "target_tensor": d.fixed(d.normal(4, 2, 6))}),
        op("one_hot", {"X": d.input(np.int64([[2], [0]]), [1])}, depth=4),
        op("arg_max", {"X": x}, "Out:int64", axis=2),
        op("reduce_sum", {"X": x}, reduce_all=True),
        op(
            "elementwise_floordiv",
            {"X": d.fixed(np.int64([7, -7, 7])), "Y": d.fixed(np.int64([2, 2, -2]))},
            "Out:int64",
        ),
    )


@legacy
def first_interpolations(d):
    method = d.choice(["nearest", "nearest", "bilinear", "bilinear", "bicubic", "trilinear"])
    axes = 3 if method == "trilinear" else 2
    x, sizes = d.map(axes, low=2), d.sizes(3, 1, 12)
    settings = {"interp_method": method, "align_corners": d.flag(), "align_mode": d.randrange(2)}
    return (
        op(f"{method}_interp", {"X": x}, out_d=sizes[0], out_h=sizes[1], out_w=sizes[2], **settings),
        op(f"{method}_interp", {"X": x}, scale=d.choice([0.5, 1.1, 1.7, 2.0, 3.0]), **settings),
        op(f"{method}_interp", {"X": x, "OutSize": d.fixed(np.int32(sizes[:axes]))}, scale=2.0, **settings),
    )


def anchors(d, x):
    sizes, stride = d.sample([8.0, 20.0, 32.0], 2), [float(d.choice([4, 8, 10])) for _ in range(2)]
    settings = {
        "aspect_ratios": [0.5, 1.0, 2.0],
        "variances": [1.0, 1.0, 0.5, 0.5],
        "offset": d.choice([0.5, 0.3]),
    }
    return op(
        "anchor_generator", {"Input": x}, "Anchors Variances", anchor_sizes=sizes, stride=stride, **settings
    )


@legacy
def first_anchors(d):
    x, image, step = d.map(high=4), d.map(low=20, high=40), d.choice([0.0, 7.0])
    priors = op(
        "density_prior_box", {"Input": x, "Image": image}, "Boxes Variances", fixed_sizes=[4.0, 9.0],
        fixed_ratios=[1.0, 2.0], densities=d.sizes(2, 1, 3), variances=[0.1, 0.1, 0.2, 0.2], step_w=step,
        step_h=step * 2, clip=d.flag(), flatten_to_2d=d.flag(), offset=0.5,
    )  # fmt: skip
    return anchors(d, x), priors


def suppressed(d, op_type, boxes, scores, results="Out"):
    return op(
        op_type, {"BBoxes": boxes, "Scores": scores}, results, score_threshold=0.2, nms_threshold=0.4,
        nms_top_k=d.choice([-1, 8]), keep_top_k=d.choice([-1, 9]), normalized=d.flag(),
        background_label=d.choice([-1, 0]),
    )  # fmt: skip


@legacy
def first_suppression(d):
    boxes, scores = d.input(d.boxes(2, 20), [2]), d.input(d.numbers.rand(2, 3, 20).astype(np.float32))
    return suppressed(d, "multiclass_nms", boxes, scores), suppressed(
        d, "multiclass_nms2", boxes, scores, "Out Index:int32"
    )


@legacy
def first_faster_rcnn(d):
    """The steps of a Faster R-CNN with FPN, which pass the boxes of each image on by LoD."""
    im_info, proposals = d.input(np.float32([[40, 50, 1.5], [36, 30, 0.75]]), [1]), []
    for sides in ((4, 5), (2, 3)):
        scores, deltas = (d.input(d.normal(2, channels, *sides) / 2, [1]) for channels in (6, 24))
        boxes, variances = anchors(d, scores)
        inputs = {
            "Scores": scores,
            "BboxDeltas": deltas,
            "ImInfo": im_info,
            "Anchors": boxes,
            "Variances": variances,
        }
        limits = {
            "pre_nms_topN": 30,
            "post_nms_topN": 9,
            "nms_thresh": 0.7,
            "min_size": d.choice([0.0, 0.1]),
            "eta": 1.0,
        }
        proposals.append(op("generate_proposals", inputs, "RpnRois RpnRoiProbs", **limits))
    levels = {
        "MultiLevelRois": [each[0] for each in proposals],
        "MultiLevelScores": [each[1] for each in proposals],
    }
    rois = op("collect_fpn_proposals", levels, "FpnRois", post_nms_topN=d.choice([20, 99]))
    grid = {"pooled_height": 2, "pooled_width": 2, "spatial_scale": 0.25, "sampling_ratio": 2}
    pooled = op("roi_align", {"X": d.input(d.normal(2, 3, 10, 13), [1]), "ROIs": rois}, **grid)
    pooled = op("lod_reset", {"X": pooled, "Y": rois})
    scale = op(
        "sequence_expand", {"X": op("slice", {"Input": im_info}, axes=[1], starts=[2], ends=[3]), "Y": rois}
    )
    inputs = {
        "PriorBox": op("elementwise_div", {"X": rois, "Y": scale}),
        "TargetBox": op("reshape", {"X": pooled}, shape=[-1, 3, 4]),
    }
    settings = {
        "code_type": "decode_center_size",
        "box_normalized": False,
        "axis": 1,
        "variance": [0.1, 0.1, 0.2, 0.2],
    }
    boxes = op(
        "box_clip", {"Input": op("box_coder", inputs, "OutputBox", **settings), "ImInfo": im_info}, "Output"
    )
    scores = op("softmax", {"X": op("reduce_mean", {"X": pooled}, dim=[2, 3])})
    return rois, boxes, suppressed(d, "multiclass_nms", boxes, scores)


@legacy
def fake_quantization(d):
    """With this scale, odd multiples of 0.25 are ties. Paddle 1 rounds them by their place in a vector."""
    factor = d.choice([0.5, 20])
    x, scale = (
        d.fixed((d.halves if VERSION >= (2, 0) else d.normal)(4, 4, 3) * factor),
        d.fixed(np.float32([63.5])),
    )
    settings = {"bit_length": d.choice([8, 8, 4])}
    stored = [
        ("quantize_range", {}),
        ("quantize_moving_average", {}),
        ("quantize_dequantize_moving_average", {}),
    ]
    own = [("quantize", {})] + [("channel_wise_quantize", {})] * (VERSION < (2, 0))
    if VERSION >= (2, 6):
        axis = {"quant_axis": d.randrange(2)}
        own += [
            ("quantize_dequantize", {}),
            ("channel_wise_quantize_dequantize", axis),
        ]
    scales = [d.fixed(np.abs(d.normal(4))), scale][: d.randint(1, 2)]
    return (
        [op(f"fake_{name}_abs_max", {"X": x}, "Out OutScale", **settings, **more) for name, more in own],
        [
            op(f"fake_{name}_abs_max", {"X": x, "InScale": scale}, "Out OutScale", is_test=True, **settings)[
                0
            ]
            for name, _ in stored
        ],
        op("fake_dequantize_max_abs", {"X": x, "Scale": scale}, max_range=d.uniform(100, 9000)),
        op(
            "fake_channel_wise_dequantize_max_abs",
            {"X": x, "Scales": scales},
            quant_bits=[8, 7][: len(scales)],
        ),
    )
