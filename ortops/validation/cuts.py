"""The nodes at which a graph decides which rows to keep, and copies of it that decide a little otherwise."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Literal

import numpy as np
import onnx
import onnx_ir as ir

from ortops import ops
from ortops.graph import constants
from ortops.graph.conversion import inline_functions
from ortops.graph.editing import Edit, Editor
from ortops.graph.protos import all_nodes
from ortops.graph.values import Value
from ortops.graph.walking import with_bodies
from ortops.shapes import write_shapes

_FACTORS = SCORE_FACTORS, BOX_FACTORS = "ortops_score_factors", "ortops_box_factors"
"""The inputs that a nudged model gains. Each holds `PERIOD` numbers close to 1."""
PERIOD = 4099  # A prime, so that no two boxes of a grid keep meeting the same factor.

_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
TOP_K = ("TopK", "LongTopK")
_RANKINGS = (*TOP_K, "ArgMax")
_LAYERS = ("Conv", "ConvInteger", "QLinearConv", "FusedConv")


class Selection(Enum):
    """The strongest way in which a graph chooses rows by their values."""

    THRESHOLD = auto()
    TOP_K = auto()
    NONE = auto()
    UNKNOWN = auto()
    """It has no network, or operators that we do not know."""


def find_selection(model: onnx.ModelProto) -> Selection:
    kinds = {(node.domain, node.op_type) for node in all_nodes(model)}
    names = {op_type for _, op_type in kinds}
    if any(ops.suppression_of(*kind) or "nms" in kind[1].lower() for kind in kinds) or "Compress" in names:
        return Selection.THRESHOLD
    if "NonZero" in names and names.intersection(_COMPARISONS):
        return Selection.THRESHOLD
    if names.intersection(TOP_K):
        return Selection.TOP_K
    known = {"", "ai.onnx", "com.microsoft", ops.DOMAIN, *(function.domain for function in model.functions)}
    is_a_known_network = names.intersection(_LAYERS) and all(domain in known for domain, _ in kinds)
    return Selection.NONE if is_a_known_network else Selection.UNKNOWN


@dataclass(frozen=True)
class Threshold:
    """Nodes that hold one threshold each, of the same kind and value, move together."""

    kind: Literal["score", "iou"]
    value: float | None
    """None where it is an input of the model."""


@dataclass(frozen=True)
class _Setting:
    threshold: Threshold
    node: ir.Node
    place: int | str
    """The position of an input, or the name of an attribute."""
    dtype: np.dtype


class Decisions:
    """Nothing here claims that a node cuts a given box. Only a run of the changed graph shows that."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model

    @cached_property
    def exist(self) -> bool:
        return any(
            node.op_type in (*_COMPARISONS, *_RANKINGS) or ops.suppression_of(node.domain, node.op_type)
            for node in all_nodes(self._model)
        )

    @cached_property
    def thresholds(self) -> dict[Threshold, list[str]]:
        """The names of the nodes that hold each."""
        found: dict[Threshold, list[str]] = {}
        for setting in _settings(Editor(self._typed)):
            found.setdefault(setting.threshold, []).append(_name(setting.node))
        return found

    @cached_property
    def rankings(self) -> list[str]:
        """The names of the nodes that `nudged` changes."""
        return list(dict.fromkeys(_name(node) for node, _ in _ranked_inputs(Editor(self._typed))))

    def shifted(self, threshold: Threshold, step: float) -> onnx.ModelProto:
        editor = Editor(copy.deepcopy(self._typed))
        if threshold.value is not None:
            step = float(np.clip(threshold.value + step, 0, 1)) - threshold.value
        for setting in [each for each in _settings(editor) if each.threshold == threshold]:
            node, place = setting.node, setting.place
            if isinstance(place, str):
                node.attributes[place] = ir.AttrFloat32(place, (threshold.value or 0) + step)
            else:
                with editor.at(node) as g:
                    by = g.constant(step, setting.dtype)
                    _replace_inputs(g, {place: g.op("Add", node.inputs[place], by)})
        editor.write_back()
        return editor.proto

    def nudged(self) -> onnx.ModelProto:
        """Multiplies what enters each ranking by factors that the caller feeds."""
        editor = Editor(copy.deepcopy(self._typed))
        factors: dict[str, ir.Value] = {}
        for node, places in list(_ranked_inputs(editor)):
            with editor.at(node) as g:
                factors = factors or {name: g.input(name, np.float32, [PERIOD]).ir_value for name in _FACTORS}
                _replace_inputs(
                    g, {i: _scaled(g, node.inputs[i], factors[name]) for i, name in places.items()}
                )
        editor.write_back()
        return editor.proto

    @cached_property
    def _typed(self) -> onnx.ModelProto:
        model = copy.deepcopy(self._model)
        inline_functions(model)
        write_shapes(model)
        return model


