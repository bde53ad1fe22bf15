"""The RoI operators.

Each averaging operator is a set of linear reads, `rows @ plane @ columns`; its gradient is the transpose.
Geometry is float32 throughout, since it decides which cells are read.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ortops import ops
from ortops.errors import OrtopsError
from ortops.reference.base import Array, compute

float32: Any = np.float32
HALF = float32(0.5)


def _round(value: Any) -> Any:
    return float32(np.trunc(np.float64(value) + np.copysign(0.5, value)))


def _boxes(rois: Array, rois_num: Array | None, batch: int) -> Iterator[tuple[int, int, Array]]:
    """The row, image and corners `[[y1, y2], [x1, x2]]` of each finite box."""
    if rois.shape[1] == 5:
        images = rois[:, 0]
    else:
        images = np.repeat(np.arange(batch), [len(rois)] if rois_num is None else rois_num)
    if len(images) != len(rois) or not np.isin(images, np.arange(batch)).all():
        raise OrtopsError("rois: expected each box to belong to an image of the batch")
    for row, (x1, y1, x2, y2) in enumerate(rois[:, -4:]):
        if np.isfinite([x1, y1, x2, y2]).all():
            yield row, int(images[row]), np.array([[y1, y2], [x1, x2]])


def _blank_rows(op: Any, rois: Array, channels: int) -> Array:
    return np.full((len(rois), channels, op.pooled_height, op.pooled_width), np.nan)


def _spans(starts: Array, ends: Array, limit: int) -> list[slice]:
    edges = np.fmin(np.fmax([starts, ends], 0), limit).astype(int)
    return [slice(start, max(start, end)) for start, end in edges.T]


def _whole_bins(ends: Array, scale: float, bins: int, extra: int, limit: int) -> list[slice]:
    first, last = np.clip(_round(ends * float32(scale)), -(2**40), 2**40).astype(np.int64)
    edges = np.arange(bins + 1, dtype=float32) * (float32(max(last - first + extra, 1)) / float32(bins))
    return _spans(first + np.floor(edges[:-1]).astype(int), first + np.ceil(edges[1:]).astype(int), limit)


def _max_pool(op: Any, x: Array, rois: Array, rois_num: Array | None) -> tuple[Array, Array]:
    batch, channels, height, width = x.shape
    lowest = np.finfo(float32).min
    y = _blank_rows(op, rois, channels)
    argmax = np.full(y.shape, -1)
    places = np.arange(height * width).reshape(height, width)
    for row, image, (ys, xs) in _boxes(rois, rois_num, batch):
        y[row] = 0
        for i, rows in enumerate(_whole_bins(ys, op.spatial_scale, op.pooled_height, 1, height)):
            for j, columns in enumerate(_whole_bins(xs, op.spatial_scale, op.pooled_width, 1, width)):
                cells = places[rows, columns].ravel()
                if cells.size:
                    values = np.fmax(x[image, :, rows, columns].reshape(channels, cells.size), lowest)
                    y[row, :, i, j] = best = values.max(1)
                    argmax[row, :, i, j] = np.where(best > lowest, cells[values.argmax(1)], -1)
    return y, argmax


@compute.register
def _roi_pool(op: ops.RoiPool, x: Array, rois: Array, rois_num: Array | None) -> tuple[Array, ...]:
    return _max_pool(op, x, rois, rois_num)


@compute.register
def _roi_pool_grad(
    op: ops.RoiPoolGrad, dy: Array, x: Array, rois: Array, rois_num: Array | None, argmax: Array | None
) -> tuple[Array, ...]:
    if argmax is None:
        argmax = _max_pool(op, x, rois, rois_num)[1]
    dx = np.zeros(x.shape)
    for row, image, _ in _boxes(rois, rois_num, len(x)):
        won = argmax[row] >= 0
        np.add.at(dx[image], (np.nonzero(won)[0], *np.divmod(argmax[row][won], x.shape[3])), dy[row][won])
    return (dx,)


def _mean_bins(op: Any, ends: Array, bins: int, size: int) -> list[slice]:
    if op.convention == "torchvision":
        return _whole_bins(ends, op.spatial_scale, bins, 0, size - 1)
    first, last = (_round(ends) + float32([0, 1])) * float32(op.spatial_scale)
    edges = np.arange(bins + 1, dtype=float32) * (max(last - first, float32(0.1)) / float32(bins)) + first
    return _spans(np.floor(edges[:-1]), np.ceil(edges[1:]), size)


def _mean_windows(op: Any, x: Array, rois: Array, rois_num: Array | None) -> Iterator[tuple[Any, Any]]:
    """For each bin, its index into `y` and its window in `x`."""
    bins = op.pooled_height * op.pooled_width
    for row, image, (ys, xs) in _boxes(rois, rois_num, len(x)):
        for i, rows in enumerate(_mean_bins(op, ys, op.pooled_height, x.shape[2])):
            for j, columns in enumerate(_mean_bins(op, xs, op.pooled_width, x.shape[3])):
                yield np.s_[row, :, i, j], np.s_[image, i * op.pooled_width + j :: bins, rows, columns]


@compute.register
def _ps_roi_pool(op: ops.PSRoiPool, x: Array, rois: Array, rois_num: Array | None) -> tuple[Array, ...]:
    y = _blank_rows(op, rois, x.shape[1] // (op.pooled_height * op.pooled_width))
    for output, window in _mean_windows(op, x, rois, rois_num):
        y[output] = x[window].mean((1, 2), np.float64) if x[window].size else 0
    return (y,)


@compute.register
def _ps_roi_pool_grad(
    op: ops.PSRoiPoolGrad, dy: Array, x: Array, rois: Array, rois_num: Array | None
) -> tuple[Array, ...]:
    dx = np.zeros(x.shape)
    for output, window in _mean_windows(op, x, rois, rois_num):
        dx[window] += dy[output][:, None, None] / np.prod(dx[window].shape[1:])
    return (dx,)


class _Samples(NamedTuple):
    """Bilinear samples along one axis: the cells they read, and their summed weights and slopes on each."""

    cells: Array
    weights: Array
    slopes: Array
    counted: int

    def sloped(self) -> "_Samples":
        """Slopes in place of weights, on the cells that have one."""
        return self._replace(cells=self.cells[self.slopes != 0], weights=self.slopes[self.slopes != 0])


def _bilinear(points: Array, size: int, margin: float) -> _Samples:
    """Points more than `margin` beyond the first or last cell do not count."""
    points = np.clip(points[(points >= -margin) & (points <= size - 1 + margin) & (size > 0)], 0, size - 1)
    low, high = np.floor(points).astype(int), np.ceil(points).astype(int)
    cells, slots = np.unique(np.concatenate([low, high]), return_inverse=True)
    weights = np.bincount(slots, np.concatenate([1 - (points - low), points - low]), len(cells))
    slopes = np.bincount(slots, np.concatenate([low - high, high - low]), len(cells))
    return _Samples(cells, weights, slopes, len(points))


def _read(planes: Array, rows: _Samples, columns: _Samples) -> Array:
    return rows.weights @ planes[:, rows.cells[:, None], columns.cells] @ columns.weights


class _DeformedBin(NamedTuple):
    output: Any  # Its index into y.
    planes: Any  # Its index into x.
    shift: Any  # Its index into trans, which gives the shift along x, then y.
    lengths: Array  # The box's height and width.
    finite: bool  # Whether its shift is.
    rows: _Samples
    columns: _Samples


def _deformed_bins(
    op: Any, x: Array, rois: Array, rois_num: Array | None, trans: Array | None, channels: int
) -> Iterator[_DeformedBin]:
    """Every bin of every class of channels whose box is finite."""
    grid, groups = float32([op.pooled_height, op.pooled_width]), float32(op.group_size)
    parts = float32(op.part_size or grid)
    classes = 1 if trans is None else trans.shape[1] // 2
    per_class, group_count = channels // classes, int(groups.prod())
    steps = np.arange(op.sample_per_part, dtype=float32)
    for row, image, box in _boxes(rois, rois_num, len(x)):
        first, last = ((_round(box) + float32([0, 1])) * float32(op.spatial_scale) - HALF).T
        lengths = np.maximum(last - first, float32(0.1))
        for k, i, j in np.ndindex(classes, op.pooled_height, op.pooled_width):
            place = float32([i, j])
            part = np.floor(place / grid * parts).astype(int)
            gi, gj = np.minimum(np.floor(place * groups / grid), groups - 1).astype(int)
            where = np.s_[row, 2 * k : 2 * k + 2, part[0], part[1]]
            shift = float32([0, 0]) if trans is None else trans[where][::-1] * float32(op.trans_std)
            starts = place * (lengths / grid) + first + shift * lengths
            points = starts[:, None] + steps * (lengths / grid / float32(len(steps)))[:, None]
            outputs = np.arange(k * per_class, (k + 1) * per_class)
            planes = image, outputs * group_count + gi * op.group_size[1] + gj
            samples = (_bilinear(*axis, 0.5) for axis in zip(points, x.shape[2:], strict=True))
            yield _DeformedBin(
                (row, outputs, i, j), planes, where, lengths, np.isfinite(shift).all(), *samples
            )


@compute.register
def _deformable_pool(
    op: ops.DeformablePSRoiPool, x: Array, rois: Array, rois_num: Array | None, trans: Array | None
) -> tuple[Array, ...]:
    y = _blank_rows(op, rois, op.output_channels or x.shape[1] // (op.group_size[0] * op.group_size[1]))
    top_count = np.zeros(y.shape)
    for part in _deformed_bins(op, x, rois, rois_num, trans, y.shape[1]):
        top_count[part.output] = count = part.rows.counted * part.columns.counted
        y[part.output] = (
            _read(x[part.planes], part.rows, part.columns) / max(count, 1) if part.finite else np.nan
        )
    return y, top_count


@compute.register
def _deformable_pool_grad(
    op: ops.DeformablePSRoiPoolGrad,
    dy: Array,
    x: Array,
    rois: Array,
    rois_num: Array | None,
    trans: Array | None,
) -> tuple[Array, ...]:
    dx = np.zeros(x.shape)
    dtrans = np.zeros(() if trans is None else trans.shape)
    if trans is not None:
        dtrans[~np.isfinite(rois).all(1)] = np.nan
    for part in _deformed_bins(op, x, rois, rois_num, trans, dy.shape[1]):
        rows, columns = part.rows, part.columns
        if not part.finite:
            dtrans[part.shift] = np.nan
        if not rows.counted * columns.counted:
            continue
        share = dy[part.output] / (rows.counted * columns.counted)
        image, channels = part.planes
        window = image, channels[:, None, None], rows.cells[:, None], columns.cells
        dx[window] += share[:, None, None] * np.outer(rows.weights, columns.weights)
        if trans is not None:
            planes = x[part.planes]
            slopes = _read(planes, rows, columns.sloped()), _read(planes, rows.sloped(), columns)
            dtrans[part.shift] += np.array(slopes) @ share * float32(op.trans_std) * part.lengths[::-1]
    return dx, dtrans


def _aligned_bins(
    ends: Array, scale: float, bins: int, size: int, ratio: int, aligned: bool
) -> tuple[list[_Samples], int]:
    """The samples of each bin, and how many a bin has."""
    first, last = ends * float32(scale) - HALF * aligned
    step = (last - first if aligned else max(last - first, float32(1))) / float32(bins)
    count = ratio or int(np.ceil(step))
    offsets = (np.arange(count, dtype=float32) + HALF) * step / float32(count)
    return [_bilinear(first + float32(i) * step + offsets, size, 1) for i in range(bins)], count


def _roi_align(op: Any, image: Array, box: Array, scale: float, aligned: bool) -> tuple[Array, int]:
    """The sum of each bin's samples for all channels, and how many samples a bin has."""
    (rows, down), (columns, across) = (
        _aligned_bins(ends, scale, bins, size, op.sampling_ratio, aligned)
        for ends, bins, size in zip(box, (op.pooled_height, op.pooled_width), image.shape[1:], strict=True)
    )
    sums = np.array([[_read(image, row, column) for column in columns] for row in rows])
    return sums.transpose(2, 0, 1), down * across


