"""Softmax over a few channels of many places, as in the box heads of YOLOv8 and PP-YOLOE.

ONNX Runtime transposes the tensor, works through its short rows one at a time, and transposes it back.
Spelled out, each step runs along the long axis.
"""

import numpy as np
import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value
from ortops.optimizer.clues import is_short_softmax


@rewrite("Softmax over a short inner axis -> Exp and reductions", "Softmax")
def short_softmax(node: ir.Node, edit: Edit) -> Value:
    x = m.operand(node)
    m.expect(edit.opset >= 13 and x.dtype == ir.DataType.FLOAT and "axis" in node.attributes)
    m.expect(not m.made_by(x, "DequantizeLinear"))  # That one has an integer kernel.
    axis = m.axis(node, x)
    m.expect(is_short_softmax(m.shape(x)[axis:]))
    powers = edit.op("Exp", edit.op("Sub", x, edit.op("ReduceMax", x, [axis])))
    return edit.op("Div", powers, edit.op("ReduceSum", powers, [axis]))


@rewrite("Exp and reductions -> Softmax", "Div")
def plain_softmax(node: ir.Node, edit: Edit) -> Value:
    exp, total = m.source(node, 0, "Exp"), m.source(node, 1, "ReduceSum")
    difference = m.source(exp, 0, "Sub")
    x, greatest = m.operand(difference), m.source(difference, 1, "ReduceMax")
    m.expect(edit.opset >= 13 and m.operand(total) is exp.outputs[0] and m.operand(greatest) is x)
    axes = m.setting(total, 1, "axes")
    m.expect(x.dtype in m.FLOATS and np.shape(axes) == (1,) and m.setting(greatest, 1, "axes") == axes)
    m.expect(all(m.attribute(reduction, "keepdims", 1) for reduction in (greatest, total)))
    edit.absorb(greatest)
    return edit.op("Softmax", x, axis=axes[0])
