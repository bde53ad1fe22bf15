"""Operators that ONNX Runtime's quantizer and optimizer write, which have the shapes of standard ones."""

from dataclasses import dataclass, replace

import onnx

from ortops.shapes.corrections import CORRECTIONS
from ortops.shapes.node import Node
from ortops.shapes.sizes import Tensor
from ortops.shapes.standard import infer_standard

# Here `ReduceMean` has its axes in an attribute, as `QLinearReduceMean` does.
_OPSET = 17


@dataclass(frozen=True)
class _Equivalent:
    op_type: str
    operands: slice
    """Its inputs among the node's own, which include scales and zero points."""
    typed_like: int = 0
    """The input whose element type the result has."""


_FIRST, _TWO_QUANTIZED = slice(0, 1), slice(0, 4, 3)
_EQUIVALENTS = {
    "QLinearAdd": _Equivalent("Add", _TWO_QUANTIZED),
    "QLinearMul": _Equivalent("Mul", _TWO_QUANTIZED),
    "QLinearConv": _Equivalent("Conv", _TWO_QUANTIZED, typed_like=7),
    "QLinearConcat": _Equivalent("Concat", slice(2, None, 3), typed_like=1),
    "QLinearSigmoid": _Equivalent("Sigmoid", _FIRST),
    "QLinearLeakyRelu": _Equivalent("LeakyRelu", _FIRST),
    "QLinearSoftmax": _Equivalent("Softmax", _FIRST),
    "QLinearAveragePool": _Equivalent("AveragePool", _FIRST),
    "QLinearGlobalAveragePool": _Equivalent("GlobalAveragePool", _FIRST),
    "QLinearReduceMean": _Equivalent("ReduceMean", _FIRST),
    "QLinearWhere": _Equivalent("Where", slice(1, 5, 3), typed_like=1),
    "QGemm": _Equivalent("Gemm", _TWO_QUANTIZED, typed_like=8),
    "QuantizeLinear": _Equivalent("Relu", _FIRST, typed_like=2),
    "DequantizeLinear": _Equivalent("Relu", _FIRST, typed_like=1),
    "FusedConv": _Equivalent("Conv", slice(0, 2)),
    "FusedGemm": _Equivalent("Gemm", slice(0, 2)),
    "NhwcMaxPool": _Equivalent("MaxPool", _FIRST),
}
# The result's type where the input that would give it is absent.
_DEFAULT_TYPES = {"QGemm": onnx.TensorProto.FLOAT, "QuantizeLinear": onnx.TensorProto.UINT8}


def infer_equivalent(node: Node) -> list[Tensor]:
    """The node's output, or nothing if it is none of these operators."""
    name = node.proto.op_type
    if node.proto.domain != "com.microsoft" or name not in _EQUIVALENTS:
        return []
    equivalent = _EQUIVALENTS[name]
    operands = [
        replace(each or Tensor(), dtype=onnx.TensorProto.FLOAT, values=None)
        for each in node.inputs[equivalent.operands]
    ]
    if equivalent.op_type == "Where":
        operands.insert(0, node.input(0))
    is_nhwc = node.attribute("channels_last") or name == "NhwcMaxPool"
    if is_nhwc and operands and (shape := operands[0].shape):
        operands[0] = operands[0].with_shape([shape[0], shape[-1], *shape[1:-1]])
    result = _infer(equivalent.op_type, node, operands)
    if is_nhwc and (shape := result.shape):
        result = result.with_shape([shape[0], *shape[2:], *shape[1:2]])
    is_typed = node.has_input(equivalent.typed_like)
    dtype = node.input(equivalent.typed_like).dtype if is_typed else _DEFAULT_TYPES.get(name, 0)
    return [replace(result, dtype=dtype)]


def _infer(op_type: str, node: Node, operands: list[Tensor]) -> Tensor:
    known = onnx.defs.get_schema(op_type, _OPSET).attributes
    proto = onnx.helper.make_node(op_type, [f"in{index}" for index in range(len(operands))], ["out"])
    proto.attribute.extend(each for each in node.proto.attribute if each.name in known)
    [result] = infer_standard(proto, operands, {"": _OPSET})
    correct = CORRECTIONS.get(op_type)
    return correct(Node(proto, [*operands], node.constraints), result) if correct else result
