"""RoI pooling. The geometry follows the kernels' step by step, because it decides which cells are read.

ONNX has only RoiAlign in a form that every runtime takes. The others gather from an NHWC copy of the map in a
loop, one cell of every bin in each pass, so their memory stays a small multiple of the output's.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ortops import ops
from ortops.errors import Unsupported
from ortops.graph.builder import END, Builder
from ortops.graph.values import Value
from ortops.lowering.base import Outputs, lowers
from ortops.lowering.steps import (
    LOWEST,
    columns,
    flat,
    greater,
    largest,
    lesser,
    reshaped,
    round_half_away,
    running_totals,
    sizes,
    total,
    true_at,
)

# Max pooling reads windows of this many rows or columns, merged beforehand, where a bin has as many.
_MERGED = 3
_HALF_OF_THE_DIGITS = 2**12  # of float32's 24 bits


class _Rois(NamedTuple):
    images: Value
    corners: Value
    """[R, 4], with zeros in place of a box that is not finite."""
    poison: Value
    """[R, 1, 1, 1]: NaN for such a box, else 0. It is added to the result."""


def _read_rois(g: Builder, rois: Value, rois_num: Value | None) -> _Rois:
    if rois_num is not None:
        ends = running_totals(g, rois_num)
        images = total(g, g.unsqueeze(g.arange(g.size(rois, 0)), [1]) >= ends, [1])
    elif rois.shape[1] == 4:
        images = g.full(g.shape(rois, 0, 1), 0, np.int64)
    else:  # This is the first of 5 columns, and 0 if there turn out to be 4.
        images = g.take(rois, 0, 1) * g.cast(g.size(rois, 1) - 4, np.float32)
    corners = rois if rois.shape[1] == 4 else g.take(rois, [-4, -3, -2, -1], 1)
    poison = total(g, corners * 0, [1], keepdims=True)
    images = g.where(g.op("IsNaN", images), 0, images) if images.dtype.kind == "f" else images
    corners = g.where(g.op("IsNaN", poison), 0, corners)
    return _Rois(g.cast(images, np.int64), corners, g.unsqueeze(poison, [2, 3]))


class _Axis(NamedTuple):
    """The boxes and the map along y or x. Tensors broadcast to [R, classes of channels, PH, PW]."""

    start: Value
    end: Value
    bins: int
    bin: np.ndarray
    """Each bin's index."""
    size: Value


def _axes(g: Builder, op: Any, x: Value, rois: _Rois) -> tuple[_Axis, _Axis]:
    x1, y1, x2, y2 = (g.unsqueeze(each, [1, 2, 3]) for each in columns(g, rois.corners, 4))
    height, width = (g.cast(g.size(x, axis), np.float32) for axis in (2, 3))
    rows = np.arange(op.pooled_height, dtype=np.float32)[:, None]
    return (
        _Axis(y1, y2, op.pooled_height, rows, height),
        _Axis(x1, x2, op.pooled_width, np.arange(op.pooled_width, dtype=np.float32), width),
    )


def _divided(g: Builder, x: Value, divisor: int) -> Value:
    """The correctly rounded quotient, even in OpenVINO, which multiplies by the divisor's reciprocal."""
    quotient = _unfused(g, x / divisor)
    if divisor.bit_count() == 1 or divisor >= _HALF_OF_THE_DIGITS:
        return quotient
    # Each half of the quotient's digits has an exact product with the divisor, so the remainder is exact.
    finite = g.clip(quotient, -1e30, 1e30)
    large = _unfused(g, finite * (_HALF_OF_THE_DIGITS + 1))
    high = _unfused(g, large - _unfused(g, large - finite))
    remainder = _unfused(g, x - high * divisor) - _unfused(g, finite - high) * divisor
    return _unfused(g, quotient + _unfused(g, g.clip(remainder, -1, 1) / divisor))


class _Span(NamedTuple):
    """The cells of each bin along one axis."""

    first: Value
    length: Value


def _span(g: Builder, start: Value, end: Value, limit: Value) -> _Span:
    first, last = (lesser(g, greater(g, each, 0), limit) for each in (start, end))
    return _Span(first, greater(g, last - first, 0))


def _whole_bins(g: Builder, axis: _Axis, scale: float, extra: int, limit: Value) -> _Span:
    start, end = (round_half_away(g, each * scale) for each in (axis.start, axis.end))
    step = _divided(g, greater(g, end - start + extra, 1), axis.bins)
    return _span(
        g, start + g.op("Floor", step * axis.bin), start + g.op("Ceil", step * (axis.bin + 1)), limit
    )


def _index(g: Builder, cell: Value, size: Value) -> Value:
    """The nearest cell that exists."""
    return g.cast(greater(g, lesser(g, cell, size - 1), 0), np.int64)


