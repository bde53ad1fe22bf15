"""The detector as an ONNX graph, built from its weights without PyTorch."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import onnx
from safetensors.numpy import load_file

from ortops import ops
from ortops.graph.builder import Builder
from ortops.graph.files import PathLike
from ortops.graph.values import Value
from ortops.models.layers import convolution, finish, named
from ortops.models.rfcn import architecture


def build(weights: PathLike = architecture.WEIGHTS) -> onnx.ModelProto:
    """The model takes pixels from 0 to 1. It gives rows of label, score and box, and their counts."""
    g, arrays = Builder(), load_file(weights)
    features = image = g.input("image", np.float32, ["N", 3, "H", "W"])
    for index, (_, stride, dilation) in enumerate(architecture.BACKBONE):
        features = g.op("Relu", convolution(g, features, arrays, f"backbone.{index}.0", stride, dilation))
    heads = [name for name in architecture.HEADS if f"heads.{name}.weight" in arrays]
    maps = {name: convolution(g, features, arrays, f"heads.{name}") for name in heads}
    rois, rois_num = _propose(g, image, maps)
    boxes, scores = _vote(g, maps, rois, rois_num)
    g.label = "select"
    detections, counts = g.ours_with(
        ops.MultiClassNms,
        ["detections", "counts"],
        boxes=g.op("Tile", g.unsqueeze(boxes, [1]), [1, architecture.CLASSES + 1, 1]),
        scores=scores,
        rois_num=rois_num,
        **architecture.SELECTION,
    )
    return finish(g, "rfcn", "K", detections=detections, counts=counts)


def _propose(g: Builder, image: Value, maps: Mapping[str, Value]) -> tuple[Value, Value]:
    g.label = "propose"
    size = g.cast(g.shape(image, 2), np.float32)
    origin, stride = np.float32(0), np.float32(architecture.STRIDE)
    rows, columns = (g.op("Range", origin, g.take(size, axis, 0), stride) for axis in (0, 1))
    cells = g.unsqueeze(rows, [1, 2, 3]) * [0, 1, 0, 1] + g.unsqueeze(columns, [1, 2]) * [1, 0, 1, 0]
    rois, _, rois_num = g.ours_with(
        ops.GenerateProposals,
        ["rois", "roi_scores", "rois_num"],
        scores=maps["objectness"],
        deltas=maps["anchor_deltas"],
        im_shape=g.expand(size, [g.size(image, 0), 1]),
        anchors=g.reshape(cells + architecture.ANCHORS, [-1, 4]),
        **architecture.PROPOSALS,
    )
    return rois, rois_num


def _vote(g: Builder, maps: Mapping[str, Value], rois: Value, rois_num: Value) -> tuple[Value, Value]:
    """Each proposal's corrected box, and its score in each class."""
    g.label = "vote"
    pool = partial(g.ours, ops.PSRoiPool, rois=rois, rois_num=rois_num, **architecture.PLAIN_POOLING)
    if "offset_maps" in maps:
        pool = partial(
            g.ours, ops.DeformablePSRoiPool, rois=rois, rois_num=rois_num, **architecture.DEFORMABLE_POOLING
        )
        pool = partial(pool, trans=named(pool(x=maps["offset_maps"]), "offsets"))
    class_bins, box_bins = (named(pool(x=maps[f"{name}_maps"]), f"{name}_bins") for name in ("class", "box"))
    # ReduceMean rounds by where a row lies in memory, which would break ties between equal boxes.
    logits = g.op("Flatten", g.op("GlobalAveragePool", class_bins))
    scores = named(g.op("Softmax", logits), "scores")
    deltas = g.op("ReduceMean", box_bins, [2, 3], keepdims=0)
    sizes = g.take(rois, [2, 3, 2, 3], 1) - g.take(rois, [0, 1, 0, 1], 1)
    return rois + deltas * (sizes * architecture.DELTA_UNIT), scores
