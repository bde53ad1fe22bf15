"""What changed between opsets, as far as ONNX's schemas do not say it.

Each function takes a node across one change, up or down. It amends the call, or returns other results.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ortops.errors import Unsupported
from ortops.graph.opsets import Call, NeedsOpset
from ortops.graph.values import Value, onnx_type

if TYPE_CHECKING:
    from ortops.graph.builder import Builder

NEWEST = 26
"""The last opset whose changes are listed here."""

Change = Callable[[Any, Call], list[Value] | None]
_CHANGES: dict[tuple[str, bool], list[tuple[int, Change]]] = defaultdict(list)
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
_MAPPING = "coordinate_transformation_mode"


@cache
def changes_between(op_type: str, source: int, target: int) -> list[Change]:
    """In the order in which a node meets them."""
    low, high = sorted((source, target))
    changes = sorted(_CHANGES[op_type, source < target], key=lambda pair: pair[0], reverse=source > target)
    return [change for opset, change in changes if low < opset <= high]


def _across(opset: int, is_up: bool, op_types: tuple[str, ...]) -> Callable[[Change], Change]:
    def register(change: Change) -> Change:
        for op_type in op_types:
            _CHANGES[op_type, is_up].append((opset, change))
        return change

    return register


def _up_to(opset: int, *op_types: str) -> Callable[[Change], Change]:
    return _across(opset, True, op_types)


def _down_from(opset: int, *op_types: str) -> Callable[[Change], Change]:
    return _across(opset, False, op_types)


def _new_choice(opset: int, op_type: str, name: str, *values: str) -> None:
    @_down_from(opset, op_type)
    def refuse(g: Builder, call: Call) -> None:
        if call.attributes.get(name) in values:
            raise NeedsOpset(f"{op_type} with {name}={call.attributes[name]}", opset)


_new_choice(19, "Resize", _MAPPING, "half_pixel_symmetric")
_new_choice(19, "Pad", "mode", "wrap")
_new_choice(18, "ScatterND", "reduction", "max", "min")
_new_choice(18, "ScatterElements", "reduction", "max", "min")


@_up_to(9, "Scan")
@_up_to(20, "DFT")
@_down_from(20, "DFT")
@_up_to(21, "GroupNormalization")
@_down_from(21, "GroupNormalization")
def _other_meaning(g: Builder, call: Call) -> None:
    raise Unsupported(f"{call.op_type} means something else in opset {g.opset}")


@_up_to(13, *_SOFTMAXES)
def _softmax_of_flattened_axes(g: Builder, call: Call) -> list[Value] | None:
    axis = call.attributes.setdefault("axis", 1)
    if axis == -1 or (call.x.type.has_rank and axis == call.x.rank - 1):
        return None
    rows = g.op(call.op_type, g.op("Flatten", call.x, axis=axis), axis=1)
    return [g.op("Reshape", rows, g.op("Shape", call.x), allowzero=1)]


@_down_from(13, *_SOFTMAXES)
def _softmax_of_one_axis(g: Builder, call: Call) -> list[Value] | None:
    axis = call.attributes.setdefault("axis", -1)
    if axis == -1 or axis == call.x.rank - 1:
        call.attributes["axis"] = call.x.rank - 1 if call.x.type.has_rank else -1
        return None
    order = list(range(call.x.rank))
    order[axis], order[-1] = order[-1], order[axis]
    return [g.transpose(g.op(call.op_type, g.transpose(call.x, order), axis=-1), order)]


@_up_to(16, "RoiAlign")
def _roi_align_without_shift(g: Builder, call: Call) -> None:
    call.attributes[_MAPPING] = "output_half_pixel"


@_down_from(16, "RoiAlign")
def _roi_align_with_shift(g: Builder, call: Call) -> None:
    if call.attributes.pop(_MAPPING, "half_pixel") == "half_pixel":
        raise NeedsOpset(f"RoiAlign with {_MAPPING}=half_pixel", 16)


@_up_to(20, "GridSample")
def _grid_sample_of_any_rank(g: Builder, call: Call) -> None:
    call.attributes["mode"] = call.attributes.get("mode", "bilinear").removeprefix("bi")


@_down_from(20, "GridSample")
def _grid_sample_of_images(g: Builder, call: Call) -> None:
    if call.x.rank != 4:
        raise NeedsOpset(f"GridSample of rank {call.x.rank}", 20)
    mode = call.attributes.get("mode", "linear")
    call.attributes["mode"] = mode if mode == "nearest" else f"bi{mode}"


@_up_to(10, "Upsample")
@_up_to(11, "Resize")
def _first_resize(g: Builder, call: Call) -> list[Value]:
    scales = call.input(1) or g.constant(call.attributes["scales"], np.float32)
    mode = call.attributes.get("mode", "nearest").removeprefix("bi")
    # ONNX Runtime's first Resize rounds down where it enlarges, and up where it shrinks.
    factors = np.ones(1) if call.op_type == "Upsample" or mode != "nearest" else scales.constant
    if factors is None or factors.min() < 1 < factors.max():
        raise Unsupported(f"opset {g.opset} has no nearest Resize that may both shrink and enlarge")
    rounding = "ceil" if factors.min() < 1 else "floor"
    settings: dict[str, Any] = {_MAPPING: "asymmetric", "mode": mode, "nearest_mode": rounding}
    return [g.op("Resize", call.x, None, scales, **settings)]


@_up_to(13, "Resize")
def _resize_with_optional_inputs(g: Builder, call: Call) -> None:
    if call.attributes.get(_MAPPING) == "tf_half_pixel_for_nn":
        raise Unsupported(f"opset {g.opset} has no Resize with {_MAPPING}=tf_half_pixel_for_nn")
    call.inputs[1:] = [None if each is None or each.count == 0 else each for each in call.inputs[1:]]


@_down_from(13, "Resize")
def _resize_with_required_inputs(g: Builder, call: Call) -> None:
    for index in (1, 2):
        call.set_input(index, call.input(index) or g.constant([], np.float32))


@_down_from(18, "Resize")
def resize_all_axes(g: Builder, call: Call) -> None:
    """Gives sizes or scales for every axis, in the place of the attribute `axes`."""
    is_plain = call.attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if "axes" in call.attributes and is_plain and call.attributes.get(_MAPPING) != "tf_crop_and_resize":
        axes, index = g.axes(call.x, call.attributes.pop("axes")), 2 if call.input(3) is None else 3
        same = g.shape(call.x) if index == 3 else g.constant(np.ones(call.x.rank, np.float32))
        call.inputs[index] = _placed(g, same, axes, call.inputs[index])


@_down_from(18, "Pad")
def _pad_all_axes(g: Builder, call: Call) -> None:
    if (given := call.input(3)) is not None and given.constant is not None:
        axes, rank = g.axes(call.x, given), call.x.rank
        places = [*axes, *(axis + rank for axis in axes)]
        call.inputs[1], call.inputs[3] = _placed(g, g.constant([0] * 2 * rank), places, call.inputs[1]), None


def _placed(g: Builder, vector: Value, places: list[int], numbers: Value | None) -> Value:
    """`vector`, with `numbers` at these places."""
    assert numbers is not None and vector.count is not None
    order = np.arange(vector.count)
    order[places] = vector.count + np.arange(len(places))
    return g.take(g.concat([vector, numbers], 0), order, 0)


@_up_to(18, "Split")
def _split_by_count(g: Builder, call: Call) -> None:
    if call.input(1) is None and "split" not in call.attributes:
        call.attributes["num_outputs"] = call.results


@_down_from(18, "Split")
def _split_by_sizes(g: Builder, call: Call) -> None:
    """With `num_outputs`, the last part may be shorter."""
    if count := call.attributes.pop("num_outputs", None):
        length = g.vector(g.size(call.x, call.attributes.get("axis", 0)))
        parts = [(length + (count - 1)) / count] * (count - 1)
        call.set_input(1, g.concat([*parts, length - parts[0] * (count - 1)] if parts else [length], 0))


@_down_from(15, "Shape")
def _part_of_a_shape(g: Builder, call: Call) -> list[Value] | None:
    start, end = call.attributes.pop("start", 0), call.attributes.pop("end", 2**63 - 1)
    return None if (start, end) == (0, 2**63 - 1) else [g.op("Slice", g.op("Shape", call.x), [start], [end])]


@_down_from(14, "Reshape")
def _reshape_to_zeros(g: Builder, call: Call) -> None:
    """Without `allowzero` a 0 copies the input's size, so the input first gets zeros in those places."""
    shape = call.inputs[1]
    assert shape is not None
    if not call.attributes.pop("allowzero", 0) or (shape.constant is not None and shape.constant.all()):
        return
    if shape.count is None:
        raise NeedsOpset("Reshape with allowzero=1 to a shape of unknown length", 14)
    column = g.op("Reshape", call.x, [-1] + [1] * (shape.count - 1))
    # Not a cast to bool and back, after which OpenVINO gives wrong results.
    call.inputs[0] = g.op("Expand", column, g.cast(~shape.equals(0), np.int64))


