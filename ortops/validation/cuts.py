"""The nodes at which a graph decides which rows to keep, and copies of it that decide a little otherwise."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Literal

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ortops import ops
from ortops.graph.protos import all_nodes
from ortops.optimizer import constants
from ortops.shapes import infer_shapes

SCORE_FACTORS, BOX_FACTORS = "ortops_score_factors", "ortops_box_factors"
"""The inputs that a nudged model gains. Each holds `PERIOD` numbers close to 1."""
PERIOD = 4099  # A prime, so that no two boxes of a grid keep meeting the same factor.

_COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_RANKINGS = ("TopK", "ArgMax")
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
    if "TopK" in names:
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
        for setting in _settings(self._fresh_copy()):
            found.setdefault(setting.threshold, []).append(_name(setting.node))
        return found

    @cached_property
    def rankings(self) -> list[str]:
        """The names of the nodes that `nudged` changes."""
        return list(dict.fromkeys(_name(node) for node, _, _ in _ranked_inputs(self._fresh_copy())))

    def shifted(self, threshold: Threshold, step: float) -> onnx.ModelProto:
        model = self._fresh_copy()
        if threshold.value is not None:
            step = float(np.clip(threshold.value + step, 0, 1)) - threshold.value
        for setting in [each for each in _settings(model) if each.threshold == threshold]:
            node, place = setting.node, setting.place
            if isinstance(place, str):
                node.attributes[place] = ir.AttrFloat32(place, (threshold.value or 0) + step)
            else:
                by = _insert(node, "Constant", value=ir.tensor(np.array(step, setting.dtype)))
                node.replace_input_with(place, _insert(node, "Add", node.inputs[place], by))
        return _finished(model)

    def nudged(self) -> onnx.ModelProto:
        """Multiplies what enters each ranking by factors that the caller feeds."""
        model = self._fresh_copy()
        factors = {name: ir.val(name, ir.DataType.FLOAT, [PERIOD]) for name in (SCORE_FACTORS, BOX_FACTORS)}
        model.graph.inputs.extend(factors.values())
        for node, index, name in list(_ranked_inputs(model)):
            values = node.inputs[index]
            assert values is not None
            period = _insert(node, "Constant", value=ir.tensor(np.array([PERIOD], np.int64)))
            zero = _insert(node, "Constant", value=ir.tensor(np.array([0], np.int64)))
            size = _insert(node, "Add", _insert(node, "Size", values), zero)
            repeats = _insert(node, "Div", _insert(node, "Add", size, period), period)
            flat = _insert(node, "Slice", _insert(node, "Tile", factors[name], repeats), zero, size)
            shaped = _insert(node, "Reshape", flat, _insert(node, "Shape", values))
            typed = _insert(node, "Cast", shaped, to=values.dtype or ir.DataType.FLOAT)
            node.replace_input_with(index, _insert(node, "Mul", values, typed))
        return _finished(model)

    @cached_property
    def _typed(self) -> onnx.ModelProto:
        model = self._model
        if model.functions:
            model = ir.to_proto(InlinePass()(ir.from_proto(model)).model)
        return infer_shapes(model)

    def _fresh_copy(self) -> ir.Model:
        model = ir.from_proto(self._typed)
        constants.prepare(model)
        return model


def _settings(model: ir.Model) -> Iterator[_Setting]:
    for node in model.graph.all_nodes():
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


def _ranked_inputs(model: ir.Model) -> Iterator[tuple[ir.Node, int, str]]:
    """Each float input whose order or overlaps decide, and the factors for it."""
    for node in model.graph.all_nodes():
        places: dict[int | None, str] = {0: SCORE_FACTORS} if node.op_type in _RANKINGS else {}
        if suppression := ops.suppression_of(node.domain, node.op_type):
            places = {
                suppression.input_index(suppression.scores): SCORE_FACTORS,
                suppression.input_index(suppression.boxes): BOX_FACTORS,
            }
        for index, factors in places.items():
            values = None if index is None else node.inputs[index]
            if index is not None and values and (values.dtype or ir.DataType.FLOAT).is_floating_point():
                yield node, index, factors


def _insert(before: ir.Node, op_type: str, *inputs: ir.Value | None, **attributes: object) -> ir.Value:
    node = ir.node(op_type, inputs, attributes)  # type: ignore[arg-type]
    node.outputs[0].name = f"ortops_rerun_{id(node)}"
    before.prepend(node)
    return node.outputs[0]


def _finished(model: ir.Model) -> onnx.ModelProto:
    proto = ir.to_proto(model)
    del proto.graph.value_info[:]
    return proto


def _name(node: ir.Node) -> str:
    return f"{node.name or node.outputs[0].name!r} ({node.op_type})"
