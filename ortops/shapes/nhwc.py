"""The shape rules of the channels-last operators. csrc/ops/nhwc/rules.cc has the same on numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ortops import ops
from ortops.shapes.convolution import input_size, result_shape
from ortops.shapes.sizes import Shape, Tensor, is_negative, shape_text, unknowns

if TYPE_CHECKING:
    from ortops.shapes.rules import _Match


def _elementwise(match: _Match) -> Shape:
    size = input_size(match, match.lookup("C"))
    channels, groups = match.lookup("C"), match.operator.shuffle_groups
    if isinstance(channels, int) and channels % groups:
        raise match.refusal("shuffle_groups", f"a divisor of {channels} channels", str(groups))
    return result_shape(match, size, channels)


def _resize(match: _Match) -> Shape:
    size = (match.input("size") or Tensor()).elements() or unknowns(2)
    if any(is_negative(side - 1) or is_negative(2**24 - side) for side in size):
        raise match.refusal("size", "a height and a width from 1 to 2^24", shape_text(size))
    return (match.lookup("N"), *size, match.lookup("C"))


RULES: dict[type[ops.Operator], Callable[[_Match], Shape | None]] = {
    ops.NhwcElementwise: _elementwise,
    ops.NhwcResize: _resize,
}
