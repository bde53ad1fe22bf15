"""Finding the node at which two models part."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import onnx

from ortops import ops
from ortops.graph.protos import names_read
from ortops.inputs import Feeds
from ortops.validation.cuts import TOP_K
from ortops.validation.onnx_model import OnnxModel
from ortops.validation.tensors import describe_difference, relative_error

Values = Mapping[str, np.ndarray]
Shown = Callable[[set[str]], Values]
"""Runs the reference for those of the values that it knows. It may give others too."""

MOST_ELEMENTS = 400_000_000
_OWN = "ortops.own/"
_MAY_GIVE_NO_TENSOR = re.compile("Sequence|Optional|^(If|Loop|Identity)$")


@dataclass(frozen=True)
class Layer:
    """One value that both models compute."""

    node: str
    op_type: str
    value: str
    own_error: float
    """When the node is fed the reference's values."""
    total_error: float
    """When the model runs by itself, so that errors add up."""


@dataclass(frozen=True)
class Trace:
    input: str
    tolerance: float
    layers: list[Layer]
    first: Layer | None = None
    difference: str = ""
    """How the first differs, or why there are no layers."""
    unchecked: tuple[str, ...] = ()
    """Nodes that feed the first through values the reference lacks. The fault may be in one of them."""

    def __str__(self) -> str:
        if not self.layers:
            return f"not traced: {self.difference}"
        if not self.first:
            return (
                f"no node differs when fed the reference's values ({len(self.layers)} checked): "
                "look for rounding that tips a threshold, a tie, or a fault in graph optimisation"
            )
        text = f"{self.first.node!r} ({self.first.op_type}), output {self.first.value!r}: {self.difference}"
        if self.unchecked:
            names = ", ".join(map(repr, self.unchecked[:3])) + ", ..." * (len(self.unchecked) > 3)
            text += (
                f"; or one of the {len(self.unchecked)} before it that the reference does not show ({names})"
            )
        return text


def trace(candidate: OnnxModel, feeds: Feeds, reference: Shown, input_name: str, tolerance: float) -> Trace:
    """Compares the values that fit in memory, and then those that were left out just before the fault."""
    producers = _producers(candidate)
    sizes = _sizes(candidate, feeds, producers)

    def compare(names: set[str], cleared: set[str]) -> Trace:
        shown = {name: value for name, value in reference(names).items() if name in names}
        return _compare(candidate, feeds, shown, cleared, input_name, tolerance)

    taken = _smallest(producers, sizes)
    coarse = compare(taken, cleared=set())
    if not coarse.first:
        return coarse
    span = _upstream([coarse.first.value], producers, taken - {coarse.first.value})
    if len(span) == 1:
        return coarse
    sources = {name for value in span for name in names_read(producers[value]) if name in taken}
    # What feeds the sources is not checked this time, so they keep their errors from the first pass.
    fine = compare(_smallest(span, sizes) | sources | {coarse.first.value}, cleared=sources)
    if not fine.first:
        return coarse
    layers = {layer.value: layer for layer in coarse.layers}
    layers |= {layer.value: layer for layer in fine.layers if layer.value in span}
    return replace(fine, layers=[layers[name] for name in producers if name in layers])


def _producers(model: OnnxModel) -> dict[str, onnx.NodeProto]:
    # A constant is a weight: the node that reads it takes the blame.
    nodes = (node for node in model.proto.graph.node if node.op_type != "Constant")
    return {name: node for node in nodes for name in node.output if name}


def _sizes(model: OnnxModel, feeds: Feeds, producers: Mapping[str, onnx.NodeProto]) -> Counter[str]:
    """The number of elements of each value that is sure to be a tensor."""
    tensors = [
        name
        for name, node in producers.items()
        if node.domain in ("", ops.DOMAIN) and not _MAY_GIVE_NO_TENSOR.search(node.op_type)
    ]
    measured = onnx.ModelProto()
    measured.CopyFrom(model.proto)
    measured.graph.node.extend(onnx.helper.make_node("Shape", [name], [_OWN + name]) for name in tensors)
    shapes = model.values(feeds, {_OWN + name for name in tensors}, measured)
    return Counter({name: int(shapes[_OWN + name].prod()) for name in tensors})


