"""The bias, residual and activation after a matrix product, as one `BiasActivation`.

ONNX Runtime's CUDA provider launches a kernel for each of them, and fills the result of a `Gemm` with the
bias before it multiplies.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import onnx_ir as ir

from ortops import ops
from ortops.graph import matching as m
from ortops.graph.editing import Edit, Editor
from ortops.graph.values import Value
from ortops.optimizer.clues import QUANTIZED
from ortops.optimizer.nhwc.activations import KINDS, Spelling, activation_ending_at
from ortops.optimizer.nhwc.readers import readers

# By the value that is activated: the last node, and all of them.
Activations = dict[ir.Value, tuple[ir.Node, Spelling]]
_FIRST_OPSET = 11  # in which Gemm may have no bias


def fuse_after_products(editor: Editor) -> Counter[str]:
    products, count = editor.nodes("MatMul", "Gemm"), 0
    if not products or editor.opset < _FIRST_OPSET or editor.nodes(*QUANTIZED):
        return Counter()
    activations: Activations = {}
    for root in editor.nodes(*KINDS):  # A later node ends a longer spelling.
        if (spelling := m.attempt(activation_ending_at, root)) and spelling.nodes >= set(readers(spelling.x)):
            activations[spelling.x] = root, spelling
    # Later products go first, so that no edit replaces a value that `activations` is still asked for.
    for product in reversed(products):
        with suppress(m.NoMatch):
            with editor.at(product) as g:
                _fuse(g, product, activations)
            count += 1
    return +Counter({"steps after a matrix product -> BiasActivation": count})


def _fuse(g: Edit, product: ir.Node, activations: Activations) -> None:
    y = product.outputs[0]
    m.expect(y.dtype in m.FLOATS and m.rank(y) > 1)
    if (bias := m.optional(product, 2)) is not None:
        m.expect(m.attribute(product, "beta", 1) == 1)
        x: Value = g.copy(product, product.inputs[:2])[0]
    else:
        x, (y, bias) = g.tensor(y), _summed(y)
    m.expect(m.shape(bias) == (m.fixed(m.size(y, -1)),) and m.shape(y) == m.shape(product.outputs[0]))
    fields: dict[str, Any] = {}
    if (found := m.attempt(_summed, y)) and m.shape(found[1]) == m.shape(y):
        y, fields["residual"] = found
    if y in activations:
        root, spelling = activations[y]
        y, fields = root.outputs[0], fields | asdict(spelling.activation)
        fields["activation"] = fields.pop("name")
    g.replace(y, g.ours(ops.BiasActivation, x=x, bias=bias, **fields))


def _summed(value: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The sum that alone reads `value`, and its other term."""
    m.expect(not value.is_graph_output() and len(value.uses()) == 1)
    [(node, index)] = value.uses()
    m.expect(m.kind(node) == "Add" and node.outputs[0].shape is not None)
    other = m.operand(node, 1 - index)
    m.expect(other.shape is not None)
    return node.outputs[0], other
