"""Whether any rewrite may apply, told from a model's outline alone.

A session asks this first, so that a model with nothing to gain loads without shape inference, and without
importing the optimizer. Every rewrite needs a clue here; the tests of the rewrites check that it has one.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import onnx

from ortops import ops
from ortops.graph.outline import Outline
from ortops.graph.protos import all_graphs
from ortops.optimizer.options import Target

ARITHMETIC = ("Add", "Sub", "Mul", "Div")
CONVOLUTIONS = ("Conv", "ConvTranspose", "DeformConv")
# ONNX Runtime fuses these with the nodes around them, into integer kernels.
QUANTIZED = ("QuantizeLinear", "DequantizeLinear", "QLinearConv", "ConvInteger")
SUPPRESSIONS = ("NonMaxSuppression", "GreedyNms", "MultiClassNms", "MatrixNms", "GenerateProposals")
CPU_ONLY = tuple(name for name, operator in ops.OPERATORS.items() if "cuda" not in operator.devices)

_SHORT_ROW, _LONG_ROW, _LONGEST_ROW = 4, 128, 2**18
# Below these, Expand would cost about what it saves.
_LEAST_REPEATS, _LEAST_ELEMENTS = 8, 4096
_MOST_CHANNELS, _LEAST_PLACES = 32, 256
_MOST_STEPS = 6

Sizes = Sequence[Any]


def may_gain(outline: Outline, target: Target) -> bool:
    if outline.unknown or _on_every_device(outline):
        return True
    if target == "cpu":
        return _on_the_cpu(outline) or outline.has("BiasActivation")
    return (target == "cuda" and _on_cuda(outline)) or (target != "any" and _was_made_for_the_cpu(outline))


def _on_cuda(o: Outline) -> bool:
    if o.has(*SUPPRESSIONS, "TopK", "GatherND") or (o.has("Resize", "Pad") and o.has("Loop", "Shape")):
        return True
    return bool(o.has(*CONVOLUTIONS, "Gemm") or o.readers("MatMul", "Add")) and not o.has(*QUANTIZED)


def _on_every_device(o: Outline) -> bool:
    return bool(
        o.has("LRN", "MaxRoiPool", "RoiAlign", "NonMaxSuppression")
        or (o.has("AveragePool") and o.readers("Add", "Pow") and o.readers("Pow", "Div"))
        or (o.has("GridSample") and o.readers("Mul", "ReduceSum"))
        or (o.has("NonZero") and o.readers("Expand", "ScatterElements"))
        or (o.has("TopK") and o.readers("Greater", "NonZero") and o.readers("Shape", "ConstantOfShape"))
        or (o.has("MatMul") and any(o.readers(kind, "GatherElements") for kind in ("Tile", "Expand")))
        or o.readers("Softmax", "IsNaN")
        or (o.has("GreedyNms") and o.has("Slice"))
        or (
            o.readers("Clip", "Mul", "Div")
            and any(_has_scalar(o, o.node_of(clip.input[0])) for clip in o.readers("Add", "Clip"))
        )
        or (o.has("Conv") and any(map(partial(_is_affine, o), o.readers("Mul", "Add"))))
    )


def _is_affine(o: Outline, add: onnx.NodeProto) -> bool:
    products = (o.node_of(name) for name in add.input if o.maker(name) == "Mul")
    return _has_scalar(o, add) and any(_has_scalar(o, product) for product in products)


def _has_scalar(o: Outline, node: onnx.NodeProto | None) -> bool:
    """Whether an operand may be one constant number. A node that only passes its input on may hide one."""
    if node is None or node.op_type not in ARITHMETIC:
        return True
    return any(
        math.prod(o.stored[name]) == 1 if name in o.stored else _is_derived(o, name) for name in node.input
    )


def _is_derived(o: Outline, name: str, steps: int = _MOST_STEPS) -> bool:
    """Whether a value may be computed from constants and sizes alone."""
    node = o.node_of(name)
    if node is None or node.op_type in ("Constant", "Shape"):
        return node is not None or name in o.stored or not name
    inputs = node.input[:1] if node.op_type == "CastLike" else node.input
    is_network = node.op_type in ("Conv", "MatMul", "Gemm", "Relu", "Sigmoid")
    return not is_network and (not steps or all(_is_derived(o, each, steps - 1) for each in inputs[:2]))


def _was_made_for_the_cpu(o: Outline) -> bool:
    if o.has(*CPU_ONLY):
        return True
    expanded = (
        node for node in o.readers("Expand", *ARITHMETIC) for name in node.input if _has_fixed_target(o, name)
    )
    return bool(
        o.readers("Sum", "LayerNormalization", "ReduceMean") or o.readers("Exp", "ReduceSum") or any(expanded)
    )


def _has_fixed_target(o: Outline, name: str) -> bool:
    node = o.node_of(name)
    return node is not None and node.op_type == "Expand" and "".join(node.input[1:]) in o.stored


def _on_the_cpu(o: Outline) -> bool:
    if o.has(*CONVOLUTIONS) and not o.has(*QUANTIZED):
        return True
    if o.readers("Add", "LayerNormalization") or (
        o.readers("Add", "ReduceMean") and o.readers("ReduceMean", "Sub")
    ):
        return True
    shape = _shapes(o)
    for node in o.nodes.get("Softmax", ()) if o.opset >= 13 else ():
        axis = next((each.i for each in node.attribute if each.name == "axis"), -1)
        if axis not in (-1, -2) and (
            (sizes := shape(node.input[0])) is None or is_short_softmax(sizes[axis:])
        ):
            return True
    for node in (node for kind in ARITHMETIC for node in o.nodes.get(kind, ())):
        if not any(
            math.prod(o.stored.get(name, [0])) == 1 or o.maker(name) == "Expand" for name in node.input
        ):
            sizes, *operands = map(shape, (*node.output, *node.input))
            if sizes is None or None in operands or short_rows(sizes, operands):  # type: ignore[arg-type]
                return True
    return False


def _shapes(o: Outline) -> Callable[[str], Sizes | None]:
    """Those that the model declares, or else those of ONNX's own inference, which is quick but knows less."""

    @cache
    def types(inferring: bool) -> dict[str, onnx.TypeProto]:
        graphs = o.graphs
        if inferring:
            model = onnx.shape_inference.infer_shapes(o.model, data_prop=True)
            graphs = list(all_graphs(model)) if len(graphs) > 1 else [model.graph]
        values = (each for graph in graphs for each in (*graph.input, *graph.value_info, *graph.output))
        return {each.name: each.type for each in values}

    def shape(name: str) -> Sizes | None:
        if name in o.stored:
            return o.stored[name]
        for inferring in (False, True):
            if (found := types(inferring).get(name)) and found.tensor_type.HasField("shape"):
                sizes = [dim.dim_value if dim.dim_value > 0 else None for dim in found.tensor_type.shape.dim]
                if inferring or not sizes or any(sizes):
                    return sizes
        return None

    return shape


