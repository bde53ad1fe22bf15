"""Rewriting a model for a session, whose user must see the same inputs and outputs as in the file."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import onnx

from ortops.optimizer.float16 import spell_out_rounding, to_float16
from ortops.optimizer.options import Options, Precision, Target
from ortops.optimizer.pipeline import optimize_in_place


def rewrite_for_session(
    model: onnx.ModelProto, target: Target | None, precision: Precision = "float32"
) -> Counter[str]:
    """Without a target it only translates other libraries' nodes."""
    options = Options(target or "any", precision=precision)
    with _same_interface(model):
        return optimize_in_place(model, options, speeding=target is not None, for_session=True)


def lower_for_session(model: onnx.ModelProto, on_the_cpu: bool) -> Counter[str]:
    """Converts a model, which has its weights, to float16. On the CPU it then rounds as a GPU would."""
    with _same_interface(model):
        counts = to_float16(model)
        if on_the_cpu:
            spell_out_rounding(model)
    return counts


@contextmanager
def _same_interface(model: onnx.ModelProto) -> Iterator[None]:
    declared = onnx.GraphProto(input=model.graph.input, output=model.graph.output)
    _tell_sizes_apart(model.graph)
    yield
    originals = {value.name: value for value in (*declared.input, *declared.output)}
    for value in (*model.graph.input, *model.graph.output):
        value.CopyFrom(originals[value.name])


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
