"""Reads the protobuf graph of a .pdmodel or __model__ file."""

from typing import Any

from ortops.errors import OrtopsError
from ortops.paddle_format.program import (
    IF,
    NEW_ARRAY,
    WHILE,
    Declared,
    Op,
    Program,
    check_nesting,
    control,
    copy,
)
from ortops.paddle_format.schema import ProgramDesc

_TENSOR, _TENSOR_ARRAY = 7, 13

# The field that holds an attribute's value, by the number of its type.
_ATTRIBUTE_FIELDS = (
    *("int", "float", "string", "ints", "floats", "strings", "bool", "bools", "block", "long", "blocks"),
    *("longs", "doubles", "variable", "variables", "double", "scalar", "scalars"),
)
_TYPED_VALUES = {"values", *(f"{kind}_values" for kind in ("bool", "fp16", "fp32", "fp64", "int32", "int64"))}
_SCALAR_FIELDS = {1: "bool", 2: "long", 3: "double"}


def read(content: bytes) -> Program:
    message = ProgramDesc.FromString(content)
    blocks = message.blocks
    if not blocks:
        raise OrtopsError("it holds no graph")
    tensors = [var for block in blocks for var in block.vars if var.type.kind == _TENSOR]
    ops = _read_block(dict(enumerate(blocks)), 0, depth=0)

    def by_column(kind: str) -> list[Op]:
        return sorted((op for op in ops if op.type == kind), key=lambda op: op.attributes["col"])

    return Program(
        is_legacy=True,
        ops=[op for op in ops if op.type not in ("feed", "fetch")],
        inputs={op.writes[0]: op.writes[0] for op in by_column("feed")},
        outputs=[(op.reads[0], op.reads[0]) for op in by_column("fetch")],
        parameters={var.name: var.name for var in tensors if var.persistable},
        types={var.name: _declared(var.type.dense) for var in tensors},
        version=divmod(message.version.number // 1000, 1000),  # 2.6.2 is 2006002
    )


def _declared(dense: Any) -> Declared:
    return Declared.of(dense.tensor.data_type, dense.tensor.dims, dense.lod_level > 0)


def _read_block(unread: dict[int, Any], index: int, depth: int) -> list[Op]:
    check_nesting(depth)
    block = unread.pop(index)
    ops = [Op(NEW_ARRAY, {}, {"Out": [var.name]}) for var in block.vars if var.type.kind == _TENSOR_ARRAY]
    for op in map(_read_op, block.ops):
        if op.type == "while":
            body = _read_block(unread, op.attributes["sub_block"], depth + 1)
            op = control(WHILE, op.inputs["Condition"][0], body)
        elif op.type == "conditional_block" and op.attributes["is_scalar_condition"]:
            body = _read_block(unread, op.attributes["sub_block"], depth + 1)
            op = control(IF, op.inputs["Cond"][0], body, [])
        elif op.type == "select_input" and len(op.inputs["X"]) == 2:
            arms = [[copy(name, op.writes[0])] for name in reversed(op.inputs["X"])]
            op = control(IF, op.inputs["Mask"][0], *arms)
        elif op.type == "write_to_array":
            op.inputs["Array"] = op.outputs["Out"]
        ops.append(op)
    return join_branches(ops)


def _read_op(message: Any) -> Op:
    inputs, outputs = (
        {slot.name: list(slot.variables) for slot in slots if slot.variables}
        for slots in (message.inputs, message.outputs)
    )
    op = Op(message.type, inputs, outputs)
    for attribute in message.attrs:
        field = _ATTRIBUTE_FIELDS[attribute.type]
        value = getattr(attribute, field)
        if field.startswith("variable"):  # an attribute computed at run time is one more input
            op.inputs[attribute.name] = [value] if field == "variable" else list(value)
        elif attribute.name in _TYPED_VALUES:  # all but one of these are empty
            op.attributes.setdefault("values", []).extend(
                map(_number, value) if field == "scalars" else value
            )
        elif field.endswith("s"):
            op.attributes[attribute.name] = list(value)
        else:
            op.attributes[attribute.name] = _number(value) if field == "scalar" else value
    return op


def _number(scalar: Any) -> float:
    return getattr(scalar, _SCALAR_FIELDS[scalar.type])


def join_branches(ops: list[Op]) -> list[Op]:
    """Paddle saves `if c` as a block under c, a block under `not c`, and a selection for each result."""
    joined: list[Op] = []
    agrees: dict[str, bool] = {}  # conditions that equal (or negate) that of the branch that ends `joined`
    for op in ops:
        source = op.reads[0] if op.reads else None
        if source in agrees and op.type in ("logical_not", "cast") and agrees.keys().isdisjoint(op.writes):
            agrees[op.writes[0]] = agrees[source] == (op.type == "cast")
            joined.insert(-1, op)
            continue
        if source in agrees and op.type == IF:
            last = joined.pop()
            arms = op.blocks if agrees[source] else op.blocks[::-1]
            op = control(IF, last.reads[0], *(a + b for a, b in zip(last.blocks, arms, strict=True)))
        else:
            agrees = {op.reads[0]: True} if op.type == IF else {}
        if not agrees.keys().isdisjoint(op.writes):
            agrees = {}
        joined.append(op)
    return joined