def _for_each_pair(
    g: Builder, rows: Value, across: Value, update: Callable[[Value, Value, Value], Value], start: Value
) -> Value:
    """Applies `update(result, i, j)` for each `i` below `rows` and `j` below `across`."""

    def body(step: Value, result: Value) -> list[Value]:
        row = step / across
        return [update(result, row, step - row * across)]

    return g.loop(body, start, trips=rows * across)[0]


@lowers(ops.RoiPool)
def _roi_pool(g: Builder, op: ops.RoiPool, x: Value, rois: Value, rois_num: Value | None) -> Outputs:
    """It lowers to a `Loop` of `Gather` and `Max`, because TensorRT has no `MaxRoiPool`. A node that has the
    output `argmax` is refused.
    """
    if op.argmax:
        raise Unsupported("the output argmax")
    boxes = _read_rois(g, rois, rois_num)
    batch, channels, height, width = sizes(g, x)
    x = g.where(x > LOWEST, x, LOWEST)
    windows = [(rows, across) for rows in (1, _MERGED) for across in (1, _MERGED)]
    maps = [
        g.op("MaxPool", x, kernel_shape=window, pads=[0, 0, window[0] - 1, window[1] - 1])
        for window in windows[1:]
    ]
    nhwc = g.transpose(g.concat([x, *maps], 0), [0, 2, 3, 1])
    table = reshaped(g, nhwc, batch * len(windows) * height * width, channels)

    axes = _axes(g, op, x, boxes)
    spans = [_whole_bins(g, axis, op.spatial_scale, 1, axis.size) for axis in axes]
    are_long = [span.length >= _MERGED for span in spans]
    strides = [g.cast(each, np.float32) * (_MERGED - 1) + 1 for each in are_long]
    window = g.cast(are_long[0], np.int64) * 2 + g.cast(are_long[1], np.int64)
    planes = window * batch + g.unsqueeze(boxes.images, [1, 2, 3])

    def cell(axis: int, step: Value) -> Value:
        """The last window ends with the bin, and is read again in any further steps."""
        (first, length), stride = spans[axis], strides[axis]
        return _index(
            g, first + lesser(g, stride * g.cast(step, np.float32), length - stride), axes[axis].size
        )

    def update(best: Value, i: Value, j: Value) -> Value:
        return greater(g, best, g.take(table, (planes * height + cell(0, i)) * width + cell(1, j), 0))

    steps = (
        g.cast(largest(g, g.op("Ceil", span.length / stride), 1), np.int64)
        for span, stride in zip(spans, strides, strict=True)
    )
    lowest = g.full([g.size(rois, 0), 1, op.pooled_height, op.pooled_width, channels], LOWEST, np.float32)
    best = g.transpose(
        g.squeeze(_for_each_pair(g, next(steps), next(steps), update, lowest), [1]), [0, 3, 1, 2]
    )
    return [g.where(spans[0].length * spans[1].length > 0, best, 0) + boxes.poison]


class _Taps(NamedTuple):
    """What the bins read along one axis: `at(step)` gives a cell and its weight, for each of the `steps`."""

    steps: Value
    at: Callable[[Value], tuple[Value, Value]]


class _Channels(NamedTuple):
    """Which channels a bin reads. The map has them as [classes, per_class, groups]."""

    classes: Value | int
    per_class: Value
    groups: int
    group: np.ndarray
    """That of each bin."""


def _one_channel_per_bin(g: Builder, op: Any, x: Value) -> _Channels:
    bins = op.pooled_height * op.pooled_width
    return _Channels(1, g.size(x, 1) / bins, bins, np.arange(bins).reshape(op.pooled_height, op.pooled_width))


def _weighted_sums(
    g: Builder, x: Value, images: Value, channels: _Channels, rows: _Taps, across: _Taps
) -> Value:
    """The sums [R, classes, per_class, PH, PW]."""
    batch, _, height, width = sizes(g, x)
    classes, per_class, groups, group = channels
    used = g.slice(x, [1], 0, per_class * classes * groups)
    nhwc = g.transpose(reshaped(g, used, batch * classes, per_class, groups * height * width), [0, 2, 1])
    table = reshaped(g, nhwc, batch * classes * groups * height * width, per_class)
    planes = (
        g.unsqueeze(images, [1, 2, 3]) * classes + g.unsqueeze(g.arange(classes), [1, 2])
    ) * groups + group

    def update(sums: Value, i: Value, j: Value) -> Value:
        (row, row_weight), (column, column_weight) = rows.at(i), across.at(j)
        cells = g.take(table, (planes * height + row) * width + column, 0)
        return sums + cells * g.unsqueeze(row_weight * column_weight, [4])

    zeros = g.full([g.size(images, 0), classes, *group.shape, per_class], 0, np.float32)
    return g.transpose(_for_each_pair(g, rows.steps, across.steps, update, zeros), [0, 1, 4, 2, 3])


