"""Gives a detector's lists of boxes a fixed number of rows, so that a GPU need not be waited for.

A filter no longer removes rows: it marks them as padding. Suppression becomes its padded form. The nodes in
between run on every row, and the padding is cut off where something needs the true rows, usually at the end.

`rows.py` describes padded tensors. The other modules carry them through a node.
"""

from collections import Counter
from contextlib import suppress
from functools import partial

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ortops.graph import matching as m
from ortops.graph.editing import Editor
from ortops.graph.walking import with_bodies
from ortops.optimizer.clues import SUPPRESSIONS
from ortops.optimizer.padding import branches, choosing, counting, rowwise
from ortops.optimizer.padding.rows import Counts, Padded, Tensors

_FIRST_OPSET = 12  # with Min and Max of integers


def pad_rows(editor: Editor) -> Counter[str]:
    """Changes nothing unless every suppression of the model can be padded. Shapes must have been written."""
    suppressions = editor.nodes(*SUPPRESSIONS)
    if not suppressions or editor.opset < _FIRST_OPSET:
        return Counter()
    with suppress(m.NoMatch):
        with editor.at(editor.graph[0]) as edit:
            tensors = Tensors(edit)
            replaced = set(with_bodies(node for node in editor.graph if _carry(tensors, node)))
            m.expect(replaced.issuperset(suppressions))
            _hand_over(tensors, editor.graph, replaced)
        RemoveUnusedNodesPass()(editor.model)
        return Counter({"suppression -> a fixed number of rows": len(suppressions)})
    return Counter()


def _carry(t: Tensors, node: ir.Node) -> bool:
    """Whether new nodes have taken the place of `node`."""
    kind, given = m.kind(node), [t.forms.get(value) for value in node.inputs]
    if kind in choosing.SOURCES:
        handlers = [choosing.SOURCES[kind]]
    elif kind == "If":
        handlers = [
            partial(branches.guarded_choice, _carry),
            partial(branches.placeholder_row, _carry),
            branches.best_if_too_many,
        ]
    elif any(isinstance(form, Padded) for form in given):
        handlers = [*choosing.HANDLERS.get(kind, ()), *rowwise.HANDLERS.get(kind, ())]
    elif any(isinstance(form, Counts) for form in given):
        handlers = counting.HANDLERS.get(kind, [])
    else:
        return False
    t.g.label = next((each.name for each in node.outputs if each.name), node.op_type)
    for handler in handlers:
        if (forms := m.attempt(handler, t, node)) is not None:
            t.forms.update((old, new) for old, new in zip(node.outputs, forms, strict=False) if old.name)
            return True
    return False


def _hand_over(t: Tensors, graph: ir.Graph, replaced: set[ir.Node]) -> None:
    """Gives the nodes that stay, and the caller, the values that they had before."""

    def is_read(value: ir.Value) -> bool:
        return value.is_graph_output() or any(use.node not in replaced for use in value.uses())

    for node in reversed(graph):
        read = [value for value in node.outputs if node in replaced and is_read(value)]
        makes_rows = any(map(t.is_padded, node.outputs))
        if not makes_rows and any(isinstance(t.forms[value], Counts) for value in read):
            replaced.difference_update(with_bodies([node]))  # It measures the rows once they are trimmed.
            continue
        for value in read:
            form = t.forms[value]
            t.g.label = value.name or node.op_type
            t.g.replace(value, form.trimmed() if isinstance(form, Padded | Counts) else form)
