"""TensorRT's plugins give every image the same number of rows. Our operators list only those that exist."""

import numpy as np

from ortops.graph.builder import Builder
from ortops.graph.values import Value
from ortops.lowering.steps import running_totals


def padded_positions(g: Builder, counts: Value, length: int) -> Value:
    """[N, length]: where each image's rows are in a list of all, and then -1. `counts` is [N, 1]."""
    steps = g.arange(length)
    return g.where(steps < counts, running_totals(g, counts) - counts + steps, -1)


def take_or(g: Builder, rows: Value, positions: Value, filler: float) -> Value:
    """The rows at these positions, where -1 gives a row of `filler`."""
    last_row = g.constant(np.full((1, *rows.shape[1:]), filler), rows.dtype)
    return g.take(g.concat([rows, last_row], 0), positions, 0)
