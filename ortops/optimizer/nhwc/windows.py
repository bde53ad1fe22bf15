"""Convolutions, pooling and resizing: the nodes for which the layout pays."""

from typing import Any

import numpy as np
import onnx_ir as ir

from ortops import ops
from ortops.graph import matching as m
from ortops.graph.values import Value
from ortops.ops.convolution import LONGEST_STEP, MOST_UPSAMPLING
from ortops.optimizer.nhwc.layers import Convolution, Layer, Source, view_of
from ortops.optimizer.nhwc.maps import Maps, channels_of

_MAPPINGS = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
_MANY_CHANNELS, _WIDE_PADDING = 32, 4


def convolution(maps: Maps, node: ir.Node) -> None:
    x, weights, y = m.operand(node), m.operand(node, 1), node.outputs[0]
    kernel = [m.fixed(size) for size in m.shape(weights, 4)]
    m.expect(weights in maps.constants and min(kernel) > 0 and y.dtype in maps.kernels.types)
    m.expect(m.attribute(node, "kernel_shape", kernel[2:]) == kernel[2:])
    channels, fields = channels_of(y), _window(node) | {"group": m.attribute(node, "group", 1)}
    # A product of planes with a small matrix needs no other layout, and ONNX Runtime does it well.
    m.expect(maps.has(x) or y in maps.wanted or kernel[2:] != [1, 1])
    operator: type[ops.Operator]
    if node.op_type == "Conv":
        operator = ops.NhwcConv2d
        m.expect(not _is_much_padding(kernel, fields["pads"], y))
        if "auto_pad" not in fields and (padded := m.attempt(_without_padding, x, fields["pads"])):
            x, fields["pads"] = padded
        m.expect("auto_pad" not in fields or fields["dilations"] == [1, 1])  # ONNX Runtime refuses it too.
    elif node.op_type == "ConvTranspose":
        operator, fields["output_padding"] = (
            ops.NhwcConvTranspose,
            m.attribute(node, "output_padding", [0, 0]),
        )
        m.expect("auto_pad" not in fields and "output_shape" not in node.attributes)
    else:
        operator, mask = ops.NhwcDeformConv, m.optional(node, 4)
        fields["offset_group"] = m.attribute(node, "offset_group", 1)
        fields |= {"offset": maps.plain(m.operand(node, 2)), "mask": maps.optional(mask)}

    gate = None
    sources: tuple[Source, ...]
    if not maps.has(x):
        fields["x_layout"], sources = "nchw", (Source(maps.plain(x), kernel[1] * fields["group"]),)
    elif operator is not ops.NhwcConv2d:
        sources = (Source(maps.stored(x), maps.layers[x].channels),)
    elif maps.layers[x].only_gathers and maps.is_private(x, [node]):
        sources, gate = maps.layers[x].sources, maps.layers[x].gate
    else:
        sources = maps.sources(x)
    given = m.optional(node, 3 if operator is ops.NhwcDeformConv else 2)
    bias = None if given is None else maps.per_channel(given, channels)
    step = Convolution(operator, maps.g.tensor(weights), fields)
    maps.layers[y] = Layer(channels, sources, gate, step, bias=bias)


def _window(node: ir.Node) -> dict[str, Any]:
    auto_pad = m.attribute(node, "auto_pad", "NOTSET")
    fields = {name: m.attribute(node, name, [1, 1]) for name in ("strides", "dilations")}
    fields["pads"] = m.attribute(node, "pads", [0] * 4) if auto_pad in ("NOTSET", "") else [0] * 4
    m.expect([len(numbers) for numbers in fields.values()] == [2, 2, 4])
    m.expect(all(0 <= number <= LONGEST_STEP for numbers in fields.values() for number in numbers))
    return fields | ({"auto_pad": auto_pad.lower()} if auto_pad in ("SAME_UPPER", "SAME_LOWER") else {})


