"""Changing a model. An edit's nodes go in and those they make useless go out, or else nothing changes.

>>> editor = Editor(model)
>>> for node in editor.nodes("Relu"):
...     with editor.at(node) as g:
...         g.replace(node.outputs[0], g.op("LeakyRelu", node.inputs[0]))
>>> editor.write_back()
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy.typing as npt
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ortops import ops
from ortops.errors import OrtopsError, Unsupported
from ortops.graph.builder import Builder
from ortops.graph.constants import note_variable
from ortops.graph.matching import NoMatch, expect, kind
from ortops.graph.nodes import Names
from ortops.graph.protos import check_nodes, opset_of
from ortops.graph.values import Value
from ortops.graph.walking import note_bodies, with_bodies

# Before this version, every initializer had to be an input too, and no input could override one.
_FREE_INITIALIZERS = 4


class Edit(Builder):
    """A builder for the nodes that go in at one place. Its `tensor` and `op` take the model's own values."""

    needs_ranks = False

    def __init__(self, root: ir.Node, opset: int, names: Names) -> None:
        super().__init__(opset, names)
        self.root = root
        self.label = next(filter(None, (value.name for value in root.outputs)), root.op_type)
        self._replacements: dict[ir.Value, Value] = {}
        self._inputs_set: dict[int, Value] = {}
        self._absorbed: list[ir.Node] = []

    def constant(self, content: npt.ArrayLike, dtype: npt.DTypeLike | None = None, name: str = "") -> Value:
        return super().constant(content, dtype, name or f"{self.label}/constant")

    def ours_with(self, operator: type[ops.Operator], outputs: Iterable[str], **fields: Any) -> list[Value]:
        """Attributes or types that the operator refuses end the match."""
        try:
            return super().ours_with(operator, outputs, **fields)
        except Unsupported as error:
            raise NoMatch(error) from None

    def absorb(self, *nodes: ir.Node) -> None:
        """Calls the edit off if these nodes, or any between them and the root, would still be needed."""
        self._absorbed += nodes

    def replace(self, old: ir.Value, new: Value | ir.Value) -> None:
        """The readers of `old` will read `new`, which may be computed from it, and which takes its name."""
        expect(old.graph is self.root.graph)
        self._replacements[old] = self.tensor(new)

    def set_input(self, index: int, new: Value | ir.Value) -> None:
        """The root will read `new` in the place of one of its inputs."""
        self._inputs_set[index] = self.tensor(new)

    def replace_root(self, results: "Results") -> None:
        """Replaces the root's first output, or as many as there are results. None skips one."""
        for old, new in zip(
            self.root.outputs, results if isinstance(results, Sequence) else [results], strict=False
        ):
            if old.name and new is not None:
                self.replace(old, new)

    def _commit(self, main: ir.Graph, has_free_initializers: bool, must_keep: Collection[Value]) -> None:
        graph = self.root.graph
        assert graph is not None
        fresh = {value for node in self.block.nodes for value in node.outputs}
        pairs = [(old, self._heir(old, new, fresh)) for old, new in self._replacements.items()]
        wanted = [new for _, new in pairs] + [
            each.ir_value for each in (*self._inputs_set.values(), *must_keep)
        ]
        nodes = self._needed(wanted)
        constants = self._keep_only(nodes, wanted)
        added = set(with_bodies(nodes))
        useless = _useless_without(dict(pairs), added)
        expect(useless.issuperset(self._absorbed))
        if graph is main and has_free_initializers:
            for constant in constants:
                graph.register_initializer(constant)
        else:  # ONNX's shape inference would not see an outer graph's initializer.
            nodes[:0] = map(self._constant_node, constants)
        graph.insert_before(self.root, nodes)
        main.inputs.extend(value.ir_value for value in self.inputs)
        for old, new in pairs:
            self._swap(old, new, added)
        for index, value in self._inputs_set.items():
            earlier = self.root.inputs[index]
            self.root.replace_input_with(index, value.ir_value)
            _drop_unread([earlier])
        _remove(useless)

    def _constant_node(self, constant: ir.Value) -> ir.Node:
        attributes = {"value": constant.const_value}
        return ir.node("Constant", [], attributes, outputs=[constant], version=self.opset, name=constant.name)

    def _heir(self, old: ir.Value, new: Value, fresh: set[ir.Value]) -> ir.Value:
        """An output of the graph must hand on its name, which only a new node's result can take, and once."""
        if old.is_graph_output() and new.ir_value not in fresh:
            return self.emit("Identity", [new], [new.type])[0].ir_value
        fresh.discard(new.ir_value)
        return new.ir_value

    def _swap(self, old: ir.Value, new: ir.Value, added: set[ir.Node]) -> None:
        maker, earlier = new.producer(), old.producer()
        if earlier is not None and maker in added and not new.is_graph_output():
            old.name, new.name = new.name, old.name
            new.type, new.shape = old.type or new.type, new.shape if old.shape is None else old.shape
            if kind(maker) == kind(earlier):
                maker.name, earlier.name = earlier.name, maker.name
        if old.is_graph_output() and old.graph is not None:
            outputs = old.graph.outputs
            for index in [index for index, output in enumerate(outputs) if output is old]:
                outputs[index] = new
        for node, index in old.uses():
            if node not in added:
                node.replace_input_with(index, new)


