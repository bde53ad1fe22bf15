"""The operators and idioms of detectors: each program with its inputs."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.vision import ops as vision

from support.paddle_programs.common import MAP, boxes, legacy_op, normal


def psroi_pool(x, rois, counts):
    if paddle.__version__ >= "3":
        return vision.psroi_pool(x, rois, counts, (2, 3), 0.25)
    grid = {"pooled_height": 2, "pooled_width": 3, "output_channels": 2, "spatial_scale": 0.25}
    return legacy_op("psroi_pool", {"X": x, "ROIs": rois, "RoisNum": counts}, ["Out"], **grid)


def pyramid(x, rois, counts, fused=True, **options):
    levels = [x, x[:, :, ::2, ::2], x[:, :, ::4, ::4] * 2]
    parts, order, part_counts = vision.distribute_fpn_proposals(rois, 2, 4, 3, 12, rois_num=counts, **options)
    pooled = [
        vision.roi_align(level, part, count, 2, 0.25 / 2**number, aligned=fused or number == 0)
        for number, (level, part, count) in enumerate(zip(levels, parts, part_counts, strict=True))
    ]
    return paddle.gather(paddle.concat(pooled), order)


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


ROIS, COUNTS = boxes(12), np.int32([5, 7])
EDGE_ROIS = np.float32(
    [[0, 0, 12, 12], [0, 0, 24, 24], [0, 0, 11, 11], [9, 9, 3, 3], [5, 5, 5, 5], [0, 0, 99, 99]]
)

CASES = {
    "roi_pooling": (
        lambda x, rois, counts: (
            vision.roi_pool(x, rois, counts, (2, 3), 0.25),
            vision.roi_align(x, rois, counts, (2, 3), 0.25),
            vision.roi_align(x, rois, counts, 3, 0.5, sampling_ratio=2, aligned=False),
            vision.roi_align(x, rois, counts, 1, 0.125, sampling_ratio=0, aligned=False),
        ),
        [MAP, ROIS, COUNTS],
    ),
    "psroi_pool": (psroi_pool, [normal(2, 12, 9, 11), ROIS, COUNTS]),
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
    "pasted_masks": (pasted_masks, [MAP[:, :1].copy(), normal(2, 13), normal(2, 7)]),
    "deformable_attention": (
        deformable_attention,
        [normal(3, 16, 2, 4), normal(3, 5, 2, 2, 3, 2) / 2 + 0.5, normal(3, 5, 2, 2, 3)],
    ),
}
