"""`clip(x + 3, 0, 6) / 6`, alone or times x. ONNX Runtime fuses the operators for these into convolutions."""

import numpy as np
import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value


@rewrite("hard-swish spelled with Clip -> HardSwish", "Mul", "Div")
def hard_swish(node: ir.Node, edit: Edit) -> Value:
    if (product := m.attempt(_sixth_of, node.outputs[0])) is not None:
        factors = m.operands(m.producer(product, "Mul"))
    else:
        first, second = m.operands(m.producer(node.outputs[0], "Mul"))
        whole = m.attempt(_sixth_of, first)
        factors = [whole, second] if whole is not None else [first, _sixth_of(second)]
        edit.absorb(m.producer(first if whole is not None else second, "Mul", "Div"))
    for x, gate in (factors, factors[::-1]):
        if m.attempt(_ramp_input, gate) is x:
            edit.absorb(m.source(m.producer(gate, "Clip"), 0, "Add"))
            return edit.op("HardSwish", x)
    raise m.NoMatch


@rewrite("hard-sigmoid spelled with Clip -> HardSigmoid", "Mul", "Div")
def hard_sigmoid(node: ir.Node, edit: Edit) -> Value:
    gate = _sixth_of(node.outputs[0])
    x = _ramp_input(gate)
    edit.absorb(m.source(m.producer(gate, "Clip"), 0, "Add"))
    return edit.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)


def _sixth_of(value: ir.Value) -> ir.Value:
    node = m.producer(value, "Mul", "Div")
    whole, number = m.with_scalar(node)
    # 1/6 written with six or seven digits is the same number to within rounding.
    m.expect(number == 6 if node.op_type == "Div" else np.isclose(number, 1 / 6, rtol=3e-7, atol=0))
    return whole


def _ramp_input(value: ir.Value) -> ir.Value:
    clip = m.producer(value, "Clip")
    m.expect(m.setting(clip, 1, "min") in (0, [0]) and m.setting(clip, 2, "max") in (6, [6]))
    x, shift = m.with_scalar(m.source(clip, 0, "Add"))
    m.expect(shift == 3 and x.dtype in m.FLOATS)
    return x