Results = Value | ir.Value | Sequence[Value | ir.Value | None]


@dataclass(frozen=True)
class Rewrite:
    """`build` gets each node of a kind in `roots`. It returns its new outputs, or raises NoMatch."""

    title: str
    roots: Collection[str]
    build: Callable[[ir.Node, Edit], Results]


def rewrite(title: str, *roots: str) -> Callable[[Callable[[ir.Node, Edit], Results]], Rewrite]:
    """A root is the type of a standard node or one of ours, or else `domain.type`."""
    return lambda build: Rewrite(title, roots, build)


class Editor:
    """A model in onnx-ir's form. It copies no weights, and sees the shapes that the model holds."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.proto, self.opset = model, opset_of(model)
        check_nodes(model)
        try:
            self.model = ir.serde.deserialize_model(model)
            self.graph = self.model.graph
            self.graph.sort()  # It also finds cycles, in which a search would never end.
        except (ir.serde.SerdeError, ValueError) as error:
            raise OrtopsError(f"cannot read the model's graph: {_first_cause(error)}") from error
        self._initializers = dict(self.graph.initializers)
        self._kinds: list[tuple[ir.Node, str]] | None = None
        taken: list[Any] = []
        for graph in self.model.graphs():
            taken += [*graph.inputs, *graph.initializers.values()]
            for value in graph.inputs if model.ir_version >= _FREE_INITIALIZERS else ():
                note_variable(value)
            for node in graph:
                node.version = self.opset
                note_bodies(node)
                taken += [node, *node.outputs]
        self.names = Names(each.name for each in taken)
        self._domains = self._used_domains()

    def nodes(self, *kinds: str) -> list[ir.Node]:
        """The nodes of these kinds, in branches and bodies too."""
        if self._kinds is None:
            self._kinds = [(node, kind(node)) for node in with_bodies(self.graph)]
        return [node for node, node_kind in self._kinds if node_kind in kinds]

    @contextmanager
    def at(self, node: ir.Node, outputs: list[Value] | None = None) -> Iterator[Edit]:
        """An edit that takes effect as the block ends. What is in `outputs` by then, the model also gives."""
        edit = Edit(node, self.opset, self.names)
        try:
            yield edit
            edit._commit(self.graph, self.proto.ir_version >= _FREE_INITIALIZERS, outputs or ())
        except BaseException:
            edit._keep_only([])
            raise
        self.graph.outputs.extend(value.ir_value for value in outputs or ())
        self._kinds = None

    def apply(self, rewrite: Rewrite) -> int:
        """Returns the number of places that changed. Later roots go first, so the longest pattern wins."""
        return sum(
            self._try(rewrite, root)
            for root in reversed(self.nodes(*rewrite.roots))
            if root.graph is not None
        )

    def _try(self, rewrite: Rewrite, root: ir.Node) -> bool:
        try:
            with self.at(root) as edit:
                edit.replace_root(rewrite.build(root, edit))
                edit.absorb(root)
        except NoMatch:
            return False
        except Unsupported as error:
            error.args = (f"node '{root.name or root.outputs[0].name}' ({root.op_type}): {error}",)
            raise
        return True

    def inline(self) -> None:
        """Inlines the model's functions, except stand-ins for our operators. Only `write_back` may follow."""
        try:
            InlinePass(lambda function: function.domain != ops.DOMAIN)(self.model)
        except (ir.passes.PassError, ValueError) as error:
            raise Unsupported(f"cannot inline the model's functions: {_first_cause(error)}") from error
        functions = [
            each
            for each in self.proto.functions
            if (each.domain, each.name, each.overload) in self.model.functions
        ]
        _refill(self.proto.functions, functions)

    def write_back(self) -> None:
        """Changes only what an edit can change, so no weight is copied and no field is lost."""
        self.graph.sort()  # New nodes stand at the root, which other values that they replace may precede.
        graph, proto = self.graph, self.proto.graph
        _refill(proto.node, [ir.serde.serialize_node(node) for node in graph])
        _refill(proto.input, [ir.serde.serialize_value(value) for value in graph.inputs])
        _refill(proto.output, [ir.serde.serialize_value(value) for value in graph.outputs])
        kept = {name for name, value in self._initializers.items() if graph.initializers.get(name) is value}
        for index in reversed(range(len(proto.initializer))):
            if proto.initializer[index].name not in kept:
                del proto.initializer[index]
        for name, value in graph.initializers.items():
            if name not in kept and value.const_value is not None:
                ir.serde.serialize_tensor_into(proto.initializer.add(), value.const_value)
        self._initializers = dict(graph.initializers)
        self._write_imports()

    def write_types(self) -> None:
        """After `write_back`: gives the model the shapes that the values have here, without inferring any."""
        values = (each for node in self.graph for each in node.outputs if each.name and each.type)
        inner = [ir.serde.serialize_value(value) for value in values if not value.is_graph_output()]
        _refill(self.proto.graph.value_info, inner)

    def knows_every_size(self) -> bool:
        shapes = (each.shape for node in with_bodies(self.graph) for each in node.outputs if each.name)
        return all(shape is not None and shape.is_static() for shape in shapes)

    def _write_imports(self) -> None:
        imports, used = self.proto.opset_import, self._used_domains()
        for index in reversed(range(len(imports))):
            if imports[index].domain in self._domains - used:
                del imports[index]
        needed = ops.version_for(node.op_type for node in self._all_nodes() if node.domain == ops.DOMAIN)
        versions = {"": self.opset, ops.DOMAIN: needed} | self.graph.opset_imports
        imported = {"" if each.domain == "ai.onnx" else each.domain for each in imports}
        for domain in sorted((used & versions.keys()) - imported):
            imports.add(domain=domain, version=versions[domain])
        for entries in (imports, *(function.opset_import for function in self.proto.functions)):
            for each in entries:
                if each.domain == ops.DOMAIN:
                    each.version = max(each.version, needed)
        self._domains = used

    def _all_nodes(self) -> Iterator[ir.Node]:
        for graph in (self.graph, *self.model.functions.values()):
            yield from with_bodies(graph)

    def _used_domains(self) -> set[str]:
        return {"", *(node.domain for node in self._all_nodes())}


