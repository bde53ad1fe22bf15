"""Rewriting a model for a session, whose user must see the same inputs and outputs as in the file."""

from collections import Counter

import onnx

from ortops.optimizer.options import Options, Target
from ortops.optimizer.pipeline import optimize_in_place


def rewrite_for_session(model: onnx.ModelProto, target: Target | None) -> Counter[str]:
    """Without a target it only translates other libraries' nodes."""
    declared = onnx.GraphProto(input=model.graph.input, output=model.graph.output)
    _tell_sizes_apart(model.graph)
    counts = optimize_in_place(model, Options(target or "any"), speeding=target is not None, for_session=True)
    originals = {value.name: value for value in (*declared.input, *declared.output)}
    for value in (*model.graph.input, *model.graph.output):
        value.CopyFrom(originals[value.name])
    return counts


def _tell_sizes_apart(graph: onnx.GraphProto) -> None:
    """ONNX Runtime takes inputs in which sizes of one name differ, so no rewrite may rely on the name."""
    dims = [dim for value in graph.input for dim in value.type.tensor_type.shape.dim if dim.dim_param]
    taken, seen = {dim.dim_param for dim in dims}, set[str]()
    for dim in dims:
        if dim.dim_param in seen:
            while dim.dim_param in taken:
                dim.dim_param += "_"
            taken.add(dim.dim_param)
        seen.add(dim.dim_param)
