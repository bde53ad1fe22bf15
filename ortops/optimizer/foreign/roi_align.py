"""MMDeploy's RoiAlign over a feature pyramid."""

import operator
from functools import partial, reduce

import numpy as np

from ortops import ops
from ortops.graph.editing import Edit
from ortops.graph.values import Value
from ortops.optimizer.foreign.reading import as_declared, as_float32, float_type, require, translation

_AVERAGE = 1
# A box at this many strides lies outside the map, and so pools zeros.
_OUTSIDE = -8


@translation("MMCVMultiLevelRoiAlign", "MultiLevelRoiAlign")
def multi_level_roi_align(
    g: Edit,
    rois: Value,
    /,
    *levels: Value,
    featmap_strides: list[float],
    pool_mode: int,
    output_height: int = 7,
    output_width: int = 7,
    sampling_ratio: int = 2,
    roi_scale_factor: float = -1,
    finest_scale: int = 56,
    aligned: int = 0,
) -> list[Value]:
    require(pool_mode == _AVERAGE, f"pool_mode={pool_mode}: only averaging ({_AVERAGE}) has one")
    strides = featmap_strides[: len(levels)]
    require(
        0 < len(strides) == len(levels) and min(strides) > 0,
        f"featmap_strides={featmap_strides} on {len(levels)} maps",
    )
    require(finest_scale > 0, f"finest_scale={finest_scale}")
    areas = ops.level_areas(
        lambda area: np.log2(np.float32(np.sqrt(area) / np.float32(finest_scale) + np.float64(1e-6))),
        range(1, len(levels)),
    )
    pool = partial(
        g.ours,
        ops.MultiLevelRoiAlign,
        pooled_height=output_height,
        pooled_width=output_width,
        sampling_ratio=max(sampling_ratio, 0),
        aligned=bool(aligned),
    )
    maps = [as_float32(g, level, [None] * 4) for level in levels]
    image, starts, ends = g.ops("Split", as_float32(g, rois, [None, 5]), [1, 2, 2], axis=1, results=3)
    sizes = ends - starts
    is_scaled = roi_scale_factor > 0 and roi_scale_factor != 1
    if is_scaled:
        centres, halves = (starts + ends) * 0.5, (sizes + 1) * (roi_scale_factor / 2) - 0.5
        starts, ends = centres - halves, centres + halves
    boxes = g.concat([starts, g.op("Max", starts, ends)], 1)

    # The plugin chooses the level before it scales a box or mends an inverted one. Our operator chooses it
    # from the box that it pools, which is as good when inverted boxes take no samples on any level.
    if len(maps) == 1 or (not is_scaled and aligned and sampling_ratio <= 0):
        scales = [1 / stride for stride in strides]
        y = pool(rois=g.concat([image, boxes], 1), x=maps, spatial_scales=scales, level_areas=areas)
    else:
        reached = g.cast(g.op("ReduceProd", sizes, [1]) >= np.array(areas), np.int64)
        level_of_box = g.op("ReduceSum", reached, [1])
        parts = []
        for level, (x, stride) in enumerate(zip(maps, strides, strict=True)):
            own_boxes = g.where(level_of_box.equals(level), boxes, _OUTSIDE * stride)
            parts.append(pool(rois=g.concat([image, own_boxes], 1), x=[x], spatial_scales=[1 / stride]))
        y = reduce(operator.add, parts)
    return as_declared(g, [y], [float_type(levels[0])])
