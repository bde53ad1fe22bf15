"""The detection operators. Overlaps are float32 throughout, since they decide which boxes are kept."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ortops import ops
from ortops.errors import OrtopsError
from ortops.reference.base import Array, compute

float32: Any = np.float32


class _Detection(NamedTuple):
    label: int
    score: float
    box: int  # Its row in boxes.reshape(-1, 4).


def _ranked(scores: Array, threshold: Any = None, limit: int = -1) -> Array:
    """The candidates' indices, best first."""
    order = np.lexsort((-scores, ~np.isnan(scores)))
    if threshold is not None:
        order = order[scores[order] > float32(threshold)]
    return order if limit < 0 else order[:limit]


def _area(boxes: Array, extra: int) -> Array:
    sides = boxes[..., 2:] - boxes[..., :2]
    area = np.where((sides < 0).any(-1), 0, (sides + extra).prod(-1))
    return np.where(np.isnan(boxes).any(-1), np.nan, area)


def _overlaps(box: Array, others: Array, extra: int) -> Array:
    shared = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]) + extra).prod(-1)
    apart = ((others[:, :2] > box[2:]) | (others[:, 2:] < box[:2])).any(-1)
    return np.where(apart, 0, shared / (_area(box, extra) + _area(others, extra) - shared))


def _suppress(boxes: Array, order: Array, threshold: float, eta: float, extra: int) -> list[int]:
    kept: list[int] = []
    allowed = float32(threshold)
    for box in order:
        if (_overlaps(boxes[box], boxes[kept], extra) <= allowed).all():
            kept.append(box)
            if eta < 1 and allowed > 0.5:
                allowed *= float32(eta)
    return kept


def _classes(op: Any, scores: Array, rois_num: Array | None) -> Iterator[list[tuple[int, Array, Array]]]:
    """For each image, each class's label with the scores and box rows of its ranked candidates."""
    if rois_num is None:
        rows: Array = np.arange(len(scores) * scores.shape[2]).reshape(len(scores), 1, scores.shape[2])
        images = list(zip(scores, np.broadcast_to(rows, scores.shape), strict=True))
    else:
        if (rois_num < 0).any() or rois_num.sum() != len(scores):
            raise OrtopsError(f"rois_num: expected counts that add up to {len(scores)}, got {rois_num}")
        rows = np.arange(scores.size).reshape(scores.shape)
        spans = (slice(end - count, end) for count, end in zip(rois_num, rois_num.cumsum(), strict=True))
        images = [(scores[span].T, rows[span].T) for span in spans]
    for table, boxes in images:
        orders = enumerate(_ranked(row, op.score_threshold, op.nms_top_k) for row in table)
        yield [(c, table[c, order], boxes[c, order]) for c, order in orders if c != op.background_label]


def _best(found: list[_Detection], limit: int) -> list[_Detection]:
    return [found[at] for at in _ranked(np.array([one.score for one in found]), limit=limit)]


def _listed(images: list[list[_Detection]], boxes: Array) -> tuple[Array, ...]:
    found = [one for image in images for one in image]
    rows = np.reshape([[one.label, one.score, *boxes[one.box]] for one in found], (-1, 6))
    return rows, np.array([len(image) for image in images]), np.reshape([one.box for one in found], (-1, 1))


@compute.register
def _multi_class_nms(
    op: ops.MultiClassNms, boxes: Array, scores: Array, rois_num: Array | None
) -> tuple[Array, ...]:
    boxes = boxes.reshape(-1, 4)
    images = []
    for classes in _classes(op, scores, rois_num):
        found = []
        for label, ranked, rows in classes:
            kept = _suppress(
                boxes[rows], np.arange(len(rows)), op.nms_threshold, op.nms_eta, 1 - op.normalized
            )
            found += [_Detection(label, ranked[at], rows[at]) for at in kept]
        best = _best(found, op.keep_top_k)
        images.append(sorted(best, key=lambda one: (one.label, 0 if rois_num is None else one.box)))
    return _listed(images, boxes)


def _decays(op: ops.MatrixNms, boxes: Array) -> Iterator[Any]:
    worst = np.zeros(len(boxes), float32)
    for rank, box in enumerate(boxes):
        overlaps = _overlaps(box, boxes[:rank], 1 - op.normalized)
        worst[rank] = np.fmax.reduce(overlaps, initial=0)
        if op.use_gaussian:
            decays = np.exp((worst[:rank] ** 2 - overlaps**2) * float32(op.gaussian_sigma), dtype=float)
        else:
            decays = (1 - overlaps.astype(float)) / (1 - worst[:rank].astype(float))
        yield float32(np.fmin.reduce(decays, initial=1))


