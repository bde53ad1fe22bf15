"""Nodes that only move elements, or that work along one axis."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.constants import known
from ortops.ops.convolution import TO_NCHW, TO_NHWC
from ortops.ops.fields import MAX_RANK
from ortops.optimizer.nhwc.layers import Source, channels_between, view_of
from ortops.optimizer.nhwc.maps import Maps, channels_of
from ortops.optimizer.nhwc.readers import is_read_only_by
from ortops.optimizer.nhwc.windows import reduced_axes

_MOST_SOURCES = MAX_RANK  # the length of any list attribute


def concat(maps: Maps, node: ir.Node) -> None:
    parts, y = m.operands(node), node.outputs[0]
    m.expect(any(map(maps.has, parts)) and y in maps.wanted and channels_of(y))
    if (axis := m.axis(node, y)) != 1:
        return maps.again(node, [maps.stored(part) for part in parts], axis=TO_NCHW[axis])
    sources = view_of(tuple(source for part in parts for source in maps.sources(part))).sources
    while len(sources) > _MOST_SOURCES:
        head = view_of(sources[:_MOST_SOURCES])
        sources = (Source(maps.store(head), head.channels), *sources[_MOST_SOURCES:])
    maps.layers[y] = view_of(sources)


def split(maps: Maps, node: ir.Node) -> None:
    x = m.operand(node)
    m.expect(maps.has(x) and any(each in maps.wanted for each in node.outputs))
    if (axis := m.axis(node, x)) != 1:
        return maps.again(
            node,
            [maps.stored(x), *map(maps.optional, node.inputs[1:])],
            axis=TO_NCHW[axis],
        )
    edges = list(itertools.accumulate(map(channels_of, node.outputs), initial=0))
    m.expect(edges[-1] == channels_of(x))
    for y, (start, end) in zip(node.outputs, itertools.pairwise(edges), strict=True):
        maps.layers[y] = channels_between(maps.sources(x), start, end)


def channel_slice(maps: Maps, node: ir.Node) -> None:
    x, y = m.operand(node), node.outputs[0]
    m.expect(maps.has(x) and y in maps.wanted and _sliced_axes(node) == [1])
    m.expect(m.setting(node, 4, "steps", [1]) == [1])
    [start], [end] = m.setting(node, 1, "starts"), m.setting(node, 2, "ends")
    start, end, _ = slice(start, end).indices(channels_of(x))
    maps.layers[y] = channels_between(maps.sources(x), start, end)


def other_slice(maps: Maps, node: ir.Node) -> None:
    x, y = m.operand(node), node.outputs[0]
    m.expect(maps.has(x) and y in maps.wanted)
    axes = [TO_NCHW[axis] for axis in _sliced_axes(node)]
    if m.opset(node) < 10:
        return maps.again(node, [maps.stored(x)], axes=axes)
    starts, ends, steps = (maps.optional(m.optional(node, index)) for index in (1, 2, 4))
    assert starts is not None
    maps.again(node, [maps.stored(x), starts, ends, maps.g.constant(axes, starts.dtype), steps])


def _sliced_axes(node: ir.Node) -> list[int]:
    if (axes := m.setting(node, 3, "axes")) is None:
        axes = range(len(m.attribute(node, "starts", ())) or m.fixed(m.shape(m.operand(node, 1), 1)[0]))
    return [axis % 4 for axis in axes]


def pad(maps: Maps, node: ir.Node) -> None:
    x, g, order = m.operand(node), maps.g, [*TO_NHWC, *(4 + axis for axis in TO_NHWC)]
    m.expect(maps.has(x) and node.outputs[0] in maps.wanted and m.optional(node, 3) is None)
    if m.opset(node) < 11:
        return maps.again(node, [maps.stored(x)], pads=np.take(m.attribute(node, "pads"), order).tolist())
    pads, filling = g.take(maps.plain(m.operand(node, 1)), order, 0), m.optional(node, 2)
    maps.again(node, [maps.stored(x), pads, maps.optional(filling)])


def reduction(maps: Maps, node: ir.Node) -> None:
    x, axes = m.operand(node), [TO_NCHW[axis] for axis in reduced_axes(node)]
    m.expect(maps.has(x) and node.outputs[0] in maps.wanted and axes and m.attribute(node, "keepdims", 1))
    maps.set_stored(node.outputs[0], maps.g.op(node.op_type, maps.stored(x), axes))


def shape(maps: Maps, node: ir.Node) -> None:
    """Reading a map's size must not make anything compute it in the old layout."""
    x, g = m.operand(node), maps.g
    m.expect(maps.has(x))
    if (sizes := known(node.outputs[0])) is not None:
        maps.replacements[node.outputs[0]] = g.constant(sizes)
        return
    first = maps.sources(x)[0]
    axes = list(range(4))[m.attribute(node, "start") : m.attribute(node, "end")]
    result = g.take(g.op("Shape", first.tensor), [TO_NCHW[axis] for axis in axes], 0)
    if first.channels != channels_of(x) or not first.is_whole:
        factors, channels = [1, 0, first.upsampling, first.upsampling], [0, channels_of(x), 0, 0]
        result = result * np.take(factors, axes) + np.take(channels, axes)
    maps.replacements[node.outputs[0]] = result


