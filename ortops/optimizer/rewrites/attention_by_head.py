"""Deformable attention whose operands are laid out in some unusual way. Each head is treated as an image."""

import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value
from ortops.optimizer.rewrites.attention_core import TITLE, attend, sampling


@rewrite(TITLE, "ReduceSum")
def attention_by_head(node: ir.Node, edit: Edit) -> Value:
    core = sampling(node)
    m.expect(all(m.rank(value) == 4 for value in (*core.maps, *core.grids)))
    maps = [edit.tensor(map_) for map_ in core.maps]
    # A size of -1 would be undefined where there are no images.
    cells = [
        edit.op(
            "Reshape",
            each,
            edit.vector([0, 0, edit.size(each, 2) * edit.size(each, 3)]),
            shape=[*each.shape[:2], None],
        )
        for each in maps
    ]
    result = attend(
        edit,
        core,
        edit.unsqueeze(edit.transpose(edit.concat(cells, 2), [0, 2, 1]), [2]),
        edit.unsqueeze(edit.op("Concat", *core.grids, axis=2), [2]),
        edit.op("Transpose", core.weights, perm=[0, 2, 1, 3]),
        level_shapes=edit.stack([edit.shape(each, 2) for each in maps], 0),
        coordinates="grid",
    )
    return edit.op("Transpose", result, perm=[0, 2, 1])
