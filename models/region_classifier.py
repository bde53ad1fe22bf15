"""Finds ImageNet's classes in a photo by classifying a fixed set of regions. No box is regressed.

A classifier alone prefers a box around an object's most telling part. So a region's score is the class's
probability there, times how well the region overlaps the cells of the feature map that respond to that class.
"""

import itertools
import json
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser
from safetensors.numpy import load_file

from ortops import ops
from ortops.errors import OrtopsError
from ortops.graph.protos import parse_nodes
from ortops.models import resnet
from ortops.shapes import infer_shapes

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

_HEADER = f'<ir_version: 9, opset_import: ["": 19, "com.microsoft.extensions": 1, "{ops.DOMAIN}": 1]>'
_INTERFACE = "region_classifier (uint8[bytes] image) => (float[M, 4] boxes, float[M] scores, int64[M] labels)"

# Sizes are (height, width); a frame is (width, height, width, height).
_PREPARE = """
    pixels = com.microsoft.extensions.DecodeImage <color_space = "rgb"> (image)
    planes = Transpose <perm = [2, 0, 1]> (pixels)
    batch = Unsqueeze (planes, axis_0)
    photo = Cast <to = 1> (batch)
    photo_shape = Shape <start = 2> (photo)
    photo_size = Cast <to = 1> (photo_shape)
    photo_side = ReduceMax (photo_size)
    aspect = Div (photo_size, photo_side)
    exact_size = Mul (aspect, longer_side)
    whole_size = Round (exact_size)
    size = Max (whole_size, stride)
    shape = Cast <to = 7> (size)
    resized = Resize <mode = "linear", antialias = 1, exclude_outside = 1, axes = [2, 3]> (photo, , , shape)
    centred = Sub (resized, mean)
    normalised = Div (centred, std)
    frame = Gather (size, frame_order)
    regions = Mul (unit_regions, frame)
    rois = Add (regions, half_stride)
"""
_RESPOND = """
    cell_logits = Conv ({features}, fc_weight, evidence_bias)
    evidence = Sigmoid (cell_logits)
    total_evidence = GlobalAveragePool (evidence)
"""
_SCORE = """
    logits = Conv (region_features, fc_weight, fc_bias)
    class_logits = Flatten (logits)
    probabilities = Softmax (class_logits)
    common = Mul (region_evidence, region_areas)
    both = Add (total_evidence, region_areas)
    either = Sub (both, common)
    cover = Div (common, either)
    class_cover = Flatten (cover)
    class_scores = Mul (probabilities, class_cover)
    region_scores = ReduceMax <keepdims = 0> (class_scores, axis_1)
    region_labels = ArgMax <axis = 1, keepdims = 0> (class_scores)
    nms_boxes = Unsqueeze (unit_regions, axis_0)
    nms_scores = Unsqueeze (region_scores, axes_0_1)
"""
_SELECT = """
    photo_frame = Gather (photo_size, frame_order)
    region_boxes = Mul (unit_regions, photo_frame)
    kept = Squeeze (kept_column, axis_1)
    boxes = Gather (region_boxes, kept)
    scores = Gather (region_scores, kept)
    labels = Gather (region_labels, kept)
"""


def build(weights: Mapping[str, np.ndarray] | None = None) -> onnx.ModelProto:
    """The model: the bytes of a JPEG or PNG file in; `boxes` in its pixels, `scores` and `labels` out.

    `weights` is a ResNet-18's state dictionary, by default downloaded from Hugging Face.
    """
    weights = weights or load_file(_download(*WEIGHTS))
    backbone = resnet.Backbone(weights, "normalised")
    model = parser.parse_model(f"{_HEADER} {_INTERFACE} {{}}")
    model.graph.node.extend(
        [
            *parse_nodes(_PREPARE),
            *backbone.nodes,
            *parse_nodes(_RESPOND.format(features=f'"{backbone.output}"')),
            *_average(backbone.output, "region_features"),
            *_average("evidence", "region_evidence"),
            *parse_nodes(_SCORE),
            *_suppress(),
            *parse_nodes(_SELECT),
        ]
    )
    for node in model.graph.node:
        node.name = node.output[0]
    model.graph.initializer.extend(backbone.initializers)
    model.graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in _constants(weights).items()
    )
    return infer_shapes(model)


def class_names() -> list[str]:
    names = json.loads(_download(*CLASS_NAMES).read_bytes())["id2label"]
    return [names[str(label)].split(",")[0] for label in range(len(names))]


def _average(feature_map: str, output: str) -> list[onnx.NodeProto]:
    """Without offsets and with one bin, the operator gives the bilinear mean of each region."""
    return ops.DeformablePSRoiPool(
        x=feature_map, rois="rois", y=output, spatial_scale=1 / resnet.STRIDE, sample_per_part=8
    ).nodes()


def _suppress() -> list[onnx.NodeProto]:
    """As one class, so that an object does not come out under several similar names."""
    return ops.MultiClassNms(
        boxes="nms_boxes",
        scores="nms_scores",
        detections="kept_rows",
        counts="kept_count",
        index="kept_column",
        score_threshold=SCORE_THRESHOLD,
        nms_threshold=IOU_THRESHOLD,
    ).nodes()


def _unit_regions() -> np.ndarray:
    """Each box on the grid that spans two cells or more, and is at most three times as long as it is wide."""
    spans = [(low, high) for low, high in itertools.combinations(range(_GRID + 1), 2) if high - low >= 2]
    boxes = [(x1, y1, x2, y2) for x1, x2 in spans for y1, y2 in spans if 1 / 3 <= (x2 - x1) / (y2 - y1) <= 3]
    return np.array(boxes) / _GRID


def _constants(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    regions = _unit_regions()
    floats = {
        "longer_side": LONGER_SIDE,
        "stride": resnet.STRIDE,
        # ResNet centres a cell on its first pixel, the operator on its middle.
        "half_stride": resnet.STRIDE / 2,
        "mean": 255 * np.reshape([0.485, 0.456, 0.406], (3, 1, 1)),
        "std": 255 * np.reshape([0.229, 0.224, 0.225], (3, 1, 1)),
        "unit_regions": regions,
        "region_areas": np.prod(regions[:, 2:] - regions[:, :2], axis=1).reshape(-1, 1, 1, 1),
        "fc_weight": weights["fc.weight"][:, :, None, None],
        "fc_bias": weights["fc.bias"],
        "evidence_bias": weights["fc.bias"] - _EVIDENCE_LOGIT,
    }
    integers = {
        "axis_0": [0],
        "axis_1": [1],
        "axes_0_1": [0, 1],
        "frame_order": [1, 0, 1, 0],
    }
    return {name: np.array(value, np.float32) for name, value in floats.items()} | {
        name: np.array(value, np.int64) for name, value in integers.items()
    }


def _download(repository: str, file: str) -> Path:
    """Looks in the cache first, so that later runs need no network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, file)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file))
    except OSError as error:
        raise OrtopsError(f"cannot download {file} of {repository} from Hugging Face: {error}") from error