@compute.register
def _multi_level_roi_align(
    op: ops.MultiLevelRoiAlign, rois: Array, rois_num: Array | None, x: list[Array]
) -> tuple[Array, ...]:
    y = _blank_rows(op, rois, x[0].shape[1])
    for row, image, box in _boxes(rois, rois_num, len(x[0])):
        sides = box[:, 1] - box[:, 0]
        area = (sides + float32(op.pixel_offset)).prod() if (sides >= 0).all() else 0
        level = int((float32(op.level_areas) <= area).sum())
        sums, count = _roi_align(op, x[level][image], box, op.spatial_scales[level], op.aligned)
        y[row] = sums / max(count, 1)
    return (y,)


@compute.register
def _nhwc_roi_align(
    op: ops.NhwcRoiAlign, rois: Array, rois_num: Array | None, x: list[Array]
) -> tuple[Array, ...]:
    levels = [level.transpose(0, 3, 1, 2) for level in x]
    (y,) = compute.dispatch(ops.MultiLevelRoiAlign)(op, rois, rois_num, levels)
    return (y.transpose(0, 2, 3, 1) if op.y_layout == "nhwc" else y,)


@compute.register
def _ps_roi_align(op: ops.PSRoiAlign, x: Array, rois: Array, rois_num: Array | None) -> tuple[Array, ...]:
    y = _blank_rows(op, rois, x.shape[1] // (op.pooled_height * op.pooled_width))
    for row, image, box in _boxes(rois, rois_num, len(x)):
        sums, count = _roi_align(op, x[image], box, op.spatial_scale, aligned=True)
        y[row] = np.einsum("cijij->cij", sums.reshape(*y.shape[1:], *y.shape[2:])) / count
    return (y,)
