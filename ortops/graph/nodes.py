"""The base of the builder. It adds nodes one at a time, so every tensor's type is known as soon as it exists.

It folds what is constant, reuses a node that it has made before, and leaves out what nothing needs.
"""

import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir
from onnx import helper

from ortops import ops
from ortops.errors import OrtopsError, Unsupported
from ortops.graph import inference
from ortops.graph.constants import FOLDABLE, evaluate, known
from ortops.graph.opsets import SPELLING, Call, respelled
from ortops.graph.values import LONGEST_SHAPE, MADE_UP, Operand, Size, Type, Value
from ortops.graph.walking import note_bodies, with_bodies
from ortops.ops import Operator

# Folding may add this many elements to the model for one node, and this many in all.
_LARGEST_FOLD = 2**18
_FOLDING_BUDGET = 2**24
_MOST_RESULTS = 4096


@dataclass
class Block:
    """The nodes of a graph, a loop's body or a branch."""

    nodes: list[ir.Node] = field(default_factory=list)
    computed: ChainMap[bytes, list[Value]] = field(default_factory=ChainMap)


class Names:
    """The names that a model's values and nodes have taken."""

    def __init__(self, taken: Iterable[str | None] = ()) -> None:
        self._taken = set(taken)
        self._numbers = itertools.count()

    def reserve(self, name: str) -> str:
        free = name
        while free in self._taken:
            free = f"{name}.{next(self._numbers)}"
        self._taken.add(free)
        return free


