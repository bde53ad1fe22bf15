"""Applying a rewrite: its nodes go in and those they make useless go out, or else nothing changes."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ortops import ops
from ortops.errors import OrtopsError
from ortops.optimizer.constants import opset, prepare
from ortops.optimizer.matching import NoMatch, expect, kind

Operand = ir.Value | np.ndarray | list[int] | None


class Edit:
    """The nodes that one rewrite proposes for one place."""

    def __init__(self, root: ir.Node, new_name: Callable[[str], str]) -> None:
        self.root = root
        self.nodes: list[ir.Node] = []
        self.replacements: dict[ir.Value, ir.Value] = {}
        self.absorbed: list[ir.Node] = []
        self._new_name = new_name

    def absorb(self, *nodes: ir.Node) -> None:
        """Calls the edit off if these nodes, or any between them and the root, would still be needed."""
        self.absorbed += nodes

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Replaces a value besides the root's."""
        expect(old.graph is self.root.graph)
        self.replacements[old] = new

    def op(self, op_type: str, *operands: Operand, **attributes: Any) -> ir.Value:
        return self.add(ir.node(op_type, [self._value(each) for each in operands], attributes))

    def ours(self, operator: type[ops.Operator], **arguments: Any) -> ir.Value:
        """Adds one of our operators, with its first output. Attributes that it refuses end the match."""
        values: dict[str, ir.Value | None] = {"": None}
        for spec in operator.input_specs:
            if (given := arguments.get(spec.name)) is not None:
                named = {
                    f"{spec.name}{i}": each for i, each in enumerate(given if spec.variadic else [given])
                }
                values |= {name: self._value(each) for name, each in named.items()}
                arguments[spec.name] = list(named) if spec.variadic else next(iter(named))
        try:
            [proto] = operator(**arguments, **{operator.output_specs[0].name: "result"}).nodes()
        except OrtopsError:
            raise NoMatch from None
        attributes = [ir.serde.deserialize_attribute(attribute) for attribute in proto.attribute]
        return self.add(
            ir.Node(ops.DOMAIN, proto.op_type, [values[name] for name in proto.input], attributes)
        )

    def constant(self, contents: np.ndarray | list[int]) -> ir.Value:
        array = np.array(contents, np.int64) if isinstance(contents, list) else contents
        return self.op("Constant", value=ir.Tensor(array))

    def unsqueeze(self, value: ir.Value, axis: int) -> ir.Value:
        if opset(self.root) < 13:
            return self.op("Unsqueeze", value, axes=[axis])
        return self.op("Unsqueeze", value, [axis])

    def add(self, node: ir.Node) -> ir.Value:
        node.name = node.outputs[0].name = self._new_name(f"{self.root.outputs[0].name}/{node.op_type}")
        self.nodes.append(node)
        return node.outputs[0]

    def _value(self, operand: Operand) -> ir.Value | None:
        if operand is None or isinstance(operand, ir.Value):
            return operand
        return self.constant(operand)


@dataclass(frozen=True)
class Rewrite:
    """`build` gets each node of a type in `roots`. It returns the value to use instead, or raises NoMatch."""

    title: str
    roots: Collection[str]
    build: Callable[[ir.Node, Edit], ir.Value]


def rewrite(title: str, *roots: str) -> Callable[[Callable[[ir.Node, Edit], ir.Value]], Rewrite]:
    return lambda build: Rewrite(title, roots, build)


class Editor:
    def __init__(self, model: ir.Model) -> None:
        prepare(model)
        self.graph = graph = model.graph
        self.dropped_initializers: set[str] = set()
        graphs = model.graphs()
        self._names = {value.name for each in graphs for value in (*each.inputs, *each.initializers.values())}
        self._nodes = _with_kinds(graph)
        for node, _ in self._nodes:
            self._names |= {node.name, *(value.name for value in node.outputs)}

    def apply(self, rewrite: Rewrite) -> int:
        """Returns the number of places that changed. Later roots go first, so the longest pattern wins."""
        roots = [node for node, node_kind in self._nodes if node_kind in rewrite.roots]
        count = sum(self._try(rewrite, root) for root in reversed(roots) if root.graph is not None)
        if count:
            self._nodes = _with_kinds(self.graph)
        return count

    def _try(self, rewrite: Rewrite, root: ir.Node) -> bool:
        edit = Edit(root, self._new_name)
        try:
            edit.replace(root.outputs[0], rewrite.build(root, edit))
            useless = _useless_without(edit.replacements)
            expect(useless.issuperset(edit.absorbed))
        except (NoMatch, IndexError, TypeError, ValueError):  # Or operands of another number, type or rank.
            for node in edit.nodes:
                node.resize_inputs(0)
            return False
        graph = root.graph
        assert graph is not None
        graph.insert_before(root, edit.nodes)
        for old, new in edit.replacements.items():
            old.replace_all_uses_with(new, replace_graph_outputs=True)
            new.name, new.type, new.shape = old.name, old.type, old.shape
        self._remove(useless)
        return True

    def _remove(self, nodes: set[ir.Node]) -> None:
        operands = {value for node in nodes for value in node.inputs if value is not None}
        for node in nodes:
            node.resize_inputs(0)
            assert node.graph is not None
            node.graph.remove(node)
        for value in operands:
            is_needed = value.uses() or value.is_graph_input() or value.is_graph_output()
            if value.is_initializer() and not is_needed:
                assert value.graph is not None and value.name
                if value.graph is self.graph:
                    self.dropped_initializers.add(value.name)
                del value.graph.initializers[value.name]

    def _new_name(self, stem: str) -> str:
        candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(1)))
        name = next(name for name in candidates if name not in self._names)
        self._names.add(name)
        return name


def _with_kinds(graph: ir.Graph) -> list[tuple[ir.Node, str]]:
    return [(node, kind(node)) for node in graph.all_nodes()]


def _useless_without(values: Collection[ir.Value]) -> set[ir.Node]:
    """The nodes that serve only to compute `values`."""
    useless: set[ir.Node] = set()

    def is_needed(value: ir.Value) -> bool:
        has_reader = value.is_graph_output() or any(use.node not in useless for use in value.uses())
        return has_reader and value not in values

    pending = [value.producer() for value in values]
    while pending:
        node = pending.pop()
        if node is not None and node not in useless and not any(map(is_needed, node.outputs)):
            nodes = list(_with_bodies([node]))
            useless.update(nodes)
            pending += [value.producer() for each in nodes for value in each.inputs if value is not None]
    return useless


def _with_bodies(nodes: Sequence[ir.Node]) -> Iterator[ir.Node]:
    for node in nodes:
        yield node
        for attribute in node.attributes.values():
            if attribute.type == ir.AttributeType.GRAPH:
                yield from _with_bodies(attribute.as_graph())
