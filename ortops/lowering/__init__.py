"""Replaces our operators by standard ones, so that a model runs without the library."""

from collections import Counter

import numpy as np
import onnx
import onnx_ir as ir

from ortops import ops
from ortops.errors import Unsupported
from ortops.graph.collector import collector_paused
from ortops.graph.conversion import convert_opset, inline_functions
from ortops.graph.editing import Edit, Editor
from ortops.graph.opsets import NeedsOpset
from ortops.graph.protos import all_nodes
from ortops.graph.values import UNKNOWN_DTYPE, Type, Value
from ortops.lowering import attention, convolution, detection, nhwc, padded, quantization, roi, tensor
from ortops.lowering.base import LOWERINGS, describe
from ortops.ops.fields import TensorSpec
from ortops.shapes import write_shapes

_MOST_NODES_NAMED = 10


@collector_paused()
def lower_in_place(model: onnx.ModelProto) -> Counter[str]:
    """Gives the number of nodes of each operator that it replaced. It reads no large weight.

    The opset rises if a lowering needs that. `Unsupported` names each node that has no exact lowering.
    """
    counts = Counter[str]()
    if any(node.domain == ops.DOMAIN for node in all_nodes(model)):
        if any(node.domain == ops.DOMAIN for node in all_nodes(onnx.ModelProto(functions=model.functions))):
            inline_functions(model)  # A lowering depends on ranks, which may differ from call to call.
        write_shapes(model)
        counts = _lower_all(model)
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
        for entry in [each for each in imports if each.domain == ops.DOMAIN]:
            imports.remove(entry)
    return counts


def _lower_all(model: onnx.ModelProto) -> Counter[str]:
    editor, counts, refusals = Editor(model), Counter[str](), []
    for node in editor.nodes(*ops.OPERATORS):
        if node.domain != ops.DOMAIN or node.graph is None:
            continue
        name = node.name or next(value.name for value in node.outputs if value.name)
        try:
            with editor.at(node) as edit:
                edit.replace_root(lower_node(edit, node))
            counts[node.op_type] += 1
        except NeedsOpset as need:
            convert_opset(model, need.opset)
            return _lower_all(model)
        except Unsupported as error:
            refusals.append(f"node '{name}' ({node.op_type}): {error}")
    if refusals:
        raise Unsupported(_listed(refusals))
    editor.write_back()
    write_shapes(model)
    return counts


def _listed(refusals: list[str]) -> str:
    lines = refusals[:_MOST_NODES_NAMED]
    if len(refusals) > len(lines):
        lines.append(f"and {len(refusals) - len(lines)} more")
    return "\n  ".join(["these nodes have no exact lowering to standard ONNX:", *lines])


def lower_node(g: Edit, node: ir.Node) -> list[Value | None]:
    op = ops.parse(ir.serde.serialize_node(node))
    if type(op) not in LOWERINGS:
        raise Unsupported("this operator has none")
    given = [*node.inputs, *[None] * len(op.input_specs)]
    inputs = [
        [_input(g, spec, each) for each in node.inputs[index:]]
        if spec.variadic
        else _input(g, spec, given[index])
        for index, spec in enumerate(op.input_specs)
    ]
    results = LOWERINGS[type(op)](g, op, *inputs)
    return [
        g.cast(new, Type.of(old).dtype) if new and old.name else None
        for old, new in zip(node.outputs, results, strict=False)
    ]


def _input(g: Edit, spec: TensorSpec, given: ir.Value | None) -> Value | None:
    """With the rank that the declaration demands, and in float32 where the kernels compute in that."""
    if given is None or not given.name:
        return None
    value = g.tensor(given)
    if value.dtype == UNKNOWN_DTYPE:
        raise Unsupported(f"the type of '{given.name}' is not known before the model runs")
    if not value.type.has_rank and not any(dim.startswith("*") for dim in spec.dims):
        shape = tuple(int(dim) if dim.isdigit() else None for dim in spec.dims)
        [value] = g.emit("Identity", [value], [Type(value.dtype, shape)])
    return g.cast(value, np.float32) if value.dtype == np.float16 and not spec.types.opaque else value
