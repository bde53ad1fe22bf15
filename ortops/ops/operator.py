"""The base of every operator declaration. An instance is one node: tensor names and checked attributes."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal, Self, dataclass_transform

import onnx
from onnx import helper

from ortops.errors import OrtopsError
from ortops.ops.fields import AttributeSpec, Input, Output, Require, TensorSpec, Types, attribute, spec_of
from ortops.ops.suppression import NON_MAX_SUPPRESSION, Suppression

DOMAIN = "ai.ortops"
VERSION = 2  # the newest; a model imports the lowest that has all its operators

Device = Literal["cpu", "cuda"]

OPERATORS: dict[str, type["Operator"]] = {}


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(Input, Output, attribute))
class Operator:
    """Subclasses declare operators. Those named with an underscore only hold fields to be shared."""

    input_specs: ClassVar[tuple[TensorSpec, ...]]
    output_specs: ClassVar[tuple[TensorSpec, ...]]
    attribute_specs: ClassVar[tuple[AttributeSpec, ...]]
    type_variables: ClassVar[tuple[Types, ...]]
    conditions: ClassVar[list[Require]] = []
    # True where patterns cannot describe the shapes; the C++ side is `ApplyShapeRule` in the family's folder.
    has_shape_rule: ClassVar[bool] = False
    # The build demands a kernel for each of these, and offers ONNX Runtime no other.
    devices: ClassVar[tuple[Device, ...]] = ("cpu", "cuda")
    # The version of the domain that brought the operator.
    since_version: ClassVar[int] = 1
    # True where the CPU kernel has a `Prepare`, which sees the constant inputs when the session is made.
    prepares: ClassVar[bool] = False
    suppression: ClassVar[Suppression | None] = None

    def __init_subclass__(cls) -> None:
        declared: Any = dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        specs = [spec_of(field) for field in dataclasses.fields(declared)]
        tensors = [spec for spec in specs if isinstance(spec, TensorSpec)]
        cls.input_specs = tuple(spec for spec in tensors if not spec.is_output)
        cls.output_specs = tuple(spec for spec in tensors if spec.is_output)
        cls.attribute_specs = tuple(spec for spec in specs if isinstance(spec, AttributeSpec))
        cls.type_variables = tuple(
            dict.fromkeys(spec.types for spec in (*cls.input_specs, *cls.output_specs))
        )
        if cls.suppression:
            inputs = tuple(spec.name for spec in cls.input_specs)
            cls.suppression = dataclasses.replace(cls.suppression, inputs=inputs)
        if not cls.__name__.startswith("_"):
            OPERATORS[cls.__name__] = cls

    def __post_init__(self) -> None:
        for spec in self.attribute_specs:
            value = getattr(self, spec.name)
            if not (value is spec.default or self._allows(spec, value)):
                raise self._error(spec.name, spec.expectation, repr(value))

    def _allows(self, spec: AttributeSpec, value: Any) -> bool:
        return spec.allows(value)

    @classmethod
    def _error(cls, subject: str, expected: str, got: str) -> OrtopsError:
        return OrtopsError(f"{cls.__name__}: {subject}: expected {expected}, got {got}")

    @classmethod
    def family(cls) -> str:
        """The name of its module here, of its reference and of its folder of kernels."""
        return cls.__module__.rpartition(".")[2]

    def nodes(self, name: str | None = None) -> list[onnx.NodeProto]:
        """The node, after any standard nodes that compute its inputs."""
        node = helper.make_node(
            type(self).__name__,
            self._names(self.input_specs),
            self._names(self.output_specs),
            name=name,
            domain=DOMAIN,
        )
        for spec in self.attribute_specs:
            value = getattr(self, spec.name)
            if value is not None:
                node.attribute.append(spec.to_proto(value))
        return [node]

    def _names(self, specs: Sequence[TensorSpec]) -> list[str]:
        names: list[str] = []
        for spec in specs:
            value = getattr(self, spec.name)
            names += value if spec.variadic else [value or ""]
        while not names[-1]:
            names.pop()
        return names

    @classmethod
    def from_node(cls, node: onnx.NodeProto) -> Self:
        """Reads a node, refusing attributes and tensors that the declaration does not allow."""
        specs = {spec.name: spec for spec in cls.attribute_specs}
        values = cls._bind("inputs", cls.input_specs, node.input)
        values |= cls._bind("outputs", cls.output_specs, node.output)
        for given in node.attribute:
            if given.name not in specs:
                raise cls._error("attributes", "some of " + ", ".join(specs), f"'{given.name}'")
            spec = specs[given.name]
            if given.type != spec.onnx_type:
                got = f"an attribute of type {onnx.AttributeProto.AttributeType.Name(given.type)}"
                raise cls._error(spec.name, spec.expectation, got)
            value = helper.get_attribute_value(given)
            values[spec.name] = value.decode(errors="replace") if spec.choices else value
        for spec in cls.attribute_specs:
            if spec.default is dataclasses.MISSING and spec.name not in values:
                raise cls._error(spec.name, spec.expectation, "nothing")
        return cls(**values)

    @classmethod
    def _bind(cls, role: str, specs: Sequence[TensorSpec], names: Sequence[str]) -> dict[str, Any]:
        if len(names) > len(specs) and not specs[-1].variadic:
            raise cls._error(role, f"at most {len(specs)}", str(len(names)))
        bound: dict[str, Any] = {}
        for position, spec in enumerate(specs):
            given = names[position:] if spec.variadic else "".join(names[position : position + 1])
            if not given and not spec.optional:
                raise cls._error(spec.name, "a tensor", "nothing")
            bound[spec.name] = given or None
        return bound


def parse(node: onnx.NodeProto) -> Operator:
    """Reads any node of our domain."""
    if node.op_type not in OPERATORS:
        raise OrtopsError(f"{DOMAIN} has no operator {node.op_type}; the model may need a newer ortops")
    return OPERATORS[node.op_type].from_node(node)


def version_for(op_types: Iterable[str]) -> int:
    """The lowest version of our domain that has these operators. Other names are ignored."""
    return max((OPERATORS[name].since_version for name in op_types if name in OPERATORS), default=1)


def suppression_of(domain: str, op_type: str) -> Suppression | None:
    """Describes an operator that suppresses boxes: one of ours, or ONNX's `NonMaxSuppression`."""
    if domain in ("", "ai.onnx") and op_type == "NonMaxSuppression":
        return NON_MAX_SUPPRESSION
    return OPERATORS[op_type].suppression if domain == DOMAIN and op_type in OPERATORS else None
