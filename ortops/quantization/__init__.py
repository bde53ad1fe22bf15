"""Static int8 quantization of a model's convolutions, also where it needs our library to run."""

import copy
import tempfile
from collections.abc import Collection
from pathlib import Path

import onnx
from onnxruntime import GraphOptimizationLevel

from ortops.errors import OrtopsError
from ortops.graph.files import PathLike, load_model, save_model
from ortops.graph.protos import all_nodes
from ortops.inputs import Preprocessing, Sources, read_inputs
from ortops.quantization.calibration import calibrate
from ortops.quantization.preparation import folded, open_session, prepare
from ortops.quantization.qdq import Weights, activations_read, insert_quantizers
from ortops.shapes import write_shapes

# Quantized between convolutions only. Elsewhere they handle boxes and scores, which 8 bits would ruin.
_LINKS = {"Add", "Clip", "Concat", "MaxPool", "Relu", "Resize"}
_FIRST_OPSET = 11
_FIRST_PER_CHANNEL_OPSET = 13


def quantize(
    model: onnx.ModelProto | PathLike,
    inputs: Sources,
    *,
    preprocessing: Preprocessing | None = None,
    exclude: Collection[str] = (),
    full_range: bool = False,
) -> onnx.ModelProto:
    """A copy of `model` whose convolutions are int8. Our nodes stay in float.

    Args:
        model: A float32 model.
        inputs: What to calibrate on: images, `.npz` files, folders of either, or dictionaries of arrays.
        preprocessing: How images become tensors.
        exclude: Nodes to leave in float, by their name or their first output's.
        full_range: Use all 8 bits for weights. With 7, sums cannot saturate on x86 processors without VNNI.
    """
    model = copy.deepcopy(model) if isinstance(model, onnx.ModelProto) else load_model(model)
    _check(model)
    with tempfile.TemporaryDirectory(prefix="ortops-") as name:
        folder = Path(name)
        excluded = prepare(model, exclude, folder / "float.onnx")
        del model  # From here on, the weights are in files.
        working = folded(folder / "float.onnx")
        nodes = _choose_nodes(working.graph, excluded)
        ranges = calibrate(working, nodes, read_inputs(working, inputs, preprocessing), folder)
        weights = Weights(folder, 127 if full_range else 64, _opset(working) >= _FIRST_PER_CHANNEL_OPSET)
        insert_quantizers(working, {node.output[0] for node in nodes}, ranges, weights)
        write_shapes(working)
        save_model(working, folder / "int8.onnx", external_weights=True)
        open_session(folder / "int8.onnx", "the quantized model", GraphOptimizationLevel.ORT_ENABLE_ALL)
        return load_model(folder / "int8.onnx")


def _opset(model: onnx.ModelProto) -> int:
    return next((opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")), 0)


def _check(model: onnx.ModelProto) -> None:
    if any(node.op_type == "DequantizeLinear" for node in all_nodes(model)):
        raise OrtopsError("the model is quantized already")
    if _opset(model) < _FIRST_OPSET:
        raise OrtopsError(f"quantization needs opset {_FIRST_OPSET} or later, got {_opset(model)}")


def _choose_nodes(graph: onnx.GraphProto, excluded: Collection[str]) -> list[onnx.NodeProto]:
    """The float32 convolutions with constant weights, and the links that lead from one to another."""
    weights = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    fed: list[onnx.NodeProto] = []
    quantized: set[str] = set()
    for node in graph.node:
        is_convolution = node.op_type == "Conv" and weights.issuperset(filter(None, node.input[1:]))
        is_link = node.op_type in _LINKS and quantized.issuperset(activations_read(node))
        if (is_convolution or is_link) and not node.domain and node.name not in excluded:
            fed.append(node)
            quantized.add(node.output[0])
    chosen, wanted = [], set[str]()
    for node in reversed(fed):
        if node.op_type == "Conv" or node.output[0] in wanted:
            chosen.append(node)
            wanted.update(node.input)
    if not chosen:
        raise OrtopsError("nothing to quantize: the main graph has no float32 Conv with constant weights")
    return chosen[::-1]
