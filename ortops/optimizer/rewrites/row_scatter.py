"""`data[mask] = rows` spelled with an index for every element. ScatterND copies whole rows instead."""

import onnx_ir as ir

from ortops.graph.editing import Edit, rewrite
from ortops.graph.matching import source
from ortops.graph.values import Value
from ortops.optimizer.rows import mask_of, scattered_rows


@rewrite("ScatterElements of whole rows -> ScatterND", "ScatterElements")
def row_scatter(node: ir.Node, edit: Edit) -> Value:
    data, indices, updates = scattered_rows(node)
    mask_of(indices)  # Hence no row is written twice, which the two operators settle differently.
    edit.absorb(source(node, 1, "Expand"))
    return edit.op("ScatterND", data, edit.op("Flatten", indices), updates)
