"""Lists that a loop fills, as Paddle's two-stage detectors do image by image.

Sequences are standard ONNX, but OpenVINO cannot carry one through a loop, and TensorRT has none. Such a list
becomes one flat tensor that grows from a single unused element, and the loop also gives each item's shape.
"""

import numpy as np
import onnx
import onnx_ir as ir

from ortops.graph.builder import END
from ortops.graph.editing import Edit, Editor
from ortops.graph.matching import attribute, kind, optional
from ortops.graph.protos import all_nodes
from ortops.graph.values import UNKNOWN_DTYPE, Type, Value
from ortops.graph.walking import bodies
from ortops.lowering.steps import flat, reshaped, running_totals, total
from ortops.shapes import write_shapes


def flatten_lists(model: onnx.ModelProto) -> int:
    """Replaces the lists that are only appended to, indexed and joined along axis 0. Gives their number."""
    if not any(node.op_type == "SequenceEmpty" for node in all_nodes(model)):
        return 0
    editor, count = Editor(model), 0
    for loop in editor.nodes("Loop"):
        for index in range(len(loop.inputs) - 2):
            if (path := _appending(loop, index)) and _is_only_read(loop.outputs[index]):
                _flatten(editor, loop, index, path)
                count += 1
    if count:
        editor.write_back()
        for value in model.graph.value_info:
            value.type.ClearField("sequence_type")
        write_shapes(model)
    return count


def _appending(loop: ir.Node, index: int) -> list[ir.Node] | None:
    """The nodes that a list passes in the body, if it starts empty and each pass only appends one item."""
    [body], start = bodies(loop), loop.inputs[index + 2]
    if start is None or (maker := start.producer()) is None or kind(maker) != "SequenceEmpty":
        return None
    value, path = body.inputs[index + 2], []
    while len(readers := value.consumers()) == 1 and not value.is_graph_output() and readers[0].graph is body:
        path.append(readers[0])
        value = readers[0].outputs[0]
    leaves_once = [place for place, each in enumerate(body.outputs) if each is value] == [index + 1]
    if (
        value.uses()
        or not leaves_once
        or [*map(kind, path)] != ["SequenceInsert", *["Identity"] * len(path[1:])]
    ):
        return None
    _, item, *position = path[0].inputs
    is_known = item is not None and Type.of(item).has_rank and Type.of(item).dtype != UNKNOWN_DTYPE
    return path if is_known and not any(position) else None


def _is_only_read(result: ir.Value) -> bool:
    return not result.is_graph_output() and all(
        kind(reader) in ("SequenceLength", "SequenceAt")
        or (kind(reader) == "ConcatFromSequence" and attribute(reader, "axis") == 0)
        for reader in result.consumers()
    )


def _flatten(editor: Editor, loop: ir.Node, index: int, path: list[ir.Node]) -> None:
    [body], item = bodies(loop), path[0].inputs[1]
    assert item is not None
    item_type, carried, result = Type.of(item).without_symbols(), body.inputs[index + 2], loop.outputs[index]
    for value in (carried, result, *(node.outputs[0] for node in path)):
        Type(item_type.dtype, (None,)).describe(value)
    start = loop.inputs[index + 2]
    with editor.at(loop) as g:
        g.set_input(index + 2, g.constant([0], item_type.dtype))  # OpenVINO misreads an empty constant.
        shape, all_shapes = (g.reserve(f"{result.name}/{name}") for name in ("shape", "shapes"))
    if start and start.graph and not (start.uses() or start.is_graph_output()):
        start.graph.remove(start.producer() or [], safe=True)
    with editor.at(path[0]) as g:
        g.replace_root(g.concat([g.tensor(carried), flat(g, g.tensor(item))], 0))

    body.append(measure := ir.node("Shape", [item], outputs=[ir.Value(name=shape)], version=editor.opset))
    body.outputs.append(measure.outputs[0])
    loop.resize_outputs(len(loop.outputs) + 1)
    loop.outputs[-1].name, rank = all_shapes, len(item_type.shape)
    Type(np.dtype(np.int64), (rank,)).describe(measure.outputs[0])
    Type(np.dtype(np.int64), (None, rank)).describe(loop.outputs[-1])

    for reader in result.consumers():
        with editor.at(reader) as g:
            g.replace_root(_read(g, reader, g.tensor(result), g.tensor(loop.outputs[-1]), item_type))


def _read(g: Edit, reader: ir.Node, elements: Value, shapes: Value, item: Type) -> Value:
    """What the reader would make of the list. `shapes` has a row for each item."""
    if kind(reader) == "SequenceLength":
        return g.size(shapes, 0)
    position = g.scalar(optional(reader, 1) or 0)
    shape = g.take(shapes, position, 0)
    lengths = [
        size if isinstance(size, int) else g.take(shape, axis, 0) for axis, size in enumerate(item.shape)
    ]
    if kind(reader) == "SequenceAt":
        counts = g.op("ReduceProd", shapes, [1], keepdims=0)
        end = g.take(running_totals(g, counts), position, 0) + 1
        return reshaped(g, g.slice(elements, [0], end - g.take(counts, position, 0), end), *lengths)
    if attribute(reader, "new_axis", 0):
        lengths.insert(0, g.size(shapes, 0))
    else:
        lengths[0] = total(g, g.take(shapes, 0, 1), [0])
    return reshaped(g, g.slice(elements, [0], 1, END), *lengths)
