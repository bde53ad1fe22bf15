"""Pooling over boxes, and their distribution over a feature pyramid."""

import math
from typing import Any

import numpy as np

from ortops import ops
from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.layout import concat
from ortops.exporters.paddle.translations.lod import counts_of, image_of_each_row, with_counts
from ortops.exporters.paddle.values import Value, arguments_of
from ortops.paddle_format.program import Unsupported

_BOX_SLOTS = "(X, ROIs, RoisNum)"


@translates("roi_pool", f"roi_pool{_BOX_SLOTS}")
def roi_pool(
    g: Graph,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> Value:
    grid = {"pooled_height": pooled_height, "pooled_width": pooled_width, "spatial_scale": spatial_scale}
    return g.ours(ops.RoiPool, x=x, rois=rois, rois_num=counts_of(g, rois, rois_num), **grid)


@translates("psroi_pool", f"psroi_pool{_BOX_SLOTS}")
def psroi_pool(
    g: Graph,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    *,
    pooled_height: int,
    pooled_width: int,
    output_channels: int,
    spatial_scale: float,
) -> Value:
    grid = {"pooled_height": pooled_height, "pooled_width": pooled_width, "spatial_scale": spatial_scale}
    inputs = {"x": x, "rois": rois, "rois_num": counts_of(g, rois, rois_num)}
    return g.ours(ops.PSRoiPool, **inputs, **grid, output_channels=output_channels)


@translates("deformable_psroi_pooling(Input, ROIs, Trans) -> Output")
def deformable_psroi_pooling(
    g: Graph,
    x: Value,
    rois: Value,
    trans: Value | None,
    *,
    no_trans: bool,
    spatial_scale: float,
    output_dim: int,
    group_size: list[int],
    pooled_height: int,
    pooled_width: int,
    part_size: list[int],
    sample_per_part: int,
    trans_std: float,
) -> Value:
    grid = {"pooled_height": pooled_height, "pooled_width": pooled_width, "spatial_scale": spatial_scale}
    return g.ours(
        ops.DeformablePSRoiPool,
        x=x,
        rois=rois,
        rois_num=counts_of(g, rois, None),
        trans=None if no_trans else trans,
        output_channels=output_dim,
        group_size=group_size,
        part_size=part_size,
        sample_per_part=sample_per_part,
        trans_std=trans_std,
        **grid,
    )


@translates("roi_align", f"roi_align{_BOX_SLOTS}")
def roi_align(
    g: Graph,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool = False,
) -> Value:
    counts = counts_of(g, rois, rois_num)
    grid = {"pooled_height": pooled_height, "pooled_width": pooled_width, "sampling_ratio": sampling_ratio}
    return _align(g, [x], rois, counts, grid | {"aligned": aligned}, spatial_scales=[spatial_scale])


def _align(
    g: Graph, levels: list[Value], rois: Value, counts: Value | None, grid: dict[str, Any], **pyramid: Any
) -> Value:
    grid = {"aligned": False} | grid | {"sampling_ratio": max(grid["sampling_ratio"], 0)}
    return g.ours(ops.MultiLevelRoiAlign, x=levels, rois=rois, rois_num=counts, **grid, **pyramid)


def _level_areas(min_level: int, max_level: int, refer_level: int, refer_scale: int) -> list[float]:
    def level_of(area: np.float32) -> float:
        ratio = np.sqrt(area) / np.float32(refer_scale) + np.float32(1e-6)
        return np.floor(np.float32(math.log2(ratio)) + np.float32(refer_level))

    if not 0 <= max_level - min_level < 16:
        raise Unsupported(f"levels {min_level} to {max_level}")
    return ops.level_areas(level_of, range(min_level + 1, max_level + 1))


@translates(
    "distribute_fpn_proposals",
    "distribute_fpn_proposals(FpnRois, RoisNum) -> MultiFpnRois* MultiLevelRoIsNum* RestoreIndex",
)
def distribute_fpn_proposals(
    g: Graph,
    rois: Value,
    rois_num: Value | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Value], list[Value], Value]:
    sides = g.slice(rois, [1], 2, 4) - g.slice(rois, [1], 0, 2)
    width, height = (g.slice(sides, [1], side, side + 1) for side in (0, 1))
    area = g.where((width < 0) | (height < 0), 0, (width + int(pixel_offset)) * (height + int(pixel_offset)))
    reached = area >= _level_areas(min_level, max_level, refer_level, refer_scale)
    level = g.op("ReduceSum", g.cast(reached, np.int32), [1], keepdims=0)
    counts = counts_of(g, rois, rois_num) or g.cast(g.shape(rois, 0, 1), np.int32)
    images = image_of_each_row(g, rois, counts)

    order, boxes, level_counts = [], [], []
    for number in range(max_level - min_level + 1):
        is_here = level.equals(number)
        order.append(g.squeeze(g.op("NonZero", is_here, shape=[1, None]), [0]))
        boxes.append(g.take(rois, order[-1], 0))
        level_counts.append(
            g.op("ScatterElements", counts * 0, images, g.cast(is_here, np.int32), reduction="add")
        )
        g.rows_per_image[boxes[-1].shape[0]] = level_counts[-1]
    places = g.arange(g.size(rois, 0), np.int32)
    restore = g.op("ScatterElements", places, g.concat(order, 0), places)
    return boxes, level_counts, g.unsqueeze(restore, [1])


