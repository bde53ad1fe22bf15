"""Cutting a model into a head that a CUDA graph can replay, and a tail that must run anew each time.

A replay repeats the launches of one run, and none of the work on the host. So the head may hold only nodes
whose launches follow from the sizes of the inputs, whatever their values are.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import onnx

from ortops import ops
from ortops.graph.files import without
from ortops.graph.protos import names_read, subgraphs

# Their results have sizes that depend on values, are no tensors, or differ from run to run. GatherND may
# check its indices on the host.
_NEVER_REPLAYED = frozenset(
    """Bernoulli Compress GatherND ImageDecoder Multinomial NonMaxSuppression NonZero Optional RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike SequenceConstruct SequenceEmpty SplitToSequence
    Unique""".split()  # noqa: SIM905
)
# The first input that ONNX Runtime reads on the host. It reads the later ones there too.
_FIRST_ON_HOST = dict.fromkeys(("ConstantOfShape", "Range"), 0) | dict.fromkeys(
    """AffineGrid CumSum Dropout Expand OneHot Pad ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Reshape Resize Slice Split Squeeze Tile TopK
    Trilu Unsqueeze Upsample""".split(),  # noqa: SIM905
    1,
)


@dataclass(frozen=True)
class Parts:
    """The tail's inputs are among those of the model and the outputs of the head."""

    head: onnx.ModelProto
    tail: onnx.ModelProto | None


def replayable_values(graph: onnx.GraphProto) -> set[str]:
    """The results of the head's nodes, apart from those that follow from constants and sizes alone."""
    inputs = {value.name for value in required_inputs(graph)}
    varying, late = set(inputs), set[str]()
    for node in graph.node:
        if not late.isdisjoint(node.input) or _needs_the_host(node, varying):
            late.update(filter(None, node.output))
        elif node.op_type not in ("Shape", "Size") and not varying.isdisjoint(node.input):
            varying.update(filter(None, node.output))
    return varying - inputs


def required_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def _needs_the_host(node: onnx.NodeProto, varying: Collection[str]) -> bool:
    if node.domain in ("", "ai.onnx"):
        on_host = node.input[_FIRST_ON_HOST.get(node.op_type, len(node.input)) :]
        refuses = node.op_type in _NEVER_REPLAYED or bool(subgraphs(node))
    elif node.domain == ops.DOMAIN:
        operator = ops.parse(node)
        on_host = [getattr(operator, spec.name) for spec in operator.input_specs if spec.on_host]
        refuses = not _can_be_captured(operator)
    else:
        return True
    return refuses or any(name in varying for name in on_host)


def _can_be_captured(operator: ops.Operator) -> bool:
    if isinstance(operator, ops.GumbelSoftmax):
        return operator.uniform is not None
    waits_for_a_count = operator.suppression and not type(operator).__name__.startswith("Padded")
    return "cuda" in operator.devices and not waits_for_a_count


def split(model: onnx.ModelProto) -> Parts:
    """The model must have its shapes. Both parts compute for themselves what follows from sizes."""
    graph = model.graph
    replayed = replayable_values(graph)
    inputs = [value.name for value in required_inputs(graph)]
    late = [value.name for value in graph.output if value.name not in {*replayed, *inputs}]
    tail = _part(model, [*inputs, *sorted(replayed)], late) if late else None
    handed_on = (value.name for value in (*graph.output, *(tail.graph.input if tail else ())))
    return Parts(_part(model, inputs, [name for name in handed_on if name in replayed]), tail)


def _part(model: onnx.ModelProto, given: Sequence[str], wanted: Iterable[str]) -> onnx.ModelProto:
    """The model that computes the values that are wanted from those that are given."""
    graph, outputs, stops = model.graph, list(dict.fromkeys(wanted)), set(given)
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if any(name in needed and name not in stops for name in node.output if name):
            nodes.append(node)
            needed.update(names_read(node))
            needed.update(value.name for body in subgraphs(node) for value in body.output)
    declared = {value.name: value for value in (*graph.value_info, *graph.output, *graph.input)}
    computed = {name for node in nodes for name in node.output}.difference(outputs)
    part = without(model, "graph")
    part.ir_version = max(part.ir_version, 4)  # Before, each initializer had to be an input.
    part.graph.name = graph.name
    part.graph.node.extend(reversed(nodes))
    part.graph.input.extend(declared[name] for name in given if name in needed)
    part.graph.output.extend(declared[name] for name in outputs)
    part.graph.value_info.extend(value for name, value in declared.items() if name in computed)
    part.graph.initializer.extend(tensor for tensor in graph.initializer if tensor.name in needed)
    return part
