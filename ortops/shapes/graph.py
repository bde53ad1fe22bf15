"""Walks a model: its graphs, the bodies of its control flow and of its functions."""

import re
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import onnx
import sympy
from onnx import TensorProto

from ortops import ops
from ortops.errors import OrtopsError
from ortops.graphs import all_nodes
from ortops.shapes.corrections import CORRECTIONS, Node
from ortops.shapes.protos import read_constant, read_type, write_type
from ortops.shapes.rules import infer_outputs
from ortops.shapes.sizes import Constraints, Size, Tensor, is_negative, is_unknown, symbol, unknown
from ortops.shapes.standard import infer_standard

# A longer formula becomes a new symbol, so that the work per node is bounded.
_LONGEST_FORMULA = 48


def infer_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of `model` with the type and the symbolic shape of every value that can be known.

    Only the model's inputs are trusted: the shapes it declares for other values are replaced.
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
    for function in model.functions:
        del function.value_info[:]
    scope = _Scope(
        _Names(model.graph), {_key(f, f.name): f for f in model.functions}, _opsets(model.opset_import)
    )
    graph = model.graph
    # From IR version 4, an initializer that is also an input is only a default.
    constants = {tensor.name for tensor in graph.initializer} if model.ir_version < 4 else set()
    inputs = {value.name: read_type(value.type) for value in graph.input if value.name not in constants}
    scope.run_graph(graph, {name: scope.names.settle(name, [tensor])[0] for name, tensor in inputs.items()})


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if opset.domain == "ai.onnx" else opset.domain: opset.version for opset in imports}


def _key(callee: onnx.FunctionProto | onnx.NodeProto, name: str) -> tuple[str, str, str]:
    return callee.domain, name, callee.overload