@compute.register
def _matrix_nms(op: ops.MatrixNms, boxes: Array, scores: Array) -> tuple[Array, ...]:
    boxes = boxes.reshape(-1, 4)
    images = []
    for classes in _classes(op, scores, None):
        found = [
            _Detection(label, score * decay, row)
            for label, ranked, rows in classes
            for score, row, decay in zip(ranked, rows, _decays(op, boxes[rows]), strict=True)
        ]
        images.append(_best([one for one in found if one.score > float32(op.post_threshold)], op.keep_top_k))
    return _listed(images, boxes)


def _proposals(op: ops.GenerateProposals, anchors: Array, deltas: Array, size: Array) -> tuple[Array, Array]:
    """The moved anchors, and which of them are usable in an image of this width and height."""
    extra = int(op.pixel_offset)
    sides = anchors[:, 2:] - anchors[:, :2] + extra
    centres = deltas[:, :2] * sides + (anchors[:, :2] + sides / 2)
    growth = np.exp(np.minimum(deltas[:, 2:], float32(np.log(1000 / 16))), dtype=float).astype(float32)
    halves = growth * sides / 2
    corners = np.maximum(np.fmin([centres - halves, centres + halves - extra], size - extra), 0)
    first, last = np.where(np.isnan([centres - halves, centres + halves]), np.nan, corners)
    sides = last - first + extra
    usable = (sides >= max(float32(op.min_size), 1)) & ((first + sides / 2 <= size) | (not extra))
    return np.hstack([first, last]), usable.all(-1)


@compute.register
def _generate_proposals(
    op: ops.GenerateProposals,
    scores: Array,
    deltas: Array,
    im_shape: Array,
    anchors: Array,
    variances: Array | None,
) -> tuple[Array, ...]:
    images = []
    for image_scores, image_deltas, size in zip(scores, deltas, im_shape, strict=True):
        flat = image_scores.transpose(1, 2, 0).ravel()
        moves = image_deltas.transpose(1, 2, 0).reshape(-1, 4) * (1 if variances is None else variances)
        boxes, usable = _proposals(op, anchors, moves, size[::-1])
        order = _ranked(flat, limit=op.pre_nms_top_n or -1)
        kept: Any = order[usable[order]]
        if op.nms_threshold > 0:
            kept = _suppress(boxes, kept, op.nms_threshold, op.nms_eta, int(op.pixel_offset))
            kept = kept[: op.post_nms_top_n] if op.post_nms_top_n > 0 else kept
        images.append(np.column_stack([boxes[kept], flat[kept]]))
    rows = np.concatenate([np.empty((0, 5)), *images])
    return rows[:, :4], rows[:, 4:], np.array([len(image) for image in images])


def _corners(boxes: Array, box_format: str) -> Array:
    first, second = boxes[..., :2], boxes[..., 2:]
    if box_format == "center":
        first, second = first - second / 2, first + second / 2
    elif box_format == "corners":
        first, second = np.minimum(first, second), np.maximum(first, second)
    return np.concatenate([first, second], -1)


@compute.register
def _greedy_nms(
    op: ops.GreedyNms,
    boxes: Array,
    scores: Array,
    max_output: Array | None,
    iou_threshold: Array | None,
    score_threshold: Array | None,
    groups: Array | None,
) -> tuple[Array, ...]:
    allowed = 0 if iou_threshold is None else iou_threshold.item()
    if not 0 <= allowed <= 1:
        raise OrtopsError(f"iou_threshold: expected a value from 0 to 1, got {allowed}")
    boxes = _corners(boxes, op.box_format)
    solid: Any = (boxes[..., 2:] > boxes[..., :2]).all(-1)
    selected = []
    for image, label in np.ndindex(*scores.shape[:2]):
        kept: list[int] = []
        for box in _ranked(scores[image, label], score_threshold):
            if max_output is not None and len(kept) >= max_output.item():
                break
            rivals = solid[image, kept] & solid[image, box]
            if groups is not None:
                rivals &= groups[image, kept] == groups[image, box]
            if not (_overlaps(boxes[image, box], boxes[image, kept][rivals], 0) > allowed).any():
                kept.append(box)
        selected += [(image, label, box) for box in kept]
    return (np.reshape(selected, (-1, 3)),)


