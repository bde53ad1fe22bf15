"""Reads the graph of a .json file, the format of Paddle 3 (PIR)."""

import json
import re
from typing import Any

from ortops.errors import OrtopsError
from ortops.paddle_format.program import (
    DEEPEST_NESTING,
    IF,
    WHILE,
    Declared,
    Op,
    Program,
    check_nesting,
    control,
    copy,
)

_DIALECTS = {"0": "builtin.", "1": "", "2": "cf."}
_ELEMENT_TYPES = {
    "0.t_bool": "bool",
    "0.t_ui8": "uint8",
    **{f"0.t_i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"0.t_f{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
# An operator whose name ends in "_" overwrites its first input with its first result, except for these.
_OVERWRITTEN_INPUT = {"assign_out_": 1, "where_": 1}
# These overwrite only state that inference does not read: running statistics, and the seed of a dropout.
_OVERWRITES_STATE = re.compile(r"(sync_)?batch_norm_|rnn_|fake_\w+_|moving_average_abs_max_scale_")


def read(content: bytes) -> Program:
    try:
        return _program_of(json.loads(content))
    except RecursionError:
        raise OrtopsError(f"it is nested far deeper than the limit of {DEEPEST_NESTING} levels") from None


def _program_of(document: dict) -> Program:
    if "program" not in document:
        raise OrtopsError("it holds no graph")
    reader = _Reader()
    ops = reader.block(document["program"]["regions"][0]["blocks"][0], [], depth=0)
    fetches = sorted((op for op in ops if op.type == "fetch"), key=lambda op: op.attributes["col"])
    return Program(
        is_legacy=False,
        ops=[op for op in ops if op.type not in ("data", "feed", "fetch")],
        inputs={op.attributes["name"]: op.writes[0] for op in ops if op.type in ("data", "feed")},
        outputs=[(op.attributes["name"], op.reads[0]) for op in fetches],
        parameters=reader.parameters,
        types=reader.types,
        # The file states the version of its format, which is 1 in Paddle 3.0 and rises with each release.
        version=(3, document["base_code"]["version"] - 1),
    )


class _Reader:
    def __init__(self) -> None:
        self.parameters: dict[str, str] = {}
        self.types: dict[str, Declared | list[Declared]] = {}
        self._variables: dict[int, str] = {0: ""}

    def block(self, block: dict, results: list[str], depth: int) -> list[Op]:
        """Reads a block that ends by writing what it yields to `results`."""
        check_nesting(depth)
        ops = []
        for entry in block["ops"]:
            if entry["#"] == "p":
                self._parameter(entry["A"][-1], entry["O"], is_stored=entry.get("OA", [True])[0])
                continue
            op = self._op(entry)
            if op.type == "data" and any(
                each["N"] == "persistable" and _attribute(each["AT"])[0] for each in entry.get("OA", ())
            ):
                self._parameter(op.attributes["name"], entry["O"][0], is_stored=True)
                continue
            inner = [region["blocks"][0] for region in entry.get("regions", [])]
            if op.type == "cf.yield":
                ops += _copy_at_once(op.reads, results)
            elif op.type == "if":
                then, otherwise = (self.block(arm, op.writes, depth + 1) for arm in inner)
                ops.append(control(IF, op.reads[0], then, otherwise))
            elif op.type == "while":
                ops += self._loop(op, inner[0], depth)
            else:
                ops.append(op)
        return ops

    def _parameter(self, name: str, result: dict, is_stored: bool) -> None:
        """One that is not stored, such as the state of an RNN's dropout, counts as an absent input."""
        self._variables[result["%"]] = (
            self.parameters.setdefault(name, self._define(result)) if is_stored else ""
        )

    def _loop(self, op: Op, body: dict, depth: int) -> list[Op]:
        carried = [f"{body['#']}.condition", *(self._define(arg, key="#") for arg in body["args"])]
        loop = control(WHILE, carried[0], self.block(body, carried, depth + 1))
        return [*_copy_at_once(op.reads, carried), loop, *_copy_at_once(carried[1:], op.writes)]

    def _op(self, entry: dict) -> Op:
        dialect, _, name = entry["#"].partition(".")
        inputs = [list(filter(None, [self._variables[operand["%"]]])) for operand in entry["I"]]
        outputs = [[self._define(result)] for result in entry["O"]]
        if name.endswith("_") and not _OVERWRITES_STATE.fullmatch(name):
            outputs[0] = inputs[_OVERWRITTEN_INPUT.get(name, 0)]
            self._variables[entry["O"][0]["%"]] = outputs[0][0]
        return Op(
            _DIALECTS.get(dialect, f"{dialect}.") + name.removesuffix("_"),
            {str(slot): names for slot, names in enumerate(inputs)},
            {str(slot): names for slot, names in enumerate(outputs)},
            {attribute["N"]: _attribute(attribute["AT"]) for attribute in entry["A"]},
        )

    def _define(self, result: dict, key: str = "%") -> str:
        name = self._variables[result[key]] = f"%{result[key]}"
        kind = result["TT"]
        if kind["#"] == "0.t_dtensor":
            self.types[name] = _declared(kind)
        elif kind["#"] == "0.t_vec":
            self.types[name] = [_declared(item) for item in kind["D"] if item["#"] == "0.t_dtensor"]
        return name


def _declared(kind: dict) -> Declared:
    element, dims, *_ = kind["D"]
    return Declared.of(_ELEMENT_TYPES.get(element["#"], element["#"]), dims)


def _attribute(entry: dict) -> Any:
    if "VD" in entry:  # JSON has no infinity or NaN
        return float(entry["VD"])
    if entry["#"] == "0.a_array":
        return [_attribute(item) for item in entry["D"]]
    return entry["D"][-1] if entry["#"] == "1.a_scalar" else entry.get("D")


def _copy_at_once(sources: list[str], targets: list[str]) -> list[Op]:
    """Goes through temporaries, since a loop may swap two of its variables."""
    staged = [f"{target}.next" for target in targets]
    return [copy(*pair) for pair in zip(sources + staged, staged + targets, strict=True)]