def _scaled_pixels(g: Builder, axis: _Axis, scale: float) -> list[Value]:
    """Where the box's first whole pixel starts on the map, and where its last one ends."""
    corners = round_half_away(g, axis.start), _unfused(g, round_half_away(g, axis.end) + 1)
    return [_unfused(g, each * scale) for each in corners]


def _paddle_bins(g: Builder, axis: _Axis, scale: float) -> _Span:
    start, end = _scaled_pixels(g, axis, scale)
    step = _divided(g, greater(g, end - start, 0.1), axis.bins)
    edges = _unfused(g, step * axis.bin) + start, _unfused(g, step * (axis.bin + 1)) + start
    return _span(g, g.op("Floor", edges[0]), g.op("Ceil", edges[1]), axis.size)


def _unfused(g: Builder, x: Value) -> Value:
    """Keeps a runtime from merging the steps before and after, which would round differently."""
    return greater(g, x, LOWEST)


@lowers(ops.PSRoiPool)
def _ps_roi_pool(g: Builder, op: ops.PSRoiPool, x: Value, rois: Value, rois_num: Value | None) -> Outputs:
    """It lowers to a `Loop` with one pass for each cell of the largest bin."""
    boxes = _read_rois(g, rois, rois_num)
    axes = _axes(g, op, x, boxes)
    spans = [
        _paddle_bins(g, axis, op.spatial_scale)
        if op.convention == "paddle"
        else _whole_bins(g, axis, op.spatial_scale, 0, axis.size - 1)
        for axis in axes
    ]

    def taps(axis: _Axis, span: _Span) -> _Taps:
        def at(step: Value) -> tuple[Value, Value]:
            offset = g.cast(step, np.float32)
            cell = span.first + lesser(g, span.length - 1, offset)
            return _index(g, cell, axis.size), g.cast(span.length > offset, np.float32)

        return _Taps(g.cast(largest(g, span.length, 1), np.int64), at)

    sums = _weighted_sums(g, x, boxes.images, _one_channel_per_bin(g, op, x), *map(taps, axes, spans))
    return [g.squeeze(sums, [1]) / greater(g, spans[0].length * spans[1].length, 1) + boxes.poison]


def _bilinear(g: Builder, points: Value, counts: Value, size: Value) -> _Taps:
    """Two taps for each of the samples `points` [samples, ...]. Those for which `counts` is false weigh 0."""
    points = greater(g, lesser(g, g.where(counts, points, 0), size - 1), 0)
    low, weight = g.op("Floor", points), g.cast(counts, np.float32)
    cells = g.cast(g.concat([low, g.op("Ceil", points)], 0), np.int64)
    weights = g.concat([(1 - (points - low)) * weight, (points - low) * weight], 0)
    return _Taps(g.size(cells, 0), lambda step: (g.take(cells, step, 0), g.take(weights, step, 0)))


def _is_near(points: Value, size: Value, margin: float) -> Value:
    return (points >= -margin) & (points <= size - 1 + margin)


def _sample_numbers(g: Builder, count: Value | int) -> Value:
    return g.unsqueeze(g.arange(count, np.float32), [1, 2, 3, 4])


@lowers(ops.PSRoiAlign)
def _ps_roi_align(g: Builder, op: ops.PSRoiAlign, x: Value, rois: Value, rois_num: Value | None) -> Outputs:
    """It lowers to a `Loop` with four passes for each sample of the largest bin."""
    boxes = _read_rois(g, rois, rois_num)
    taps, counts = [], []
    for axis in _axes(g, op, x, boxes):
        start, end = (_unfused(g, each * op.spatial_scale) - 0.5 for each in (axis.start, axis.end))
        step = _divided(g, end - start, axis.bins)
        count = g.scalar(op.sampling_ratio, np.float32) if op.sampling_ratio else g.op("Ceil", step)
        numbers = _sample_numbers(g, largest(g, count, 1))
        points = start + _unfused(g, step * axis.bin) + (numbers + 0.5) * step / count
        taps.append(_bilinear(g, points, (numbers < count) & _is_near(points, axis.size, 1), axis.size))
        counts.append(count)
    sums = _weighted_sums(g, x, boxes.images, _one_channel_per_bin(g, op, x), *taps)
    return [g.squeeze(sums, [1]) / (counts[0] * counts[1]) + boxes.poison]


def _shifts(g: Builder, op: ops.DeformablePSRoiPool, trans: Value, axes: tuple[_Axis, _Axis]) -> list[Value]:
    """How far each bin moves along y and along x, in box sizes."""
    for index, (axis, parts) in enumerate(
        zip(axes, op.part_size or (op.pooled_height, op.pooled_width), strict=True)
    ):
        part = np.floor(axis.bin.ravel() / np.float32(axis.bins) * np.float32(parts)).astype(np.int64)
        trans = g.take(trans, part, 2 + index)
    return [g.slice(trans, [1], first, END, 2) * op.trans_std for first in (1, 0)]


