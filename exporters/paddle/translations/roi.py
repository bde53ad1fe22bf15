"""Pooling over boxes, and their distribution over a feature pyramid."""

import math
from typing import Any

import numpy as np

from ortops import ops
from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.layout import concat
from ortops.exporters.paddle.values import Size, Type, Value, arguments_of
from ortops.paddle_format.program import Unsupported

_BOX_SLOTS = "(X, ROIs, RoisNum)"


def counts_of(g: Graph, rois: Value, rois_num: Value | None) -> Value | None:
    """The boxes per image: the operator's own input, or else the LoD that a legacy tensor carries."""
    counts = rois_num or g.rows_per_image.get(rois.shape[0])
    return counts and g.cast(g.reshape(counts, [-1]), np.int32)


def _image_of_each_box(g: Graph, rois: Value, counts: Value | None) -> Value:
    if counts is None:
        return g.full(g.shape(rois, 0, 1), 0, np.int64)
    ends = g.op("CumSum", g.cast(counts, np.int64), 0)
    is_past = g.unsqueeze(g.arange(g.size(rois, 0)), [1]) >= ends
    return g.op("ReduceSum", g.cast(is_past, np.int64), [1], keepdims=0)


def _is_batch_known(x: Value, counts: Value | None) -> bool:
    """Without counts, only the library's operators check that the batch is a single image."""
    return counts is not None or x.shape[0] == 1


def _pooled(x: Value, rois: Value, channels: Size, grid: dict[str, Any]) -> Type:
    return Type(x.dtype, (rois.shape[0], channels, grid["pooled_height"], grid["pooled_width"]))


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
    counts = counts_of(g, rois, rois_num)
    if g.prefer_standard and _is_batch_known(x, counts):
        images = g.cast(g.unsqueeze(_image_of_each_box(g, rois, counts), [1]), x.dtype)
        boxes = g.concat([images, rois], 1)
        return g.op(
            "MaxRoiPool", x, boxes, pooled_shape=[pooled_height, pooled_width], spatial_scale=spatial_scale
        )
    grid = {"pooled_height": pooled_height, "pooled_width": pooled_width, "spatial_scale": spatial_scale}
    return g.custom(
        ops.RoiPool, {"y": _pooled(x, rois, x.shape[1], grid)}, x=x, rois=rois, rois_num=counts, **grid
    )[0]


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
    results = {"y": _pooled(x, rois, output_channels, grid)}
    return g.custom(ops.PSRoiPool, results, **inputs, **grid, output_channels=output_channels)[0]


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
    return g.custom(
        ops.DeformablePSRoiPool,
        {"y": _pooled(x, rois, output_dim, grid)},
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
    )[0]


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
    if not g.prefer_standard or not _is_batch_known(x, counts):
        grid = {
            "pooled_height": pooled_height,
            "pooled_width": pooled_width,
            "sampling_ratio": sampling_ratio,
        }
        return _align(g, [x], rois, counts, grid | {"aligned": aligned}, spatial_scales=[spatial_scale])
    return g.op(
        "RoiAlign",
        x,
        rois,
        _image_of_each_box(g, rois, counts),
        output_height=pooled_height,
        output_width=pooled_width,
        spatial_scale=spatial_scale,
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
    )


def _align(
    g: Graph, levels: list[Value], rois: Value, counts: Value | None, grid: dict[str, Any], **pyramid: Any
) -> Value:
    grid = {"aligned": False} | grid | {"sampling_ratio": max(grid["sampling_ratio"], 0)}
    results = {"y": _pooled(levels[0], rois, levels[0].shape[1], grid)}
    inputs = {"x": levels, "rois": rois, "rois_num": counts}
    return g.custom(ops.MultiLevelRoiAlign, results, **inputs, **grid, **pyramid)[0]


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
    images = _image_of_each_box(g, rois, counts)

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


def pool_from_pyramid(g: Graph, pooled: Value, order: Value) -> Value | None:
    """One node for `gather(concat(roi_align(level) for each level), restore_index)`, or None."""
    distribution, joined = arguments_of(order, distribute_fpn_proposals), arguments_of(pooled, concat)
    if g.prefer_standard or not distribution or not joined or g.axis(pooled, joined["axis"]) != 0:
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
