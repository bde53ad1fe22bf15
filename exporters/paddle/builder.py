"""Adds ONNX nodes one at a time, so that every tensor's type is known as soon as it exists."""

import itertools
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

from ortops.exporters.paddle import folding
from ortops.exporters.paddle.values import LONGEST_SHAPE, Operand, Size, Type, Value
from ortops.paddle_format.program import Unsupported

OPSET = 19

# Folding may add this many elements to the model for one node, and this many in all.
_LARGEST_FOLD = 2**18
_FOLDING_BUDGET = 2**24
_MOST_RESULTS = 4096


@dataclass
class Block:
    """The nodes of a graph, a loop's body or a branch."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    computed: ChainMap[bytes, list[Value]] = field(default_factory=ChainMap)


class Builder:
    def __init__(self) -> None:
        self.block = Block()
        self.constants: dict[str, np.ndarray] = {}
        self.label = "input"  # starts the names of new tensors
        self._names: set[str] = set()
        self._numbers = itertools.count()
        self._short_constants: dict[tuple, Value] = {}
        self._folded = 0

    def reserve(self, name: str) -> str:
        """`name` itself if it is free, else with a number."""
        free = name
        while free in self._names:
            free = f"{name}.{next(self._numbers)}"
        self._names.add(free)
        return free

    def value(self, kind: Type, name: str | None = None) -> Value:
        """A tensor that no node makes yet. Each unknown size gets a symbol of its own."""
        shape = tuple(f"?{next(self._numbers)}" if size is None else size for size in kind.shape)
        return Value(self, name or self.reserve(self.label), replace(kind, shape=shape))

    def constant(self, content: npt.ArrayLike, dtype: npt.DTypeLike | None = None, name: str = "") -> Value:
        array = np.asarray(content, dtype)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= LONGEST_SHAPE else None
        if key in self._short_constants:
            return self._short_constants[key]
        value = Value(self, self.reserve(name or "constant"), Type(array.dtype, array.shape), array)
        self.constants[value.name] = array
        if key:
            self._short_constants[key] = value
        return value

    def tensor(self, operand: Operand, dtype: npt.DTypeLike = np.int64) -> Value:
        """A tensor as it is, and numbers as a constant of `dtype`."""
        return operand if isinstance(operand, Value) else self.constant(operand, dtype)  # type: ignore[arg-type]

    def op(
        self, op_type: str, *inputs: "Operand | None", shape: Sequence[Size] | None = None, **attributes: Any
    ) -> Value:
        """Adds a standard node. Numbers become int64 inputs; `shape` fills in what ONNX cannot infer."""
        return self.ops(op_type, *inputs, results=1, shape=shape, **attributes)[0]

    def ops(
        self,
        op_type: str,
        *inputs: "Operand | None",
        results: int,
        shape: Sequence[Size] | None = None,
        **attributes: Any,
    ) -> list[Value]:
        """As `op`, for a node with several results. One that repeats an earlier node is not added again."""
        if results > _MOST_RESULTS:
            raise Unsupported(f"more than {_MOST_RESULTS} results")
        values = [None if operand is None else self.tensor(operand) for operand in inputs]
        node = helper.make_node(op_type, _names(values), [f">{i}" for i in range(results)], **attributes)
        key = node.SerializeToString()
        if key not in self.block.computed or op_type.startswith("Random"):
            given = [value for value in values if value is not None]
            outputs = [self._unnamed(kind) for kind in _infer(node, given, shape)]
            self.block.computed[key] = self._fold(node, given, outputs) or self._append(node, outputs)
        return self.block.computed[key]

    def emit(
        self, op_type: str, inputs: Sequence[Value | None], types: Sequence[Type], **attributes: Any
    ) -> list[Value]:
        """Adds a node whose results' types are given."""
        node = helper.make_node(op_type, _names(inputs), [], **attributes)
        return self.add(node, types)

    def add(self, node: onnx.NodeProto, types: Sequence[Type]) -> list[Value]:
        """Adds a ready node, and names its results."""
        return self._append(node, [self._unnamed(kind) for kind in types])

    def _unnamed(self, kind: Type) -> Value:
        return self.value(kind, name="?")

    def _append(self, node: onnx.NodeProto, outputs: list[Value]) -> list[Value]:
        for output in outputs:
            output.name = self.reserve(f"{self.label}/{node.op_type}")
        node.output[:] = _names(outputs)
        node.name = outputs[0].name
        self.block.nodes.append(node)
        return outputs

    def _fold(self, node: onnx.NodeProto, inputs: list[Value], outputs: list[Value]) -> list[Value] | None:
        if node.op_type not in folding.FOLDABLE or any(output.count is None for output in outputs):
            return None
        if (feeds := folding.constants_of(inputs)) is None:
            result = outputs[0]
            result.sizes = result.elements() and folding.follow_sizes(node, inputs, OPSET)
            if not result.sizes or not all(isinstance(size, int) for size in result.sizes):
                return None
            return [self.constant(np.array(result.sizes).reshape(np.array(result.shape, int)), result.dtype)]
        count = sum(output.count or 0 for output in outputs)
        if count > LONGEST_SHAPE and (count > _LARGEST_FOLD or self._folded + count > _FOLDING_BUDGET):
            return None
        self._folded += count
        arrays = folding.evaluate(node, feeds, OPSET)
        return [self.constant(array, output.dtype) for array, output in zip(arrays, outputs, strict=True)]

    def new_block(self) -> Block:
        return Block(computed=self.block.computed.new_child())

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        try:
            yield
        finally:
            self.block = outer

    def finish(
        self, inputs: Sequence[Value], outputs: Sequence[Value], names: Sequence[str] = ()
    ) -> onnx.GraphProto:
        """The current block as a graph, without the nodes that `outputs` do not need."""
        names = names or [self.reserve(f"{self.label}/result") for _ in outputs]
        named = list(zip(names, outputs, strict=True))
        copies = [helper.make_node("Identity", [value.name], [name], name=name) for name, value in named]
        needed, nodes = set(names), []
        for node in reversed(self.block.nodes + copies):
            if not needed.isdisjoint(node.output):
                needed.update(names_read(node))
                nodes.append(node)
        arguments = [_info(value.name, value) for value in inputs]
        return helper.make_graph(nodes[::-1], self.label, arguments, [_info(*pair) for pair in named])


