"""Brings a float model into the form in which it is quantized."""

from collections.abc import Collection, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime

from ortops.errors import OrtopsError, Unsupported
from ortops.graph import matching as m
from ortops.graph.changes import resize_all_axes
from ortops.graph.conversion import call_of, convert_opset, freeze_initializers
from ortops.graph.editing import Edit, Editor, rewrite
from ortops.graph.files import PathLike, load_model, save_model
from ortops.graph.nodes import Names
from ortops.graph.outline import Outline
from ortops.graph.protos import all_nodes, opset_of
from ortops.graph.values import Value
from ortops.optimizer.clues import CPU_ONLY
from ortops.optimizer.nhwc.undoing import TO_CHANNELS_FIRST
from ortops.optimizer.options import Options
from ortops.optimizer.pipeline import apply_rewrites, optimize_in_place
from ortops.quantization.qdq import FIRST_PER_CHANNEL_OPSET
from ortops.runtime.opening import open_session
from ortops.runtime.session import CPU

_FIRST_OPSET = 11


def prepare(model: onnx.ModelProto, exclude: Collection[str], path: Path) -> set[str]:
    """Saves the model for `folded`, and gives the names of the excluded nodes. `model` is used up."""
    if any(node.op_type == "DequantizeLinear" for node in all_nodes(model)):
        raise OrtopsError("the model is quantized already")
    _name_nodes(model.graph)
    names = {key: node.name for node in model.graph.node for key in (node.output[0], node.name)}
    if unknown := set(exclude) - set(names):
        raise OrtopsError(f"cannot exclude {sorted(unknown)}: the model has no such node")
    freeze_initializers(model)
    _lift_opset(model)
    optimize_in_place(model, Options(), speeding=False)
    if Outline(model).has(*CPU_ONLY):  # Only a standard Conv can be quantized.
        apply_rewrites(model, TO_CHANNELS_FIRST)
    if Outline(model).has("Resize") and (editor := Editor(model)).apply(_resize_without_axes):
        editor.write_back()
    save_model(model, path, external_weights=True)
    return {names[key] for key in exclude}


def folded(path: Path, libraries: Sequence[PathLike]) -> onnx.ModelProto:
    """The saved model with constants and batch normalisations folded. Its weights stay in a file."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # That of the file.
    options.optimized_model_filepath = str(path.with_name("folded.onnx"))
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    open_session(path, "the model", provider=CPU, libraries=libraries, options=options)
    model = load_model(options.optimized_model_filepath, weights=False)
    del model.opset_import[:]  # ONNX Runtime imports every domain it knows.
    model.opset_import.extend(load_model(path, weights=False).opset_import)
    if Outline(model).has("Resize"):
        _isolate_unusual_resizes(model)
    _name_nodes(model.graph)
    return model


def _isolate_unusual_resizes(model: onnx.ModelProto) -> None:
    """Flattens and restores the input of each, which ends a chain of int8 nodes.

    It also keeps ONNX Runtime from moving the node to channels-last, where it cannot run it.
    """
    editor = Editor(model)
    for node in filter(_is_unusual, editor.nodes("Resize")):
        with editor.at(node) as g:
            x = node.inputs[0]
            g.set_input(0, g.op("Reshape", g.op("Flatten", x), g.op("Shape", x)))
    editor.write_back()


def _is_unusual(resize: ir.Node) -> bool:
    """An int8 Resize keeps its input's range, which a cubic one overshoots and a crop may leave."""
    attributes = resize.attributes
    return (
        attributes.get_string("mode") == "cubic"
        or attributes.get_string("coordinate_transformation_mode") == "tf_crop_and_resize"
        or attributes.get_string("keep_aspect_ratio_policy", "stretch") != "stretch"
        or bool(attributes.get_int("antialias"))
        or "axes" in attributes
    )


def _lift_opset(model: onnx.ModelProto) -> None:
    try:
        convert_opset(model, max(opset_of(model), FIRST_PER_CHANNEL_OPSET))
    except Unsupported:
        if opset_of(model) < _FIRST_OPSET:  # A later one can do with one scale for all channels.
            raise


def _name_nodes(graph: onnx.GraphProto) -> None:
    """A node's name outlasts folding, which its output's may not."""
    names = Names(node.name for node in graph.node)
    for node in graph.node:
        node.name = node.name or names.reserve(node.output[0])


@rewrite("Resize of some axes -> of all", "Resize")
def _resize_without_axes(node: ir.Node, edit: Edit) -> list[Value]:
    """ONNX Runtime overlooks `axes` when it moves int8 models to channels-last."""
    m.expect("axes" in node.attributes and m.shape(m.operand(node)))
    resize_all_axes(edit, call := call_of(node, edit))
    m.expect("axes" not in call.attributes)
    return edit.add(call)
