"""`a * x + b` on a feature map, as in PP-LCNetV3 and HGNetV2.

Mul and Add make ONNX Runtime leave its blocked layout and come back. A batch normalization does not, and is
folded into a convolution that comes just before it.
"""

import numpy as np
import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value

# Some back ends insist on an epsilon. With this one, `(1 - epsilon) + epsilon` is exactly 1.
_EPSILON = 2.0**-16
_AFTER_CONV = ("BatchNormalization", "Relu", "HardSwish", "Clip", "Mul", "Add")
_MOST_STEPS = 6


@rewrite("scale and shift of a feature map -> BatchNormalization", "Add")
def affine(node: ir.Node, edit: Edit) -> Value:
    scaled, shift = m.with_scalar(node)
    product = m.producer(scaled, "Mul")
    x, scale = m.with_scalar(product)
    m.expect(x.dtype == ir.DataType.FLOAT and m.rank(x) == 4 and edit.opset >= 7 and _follows_conv(x))
    edit.absorb(product)
    channels = m.fixed(m.size(x, 1))
    parameters = (np.full(channels, number, np.float32) for number in (scale, shift, 0, 1 - _EPSILON))
    return edit.op("BatchNormalization", x, *parameters, epsilon=_EPSILON)


def _follows_conv(value: ir.Value, steps: int = _MOST_STEPS) -> bool:
    if steps and m.made_by(value, *_AFTER_CONV):
        inputs = m.producer(value, *_AFTER_CONV).inputs[:2]
        return any(_follows_conv(each, steps - 1) for each in inputs if each is not None)
    return m.made_by(value, "Conv")
