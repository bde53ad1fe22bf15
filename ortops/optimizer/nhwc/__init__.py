"""Keeps a convolutional network channels-last, with the steps around each convolution fused into it.

`propagation.py` walks the graph and hands each node to `windows.py`, `arithmetic.py` or `movement.py`. Those
describe maps as `layers.py` has them, and know of no device. `cpu.py` and `cuda.py` make nodes of them.
"""

from collections import Counter
from contextlib import suppress

from onnx_ir.passes.common import RemoveUnusedNodesPass

from ortops.graph.editing import Editor
from ortops.graph.matching import NoMatch
from ortops.optimizer.clues import CONVOLUTIONS, QUANTIZED
from ortops.optimizer.nhwc.cpu import CpuKernels
from ortops.optimizer.nhwc.maps import Kernels
from ortops.optimizer.nhwc.propagation import propagate

_FIRST_OPSET_WITH_BROADCASTING = 7


def keep_channels_last(editor: Editor, kernels: Kernels | None = None) -> Counter[str]:
    """Returns how often each change was made. The model's shapes must have been written."""
    replaced = Counter[str]()
    graphs = dict.fromkeys(node.graph for node in editor.nodes(*CONVOLUTIONS))
    if not graphs or editor.opset < _FIRST_OPSET_WITH_BROADCASTING or editor.nodes(*QUANTIZED):
        return replaced
    editor.graph.sort()  # Earlier edits may have left nodes out of order.
    for graph in graphs:
        assert graph is not None
        with suppress(NoMatch):
            with editor.at(graph[0]) as edit:
                found = propagate(edit, graph, kernels or CpuKernels())
            replaced += found
    if replaced:
        RemoveUnusedNodesPass()(editor.model)  # What computed the sizes and factors of the old nodes.
    convolutions = sum(replaced[kind] for kind in CONVOLUTIONS)
    return +Counter(
        {
            "convolution -> channels last": convolutions,
            "node fused into a convolution, or kept in its layout": replaced.total() - convolutions,
        }
    )
