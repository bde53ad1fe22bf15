"""Ranking candidates by score, into lists of one length."""

from typing import NamedTuple

import numpy as np

from ortops.graph.builder import Builder
from ortops.graph.values import Value
from ortops.lowering.steps import extended, greater, largest, lesser, total


class Ranking(NamedTuple):
    """Lists along the last axis, best first and filled up to the length of the longest, at least 1."""

    scores: Value
    order: Value
    """Indices into the scores. Where a list is filled up, they may point one past the end."""
    is_candidate: Value


def rank(g: Builder, scores: Value, is_candidate: Value | None, limit: int) -> Ranking:
    """Keeps at most `limit` candidates of each list, unless it is negative. Their scores are above -inf.

    On equal scores the lower index comes first, as ONNX specifies for `TopK`.
    """
    axis = scores.rank - 1
    if is_candidate is None:
        counts = longest = g.size(scores, axis)
    else:
        counts = g.cast(total(g, is_candidate, [axis], keepdims=True), np.int64)
        longest, scores = largest(g, counts, 0), g.where(is_candidate, scores, -np.inf)
    if limit >= 0:
        counts, longest = lesser(g, counts, limit), lesser(g, longest, limit)
    length = greater(g, longest, 1)  # OpenVINO's TopK fails on empty lists.
    shape = [*scores.shape[:-1], *(length.elements() or ())]
    best, order = g.ops("TopK", extended(g, scores, axis, -np.inf), g.vector(length), results=2, shape=shape)
    return Ranking(best, order, g.expand(g.arange(length) < counts, g.shape(order)))
