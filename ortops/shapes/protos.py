"""Between `Tensor` and ONNX's protobuf messages."""

import math
from dataclasses import replace

import onnx
from onnx import TensorProto, numpy_helper

from ortops.shapes.sizes import MAX_VALUES, Size, Tensor, is_unknown, symbol, text, unknown

INTEGERS = (TensorProto.INT32, TensorProto.INT64)
_READ_TYPES = (*INTEGERS, TensorProto.BOOL, TensorProto.FLOAT, TensorProto.DOUBLE)
# Exporters write these for every free size, without meaning that the sizes are equal.
_NO_NAMES = ("", "?", "*", "-1", "None")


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
    return unknown() if dim.dim_param in _NO_NAMES else symbol(dim.dim_param)


def read_constant(proto: TensorProto) -> Tensor:
    tensor = Tensor(proto.data_type, tuple(proto.dims))
    is_short = len(proto.dims) <= 1 and math.prod(proto.dims) <= MAX_VALUES
    if is_short and proto.data_type in _READ_TYPES and proto.data_location != TensorProto.EXTERNAL:
        return replace(tensor, values=tuple(numpy_helper.to_array(proto).ravel().tolist()))
    return tensor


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
