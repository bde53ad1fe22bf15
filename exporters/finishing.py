"""The last steps of every export. Large weights join the model only here, so that no step copies them."""

from collections.abc import Callable

import onnx
from onnx.external_data_helper import uses_external_data

from ortops.optimizer import optimize
from ortops.shapes import write_shapes

# Until then, an initializer with more elements than this is external data at this location.
LARGEST_SMALL_CONSTANT, PENDING = 1024, "pending"


def finish(model: onnx.ModelProto, read: Callable[[str], bytes], *, optimizing: bool) -> onnx.ModelProto:
    """The model with its shapes, and with the weights that `read` gives by name."""
    if optimizing:
        model = optimize(model)
    write_shapes(model)
    for tensor in filter(uses_external_data, model.graph.initializer):
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        tensor.raw_data = read(tensor.name)
    return model
