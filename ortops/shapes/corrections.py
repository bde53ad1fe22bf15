"""Where onnx-shape-inference guesses, or gives up on something that detectors need.

ONNX Runtime folds `Shape` nodes from `value_info` and shares buffers between tensors whose sizes have the
same names. So a size that is only likely, such as the first of two that broadcast, would change results.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import onnx
import sympy

from ortops.errors import OrtopsError
from ortops.shapes.node import Node
from ortops.shapes.protos import INTEGERS
from ortops.shapes.sizes import (
    MAX_VALUES,
    Constraints,
    Shape,
    Size,
    Tensor,
    is_negative,
    plain,
    shape_text,
    unknown,
    unknowns,
)

_TO_THE_END = 2**31 - 1


Correction = Callable[[Node, Tensor], Tensor]
CORRECTIONS: dict[str, Correction] = {}


def _corrects(op_types: str) -> Callable[[Correction], Correction]:
    def register(correction: Correction) -> Correction:
        CORRECTIONS.update(dict.fromkeys(op_types.split(), correction))
        return correction

    return register


def _are_numbers(items: Iterable[Any] | None) -> bool:
    return items is not None and all(isinstance(item, int) for item in items)


def _broadcast_size(sizes: Iterable[Size]) -> Size:
    distinct = set(sizes) - {1}
    numbers = [size for size in distinct if isinstance(size, int)]
    if numbers or len(distinct) <= 1:
        return next(iter(numbers or distinct), 1)
    return unknown()  # Either one may be 1.


def _broadcast(shapes: list[Shape | None]) -> Shape | None:
    if None in shapes:
        return None
    columns = zip_longest(*(reversed(shape or ()) for shape in shapes), fillvalue=1)
    return tuple(map(_broadcast_size, columns))[::-1]


@_corrects(
    "Add Sub Mul Mod Pow BitShift BitwiseAnd BitwiseOr BitwiseXor And Or Xor StringConcat "
    "Less Greater LessOrEqual GreaterOrEqual Max Min Mean Sum"
)
def _elementwise(node: Node, output: Tensor) -> Tensor:
    shapes = [tensor.shape for tensor in node.inputs if tensor]
    if output.shape is None:
        return output
    shape = _broadcast(shapes)
    return output if shape == output.shape else output.with_shape(shape)


@_corrects("Div")
def _div(node: Node, output: Tensor) -> Tensor:
    output = _elementwise(node, output)
    match node.input(0).values, node.input(1).values:
        case (tuple(sizes), (int(divisor),)) if (
            divisor > 0 and output.dtype in INTEGERS and not output.values
        ):
            is_size = node.constraints.is_at_least
            values = tuple(plain(size // divisor) if is_size(size, 0) else unknown() for size in sizes)
            return replace(output, values=values)
    return output


def _columns(node: Node) -> list[tuple[Any, ...]]:
    """The inputs' values side by side, if all are known and none needs broadcasting."""
    rows = [node.input(index).values or () for index in range(len(node.inputs))]
    return list(zip(*rows, strict=True)) if len(set(map(len, rows))) == 1 else []


@_corrects("Equal")
def _equal(node: Node, output: Tensor) -> Tensor:
    """With Where, this is how PyTorch's exporter replaces the -1 in the shape of an Expand."""
    output = _elementwise(node, output)
    pairs, is_size = _columns(node), node.constraints.is_at_least
    if pairs and node.input(0).dtype in INTEGERS:
        decided = (a == b or _are_numbers([a, b]) or (is_size(a, 0) and is_negative(b)) for a, b in pairs)
        return replace(output, values=tuple(a == b for a, b in pairs)) if all(decided) else output
    return output


@_corrects("Where")
def _where(node: Node, output: Tensor) -> Tensor:
    output = _elementwise(node, output)
    return replace(output, values=tuple(a if take else b for take, a, b in _columns(node)) or output.values)


@_corrects("Expand")
def _expand(node: Node, output: Tensor) -> Tensor:
    return output.with_shape(_broadcast([node.input(0).shape, node.input(1).elements()]))


@_corrects("ConstantOfShape")
def _constant_of_shape(node: Node, output: Tensor) -> Tensor:
    output = output.with_shape(node.input(0).elements())
    match output.shape:
        case (int(length),) if output.dtype in INTEGERS and 0 <= length <= MAX_VALUES:
            return replace(
                output, values=(onnx.numpy_helper.to_array(node.attribute("value")).item(),) * length
            )
    return output


@_corrects("Einsum")
def _einsum(node: Node, output: Tensor) -> Tensor:
    terms, arrow, result = node.attribute("equation").decode().replace(" ", "").partition("->")
    if output.shape is None or not arrow or "." in terms:
        return output.rank_only()
    sizes = [size for tensor in node.inputs if tensor for size in tensor.shape or ()]
    labelled = list(zip(terms.replace(",", ""), sizes, strict=False))
    return output.with_shape(_broadcast_size(s for name, s in labelled if name == label) for label in result)


