"""`layer_norm(a + b)`.

ONNX Runtime would fuse it into SkipLayerNormalization, whose CPU kernel is several times slower than the two
that it replaces. It leaves the same sum alone if that is spelled with Sum.
"""

import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value


@rewrite("Add before a layer normalization -> Sum", "Add")
def residual_norm(node: ir.Node, edit: Edit) -> Value:
    m.expect(edit.opset >= 8)
    return edit.op("Sum", *_summands(node))


@rewrite("Sum before a layer normalization -> Add", "Sum")
def residual_add(node: ir.Node, edit: Edit) -> Value:
    m.expect(len(node.inputs) == 2)
    return edit.op("Add", *_summands(node))


def _summands(node: ir.Node) -> list[ir.Value]:
    total = node.outputs[0]
    readers = sorted(m.kind(reader) for reader in total.consumers())
    # Before opset 17 the normalization starts with `total - mean(total)`.
    m.expect(readers in (["LayerNormalization"], ["ReduceMean", "Sub"]))
    m.expect(total.dtype == ir.DataType.FLOAT and all(m.rank(value) == 3 for value in m.operands(node)))
    return m.operands(node)
