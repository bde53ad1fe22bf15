"""The heart of deformable attention when it is spelled with GridSample. With B = images * heads:

y[B, D, Q] = sum(concat(GridSample(maps[l][B, D, H, W], grids[l][B, Q, P, 2])) * weights[B, 1, Q, P], -1)
"""

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from ortops import ops
from ortops.graph import matching as m
from ortops.graph.editing import Edit
from ortops.graph.values import Value

TITLE = "deformable attention spelled with GridSample -> DeformableAttention"
_MOST_LEVELS = 16


@dataclass(frozen=True)
class Sampling:
    samplers: list[ir.Node]
    maps: list[ir.Value]
    grids: list[ir.Value]
    weights: ir.Value
    points: list[int]
    channels: int
    broadcasts: tuple[bool, bool]
    """Whether the samples and the weights may differ in B and in Q, one of them being 1 in some run."""


def sampling(total: ir.Node) -> Sampling:
    """Reads it back from the ReduceSum."""
    m.expect(m.setting(total, 1, "axes") in ([-1], [3]) and not m.attribute(total, "keepdims", 1))
    samples, weights = m.operands(m.source(total, 0, "Mul"))
    if m.attempt(_samplers, samples) is None:
        samples, weights = weights, samples
    samplers = _samplers(samples)
    maps, grids = ([m.operand(node, index) for node in samplers] for index in range(2))
    m.expect(all(value.dtype in m.FLOATS for value in (*maps, *grids)) and len(samplers) <= _MOST_LEVELS)
    points = [m.fixed(m.size(node.outputs[0], 3)) for node in samplers]
    batch, channels, queries, _ = m.shape(samplers[0].outputs[0], rank=4)
    m.expect(m.fixed(channels) > 0)
    for value, depth in [(samples, m.fixed(channels)), (weights, 1)]:
        m.expect(m.shape(value, rank=4)[1::2] == (depth, sum(points)))
        m.expect(m.may_equal(m.shape(value)[::2], (batch, queries)))
    differ = [m.size(samples, axis) != m.size(weights, axis) for axis in (0, 2)]
    return Sampling(samplers, maps, grids, weights, points, channels, (differ[0], differ[1]))


def attend(
    edit: Edit, core: Sampling, value: Value, locations: Value, weights: Value, **fields: Any
) -> Value:
    """Adds our operator, which does not broadcast: its operands are expanded where the product might have."""
    edit.absorb(*core.samplers)
    over_images, over_queries = core.broadcasts
    over_images &= value.shape[2] == 1  # B counts the heads too.
    if over_images or over_queries:
        weights = edit.expand(weights, [edit.shape(locations, 0, 2), 1, 1])
        locations = edit.expand(locations, [edit.shape(weights, 0, 2), 1, 1, 1])
    if over_images:
        value = edit.expand(value, [edit.shape(weights, 0, 1), 1, 1, 1])
    operands = {"value": value, "locations": locations, "weights": weights}
    return edit.ours(ops.DeformableAttention, points_per_level=core.points, **operands, **fields)


def _samplers(samples: ir.Value) -> list[ir.Node]:
    """The GridSample nodes whose points were concatenated, or stacked and flattened."""
    levels = m.parts(m.before_views(samples), along=3)
    samplers = [m.producer(m.before_views(level), "GridSample") for level in levels]
    for level, node in zip(levels, samplers, strict=True):
        m.expect(m.may_equal(m.shape(level)[:3], m.shape(node.outputs[0])[:-1]))
        m.expect(m.attribute(node, "mode", "linear") in ("linear", "bilinear"))
        m.expect(m.attribute(node, "padding_mode", "zeros") == "zeros")
        m.expect(not m.attribute(node, "align_corners"))
    return samplers
