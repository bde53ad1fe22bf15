"""Finds ImageNet's classes in a photo by classifying a fixed set of regions. No box is regressed.

A classifier alone prefers a box around an object's most telling part. So a region's score is the class's
probability there, times how well the region overlaps the cells of the feature map that respond to that class.
"""

import itertools
import json
from collections.abc import Mapping
from functools import partial
from importlib import resources
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from safetensors.numpy import load_file

from ortops import ops
from ortops.errors import OrtopsError
from ortops.graph.builder import Builder
from ortops.graph.values import Value
from ortops.models import resnet
from ortops.models.layers import finish, named

WEIGHTS = ("timm/resnet18.a1_in1k", "model.safetensors")
CLASS_NAMES = ("microsoft/resnet-50", "config.json")
EXAMPLE_PHOTO = Path(str(resources.files("ortops.models") / "cat.jpg"))
"""Chelsea the cat, by Stefan van der Walt. CC0, from scikit-image."""

LONGER_SIDE = 512
SCORE_THRESHOLD = 0.25
IOU_THRESHOLD = 0.21  # No two regions overlap by exactly this, so rounding cannot tip the result.
_GRID = 8
# These weights were trained with a sigmoid per class; a cell counts as half covered at this logit.
_EVIDENCE_LOGIT = -3.0
_MEAN = 255 * np.reshape([0.485, 0.456, 0.406], (3, 1, 1))
_STD = 255 * np.reshape([0.229, 0.224, 0.225], (3, 1, 1))
# Turns a height and width into what a box's corners are multiplied by.
_AS_CORNERS = [1, 0, 1, 0]


def build(weights: Mapping[str, np.ndarray] | None = None) -> onnx.ModelProto:
    """The model: the bytes of a JPEG or PNG file in; `boxes` in its pixels, `scores` and `labels` out.

    `weights` is a ResNet-18's state dictionary, by default downloaded from Hugging Face.
    """
    weights = weights or load_file(_download(*WEIGHTS))
    g, regions = Builder(), _unit_regions()
    photo = _decode(g, g.input("image", np.uint8, ["bytes"]))
    photo_size = g.cast(g.shape(photo, 2), np.float32)
    aspect = photo_size / g.op("ReduceMax", photo_size)
    size = g.op("Max", g.op("Round", aspect * LONGER_SIDE), np.float32(resnet.STRIDE))
    # ResNet centres a cell on its first pixel, the pooling operator on its middle.
    rois = regions * g.take(size, _AS_CORNERS, 0) + resnet.STRIDE / 2
    resized = g.op(
        "Resize",
        photo,
        None,
        None,
        g.cast(size, np.int64),
        mode="linear",
        antialias=1,
        exclude_outside=1,
        axes=[2, 3],
    )
    features = resnet.backbone(g, named((resized - _MEAN) / _STD, "normalised"), weights)
    class_scores = _score(g, features, rois, weights)

    g.label = "select"
    scores = g.op("ReduceMax", class_scores, [1], keepdims=0)
    labels = g.op("ArgMax", class_scores, axis=1, keepdims=0)
    # As one class, so that an object does not come out under several similar names.
    *_, index = g.ours_with(
        ops.MultiClassNms,
        ["detections", "counts", "index"],
        boxes=regions[None],
        scores=g.unsqueeze(scores, [0, 1]),
        score_threshold=SCORE_THRESHOLD,
        nms_threshold=IOU_THRESHOLD,
    )
    kept, boxes = g.squeeze(index, [1]), regions * g.take(photo_size, _AS_CORNERS, 0)
    boxes, scores, labels = (g.take(each, kept, 0) for each in (boxes, scores, labels))
    return finish(g, "region_classifier", "M", boxes=boxes, scores=scores, labels=labels)


def class_names() -> list[str]:
    names = json.loads(_download(*CLASS_NAMES).read_bytes())["id2label"]
    return [names[str(label)].split(",")[0] for label in range(len(names))]


def _decode(g: Builder, encoded: Value) -> Value:
    """A batch of one photo, in float32."""
    g.label = "prepare"
    result = ir.val("pixels", ir.DataType.UINT8, [None, None, 3])
    decoder = ir.node(
        "DecodeImage", [], {"color_space": "rgb"}, domain="com.microsoft.extensions", outputs=[result]
    )
    [pixels] = g.copy(decoder, [encoded])
    return g.cast(g.unsqueeze(g.transpose(pixels, [2, 0, 1]), [0]), np.float32)


def _score(g: Builder, features: Value, rois: Value, weights: Mapping[str, np.ndarray]) -> Value:
    """`[regions, classes]`."""
    g.label = "score"
    # Without offsets and with one bin, the operator gives the bilinear mean of each region.
    average = partial(
        g.ours, ops.DeformablePSRoiPool, rois=rois, spatial_scale=1 / resnet.STRIDE, sample_per_part=8
    )
    weight, bias = g.constant(weights["fc.weight"][:, :, None, None], name="fc.weight"), weights["fc.bias"]
    logits = g.op("Conv", named(average(x=features), "region_features"), weight, bias)
    evidence = g.op("Sigmoid", named(g.op("Conv", features, weight, bias - _EVIDENCE_LOGIT), "cell_logits"))
    regions = _unit_regions()
    areas = np.prod(regions[:, 2:] - regions[:, :2], axis=1).reshape(-1, 1, 1, 1)
    intersection = average(x=evidence) * areas
    iou = intersection / (g.op("GlobalAveragePool", evidence) + areas - intersection)
    return g.op("Softmax", g.op("Flatten", logits)) * g.op("Flatten", iou)


def _unit_regions() -> np.ndarray:
    """Each box on the grid that spans two cells or more, and is at most three times as long as it is wide."""
    spans = [(low, high) for low, high in itertools.combinations(range(_GRID + 1), 2) if high - low >= 2]
    boxes = [(x1, y1, x2, y2) for x1, x2 in spans for y1, y2 in spans if 1 / 3 <= (x2 - x1) / (y2 - y1) <= 3]
    return np.array(boxes, np.float32) / _GRID


def _download(repository: str, file: str) -> Path:
    """Looks in the cache first, so that later runs need no network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, file)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file))
    except OSError as error:
        raise OrtopsError(f"cannot download {file} of {repository} from Hugging Face: {error}") from error
