"""The shape rules of the convolutions. csrc/ops/convolution/rules.cc has the same on numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ortops import ops
from ortops.shapes.sizes import Shape, Size, is_negative, plain, shape_text, text, unknowns

if TYPE_CHECKING:
    from ortops.shapes.rules import _Match


def _sources(match: _Match) -> Iterator[tuple[Size, Size, Size]]:
    """The height, width and channels that each of `x` gives to the input."""
    node = match.operator
    tensors = [match.constraints.apply(tensor) for spec, tensor in match.given if spec.name == "x"]
    offsets, counts, factors = (
        getattr(node, name, ()) for name in ("x_offsets", "x_channels", "x_upsampling")
    )
    for name, entries in (("x_offsets", offsets), ("x_channels", counts), ("x_upsampling", factors)):
        if entries and len(entries) != len(tensors):
            raise match.refusal(name, "an entry for each of x, or none", str(list(entries)))
    for index, tensor in enumerate(tensors):
        sizes = (tensor.shape or unknowns(4))[1:]
        height, width, channels = (*sizes[1:], sizes[0]) if getattr(node, "x_layout", "") == "nchw" else sizes
        offset, factor = offsets[index] if offsets else 0, factors[index] if factors else 1
        needed = offset + (counts[index] if counts else 0)
        if is_negative(channels - needed):
            raise match.refusal("x", f"at least {needed} channels", text(channels))
        yield height * factor, width * factor, counts[index] if counts else channels - offset


def input_size(match: _Match, channels: Size) -> Shape:
    sources = list(_sources(match))
    for source in sources[1:]:
        if not match.unify(sources[0][:2], source[:2]):
            raise match.refusal("x", f"maps of size {shape_text(sources[0][:2])}", shape_text(source[:2]))
    given = plain(sum(source[2] for source in sources))
    if not match.constraints.equate(plain(channels), given):
        raise match.refusal("x", f"{text(channels)} channels", text(given))
    return sources[0][:2]


def _extent(match: _Match, axis: int) -> Size:
    return (match.lookup(("KH", "KW")[axis]) - 1) * match.operator.dilations[axis] + 1


def _slid(match: _Match, axis: int, size: Size) -> Size:
    node = match.operator
    stride = node.strides[axis]
    if getattr(node, "auto_pad", "notset") != "notset":
        return plain((size + stride - 1) // stride)
    room = plain(size + node.pads[axis] + node.pads[axis + 2] - _extent(match, axis))
    if is_negative(room):
        expected = "maps that with their padding are as large as the kernel"
        raise match.refusal("x", expected, f"a side of {text(size)}")
    return plain(room if stride == 1 else room // stride) + 1


def _spread(match: _Match, axis: int, size: Size) -> Size:
    node = match.operator
    whole = (size - 1) * node.strides[axis] + _extent(match, axis) + node.output_padding[axis]
    kept = plain(whole - node.pads[axis] - node.pads[axis + 2])
    if is_negative(kept):
        raise match.refusal("pads", "no more than the result has", str(list(node.pads)))
    return kept


def result_shape(match: _Match, size: Shape, channels: Size) -> Shape:
    node, residual = match.operator, match.input("residual")
    if residual and residual.shape:
        got = shape_text(residual.shape)
        resizes = getattr(node, "resize_residual", False)
        if resizes and 0 in residual.shape[1:3]:
            raise match.refusal("residual", "a pixel", got)
        if not resizes and not match.unify(size, residual.shape[1:3]):
            raise match.refusal("residual", f"maps of size {shape_text(size)}", got)
        if is_negative(plain(residual.shape[3] - node.residual_offset - channels)):
            raise match.refusal("residual", f"{text(channels)} channels from residual_offset on", got)
    images, channels = match.lookup("N"), plain(channels)
    return (images, channels, *size) if getattr(node, "y_layout", "") == "nchw" else (images, *size, channels)


def _slid_size(match: _Match) -> Shape:
    size = input_size(match, match.lookup("C") * match.operator.group)
    return tuple(_slid(match, axis, side) for axis, side in enumerate(size))


def _convolution(match: _Match) -> Shape:
    return result_shape(match, _slid_size(match), match.lookup("M"))


def _transposed(match: _Match) -> Shape:
    size = input_size(match, match.lookup("C"))
    spread = tuple(_spread(match, axis, side) for axis, side in enumerate(size))
    return result_shape(match, spread, match.lookup("M") * match.operator.group)


def _deformable(match: _Match) -> Shape:
    size, offsets = _slid_size(match), (match.lookup("H"), match.lookup("W"))
    if not match.unify(size, offsets):
        raise match.refusal("offset", f"maps of size {shape_text(size)}", shape_text(offsets))
    return result_shape(match, size, match.lookup("M"))


def _linear(match: _Match) -> Shape | None:
    depth, outputs = map(match.lookup, "BA" if match.operator.transposed else "AB")
    shape, residual = match.lookup("S"), match.lookup("Y")
    if shape is None:
        return residual
    if not (shape and match.constraints.equate(depth, shape[-1])):
        raise match.refusal("x", f"a last axis of size {text(depth)}", shape_text(shape))
    result = (*shape[:-1], outputs)
    if residual is not None and not match.unify(result, residual):
        raise match.refusal("residual", f"the shape of y, {shape_text(result)}", shape_text(residual))
    return result


RULES: dict[type[ops.Operator], Callable[[_Match], Shape | None]] = {
    ops.NhwcConv2d: _convolution,
    ops.NhwcConvTranspose: _transposed,
    ops.NhwcDeformConv: _deformable,
    ops.FusedLinear: _linear,
}
