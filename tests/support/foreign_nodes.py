"""MMDeploy's and TensorRT's nodes: models that hold one, and what each computes, as plain loops in NumPy."""

import itertools
import math

import numpy as np
from onnx import helper

F = np.float32


def model_of(op_type, feeds, output_types, *, domain="mmdeploy", opset=11, shapes="fixed", **attributes):
    """`shapes` is what the file says of its inputs: "fixed" sizes, only their "ranks", or "nothing"."""
    declared = {"fixed": np.shape, "ranks": lambda array: [None] * array.ndim, "nothing": lambda _: None}[
        shapes
    ]
    inputs = [_info(name, array.dtype, declared(array)) for name, array in feeds.items()]
    outputs = [_info(f"y{index}", dtype, None) for index, dtype in enumerate(output_types)]
    node = helper.make_node(
        op_type, feeds, [each.name for each in outputs], "plugin", domain=domain, **attributes
    )
    opsets = [helper.make_opsetid(*pair) for pair in ({domain: 1} | {"": opset}).items()]
    return helper.make_model(
        helper.make_graph([node], "foreign", inputs, outputs), opset_imports=opsets, ir_version=7
    )


def _info(name, dtype, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def _interpolate(read, y, x, kernel=lambda distance: 1 - distance, reach=1):
    """A weighted sum of the cells around a point. `read(row, column)` gives a cell's channels."""
    rows, columns = (range(math.floor(at) - reach + 1, math.floor(at) + reach + 1) for at in (y, x))
    return sum(kernel(abs(y - i)) * kernel(abs(x - j)) * read(i, j) for i in rows for j in columns)


def _cell_or_zero(planes):
    return lambda i, j: (
        planes[:, i, j] if 0 <= i < planes.shape[1] and 0 <= j < planes.shape[2] else 0 * planes[:, 0, 0]
    )


def _cubic(d):
    return (1.25 * d - 2.25) * d * d + 1 if d <= 1 else ((-0.75 * d + 3.75) * d - 6) * d + 3


def grid_sampler(x, grid, *, interpolation_mode, padding_mode, align_corners):
    def padded(row, column):
        for at, size in zip((row, column), x.shape[2:], strict=True):
            low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)
            while padding_mode == 2 and low < high and not low <= at <= high:
                at = 2 * low - at if at < low else 2 * high - at
            yield min(max(at, 0), size - 1) if padding_mode else at

    y = np.zeros((*x.shape[:2], *grid.shape[1:3]), F)
    for n, i, j in np.ndindex(grid.shape[:3]):
        shares, sizes, read = (
            (grid[n, i, j, ::-1].astype(float) + 1) / 2,
            np.array(x.shape[2:]),
            _cell_or_zero(x[n]),
        )
        point = shares * (sizes - 1) if align_corners else shares * sizes - 0.5
        if interpolation_mode == 0:
            y[n, :, i, j] = _interpolate(read, *padded(*point))
        elif interpolation_mode == 1:
            y[n, :, i, j] = read(*map(round, padded(*point)))
        else:
            y[n, :, i, j] = _interpolate(
                lambda *cell, read=read: read(*map(int, padded(*cell))), *point, _cubic, 2
            )
    return [y]


def modulated_deform_conv(
    x, offset, mask, weight, bias=None, *, stride, padding, dilation, groups, deform_groups
):
    columns = np.zeros((*x.shape[:2], *weight.shape[2:], *mask.shape[2:]))
    taps = itertools.product(np.split(np.arange(x.shape[1]), deform_groups), np.ndindex(weight.shape[2:]))
    for tap, (channels, place) in enumerate(taps):
        for n, *cell in np.ndindex(len(x), *mask.shape[2:]):
            point = np.multiply(cell, stride) - padding + np.multiply(place, dilation)
            point = point + offset[n, 2 * tap : 2 * tap + 2, *cell]
            columns[n, channels, *place, *cell] = mask[n, tap, *cell] * _interpolate(
                _cell_or_zero(x[n, channels]), *point
            )
    pairs = zip(np.split(columns, groups, 1), np.split(weight, groups), strict=True)
    y = np.concatenate([np.einsum("ncklij,ockl->noij", *pair) for pair in pairs], 1)
    return [F(y if bias is None else y + bias[:, None, None])]


