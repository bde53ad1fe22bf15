"""Tensors of which one axis has padding among its rows, and the sizes of such tensors."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.editing import Edit
from ortops.graph.values import Operand, Value

# Padding costs memory. These keep it from masks of the image's size, and from layers run on every anchor.
_MOST_IN_A_ROW, _MOST_IN_ALL = 2**18, 2**28
_ROWS_IF_UNKNOWN = 2**22


@dataclass(eq=False)
class Rows:
    """Which rows are real. Tensors that share this object have their real rows in the same places."""

    g: Edit
    is_real: Value
    most: int | None
    """A bound on the number of rows, with the padding."""
    real_first: bool = False
    parent: "Rows | None" = None
    """Where there is no real row in `parent`, there is none here."""
    known_count: Value | None = None
    passed: ir.Value | None = None
    """The scores that the real rows have for being above a threshold."""

    @cached_property
    def count(self) -> Value:
        """The number of real rows, as int64 [1]. It stays on the device."""
        if self.known_count is not None:
            return self.known_count
        return self.g.op("ReduceSum", self.g.cast(self.is_real, np.int64), [0], keepdims=1)

    def is_empty_with(self, other: "Rows") -> bool:
        return self is other or (self.parent is not None and self.parent.is_empty_with(other))


@dataclass(frozen=True)
class Padded:
    tensor: Value
    axis: int
    rows: Rows
    places_in: Rows | None = None
    """The elements are places among these rows, and count the padding before them too."""
    is_in_range: bool = False
    """Even the padding can serve as indices."""
    is_every_place: bool = False
    """The elements are 0, 1, 2 and so on."""
    is_above_lowest: bool = False
    """No real element is NaN or minus infinity."""

    def filled(self, filling: Operand) -> Value:
        g = self.rows.g
        mask = g.unsqueeze(self.rows.is_real, range(1, self.tensor.rank - self.axis))
        return g.where(mask, self.tensor, filling)

    @property
    def is_plain(self) -> bool:
        """Whether the real rows hold what the model's own tensor held."""
        return self.places_in is None or self.places_in.real_first

    def trimmed(self) -> Value:
        g, tensor = self.rows.g, self.tensor
        if self.places_in is not None and not self.is_plain:
            real_before = g.op("CumSum", g.cast(self.places_in.is_real, np.int64), 0, exclusive=1)
            tensor = g.take(real_before, tensor, 0)
        if self.rows.real_first:
            return g.slice(tensor, [self.axis], [0], self.rows.count)
        return g.op("Compress", tensor, self.rows.is_real, axis=self.axis)


@dataclass(frozen=True)
class Count:
    """The number of real rows, but no more than `limit`."""

    rows: Rows
    limit: int | None = None


@dataclass(frozen=True)
class Counts:
    """A few sizes, of which some were counts of rows. In `tensor`, those include the padding."""

    tensor: Value
    items: tuple[Count | None, ...]

    def trimmed(self) -> Value:
        """For a single count, the number of real rows in the type and shape of `tensor`."""
        [count] = self.items
        assert count is not None and count.limit is None
        g = count.rows.g
        return g.reshape(g.cast(count.rows.count, self.tensor.dtype), [1] * self.tensor.rank)


Form: TypeAlias = Value | Padded | Counts


class Tensors:
    """What stands for each value of the graph. Asking for the wrong form raises NoMatch."""

    def __init__(self, g: Edit) -> None:
        self.g = g
        self.forms: dict[ir.Value | None, Form] = {}
        self._rows: dict[Hashable, Rows] = {}

    def padded(self, value: ir.Value | None) -> Padded:
        if not isinstance(form := self.forms.get(value), Padded):
            raise m.NoMatch
        return form

    def is_padded(self, value: ir.Value | None) -> bool:
        return isinstance(self.forms.get(value), Padded)

    def counts(self, value: ir.Value | None) -> Counts:
        if isinstance(form := self.forms.get(value), Counts):
            return form
        tensor = self.plain(value)
        return Counts(tensor, (None,) * m.fixed(tensor.count))

    def count(self, value: ir.Value | None) -> Count:
        items = self.counts(value).items
        if len(items) != 1 or items[0] is None:
            raise m.NoMatch
        return items[0]

    def rows_per_image(self, value: ir.Value | None, rows: Rows) -> Value:
        """The counts that divide `rows` among the images, where each image has its padding too."""
        counts = self.counts(value)
        parts = tuple(item.rows for item in counts.items if item and item.limit is None)
        m.expect(len(parts) == len(counts.items) and (parts == (rows,) or self._rows.get(parts) is rows))
        return counts.tensor

    def plain(self, value: ir.Value | None) -> Value:
        if value is None or not isinstance(form := self.forms.get(value) or self.g.tensor(value), Value):
            raise m.NoMatch
        return form

    def plain_inputs(self, node: ir.Node, start: int = 0) -> list[Value | None]:
        return [self.plain(each) if each and each.name else None for each in node.inputs[start:]]

    def rows(self, key: Hashable, make: Callable[[], Rows]) -> Rows:
        """Rows that were chosen in the same way are the same object."""
        if key not in self._rows:
            self._rows[key] = make()
        return self._rows[key]

    def repeated(self, rows: Rows, times: int) -> Rows:
        """Each row has become `times` rows."""

        def make() -> Rows:
            g, size = self.g, self.g.size(rows.is_real, 0)
            is_real = g.reshape(g.expand(g.unsqueeze(rows.is_real, [1]), [size, times]), [-1])
            return Rows(
                g, is_real, rows.most and rows.most * times, rows.real_first, rows, rows.count * times
            )

        return rows if times == 1 else self.rows(("repeated", rows, times), make)

    def again(self, node: ir.Node, inputs: Sequence[Value | None], rows: Rows) -> list[Padded]:
        """The node on other inputs. Its results have these rows, along their one axis that is not fixed."""
        axes = [row_axis(each, rows) for each in node.outputs]
        results = self.g.copy(node, inputs)
        return [
            Padded(with_rows(new, axis, rows), axis, rows) for new, axis in zip(results, axes, strict=True)
        ]


def row_axis(value: ir.Value, rows: Rows) -> int:
    sizes = m.shape(value)
    varying = [axis for axis, size in enumerate(sizes) if not isinstance(size, int)]
    in_a_row = math.prod(size for size in sizes if isinstance(size, int))
    m.expect(len(varying) == 1 and 0 < in_a_row <= _MOST_IN_A_ROW)
    m.expect(in_a_row * (rows.most or _ROWS_IF_UNKNOWN) <= _MOST_IN_ALL)
    return varying[0]


def with_rows(new: Value, axis: int, rows: Rows) -> Value:
    """Corrects the size that a new tensor took over from the old one."""
    new.type = replace(new.type, shape=(*new.shape[:axis], *rows.is_real.shape, *new.shape[axis + 1 :]))
    new.type.describe(new.ir_value)
    return new


def bound_of(size: m.Size, at_most: int | None = None) -> int | None:
    return size if isinstance(size, int) else at_most