class _Names:
    """Gives each size that has no formula a symbol of its own."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.taken = {dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim}
        self.counts: dict[str, int] = {}
        self.outputs = {value.name: value.type.tensor_type.shape.dim for value in graph.output}

    def settle(self, hint: str, tensors: Sequence[Tensor], names: Sequence[str] = ()) -> list[Tensor]:
        """Names the unknown sizes of one node's outputs, after `hint` or as the model's outputs do."""
        symbols: dict[Size, Size] = {}
        for name, tensor in zip(names, tensors, strict=False):
            for dim, size in zip(self.outputs.get(name, ()), tensor.shape or (), strict=False):
                if size not in symbols and _needs_name(size) and self._is_free(dim.dim_param):
                    symbols[size] = self._take(dim.dim_param)
        for tensor in tensors:
            for size in tensor.shape or ():
                if size not in symbols and _needs_name(size):
                    symbols[size] = self._new(hint)
        return [
            replace(
                tensor,
                shape=tensor.shape and tuple(symbols.get(size, size) for size in tensor.shape),
                values=tensor.values and tuple(unknown() if _needs_name(v, -1) else v for v in tensor.values),
            )
            for tensor in tensors
        ]

    def _is_free(self, name: str) -> bool:
        return name.isidentifier() and name != "None" and name not in self.taken

    def _take(self, name: str) -> Size:
        self.taken.add(name)
        return symbol(name)

    def _new(self, hint: str) -> Size:
        stem = re.sub(r"\W|^(?=\d)", "_", hint, flags=re.ASCII)
        while True:
            self.counts[stem] = count = self.counts.get(stem, -1) + 1
            if self._is_free(name := f"{stem}_{count}"):
                return self._take(name)


def _needs_name(size: Size, signed: int = 0) -> bool:
    if isinstance(size, sympy.Expr):
        return is_unknown(size) or _is_long(size)
    return not signed and is_negative(size)


@lru_cache(maxsize=4096)
def _is_long(size: sympy.Expr) -> bool:
    parts = list(sympy.preorder_traversal(size))
    return len(parts) > _LONGEST_FORMULA or any(part.is_Rational and part.q > 2**32 for part in parts)


def _join(first: Tensor, second: Tensor) -> Tensor:
    """What is known about a value that is one of the two."""
    if first == second:
        return first
    either = first if first.dtype else second
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return either.with_shape(None)
    return either.with_shape(
        a if a == b else unknown() for a, b in zip(first.shape, second.shape, strict=True)
    )


@dataclass(frozen=True)
class _Scope:
    names: _Names
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    opsets: Mapping[str, int]
    tensors: ChainMap[str, Tensor] = field(default_factory=ChainMap)
    constraints: Constraints = field(default_factory=Constraints)
    always_runs: bool = True

    def get(self, name: str) -> Tensor:
        return self.constraints.apply(self.tensors.get(name) or Tensor())

    def run_graph(self, graph: onnx.GraphProto, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """Rewrites the graph's `value_info` and outputs."""
        self.tensors.update({tensor.name: read_constant(tensor) for tensor in graph.initializer})
        self.tensors.update(
            {s.values.name: Tensor(s.values.data_type, tuple(s.dims)) for s in graph.sparse_initializer}
        )
        self.tensors.update(inputs)
        declared = {value.name: value for value in (*graph.value_info, *graph.output)}
        self.run_nodes(graph.node, declared)
        inner = [name for node in graph.node for name in node.output if name and self.tensors[name].dtype]
        outputs = {value.name for value in graph.output}
        del graph.value_info[:]
        for name in inner:
            if name not in outputs:
                value = graph.value_info.add(name=name)
                value.MergeFrom(declared.get(name, value.__class__()))
                write_type(self.tensors[name], value.type)
        for value in graph.output:
            self._write_output(value, self.tensors.get(value.name, Tensor()))
        return [self.get(value.name) for value in graph.output]

    def _write_output(self, value: onnx.ValueInfoProto, tensor: Tensor) -> None:
        if tensor.shape is None and self.always_runs:  # ONNX's checker wants a rank on the model's outputs.
            tensor = tensor.with_shape(read_type(value.type).rank_only().shape)
        if tensor.dtype:
            write_type(tensor, value.type)

    def run_nodes(self, nodes: Iterable[onnx.NodeProto], declared: Mapping[str, onnx.ValueInfoProto]) -> None:
        for node in nodes:
            try:
                outputs = self._infer(node)
            except OrtopsError as error:
                raise OrtopsError(f"node '{node.name or ''.join(node.output[:1])}': {error}") from None
            outputs = self.names.settle(node.op_type, outputs, node.output)
            for index, name in enumerate(node.output):
                tensor = outputs[index] if index < len(outputs) else Tensor()
                if not tensor.dtype and name in declared:  # An operator of some other library.
                    tensor = read_type(declared[name].type).with_shape(tensor.shape)
                self.tensors[name] = tensor
                for axis, size in enumerate(tensor.shape or ()):
                    if not isinstance(size, int):
                        is_positive = node.op_type == "Conv" and axis >= 2
                        self.constraints.least[size] = max(is_positive, self.constraints.least.get(size, 0))

    def _infer(self, node: onnx.NodeProto) -> list[Tensor]:
        if node.domain == ops.DOMAIN:
            inputs = {name: self.get(name) for name in node.input}
            outputs = infer_outputs(ops.parse(node), inputs, self.constraints)
            return [outputs.get(name, Tensor()) for name in node.output]
        if function := self.functions.get(_key(node, node.op_type)):
            return self._call(function, node)
        if (node.domain, node.op_type) == ("com.microsoft.extensions", "DecodeImage"):
            return [Tensor(TensorProto.UINT8, (unknown(), unknown(), 3))]
        given = Node(node, [self.get(name) if name else None for name in node.input], self.constraints)
        if node.domain not in ("", "ai.onnx"):
            return self._other(given)
        match node.op_type:
            case "Constant" if node.attribute:
                return [_constant(node.attribute[0])]
            case "If":
                branches = [self._body(given.attribute(name), []) for name in ("then_branch", "else_branch")]
                return list(map(_join, *branches))
            case "Loop":
                return self._loop(given)
        try:
            outputs = self._other(given)
            correct = CORRECTIONS.get(node.op_type)
            return [correct(given, output) for output in outputs] if correct else outputs
        except OrtopsError:
            if self.always_runs:
                raise
            return []  # Exporters guard such nodes by the very sizes that rule them out.

    def _other(self, node: Node) -> list[Tensor]:
        bodies = [attribute.g for attribute in node.proto.attribute if attribute.HasField("g")]
        if not bodies:
            return infer_standard(node.proto, node.inputs, self.opsets)
        for body in bodies:
            results = self._body(body, [read_type(value.type).rank_only() for value in body.input])
        return [tensor.with_shape(None) for tensor in results] if node.proto.op_type == "Scan" else []

    def _body(self, graph: onnx.GraphProto, inputs: Sequence[Tensor]) -> list[Tensor]:
        named = {}
        for value, tensor in zip(graph.input, inputs, strict=False):
            [named[value.name]] = self.names.settle(value.name, [tensor])
            if not tensor.dtype:
                named[value.name] = read_type(value.type).with_shape(None)
            if named[value.name].dtype:
                write_type(named[value.name], value.type)
        inner = replace(
            self,
            tensors=self.tensors.new_child(),
            constraints=Constraints(self.constraints),
            always_runs=False,
        )
        return inner.run_graph(graph, named)

    def _loop(self, node: Node) -> list[Tensor]:
        body = node.attribute("body")
        # ONNX Runtime makes the counter and the condition in the rank that the body declares.
        counter, condition = ((1,) * len(value.type.tensor_type.shape.dim) for value in body.input[:2])
        goes_on = node.input(1).values if node.inputs[1:] and node.inputs[1] else (True,)
        carried = [node.input(index) for index in range(2, len(node.inputs))]
        while True:
            controls = [Tensor(TensorProto.INT64, counter), Tensor(TensorProto.BOOL, condition, goes_on)]
            verdict, *results = self._body(body, [*controls, *carried])
            widened = [_widen(before, after) for before, after in zip(carried, results, strict=False)]
            if widened == carried and goes_on in (None, verdict.values):
                break
            carried, goes_on = widened, goes_on if goes_on == verdict.values else None
        [trips] = node.input(0).values or [unknown()]
        if goes_on != (True,) or not self.constraints.is_at_least(trips, 0):
            trips = unknown()
        return [*carried, *(self._stacked(trips, result) for result in results[len(carried) :])]

    def _stacked(self, trips: Size, result: Tensor) -> Tensor:
        """After no trip, ONNX Runtime gives 0 for each size that is not a number."""
        if result.shape is None:
            return result
        runs = self.constraints.is_at_least(trips, 1)
        return result.with_shape(
            [trips, *(size if runs or isinstance(size, int) else unknown() for size in result.shape)]
        )

    def _call(self, function: onnx.FunctionProto, node: onnx.NodeProto) -> list[Tensor]:
        arguments = dict(zip(function.input, node.input, strict=False))
        attributes = {each.name: each for each in (*function.attribute_proto, *node.attribute)}
        instance = onnx.ModelProto(graph=onnx.GraphProto(node=function.node))
        absent = {name for name in function.input if not arguments.get(name)}
        for inner in all_nodes(instance):
            inner.input[:] = ["" if name in absent else name for name in inner.input]
            _bind_attributes(inner, attributes)
        scope = replace(
            self,
            functions={key: other for key, other in self.functions.items() if other is not function},
            opsets=_opsets(function.opset_import),
            tensors=ChainMap({formal: self.get(actual) for formal, actual in arguments.items()}),
        )
        scope.run_nodes(instance.graph.node, {})
        return [scope.get(name) for name in function.output]


