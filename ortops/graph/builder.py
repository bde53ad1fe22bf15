"""The one way to build a graph: everyday operations, branches and loops.

>>> g = Builder()
>>> x = g.input("x", np.float32, ["N", 4])
>>> model = g.model({"y": g.where(x > 0, x, x * 0.1)})
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
from onnx import numpy_helper

from ortops.errors import Unsupported
from ortops.graph.nodes import NodeBuilder
from ortops.graph.values import Operand, Size, Type, Value, onnx_type

END = 2**63 - 1  # a slice that ends here runs to the end of its axis


class Builder(NodeBuilder):
    def numbers(self, operand: Operand, what: str) -> list[Any]:
        """The elements of an operand that must be constant. `what` names it in the refusal."""
        if isinstance(operand, Value | ir.Value):
            operand = self.tensor(operand)
            if operand.constant is None:
                raise Unsupported(f"{what} computed at run time")
            return operand.constant.ravel().tolist()
        if isinstance(operand, Sequence) and not isinstance(operand, str):
            return [number for item in operand for number in self.numbers(item, what)]
        return [operand]

    def number(self, operand: Operand, what: str) -> Any:
        (number,) = self.numbers(operand, what)
        return number

    def axis(self, x: Value | int, axis: Operand) -> int:
        """An axis of a tensor (or of a rank), counted from 0."""
        rank = max(x.rank if isinstance(x, Value) else x, 1)
        number = int(self.number(axis, "an axis"))
        if not -rank <= number < rank:
            raise Unsupported(f"axis {number} of a tensor of rank {rank}")
        return number % rank

    def axes(self, x: Value, axes: Operand) -> list[int]:
        return [self.axis(x, axis) for axis in self.numbers(axes, "axes")]

    def scalar(self, operand: Operand, dtype: npt.DTypeLike = np.int64) -> Value:
        return self.cast(self.reshape(self.tensor(operand, dtype), []), dtype)

    def vector(self, operand: Operand) -> Value:
        """Any way of giving a list of integers, as one int64 tensor."""
        if isinstance(operand, Sequence) and any(isinstance(item, Value) for item in operand):
            return self.concat([self.vector(item) for item in operand], 0)
        tensor = self.tensor(operand)
        return self.cast(tensor if tensor.rank == 1 else self.op("Reshape", tensor, [-1]), np.int64)

    def shape(self, x: Value, start: int = 0, end: int | None = None) -> Value:
        sizes = list(x.shape[start:end])
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes, np.int64)  # type: ignore[arg-type]
        shape = self.op("Shape", x, start=start or None, end=end)
        shape.sizes = sizes
        return shape

    def size(self, x: Value, axis: int) -> Value:
        """The length of one axis, as an int64 scalar."""
        return self.take(self.shape(x), axis, 0)

    def cast(self, x: Value, dtype: npt.DTypeLike) -> Value:
        return x if x.dtype == np.dtype(dtype) else self.op("Cast", x, to=onnx_type(dtype))

    def reshape(self, x: Value, shape: Operand) -> Value:
        """0 keeps the size of that axis, and -1 takes what is left."""
        target = self.vector(shape)
        if (wanted := target.elements()) is None:
            raise Unsupported("a shape whose length is computed at run time")
        sizes = _resolved(x.shape, wanted)
        if tuple(sizes) == x.shape:
            return x
        fixed = _as_constant(x.shape, sizes, wanted)
        if fixed is not None:
            return self.op("Reshape", x, fixed, shape=sizes)
        all_are_sizes = not {None, 0, -1} & set(wanted)
        return self.op("Reshape", x, target, shape=sizes, allowzero=all_are_sizes or None)

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        return self.op("Unsqueeze", x, list(axes)) if axes else x

    def squeeze(self, x: Value, axes: Sequence[int]) -> Value:
        return self.op("Squeeze", x, list(axes)) if axes else x

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return x if list(order) == list(range(x.rank)) else self.op("Transpose", x, perm=list(order))

    def concat(self, tensors: Sequence[Value], axis: int) -> Value:
        return tensors[0] if len(tensors) == 1 else self.op("Concat", *tensors, axis=axis)

    def stack(self, tensors: Sequence[Value], axis: int) -> Value:
        return self.concat([self.unsqueeze(tensor, [axis]) for tensor in tensors], axis)

    def take(self, x: Value, index: Operand, axis: int) -> Value:
        return self.op("Gather", x, index, axis=axis)

    def slice(
        self, x: Value, axes: Sequence[int], starts: Operand, ends: Operand, steps: "Operand | None" = None
    ) -> Value:
        shape = [None if axis in axes else size for axis, size in enumerate(x.shape)]
        bounds = self.vector(starts), self.vector(ends)
        return self.op(
            "Slice", x, *bounds, list(axes), None if steps is None else self.vector(steps), shape=shape
        )

    def expand(self, x: Value, shape: Operand) -> Value:
        target = self.vector(shape)
        if (sizes := target.elements()) is None:
            raise Unsupported("a shape whose length is computed at run time")
        padded = [1] * (len(sizes) - x.rank) + list(x.shape)
        sizes = [1] * (x.rank - len(sizes)) + sizes
        pairs = list(zip(padded, sizes, strict=True))
        if len(pairs) == x.rank and all(new in (1, old) for old, new in pairs):
            return x
        return self.op("Expand", x, target, shape=[_broadcast(*pair) for pair in pairs])

    def full(self, shape: Operand, value: Operand, dtype: npt.DTypeLike) -> Value:
        element, target = self.scalar(value, dtype), self.vector(shape)
        if element.constant is None or target.count == 0:
            return self.expand(element, target)
        filling = numpy_helper.from_array(element.constant.reshape(1))
        return self.op("ConstantOfShape", target, value=filling, shape=target.elements())

    def arange(self, count: Operand, dtype: npt.DTypeLike = np.int64) -> Value:
        end = self.scalar(count)
        return self.cast(self.op("Range", 0, end, 1, shape=end.elements()), dtype)

    def where(self, condition: Value, yes: Operand, no: Operand) -> Value:
        dtype = next((each.dtype for each in (yes, no) if isinstance(each, Value)), np.dtype(np.int64))
        first, second = self.tensor(yes, dtype), self.tensor(no, dtype)
        if dtype.kind == "b":  # ONNX Runtime has no Where for these
            return (condition & first) | (~condition & second)
        return self.op("Where", condition, first, second)

    def clip(self, x: Value, low: "Operand | None", high: "Operand | None") -> Value:
        return self.op(
            "Clip", x, *(None if end is None else self.scalar(end, x.dtype) for end in (low, high))
        )

    def branch(
        self, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        """An If. Each function builds one arm, which may read any earlier value."""
        if condition.constant is not None:
            return list(then() if condition.constant.item() else otherwise())
        graphs, results = [], []
        for arm in (then, otherwise):
            with self.inside(self.new_block()):
                results.append(arm())
                graphs.append(self.finish([], results[-1]))
        types = [_either(first.type, second.type) for first, second in zip(*results, strict=True)]
        return self.emit("If", [condition], types, then_branch=graphs[0], else_branch=graphs[1])

    def loop(
        self,
        body: Callable[..., Sequence[Value]],
        *initial: Value,
        trips: "Operand | None" = None,
        condition: Value | None = None,
    ) -> list[Value]:
        """A Loop, which ends after `trips` passes, or when `condition` is false.

        `body(index, *carried)` returns the next condition if there is one, then the next carried values, then
        any values to be stacked over the passes. The results are the last carried values and the stacks.
        """
        types = [value.type for value in initial]
        while True:  # Sizes that a pass changes become unknown, and the body is built again.
            with self.inside(self.new_block()):
                index, going = (self.value(Type(np.dtype(dtype), ())) for dtype in (np.int64, bool))
                carried = [self.value(kind) for kind in types]
                given = body(index, *carried)
                again, *results = [going, *given] if condition is None else given
                pairs = zip(types, results[: len(types)], strict=True)
                wider = [_either(kind, result.type) for kind, result in pairs]
                if wider == types:
                    graph = self.finish([index, going, *carried], [self.scalar(again, bool), *results])
                    break
            types = wider
        stacked = [result.type.without_symbols() for result in results[len(types) :]]
        types += [replace(kind, shape=(None, *kind.shape)) for kind in stacked]
        count = None if trips is None else self.scalar(trips)
        start = self.scalar(condition or True, bool)
        return self.emit("Loop", [count, start, *initial], types, body=graph)


def _either(first: Type, second: Type) -> Type:
    """What is known of a value that has one of two types."""
    if not (first.has_rank and second.has_rank and len(first.shape) == len(second.shape)):
        return replace(first, shape=(), has_rank=False)
    pairs = zip(first.shape, second.shape, strict=True)
    return replace(first, shape=tuple(one if one == other else None for one, other in pairs))


def _broadcast(first: Size, second: Size) -> Size:
    if first in (1, second) or second == 1:
        return second if first == 1 else first
    return next((size for size in (first, second) if isinstance(size, int)), None)


def _resolved(old: Sequence[Size], wanted: Sequence[Size]) -> list[Size]:
    """The sizes after a reshape, as far as they are known."""
    sizes = [old[axis] if size == 0 and axis < len(old) else size for axis, size in enumerate(wanted)]
    if -1 not in sizes:
        return sizes
    others = [size for size in sizes if size != -1]
    have, used = (math.prod(size for size in each if isinstance(size, int)) for each in (old, others))
    had, kept = (Counter(size for size in each if not isinstance(size, int)) for each in (old, others))
    left = list((had - kept).elements())
    rest: Size = None
    if used and not kept - had:
        if not left and have % used == 0:
            rest = have // used
        elif len(left) == 1 and have == used:
            rest = left[0]
    return [rest if size == -1 else size for size in sizes]


def _as_constant(old: Sequence[Size], sizes: Sequence[Size], wanted: Sequence[Size]) -> list[int] | None:
    """A constant shape with the same effect, if there is one. It spares the model the shape arithmetic."""
    kept = [
        axis < len(old) and isinstance(size, str) and size == old[axis] for axis, size in enumerate(sizes)
    ]
    fixed = [
        0 if same else size if isinstance(size, int) else -1 for same, size in zip(kept, sizes, strict=True)
    ]
    # Beside a size that may be 0, a new -1 would be undefined.
    if fixed.count(-1) > 1 or (-1 in fixed and 0 in fixed and -1 not in wanted):
        return None
    return fixed
