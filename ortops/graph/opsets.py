"""Spelling a standard node for another opset, with the same results, or refusing to.

Most differences can be read from ONNX's schemas: an attribute became an input, or came with a default that
keeps the old meaning. `changes.py` has the others.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from ortops.errors import Unsupported
from ortops.graph.values import Size, Value

if TYPE_CHECKING:
    from ortops.graph.nodes import NodeBuilder

SPELLING = 19
"""The opset in which the callers of a builder spell their nodes."""

_ATTRIBUTE_OF_INPUT = {"K": "k", "constant_value": "value"}


class NeedsOpset(Unsupported):
    """Raised for a node that only a later opset can express."""

    def __init__(self, what: str, opset: int) -> None:
        super().__init__(f"{what} needs opset {opset}")
        self.opset = opset


@dataclass
class Call:
    """A standard node that is not yet in a graph."""

    op_type: str
    inputs: list[Value | None]
    attributes: dict[str, Any]
    results: int = 1
    shape: Sequence[Size] | None = None

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def set_input(self, index: int, value: Value | None) -> None:
        self.inputs += [None] * (index + 1 - len(self.inputs))
        self.inputs[index] = value

    @property
    def x(self) -> Value:
        assert self.inputs[0] is not None
        return self.inputs[0]


@dataclass(frozen=True)
class Signature:
    inputs: tuple[str, ...]
    defaults: dict[str, Any]
    """Every attribute. One without a default has None."""


@cache
def signature(op_type: str, opset: int) -> Signature | None:
    if not onnx.defs.has(op_type, opset):
        return None
    schema = onnx.defs.get_schema(op_type, opset)
    defaults = {name: plain(attribute.default_value) for name, attribute in schema.attributes.items()}
    return None if schema.deprecated else Signature(tuple(each.name for each in schema.inputs), defaults)


def plain(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def respelled(g: NodeBuilder, call: Call, source: int) -> list[Value]:
    """Adds a node that is spelled for the opset `source` to a builder for any other."""
    from ortops.graph.changes import changes_between

    for change in changes_between(call.op_type, source, g.opset):
        if (results := change(g, call)) is not None:
            return results
    old, new = signature(call.op_type, source), signature(call.op_type, g.opset)
    if new is None:
        raise _lack(call.op_type, g.opset, call.op_type, lambda each: True)
    if old is not None and old != new:
        _move_inputs(g, call, old, new)
        _move_attributes(g, call, old, new)
    return g.add(call)


def _move_inputs(g: NodeBuilder, call: Call, old: Signature, new: Signature) -> None:
    """Makes attributes of the inputs that the older opset lacks."""
    for index in range(len(new.inputs), min(len(old.inputs), len(call.inputs))):
        value, formal = call.inputs[index], old.inputs[index]
        name, call.inputs[index] = _ATTRIBUTE_OF_INPUT.get(formal, formal), None
        if value is None or value.count == 0:
            continue
        if name not in new.defaults or value.constant is None:
            what = f"{call.op_type} with the input {formal}"
            raise _lack(call.op_type, g.opset, what, lambda each, index=index: index < len(each.inputs))
        kind: Any = onnx.defs.get_schema(call.op_type, g.opset).attributes[name].type
        is_list = kind.name.endswith("S")
        call.attributes[name] = value.constant.ravel().tolist() if is_list else value.constant.item()


def _move_attributes(g: NodeBuilder, call: Call, old: Signature, new: Signature) -> None:
    """Makes inputs of the attributes that the newer opset lacks, and drops those that change nothing."""
    places = {_ATTRIBUTE_OF_INPUT.get(formal, formal): index for index, formal in enumerate(new.inputs)}
    for name in [name for name in call.attributes if name not in new.defaults]:
        value = call.attributes.pop(name)
        if name in places:
            array = np.atleast_1d(value) if name == "k" else np.asarray(value)
            floats = np.float32 if name == "scales" else call.x.dtype
            call.set_input(places[name], g.constant(array, floats if array.dtype.kind == "f" else np.int64))
        elif value != old.defaults.get(name) and not (name == "dilations" and set(value) == {1}):
            what = f"{call.op_type} with {name}={value}"
            raise _lack(call.op_type, g.opset, what, lambda each, name=name: name in each.defaults)


def _lack(op_type: str, opset: int, what: str, has_it: Any) -> Unsupported:
    for later in range(opset + 1, onnx.defs.onnx_opset_version() + 1):
        if (found := signature(op_type, later)) and has_it(found):
            return NeedsOpset(what, later)
    return Unsupported(f"opset {opset} has no {what}")
