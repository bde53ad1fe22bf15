"""Brings a float model into the form in which it is quantized."""

import itertools
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import GraphOptimizationLevel

from ortops.errors import OrtopsError, blaming
from ortops.graph.files import load_model, save_model
from ortops.runtime.session import InferenceSession
from ortops.shapes import write_shapes


def open_session(
    path: Path, title: str, level: GraphOptimizationLevel, save_to: Path | None = None
) -> InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # That of the file.
    options.log_severity_level = 4
    if save_to:
        options.optimized_model_filepath = str(save_to)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    with blaming(f"ONNX Runtime cannot load {title}"):
        return InferenceSession(path, options, ["CPUExecutionProvider"])


def prepare(model: onnx.ModelProto, exclude: Collection[str], path: Path) -> set[str]:
    """Saves the model for `folded`, and gives the names of the excluded nodes. `model` is used up."""
    write_shapes(model)
    _name_nodes(model.graph)
    names = {key: node.name for node in model.graph.node for key in (node.output[0], node.name)}
    if unknown := set(exclude) - set(names):
        raise OrtopsError(f"cannot exclude {sorted(unknown)}: the model has no such node")
    _freeze_weights(model)
    _spell_out_resizes(model.graph)
    save_model(model, path, external_weights=True)
    return {names[key] for key in exclude}


def folded(path: Path) -> onnx.ModelProto:
    """The saved model with constants and batch normalisations folded. Its weights stay in a file."""
    target = path.with_name("folded.onnx")
    open_session(path, "the model", GraphOptimizationLevel.ORT_ENABLE_BASIC, save_to=target)
    model = load_model(target, weights=False)
    del model.opset_import[:]  # ONNX Runtime imports every domain it knows.
    model.opset_import.extend(load_model(path, weights=False).opset_import)
    _name_nodes(model.graph)
    return model


def _name_nodes(graph: onnx.GraphProto) -> None:
    """A node's name outlasts folding, which its output's may not."""
    taken = {node.name for node in graph.node} | {""}
    for node in graph.node:
        candidates = itertools.chain(node.output[:1], (f"{node.output[0]}_{n}" for n in itertools.count()))
        node.name = node.name or next(name for name in candidates if name not in taken)
        taken.add(node.name)


def _freeze_weights(model: onnx.ModelProto) -> None:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # Before that, every initializer had to be an input.


def _spell_out_resizes(graph: onnx.GraphProto) -> None:
    """Drops `axes` from Resize: ONNX Runtime overlooks it when it moves int8 models to channels-last."""
    ranks = {
        value.name: len(value.type.tensor_type.shape.dim) for value in (*graph.value_info, *graph.output)
    }
    for index, node in reversed(list(enumerate(graph.node))):
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type != "Resize" or "axes" not in attributes or not ranks.get(node.output[0]):
            continue
        if not {b"not_larger", b"not_smaller", b"tf_crop_and_resize"} & {each.s for each in node.attribute}:
            for feeder in reversed(list(_widen_operand(node, attributes["axes"], ranks[node.output[0]]))):
                graph.node.insert(index, feeder)


def _widen_operand(resize: onnx.NodeProto, axes: onnx.AttributeProto, rank: int) -> Iterator[onnx.NodeProto]:
    """Points the node at sizes or scales for all axes, and yields the nodes that compute them."""
    position = 3 if any(resize.input[3:]) else 2
    same, where, wide = (f"{resize.output[0]}/{part}" for part in ("unchanged", "axes", "all_axes"))
    if position == 3:
        yield helper.make_node("Shape", resize.input[:1], [same])
    else:
        yield helper.make_node(
            "Constant", [], [same], value=numpy_helper.from_array(np.ones(rank, np.float32))
        )
    yield helper.make_node("Constant", [], [where], value_ints=axes.ints)
    yield helper.make_node("ScatterElements", [same, where, resize.input[position]], [wide])
    resize.input[position] = wide
    resize.attribute.remove(axes)
