"""Keeps the shapes that we write from making ONNX Runtime fail on empty tensors.

Where those prove that a Reshape's computed target keeps a size of its input, ONNX Runtime writes 0 for that,
and -1 for one other computed size. But `[0, -1]` is undefined if the kept size is 0, as on an image without
boxes. It only does so to a target that comes straight from the Concat of its sizes, so a second one stops it.
"""

import itertools

import onnx
from onnx import helper

from ortops.graph.protos import all_graphs
from ortops.shapes.protos import read_constant, read_constant_node


def guard_reshapes(model: onnx.ModelProto) -> None:
    graphs = list(all_graphs(model))
    makers = {name: node for graph in graphs for node in graph.node for name in node.output}
    stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
    types = {
        each.name: each.type for graph in graphs for each in (*graph.input, *graph.value_info, *graph.output)
    }

    def maker(name: str, op_type: str) -> onnx.NodeProto | None:
        return node if (node := makers.get(name)) is not None and node.op_type == op_type else None

    def constant(name: str) -> tuple | None:
        if node := maker(name, "Constant"):
            return read_constant_node(node).values
        return read_constant(stored[name]).values if name in stored else None

    def symbol(name: str, axis: int) -> str:
        dims = types[name].tensor_type.shape.dim if name in types else []
        return dims[axis].dim_param if axis < len(dims) else ""

    def keeps(part: str, data: str, axis: int) -> bool:
        """Whether `part` is `[t.shape[axis]]`, for a tensor that shares that size with `data`."""
        unsqueeze = maker(part, "Unsqueeze")
        gather = unsqueeze and maker(unsqueeze.input[0], "Gather")
        if (
            not gather
            or not (shape := maker(gather.input[0], "Shape"))
            or constant(gather.input[1]) != (axis,)
        ):
            return False
        return symbol(shape.input[0], axis) == symbol(data, axis) != ""

    def is_at_risk(reshape: onnx.NodeProto) -> bool:
        concat = maker("".join(reshape.input[1:]), "Concat")
        if not concat or any(each.name == "allowzero" and each.i for each in reshape.attribute):
            return False
        parts = [(part, constant(part)) for part in concat.input]
        starts = itertools.accumulate((len(numbers) if numbers else 1 for _, numbers in parts), initial=0)
        computed = [(part, axis) for (part, numbers), axis in zip(parts, starts, strict=False) if not numbers]
        is_mixed = len({keeps(part, reshape.input[0], axis) for part, axis in computed}) == 2
        return is_mixed and not any(-1 in (numbers or ()) for _, numbers in parts)

    for graph in graphs:
        for index, node in reversed(list(enumerate(graph.node))):
            if node.op_type == "Reshape" and not node.domain and is_at_risk(node):
                guarded = f"{node.output[0]}/guarded_target"
                graph.node.insert(index, helper.make_node("Concat", node.input[1:], [guarded], axis=0))
                if node.input[1] in types:
                    graph.value_info.add(name=guarded, type=types[node.input[1]])
                node.input[1] = guarded