def _smallest(names: Iterable[str], sizes: Counter[str]) -> set[str]:
    ranked = sorted(names, key=sizes.__getitem__)
    totals = accumulate(sizes[name] for name in ranked)
    return {name for name, total in zip(ranked, totals, strict=True) if total <= MOST_ELEMENTS}


def _compare(
    candidate: OnnxModel,
    feeds: Feeds,
    reference: Values,
    cleared: set[str],
    input_name: str,
    tolerance: float,
) -> Trace:
    """Runs the candidate by itself, then with each value that the reference has put in place of its own."""
    producers = _producers(candidate)
    free = candidate.values(feeds, producers.keys() & reference.keys())
    want = {
        name: np.asarray(reference[name], value.dtype, order="C")
        for name, value in free.items()
        if reference[name].ndim == value.ndim and reference[name].dtype.kind == value.dtype.kind
    }
    if want.keys() <= set(candidate.output_names) and len(producers) > len(want):
        return Trace(
            input_name, tolerance, [], difference="the reference shows no value from inside the model"
        )
    total = {name: _error(producers[name], free[name], want[name]) for name in want}
    suspects = set(
        _upstream(candidate.output_names, producers, {name for name in want if total[name] <= tolerance / 10})
    )
    # A value that differs and yet does no harm only shares its name with the reference's.
    want = {name: value for name, value in want.items() if name in suspects or total[name] <= tolerance}
    # What is equal already stays in the graph, where shape inference may need to see it.
    unequal = {name: value for name, value in want.items() if not np.array_equal(free[name], value)}
    del free
    own = candidate.values(feeds | unequal, {_OWN + name for name in unequal}, _cut(candidate.proto, unequal))
    fed = want | {name: own[_OWN + name] for name in unequal}
    layers = [
        Layer(_label(node), node.op_type, name, _error(node, fed[name], want[name]), total[name])
        for name, node in producers.items()
        if name in want and not (node.op_type in TOP_K and name == node.output[1])  # Ties may go either way.
    ]
    suspects -= cleared
    first = next((layer for layer in layers if layer.value in suspects and layer.own_error > tolerance), None)
    if first is None:
        return Trace(input_name, tolerance, layers)
    hidden = _upstream(list(names_read(producers[first.value])), producers, set(want))
    unchecked = tuple(dict.fromkeys(_label(producers[name]) for name in hidden))
    difference = describe_difference(fed[first.value], want[first.value], first.own_error)
    return Trace(input_name, tolerance, layers, first, difference, unchecked)


def _cut(model: onnx.ModelProto, values: Values) -> onnx.ModelProto:
    """Makes each of the values an input of the graph, and renames what its node computes."""
    cut = onnx.ModelProto()
    cut.CopyFrom(model)
    for node in cut.graph.node:
        node.output[:] = [_OWN + name if name in values else name for name in node.output]
    for name, value in values.items():
        element_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        # With any shape given, inference rejects some graphs that run.
        cut.graph.input.append(onnx.helper.make_tensor_value_info(name, element_type, None))
    return cut


def _upstream(start: list[str], producers: Mapping[str, onnx.NodeProto], barrier: set[str]) -> list[str]:
    """The computed values that `start` depends on, itself included, nearest first, short of any barrier."""
    queue = list(start)
    found: dict[str, None] = {}
    for name in queue:
        if name in producers and name not in barrier and name not in found:
            found[name] = None
            queue.extend(names_read(producers[name]))
    return list(found)


def _error(node: onnx.NodeProto, got: np.ndarray, want: np.ndarray) -> float:
    error = relative_error(got, want)
    if error and ops.suppression_of(node.domain, node.op_type) and got.ndim == 2 and got.size and want.size:
        # The order of the boxes kept means nothing.
        error = min(error, relative_error(got[np.lexsort(got.T)], want[np.lexsort(want.T)]))
    return error


def _label(node: onnx.NodeProto) -> str:
    return node.name or node.output[0]
