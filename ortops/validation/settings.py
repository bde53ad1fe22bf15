"""What counts as equal."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass

import numpy as np
import onnx

from ortops import ops
from ortops.errors import OrtopsError


@dataclass(frozen=True)
class Tolerances:
    score: float = 1e-3
    """The largest difference between the scores of two equal detections."""
    box: float = 0.1
    """The largest difference between their coordinates, in pixels."""
    iou: float | None = None
    """Boxes that overlap at least this much are equal too. For models of lower precision."""
    tensor: float = 1e-3
    """The largest error of other outputs, relative to each value plus the tensor's typical magnitude."""
    min_score: float = 0.0
    """Detections that score less are left out."""

    def __post_init__(self) -> None:
        if not all(0 <= (value or 0) < np.inf for value in astuple(self)):
            raise OrtopsError(f"tolerances must be finite and not negative, got {self}")
        if self.iou is not None and not 0 < self.iou <= 1:
            raise OrtopsError(f"iou must be above 0 and at most 1, got {self.iou}")


@dataclass(frozen=True)
class Cuts:
    """The thresholds at which a model drops boxes. A box that sits at one may fall on either side."""

    scores: Sequence[float] = ()
    overlaps: Sequence[float] = ()
    top_k: Sequence[int] = ()

    def __or__(self, other: "Cuts") -> "Cuts":
        return Cuts(*(sorted({*a, *b}) for a, b in zip(astuple(self), astuple(other), strict=True)))


# Where a node keeps each kind of threshold: in an attribute, or in a constant input.
_PLACES: dict[str, set[str | tuple[str, int]]] = {
    "scores": {
        "score_threshold",
        "post_threshold",
        ("NonMaxSuppression", 4),
        ("GreedyNms", 4),
        ("Greater", 1),
        ("GreaterOrEqual", 1),
    },
    "overlaps": {"nms_threshold", ("NonMaxSuppression", 3), ("GreedyNms", 3)},
    "top_k": {
        "keep_top_k",
        "nms_top_k",
        "post_nms_top_n",
        ("NonMaxSuppression", 2),
        ("GreedyNms", 2),
        ("TopK", 1),
        ("Min", 0),
        ("Min", 1),
        ("Slice", 2),
    },
}
# A shorter slice picks columns or dimensions.
_SHORTEST_SLICE_OF_BOXES = 10


def find_cuts(model: onnx.ModelProto) -> Cuts:
    """Reads the thresholds out of a model's graph."""
    settings = list(_settings(model.graph, ChainMap()))
    found = {kind: [value for place, value in settings if place in _PLACES[kind]] for kind in _PLACES}
    return Cuts() | Cuts(
        scores=[value for value in found["scores"] if 0 < value < 1],
        overlaps=[value for value in found["overlaps"] if 0 < value < 1],
        top_k=[value for value in found["top_k"] if isinstance(value, int) and value > 0],
    )


def _settings(
    graph: onnx.GraphProto, outer: ChainMap[str, float]
) -> Iterator[tuple[str | tuple[str, int], float]]:
    """Yields our nodes' numeric attributes, and all one-element constant inputs, with their places."""
    constants = outer.new_child()

    def note(name: str, tensor: onnx.TensorProto) -> None:
        if all(dim == 1 for dim in tensor.dims) and tensor.data_location == tensor.DEFAULT:
            value = onnx.numpy_helper.to_array(tensor).item()
            if isinstance(value, int | float):
                constants[name] = value

    for tensor in graph.initializer:
        note(tensor.name, tensor)
    for node in graph.node:
        for attribute in node.attribute:
            value = onnx.helper.get_attribute_value(attribute)
            if isinstance(value, onnx.GraphProto):
                yield from _settings(value, constants)
            elif node.op_type == "Constant":
                if isinstance(value, onnx.TensorProto):
                    note(node.output[0], value)
                elif attribute.type != attribute.SPARSE_TENSOR:
                    note(node.output[0], onnx.numpy_helper.from_array(np.array(value)))
        if node.domain == ops.DOMAIN:
            operator = vars(ops.parse(node))
            yield from ((name, value) for name, value in operator.items() if isinstance(value, int | float))
        for index, name in enumerate(node.input):
            if name not in constants:
                continue
            if index == 0 and node.op_type in ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"):
                constants[node.output[0]] = constants[name]
            elif node.op_type != "Slice" or constants[name] >= _SHORTEST_SLICE_OF_BOXES:
                yield (node.op_type, index), constants[name]