@_corrects("Reshape")
def _reshape(node: Node, output: Tensor) -> Tensor:
    data, target = node.input(0), node.integers(1, "shape")
    if target is None:
        return Tensor(data.dtype)
    before, shape = data.shape, [_reshaped_size(node, target, axis) for axis in range(len(target))]
    if -1 in target:
        axis = target.index(-1)
        others = math.prod(shape[:axis] + shape[axis + 1 :])
        shape[axis] = unknown() if before is None or others == 0 else plain(math.prod(before) // others)
    if before is not None and _are_numbers([*shape, *before]) and math.prod(shape) != math.prod(before):
        raise OrtopsError(f"Reshape: cannot give {shape_text(before)} the shape {shape_text(target)}")
    keeps_values = len(shape) <= 1 and _are_numbers(shape)
    return Tensor(data.dtype, tuple(shape), data.values if keeps_values else None)


def _reshaped_size(node: Node, target: Shape, axis: int) -> Size:
    """A computed entry may turn out to be -1, or the 0 that copies the input's size."""
    size, before = target[axis], node.input(0).shape
    if not node.constraints.is_at_least(size, 0):
        return unknown()
    if node.attribute("allowzero") or node.constraints.is_at_least(size, 1):
        return size
    if before is not None and axis >= len(before):
        return size
    copied = unknown() if before is None else before[axis]
    if size == 0:
        return copied
    if copied == size or (copied / size).is_integer:
        return size
    # Were it 0 the input would be empty, and the run would fail for lack of another entry that can be 0.
    others = (other for index, other in enumerate(target) if index != axis)
    empties_input = before is not None and (sympy.Mul(*before) / size).as_numer_denom()[1].is_Integer
    would_fail = empties_input and all(node.constraints.is_at_least(other, 1) for other in others)
    return size if would_fail else unknown()


@_corrects("Slice")
def _slice(node: Node, output: Tensor) -> Tensor:
    data, starts, ends = node.input(0), node.integers(1, "starts"), node.integers(2, "ends")
    axes = node.integers(3, "axes", starts and range(len(starts)))
    if data.shape is None or not _are_numbers(axes):
        return data.rank_only()
    shape, values = list(data.shape), data.values
    operands = (starts, ends, node.integers(4, "steps", [1] * len(axes)))
    for index, axis in enumerate(axes):
        start, end, step = (unknown() if items is None else items[index] for items in operands)
        size = shape[axis]
        if _are_numbers([size, start, end, step]) and (step > 0 or (start >= -size and end < _TO_THE_END)):
            shape[axis], values = len(range(size)[start:end:step]), values and values[start:end:step]
        else:
            shape[axis], values = _slice_length(size, start, end, step, node.constraints), None
    return Tensor(data.dtype, tuple(shape), values)


def _slice_length(size: Size, start: Size, end: Size, step: Size, constraints: Constraints) -> Size:
    if step == -1 and start == -1 and isinstance(end, int) and end <= -_TO_THE_END:
        return size
    has_signs = all(is_negative(index) or constraints.is_at_least(index, 0) for index in (start, end))
    if not has_signs or not isinstance(step, int) or step <= 0:
        return unknown()
    # A start past the end and an end before the start need no cut of their own: the length is cut to 0.
    first = constraints.larger(size + start, 0) if is_negative(start) else start
    if isinstance(end, int) and end >= _TO_THE_END:
        last = size
    else:
        last = size + end if is_negative(end) else constraints.smaller(size, end)
    return _steps(constraints.larger(last - first, 0), step)


def _steps(span: Size, step: int) -> Size:
    return span if step == 1 else plain((span + step - 1) // step)


@_corrects("Range")
def _range(node: Node, output: Tensor) -> Tensor:
    match [node.input(index).values for index in range(3)]:
        case [(start,), (limit,), (int(step),)] if step > 0:
            return output.with_shape([_steps(node.constraints.larger(limit - start, 0), step)])
        case [(start,), (limit,), (step,)] if all(
            isinstance(v, int | float) and v % 1 == 0 for v in (start, limit, step)
        ):
            return output
    return output.rank_only()


@_corrects("Squeeze")
def _squeeze(node: Node, output: Tensor) -> Tensor:
    axes, shape = node.integers(1, "axes", ()), node.input(0).shape
    if not _are_numbers(axes):
        return output.with_shape(None)
    if axes:
        return output
    # Without axes, every size that turns out to be 1 goes.
    return output if _are_numbers(shape) and not node.input(1).shape else output.with_shape(None)


@_corrects("Concat")
def _concat(node: Node, output: Tensor) -> Tensor:
    """ONNX Runtime skips empty inputs, such as those of a loop without trips, whatever their other sizes."""
    if output.shape is None:
        return output
    shapes = [node.input(index).shape or () for index in range(len(node.inputs))]
    shape = list(output.shape)
    for axis, sizes in enumerate(zip(*(each for each in shapes if 0 not in each), strict=True)):
        if axis != node.attribute("axis") % len(shape):
            numbers = (size for size in sizes if isinstance(size, int))
            shape[axis] = sizes[0] if len(set(sizes)) == 1 else next(numbers, None) or unknown()
    return replace(output, shape=tuple(shape))


@_corrects("Split")
def _split(node: Node, output: Tensor) -> Tensor:
    if output.shape is None or _are_numbers(node.integers(1, "split", ())):
        return output
    shape = list(output.shape)
    shape[node.attribute("axis", 0)] = unknown()
    return output.with_shape(shape)


@_corrects("Pad")
def _pad(node: Node, output: Tensor) -> Tensor:
    shape, pads = list(node.input(0).shape or ()), node.integers(1, "pads")
    axes = node.integers(3, "axes", range(len(shape)))
    if not shape or not _are_numbers(axes):
        return output.rank_only()
    for index, axis in enumerate(axes):
        shape[axis] = (
            unknown() if pads is None else plain(shape[axis] + pads[index] + pads[index + len(axes)])
        )
    return output.with_shape(shape)


@_corrects("Resize Upsample")
def _resize(node: Node, output: Tensor) -> Tensor:
    before, sizes = node.input(0).shape, node.input(3).elements()
    if before is None or output.shape is None:
        return output
    is_stretched = node.attribute("keep_aspect_ratio_policy", b"stretch") == b"stretch"
    is_cropped = node.attribute("coordinate_transformation_mode") == b"tf_crop_and_resize"
    scales = node.input(len(node.inputs[:3]) - 1).values
    shape = list(before)
    for index, axis in enumerate(node.attribute("axes", range(len(shape)))):
        if sizes:
            shape[axis] = sizes[index] if is_stretched else unknown()
        else:  # Kernels multiply in float32, which agrees with exact arithmetic only for simple scales.
            is_exact = scales and scales[index] * 64 % 1 == 0 and not is_cropped
            shape[axis] = output.shape[axis] if is_exact else unknown()
    return output.with_shape(shape)


@_corrects("MaxPool AveragePool LpPool")
def _pool(node: Node, output: Tensor) -> Tensor:
    before, kernel = node.input(0).shape, node.attribute("kernel_shape")
    if output.shape is None or before is None:
        return output
    ones, pads = [1] * len(kernel), node.attribute("pads", [0, 0] * len(kernel))
    steps = zip(kernel, node.attribute("strides", ones), node.attribute("dilations", ones), strict=True)
    is_same = node.attribute("auto_pad", b"").startswith(b"SAME")
    shape = list(output.shape)
    for axis, (taps, stride, dilation) in enumerate(steps):
        size, (head, tail), window = before[axis + 2], pads[axis :: len(kernel)], (taps - 1) * dilation + 1
        # ONNX Runtime departs from the specification in the first two cases.
        if is_same:
            is_doubtful = dilation > 1
        elif isinstance(size, int):
            is_doubtful = size + head + tail < window
        else:  # A last window that starts in the padding is dropped.
            is_doubtful = node.attribute("ceil_mode") and tail + stride > window
        if is_doubtful:
            shape[axis + 2] = unknown()
    return output.with_shape(shape)


@_corrects("ConvTranspose")
def _conv_transpose(node: Node, output: Tensor) -> Tensor:
    """ONNX Runtime does not stretch the output of a kernel that is shorter than its stride."""
    kernel, strides = (node.input(1).shape or ())[2:], node.attribute("strides", [])
    covers = _are_numbers(kernel) and all(
        taps >= stride for taps, stride in zip(kernel, strides, strict=False)
    )
    if output.shape and node.attribute("auto_pad", b"").startswith(b"SAME") and not covers:
        return output.with_shape([*output.shape[:2], *unknowns(len(output.shape) - 2)])
    return output


@_corrects("NonZero")
def _non_zero(node: Node, output: Tensor) -> Tensor:
    """For a scalar, ONNX says no rows and ONNX Runtime gives one."""
    return output.rank_only() if node.input(0).shape == () else output


@_corrects("RoiAlign MaxRoiPool")
def _roi(node: Node, output: Tensor) -> Tensor:
    features, boxes = node.input(0).shape, node.input(1).shape
    if output.shape and features and boxes:
        return output.with_shape([boxes[0], features[1], *output.shape[2:]])
    return output


@_corrects("Identity")
def _identity(node: Node, output: Tensor) -> Tensor:
    return node.input(0)
