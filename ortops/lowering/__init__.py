"""Replaces our operators by standard ones, so that a model runs without the library."""

from collections import Counter

import numpy as np
import onnx
import onnx.inliner
import onnx_ir as ir

from ortops import ops
from ortops.errors import Unsupported
from ortops.graph.collector import collector_paused
from ortops.graph.editing import Edit, Editor
from ortops.graph.protos import all_nodes
from ortops.graph.values import UNKNOWN_DTYPE, Type, Value
from ortops.lowering import attention, convolution, detection, nhwc, quantization, roi, tensor
from ortops.lowering.base import LOWERINGS, describe
from ortops.ops.fields import TensorSpec
from ortops.shapes import infer_shapes, write_shapes

_MOST_NODES_NAMED = 10


def lower(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of `model` that has no operator of ortops, and gives the same results.

    Raises OrtopsError, which names each node that has no exact lowering and says why.
    """
    result = infer_shapes(model)
    lower_in_place(result)
    return result


@collector_paused()
def lower_in_place(model: onnx.ModelProto) -> Counter[str]:
    """`lower`, which gives the number of nodes of each operator that it replaced. It reads no large weight."""
    counts = Counter[str]()
    if any(node.domain == ops.DOMAIN for node in all_nodes(model)):
        _inline_functions(model)
        write_shapes(model)
        editor, refusals = Editor(model), []
        for node in editor.nodes(*ops.OPERATORS):
            if node.domain == ops.DOMAIN and node.graph is not None:
                name = node.name or next(value.name for value in node.outputs if value.name)
                try:
                    with editor.at(node) as edit:
                        edit.replace_root(lower_node(edit, node))
                    counts[node.op_type] += 1
                except Unsupported as error:
                    refusals.append(f"node '{name}' ({node.op_type}): {error}")
        if refusals:
            raise Unsupported(_listed(refusals))
        editor.write_back()
        write_shapes(model)
    for owner in (model, *model.functions):
        for entry in [each for each in owner.opset_import if each.domain == ops.DOMAIN]:
            owner.opset_import.remove(entry)
    return counts


def _listed(refusals: list[str]) -> str:
    lines = refusals[:_MOST_NODES_NAMED]
    if len(refusals) > len(lines):
        lines.append(f"and {len(refusals) - len(lines)} more")
    return "\n  ".join(["these nodes have no exact lowering to standard ONNX:", *lines])


def _inline_functions(model: onnx.ModelProto) -> None:
    """A lowering depends on ranks and attributes, which may differ from one call to the next."""
    if not any(node.domain == ops.DOMAIN for node in all_nodes(onnx.ModelProto(functions=model.functions))):
        return
    # Without the weights, which would be copied twice and may be too large for one message.
    graph = model.graph
    names = [onnx.ValueInfoProto(name=each.name) for each in graph.initializer]
    light = onnx.GraphProto(node=graph.node, input=[*graph.input, *names], output=graph.output)
    fields = {name: getattr(model, name) for name in ("ir_version", "opset_import", "functions")}
    inlined = onnx.inliner.inline_local_functions(onnx.ModelProto(graph=light, **fields))
    for old, new in (
        (graph.node, inlined.graph.node),
        (model.functions, inlined.functions),
        (model.opset_import, inlined.opset_import),
    ):
        del old[:]
        old.extend(new)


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