def _padded(rows: Array, counts: Array, length: int, filling: Any) -> Array:
    """Gives each list `length` rows. `rows` has those of all lists, one list after another."""
    padded = np.full((len(counts), length, *rows.shape[1:]), filling, float)
    for block, end, count in zip(padded, np.cumsum(counts), counts, strict=True):
        block[:count] = rows[end - count : end][:length]
    return padded


@compute.register
def _padded_by_class(op: ops.PaddedMultiClassNms | ops.PaddedMatrixNms, *inputs: Any) -> tuple[Array, ...]:
    plain: Any = _matrix_nms if isinstance(op, ops.MatrixNms) else _multi_class_nms
    rows, counts, index = plain(op, *inputs)
    detections = _padded(rows, counts, op.keep_top_k, [-1, 0, 0, 0, 0, 0])
    return detections, counts, _padded(index, counts, op.keep_top_k, -1)


@compute.register
def _padded_proposals(op: ops.PaddedGenerateProposals, *inputs: Any) -> tuple[Array, ...]:
    *outputs, counts = _generate_proposals(op, *inputs)
    length = op.post_nms_top_n
    return *(_padded(rows, counts, length, 0) for rows in outputs), np.minimum(counts, length)


@compute.register
def _padded_greedy_nms(op: ops.PaddedGreedyNms, boxes: Array, scores: Array, *rest: Any) -> tuple[Array, ...]:
    [selected] = _greedy_nms(op, boxes, scores, *rest)
    counts = np.zeros(scores.shape[:2], int)
    np.add.at(counts, tuple(selected[:, :2].astype(int).T), 1)
    padded = _padded(selected[:, 2], counts.ravel(), op.rows, -1)
    return padded.reshape(*counts.shape, op.rows), np.minimum(counts, op.rows)


@compute.register
def _long_top_k(_op: ops.LongTopK, x: Array, k: Array) -> tuple[Array, ...]:
    if not 0 <= k.item() <= x.shape[-1]:
        raise OrtopsError(f"k: expected a number from 0 to {x.shape[-1]}, got {k.item()}")
    indices = _ranked(x)[..., : k.item()]
    return np.take_along_axis(x, indices, -1), indices


def _sampled(level: Array, grid: Array) -> Array:
    """Samples [N, Q, H, P, D] of a level [N, height, width, H, D] at points [N, Q, H, P, 2]."""
    size = np.array(level.shape[2:0:-1], float32)
    padded = np.pad(level.astype(float), [(0, 0), (1, 1), (1, 1), (0, 0), (0, 0)])
    places = np.clip(np.nan_to_num(((grid + 1) * size - 1) / 2), -2, size)
    images, _, heads, _ = np.ix_(*map(range, grid.shape[:4]))
    total: Any = 0
    for step in np.ndindex(2, 2):
        cells = np.floor(places) + step
        columns, rows = np.moveaxis(np.clip(cells, -1, size).astype(int) + 1, -1, 0)
        total = (
            total + (1 - abs(cells - places)).prod(-1, keepdims=True) * padded[images, rows, columns, heads]
        )
    return total


@compute.register
def _deformable_attention(
    op: ops.DeformableAttention, value: Array, level_shapes: Array, locations: Array, weights: Array
) -> tuple[Array, ...]:
    batch, cells, heads, depth = value.shape
    points = op.points_per_level or [weights.shape[3] // len(level_shapes)] * len(level_shapes)
    if (level_shapes < 1).any() or level_shapes.prod(1).sum() != cells:
        raise OrtopsError(f"level_shapes: expected positive sizes with {cells} cells, got {level_shapes}")
    if sum(points) != weights.shape[3]:
        raise OrtopsError(f"points_per_level: expected a sum of {weights.shape[3]}, got {points}")
    levels = np.split(value, level_shapes.prod(1).cumsum()[:-1], axis=1)
    grids = np.split(2 * locations - 1 if op.coordinates == "unit" else locations, np.cumsum(points)[:-1], 3)
    samples = [
        _sampled(level.reshape(batch, *shape, heads, depth), grid)
        for level, shape, grid in zip(levels, level_shapes, grids, strict=True)
    ]
    weights = np.where(np.isfinite(locations).all(-1), weights, np.nan)
    y = (np.concatenate(samples, axis=3) * weights[..., None]).sum(3)
    return (y.reshape(batch, weights.shape[1], heads * depth),)