def _info(name: str, value: Value) -> onnx.ValueInfoProto:
    return helper.make_value_info(name, value.type.without_symbols().to_onnx())


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """The inputs of a node, and of all nodes inside it."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from names_read(inner)


def _names(values: Sequence[Value | None]) -> list[str]:
    names = [value.name if value else "" for value in values]
    while names and not names[-1]:
        names.pop()
    return names


def _infer(node: onnx.NodeProto, tensors: list[Value], hint: Sequence[Size] | None) -> list[Type]:
    inferred = onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.op_type, OPSET),
        node,
        {value.name: value.type.to_onnx() for value in tensors},
        {
            value.name: numpy_helper.from_array(value.constant)
            for value in tensors
            if value.constant is not None and value.constant.size <= _MOST_RESULTS
        },
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    return [_completed(inferred[name].tensor_type, hint) for name in node.output]


def _completed(tensor: onnx.TypeProto.Tensor, hint: Sequence[Size] | None) -> Type:
    shape = [
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim
    ]
    if not tensor.HasField("shape"):
        if hint is None:
            raise Unsupported("the rank of its result is not known at export")
        shape = list(hint)
    elif hint is not None:
        shape = [given if size is None else size for size, given in zip(shape, hint, strict=True)]
    if len(shape) > LONGEST_SHAPE or any(isinstance(size, int) and size < 0 for size in shape):
        raise Unsupported(f"its result would have the shape {shape}")
    return Type(helper.tensor_dtype_to_np_dtype(tensor.elem_type), tuple(shape))
