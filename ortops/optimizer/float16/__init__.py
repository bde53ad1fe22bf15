"""Mixed precision: the layers of a network in float16, and all that places or ranks a box in float32."""

from collections import Counter

import onnx
import onnx_ir as ir

from ortops.graph.conversion import freeze_initializers, inline_functions
from ortops.graph.editing import Editor
from ortops.graph.matching import kind
from ortops.graph.walking import with_bodies
from ortops.optimizer.float16.choosing import LAYERS, choose_nodes
from ortops.optimizer.float16.retyping import Retyping
from ortops.optimizer.float16.weights import Weights, batch_norm_folding
from ortops.shapes import write_shapes

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
# The type of these nodes' results is written in the node, or in its bodies.
_SELF_TYPED = ("Cast", "CastLike", "EyeLike", "If", "Loop", "Scan", "QuantizeLinear", "DequantizeLinear")


def to_float16(model: onnx.ModelProto) -> Counter[str]:
    """Converts in place. A model that already has float16 layers is left as its maker chose."""
    inline_functions(model)
    if model.ir_version < 4:
        freeze_initializers(model)
    write_shapes(model)
    editor = Editor(model)
    if any(node.outputs[0].dtype == HALF for node in editor.nodes(*LAYERS)):
        return Counter()
    folding = batch_norm_folding(Weights(editor.graph))
    counts = Counter({folding.title: editor.apply(folding)})
    editor.graph.sort()
    weights = Weights(editor.graph)
    chosen = choose_nodes(editor.graph, weights)
    Retyping(editor, weights, FLOAT, HALF).apply(chosen)
    write_shapes(model)
    counts["convolution or matrix product in float16"] = sum(kind(node) in LAYERS for node in chosen)
    return +counts


def spell_out_rounding(model: onnx.ModelProto) -> int:
    """Makes each float16 node compute in float32 and round its results, as a GPU does. Returns their number.

    ONNX Runtime's CPU provider would leave the rounding out between nodes, and so hide an overflow.
    """
    inline_functions(model)
    write_shapes(model)
    editor = Editor(model)
    chosen = {
        node: [index for index, value in enumerate(node.inputs) if value and value.dtype == HALF]
        for node in with_bodies(editor.graph)
        if _computes_in_float16(node)
    }
    if chosen:
        Retyping(editor, Weights(editor.graph), HALF, FLOAT).apply(chosen, cast_each_result=True)
        write_shapes(model)
    return len(chosen)


def _computes_in_float16(node: ir.Node) -> bool:
    inputs, outputs = [value for value in node.inputs if value], node.outputs
    return (
        "." not in kind(node)
        and kind(node) not in _SELF_TYPED
        and "dtype" not in node.attributes
        and all(isinstance(value.type, ir.TensorType) for value in (*inputs, *outputs) if value.name)
        and all(any(value.dtype == HALF for value in side) for side in (inputs, outputs))
    )