@_down_from(13, "ReduceSum")
@_down_from(18, *(f"Reduce{name}" for name in _REDUCTIONS))
def _reduce_given_axes(g: Builder, call: Call) -> None:
    if (axes := call.input(1)) is not None and axes.count:
        call.attributes.pop("noop_with_empty_axes", None)


@_down_from(13, "QuantizeLinear", "DequantizeLinear")
def _one_scale(g: Builder, call: Call) -> None:
    if (scale := call.input(1)) is None or scale.count != 1:
        raise NeedsOpset(f"{call.op_type} with a scale for each channel", 13)
    call.attributes.pop("axis", None)


@_down_from(19, "AveragePool")
@_up_to(19, "AveragePool")
def _average_past_the_padding(g: Builder, call: Call) -> None:
    """ONNX Runtime's kernels before and from opset 19 divide such windows differently."""
    attributes = call.attributes
    if not (attributes.get("ceil_mode") and attributes.get("count_include_pad")):
        return
    is_unpadded = not any(attributes.get("pads", ())) and "SAME" not in attributes.get("auto_pad", "")
    if is_unpadded and g.opset < 19:  # From 19 on, only the cells of the map count then.
        attributes["count_include_pad"] = 0
    elif is_unpadded and _windows_fit(call):
        attributes["ceil_mode"] = 0
    else:
        what = "AveragePool with ceil_mode and count_include_pad"
        raise NeedsOpset(what, 19) if g.opset < 19 else Unsupported(f"{what} changes in opset 19")


