"""Our declarations as ONNX schemas, for ONNX's checker and shape inference and the tools built on them."""

import dataclasses
import inspect
import uuid
from collections import defaultdict
from functools import partial
from typing import Any

import onnx
from onnx.defs import OpSchema

from ortops import ops
from ortops.errors import OrtopsError
from ortops.ops.fields import AttributeSpec, TensorSpec
from ortops.shapes.protos import read_constant, read_type, write_type
from ortops.shapes.rules import infer_outputs
from ortops.shapes.sizes import Size, Tensor, is_unknown, symbol


def register_schemas() -> None:
    """Teaches this process's `onnx` package our operators. Calling it again does nothing."""
    for name, operator in ops.OPERATORS.items():
        if not onnx.defs.has(name, ops.DOMAIN):
            onnx.defs.register_schema(_schema(operator))


def _schema(operator: type[ops.Operator]) -> OpSchema:
    constraints = [(each.name, list(map(_type_string, each.members)), "") for each in operator.type_variables]
    schema = OpSchema(
        operator.__name__,
        ops.DOMAIN,
        operator.since_version,
        inspect.getdoc(operator) or "",
        inputs=list(map(_parameter, operator.input_specs)),
        outputs=list(map(_parameter, operator.output_specs)),
        type_constraints=constraints,
        attributes=list(map(_attribute, operator.attribute_specs)),
    )
    schema.set_type_and_shape_inference_function(partial(_infer, operator))
    return schema


def _type_string(dtype: int) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(dtype).lower()})"


def _parameter(spec: TensorSpec) -> OpSchema.FormalParameter:
    options = OpSchema.FormalParameterOption
    option = options.Variadic if spec.variadic else options.Optional if spec.optional else options.Single
    return OpSchema.FormalParameter(spec.name, spec.types.name, spec.doc, param_option=option)


def _attribute(spec: AttributeSpec) -> OpSchema.Attribute:
    if spec.default is None or spec.default is dataclasses.MISSING:
        kind = getattr(OpSchema.AttrType, onnx.AttributeProto.AttributeType.Name(spec.onnx_type))
        return OpSchema.Attribute(spec.name, kind, spec.doc, required=spec.default is not None)
    return OpSchema.Attribute(spec.name, spec.to_proto(spec.default), spec.doc)


def _infer(operator: type[ops.Operator], context: Any) -> None:
    inputs = [str(i) if context.has_input(i) else "" for i in range(context.get_num_inputs())]
    node = onnx.NodeProto(input=inputs, output=[f"out{i}" for i in range(context.get_num_outputs())])
    node.attribute.extend(
        filter(None, (context.get_attribute(spec.name) for spec in operator.attribute_specs))
    )
    try:
        outputs = infer_outputs(operator.from_node(node), {i: _input(context, int(i)) for i in inputs if i})
    except OrtopsError as error:
        raise onnx.shape_inference.InferenceError(str(error)) from None
    # ONNX Runtime's symbolic_shape_infer discards a whole shape for one unnamed size. The names are
    # random because the rest of the graph, whose names they must avoid, cannot be seen from here.
    names: dict[Size, Size] = defaultdict(lambda: symbol(f"{operator.__name__}_{uuid.uuid4().hex[:12]}"))
    for index, tensor in enumerate(outputs.values()):
        if tensor.dtype:
            shape = tensor.shape and (names[size] if is_unknown(size) else size for size in tensor.shape)
            proto = onnx.TypeProto()
            write_type(tensor.with_shape(shape), proto)
            context.set_output_type(index, proto)


def _input(context: Any, index: int) -> Tensor:
    constant = context.get_input_data(index)
    return read_constant(constant) if constant else read_type(context.get_input_type(index))
