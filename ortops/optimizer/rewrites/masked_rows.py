"""`where(isnan(weights), 0, weights) @ values`, with which PyTorch's attention clears wholly masked rows.

A row of a softmax is NaN either everywhere or nowhere. So its first number tells, and the zeros can go into
the product, which is much smaller than the weights.
"""

import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value


@rewrite("clearing masked rows of attention -> after the product", "MatMul")
def masked_rows(node: ir.Node, edit: Edit) -> Value:
    where, values = m.source(node, 0, "Where"), m.operand(node, 1)
    test, softmax = m.source(where, 0, "IsNaN"), m.source(where, 2, "Softmax")
    weights, zero = softmax.outputs[0], m.constant(m.operand(where, 1))
    last = m.rank(weights) - 1
    m.expect(m.operand(test) is weights and zero.shape in ((), (1,)) and not zero.any())
    m.expect(m.attribute(softmax, "axis", -1 if edit.opset >= 13 else 1) in (-1, last))
    m.expect(last >= 1 and m.rank(values) >= 2)
    edit.absorb(where, test)
    # The sum leaves a column even if there are no keys.
    first = edit.op("ReduceSum", edit.slice(edit.tensor(weights), [last], [0], [1]), [last])
    return edit.op("Where", edit.op("IsNaN", first), zero, edit.op("MatMul", weights, values))