def _widen(before: Tensor, after: Tensor) -> Tensor:
    """`_join`, but leaving unknown sizes as they are, so that a loop's shapes stop changing."""
    joined = _join(before, after)
    if before.shape is None or joined.shape is None or joined == before:
        return joined
    return joined.with_shape(
        a if is_unknown(a) else b for a, b in zip(before.shape, joined.shape, strict=True)
    )


def _bind_attributes(node: onnx.NodeProto, arguments: Mapping[str, onnx.AttributeProto]) -> None:
    for attribute in [each for each in node.attribute if each.ref_attr_name]:
        name = attribute.name
        if attribute.ref_attr_name in arguments:
            attribute.CopyFrom(arguments[attribute.ref_attr_name])
            attribute.name = name
        else:
            node.attribute.remove(attribute)


def _constant(attribute: onnx.AttributeProto) -> Tensor:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return read_constant(value)
    if isinstance(value, onnx.SparseTensorProto):
        return Tensor(value.values.data_type, tuple(value.dims))
    kind = attribute.name.removeprefix("value_").removesuffix("s")
    dtype = {"int": TensorProto.INT64, "float": TensorProto.FLOAT}.get(kind, TensorProto.STRING)
    is_list = isinstance(value, list)
    return read_constant(
        onnx.helper.make_tensor(
            "", dtype, [len(value)] * is_list if is_list else [], value if is_list else [value]
        )
    )
