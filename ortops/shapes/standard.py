"""Standard operators, one node at a time: through onnx-shape-inference, or ONNX where that has no rule.

Both see each symbolic size as a placeholder. That keeps their arithmetic on long formulas from costing
anything, and lets all nodes of one form share one answer.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnx_shape_inference as library
import sympy

from ortops.errors import OrtopsError
from ortops.shapes.protos import INTEGERS, read_type, write_type
from ortops.shapes.sizes import MAX_VALUES, Size, Tensor, plain, symbol, unknown

Inputs = Sequence[Tensor | None]

# The library's rules for these can give wrong shapes.
_LEFT_TO_ONNX = {"CausalConvWithState", "MelWeightMatrix", "Range", "Slice", "Unique"}


def infer_standard(node: onnx.NodeProto, inputs: Inputs, opsets: Mapping[str, int]) -> list[Tensor]:
    placeholders: dict[Size, Size] = {}

    def hide(size: Size) -> Size:
        return placeholders.setdefault(size, _placeholder(len(placeholders)))

    hidden = tuple(tensor and _map_symbolic(tensor, hide) for tensor in inputs)
    domain = "" if node.domain == "ai.onnx" else node.domain
    form = onnx.NodeProto(op_type=node.op_type, domain=domain, attribute=node.attribute)
    form.input.extend(f"in{index}" if name else "" for index, name in enumerate(node.input))
    form.output.extend(f"out{index}" if name else "" for index, name in enumerate(node.output))
    outputs = _infer_form(form.SerializeToString(), hidden, tuple(opsets.items()))
    meanings = defaultdict(unknown, {placeholder: size for size, placeholder in placeholders.items()})

    def reveal(size: Any) -> Size:
        if size.is_Symbol:
            return meanings[size]
        return _substitute(size, tuple((name, meanings[name]) for name in size.free_symbols))

    return [_map_symbolic(tensor, reveal) for tensor in outputs]


@lru_cache(maxsize=256)
def _placeholder(index: int) -> Size:
    return symbol(f"size{index}")


def _map_symbolic(tensor: Tensor, change: Callable[[Size], Size]) -> Tensor:
    def each(items: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
        return items and tuple(change(item) if isinstance(item, sympy.Expr) else item for item in items)

    return Tensor(tensor.dtype, each(tensor.shape), each(tensor.values), tensor.containers)


@lru_cache(maxsize=4096)
def _substitute(formula: sympy.Expr, meanings: tuple[tuple[Size, Size], ...]) -> Size:
    return plain(formula.xreplace(dict(meanings)).replace(sympy.floor, _flat_floor))


def _flat_floor(quotient: sympy.Expr) -> sympy.Expr:
    """floor((floor(a) + b) / n) is floor((a + b) / n), so a chain of strides stays one short formula."""
    numerator, denominator = quotient.as_numer_denom()
    inner = [term for term in sympy.Add.make_args(numerator) if isinstance(term, sympy.floor)]
    if len(inner) == 1 and denominator.is_Integer and (numerator - inner[0]).is_integer:
        quotient = (numerator - inner[0] + inner[0].args[0]) / denominator
    return sympy.floor(quotient)


@lru_cache(maxsize=4096)
def _infer_form(form: bytes, inputs: Inputs, opsets: tuple[tuple[str, int], ...]) -> list[Tensor]:
    node, versions = onnx.NodeProto.FromString(form), dict(opsets)
    version = versions.get(node.domain, 1)
    library.registry.collect()
    rule = library.registry.get(node.domain, node.op_type, version)
    objection = None
    if rule and node.op_type not in _LEFT_TO_ONNX:
        try:
            return _ask_library(rule, node, inputs, versions)
        except library.ShapeInferenceError as error:
            objection = error.message  # ONNX may know a newer version of the operator that allows it.
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            pass  # A form that the rule does not foresee.
    try:
        return _ask_onnx(onnx.defs.get_schema(node.op_type, version, node.domain), node, inputs, versions)
    except (
        onnx.defs.SchemaError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        ValueError,
    ):
        if objection:
            raise OrtopsError(f"{node.op_type}: {objection}") from None
        return [Tensor()] * len(node.output)


def objection_of_onnx(node: onnx.NodeProto, inputs: Inputs, opsets: Mapping[str, int]) -> str | None:
    """What ONNX's own schema and inference find wrong with a node, if anything."""
    domain = "" if node.domain == "ai.onnx" else node.domain
    if domain not in opsets:
        return f"the model does not import its domain '{domain}'"
    if not onnx.defs.has(node.op_type, opsets[domain], domain):
        return None if domain else f"opset {opsets[domain]} has no such operator"
    try:
        _ask_onnx(onnx.defs.get_schema(node.op_type, opsets[domain], domain), node, inputs, opsets)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error).partition("\n")[0]
    return None