@lowers(ops.DeformablePSRoiPool)
def _deformable_pool(
    g: Builder,
    op: ops.DeformablePSRoiPool,
    x: Value,
    rois: Value,
    rois_num: Value | None,
    trans: Value | None,
) -> Outputs:
    """It lowers to a `Loop` with four passes for each sample of a bin."""
    boxes = _read_rois(g, rois, rois_num)
    axes = _axes(g, op, x, boxes)
    shifts = _shifts(g, op, trans, axes) if trans else [g.scalar(0, np.float32)] * 2
    taps, counts, groups = [], [], []
    for axis, shift, group_count in zip(axes, shifts, op.group_size, strict=True):
        start, end = (each - 0.5 for each in _scaled_pixels(g, axis, op.spatial_scale))
        length = greater(g, end - start, 0.1)
        step = _divided(g, length, axis.bins)
        first = _unfused(g, step * axis.bin) + start + _unfused(g, shift * length)
        spacing = _divided(g, step, op.sample_per_part)
        points = first + _unfused(g, _sample_numbers(g, op.sample_per_part) * spacing)
        is_counted = _is_near(points, axis.size, 0.5) & ~g.op("IsNaN", boxes.poison + shift * 0)
        taps.append(_bilinear(g, points, is_counted, axis.size))
        counts.append(total(g, is_counted, [0]))
        group = np.floor(axis.bin * np.float32(group_count) / np.float32(axis.bins))
        groups.append(np.minimum(group, group_count - 1).astype(np.int64))

    group_count = op.group_size[0] * op.group_size[1]
    outputs = g.scalar(op.output_channels) if op.output_channels else g.size(x, 1) / group_count
    classes = g.size(trans, 1) / 2 if trans else 1
    channels = _Channels(classes, outputs / classes, group_count, groups[0] * op.group_size[1] + groups[1])
    sums = _weighted_sums(g, x, boxes.images, channels, *taps)
    count = g.unsqueeze(counts[0] * counts[1], [2])
    poison = g.unsqueeze(boxes.poison + shifts[0] * 0 + shifts[1] * 0, [2])
    results = sums / greater(g, count, 1) + poison, g.expand(count, g.shape(sums))
    return [
        reshaped(g, each, g.size(rois, 0), outputs, op.pooled_height, op.pooled_width) for each in results
    ]


@lowers(ops.MultiLevelRoiAlign)
def _multi_level_roi_align(
    g: Builder, op: ops.MultiLevelRoiAlign, rois: Value, rois_num: Value | None, x: list[Value]
) -> Outputs:
    """It lowers to one `RoiAlign` for each level, on that level's boxes."""
    boxes = _read_rois(g, rois, rois_num)
    if len(x) == 1:
        return [_roi_align(g, op, x[0], boxes.corners, boxes.images, op.spatial_scales[0]) + boxes.poison]
    x1, y1, x2, y2 = columns(g, boxes.corners, 4)
    area = g.where((x2 < x1) | (y2 < y1), 0, (x2 - x1 + op.pixel_offset) * (y2 - y1 + op.pixel_offset))
    levels = total(g, g.unsqueeze(area, [1]) >= op.level_areas, [1])
    members = [flat(g, true_at(g, levels.equals(level))) for level in range(len(x))]
    pooled = [
        _roi_align(g, op, level, g.take(boxes.corners, rows, 0), g.take(boxes.images, rows, 0), scale)
        for level, rows, scale in zip(x, members, op.spatial_scales, strict=True)
    ]
    numbers = g.arange(g.size(rois, 0))
    places = g.op("ScatterElements", numbers, g.concat(members, 0), numbers)
    return [g.take(g.concat(pooled, 0), places, 0) + boxes.poison]


def _roi_align(
    g: Builder, op: ops.MultiLevelRoiAlign, x: Value, corners: Value, images: Value, scale: float
) -> Value:
    if op.aligned and not op.sampling_ratio:
        # A box without samples must give 0, as one off the map does. ONNX Runtime would fail on it.
        x1, y1, x2, y2 = columns(g, _unfused(g, corners * scale) - 0.5, 4)
        off_the_map = np.array([-4, -4, -3, -3], np.float32) / np.float32(scale)
        corners = g.where(g.unsqueeze((x1 < x2) & (y1 < y2), [1]), corners, off_the_map)
    return g.op(
        "RoiAlign",
        x,
        corners,
        images,
        output_height=op.pooled_height,
        output_width=op.pooled_width,
        spatial_scale=float(scale),
        sampling_ratio=op.sampling_ratio,
        coordinate_transformation_mode="half_pixel" if op.aligned else "output_half_pixel",
    )
