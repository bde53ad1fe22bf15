"""Anchors and box decoding, in standard operators."""

import math
from collections.abc import Sequence

import numpy as np

from ortops.exporters.paddle.graph import END, Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.arithmetic import round_half_away
from ortops.exporters.paddle.translations.lod import counts_of, image_of_each_row, with_counts
from ortops.exporters.paddle.values import Value
from ortops.paddle_format.program import Unsupported

_MOST_DENSITY = 64


@translates("yolo_box", "yolo_box(X, ImgSize) -> Boxes Scores")
def yolo_box(
    g: Graph,
    x: Value,
    img_size: Value,
    *,
    anchors: list[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Value, Value]:
    """Works on [image, anchor, entry, cell], so that every step runs along the long last axis."""
    count, height, width = len(anchors) // 2, g.size(x, 2), g.size(x, 3)
    cells = height * width
    entries = g.reshape(g.slice(x, [1], count, END) if iou_aware else x, [0, count, 5 + class_num, cells])
    centre, extent, objectness, classes = g.ops("Split", entries, [2, 2, 1, class_num], results=4, axis=2)
    confidence = g.op("Sigmoid", objectness)
    if iou_aware:
        iou = g.op("Sigmoid", g.reshape(g.slice(x, [1], 0, count), [0, count, 1, cells]))
        confidence = confidence ** (1 - iou_aware_factor) * iou**iou_aware_factor
    rejected = confidence < conf_thresh

    image = g.reshape(g.cast(g.take(img_size, [1, 0], 1), x.dtype), [0, 1, 2, 1])
    grid = g.reshape(g.cast(g.vector([width, height]), x.dtype), [2, 1])
    index = g.arange(cells)
    corner = g.cast(g.stack([g.op("Mod", index, width), index / width], 0), x.dtype)
    centre = (corner + g.op("Sigmoid", centre) * scale_x_y + -0.5 * (scale_x_y - 1)) * image / grid
    half = g.op("Exp", extent) * np.reshape(anchors, (count, 2, 1)) * image / (grid * downsample_ratio) / 2
    low, high = centre - half, centre + half
    if clip_bbox:
        low, high = g.op("Relu", low), g.op("Min", high, image - 1)
    boxes = g.transpose(g.where(rejected, 0, g.concat([low, high], 2)), [0, 1, 3, 2])

    scores = g.transpose(g.op("Sigmoid", classes) * g.where(rejected, 0, confidence), [0, 2, 1, 3])
    scores = g.transpose(g.reshape(scores, [0, class_num, cells * count]), [0, 2, 1])
    return g.reshape(boxes, [0, cells * count, 4]), scores


@translates("prior_box", "prior_box(Input, Image) -> Boxes Variances")
def prior_box(
    g: Graph,
    features: Value,
    image: Value,
    *,
    min_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    flip: bool,
    clip: bool,
    step_w: float,
    step_h: float,
    offset: float,
    max_sizes: Sequence[float] = (),
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value]:
    half = (
        _prior_sizes(min_sizes, max_sizes, _all_ratios(aspect_ratios, flip), min_max_aspect_ratios_order) / 2
    )
    picture, step = _picture_and_step(g, features, image, step_w, step_h)
    boxes = ((_cells(g, features) + offset) * step + np.hstack([-half, half])) / picture
    return _with_variances(g, g.clip(boxes, 0, 1) if clip else boxes, variances)


@translates("density_prior_box(Input, Image) -> Boxes Variances")
def density_prior_box(
    g: Graph,
    features: Value,
    image: Value,
    *,
    fixed_sizes: list[float],
    fixed_ratios: list[float],
    densities: list[int],
    variances: list[float],
    step_w: float,
    step_h: float,
    offset: float,
    clip: bool,
    flatten_to_2d: bool = False,
) -> tuple[Value, Value]:
    """Each size has a square of density × density centres in a cell, a whole number of pixels apart."""
    if max(densities) > _MOST_DENSITY:
        raise Unsupported(f"densities above {_MOST_DENSITY}")
    picture, step = _picture_and_step(g, features, image, step_w, step_h)
    priors = np.array(
        [
            (density, column, row, column, row, -width, -height, width, height)
            for side, density in zip(fixed_sizes, densities, strict=True)
            for width, height in (
                (side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in fixed_ratios
            )
            for row, column in np.ndindex(density, density)
        ]
    )
    side = g.op("Floor", (g.take(step, 0, 0) + g.take(step, 1, 0)) / 2)
    within = g.op("Floor", side / priors[:, :1]) * (priors[:, 1:5] + 0.5) - side / 2
    boxes = ((_cells(g, features) + offset) * step + within + priors[:, 5:] / 2) / picture
    bounds = ([0, 0, -math.inf, -math.inf], [math.inf, math.inf, 1, 1]) if not clip else (0, 1)
    low, high = (g.constant(bound, boxes.dtype) for bound in bounds)
    boxes = g.op("Min", g.op("Max", boxes, low), high)
    return _with_variances(g, g.reshape(boxes, [-1, 4]) if flatten_to_2d else boxes, variances)


@translates("anchor_generator(Input) -> Anchors Variances")
def anchor_generator(
    g: Graph,
    features: Value,
    *,
    anchor_sizes: list[float],
    aspect_ratios: list[float],
    variances: list[float],
    stride: list[float],
    offset: float,
) -> tuple[Value, Value]:
    """A box with the area of a cell is rounded to whole pixels, and then scaled to each size."""
    ratios, step = np.array(aspect_ratios, np.float32), np.array(stride, np.float32)
    widths = np.floor(np.sqrt(step.prod() / ratios) + 0.5)
    bases = np.stack([widths, np.floor(widths * ratios + 0.5)], 1)
    sizes = np.array(anchor_sizes, np.float32)
    half = ((bases[:, None] * (sizes[:, None] / step)).reshape(-1, 2) - 1) / 2
    centres = _cells(g, features) * np.tile(step, 2) + np.tile(offset * (step - 1), 2)
    return _with_variances(g, centres + np.hstack([-half, half]), variances)


def _cells(g: Graph, features: Value) -> Value:
    """[H, W, 1, 4]: the column, row, column and row of each cell."""
    columns = g.reshape(g.arange(g.size(features, 3), features.dtype), [-1, 1, 1]) * [1, 0, 1, 0]
    return columns + g.reshape(g.arange(g.size(features, 2), features.dtype), [-1, 1, 1, 1]) * [0, 1, 0, 1]


def _picture_and_step(
    g: Graph, features: Value, image: Value, step_w: float, step_h: float
) -> tuple[Value, Value]:
    """The sides of the image and of a cell, as width, height, width, height."""
    picture, grid = (
        g.cast(g.take(g.shape(each), [3, 2, 3, 2], 0), features.dtype) for each in (image, features)
    )
    return picture, g.constant([step_w, step_h] * 2, features.dtype) if step_w and step_h else picture / grid


def _with_variances(g: Graph, boxes: Value, variances: list[float]) -> tuple[Value, Value]:
    return boxes, g.expand(g.constant(variances, boxes.dtype), g.shape(boxes))


def _all_ratios(given: list[float], flip: bool) -> list[float]:
    ratios = [1.0]
    for ratio in given:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios


def _prior_sizes(
    smaller: list[float], larger: Sequence[float], ratios: list[float], larger_second: bool
) -> np.ndarray:
    sizes = []
    for position, side in enumerate(smaller):
        shapes = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
        if larger:
            between = math.sqrt(side * larger[position])
            shapes.insert(1 if larger_second else len(shapes), (between, between))
        sizes += shapes
    return np.array(sizes)


@translates("box_coder", "box_coder(PriorBox, PriorBoxVar, TargetBox) -> OutputBox")
def box_coder(
    g: Graph,
    priors: Value,
    prior_variances: Value | None,
    targets: Value,
    *,
    code_type: str,
    box_normalized: bool,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Value:
    def halves(boxes: Value) -> list[Value]:
        return g.ops("Split", boxes, [2, 2], results=2, axis=-1)

    last_pixel = 0 if box_normalized else 1
    variances = prior_variances or g.constant([variance or [1] * 4], priors.dtype)
    if code_type == "decode_center_size" and axis == 1:
        priors, variances = g.unsqueeze(priors, [1]), g.unsqueeze(variances, [1])
    low, high = halves(priors)
    size = high - low + last_pixel
    centre = low + size / 2
    if code_type == "encode_center_size":
        low, high = halves(g.unsqueeze(targets, [1]))
        growth = g.op("Log", g.op("Abs", (high - low + last_pixel) / size))
        return g.concat([((high + low) / 2 - centre) / size, growth], -1) / variances
    if code_type != "decode_center_size" or targets.rank != 3:
        raise Unsupported(f"code_type = {code_type!r} on targets of rank {targets.rank}")
    shift, growth = halves(variances * targets)
    centre, half = shift * size + centre, g.op("Exp", growth) * size / 2
    boxes = g.concat([centre - half, centre + half - last_pixel], -1)
    return with_counts(g, boxes, counts) if axis == 1 and (counts := counts_of(g, priors, None)) else boxes


@translates("box_clip", "box_clip(Input, ImInfo) -> Output")
def box_clip(g: Graph, boxes: Value, im_info: Value) -> Value:
    """`im_info` holds each image's height, width and scale. Boxes are cut to its size before scaling."""
    counts = counts_of(g, boxes, None)
    if counts is None and im_info.shape[0] != 1:
        raise Unsupported("boxes without LoD")
    sides = round_half_away(g, g.take(im_info, [1, 0, 1, 0], 1) / g.take(im_info, [2], 1))
    limits = g.take(sides - 1, image_of_each_row(g, boxes, counts), 0)
    corners = g.reshape(boxes, [0, g.op("ReduceProd", g.shape(boxes, 1)) / 4, 4])
    return g.reshape(g.op("Relu", g.op("Min", corners, g.unsqueeze(limits, [1]))), g.shape(boxes))
