"""Works out at export what does not depend on a model's inputs: constants, and the fixed parts of shapes."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from ortops.exporters.paddle.values import Size, Value

# Cheap in NumPy, and with the same results as in ONNX Runtime, which folds the others when it loads a model.
FOLDABLE = frozenset(
    """Abs Add And Cast Ceil Clip Concat ConstantOfShape Cos CumSum Div Equal Exp Expand Floor Gather Greater
    GreaterOrEqual Less LessOrEqual Log Max Min Mod Mul Neg Not Or Pow Range Reciprocal ReduceMax ReduceMin
    ReduceProd ReduceSum Reshape Sin Slice Split Sqrt Squeeze Sub Tile Transpose Unsqueeze Where""".split()  # noqa: SIM905
)


def evaluate(node: onnx.NodeProto, feeds: dict[str, np.ndarray], opset: int) -> list[np.ndarray]:
    inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in names] for names in (feeds, node.output))
    graph = onnx.helper.make_graph([node], "", inputs, outputs)
    with np.errstate(all="ignore"):
        return [np.asarray(result) for result in ReferenceEvaluator(graph, {"": opset}).run(None, feeds)]


def follow_sizes(node: onnx.NodeProto, tensors: Sequence[Value], opset: int) -> list[Size] | None:
    """What is known of the result of a node that only moves the elements of a shape around."""
    if not any(value.sizes for value in tensors) and node.op_type != "Concat":
        return None
    first = tensors[0].elements()
    if first is None:
        return None
    if node.op_type in ("Cast", "Reshape", "Squeeze", "Unsqueeze"):
        return first
    if node.op_type == "Concat" and tensors[0].rank == 1:
        parts = [value.elements() for value in tensors]
        return None if None in parts else [size for part in parts for size in part or ()]
    selection = constants_of(tensors[1:])
    if node.op_type in ("Slice", "Gather") and selection is not None and tensors[0].rank == 1:
        (picked,) = evaluate(node, {tensors[0].name: np.arange(len(first))} | selection, opset)
        return [first[position] for position in picked.flat]
    return None


def constants_of(tensors: Sequence[Value]) -> dict[str, np.ndarray] | None:
    """The tensors' contents by name, if all of them are constant."""
    known = {value.name: value.constant for value in tensors if value.constant is not None}
    return known if all(value.name in known for value in tensors) else None
