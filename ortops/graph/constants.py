"""The values that are the same in every run: constants, what follows from them, and fixed sizes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from ortops.errors import OrtopsError, blaming

# Cheap in NumPy, and with ONNX Runtime's results, but for the last bit of Exp, Log, Pow, Sin and Cos.
FOLDABLE = frozenset(
    """Abs Add And Cast CastLike Ceil Clip Concat ConstantOfShape Cos CumSum Div Equal Exp Expand Floor Gather
    Greater GreaterOrEqual Identity Less LessOrEqual Log Max Min Mod Mul Neg Not Or Pow Range Reciprocal
    ReduceMax ReduceMin ReduceProd ReduceSum Reshape Sin Slice Split Sqrt Squeeze Sub Tile Transpose Unsqueeze
    Where""".split()  # noqa: SIM905
)
# Sizes, axes and factors are small; this bound keeps a search out of the network itself.
_MOST_ELEMENTS = 256
_KEY, _VARIABLE = "ortops.constant", "ortops.variable"


def evaluate(node: onnx.NodeProto, feeds: Mapping[str, np.ndarray], opset: int) -> list[np.ndarray]:
    from onnx.reference import ReferenceEvaluator  # It is slow to import, and most models never need it.

    inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in names] for names in (feeds, node.output))
    graph = onnx.helper.make_graph([node], "", inputs, outputs)
    with np.errstate(all="ignore"), blaming(f"{node.op_type} cannot take these constants"):
        return [
            np.asarray(result) for result in ReferenceEvaluator(graph, {"": opset}).run(None, dict(feeds))
        ]


def note_variable(value: ir.Value) -> None:
    """Marks an initializer that is only the default of an input."""
    value.meta[_KEY], value.meta[_VARIABLE] = None, True


def is_variable(value: ir.Value) -> bool:
    return _VARIABLE in value.meta


def known(value: ir.Value) -> np.ndarray | None:
    """The contents of a small constant, or None. Exporters often leave computations on those unfolded."""
    pending = [value]
    while _KEY not in value.meta:
        current = pending[-1]
        missing = [each for each in _operands(current) if _KEY not in each.meta]
        if missing:
            pending += missing
        elif _KEY not in pending.pop().meta:
            current.meta[_KEY] = _compute(current)
    return value.meta[_KEY]


def _operands(value: ir.Value) -> list[ir.Value]:
    """The inputs from which `value` would be folded."""
    node = value.producer()
    if node is None or node.domain or node.op_type not in FOLDABLE:
        return []
    is_small = all(_is_small(output.shape) for output in node.outputs)
    return [each for each in node.inputs if each is not None] if is_small else []


def _is_small(shape: ir.Shape | None) -> bool:
    return shape is not None and shape.is_static() and math.prod(shape.numpy()) <= _MOST_ELEMENTS


def _compute(value: ir.Value) -> np.ndarray | None:
    node = value.producer()
    if node is None or (node.domain, node.op_type) == ("", "Constant"):
        return _stored(value)
    if (node.domain, node.op_type) == ("", "Shape"):
        return _sizes(node)
    operands = _operands(value)
    arrays = [each.meta[_KEY] for each in operands]
    if not operands or any(array is None for array in arrays):
        return None
    return arrays[0] if node.op_type == "Identity" else _folded(value, node, operands)


def _stored(value: ir.Value) -> np.ndarray | None:
    node = value.producer()
    if node is not None and "sparse_value" in node.attributes:
        return None
    with blaming(f"the constant '{value.name}' is damaged"):
        tensor = ir.convenience.get_const_tensor(value)
        if tensor is None or isinstance(tensor, ir.ExternalTensor) or tensor.size > _MOST_ELEMENTS:
            return None
        return tensor.numpy()


def _sizes(node: ir.Node) -> np.ndarray | None:
    shape = node.inputs[0] and node.inputs[0].shape
    if not isinstance(shape, ir.Shape):
        return None
    sizes = shape[node.attributes.get_int("start") : node.attributes.get_int("end")]
    return np.array(sizes, np.int64) if all(isinstance(size, int) and size >= 0 for size in sizes) else None


def _folded(value: ir.Value, node: ir.Node, operands: Sequence[ir.Value]) -> np.ndarray | None:
    assert node.version is not None
    feeds = {str(each.name): each.meta[_KEY] for each in operands}
    try:
        array = evaluate(ir.serde.serialize_node(node), feeds, node.version)[value.index() or 0]
    except OrtopsError:  # Such a node is left for ONNX Runtime to report.
        return None
    return array.astype(value.dtype.numpy()) if value.dtype else array
