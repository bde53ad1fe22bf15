"""`layer_norm(a + b)`.

ONNX Runtime would fuse it into SkipLayerNormalization, whose CPU kernel is several times slower than the two
that it replaces. It leaves the same sum alone if that is spelled with Sum.
"""

import onnx_ir as ir

from ortops.optimizer import matching as m
from ortops.optimizer.constants import opset
from ortops.optimizer.edit import Edit, rewrite


@rewrite("Add before a layer normalization -> Sum", "Add")
def residual_norm(node: ir.Node, edit: Edit) -> ir.Value:
    total = node.outputs[0]
    readers = sorted(m.kind(reader) for reader in total.consumers())
    # Before opset 17 the normalization starts with `total - mean(total)`.
    m.expect(readers in (["LayerNormalization"], ["ReduceMean", "Sub"]) and opset(node) >= 8)
    m.expect(total.dtype == ir.DataType.FLOAT and all(m.rank(value) == 3 for value in m.operands(node)))
    return edit.op("Sum", *m.operands(node))
