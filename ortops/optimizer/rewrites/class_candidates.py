"""The first half of per-class NMS as torchvision's SSD spells it, with some twenty nodes for each class:

    for each class c:
        keep = scores[:, c] > threshold
        best, order = topk(scores[:, c][keep], min(k, count(keep)))
        append best, boxes[keep][order] and full_like(best, label)

That is one GreedyNms over all classes which suppresses nothing.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ortops import ops
from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value
from ortops.optimizer.rows import column, masked_rows, taken_rows


@dataclass(frozen=True)
class _Selection:
    boxes: ir.Value
    scores: ir.Value
    threshold: float
    k: int


@rewrite("threshold and top-k for each class -> GreedyNms", "Concat")
def class_candidates(node: ir.Node, edit: Edit) -> Value:
    m.expect(m.attribute(node, "axis") == 0 and len(node.inputs) > 1 and edit.opset >= 11)
    selections, classes, top_ks = zip(*map(_one_class, m.operands(node)), strict=True)
    m.expect(len(set(selections)) == 1)
    shared = selections[0]
    m.expect(
        shared.boxes.dtype == shared.scores.dtype == ir.DataType.FLOAT and m.shape(shared.boxes)[1:] == (4,)
    )
    boxes = edit.tensor(shared.boxes)
    if m.size(shared.boxes, 0) != m.size(shared.scores, 0):  # Any boxes will do, but one for each score.
        boxes = edit.full([edit.size(edit.tensor(shared.scores), 0), 4], 0, np.float32)
    by_class = edit.op("Gather", edit.op("Transpose", shared.scores), np.array([classes], np.int64))
    selected = edit.ours(
        ops.GreedyNms,
        boxes=edit.unsqueeze(boxes, [0]),
        scores=by_class,
        max_output=[shared.k],
        iou_threshold=np.array([1], np.float32),
        score_threshold=np.array([shared.threshold], np.float32),
    )
    bests = [top_k.outputs[0] for top_k in top_ks]
    edit.replace(_joined(bests), edit.op("GatherND", by_class, selected))
    fills = [_reader(_reader(best, "Shape").outputs[0], "ConstantOfShape") for best in bests]
    m.expect(all("value" in fill.attributes for fill in fills))
    labels = np.concatenate([m.attribute(fill, "value").numpy().ravel() for fill in fills])
    class_rows, box_rows = (
        edit.op("Gather", selected, np.array(index, np.int64), axis=1) for index in (1, 2)
    )
    edit.replace(_joined([fill.outputs[0] for fill in fills]), edit.op("Gather", labels, class_rows))
    edit.absorb(*top_ks)
    return edit.op("Gather", shared.boxes, box_rows)


def _one_class(chosen_boxes: ir.Value) -> tuple[_Selection, int, ir.Node]:
    kept_boxes, order = taken_rows(chosen_boxes)
    top_k = m.producer(order, "TopK")
    m.expect(order.index() == 1 and m.attribute(top_k, "largest", 1) and m.attribute(top_k, "sorted", 1))
    boxes, keep = masked_rows(kept_boxes)
    class_scores, threshold = m.with_scalar(m.producer(keep, "Greater"))
    m.expect(masked_rows(m.operand(top_k)) == (class_scores, keep))
    scores, index = column(class_scores)
    return _Selection(boxes, scores, threshold, _k(top_k)), index, top_k


def _k(top_k: ir.Node) -> int:
    """The constant in `min(k, len(x))`."""
    least = m.producer(m.before_views(m.operand(top_k, 1)), "ReduceMin")
    pair = m.operands(m.source(least, 0, "Concat"))
    m.expect(len(pair) == 2)
    length = m.before_views(pair[1])
    if m.made_by(length, "Gather"):
        length = m.operand(m.producer(length, "Gather"))
    measure = m.producer(length, "Shape")
    m.expect(m.operand(measure) is m.operand(top_k) and m.rank(m.operand(top_k)) == 1)
    return m.scalar(pair[0])


def _reader(value: ir.Value, kind: str) -> ir.Node:
    readers = [node for node in value.consumers() if m.kind(node) == kind]
    m.expect(len(readers) == 1)
    return readers[0]


def _joined(values: list[ir.Value]) -> ir.Value:
    concat = _reader(values[0], "Concat")
    m.expect(list(concat.inputs) == values)
    return concat.outputs[0]