def _refill(field: Any, messages: list[Any]) -> None:
    del field[:]
    field.extend(messages)


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error


def _useless_without(replacements: dict[ir.Value, ir.Value], added: set[ir.Node]) -> set[ir.Node]:
    """The nodes that serve only to compute the values that are replaced."""
    useless: set[ir.Node] = set()
    heirs = set(replacements.values())

    def is_needed(value: ir.Value) -> bool:
        if value in replacements:
            return any(use.node in added for use in value.uses())
        return (
            value in heirs or value.is_graph_output() or any(use.node not in useless for use in value.uses())
        )

    pending = [value.producer() for value in replacements]
    while pending:
        node = pending.pop()
        if node is not None and node not in useless and not any(map(is_needed, node.outputs)):
            nodes = list(with_bodies([node]))
            useless.update(nodes)
            pending += [value.producer() for each in nodes for value in each.inputs if value is not None]
    return useless


def _remove(nodes: set[ir.Node]) -> None:
    operands = {value for node in nodes for value in node.inputs if value is not None}
    for node in nodes:
        node.resize_inputs(0)
        assert node.graph is not None
        node.graph.remove(node)
    _drop_unread(operands)


def _drop_unread(values: Iterable[ir.Value | None]) -> None:
    """Removes those that are initializers which nothing reads any more."""
    for value in filter(None, values):
        is_needed = value.uses() or value.is_graph_input() or value.is_graph_output()
        if value.is_initializer() and not is_needed:
            assert value.graph is not None and value.name
            del value.graph.initializers[value.name]
