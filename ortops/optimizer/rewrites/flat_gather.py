"""GatherND as a Gather of rows.

The CUDA provider's GatherND either waits for the card to check the indices, or, in older releases, reads
freed memory when a CUDA graph is replayed.
"""

import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value


@rewrite("GatherND -> Gather", "GatherND")
def flat_gather(node: ir.Node, edit: Edit) -> Value:
    m.expect(not m.attribute(node, "batch_dims") and m.rank(m.operand(node)) and m.rank(m.operand(node, 1)))
    return gathered(edit, edit.tensor(m.operand(node)), edit.tensor(m.operand(node, 1)))


def gathered(g: Edit, data: Value, indices: Value, length: Value | None = None) -> Value:
    """`GatherND`. If `length` is given, a negative index into the first axis counts from there."""
    depth = m.fixed(indices.shape[-1])
    m.expect(0 < depth <= data.rank)
    if depth > 1 or length is not None:
        ends = g.shape(data, 0, depth) if length is None else g.concat([length, g.shape(data, 1, depth)], 0)
        indices = g.where(indices < 0, indices + ends, indices)
    if depth == 1:
        return g.take(data, g.squeeze(indices, [indices.rank - 1]), 0)
    rows = g.take(indices, 0, indices.rank - 1)
    for axis in range(1, depth):
        rows = rows * g.size(data, axis) + g.take(indices, axis, indices.rank - 1)
    rest = [m.fixed(size) for size in data.shape[depth:]]
    m.expect(all(rest))
    return g.take(g.op("Reshape", data, [-1, *rest], shape=[None, *rest]), rows, 0)