def is_short_softmax(sizes: Sizes) -> bool:
    """Whether these sizes, from the softmax's axis on, are a few channels of many places."""
    if len(sizes) < 3:  # One more axis would transpose quickly.
        return False
    channels, *places = sizes
    return isinstance(channels, int) and 1 < channels <= _MOST_CHANNELS and _at_least(places, _LEAST_PLACES)


def short_rows(sizes: Sizes, operands: Sequence[Sizes]) -> tuple[int, tuple[int, ...]] | None:
    """For a broadcast over very short rows: the operand to repeat, and the last sizes to which."""
    tail = _long_tail(sizes)
    if not tail or not _at_least(sizes, _LEAST_ELEMENTS):
        return None
    tails = [(*[1] * len(tail), *shape)[-len(tail) :] for shape in operands]
    if tails.count(tail) != 1:
        return None
    small = 1 - tails.index(tail)
    if not all(isinstance(size, int) for size in tails[small]):
        return None
    common = [size for index, size in enumerate(tail) if tails[small][index:] == tail[index:]]
    is_worth_it = math.prod(tails[small]) * _LEAST_REPEATS <= math.prod(tail)
    return (small, tail) if 1 < math.prod(common) <= _SHORT_ROW and is_worth_it else None


def _long_tail(sizes: Sizes) -> tuple[int, ...]:
    """The fewest last sizes that make a long stretch, if they are fixed."""
    for first in reversed(range(len(sizes))):
        if not isinstance(sizes[first], int):
            break
        if (length := math.prod(sizes[first:])) >= _LONG_ROW:
            return tuple(sizes[first:]) if length <= _LONGEST_ROW else ()
    return ()


def _at_least(sizes: Sizes, count: int) -> bool:
    """Sizes that vary are taken to be large."""
    return not all(isinstance(size, int) for size in sizes) or math.prod(sizes) >= count
