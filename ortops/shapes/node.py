"""A standard node as its rule sees it."""

from dataclasses import dataclass
from typing import Any

import onnx

from ortops.shapes.sizes import Constraints, Tensor


@dataclass(frozen=True)
class Node:
    proto: onnx.NodeProto
    inputs: list[Tensor | None]
    constraints: Constraints

    def has_input(self, index: int) -> bool:
        return any(self.inputs[index : index + 1])

    def input(self, index: int) -> Tensor:
        return next(filter(None, self.inputs[index : index + 1]), Tensor())

    def attribute(self, name: str, default: Any = None) -> Any:
        given = (onnx.helper.get_attribute_value(each) for each in self.proto.attribute if each.name == name)
        return next(given, default)

    def integers(self, index: int, name: str, default: Any = None) -> Any:
        """An operand that newer opsets take as an input and older ones as an attribute. None if unknown."""
        return self.input(index).elements() if self.has_input(index) else self.attribute(name, default)
