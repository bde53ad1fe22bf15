"""Static int8 quantization of a model's convolutions, also where it needs our library to run."""

import copy
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from ortops.errors import OrtopsError
from ortops.graph.collector import collector_paused
from ortops.graph.editing import Editor
from ortops.graph.files import PathLike, load_model, save_model
from ortops.graph.matching import kind
from ortops.graph.protos import all_nodes, opset_of
from ortops.inputs import Preprocessing, Sources, read_inputs
from ortops.quantization.calibration import calibrate
from ortops.quantization.preparation import folded, prepare
from ortops.quantization.qdq import activations_read, insert_quantizers
from ortops.runtime.opening import open_session
from ortops.runtime.session import CPU
from ortops.shapes import write_shapes

# Quantized between convolutions only. Elsewhere they handle boxes and scores, which 8 bits would ruin.
_LINKS = {"Add", "Clip", "Concat", "MaxPool", "Relu", "Resize"}
_FIRST_OPSET = 11


@collector_paused()
def quantize(
    model: onnx.ModelProto | PathLike,
    inputs: Sources,
    *,
    preprocessing: Preprocessing | None = None,
    exclude: Collection[str] = (),
    full_range: bool = False,
    libraries: Sequence[PathLike] = (),
) -> onnx.ModelProto:
    """A copy of `model` whose convolutions are int8. Our nodes stay in float.

    Args:
        model: A float32 model.
        inputs: What to calibrate on: images, `.npz` files, folders of either, or dictionaries of arrays.
        preprocessing: How images become tensors.
        exclude: Nodes to leave in float, by their name or their first output's.
        full_range: Use all 8 bits for weights. With 7, sums cannot saturate on x86 processors without VNNI.
        libraries: Other people's custom operators.
    """
    model = copy.deepcopy(model) if isinstance(model, onnx.ModelProto) else load_model(model)
    _check(model)
    with tempfile.TemporaryDirectory(prefix="ortops-") as name:
        path = Path(name, "float.onnx")
        excluded = prepare(model, exclude, path)
        del model  # From here on, the weights are in files.
        working = folded(path, libraries)
        editor = Editor(working)
        ir.external_data.set_base_dir(editor.graph, name)
        nodes = _choose_nodes(editor.graph, excluded)
        ranges = calibrate(working, path, nodes, read_inputs(working, inputs, preprocessing), libraries)
        insert_quantizers(editor, nodes, ranges, highest_level=127 if full_range else 64)
        editor.write_back()
        write_shapes(working)
        save_model(working, path := Path(name, "int8.onnx"), external_weights=True)
        open_session(path, "the quantized model", provider=CPU, libraries=libraries, optimize=False)
        return load_model(path)


def _check(model: onnx.ModelProto) -> None:
    if any(node.op_type == "DequantizeLinear" for node in all_nodes(model)):
        raise OrtopsError("the model is quantized already")
    if opset_of(model) < _FIRST_OPSET:
        raise OrtopsError(f"quantization needs opset {_FIRST_OPSET} or later, got {opset_of(model)}")


def _choose_nodes(graph: ir.Graph, excluded: Collection[str]) -> list[ir.Node]:
    """The float32 convolutions with constant weights, and the links that lead from one to another."""
    weights = {None, *(value for value in graph.initializers.values() if value.dtype == ir.DataType.FLOAT)}
    fed: dict[ir.Value, ir.Node] = {}
    for node in graph:
        is_convolution = kind(node) == "Conv" and weights.issuperset(node.inputs[1:])
        is_link = kind(node) in _LINKS and all(value in fed for value in activations_read(node))
        if (is_convolution or is_link) and node.name not in excluded:
            fed[node.outputs[0]] = node
    chosen, wanted = [], set[ir.Value | None]()
    for result, node in reversed(fed.items()):
        if node.op_type == "Conv" or result in wanted:
            chosen.append(node)
            wanted.update(node.inputs)
    if not chosen:
        raise OrtopsError("nothing to quantize: the main graph has no float32 Conv with constant weights")
    return chosen[::-1]
