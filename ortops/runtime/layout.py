"""Gives the convolutions and pooling of the `cuda` target the provider's channels-last kernels.

The provider's option `prefer_nhwc` makes the same nodes. But it also moves the arithmetic on sizes to the
card, from where each size is fetched back with a wait.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import onnx
import onnxruntime

from ortops.graph.protos import all_graphs, all_nodes, opset_of
from ortops.ops.convolution import TO_NCHW, TO_NHWC
from ortops.runtime.source import Source, runtime_release

T = TypeVar("T")

DOMAIN = "com.ms.internal.nhwc"
_FIRST_RELEASE = (1, 20)
# With the number of inputs: a convolution of the target has no bias.
_KINDS = {"Conv": 2, "ConvTranspose": 2, "MaxPool": 1, "AveragePool": 1}


def has_channels_last_kernels() -> bool:
    return runtime_release() >= _FIRST_RELEASE


def start_on_cuda(
    start: Callable[[str | bytes], T], given: str | bytes, options: onnxruntime.SessionOptions
) -> T:
    """If the provider refuses the channels-last nodes, it gets the model with its transposes."""
    if has_channels_last_kernels():
        source = Source(given)
        if source.outline.has("BiasActivation") and use_channels_last_kernels(source.outline.model):
            with suppress(Exception), source.serialized(options) as content:
                return start(content)
    return start(given)


def use_channels_last_kernels(model: onnx.ModelProto) -> int:
    """Returns the number of nodes that changed. Transposes that nothing reads any more are removed."""
    reads = Counter(name for node in all_nodes(model) for name in node.input)
    reads.update(value.name for graph in all_graphs(model) for value in graph.output)
    count = sum(_convert(graph, reads) for graph in reversed(list(all_graphs(model))))
    if count and all(opset.domain != DOMAIN for opset in model.opset_import):
        model.opset_import.add(domain=DOMAIN, version=opset_of(model))
    return count


def _convert(graph: onnx.GraphProto, reads: Counter[str]) -> int:
    before = {node.output[0]: node for node in graph.node if _transposes(node, TO_NCHW)}
    after = {node.input[0]: node for node in graph.node if _transposes(node, TO_NHWC)}
    nodes, count, bypassed = [], 0, set[str]()
    for node in graph.node:
        is_ours = not node.domain and _KINDS.get(node.op_type) == len(node.input) and len(node.output) == 1
        if is_ours and node.output[0] in after and reads[node.output[0]] == 1:
            planes, result = node.input[0], after[node.output[0]]
            if planes in before:
                node.input[0] = before[planes].input[0]
                reads[planes] -= 1
                reads[node.input[0]] += 1
                bypassed.add(planes)
            else:  # The result's old name is free.
                node.input[0] = node.output[0]
                nodes.append(onnx.helper.make_node("Transpose", [planes], [node.input[0]], perm=TO_NHWC))
            bypassed.add(node.output[0])
            node.domain, node.output[0] = DOMAIN, result.output[0]
            result.ClearField("output")
            count += 1
        if node.output:
            nodes.append(node)
    unread = {name for name in bypassed if not reads[name]}
    types = [value for value in graph.value_info if value.name not in bypassed]
    for field, kept in (
        (graph.node, [n for n in nodes if n.output[0] not in unread]),
        (graph.value_info, types),
    ):
        del field[:]
        field.extend(kept)
    return count


def _transposes(node: onnx.NodeProto, order: tuple[int, ...]) -> bool:
    is_transpose = node.op_type == "Transpose" and not node.domain
    return is_transpose and any(tuple(each.ints) == order for each in node.attribute)
