"""The rows of each image in a tensor that holds those of a whole batch: counts, or Paddle's older LoD."""

from collections.abc import Sequence

import numpy as np

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.values import Type, Value
from ortops.paddle_format.program import Unsupported


def counts_of(g: Graph, rois: Value, rois_num: Value | None) -> Value | None:
    """The boxes per image: the operator's own input, or else the LoD that a legacy tensor carries."""
    counts = rois_num or g.rows_per_image.get(rois.shape[0])
    return counts and g.cast(g.reshape(counts, [-1]), np.int32)


def image_of_each_row(g: Graph, rois: Value, counts: Value | None) -> Value:
    if counts is None:
        return g.full(g.shape(rois, 0, 1), 0, np.int64)
    ends = g.op("CumSum", g.cast(counts, np.int64), 0)
    is_past = g.unsqueeze(g.arange(g.size(rois, 0)), [1]) >= ends
    return g.op("ReduceSum", g.cast(is_past, np.int64), [1], keepdims=0)


def with_counts(g: Graph, x: Value, counts: Value) -> Value:
    """`x` with a LoD. Its length gets a symbol of its own, unless the present one has these counts."""
    if g.rows_per_image.get(x.shape[0]) is not counts:
        (x,) = g.emit("Identity", [x], [Type(x.dtype, (None, *x.shape[1:]))])
        g.rows_per_image[x.shape[0]] = counts
    return x


@translates("lod_reset(X, Y)")
def lod_reset(
    g: Graph, x: Value, like: Value | None, *, target_lod: Sequence[int] = (), append: bool = False
) -> Value:
    if append or like is None or (counts := counts_of(g, like, None)) is None:
        raise Unsupported("a LoD that is not that of another tensor")
    return with_counts(g, x, counts)


@translates("sequence_expand(X, Y)")
def sequence_expand(g: Graph, x: Value, like: Value, *, ref_level: int) -> Value:
    """Repeats each image's row for each of its boxes."""
    counts = counts_of(g, like, None)
    if counts is None or ref_level > 0 or counts_of(g, x, None):
        raise Unsupported("anything but a tensor without LoD, expanded by one with one level")
    return g.take(x, image_of_each_row(g, like, counts), 0)
