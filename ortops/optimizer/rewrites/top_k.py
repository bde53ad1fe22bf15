"""ONNX's TopK on long rows, for which ONNX Runtime's CUDA kernel leaves most of the card idle."""

import math

import onnx_ir as ir

from ortops import ops
from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value

# Below this length, or above this many rows, a block for each row does as well.
_LEAST_LENGTH, _MOST_ROWS = 4096, 128


@rewrite("TopK -> LongTopK", "TopK")
def top_k(node: ir.Node, edit: Edit) -> list[Value]:
    """A length that varies is taken to be long, and a batch that varies to be small."""
    x, k = m.operand(node), m.operand(node, 1)
    m.expect(x.dtype in m.FLOATS and m.attribute(node, "largest", 1) and m.attribute(node, "sorted", 1))
    m.expect(m.rank(x) > 0 and m.attribute(node, "axis", -1) in (-1, m.rank(x) - 1) and m.shape(k) == (1,))
    *leading, length = m.shape(x)
    m.expect(not isinstance(length, int) or length >= _LEAST_LENGTH)
    m.expect(all(isinstance(size, int) for size in leading[1:]))
    m.expect(math.prod(size for size in leading if isinstance(size, int)) <= _MOST_ROWS)
    return edit.ours_with(ops.LongTopK, ["values", "indices"], x=x, k=k)
