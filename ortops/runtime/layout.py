"""Gives the convolutions and pooling of the `cuda` target the provider's channels-last kernels.

The provider's option `prefer_nhwc` makes the same nodes. But it also moves the arithmetic on sizes to the
card, from where each size is fetched back with a wait.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import onnx
import onnxruntime
from onnx.helper import make_node

from ortops.graph.protos import all_graphs, all_nodes, names_read, opset_of, subgraphs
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
    """Returns the number of nodes that changed."""
    taken = {name for node in all_nodes(model) for name in (*node.input, *node.output)}
    # Inner graphs go first, because changing a graph copies its nodes.
    count = sum(_convert(graph, taken) for graph in reversed(list(all_graphs(model))))
    if count and all(opset.domain != DOMAIN for opset in model.opset_import):
        model.opset_import.add(domain=DOMAIN, version=opset_of(model))
    return count


def _convert(graph: onnx.GraphProto, taken: set[str]) -> int:
    """Converts the nodes whose input was transposed from channels last, or whose result will be to it."""
    channels_last = {node.output[0]: node.input[0] for node in graph.node if _transposes(node, TO_NCHW)}
    wanted = {node.input[0] for node in graph.node if _transposes(node, TO_NHWC)}
    nodes, count = [], 0

    def twin(name: str) -> str:
        channels_last[name] = f"{name}/nhwc"
        while channels_last[name] in taken:
            channels_last[name] += "_"
        return channels_last[name]

    for node in graph.node:
        has_kernel = not node.domain and _KINDS.get(node.op_type) == len(node.input) and len(node.output) == 1
        if has_kernel and (node.input[0] in channels_last or node.output[0] in wanted):
            x, y = node.input[0], node.output[0]
            if x not in channels_last:
                nodes.append(make_node("Transpose", [x], [twin(x)], perm=TO_NHWC))
            node.domain, node.input[0], node.output[0] = DOMAIN, channels_last[x], twin(y)
            nodes += [node, make_node("Transpose", node.output, [y], perm=TO_NCHW)]
            count += 1
        elif _transposes(node, TO_NHWC) and node.input[0] in channels_last:
            nodes.append(make_node("Identity", [channels_last[node.input[0]]], node.output))
        else:
            nodes.append(node)
    read = {name for node in nodes for name in names_read(node)}
    read |= {
        value.name for each in (graph, *(g for n in nodes for g in subgraphs(n))) for value in each.output
    }
    del graph.node[:]
    graph.node.extend(node for node in nodes if not _transposes(node, TO_NCHW) or node.output[0] in read)
    return count


def _transposes(node: onnx.NodeProto, order: tuple[int, ...]) -> bool:
    is_transpose = node.op_type == "Transpose" and not node.domain
    return is_transpose and any(tuple(each.ints) == order for each in node.attribute)
