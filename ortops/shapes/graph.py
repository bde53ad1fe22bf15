"""Walks a model: its graphs, the bodies of its control flow and of its functions."""

from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx
from onnx import TensorProto

from ortops import ops
from ortops.errors import OrtopsError
from ortops.graph.nesting import check_nesting
from ortops.graph.protos import all_nodes, sort_nodes, subgraphs
from ortops.shapes.control_flow import CONTROL_FLOW
from ortops.shapes.corrections import CORRECTIONS
from ortops.shapes.equivalents import infer_equivalent
from ortops.shapes.naming import Names
from ortops.shapes.node import Node
from ortops.shapes.protos import read_constant, read_constant_node, read_type, write_type
from ortops.shapes.reshape_guard import guard_reshapes
from ortops.shapes.rules import infer_outputs
from ortops.shapes.sequences import SEQUENCES
from ortops.shapes.sizes import Constraints, Tensor, is_unknown, unknown
from ortops.shapes.standard import infer_standard, objection_of_onnx

_KNOWN_DOMAINS = ("", "ai.onnx", ops.DOMAIN)


def infer_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of `model` with the type and the symbolic shape of every value that can be known.

    The shapes that it declares for values other than inputs are replaced. They are kept only where an
    operator of another library hides them.
    Raises OrtopsError for a node that no input could satisfy.
    """
    if not isinstance(model, onnx.ModelProto):
        raise OrtopsError(f"expected an onnx.ModelProto, got {type(model).__name__}")
    result = onnx.ModelProto()
    result.CopyFrom(model)
    write_shapes(result)
    return result


def write_shapes(model: onnx.ModelProto) -> None:
    """`infer_shapes` in place."""
    check_nesting(model)
    sort_nodes(model)
    for function in model.functions:
        del function.value_info[:]
    graph = model.graph
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    scope = _Scope(Names(graph), functions, _opsets(model.opset_import))
    # From IR version 4, an initializer that is also an input is only a default.
    constants = {tensor.name for tensor in graph.initializer} if model.ir_version < 4 else set()
    inputs = {value.name: read_type(value.type) for value in graph.input if value.name not in constants}
    scope.run_graph(graph, {name: scope.names.settle(name, [tensor])[0] for name, tensor in inputs.items()})
    guard_reshapes(model)


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if opset.domain == "ai.onnx" else opset.domain: opset.version for opset in imports}


@dataclass(frozen=True)
class _Scope:
    names: Names
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    opsets: Mapping[str, int]
    tensors: ChainMap[str, Tensor] = field(default_factory=ChainMap)
    constraints: Constraints = field(default_factory=Constraints)
    always_runs: bool = True
    hidden: set[str] = field(default_factory=set)
    """The values that follow from an operator without a rule."""
    visits: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """How often each node of control flow was seen, by its outputs."""

    def get(self, name: str) -> Tensor:
        return self.constraints.apply(self.tensors.get(name) or Tensor())

    def run_graph(self, graph: onnx.GraphProto, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """Rewrites the graph's `value_info` and outputs."""
        self.tensors.update({tensor.name: read_constant(tensor) for tensor in graph.initializer})
        for sparse in graph.sparse_initializer:
            self.tensors[sparse.values.name] = Tensor(sparse.values.data_type, tuple(sparse.dims))
        self.tensors.update(inputs)
        declared = {value.name: value for value in (*graph.value_info, *graph.output)}
        self._run_nodes(graph.node, declared)
        self._write(graph, declared)
        return [self.get(value.name) for value in graph.output]

    def _write(self, graph: onnx.GraphProto, declared: Mapping[str, onnx.ValueInfoProto]) -> None:
        renaming = Constraints()
        if self.always_runs:
            renaming.replacements.update(self.names.adopt(graph.output, self.tensors))
        outputs = {value.name for value in graph.output}
        del graph.value_info[:]
        for name in (name for node in graph.node for name in node.output):
            if name and name not in outputs and self.tensors[name].dtype:
                graph.value_info.append(declared.get(name) or onnx.ValueInfoProto(name=name))
        for value in (*graph.value_info, *graph.output):
            tensor = renaming.apply(self.tensors.get(value.name, Tensor()))
            if tensor.shape is None and self.always_runs and value.name in outputs:
                # The checker wants a rank.
                tensor = tensor.with_shape(read_type(value.type).rank_only().shape)
            _update_type(tensor, value.type)

    def _run_nodes(
        self, nodes: Iterable[onnx.NodeProto], declared: Mapping[str, onnx.ValueInfoProto]
    ) -> None:
        for node in nodes:
            try:
                outputs = self._infer(node)
            except OrtopsError as error:
                raise OrtopsError(f"node '{node.name or ''.join(node.output[:1])}': {error}") from None
            outputs = [*outputs, *[Tensor()] * (len(node.output) - len(outputs))]
            has_no_rule = node.domain not in _KNOWN_DOMAINS and outputs and outputs[0].shape is None
            if has_no_rule or (self.hidden and not self.hidden.isdisjoint([*node.input, *node.output])):
                self.hidden.update(filter(None, node.output))
                outputs = list(map(self._completed, outputs, map(declared.get, node.output)))
            for name, tensor in zip(node.output, self.names.settle(node.op_type, outputs), strict=False):
                if not tensor.dtype and name in declared:
                    tensor = read_type(declared[name].type).with_shape(tensor.shape)
                self.tensors[name] = tensor
                for axis, size in enumerate(tensor.shape or ()):
                    self.constraints.note_size(size, positive=node.op_type == "Conv" and axis >= 2)

    def _completed(self, tensor: Tensor, declared: onnx.ValueInfoProto | None) -> Tensor:
        """Takes from the model's declaration what inference has left open."""
        stated = read_type(declared.type) if declared else Tensor()
        if stated.shape is None or tensor.containers:
            return tensor
        if tensor.shape is None:
            return tensor.with_shape(map(self.names.keep, stated.shape))
        if len(tensor.shape) != len(stated.shape):
            return tensor
        pairs = zip(tensor.shape, stated.shape, strict=True)
        return replace(tensor, shape=tuple(self.names.keep(b) if is_unknown(a) else a for a, b in pairs))

    def _infer(self, node: onnx.NodeProto) -> list[Tensor]:
        if node.domain == ops.DOMAIN:
            inputs = {name: self.get(name) for name in node.input}
            outputs = infer_outputs(ops.parse(node), inputs, self.constraints)
            return [outputs.get(name, Tensor()) for name in node.output]
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            return self._call(function, node)
        if (node.domain, node.op_type) == ("com.microsoft.extensions", "DecodeImage"):
            return [Tensor(TensorProto.UINT8, (unknown(), unknown(), 3))]
        given = Node(node, [self.get(name) if name else None for name in node.input], self.constraints)
        try:
            if node.domain in ("", "ai.onnx"):
                return self._standard(given)
            return infer_equivalent(given) or self._uncorrected(given)
        except OrtopsError:
            raise
        except Exception as error:
            # Rules take a valid node for granted. If ONNX finds no fault with this one, the fault is ours.
            if objection := objection_of_onnx(node, given.inputs, self.opsets):
                message = f"{node.op_type}: the node does not fit its specification: {objection}"
                raise OrtopsError(message) from error
            error.add_note(f"This is a fault in ortops's shape rule for {node.op_type}.")
            raise

    def _standard(self, node: Node) -> list[Tensor]:
        op_type = node.proto.op_type
        if op_type == "Constant":
            return [read_constant_node(node.proto)]
        if op_type in SEQUENCES:
            return [SEQUENCES[op_type](node)]
        if op_type in CONTROL_FLOW and (op_type != "Scan" or self.opsets[""] >= 9):
            key = tuple(node.proto.output)
            self.visits[key] += not self.always_runs
            return CONTROL_FLOW[op_type](node, self._body, 0 if self.always_runs else self.visits[key])
        try:
            outputs = self._uncorrected(node)
            correct = CORRECTIONS.get(op_type)
            return [correct(node, each) for each in outputs] if correct else outputs
        except (OrtopsError, IndexError):
            if self.always_runs:
                raise
            return []  # Exporters guard such nodes by the very sizes that rule them out.

    def _uncorrected(self, node: Node) -> list[Tensor]:
        bodies = subgraphs(node.proto)
        for body in bodies:
            self._body(body, [read_type(value.type).rank_only() for value in body.input])
        return [] if bodies else infer_standard(node.proto, node.inputs, self.opsets)

    def _body(self, graph: onnx.GraphProto, inputs: Sequence[Tensor]) -> list[Tensor]:
        named = {}
        for value, tensor in zip(graph.input, inputs, strict=True):
            stated = read_type(value.type)
            known = tensor if _is_same_kind(tensor, stated) else stated.with_shape(None)
            [named[value.name]] = self.names.settle(value.name, [known])
            _update_type(named[value.name], value.type)
        constraints = Constraints(self.constraints)
        inner = replace(self, tensors=self.tensors.new_child(), constraints=constraints, always_runs=False)
        return inner.run_graph(graph, named)

    def _call(self, function: onnx.FunctionProto, node: onnx.NodeProto) -> list[Tensor]:
        arguments = dict(zip(function.input, node.input, strict=False))
        attributes = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
        absent = {name for name in function.input if not arguments.get(name)}
        instance = onnx.ModelProto(graph=onnx.GraphProto(node=function.node))
        for inner in all_nodes(instance):
            inner.input[:] = ["" if name in absent else name for name in inner.input]
            _bind_attributes(inner, attributes)
        scope = replace(
            self,
            functions={key: other for key, other in self.functions.items() if other is not function},
            opsets=_opsets(function.opset_import),
            hidden=set(),
            tensors=ChainMap({formal: self.get(actual) for formal, actual in arguments.items()}),
        )
        scope._run_nodes(instance.graph.node, {})
        if scope.hidden:
            self.hidden.update(filter(None, node.output))
        return [scope.get(name) for name in function.output]


def _is_same_kind(tensor: Tensor, stated: Tensor) -> bool:
    """ONNX Runtime lets a value stand for an optional one, and the reverse, but holds each to its type."""
    return bool(tensor.dtype) and (not stated.dtype or stated.containers == tensor.containers)


def _update_type(tensor: Tensor, proto: onnx.TypeProto) -> None:
    if _is_same_kind(tensor, read_type(proto)):
        write_type(tensor, proto)


def _bind_attributes(node: onnx.NodeProto, arguments: Mapping[str, onnx.AttributeProto]) -> None:
    for attribute in [each for each in node.attribute if each.ref_attr_name]:
        name = attribute.name
        if attribute.ref_attr_name in arguments:
            attribute.CopyFrom(arguments[attribute.ref_attr_name])
            attribute.name = name
        else:
            node.attribute.remove(attribute)