@translates(
    "collect_fpn_proposals(MultiLevelRois*, MultiLevelScores*, MultiLevelRoIsNum*, limit=post_nms_topN)"
    " -> FpnRois RoisNum"
)
def collect_fpn_proposals(
    g: Graph, rois: list[Value], scores: list[Value], rois_num: list[Value] | None, *, limit: int
) -> tuple[Value, Value]:
    """The best `limit` boxes of the whole batch, image after image and by falling score."""
    counts = [counts_of(g, level, rois_num[at] if rois_num else None) for at, level in enumerate(rois)]
    if counts[0] is None or None in counts:
        raise Unsupported("boxes without the number of them in each image")
    images = g.concat([image_of_each_row(g, *pair) for pair in zip(rois, counts, strict=True)], 0)
    kept = g.vector([g.clip(g.size(images, 0), None, limit)])
    _, best = g.ops("TopK", g.reshape(g.concat(scores, 0), [-1]), kept, results=2, shape=[None])
    images = g.take(images, best, 0)
    _, order = g.ops("TopK", images * kept + g.arange(kept), kept, results=2, largest=0, shape=[None])
    ones = g.full(kept, 1, np.int32)
    new_counts = g.op("ScatterElements", counts[0] * 0, images, ones, reduction="add")
    return with_counts(g, g.take(g.concat(rois, 0), g.take(best, order, 0), 0), new_counts), new_counts


def pool_from_pyramid(g: Graph, pooled: Value, order: Value) -> Value | None:
    """One node for `gather(concat(roi_align(level) for each level), restore_index)`, or None."""
    distribution, joined = arguments_of(order, distribute_fpn_proposals), arguments_of(pooled, concat)
    if not distribution or not joined or g.axis(pooled, joined["axis"]) != 0:
        return None
    # Translating it again finds the same nodes, and so the same values.
    boxes, counts, restore = distribute_fpn_proposals(g, **distribution)
    calls = [arguments_of(level, roi_align) for level in joined["tensors"]]
    if order is not restore or [call.pop("rois", None) for call in calls] != boxes:
        return None
    if [counts_of(g, rois, call.pop("rois_num")) for call, rois in zip(calls, boxes, strict=True)] != counts:
        return None
    levels, scales = ([call.pop(name) for call in calls] for name in ("x", "spatial_scale"))
    if any(call != calls[0] for call in calls):
        return None
    rois, rois_num = distribution.pop("rois"), distribution.pop("rois_num")
    pyramid = {"spatial_scales": scales, "pixel_offset": distribution.pop("pixel_offset", True)}
    counts_in = counts_of(g, rois, rois_num)
    return _align(g, levels, rois, counts_in, calls[0], **pyramid, level_areas=_level_areas(**distribution))