def _is_much_padding(kernel: list[int], pads: list[int], y: ir.Value) -> bool:
    """As in DeepLab's dilated layers. ONNX Runtime skips the padding, where we would multiply zeros."""
    if kernel[1] < _MANY_CHANNELS or max(pads) < _WIDE_PADDING:
        return False
    height, width = m.shape(y)[2:]
    return not isinstance(height, int) or not isinstance(width, int) or min(height, width) < 10 * max(pads)


def _without_padding(x: ir.Value, pads: list[int]) -> tuple[ir.Value, list[int]]:
    """What a Pad put zeros around to make `x`, and `pads` with those zeros."""
    node = m.producer(x, "Pad")
    m.expect(m.attribute(node, "mode", "constant") == "constant" and m.optional(node, 3) is None)
    m.expect(not np.any(m.setting(node, 2, "value", 0)))
    added = m.setting(node, 1, "pads", [])
    m.expect(len(added) == 8 and min(added) >= 0 and not any(added[:2] + added[4:6]))
    total = [own + more for own, more in zip(pads, added[2:4] + added[6:], strict=True)]
    m.expect(max(total) <= LONGEST_STEP)
    return m.operand(node), total


def pool(maps: Maps, node: ir.Node) -> None:
    x, kernel, fields = m.operand(node), m.attribute(node, "kernel_shape", []), _window(node)
    m.expect(
        maps.has(x) and len(node.outputs) == 1 and len(kernel) == 2 and fields.pop("dilations") == [1, 1]
    )
    pads, counts_padding = fields["pads"], bool(m.attribute(node, "count_include_pad", 0))
    for axis, (window, stride, size) in enumerate(
        zip(kernel, fields["strides"], m.shape(x)[2:], strict=True)
    ):
        if "auto_pad" in fields:
            total = window - 1 if stride == 1 else (-(-m.fixed(size) // stride) - 1) * stride + window - size
            pads[axis] = (total + (fields["auto_pad"] == "same_lower")) // 2
            pads[axis + 2] = total - pads[axis]
        elif m.attribute(node, "ceil_mode", 0):
            # Rounding up is more padding at the end. ONNX Runtime's means differ on whether it counts.
            more = (
                -(size + pads[axis] + pads[axis + 2] - window) % stride
                if isinstance(size, int)
                else stride - 1
            )
            m.expect(not (more and counts_padding))
            pads[axis + 2] += more
    fields.pop("auto_pad", None)
    fields |= {"kernel_shape": kernel, "count_include_pad": counts_padding}
    mode = "max" if node.op_type == "MaxPool" else "average"
    maps.set_stored(node.outputs[0], maps.kernels.pool(maps.g, maps.stored(x), mode=mode, **fields))


def global_pool(maps: Maps, node: ir.Node) -> None:
    x, keepdims = m.operand(node), bool(m.attribute(node, "keepdims", 1))
    m.expect(maps.has(x) and (node.op_type.startswith("Global") or reduced_axes(node) == [2, 3]))
    reduction = "max" if "Max" in node.op_type else "mean"
    result = maps.kernels.global_pool(maps.g, maps.stored(x), reduction, keepdims)
    if keepdims:
        maps.set_stored(node.outputs[0], result)
    else:
        maps.replacements[node.outputs[0]] = result


def reduced_axes(node: ir.Node) -> list[int]:
    return sorted(axis % 4 for axis in np.ravel(m.setting(node, 1, "axes", [])).tolist())


def resize(maps: Maps, node: ir.Node) -> None:
    x, y, g = m.operand(node), node.outputs[0], maps.g
    m.expect(maps.has(x) and y in maps.wanted and m.shape(y, 4)[1] == m.shape(x)[1])
    fields = _interpolation(node)
    factors = m.attempt(_whole_factors, node)
    is_floor = fields == {"mode": "nearest", "mapping": "asymmetric", "rounding": "floor"}
    is_centred = fields["mode"] == "nearest" and "half" in fields["mapping"] and "round" in fields["rounding"]
    if factors and factors[0] == factors[1] and (is_floor or is_centred):
        sources = maps.sources(x)
        if factors[0] * max(source.upsampling for source in sources) <= MOST_UPSAMPLING:
            repeated = (Source(s.tensor, s.channels, s.offset, s.upsampling * factors[0]) for s in sources)
            maps.layers[y] = view_of(tuple(repeated))
            return
    tensor = maps.stored(x)
    size = g.shape(tensor, 1, 3) * factors if factors else _size(maps, node)
    maps.set_stored(y, maps.kernels.resize(g, tensor, size, **fields))
    if is_floor:
        maps.resized[y] = Source(tensor, channels_of(x))


def _interpolation(node: ir.Node) -> dict[str, str]:
    mode = m.attribute(node, "mode", "nearest").removeprefix("bi")
    m.expect(mode in ("nearest", "linear") and not m.attribute(node, "antialias", 0))
    m.expect(
        "axes" not in node.attributes and m.attribute(node, "keep_aspect_ratio_policy") in (None, "stretch")
    )
    if m.opset(node) < 11:
        _whole_factors(node)  # The first Resize rounds another way where it shrinks.
        return {"mode": mode, "mapping": "asymmetric", "rounding": "floor"}
    mapping = m.attribute(node, "coordinate_transformation_mode", "half_pixel")
    m.expect(mapping in _MAPPINGS)
    return {
        "mode": mode,
        "mapping": mapping,
        "rounding": m.attribute(node, "nearest_mode", "round_prefer_floor"),
    }


def _has_sizes(node: ir.Node) -> bool:
    return m.optional(node, 3) is not None and m.shape(m.operand(node, 3)) != (0,)


def _scales(node: ir.Node) -> list[float]:
    scales = m.setting(node, 1 if m.opset(node) < 11 else 2, "scales", [])
    m.expect(len(scales) == 4 and scales[:2] == [1, 1])
    return scales[2:]


def _whole_factors(node: ir.Node) -> list[int]:
    if _has_sizes(node):
        old, new = m.shape(m.operand(node)), m.shape(node.outputs[0])
        m.expect(old[0] == new[0] and 0 not in old)
        factors = [m.fixed(new[axis]) / m.fixed(old[axis]) for axis in (2, 3)]
    else:
        factors = _scales(node)
    m.expect(all(factor >= 1 and float(factor).is_integer() for factor in factors))
    return [int(factor) for factor in factors]


def _size(maps: Maps, node: ir.Node) -> Value:
    """The new height and width. Their ratio to the old ones must be the node's scale."""
    g, old, new = maps.g, m.shape(m.operand(node)), m.shape(node.outputs[0])
    m.expect(old[0] == new[0])
    if not _has_sizes(node):
        m.expect(
            [m.fixed(size) * scale for size, scale in zip(old[2:], _scales(node), strict=True)]
            == list(new[2:])
        )
    if all(isinstance(size, int) for size in new[2:]):
        return g.constant(new[2:], np.int64)
    return g.take(maps.plain(m.operand(node, 3)), [2, 3], 0)


def roi_align(maps: Maps, node: ir.Node) -> None:
    rois, counts, levels = m.operand(node), m.optional(node, 1), node.inputs[2:]
    m.expect(all(map(maps.has, levels)) and rois.dtype == ir.DataType.FLOAT)
    fields = {name: m.attribute(node, name) for name in node.attributes}
    fields |= {"rois": maps.plain(rois), "rois_num": maps.optional(counts)}
    fields["x"], y = [maps.stored(level) for level in levels if level is not None], node.outputs[0]
    if y in maps.wanted:
        maps.set_stored(y, maps.kernels.roi_align(maps.g, y_layout="nhwc", **fields))
    else:
        maps.replacements[y] = maps.kernels.roi_align(maps.g, y_layout="nchw", **fields)
