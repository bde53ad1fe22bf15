"""Channels-last feature maps that are described, but that no node computes yet.

A description grows as long as one kernel can do all of it. It becomes a node when something needs the map.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ortops import ops
from ortops.graph.matching import expect
from ortops.graph.values import Value

# One number for each channel. Those that a session has not read are nodes, which ONNX Runtime folds.
PerChannel: TypeAlias = np.ndarray | Value

_MOST_FLOAT16_SCALE = 512  # Weights below 128 stay finite when it is folded into them.


@dataclass(frozen=True)
class Activation:
    name: str
    alpha: float = 0.0
    beta: float = 0.0


@dataclass(frozen=True)
class Source:
    """Consecutive channels of a map in memory, with each row and column repeated `upsampling` times."""

    tensor: Value
    channels: int
    offset: int = 0
    upsampling: int = 1

    @property
    def is_whole(self) -> bool:
        return self.upsampling == 1 and self.channels == self.tensor.shape[3]


@dataclass(frozen=True)
class Convolution:
    operator: type[ops.Operator]
    weights: Value
    fields: Mapping[str, Any]
    """The operator's other inputs and attributes."""


@dataclass(frozen=True, eq=False)
class Layer:
    """The steps of one kernel, in their order. With `sources` alone it is a view, which costs nothing."""

    channels: int
    sources: tuple[Source, ...]
    gate: Value | None = None
    """A factor for each image and channel, as in squeeze-and-excite."""
    convolution: Convolution | None = None
    scale: PerChannel | None = None
    bias: PerChannel | None = None
    residual: Source | None = None
    resize_residual: bool = False
    residual_last: bool = False
    activation: Activation | None = None
    y_scale: float = 1.0
    y_shift: float = 0.0

    @property
    def only_gathers(self) -> bool:
        """Whether it has no step after the gate."""
        later = (self.convolution, self.scale, self.bias, self.residual, self.activation)
        return all(step is None for step in later)

    @property
    def is_view(self) -> bool:
        return self.gate is None and self.only_gathers

    # Each of these gives the layer with one more step, or raises NoMatch if its kernel cannot do that next.

    def with_affine(self, scale: PerChannel | None, shift: PerChannel | None) -> "Layer":
        if self.activation is not None:
            expect(not self.residual_last)
            factor, summand = _one_number(scale, 1), _one_number(shift, 0)
            y_scale, y_shift = self.y_scale * factor, self.y_shift * factor + summand
            expect(abs(y_scale) + abs(y_shift) <= float(np.finfo(np.float32).max))
            return replace(self, y_scale=y_scale, y_shift=y_shift)
        if scale is None:
            return self._with_factors(self.scale, _sum(self.bias, shift))
        expect(self.residual is None)
        bias = None if self.bias is None else self.bias * scale
        return self._with_factors(scale if self.scale is None else self.scale * scale, _sum(bias, shift))

    def _with_factors(self, scale: PerChannel | None, bias: PerChannel | None) -> "Layer":
        if self.sources[0].tensor.dtype == np.float16:
            for numbers, most in ((scale, _MOST_FLOAT16_SCALE), (bias, np.finfo(np.float16).max)):
                expect(not isinstance(numbers, np.ndarray) or (np.abs(numbers) <= most).all())
        return replace(self, scale=scale, bias=bias)

    def with_activation(self, activation: Activation) -> "Layer":
        expect(self.activation is None)
        return replace(self, activation=activation)

    def with_residual(self, residual: Source, resize: bool) -> "Layer":
        expect(self.residual is None and (self.convolution is not None or not resize))
        is_last = self.activation is not None
        return replace(self, residual=residual, resize_residual=resize, residual_last=is_last)


def view_of(sources: tuple[Source, ...]) -> Layer:
    """The concatenation of `sources`, in which neighbouring channels of one tensor are one source again."""
    merged = [sources[0]]
    for source in sources[1:]:
        last = merged[-1]
        if source == replace(last, channels=source.channels, offset=last.offset + last.channels):
            merged[-1] = replace(last, channels=last.channels + source.channels)
        else:
            merged.append(source)
    return Layer(sum(source.channels for source in merged), tuple(merged))


def channels_between(sources: tuple[Source, ...], start: int, end: int) -> Layer:
    parts = []
    for source in sources:
        first, last = max(start, 0), min(end, source.channels)
        if first < last:
            parts.append(replace(source, offset=source.offset + first, channels=last - first))
        start, end = start - source.channels, end - source.channels
    expect(parts)
    return view_of(tuple(parts))


def _sum(first: PerChannel | None, second: PerChannel | None) -> PerChannel | None:
    return second if first is None else first if second is None else first + second


def _one_number(numbers: PerChannel | None, default: float) -> float:
    if numbers is None:
        return default
    expect(isinstance(numbers, np.ndarray) and (numbers == numbers[0]).all())
    return float(np.asarray(numbers)[0])