def space_to_depth(maps: Maps, node: ir.Node) -> None:
    x, y, g, block = m.operand(node), node.outputs[0], maps.g, m.attribute(node, "blocksize")
    m.expect(maps.has(x) and y in maps.wanted)
    tensor, is_to_depth = maps.stored(x), node.op_type == "SpaceToDepth"
    batch, height, width = (g.size(tensor, axis) for axis in range(3))
    if is_to_depth:
        m.expect(m.attribute(node, "mode", "DCR") == "DCR")
        height, width = height / block, width / block
        blocks = g.transpose(
            g.reshape(tensor, [batch, height, block, width, block * channels_of(x)]), (0, 1, 3, 2, 4)
        )
    elif m.attribute(node, "mode", "DCR") == "DCR":
        blocks = g.transpose(g.reshape(tensor, [0, 0, 0, block, block * channels_of(y)]), (0, 1, 3, 2, 4))
    else:
        blocks = g.transpose(g.reshape(tensor, [0, 0, 0, channels_of(y), block, block]), (0, 1, 4, 2, 5, 3))
    factor = 1 if is_to_depth else block
    maps.set_stored(y, g.reshape(blocks, [batch, height * factor, width * factor, channels_of(y)]))


@dataclass(frozen=True)
class Permutation:
    """A Transpose of a map `x`, whose channels a Reshape may have split and whose rows it may have joined."""

    x: ir.Value
    channel_sizes: tuple[int, ...]
    spatial_axes: int
    order: list[int]
    nodes: frozenset[ir.Node]

    @property
    def nhwc_order(self) -> list[int]:
        """`order`, for an input that has its spatial axes before those of the channels."""
        places = [0, *range(1 + self.spatial_axes, len(self.order)), *range(1, 1 + self.spatial_axes)]
        return [places[axis] for axis in self.order]


def _permutation(transpose: ir.Node) -> Permutation:
    view = m.operand(transpose)
    sizes = m.shape(view)
    order = m.attribute(transpose, "perm", list(reversed(range(len(sizes)))))
    if not m.made_by(view, "Reshape") or (
        len(sizes) == 4 and m.rank(m.operand(m.producer(view, "Reshape"))) != 4
    ):
        return Permutation(view, (channels_of(view),), 2, order, frozenset([transpose]))
    reshape = m.producer(view, "Reshape")
    x = m.operand(reshape)
    old = m.shape(x, 4)
    spatial_axes = 2 if sizes[-2:] == old[2:] and len(sizes) > 3 else 1
    channel_sizes = tuple(map(m.fixed, sizes[1:-spatial_axes]))
    m.expect(channel_sizes and math.prod(channel_sizes) == channels_of(x) and sizes[0] == old[0])
    m.expect(is_read_only_by(view, [transpose]))
    return Permutation(x, channel_sizes, spatial_axes, order, frozenset([transpose, reshape]))


def channels_moved_last(transpose: ir.Node) -> Permutation:
    """The heads of detectors end like this."""
    found = _permutation(transpose)
    m.expect(1 <= found.order[-1] <= len(found.channel_sizes))
    return found


def permute(maps: Maps, node: ir.Node, found: Permutation) -> None:
    m.expect(maps.has(found.x))
    tensor, spatial = maps.stored(found.x), [0, 0] if found.spatial_axes == 2 else [-1]
    view = maps.g.reshape(tensor, [0, *spatial, *found.channel_sizes])
    maps.replacements[node.outputs[0]] = maps.g.transpose(view, found.nhwc_order)


def channels_shuffled(reshape: ir.Node) -> Permutation:
    """ShuffleNet's: the channels are a matrix, which is transposed."""
    view = m.operand(reshape)
    found = _permutation(m.producer(view, "Transpose"))
    m.expect(len(found.channel_sizes) == 2 and found.order == [0, 2, 1, 3, 4][: len(found.order)])
    m.expect(m.shape(reshape.outputs[0]) == m.shape(found.x) and is_read_only_by(view, [reshape]))
    return Permutation(found.x, found.channel_sizes, found.spatial_axes, found.order, found.nodes | {reshape})


def shuffle(maps: Maps, node: ir.Node, found: Permutation) -> None:
    m.expect(maps.has(found.x) and node.outputs[0] in maps.wanted)
    maps.set_stored(
        node.outputs[0], maps.kernels.shuffle(maps.g, maps.sources(found.x), found.channel_sizes[0])
    )


def from_channels_last(maps: Maps, node: ir.Node) -> None:
    """A map that the graph had channels last, perhaps as a sequence of pixels, before it transposed it."""
    y = node.outputs[0]
    m.expect(y in maps.wanted and y.dtype in maps.kernels.types and channels_of(y))
    if node.op_type == "Transpose":
        m.expect(m.attribute(node, "perm") == list(TO_NCHW))
        return maps.set_stored(y, maps.plain(m.operand(node)))
    transpose, (batch, channels, height, width) = m.source(node, 0, "Transpose"), m.shape(y)
    m.expect(
        m.attribute(transpose, "perm") == [0, 2, 1] and m.shape(transpose.outputs[0])[:2] == (batch, channels)
    )
    pixels = maps.plain(m.operand(transpose))
    maps.set_stored(y, maps.g.reshape(pixels, [0, m.fixed(height), m.fixed(width), channels]))
