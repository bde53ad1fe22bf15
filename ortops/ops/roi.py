"""Operators that pool a feature map over boxes."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np

from ortops.ops.fields import COORDINATE, FLOAT32, INT32, INT64, Input, Output, Require, attribute
from ortops.ops.operator import Operator

_MAX_BINS = 4096
_MAX_SAMPLES = 1024
_MAX_CHANNELS = 2**31 - 1

_BOX_CONDITIONS = [
    Require("rois", "D == 4 or D == 5", "4 or 5 columns"),
    Require("rois", "not rois_num or D == 4", "4 columns when rois_num is given"),
    Require("rois_num", "rois_num or D == 5 or N == 1", "counts per image for [R, 4] boxes unless N is 1"),
]
_MAP_CONDITIONS = [
    *_BOX_CONDITIONS,
    Require("x", "0 < H <= 1 << 24 and 0 < W <= 1 << 24", "a height and a width from 1 to 2^24"),
    Require("x", "H * W < 1 << 31", "fewer than 2^31 cells in one channel"),
]


_MAP = "The feature map."
_BOXES = "Boxes `(x1, y1, x2, y2)` in image coordinates. With 5 columns, the image's index comes first."
_COUNTS = "How many of the 4-column boxes belong to each image, in order. Not needed when N is 1."
_OFFSETS = "For each box, class of channels and part: a shift along x, then one along y, in box sizes."


class _Grid(Operator):
    pooled_height: int = attribute("Rows of bins (PH).", default=1, at_least=1, at_most=_MAX_BINS)
    pooled_width: int = attribute("Columns of bins (PW).", default=1, at_least=1, at_most=_MAX_BINS)


class _ScaledGrid(_Grid):
    conditions = _MAP_CONDITIONS

    spatial_scale: float = attribute("Map cells per image pixel (S).", default=1.0, above=0)


class RoiPool(_ScaledGrid):
    """Max-pools each box onto a fixed grid, as Paddle's and torchvision's `roi_pool` do.

        top  = round(y1 * S)
        step = max(round(y2 * S) - top + 1, 1) / PH
        bin i takes rows top + floor(i * step) up to top + ceil((i + 1) * step), cut to the map

    An empty bin gives 0. NaN and -inf never win: a bin with nothing else gives the lowest finite float.
    """

    x: str = Input("N C H W", _MAP)
    rois: str = Input("R D", _BOXES, COORDINATE)
    rois_num: str | None = Input("N", _COUNTS, INT32, default=None)
    y: str = Output("R C pooled_height pooled_width", "The largest value of each bin.")
    argmax: str | None = Output(
        "R C pooled_height pooled_width",
        "Its place `h * W + w`, the first on a tie, or -1 if no value won.",
        INT64,
        default=None,
    )


class RoiPoolGrad(_ScaledGrid):
    """The gradient of `RoiPool`: each `dy` goes to the cell that won its bin.

    The CPU repeats its result exactly. CUDA adds atomically, so the last bits vary between runs.
    """

    dy: str = Input("R C pooled_height pooled_width", "The gradient of `y`.")
    x: str = Input("N C H W", _MAP)
    rois: str = Input("R D", _BOXES, COORDINATE)
    rois_num: str | None = Input("N", _COUNTS, INT32, default=None)
    argmax: str | None = Input(
        "R C pooled_height pooled_width", "From the forward pass; found again if absent.", INT64, default=None
    )
    dx: str = Output("N C H W", "The gradient of `x`.")


class _PositionSensitive(_ScaledGrid):
    output_channels: int | None = attribute(
        "Channels of `y`.",
        default=None,
        derived="C // (pooled_height * pooled_width)",
        at_least=1,
        at_most=_MAX_CHANNELS,
    )


_ONE_CHANNEL_PER_BIN = Require(
    "x",
    "C == output_channels * pooled_height * pooled_width",
    "output_channels * pooled_height * pooled_width channels",
)


class _PSRoiPool(_PositionSensitive):
    conditions = [*_MAP_CONDITIONS, _ONE_CHANNEL_PER_BIN]

    convention: Literal["paddle", "torchvision"] = attribute("Whose bin edges to use.", default="paddle")


class PSRoiPool(_PSRoiPool):
    """Position-sensitive average pooling (R-FCN): bin `(i, j)` of output channel `c` is the mean of
    input channel `(c * PH + i) * PW + j` over that bin, or 0 if the bin is empty.

        paddle:       top  = round(y1) * S
                      step = max((round(y2) + 1) * S - top, 0.1) / PH
                      rows floor(i * step + top) up to ceil((i + 1) * step + top), cut to 0..H
        torchvision:  top  = round(y1 * S)
                      step = max(round(y2 * S) - top, 1) / PH
                      rows top + floor(i * step) up to top + ceil((i + 1) * step), cut to 0..H - 1

    Like torchvision's `ps_roi_pool`, that convention never reads the last row or column.
    """

    x: str = Input("N C H W", _MAP)
    rois: str = Input("R D", _BOXES, COORDINATE)
    rois_num: str | None = Input("N", _COUNTS, INT32, default=None)
    y: str = Output("R output_channels pooled_height pooled_width", "The mean of each bin.")


class PSRoiPoolGrad(_PSRoiPool):
    """The gradient of `PSRoiPool`. It uses the forward bins, which torchvision's backward does not at
    the map's edge.

    The CPU repeats its result exactly. CUDA adds atomically, so the last bits vary between runs.
    """

    dy: str = Input("R output_channels pooled_height pooled_width", "The gradient of `y`.")
    x: str = Input("N C H W", _MAP)
    rois: str = Input("R D", _BOXES, COORDINATE)
    rois_num: str | None = Input("N", _COUNTS, INT32, default=None)
    dx: str = Output("N C H W", "The gradient of `x`.")


class _DeformablePSRoiPool(_ScaledGrid):
    conditions = [
        *_MAP_CONDITIONS,
        Require("x", "output_channels > 0 or C == 0", "a channel for each group"),
        Require(
            "x",
            "C >= output_channels * group_size[0] * group_size[1]",
            "at least output_channels * group_size[0] * group_size[1] channels",
        ),
        Require(
            "trans",
            "not trans or (K2 > 0 and K2 % 2 == 0 and output_channels % (K2 // 2) == 0)",
            "two channels for each class, and a number of classes that divides output_channels",
        ),
    ]

    group_size: Sequence[int] = attribute(
        "Rows and columns of position-sensitive groups (GH, GW).",
        default=(1, 1),
        length=2,
        at_least=1,
        at_most=_MAX_BINS,
    )
    output_channels: int | None = attribute(
        "Channels of `y`.",
        default=None,
        derived="C // (group_size[0] * group_size[1])",
        at_least=1,
        at_most=_MAX_CHANNELS,
    )
    part_size: Sequence[int] | None = attribute(
        "Rows and columns of `trans` (TH, TW).",
        default=None,
        derived="[pooled_height, pooled_width]",
        length=2,
        at_least=1,
        at_most=_MAX_BINS,
    )
    sample_per_part: int = attribute(
        "Samples along each side of a bin (Q).", default=1, at_least=1, at_most=_MAX_SAMPLES
    )
    trans_std: float = attribute("Multiplies `trans`.", default=0.1)


class DeformablePSRoiPool(_DeformablePSRoiPool):
    """Average pooling over bins that learned offsets have moved (Deformable ConvNets), as in Paddle 2's
    `deformable_psroi_pooling`.

        top    = round(y1) * S - 0.5
        length = max((round(y2) + 1) * S - 0.5 - top, 0.1)
        step   = length / PH
        shift  = trans[r, 2 * class + 1, floor(i / PH * TH), floor(j / PW * TW)] * trans_std
        bin i is sampled at (i * step + top) + shift * length + s * (step / Q), for s = 0..Q - 1

    Samples within half a cell of the map are read bilinearly and averaged; a bin with none gives 0.
    Output channel `c` reads input channel `(c * GH + floor(i * GH / PH)) * GW + floor(j * GW / PW)`,
    and the classes split the output channels evenly. A shift that is not finite gives NaN.
    """

    x: str = Input("N C H W", _MAP)
    rois: str = Input("R D", _BOXES, COORDINATE)
    rois_num: str | None = Input("N", _COUNTS, INT32, default=None)
    trans: str | None = Input("R K2 part_size[0] part_size[1]", _OFFSETS, default=None)
    y: str = Output("R output_channels pooled_height pooled_width", "The mean of each bin's samples.")
    top_count: str | None = Output(
        "R output_channels pooled_height pooled_width", "How many samples counted.", FLOAT32, default=None
    )


class DeformablePSRoiPoolGrad(_DeformablePSRoiPool):
    """The gradients of `DeformablePSRoiPool`. The slope is 0 at a sample that lies on a cell or was
    moved onto the map's edge. A shift that is not finite gives NaN in `dtrans` and adds nothing to `dx`.

    The CPU repeats its result exactly. CUDA adds atomically, so the last bits vary between runs.
    """

    conditions = [
        *_DeformablePSRoiPool.conditions,
        Require("trans", "trans or not dtrans", "this input when the node has the output dtrans"),
    ]

    dy: str = Input("R output_channels pooled_height pooled_width", "The gradient of `y`.")
    x: str = Input("N C H W", _MAP)
    rois: str = Input("R D", _BOXES, COORDINATE)
    rois_num: str | None = Input("N", _COUNTS, INT32, default=None)
    trans: str | None = Input("R K2 part_size[0] part_size[1]", _OFFSETS, default=None)
    dx: str = Output("N C H W", "The gradient of `x`.")
    dtrans: str | None = Output("R K2 part_size[0] part_size[1]", "The gradient of `trans`.", default=None)


class _AlignedGrid(_Grid):
    sampling_ratio: int = attribute(
        "Samples along each side of a bin (Q); 0 takes as many as the bin has cells.",
        default=0,
        at_least=0,
        at_most=_MAX_SAMPLES,
    )


class _Pyramid(_AlignedGrid):
    conditions = [
        *_BOX_CONDITIONS,
        Require("spatial_scales", "len(spatial_scales) == len(x)", "one scale for each level"),
        Require("level_areas", "len(level_areas) == len(x) - 1", "one area for each level after the first"),
    ]

    spatial_scales: Sequence[float] = attribute("Map cells per image pixel, for each level.", above=0)
    level_areas: Sequence[float] = attribute(
        "The least box area of each level after the first.", default=(), at_least=0
    )
    pixel_offset: bool = attribute("Count the last pixel of each side in the area.", default=False)
    aligned: bool = attribute("Put pixel centres at half coordinates.", default=True)


class MultiLevelRoiAlign(_Pyramid):
    """RoiAlign over a feature pyramid: each box is pooled from the level that suits its area, and rows
    keep the order of the boxes. With one level it is plain RoiAlign.

        area  = (x2 - x1 + pixel_offset) * (y2 - y1 + pixel_offset), or 0 if x2 < x1 or y2 < y1
        level = how many of level_areas are <= area, and S is that level's scale
        top   = y1 * S - offset                        offset is 0.5 when aligned, else 0
        step  = (y2 * S - offset - top) / PH           unless aligned, the length is at least 1
        Q     = sampling_ratio, or ceil(step) if that is 0
        bin i is sampled at (top + i * step) + (s + 0.5) * step / Q, for s = 0..Q - 1

    Samples are read bilinearly and averaged; those more than one cell outside the map count as 0.
    Frameworks find the level through a logarithm, whose last bit differs between machines.
    `ortops.ops.level_areas` turns such a rule into thresholds, which every device applies alike.
    """

    rois: str = Input("R D", _BOXES, COORDINATE)
    rois_num: str | None = Input("N", _COUNTS, INT32, default=None)
    x: Sequence[str] = Input("N C _ _", "The levels, finest first.", variadic=True)
    y: str = Output("R C pooled_height pooled_width", "The mean of each bin's samples.")


class NhwcRoiAlign(_Pyramid):
    """`MultiLevelRoiAlign` on channels-last levels, which it reads without repacking them."""

    since_version = 2
    devices = ("cpu",)
    has_shape_rule = True

    rois: str = Input("R D", _BOXES, FLOAT32)
    rois_num: str | None = Input("N", _COUNTS, INT32, default=None)
    x: Sequence[str] = Input("N _ _ C", "The levels, finest first.", FLOAT32, variadic=True)
    y: str = Output(None, "[R, PH, PW, C], or [R, C, PH, PW] if `y_layout` is `nchw`.", FLOAT32)
    y_layout: Literal["nhwc", "nchw"] = attribute("The order of the axes of `y`.", default="nhwc")


class PSRoiAlign(_PositionSensitive, _AlignedGrid):
    """Position-sensitive RoiAlign, as torchvision's `ps_roi_align`: the samples of an aligned
    `MultiLevelRoiAlign` on the channels of `PSRoiPool`.

    With `sampling_ratio` 0, a box without height or width has no samples and gives NaN, as it does there.
    """

    conditions = [*_MAP_CONDITIONS, _ONE_CHANNEL_PER_BIN]

    x: str = Input("N C H W", _MAP)
    rois: str = Input("R D", _BOXES, COORDINATE)
    rois_num: str | None = Input("N", _COUNTS, INT32, default=None)
    y: str = Output("R output_channels pooled_height pooled_width", "The mean of each bin's samples.")


def level_areas(level_of: Callable[[np.float32], float], levels: Iterable[float]) -> list[float]:
    """For each of `levels`, the least float32 area that the rising function `level_of` takes that high."""

    def area(bits: int) -> np.float32:
        return np.uint32(bits).view(np.float32)

    finite_floats = range(0x7F7FFFFF)
    with np.errstate(divide="ignore"):
        least = [bisect_left(finite_floats, level, key=lambda bits: level_of(area(bits))) for level in levels]
    return [float(area(bits)) for bits in least]
