"""Between `Tensor` and ONNX's protobuf messages."""

import math
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from ortops.errors import blaming
from ortops.graph.protos import NO_NAMES
from ortops.shapes.sizes import MAX_VALUES, Size, Tensor, is_unknown, symbol, text, unknown

INTEGERS = (TensorProto.INT32, TensorProto.INT64)
# Integers may be sizes or axes, booleans a loop's condition, floats a range or the scales of a Resize.
_LONGEST_READ: dict[int, int] = {
    **dict.fromkeys(INTEGERS, MAX_VALUES),
    TensorProto.BOOL: 1,
    TensorProto.FLOAT: 5,
}


def read_type(proto: onnx.TypeProto) -> Tensor:
    kind = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        element = read_type(getattr(proto, kind).elem_type)
        return Tensor(element.dtype, containers=(kind, *element.containers))
    tensor = proto.tensor_type
    return Tensor(
        tensor.elem_type, tuple(map(_read_size, tensor.shape.dim)) if tensor.HasField("shape") else None
    )


def _read_size(dim: onnx.TensorShapeProto.Dimension) -> Size:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return unknown() if dim.dim_param in NO_NAMES else symbol(dim.dim_param)


def read_constant(proto: TensorProto) -> Tensor:
    tensor = Tensor(proto.data_type, tuple(proto.dims))
    is_short = len(proto.dims) <= 1 and math.prod(proto.dims) <= _LONGEST_READ.get(proto.data_type, -1)
    if is_short and proto.data_location != TensorProto.EXTERNAL:
        with blaming(f"the constant '{proto.name}' is damaged"):
            return replace(tensor, values=tuple(numpy_helper.to_array(proto).ravel().tolist()))
    return tensor


def read_constant_node(node: onnx.NodeProto) -> Tensor:
    [attribute] = node.attribute
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.SparseTensorProto):
        return Tensor(value.values.data_type, tuple(value.dims))
    if not isinstance(value, TensorProto):
        kind = attribute.name.removeprefix("value_").removesuffix("s")
        value = numpy_helper.from_array(
            np.array(value, {"int": np.int64, "float": np.float32}.get(kind, object))
        )
    return read_constant(value)


def write_type(tensor: Tensor, proto: onnx.TypeProto) -> None:
    proto.ClearField("tensor_type")
    for container in tensor.containers:
        proto = getattr(proto, container).elem_type
    proto.tensor_type.elem_type = tensor.dtype
    proto.tensor_type.ClearField("shape")
    if tensor.shape is None:
        return
    proto.tensor_type.shape.SetInParent()
    for size in tensor.shape:
        dim = proto.tensor_type.shape.dim.add()
        if isinstance(size, int):
            dim.dim_value = size
        elif not is_unknown(size):
            dim.dim_param = text(size)