def _ask_library(
    rule: Callable[..., None], node: onnx.NodeProto, inputs: Inputs, opsets: Mapping[str, int]
) -> list[Tensor]:
    context = library.ShapeInferenceContext(opsets)
    values = [_to_value(tensor, context) if tensor else None for tensor in inputs]
    attributes = [ir.serde.deserialize_attribute(attribute) for attribute in node.attribute]
    ir_node = ir.Node(node.domain, node.op_type, values, attributes, num_outputs=len(node.output))
    rule(context, ir_node)
    return [_from_value(value, context) for value in ir_node.outputs]


def _to_value(tensor: Tensor, context: library.ShapeInferenceContext) -> ir.Value:
    proto = _type_proto(tensor)
    value = ir.Value(
        type=ir.serde.deserialize_type_proto_for_type(proto) if tensor.dtype else None,
        shape=ir.serde.deserialize_type_proto_for_shape(proto),
    )
    if (array := _constant(tensor)) is not None:
        value.const_value = ir.tensor(array)
    elif tensor.values:
        context.set_symbolic_value(
            value, [item if isinstance(item, int) else ir.SymbolicDim(str(item)) for item in tensor.values]
        )
    return value


def _from_value(value: ir.Value, context: library.ShapeInferenceContext) -> Tensor:
    proto = onnx.TypeProto()
    if value.type is not None:
        ir.serde.serialize_type_into(proto, value.type)
    tensor = read_type(proto)
    if value.shape is None or tensor.containers:
        return tensor
    shape = _parse_sizes(value.shape)
    # The library also carries values into floats and matrices, where its integer arithmetic is wrong.
    values = context.get_symbolic_value(value) if tensor.dtype in INTEGERS and len(shape) <= 1 else None
    if values is None or len(values) != math.prod(shape) or len(values) > MAX_VALUES:
        return replace(tensor, shape=shape)
    return replace(tensor, shape=shape, values=_parse_sizes(values))


def _parse_sizes(sizes: Iterable[int | ir.SymbolicDim]) -> tuple[Size, ...]:
    return tuple(size if isinstance(size, int) else _parse(str(size)) for size in sizes)


@lru_cache(maxsize=4096)
def _parse(formula: str) -> Size:
    """Reads what the library made of our placeholders: no text of the model gets here."""
    parsed = sympy.Symbol(formula) if formula.isidentifier() else sympy.sympify(formula)
    parsed = parsed.xreplace({name: symbol(name.name) for name in parsed.free_symbols})
    return plain(parsed.replace(sympy.ceiling, _ceiling_as_floor))


def _ceiling_as_floor(quotient: sympy.Expr) -> sympy.Expr:
    """One spelling, so that equal sizes look equal."""
    numerator, denominator = quotient.as_numer_denom()
    return (numerator + denominator - 1) // denominator


def _ask_onnx(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, inputs: Inputs, opsets: Mapping[str, int]
) -> list[Tensor]:
    given = {name: tensor for name, tensor in zip(node.input, inputs, strict=True) if tensor}
    types = {name: _type_proto(tensor) for name, tensor in given.items()}
    arrays = {name: _constant(tensor) for name, tensor in given.items()}
    data = {name: onnx.numpy_helper.from_array(array) for name, array in arrays.items() if array is not None}
    imports = [onnx.helper.make_opsetid(*opset) for opset in opsets.items()]
    found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    return [read_type(found[name]) if name in found else Tensor() for name in node.output]


def _type_proto(tensor: Tensor) -> onnx.TypeProto:
    proto = onnx.TypeProto()
    write_type(tensor, proto)
    return proto


def _constant(tensor: Tensor) -> np.ndarray | None:
    if tensor.values is None or any(isinstance(item, sympy.Expr) for item in tensor.values):
        return None
    array = np.array(tensor.values, onnx.helper.tensor_dtype_to_np_dtype(tensor.dtype))
    return array if tensor.shape else array.reshape(())
