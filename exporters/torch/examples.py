"""The example inputs of an export, and which of their axes are to be dynamic."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import Dim

from ortops.errors import OrtopsError
from ortops.exporters.torch import private
from ortops.exporters.torch.assumptions import Assumption
from ortops.exporters.torch.sizes import Axis, Place, Sizes

Axes = Mapping[str, Mapping[int, str] | Sequence[int]]


class Example:
    def __init__(self, module: torch.nn.Module, inputs: Any, options: dict[str, Any]) -> None:
        """Takes `kwargs`, `dynamic_axes` and `dynamic_shapes` out of `options`."""
        args = inputs if isinstance(inputs, tuple) else (inputs,)
        kwargs, shapes = options.pop("kwargs", None) or {}, options.pop("dynamic_shapes", None)
        if hasattr(shapes, "dynamic_shapes"):  # A `ShapesCollection` or `AdditionalInputs`.
            shapes = shapes.dynamic_shapes(module, args, kwargs)
        # Copies, since a trace takes one tensor given twice for one input.
        self.args, self.kwargs = private.tree_map_only(
            torch.Tensor, lambda tensor: tensor.detach().clone(), (args, kwargs)
        )
        axes = options.pop("dynamic_axes", None)
        self._input_names = list(options.get("input_names") or ())
        # For each axis that the trace may leave open: its name, torch's `Dim`, or None if it may be fixed.
        self.wishes: dict[Place, Any] = dict(
            self._wishes_in_shapes(module, shapes)
            if shapes is not None
            else self._wishes_in_axes(axes, options.get("output_names") or ())
        )

    @property
    def tensors(self) -> list[torch.Tensor]:
        return list(filter(torch.is_tensor, private.tree_leaves((self.args, self.kwargs))))

    def with_tensors(self, tensors: Sequence[torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, with other tensors in them."""
        remaining = iter(tensors)
        return private.tree_map_only(torch.Tensor, lambda _: next(remaining), (self.args, self.kwargs))

    @property
    def ones(self) -> set[Place]:
        """The axes that may be dynamic and have the size 1."""
        tensors = self.tensors
        return {(position, index) for position, index in self.wishes if tensors[position].shape[index] == 1}

    @property
    def single_batches(self) -> set[Place]:
        return {(position, index) for position, index in self.ones if index == 0}

    def with_fixed_ones(self) -> "Example":
        """The example with its `ones` fixed, except those that the caller wants dynamic."""
        other, ones = copy.copy(self), self.ones
        other.wishes = {
            place: wish for place, wish in self.wishes.items() if wish is not None or place not in ones
        }
        return other

    def doubled(self) -> "Example":
        """The example with 2 in place of each of its `single_batches`."""
        other, batches = copy.copy(self), self.single_batches
        other.args, other.kwargs = self.with_tensors(
            [
                torch.cat([each, each]) if (index, 0) in batches else each
                for index, each in enumerate(self.tensors)
            ]
        )
        return other

    def _wishes_in_axes(self, axes: Axes | None, output_names: Sequence[str]) -> Iterator[tuple[Place, Any]]:
        if unknown := set(axes or ()) - {*self._input_names[: len(self.tensors)], *output_names}:
            raise OrtopsError(
                f"dynamic_axes: expected keys from input_names or output_names, got {sorted(unknown)}"
            )
        if axes is None:
            for position, tensor in enumerate(self.tensors):
                yield from (((position, index), None) for index in range(tensor.ndim))
            return
        for position, (name, tensor) in enumerate(zip(self._input_names, self.tensors, strict=False)):
            for index in (listed := axes.get(name, ())):
                if not -tensor.ndim <= index < tensor.ndim:
                    raise OrtopsError(f"dynamic_axes: {name} has {tensor.ndim} axes, and so no axis {index}")
                yield (
                    (position, index % tensor.ndim),
                    listed[index] if isinstance(listed, Mapping) else Dim.DYNAMIC,
                )

    def _wishes_in_shapes(self, module: torch.nn.Module, shapes: Any) -> Iterator[tuple[Place, Any]]:
        positions = {id(tensor): position for position, tensor in enumerate(self.tensors)}
        for tensor, entry in private.specification_of_each_input(module, self.args, self.kwargs, shapes):
            for index, wish in entry.items() if isinstance(entry, Mapping) else enumerate(entry or ()):
                if not (wish is None or isinstance(wish, int) or wish == Dim.STATIC):
                    yield (positions[id(tensor)], index % tensor.ndim), None if wish == Dim.AUTO else wish

    def dynamic_shapes(self, module: torch.nn.Module) -> Any:
        """The trace may fix any of the axes. `refuse_fixed_wishes` looks at its result."""
        shapes = torch.export.ShapesCollection()
        for position, tensor in enumerate(self.tensors):
            shapes[tensor] = {index: Dim.AUTO for each, index in self.wishes if each == position}
        return shapes.dynamic_shapes(module, self.args, self.kwargs)

    def sizes(self, inputs: Sequence[torch.fx.Node], assumptions: list[Assumption]) -> Sizes:
        """The sizes of a trace of this example, whose input nodes are `inputs`."""
        axes = []
        for position, (node, tensor) in enumerate(zip(inputs, self.tensors, strict=True)):
            name = self._input_names[position] if position < len(self._input_names) else node.name
            for index, size in enumerate(node.meta["val"].shape):
                axes.append(Axis(position, index, name, tensor.shape[index], private.expression_of(size)))
        return Sizes(axes, [*assumptions, *self._declared(axes)])

    def refuse_fixed_wishes(self, sizes: Sizes) -> None:
        for axis in sizes.axes:
            if self.wishes.get(axis.place) is not None and not axis.formula.free_symbols:
                line = sizes.line_that_fixed(axis)
                raise OrtopsError(
                    f"axis {axis.index} of {axis.input_name} cannot be dynamic: the module fixes it at "
                    f"{axis.example}{f' ({line})' if line else ''}"
                )

    def name_of(self, axis: Axis) -> str | None:
        """The name that the caller gave it, if any."""
        wish = self.wishes.get(axis.place)
        name = wish if isinstance(wish, str) else getattr(wish, "__name__", "")
        return name if isinstance(wish, str) or name.isidentifier() else None

    def _declared(self, axes: list[Axis]) -> Iterator[Assumption]:
        """Axes of one name are equal, and a `Dim` may have bounds."""
        first_of_name: dict[str, Axis] = {}
        for axis in axes:
            wish, conditions = self.wishes.get(axis.place), []
            if name := self.name_of(axis):
                first = first_of_name.setdefault(name, axis)
                if first.example != axis.example:
                    raise OrtopsError(
                        f"the axes named {name} have the sizes {first.example} and {axis.example}"
                    )
                conditions.append(sympy.Eq(axis.formula, first.formula))
            if isinstance(least := getattr(wish, "min", None), int) and least > 1:
                conditions.append(axis.formula >= least)
            if isinstance(most := getattr(wish, "max", None), int):
                conditions.append(axis.formula <= most)
            yield from (Assumption(each, "as declared") for each in conditions)
