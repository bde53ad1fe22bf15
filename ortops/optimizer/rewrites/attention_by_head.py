"""Deformable attention whose operands are laid out in some unusual way. Each head is treated as an image."""

import onnx_ir as ir

from ortops import ops
from ortops.optimizer.edit import Edit, rewrite
from ortops.optimizer.sampling import TITLE, sampling


@rewrite(TITLE, "ReduceSum")
def attention_by_head(node: ir.Node, edit: Edit) -> ir.Value:
    core = sampling(node)
    edit.absorb(*core.samplers)
    cells = edit.op("Concat", *(edit.op("Reshape", map_, [0, 0, -1]) for map_ in core.maps), axis=2)
    shapes = edit.op("Concat", *(edit.op("Shape", map_) for map_ in core.maps), axis=0)
    result = edit.ours(
        ops.DeformableAttention,
        value=edit.unsqueeze(edit.op("Transpose", cells, perm=[0, 2, 1]), 2),
        level_shapes=edit.op("Gather", edit.op("Reshape", shapes, [-1, 4]), [2, 3], axis=1),
        locations=edit.unsqueeze(edit.op("Concat", *core.grids, axis=2), 2),
        weights=edit.op("Transpose", core.weights, perm=[0, 2, 1, 3]),
        points_per_level=core.points,
        coordinates="grid",
    )
    return edit.op("Transpose", result, perm=[0, 2, 1])
