"""Rewrites a model so that it computes the same results faster."""

import copy
from collections import Counter

import onnx
import onnx_ir as ir

from ortops import ops
from ortops.errors import OrtopsError
from ortops.graph.collector import collector_paused
from ortops.graph.editing import Editor
from ortops.graph.protos import all_nodes
from ortops.optimizer.rewrites import REWRITES
from ortops.shapes import infer_shapes, write_shapes


def optimize(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of `model` that uses our kernels, or other standard nodes, where that is exact and faster."""
    return optimize_and_count(model)[0]


@collector_paused()
def optimize_and_count(model: onnx.ModelProto) -> tuple[onnx.ModelProto, Counter[str]]:
    """`optimize`, and how often each rewrite was applied."""
    result, counts = infer_shapes(model), Counter[str]()
    # A rewrite can reveal the sizes that another needs.
    while titles := _rewrite_once(result):
        counts.update(titles)
    if counts:
        return result, counts
    del result  # Protobuf would keep its memory if it were overwritten.
    return copy.deepcopy(model), counts


def _rewrite_once(model: onnx.ModelProto) -> list[str]:
    editor = Editor(model)
    titles = [rewrite.title for rewrite in REWRITES for _ in range(editor.apply(rewrite))]
    if titles:
        editor.write_back()
        write_shapes(model)
    return titles
