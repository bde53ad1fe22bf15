"""The suppression operators that have a fixed number of rows: their plain forms, and a `Gather` that pads."""

from typing import Any

import numpy as np

from ortops import ops
from ortops.graph.builder import Builder
from ortops.graph.values import Value
from ortops.lowering.base import LOWERINGS, Outputs, lowers
from ortops.lowering.steps import extended, flat, lesser, reshaped, running_totals, scattered, sizes, total


def _plain(g: Builder, form: type[ops.Operator], op: ops.Operator, *inputs: Value | None) -> Any:
    return LOWERINGS[form](g, op, *inputs)


def _padded(g: Builder, rows: Value, counts: Value, length: int, filling: int) -> Value:
    """Gives each list `length` rows. `rows` has those of all lists, one list after another."""
    counts, steps = g.unsqueeze(g.cast(counts, np.int64), [1]), g.arange(length)
    places = g.where(steps < counts, running_totals(g, counts) - counts + steps, g.size(rows, 0))
    return g.take(extended(g, rows, 0, filling), places, 0)


def _detections(g: Builder, length: int, rows: Value, counts: Value, index: Value) -> Outputs:
    labels = _padded(g, g.slice(rows, [1], 0, 1), counts, length, -1)
    others = _padded(g, g.slice(rows, [1], 1, 6), counts, length, 0)
    return g.concat([labels, others], 2), counts, _padded(g, index, counts, length, -1)


@lowers(ops.PaddedMultiClassNms)
def _multi_class_nms(g: Builder, op: ops.PaddedMultiClassNms, *inputs: Value | None) -> Outputs:
    """It lowers as `MultiClassNms` does, and pads the result."""
    return _detections(g, op.keep_top_k, *_plain(g, ops.MultiClassNms, op, *inputs))


@lowers(ops.PaddedMatrixNms)
def _matrix_nms(g: Builder, op: ops.PaddedMatrixNms, *inputs: Value | None) -> Outputs:
    """It lowers as `MatrixNms` does, and pads the result."""
    return _detections(g, op.keep_top_k, *_plain(g, ops.MatrixNms, op, *inputs))


@lowers(ops.PaddedGenerateProposals)
def _generate_proposals(g: Builder, op: ops.PaddedGenerateProposals, *inputs: Value | None) -> Outputs:
    """It lowers as `GenerateProposals` does, and pads the result."""
    *outputs, counts = _plain(g, ops.GenerateProposals, op, *inputs)
    padded = [_padded(g, rows, counts, op.post_nms_top_n, 0) for rows in outputs]
    return *padded, lesser(g, g.cast(counts, np.int64), op.post_nms_top_n)


@lowers(ops.PaddedGreedyNms)
def _greedy_nms(
    g: Builder,
    op: ops.PaddedGreedyNms,
    boxes: Value,
    scores: Value,
    max_output: Value | None,
    *others: Value | None,
) -> Outputs:
    """It lowers as `GreedyNms` does, and pads the result."""
    limit = lesser(g, max_output, op.rows) if max_output else g.scalar(op.rows)
    [selected] = _plain(g, ops.GreedyNms, op, boxes, scores, limit, *others)
    batch, classes, count = sizes(g, scores)
    counts = total(g, scattered(g, [batch, classes, count + 1], selected), [2])
    padded = _padded(g, g.take(selected, 2, 1), flat(g, counts), op.rows, -1)
    return reshaped(g, padded, batch, classes, op.rows), counts
