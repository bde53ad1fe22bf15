"""How a declared operator looks from PyTorch: its tensors by position, then its attributes by keyword."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING
from typing import Any, NamedTuple

import onnx
import torch

from ortops import ops
from ortops.errors import OrtopsError
from ortops.ops.fields import AttributeSpec, TensorSpec, Types

Declaration = type[ops.Operator]

ONNX_TYPES = {
    getattr(torch, dtype.name): number
    for number in onnx.helper.get_all_tensor_dtypes()
    if hasattr(torch, (dtype := onnx.helper.tensor_dtype_to_np_dtype(number)).name)
}
TORCH_TYPES = {number: dtype for dtype, number in ONNX_TYPES.items()}


def gradient_of(declaration: Declaration) -> Declaration | None:
    return ops.OPERATORS.get(f"{declaration.__name__}Grad")


def is_gradient(declaration: Declaration) -> bool:
    return declaration.__name__.endswith("Grad")


def output_specs(declaration: Declaration, inputs: Iterable[str] = ()) -> list[TensorSpec]:
    """What a call with these inputs returns: nothing that only costs time in training."""
    if is_gradient(declaration):
        return [spec for spec in declaration.output_specs if not spec.optional or spec.name[1:] in inputs]
    if gradient := gradient_of(declaration):
        needed = {spec.name for spec in gradient.input_specs if not spec.optional}
        return [spec for spec in declaration.output_specs if not spec.optional or spec.name in needed]
    return list(declaration.output_specs)


def as_returned(declaration: Declaration, outputs: Sequence[Any]) -> Any:
    """Outputs in the form that the schema promises."""
    if is_gradient(declaration):
        return list(outputs)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def schema(declaration: Declaration) -> str:
    parameters: list[str] = []
    may_be_left_out = True
    for spec in reversed(declaration.input_specs):
        may_be_left_out &= spec.optional
        kind = "Tensor[]" if spec.variadic else "Tensor?" if spec.optional else "Tensor"
        parameters.insert(0, f"{kind} {spec.name}{'=None' * may_be_left_out}")
    parameters += ["*", *map(_attribute_parameter, declaration.attribute_specs)]
    returns = ", ".join(f"Tensor {spec.name}" for spec in output_specs(declaration))
    return f"({', '.join(parameters)}) -> ({'Tensor[]' if is_gradient(declaration) else returns})"


def _attribute_parameter(spec: AttributeSpec) -> str:
    brackets = f"[{spec.length or ''}]" * spec.is_list
    parameter = f"{spec.element.__name__}{brackets}{'?' * (spec.default is None)} {spec.name}"
    if spec.default is MISSING:
        return parameter
    return f"{parameter}={list(spec.default) if isinstance(spec.default, tuple) else spec.default!r}"


def name_inputs(declaration: Declaration, inputs: Sequence[Any]) -> dict[str, Any]:
    """The tensors that are present, under their declared names; a list's are `x.0`, `x.1` and so on."""
    named: dict[str, Any] = {}
    for spec, value in zip(declaration.input_specs, inputs, strict=False):
        if spec.variadic:
            named |= {f"{spec.name}.{index}": item for index, item in enumerate(value)}
        elif value is not None:
            named[spec.name] = value
    return named


def build(declaration: Declaration, inputs: Sequence[str], attributes: Mapping[str, Any]) -> ops.Operator:
    """The checked operator for a call, given the names from `name_inputs`."""
    tensors: dict[str, Any] = {spec.name: spec.name for spec in output_specs(declaration, inputs)}
    for spec in declaration.input_specs:
        if names := [name for name in inputs if name.partition(".")[0] == spec.name]:
            tensors[spec.name] = names if spec.variadic else spec.name
    return declaration(**tensors, **attributes)


def check_types(declaration: Declaration, inputs: Mapping[str, torch.dtype]) -> dict[Types, torch.dtype]:
    """What each type variable stands for in a call."""
    specs = {spec.name: spec for spec in declaration.input_specs}
    bound: dict[Types, torch.dtype] = {}
    for name, dtype in inputs.items():
        types = specs[name.partition(".")[0]].types
        allowed = [bound[types]] if types in bound else [TORCH_TYPES[number] for number in types.members]
        if dtype not in allowed:
            expected = " or ".join(map(str, allowed))
            raise OrtopsError(f"{declaration.__name__}: {name}: expected {expected}, got {dtype}")
        bound[types] = dtype
    return bound


class Call(NamedTuple):
    """All of a call but its tensors' shapes and data, in a form that can be a cache's key."""

    operator: str
    inputs: tuple[tuple[str, torch.dtype], ...]
    attributes: tuple[tuple[str, Any], ...]

    @property
    def declaration(self) -> Declaration:
        return ops.OPERATORS[self.operator]

    def node(self) -> onnx.NodeProto:
        check_types(self.declaration, dict(self.inputs))
        [node] = build(self.declaration, list(dict(self.inputs)), dict(self.attributes)).nodes()
        return node
