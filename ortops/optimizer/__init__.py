"""Rewrites a model so that it computes the same results faster."""

import copy
from collections import Counter

import onnx
import onnx_ir as ir

from ortops import ops
from ortops.errors import OrtopsError
from ortops.graph.collector import collector_paused
from ortops.graph.protos import all_nodes
from ortops.optimizer.edit import Editor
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
    try:
        graphs = ir.serde.deserialize_model(model)
        graphs.graph.sort()  # It also finds cycles, in which a search would never end.
    except (ir.serde.SerdeError, ValueError) as error:
        raise OrtopsError(f"cannot read the model's graph: {_first_cause(error)}") from error
    editor = Editor(graphs)
    titles = [rewrite.title for rewrite in REWRITES for _ in range(editor.apply(rewrite))]
    if titles:
        _write_back(editor, model)
    return titles


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__cause__) if error.__cause__ else error


def _write_back(editor: Editor, model: onnx.ModelProto) -> None:
    """Changes only the nodes and what follows from them, so no weight is copied and no field is lost."""
    editor.graph.sort()  # New nodes stand at the root, which other values that they replace may precede.
    nodes = [ir.serde.serialize_node(node) for node in editor.graph]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    for index in reversed(range(len(model.graph.initializer))):
        if model.graph.initializer[index].name in editor.dropped_initializers:
            del model.graph.initializer[index]
    is_imported = any(opset.domain == ops.DOMAIN for opset in model.opset_import)
    if not is_imported and any(node.domain == ops.DOMAIN for node in all_nodes(model)):
        model.opset_import.add(domain=ops.DOMAIN, version=ops.VERSION)
    write_shapes(model)
