"""What the graphs of the detectors share."""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir

from ortops.graph.builder import Builder
from ortops.graph.values import Value
from ortops.shapes import infer_shapes


def convolution(
    g: Builder, x: Value, weights: Mapping[str, np.ndarray], name: str, stride: int = 1, dilation: int = 1
) -> Value:
    """The layer `name`, padded so that only its stride changes the size. Later nodes are named after it."""
    g.label = name
    weight, bias = (g.constant(weights[key], name=key) for key in (f"{name}.weight", f"{name}.bias"))
    padding = weights[f"{name}.weight"].shape[-1] // 2 * dilation
    return g.op("Conv", x, weight, bias, strides=[stride] * 2, dilations=[dilation] * 2, pads=[padding] * 4)


def named(value: Value, name: str) -> Value:
    """Gives a new node and its result a name that will mean something in a trace or a profile."""
    node = value.ir_value.producer()
    assert node is not None
    node.name = value.ir_value.name = value.builder.reserve(name)
    return value


def finish(g: Builder, name: str, rows: str, **outputs: Value) -> onnx.ModelProto:
    """The model, with its shapes. `rows` names the size of the outputs that no input has."""
    model = g.model(outputs)
    model.graph.name = name
    for node in model.graph:
        model.opset_imports.setdefault(node.domain, 1)
    proto, given = infer_shapes(ir.to_proto(model)), {size for value in g.inputs for size in value.shape}
    for output in proto.graph.output:
        for size in output.type.tensor_type.shape.dim:
            if size.dim_param and size.dim_param not in given:
                size.dim_param = rows
    return proto