class NodeBuilder:
    # Whether to refuse a result of unknown rank at once. Otherwise only asking for its shape is refused.
    needs_ranks = True

    def __init__(self, opset: int = SPELLING, names: Names | None = None) -> None:
        self.opset = opset
        self.block = Block()
        self.label = "graph"  # starts the names of new tensors
        self.inputs: list[Value] = []
        self._names = names or Names()
        self._symbols = (f"{MADE_UP}{number}" for number in itertools.count())
        self._nodes: list[ir.Node] = []  # those of all blocks
        self._constants: list[ir.Value] = []
        self._short_constants: dict[tuple, Value] = {}
        self._wrapped: dict[ir.Value, Value] = {}
        self._folded = 0

    def reserve(self, name: str) -> str:
        """`name` itself if it is free, else with a number."""
        return self._names.reserve(name)

    def input(self, name: str, dtype: npt.DTypeLike, shape: Sequence[Size]) -> Value:
        """A new input of the model."""
        self.inputs.append(self.value(Type(np.dtype(dtype), tuple(shape)), self.reserve(name)))
        return self.inputs[-1]

    def value(self, kind: Type, name: str | None = None) -> Value:
        """A tensor that no node makes yet. Each unknown size gets a symbol of its own."""
        value = Value(self, ir.Value(name=name or self.reserve(self.label)), self._with_symbols(kind))
        kind.describe(value.ir_value)
        return value

    def constant(self, content: npt.ArrayLike, dtype: npt.DTypeLike | None = None, name: str = "") -> Value:
        array = np.asarray(content, dtype)
        key = (array.dtype, array.shape, array.tobytes()) if array.size <= LONGEST_SHAPE else None
        if key in self._short_constants:
            return self._short_constants[key]
        value = self.value(Type(array.dtype, array.shape), self.reserve(name or "constant"))
        value.constant, value.ir_value.const_value = array, ir.Tensor(array, name=value.name)
        self._constants.append(value.ir_value)
        if key:
            self._short_constants[key] = value
        return value

    def tensor(self, operand: Operand, dtype: npt.DTypeLike = np.int64) -> Value:
        """A tensor as it is, one of onnx-ir as a `Value`, and numbers as a constant of `dtype`."""
        if not isinstance(operand, ir.Value):
            return operand if isinstance(operand, Value) else self.constant(operand, dtype)  # type: ignore[arg-type]
        if operand not in self._wrapped:
            self._wrapped[operand] = Value(
                self, operand, self._with_symbols(Type.of(operand)), known(operand)
            )
        return self._wrapped[operand]

    def op(
        self, op_type: str, *inputs: "Operand | None", shape: Sequence[Size] | None = None, **attributes: Any
    ) -> Value:
        """Adds a standard node, spelled as in opset 19 whatever the model's is.

        Arrays keep their type, and Python's numbers become int64. `shape` fills in what ONNX cannot infer.
        """
        return self.ops(op_type, *inputs, results=1, shape=shape, **attributes)[0]

    def ops(
        self,
        op_type: str,
        *inputs: "Operand | None",
        results: int,
        shape: Sequence[Size] | None = None,
        **attributes: Any,
    ) -> list[Value]:
        """As `op`, for a node with several results."""
        if results > _MOST_RESULTS:
            raise Unsupported(f"more than {_MOST_RESULTS} results")
        values = [self._operand(operand, np.int64) for operand in inputs]
        given = {name: value for name, value in attributes.items() if value is not None}
        return respelled(self, Call(op_type, values, given, results, shape), SPELLING)

    def add(self, call: Call) -> list[Value]:
        """Adds a standard node that is spelled for the model's opset."""
        names = [value.name if value else "" for value in _trimmed(call.inputs)]
        node = helper.make_node(
            call.op_type, names, [f">{i}" for i in range(call.results)], **call.attributes
        )
        key = node.SerializeToString()
        if key not in self.block.computed or call.op_type.startswith(("Random", "Bernoulli", "Dropout")):
            given = [value for value in call.inputs if value is not None]
            types = inference.standard_types(node, given, self.opset, call.shape)
            outputs = [self.value(kind, "?") for kind in types]
            attributes = map(ir.serde.deserialize_attribute, node.attribute)
            self.block.computed[key] = self._fold(node, given, outputs) or self._append(
                "", call.op_type, call.inputs, attributes, outputs
            )
        return self.block.computed[key]

    def emit(
        self, op_type: str, inputs: Sequence[Value | None], types: Sequence[Type], **attributes: Any
    ) -> list[Value]:
        """Adds a standard node as it is given, with results of these types."""
        outputs = [self.value(kind, "?") for kind in types]
        return self._append("", op_type, inputs, ir.convenience.convert_attributes(attributes), outputs)

    def copy(self, node: ir.Node, inputs: Sequence["Operand | None"]) -> list[Value]:
        """Adds a node of any domain again, with other inputs that give results of the same types."""
        values = [self._operand(operand, np.int64) for operand in inputs]
        outputs = [self.value(Type.of(output), "?") for output in node.outputs]
        return self._append(node.domain, node.op_type, values, node.attributes.values(), outputs)

    def ours(self, operator: type[Operator], **fields: Any) -> Value:
        """Adds one of our operators that needs only one output. `fields` are its inputs and attributes."""
        return self.ours_with(operator, [operator.output_specs[0].name], **fields)[0]

    def ours_with(self, operator: type[Operator], outputs: Iterable[str], **fields: Any) -> list[Value]:
        """As `ours`, with these outputs. Their types and shapes follow from the declaration."""
        inputs: dict[str, Value] = {}
        for spec in operator.input_specs:
            if (given := fields.get(spec.name)) is not None:
                dtype = helper.tensor_dtype_to_np_dtype(spec.types.members[0])
                values = [self._operand(each, dtype) for each in (given if spec.variadic else [given])]
                named = {f"{spec.name}[{index}]": value for index, value in enumerate(values) if value}
                fields[spec.name] = list(named) if spec.variadic else next(iter(named))
                inputs |= named
        wanted = list(outputs)
        try:
            declared = operator(**fields, **{name: name for name in wanted})
        except OrtopsError as error:
            raise Unsupported(str(error)) from None
        types = inference.declared_types(declared, inputs, self._symbols.__next__)
        [node] = declared.nodes()
        results = {name: self.value(types[name], "?") for name in wanted}
        attributes = map(ir.serde.deserialize_attribute, node.attribute)
        slots = [results.get(name) for name in node.output]
        self._append(ops.DOMAIN, node.op_type, [inputs.get(name) for name in node.input], attributes, slots)
        return list(results.values())

    def new_block(self) -> Block:
        return Block(computed=self.block.computed.new_child())

    @contextmanager
    def inside(self, block: Block) -> Iterator[Self]:
        outer, self.block = self.block, block
        try:
            yield self
        finally:
            self.block = outer

    def finish(
        self, inputs: Sequence[Value], outputs: Sequence[Value], names: Sequence[str] = ()
    ) -> ir.Graph:
        """The current block as a graph, without the nodes that `outputs` do not need."""
        copies = [self.emit("Identity", [value], [value.type])[0].ir_value for value in outputs]
        for copy, name in zip(copies, names, strict=False):
            copy.name = name
        return ir.Graph(
            [value.ir_value for value in inputs], copies, nodes=self._needed(copies), name=self.label
        )

    def model(self, outputs: Mapping[str, Value]) -> ir.Model:
        """Ends the work. `onnx_ir.to_proto` turns the result into a `ModelProto`."""
        graph = self.finish(self.inputs, list(outputs.values()), list(outputs))
        for constant in self._keep_only(graph):
            graph.register_initializer(constant)
        graph.opset_imports[""] = self.opset
        if any(node.domain == ops.DOMAIN for node in graph.all_nodes()):
            graph.opset_imports[ops.DOMAIN] = ops.version_for(node.op_type for node in graph.all_nodes())
        least = helper.find_min_ir_version_for([helper.make_opsetid("", self.opset)])
        return ir.Model(
            graph, ir_version=max(least, 4), producer_name="ortops", producer_version=version("ortops")
        )

    def _operand(self, operand: "Operand | None", dtype: npt.DTypeLike) -> Value | None:
        if isinstance(operand, np.ndarray | np.generic):
            return self.constant(operand)
        return None if operand is None else self.tensor(operand, dtype)

    def _with_symbols(self, kind: Type) -> Type:
        if None not in kind.shape:
            return kind
        return replace(
            kind, shape=tuple(next(self._symbols) if size is None else size for size in kind.shape)
        )

    def _append(
        self,
        domain: str,
        op_type: str,
        inputs: Sequence[Value | None],
        attributes: Iterable[ir.Attr],
        outputs: Sequence[Value | None],
    ) -> list[Value]:
        results = [output for output in outputs if output is not None]
        for result in results:
            if self.needs_ranks and not result.type.has_rank:
                raise Unsupported("the rank of its result is not known before the model runs")
            result.ir_value.name = self.reserve(f"{self.label}/{op_type}")
        operands = [value.ir_value if value else None for value in _trimmed(inputs)]
        slots = [output.ir_value if output else ir.Value(name="") for output in outputs]
        node = ir.Node(
            domain, op_type, operands, attributes, outputs=slots, version=self.opset, name=results[0].name
        )
        note_bodies(node)
        self.block.nodes.append(node)
        self._nodes.append(node)
        return results

    def _fold(self, node: onnx.NodeProto, inputs: list[Value], outputs: list[Value]) -> list[Value] | None:
        if node.op_type not in FOLDABLE or any(output.count is None for output in outputs):
            return None
        if (feeds := inference.constants_of(inputs)) is None:
            result = outputs[0]
            result.sizes = result.elements() and inference.follow_sizes(node, inputs, self.opset)
            if not result.sizes or not all(isinstance(size, int) for size in result.sizes):
                return None
            return [self.constant(np.array(result.sizes).reshape(np.array(result.shape, int)), result.dtype)]
        count = sum(output.count or 0 for output in outputs)
        if count > LONGEST_SHAPE and (count > _LARGEST_FOLD or self._folded + count > _FOLDING_BUDGET):
            return None
        self._folded += count
        arrays = evaluate(node, feeds, self.opset)
        return [self.constant(array, output.dtype) for array, output in zip(arrays, outputs, strict=True)]

    def _needed(self, values: Iterable[ir.Value]) -> list[ir.Node]:
        """The nodes of the current block that lead to `values`."""
        needed: set[ir.Value | None] = set(values)
        nodes = []
        for node in reversed(self.block.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(value for each in with_bodies([node]) for value in each.inputs)
                nodes.append(node)
        return nodes[::-1]

    def _keep_only(self, nodes: Iterable[ir.Node], wanted: Sequence[ir.Value] = ()) -> list[ir.Value]:
        """Makes every other new node let go of its inputs, and gives the constants that are still read."""
        kept = set(with_bodies(nodes))
        for node in self._nodes:
            if node not in kept:
                node.resize_inputs(0)
        return [constant for constant in self._constants if constant.uses() or constant in wanted]


def _trimmed(values: Sequence[Value | None]) -> Sequence[Value | None]:
    while values and values[-1] is None:
        values = values[:-1]
    return values
