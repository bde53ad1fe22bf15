"""What is known of one new node's results: their types, and the elements of those that are shapes."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ortops import ops
from ortops.errors import OrtopsError, Unsupported
from ortops.graph.constants import evaluate
from ortops.graph.values import LONGEST_SHAPE, UNKNOWN_DTYPE, Size, Type, Value, onnx_type
from ortops.shapes import Tensor, infer_outputs
from ortops.shapes.sizes import symbol, unknown

_LONGEST_READ = 4096
_UNKNOWN = Type(UNKNOWN_DTYPE, (), has_rank=False)


def standard_types(
    node: onnx.NodeProto, inputs: Sequence[Value], opset: int, hint: Sequence[Size] | None
) -> list[Type]:
    """`hint` fills in the sizes that ONNX cannot infer."""
    if any(value.dtype == UNKNOWN_DTYPE for value in inputs):
        return [_UNKNOWN] * len(node.output)
    if node.op_type.endswith("OrEqual"):  # Their first schemas have no inference.
        opset = max(opset, 16)
    short = (value for value in inputs if value.constant is not None and value.constant.size <= _LONGEST_READ)
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, opset),
            node,
            {value.name: value.type.to_onnx() for value in inputs},
            {value.name: numpy_helper.from_array(np.asarray(value.constant)) for value in short},
            opset_imports=[helper.make_opsetid("", opset)],
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise Unsupported(f"{node.op_type} of opset {opset} cannot take its operands ({error})") from None
    return [
        _completed(inferred[name].tensor_type, hint) if name in inferred else _UNKNOWN for name in node.output
    ]


def _completed(tensor: onnx.TypeProto.Tensor, hint: Sequence[Size] | None) -> Type:
    shape = [
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim
    ]
    if not tensor.HasField("shape"):
        shape = list(hint or ())
    elif hint is not None:
        shape = [given if size is None else size for size, given in zip(shape, hint, strict=True)]
    if len(shape) > LONGEST_SHAPE or any(isinstance(size, int) and size < 0 for size in shape):
        raise Unsupported(f"its result would have the shape {shape}")
    return Type(_dtype(tensor.elem_type), tuple(shape), has_rank=tensor.HasField("shape") or hint is not None)


def declared_types(
    operator: ops.Operator, inputs: Mapping[str, Value], new_symbol: Callable[[], str]
) -> dict[str, Type]:
    """The outputs of one of our nodes, by the names that `operator` holds."""
    names = defaultdict[object, str](new_symbol)

    def symbolic(size: Size) -> object:
        if not isinstance(size, str):
            return unknown() if size is None else size
        names[symbol(size)] = size
        return symbol(size)

    def described(value: Value) -> Tensor:
        dtype = 0 if value.dtype == UNKNOWN_DTYPE else onnx_type(value.dtype)
        shape = tuple(map(symbolic, value.shape)) if value.type.has_rank else None
        elements = value.elements() if shape is not None and len(shape) <= 1 else None
        return Tensor(dtype, shape, None if elements is None else tuple(map(symbolic, elements)))

    try:
        outputs = infer_outputs(operator, {name: described(value) for name, value in inputs.items()})
    except OrtopsError as error:
        raise Unsupported(str(error)) from None
    return {
        name: Type(
            _dtype(tensor.dtype),
            tuple(size if isinstance(size, int) else names[size] for size in tensor.shape or ()),
            has_rank=tensor.shape is not None,
        )
        for name, tensor in outputs.items()
    }


def _dtype(element_type: int) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(element_type) if element_type else UNKNOWN_DTYPE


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
