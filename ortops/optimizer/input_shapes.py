"""Fixing the sizes of a model's inputs."""

import onnx
import onnx_ir as ir

from ortops.errors import OrtopsError
from ortops.graph import matching as m
from ortops.graph.constants import FOLDABLE, known
from ortops.graph.editing import Edit, rewrite
from ortops.graph.protos import NO_NAMES
from ortops.graph.values import Value
from ortops.optimizer.options import InputShapes


def fix_input_shapes(model: onnx.ModelProto, shapes: InputShapes) -> int:
    """Other inputs follow where they share the name of a size. Returns how many inputs changed."""
    inputs = {
        value.name: value.type.tensor_type
        for value in model.graph.input
        if value.type.HasField("tensor_type")
    }
    before = [tensor.SerializeToString() for tensor in inputs.values()]
    numbers: dict[str, set[int]] = {}
    for name, sizes in shapes.items():
        if name not in inputs:
            weights = {tensor.name for tensor in model.graph.initializer}
            listed = ", ".join(repr(each) for each in inputs if each not in weights)
            raise OrtopsError(f"the model has no input {name!r}; it has {listed}")
        for symbol, size in _fix(name, inputs[name], list(sizes)):
            numbers.setdefault(symbol, set()).add(size)
    for dim in (dim for name, tensor in inputs.items() if name not in shapes for dim in tensor.shape.dim):
        if dim.dim_param not in NO_NAMES and len(numbers.get(dim.dim_param, ())) == 1:
            [dim.dim_value] = numbers[dim.dim_param]
    return sum(old != tensor.SerializeToString() for old, tensor in zip(before, inputs.values(), strict=True))


def _fix(name: str, tensor: onnx.TypeProto.Tensor, sizes: list[int]) -> list[tuple[str, int]]:
    """Returns the name that each size had, with its number."""
    if not tensor.HasField("shape"):
        tensor.shape.CopyFrom(onnx.TensorShapeProto(dim=[{}] * len(sizes)))
    if len(tensor.shape.dim) != len(sizes):
        raise OrtopsError(f"the input {name!r} has {len(tensor.shape.dim)} axes, got the shape {sizes}")
    named = []
    for axis, (dim, size) in enumerate(zip(tensor.shape.dim, sizes, strict=True)):
        if size == -1:
            continue
        if dim.dim_value > 0 and dim.dim_value != size:
            raise OrtopsError(
                f"axis {axis} of the input {name!r} is fixed at {dim.dim_value}, and the model's constants "
                f"may depend on that; it cannot become {size}"
            )
        named.append((dim.dim_param, size))
        dim.dim_value = size
    return named


@rewrite("computation on fixed sizes -> constant", "Shape", *FOLDABLE)
def fixed_sizes(node: ir.Node, edit: Edit) -> list[Value]:
    m.expect(not any(value.is_graph_output() for value in node.outputs))
    arrays = [known(value) for value in node.outputs]
    m.expect(all(array is not None and array.dtype.kind in "biu" for array in arrays))
    return [edit.constant(m.constant(value)) for value in node.outputs]


@rewrite("size computed from fixed sizes -> constant", "Resize", "Pad", "TopK", "LongTopK")
def computed_sizes(node: ir.Node, edit: Edit) -> list[Value]:
    """Detectors compute the size of their resized image in floats, which shape inference does not follow.

    ONNX Runtime would, but only as far as the first of our nodes.
    """
    m.expect(not all(isinstance(size, int) for size in m.shape(node.outputs[0])))
    computed = [
        each for each in node.inputs[1:] if each and each.producer() and not m.made_by(each, "Constant")
    ]
    m.expect(computed)
    constants = {each: edit.constant(m.constant(each)) for each in computed}
    return edit.copy(node, [constants.get(each, each) if each else None for each in node.inputs])
