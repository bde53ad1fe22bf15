"""The values that are the same in every run. Exporters often leave small computations on them unfolded."""

import math
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from ortops.errors import blaming

# Sizes, axes and factors are small; this bound keeps a search out of the network itself.
_MOST_ELEMENTS = 256
_FOLDED = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Reciprocal", "Sqrt", "Log", "Floor", "Ceil", "Min", "Max", "Equal"),
    *("Identity", "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Slice"),
    *("Gather", "Where", "Expand", "ConstantOfShape", "ReduceMin", "ReduceMax", "ReduceProd"),
}
_KEY, _OPSET, _OWNER = "ortops.constant", "ortops.opset", "ortops.owner"


def prepare(model: ir.Model) -> None:
    """Notes what nodes cannot see by themselves: the opset, and which initializers a caller may override."""
    version = model.opset_imports.get("") or model.opset_imports.get("ai.onnx", 1)
    for graph in model.graphs():
        graph.meta[_OPSET] = version
        for value in graph.inputs:
            if model.ir_version >= 4:
                value.meta[_KEY] = None
        for node in graph:
            for attribute in node.attributes.values():
                if attribute.type == ir.AttributeType.GRAPH:
                    attribute.as_graph().meta[_OWNER] = node


def owner(graph: ir.Graph) -> ir.Node | None:
    """The If or the loop of which `graph` is a body."""
    return graph.meta.get(_OWNER)


def opset(node: ir.Node) -> int:
    assert node.graph is not None
    return node.graph.meta[_OPSET]


def known(value: ir.Value) -> np.ndarray | None:
    """The contents of a small constant, or None."""
    pending = [value]
    while pending:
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
    if node is None or node.domain or node.op_type not in _FOLDED or not _is_small(value.shape):
        return []
    return [each for each in node.inputs if each is not None]


def _is_small(shape: ir.Shape | None) -> bool:
    return shape is not None and shape.is_static() and math.prod(shape.numpy()) <= _MOST_ELEMENTS


def _compute(value: ir.Value) -> np.ndarray | None:
    node = value.producer()
    if node is None or (node.domain, node.op_type) == ("", "Constant"):
        tensor = ir.convenience.get_const_tensor(value)
        if tensor is None or isinstance(tensor, ir.ExternalTensor) or tensor.size > _MOST_ELEMENTS:
            return None
        with blaming(f"the constant '{value.name}' is damaged"):
            return tensor.numpy()
    if (node.domain, node.op_type) == ("", "Shape"):
        return _sizes(node)
    operands = _operands(value)
    arrays = {each: each.meta[_KEY] for each in operands}
    if not operands or any(array is None for array in arrays.values()):
        return None
    if node.op_type == "Identity":
        return arrays[operands[0]]
    try:
        return runner([node], arrays)(arrays)
    except ValueError:  # Such a node is left for ONNX Runtime to report.
        return None


def _sizes(node: ir.Node) -> np.ndarray | None:
    shape = node.inputs[0] and node.inputs[0].shape
    if not isinstance(shape, ir.Shape) or not shape.is_static():
        return None
    start, end = node.attributes.get_int("start"), node.attributes.get_int("end")
    return np.array(shape.numpy()[start:end], np.int64)


Arrays = Mapping[ir.Value, np.ndarray]


def runner(nodes: list[ir.Node], examples: Arrays) -> Callable[[Arrays], np.ndarray]:
    """Runs `nodes` in ONNX Runtime, so with its rounding, and gives the last one's result."""
    inputs = [
        onnx.helper.make_tensor_value_info(
            str(value.name), onnx.helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim
        )
        for value, array in examples.items()
    ]
    output = onnx.helper.make_empty_tensor_value_info(str(nodes[-1].outputs[0].name))
    graph = onnx.helper.make_graph(
        [ir.serde.serialize_node(node) for node in nodes], "part", inputs, [output]
    )
    imports = [onnx.helper.make_opsetid("", opset(nodes[-1]))]
    model = onnx.helper.make_model(graph, opset_imports=imports, ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    open_session = cache(
        lambda: onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    )

    def run(arrays: Arrays) -> np.ndarray:
        try:
            return open_session().run(None, {value.name: array for value, array in arrays.items()})[0]
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
            raise ValueError(error) from error

    return run
