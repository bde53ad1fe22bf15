"""The one form that both of Paddle's file formats are read into.

A program is a list of operators that read and write named variables. A name may be written again, which
is how loops, branches and in-place operators pass on their results.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ortops.errors import OrtopsError, Unsupported

# Operators that the readers make themselves. IF has two blocks and WHILE one; both read a "Condition".
COPY, IF, WHILE, NEW_ARRAY = "<copy>", "<if>", "<while>", "<array>"

DEEPEST_NESTING = 8

_LEGACY_TYPES = {
    0: "bool",
    1: "int16",
    2: "int32",
    3: "int64",
    4: "float16",
    5: "float32",
    6: "float64",
    20: "uint8",
    21: "int8",
}
_OTHER_TYPES: dict[int | str, str] = {22: "bfloat16", 23: "complex64", 24: "complex128"}


def element_type(code: int | str) -> np.dtype:
    """The NumPy type for a `dtype` attribute: a number in .pdmodel files, a name in .json files."""
    name = code if isinstance(code, str) else _LEGACY_TYPES.get(code)
    if name not in _LEGACY_TYPES.values():
        raise Unsupported(f"the element type {_OTHER_TYPES.get(code, code)} is not supported")
    return np.dtype(name)


@dataclass(frozen=True)
class Declared:
    """A tensor's type as the file states it. Paddle does not check the sizes, and some are wrong."""

    code: int | str
    shape: tuple[int | None, ...]
    has_lod: bool = False

    @classmethod
    def of(cls, code: int | str, dims: Iterable[int], has_lod: bool = False) -> "Declared":
        return cls(code, tuple(int(size) if size >= 0 else None for size in dims), has_lod)

    @property
    def dtype(self) -> np.dtype:
        return element_type(self.code)


@dataclass
class Op:
    """Slots are named in .pdmodel files and numbered from "0" in .json files."""

    type: str
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    attributes: dict[str, Any] = field(default_factory=dict)
    blocks: list[list["Op"]] = field(default_factory=list)

    @property
    def reads(self) -> list[str]:
        return [name for names in self.inputs.values() for name in names]

    @property
    def writes(self) -> list[str]:
        return [name for names in self.outputs.values() for name in names]


@dataclass
class Program:
    is_legacy: bool
    ops: list[Op]
    inputs: dict[str, str]  # the model's input names, in order, and the variables they fill
    outputs: list[tuple[str, str]]  # the same for its outputs
    parameters: dict[str, str]
    types: dict[str, Declared | list[Declared]]
    version: tuple[int, int] = (0, 0)  # of the Paddle that saved it; the oldest files state none


def copy(source: str, target: str) -> Op:
    return Op(COPY, {"X": [source]}, {"Out": [target]})


def control(kind: str, condition: str, *blocks: list[Op]) -> Op:
    written = {name for block in blocks for op in block for name in op.writes}
    return Op(kind, {"Condition": [condition]}, {"Out": sorted(written)}, blocks=list(blocks))


def check_nesting(depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise OrtopsError(f"its loops and branches are nested more than {DEEPEST_NESTING} deep")


def label(op_type: str, number: int) -> str:
    """What the names of an operator's ONNX nodes start with, before a slash."""
    return f"{op_type.strip('<>')}_{number}"


def labelled(node_name: str) -> tuple[str, int] | None:
    """The type and the number of the operator that a node was made for."""
    match = re.match(r"(\w+?)_+(\d+)/", node_name)
    return (match[1], int(match[2])) if match else None


def prune(ops: list[Op], wanted: Iterable[str]) -> tuple[list[Op], set[str]]:
    """Drops what the `wanted` variables do not depend on, and returns the variables needed beforehand.

    Paddle carries every local variable out of a loop or branch, most of them unused and wrongly typed.
    """
    live = set(wanted)
    kept = []
    for op in reversed(ops):
        if live.isdisjoint(op.writes):
            continue
        if op.type == IF:
            arms = [prune(block, live) for block in op.blocks]
            kept.append(_narrowed(op, [block for block, _ in arms], live))
            live = set(op.reads).union(*(needed for _, needed in arms))
        elif op.type == WHILE:
            needed = set(op.reads) | live
            while True:
                live |= needed
                body, needed = prune(op.blocks[0], live)
                if needed <= live:
                    break
            kept.append(_narrowed(op, [body], live))
        else:
            kept.append(op)
            live.difference_update(op.writes)
            live.update(op.reads)
    return kept[::-1], live


def _narrowed(op: Op, blocks: list[list[Op]], live: set[str]) -> Op:
    return replace(op, blocks=blocks, outputs={"Out": [name for name in op.writes if name in live]})