def _settings(editor: Editor) -> Iterator[_Setting]:
    for node in with_bodies(editor.graph):
        if suppression := ops.suppression_of(node.domain, node.op_type):
            for name in filter(None, [*suppression.score_thresholds, suppression.iou_threshold]):
                kind: Literal["score", "iou"] = "iou" if name == suppression.iou_threshold else "score"
                index = suppression.input_index(name)
                if index is None:
                    value = getattr(ops.parse(ir.to_proto(node)), name)
                    yield _Setting(Threshold(kind, value), node, name, np.dtype(np.float32))
                elif index < len(node.inputs) and (operand := node.inputs[index]) is not None:
                    known = constants.known(operand)
                    value = None if known is None else float(known.flat[0])
                    yield _Setting(Threshold(kind, value), node, index, np.dtype(np.float32))
        elif node.op_type in _COMPARISONS:
            for index, operand in enumerate(node.inputs):
                known = constants.known(operand) if operand is not None else None
                if known is not None and known.size == 1 and known.dtype.kind == "f" and 0 < known.item() < 1:
                    yield _Setting(Threshold("score", known.item()), node, index, known.dtype)


def _ranked_inputs(editor: Editor) -> Iterator[tuple[ir.Node, dict[int, str]]]:
    """The nodes at which an order or an overlap decides, and the factors for each such float input."""
    for node in with_bodies(editor.graph):
        places: dict[int | None, str] = {0: SCORE_FACTORS} if node.op_type in _RANKINGS else {}
        if suppression := ops.suppression_of(node.domain, node.op_type):
            indices = map(suppression.input_index, (suppression.scores, suppression.boxes))
            places = dict(zip(indices, _FACTORS, strict=True))
        floats = {i: name for i, name in places.items() if i is not None and _float_type(node.inputs[i])}
        if floats:
            yield node, floats


def _float_type(value: ir.Value | None) -> np.dtype | None:
    """An unknown type is taken for float32. If that is wrong, the copy will not load."""
    kind = (value.dtype if value else None) or ir.DataType.FLOAT
    return kind.numpy() if kind.is_floating_point() else None


def _scaled(g: Edit, values: ir.Value | None, factors: ir.Value) -> Value:
    size = g.reshape(g.op("Size", values), [1])
    repeated = g.op("Tile", factors, size / PERIOD + 1)
    shaped = g.op("Reshape", g.slice(repeated, [0], [0], size), g.op("Shape", values))
    return g.op("Mul", values, g.cast(shaped, _float_type(values) or np.float32))


def _replace_inputs(g: Edit, inputs: dict[int, Value]) -> None:
    """For the edit's node alone. Other readers of the same values must not change."""
    g.replace_root(g.copy(g.root, [inputs.get(index, old) for index, old in enumerate(g.root.inputs)]))


def _name(node: ir.Node) -> str:
    return f"{node.name or node.outputs[0].name!r} ({node.op_type})"
