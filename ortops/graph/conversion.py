"""Moving a whole model to another opset, with the same results.

ONNX's own converter lacks most steps down, and changes the results of Resize and RoiAlign on the way up.
"""

from typing import Any

import onnx
import onnx_ir as ir

from ortops.errors import OrtopsError, Unsupported
from ortops.graph.changes import NEWEST, changes_between
from ortops.graph.editing import Edit, Editor
from ortops.graph.opsets import Call, NeedsOpset, plain, respelled, signature
from ortops.graph.protos import all_graphs, opset_of
from ortops.graph.values import Value
from ortops.graph.walking import bodies, with_bodies
from ortops.shapes import write_shapes

OLDEST = 11
_OLDEST_READ = 7
# These need all their outputs, or the number changes what they do.
_COUNTED = ("Split", "TopK", "BatchNormalization")


def convert_opset(model: onnx.ModelProto, opset: int) -> None:
    """Changes `model` in place and writes its shapes, or raises `Unsupported` and keeps it in its opset."""
    source = opset_of(model)
    if opset == source:
        return
    if not OLDEST <= opset <= NEWEST:
        raise OrtopsError(f"opset: expected {OLDEST} to {NEWEST}, got {opset}")
    if not _OLDEST_READ <= source <= NEWEST:
        raise Unsupported(f"only models of opset {_OLDEST_READ} to {NEWEST} are converted, got {source}")
    inline_functions(model)
    write_shapes(model)
    editor = Editor(model)
    editor.opset = opset
    problems: dict[str, Unsupported] = {}
    for node in list(with_bodies(editor.graph)):
        if node.graph is not None and not node.domain and _changes(node, source, opset):
            try:
                with editor.at(node) as edit:
                    edit.replace_root(_converted(node, edit, source))
            except Unsupported as error:
                problems[str(error)] = error
    if problems:
        raise _refusal(opset, list(problems.values()))
    editor.write_back()
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
        for each in imports:
            if each.domain in ("", "ai.onnx"):
                each.version = opset
    _fit_ir_version(model, source, opset)
    write_shapes(model)


def inline_functions(model: onnx.ModelProto) -> None:
    """Replaces each call of one of the model's own functions by its body, as ONNX Runtime does."""
    if model.functions:
        editor = Editor(model)
        editor.inline()
        editor.write_back()


def _changes(node: ir.Node, source: int, opset: int) -> bool:
    if node.op_type == "Constant":
        return opset < 12 and not {"value", "sparse_value"} & node.attributes.keys()
    differs = signature(node.op_type, source) != signature(node.op_type, opset)
    is_standard = signature(node.op_type, source) is not None
    return is_standard and (differs or bool(changes_between(node.op_type, source, opset)))


def _converted(node: ir.Node, edit: Edit, source: int) -> list[Value]:
    if node.op_type == "Constant":
        tensor: Any = ir.convenience.get_const_tensor(node.outputs[0])
        return [edit.constant(tensor.numpy())]
    if bodies(node):
        raise Unsupported(f"{node.op_type} means something else in opset {edit.opset}")
    return respelled(edit, call_of(node, edit), source)


def call_of(node: ir.Node, edit: Edit) -> Call:
    """A standard node of the model, as a builder takes it."""
    inputs = [None if value is None else edit.tensor(value) for value in node.inputs]
    attributes = {name: plain(ir.serde.serialize_attribute(each)) for name, each in node.attributes.items()}
    outputs = list(node.outputs)
    while len(outputs) > 1 and not (
        outputs[-1].uses() or outputs[-1].is_graph_output() or node.op_type in _COUNTED
    ):
        outputs.pop()
    return Call(node.op_type, inputs, attributes, len(outputs))


def _refusal(opset: int, problems: list[Unsupported]) -> Unsupported:
    refusal = Unsupported()
    if all(isinstance(problem, NeedsOpset) for problem in problems):
        refusal = NeedsOpset(
            "", max(problem.opset for problem in problems if isinstance(problem, NeedsOpset))
        )
    refusal.args = (
        f"the model cannot be written in opset {opset}:" + "".join(f"\n  {each}" for each in problems),
    )
    return refusal


def _fit_ir_version(model: onnx.ModelProto, source: int, opset: int) -> None:
    """A runtime that needs an older opset also refuses a file whose format is newer than that opset's."""
    least = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    if model.ir_version < 4:  # Its initializers are listed as inputs, which would now let a caller set them.
        freeze_initializers(model)
    model.ir_version = max(model.ir_version, least) if opset > source or model.functions else least


def freeze_initializers(model: onnx.ModelProto) -> None:
    """Makes constants of the initializers that are also inputs."""
    for graph in all_graphs(model) if model.ir_version < 4 else [model.graph]:
        names = {tensor.name for tensor in graph.initializer}
        for index in reversed(range(len(graph.input))):
            if graph.input[index].name in names:
                del graph.input[index]
    model.ir_version = max(model.ir_version, 4)