def _windows_fit(call: Call) -> bool:
    """Whether the last window of each axis is known to end with the map."""
    kernel = call.attributes["kernel_shape"]
    axes = zip(call.x.shape[2:], kernel, call.attributes.get("strides", [1] * len(kernel)), strict=True)
    return all(isinstance(size, int) and (size - width) % stride == 0 for size, width, stride in axes)


@_up_to(11, "Scatter")
def _renamed_scatter(g: Builder, call: Call) -> list[Value]:
    return [g.op("ScatterElements", *call.inputs, **call.attributes)]


# Operators that earlier opsets spell with several nodes.


@_down_from(12, "GreaterOrEqual", "LessOrEqual")
def _or_equal(g: Builder, call: Call) -> list[Value]:
    return [g.op(call.op_type.removesuffix("OrEqual"), *call.inputs) | g.op("Equal", *call.inputs)]


@_down_from(12, "Min", "Max")
def _extreme_of_integers(g: Builder, call: Call) -> list[Value] | None:
    if call.x.dtype.kind != "i":
        return None
    best = call.x
    for other in filter(None, call.inputs[1:]):
        best = g.where(other < best if call.op_type == "Min" else other > best, other, best)
    return [best]


@_down_from(14, "HardSwish")
def _hard_swish(g: Builder, call: Call) -> list[Value]:
    return [call.x * g.op("HardSigmoid", call.x, alpha=1 / 6, beta=0.5)]


@_down_from(15, "CastLike")
def _cast_like(g: Builder, call: Call) -> list[Value]:
    return [g.op("Cast", call.x, to=onnx_type((call.inputs[1] or call.x).dtype))]


@_down_from(17, "LayerNormalization")
def _layer_normalization(g: Builder, call: Call) -> list[Value] | None:
    if call.results > 1:
        return None
    axis, x = call.attributes.get("axis", -1), g.cast(call.x, np.float32)
    axes = list(range(axis if axis < 0 else axis - x.rank, 0))
    centered = x - g.op("ReduceMean", x, axes)
    spread = g.op("Sqrt", g.op("ReduceMean", centered**2, axes) + call.attributes.get("epsilon", 1e-5))
    scaled = g.op("Mul", g.cast(centered / spread, call.x.dtype), call.inputs[1])
    return [scaled if (bias := call.input(2)) is None else scaled + bias]


@_down_from(18, "Mish")
def _mish(g: Builder, call: Call) -> list[Value]:
    return [call.x * g.op("Tanh", g.op("Softplus", call.x))]


@_down_from(20, "Gelu")
def _gelu(g: Builder, call: Call) -> list[Value]:
    x = call.x
    if call.attributes.get("approximate") == "tanh":
        return [x * (g.op("Tanh", (x + x**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5]
    return [x * (g.op("Erf", x / math.sqrt(2)) + 1) * 0.5]
