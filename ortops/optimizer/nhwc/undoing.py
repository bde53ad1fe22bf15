"""Takes a file that was made for one device back to standard nodes on NCHW maps, for another."""

import onnx_ir as ir

from ortops import ops
from ortops.graph import matching as m
from ortops.graph.editing import Edit, Results, rewrite
from ortops.graph.values import Value
from ortops.lowering import lower_node
from ortops.lowering.convolution import fused
from ortops.ops.convolution import TO_NCHW, TO_NHWC
from ortops.optimizer.clues import CPU_ONLY


@rewrite("NhwcRoiAlign -> MultiLevelRoiAlign", "NhwcRoiAlign")
def _roi_align(node: ir.Node, edit: Edit) -> Value:
    fields = {name: m.attribute(node, name) for name in node.attributes}
    layout, levels = fields.pop("y_layout", "nhwc"), node.inputs[2:]
    fields["x"] = [edit.transpose(edit.tensor(level), TO_NCHW) for level in levels if level is not None]
    y = edit.ours(ops.MultiLevelRoiAlign, rois=node.inputs[0], rois_num=node.inputs[1], **fields)
    return y if layout == "nchw" else edit.transpose(y, TO_NHWC)


@rewrite("fused CPU operator -> standard nodes", *CPU_ONLY)
def _lowered(node: ir.Node, edit: Edit) -> Results:
    return lower_node(edit, node)


@rewrite("BiasActivation -> standard nodes", "BiasActivation")
def _bias_activation(node: ir.Node, edit: Edit) -> Results:
    """After a convolution its steps go before the transpose, where they can be fused in another way."""
    planes = m.attempt(_before_transpose, m.operand(node), TO_NHWC)
    if planes is None:
        return lower_node(edit, node)
    sums, bias, residual = edit.tensor(planes), m.optional(node, 1), m.optional(node, 2)
    if bias is not None:
        sums += edit.unsqueeze(edit.tensor(bias), [1, 2])
    added = edit.transpose(edit.tensor(residual), TO_NCHW) if residual else None
    op = ops.parse(ir.serde.serialize_node(node))
    return edit.transpose(fused(edit, op, sums, added), TO_NHWC)


@rewrite("mean of a channels-last map -> ReduceMean", "Reduce")
def _global_pool(node: ir.Node, edit: Edit) -> Value:
    x, reduction = _before_transpose(m.operand(node), TO_NHWC), m.attribute(node, "reduction")
    m.expect(m.attribute(node, "axes") == [1, 2] and reduction in ("mean", "max") and x.dtype in m.FLOATS)
    keepdims = m.attribute(node, "keepdims", 0)
    y = edit.op(f"Reduce{reduction.title()}", x, [2, 3], keepdims=keepdims)
    return edit.transpose(y, TO_NHWC) if keepdims else y


@rewrite("transposes that cancel -> nothing", "Transpose")
def _round_trip(node: ir.Node, edit: Edit) -> ir.Value:
    m.expect(m.attribute(node, "perm") == list(TO_NCHW))
    return _before_transpose(m.operand(node), TO_NHWC)


def _before_transpose(value: ir.Value, order: tuple[int, ...]) -> ir.Value:
    transpose = m.producer(value, "Transpose")
    m.expect(m.attribute(transpose, "perm") == list(order))
    return m.operand(transpose)


TIDYING = (_global_pool, _round_trip)
TO_CHANNELS_FIRST = (_roi_align, _lowered, *TIDYING)
FROM_CUDA = (_bias_activation, _round_trip)