def multi_level_roi_align(
    rois,
    *levels,
    featmap_strides,
    output_height,
    output_width,
    sampling_ratio,
    roi_scale_factor,
    finest_scale,
    aligned,
    pool_mode,
):
    assert pool_mode == 1
    bins = np.array([output_height, output_width])
    y = np.zeros((len(rois), levels[0].shape[1], *bins), F)
    for pooled, (image, x1, y1, x2, y2) in zip(y, rois.astype(float), strict=True):
        area = (x2 - x1) * (y2 - y1)
        level = math.floor(math.log2(math.sqrt(max(area, 0)) / finest_scale + 1e-6))
        level = min(max(level, 0), len(levels) - 1)
        planes, start, end = levels[level][int(image)], np.array([y1, x1]), np.array([y2, x2])
        if roi_scale_factor > 0:
            centre, half = (start + end) / 2, (end - start + 1) * roi_scale_factor / 2 - 0.5
            start, end = centre - half, centre + half
        start, end = (each / featmap_strides[level] - 0.5 * aligned for each in (start, end))
        step = np.maximum(end - start, 0 if aligned else 1) / bins
        samples = np.full(2, sampling_ratio) if sampling_ratio > 0 else np.ceil(step).astype(int)
        sizes = np.array(planes.shape[1:])
        for cell, sample in itertools.product(np.ndindex(*bins), np.ndindex(*samples)):
            point = start + step * (cell + np.add(sample, 0.5) / samples)
            if ((point >= -1) & (point <= sizes)).all():
                pooled[:, *cell] += (
                    _interpolate(_cell_or_zero(planes), *point.clip(0, sizes - 1)) / samples.prod()
                )
    return [y]


def _iou(a, b):
    width, height = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    if width <= 0 or height <= 0:
        return 0
    return width * height / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - width * height)


def _in_order(box):
    return np.concatenate([np.minimum(box[:2], box[2:]), np.maximum(box[:2], box[2:])])


def batched_nms(
    boxes,
    scores,
    *,
    num_classes,
    topk,
    keep_topk,
    score_threshold,
    iou_threshold,
    background_label_id,
    clip_boxes,
    return_index,
    is_normalized,
):
    dets = np.zeros((len(boxes), keep_topk, 5), F)
    labels, indices = np.full((2, len(boxes), keep_topk), -1, np.int32)
    for n in range(len(boxes)):
        found = []
        for label in sorted(set(range(num_classes)) - {background_label_id}):
            column, kept = label if boxes.shape[2] > 1 else 0, []
            candidates = np.flatnonzero(scores[n, :, label] > F(score_threshold))
            for anchor in sorted(candidates, key=lambda a: -scores[n, a, label])[
                : topk if topk > 0 else None
            ]:
                box = boxes[n, anchor, column]
                if not any(_iou(box, other) > F(iou_threshold) for other in kept):
                    kept.append(box)
                    found.append((scores[n, anchor, label], box, label, column * boxes.shape[1] + anchor))
        for row, (score, box, label, index) in enumerate(
            sorted(found, key=lambda each: -each[0])[:keep_topk]
        ):
            dets[n, row] = [*(box.clip(0, 1) if clip_boxes else box), score]
            labels[n, row], indices[n, row] = label, index
    return [dets, labels, indices][: 2 + return_index]


def efficient_nms(
    boxes,
    scores,
    anchors=None,
    *,
    score_threshold,
    iou_threshold,
    max_output_boxes,
    background_class,
    score_activation,
    box_coding,
    class_agnostic,
):
    """On equal scores, which the plugin orders by chance, the lower anchor and then class wins."""
    batch, count, classes = scores.shape[:3]
    scores, boxes = scores.reshape(batch, count, classes), boxes.reshape(batch, count, -1, 4)
    least = F(score_threshold)
    if score_activation:
        least = np.log(least / (1 - least)) if least > 0 else -32768

    def corners(n, anchor, label):
        box = boxes[n, anchor, label if boxes.shape[2] > 1 else 0]
        if anchors is not None:
            prior = anchors[n if len(anchors) > 1 else 0, anchor]
            if box_coding == 0:
                return _in_order(box) + _in_order(prior)
            box = np.concatenate([box[:2] * prior[2:] + prior[:2], prior[2:] * np.exp(box[2:])])
        return np.concatenate([box[:2] - box[2:] / 2, box[:2] + box[2:] / 2]) if box_coding else box

    counts, labels = np.zeros((batch, 1), np.int32), np.zeros((batch, max_output_boxes), np.int32)
    kept_boxes, kept_scores = np.zeros((batch, max_output_boxes, 4), F), np.zeros(labels.shape, F)
    for n in range(batch):
        candidates = [(a, c) for a, c in np.argwhere(scores[n] >= least) if c != background_class]
        for anchor, label in sorted(candidates, key=lambda pair: -scores[n, *pair])[:5000]:
            row, box, score = counts[n, 0], corners(n, anchor, label), scores[n, anchor, label]
            rivals = kept_boxes[n, :row][(labels[n, :row] == label) | bool(class_agnostic)]
            is_clear = all(_iou(_in_order(box), _in_order(other)) < F(iou_threshold) for other in rivals)
            if row < max_output_boxes and is_clear:
                kept_boxes[n, row], labels[n, row], counts[n] = box, label, row + 1
                kept_scores[n, row] = 1 / (1 + np.exp(-score)) if score_activation else score
    return [counts, kept_boxes, kept_scores, labels]
