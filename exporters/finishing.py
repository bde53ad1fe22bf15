"""The last steps of every export. Large weights join the model only here, so that no step copies them."""

from collections.abc import Callable
from contextlib import suppress
from operator import methodcaller

import onnx
import onnx_ir as ir

from ortops.errors import Unsupported
from ortops.graph.conversion import convert_opset
from ortops.graph.protos import opset_of
from ortops.graph.skeleton import LEFT_OUT
from ortops.graph.weights import external_tensors
from ortops.optimizer.options import Options
from ortops.optimizer.pipeline import optimize_in_place
from ortops.optimizer.precision import set_precision
from ortops.optimizer.record import record_target

DEFAULT_OPSET = 18
"""In later ones, ONNX Runtime's CUDA provider lacks Resize and Pad in most releases that we support."""

_MOST_ELEMENTS_KEPT = 1024


def finish(
    model: ir.Model,
    options: Options,
    *,
    speeding: bool = True,
    read: Callable[[ir.TensorProtocol], bytes] = methodcaller("tobytes"),
    verify: Callable[[onnx.ModelProto], None] | None = None,
) -> onnx.ModelProto:
    """The model as `ortops.optimize` would leave it, with its shapes. `model` is used up.

    Without `speeding`, the rewrites that only save time are left out. Unless `options` name an opset, a model
    in a later one than the default moves down to that if it can. `read` gives the bytes of a large weight.
    `verify` sees the model before its precision is lowered.
    """
    weights = _take_weights(model)
    proto = ir.to_proto(model)
    optimize_in_place(proto, options, speeding=speeding)
    if options.opset is None and opset_of(proto) > DEFAULT_OPSET:
        with suppress(Unsupported):
            convert_opset(proto, DEFAULT_OPSET)
    for tensor in external_tensors(proto):
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        tensor.raw_data = read(weights.pop(tensor.name))
    if verify:
        verify(proto)
    set_precision(proto, options.precision)
    if speeding:
        record_target(proto, options.target)
    return proto


def _take_weights(model: ir.Model) -> dict[str, ir.TensorProtocol]:
    weights = {}
    for name, value in model.graph.initializers.items():
        if (tensor := value.const_value) is not None and tensor.size > _MOST_ELEMENTS_KEPT:
            weights[name] = tensor
            value.const_value = ir.ExternalTensor(
                LEFT_OUT, None, None, tensor.dtype, shape=ir.Shape(tensor.shape.numpy()), name=name
            )
    return weights
