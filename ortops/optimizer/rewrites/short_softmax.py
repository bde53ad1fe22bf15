"""Softmax over a few channels of many places, as in the box heads of YOLOv8 and PP-YOLOE.

ONNX Runtime transposes the tensor, works through its short rows one at a time, and transposes it back.
Spelled out, each step runs along the long axis.
"""

import math

import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value

_MOST_CHANNELS, _LEAST_PLACES = 32, 256


@rewrite("Softmax over a short inner axis -> Exp and reductions", "Softmax")
def short_softmax(node: ir.Node, edit: Edit) -> Value:
    x = m.operand(node)
    m.expect(edit.opset >= 13 and x.dtype == ir.DataType.FLOAT and "axis" in node.attributes)
    m.expect(not m.made_by(x, "DequantizeLinear"))  # That one has an integer kernel.
    axis = m.axis(node, x)
    channels, *places = m.shape(x)[axis:]
    m.expect(1 < m.fixed(channels) <= _MOST_CHANNELS and len(places) >= 2)  # One would transpose quickly.
    m.expect(not all(isinstance(size, int) for size in places) or math.prod(places) >= _LEAST_PLACES)
    powers = edit.op("Exp", edit.op("Sub", x, edit.op("ReduceMax", x, [axis])))
    return edit.op("Div", powers, edit.op("ReduceSum", powers, [axis]))
