"""The contents of constants of any size, and whether float16 can hold them."""

import math

import numpy as np
import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.constants import FOLDABLE, evaluate, is_variable, known
from ortops.graph.conversion import call_of
from ortops.graph.editing import Edit, Rewrite, rewrite
from ortops.graph.values import Value
from ortops.graph.walking import with_bodies

_LEAST_NORMAL, _LARGEST = float(np.finfo(np.float16).tiny), float(np.finfo(np.float16).max)


class Weights:
    """Exporters transpose, share and scale weights with nodes. This computes those, so files can shrink."""

    def __init__(self, graph: ir.Graph) -> None:
        self._computed: set[ir.Value] = set()
        self._contents: dict[ir.Value, np.ndarray | None] = {}
        for node in with_bodies(graph):
            operands = [value for value in node.inputs if value is not None]
            if m.kind(node) == "Constant" or (
                m.kind(node) in FOLDABLE and all(map(self.is_constant, operands)) and not _grows(node)
            ):
                self._computed.update(node.outputs)

    def is_constant(self, value: ir.Value) -> bool:
        return value in self._computed or value.is_initializer()

    def contents(self, value: ir.Value) -> np.ndarray | None:
        """None also where the caller may override the constant, or where it lies in a file that is unread."""
        if value not in self._contents:
            self._contents[value] = self._read(value) if self.is_constant(value) else None
        return self._contents[value]

    def fits(self, value: ir.Value) -> bool:
        """False for a constant that would overflow, or whose largest element would lose digits."""
        array = self.contents(value)
        if array is None or not array.size:
            return True
        largest = max(float(array.max()), -float(array.min()))
        return largest == 0 or _LEAST_NORMAL <= largest <= _LARGEST

    def _read(self, value: ir.Value) -> np.ndarray | None:
        node = value.producer()
        if (small := known(value)) is not None or is_variable(value):
            return small
        if node is None or node.op_type == "Constant":
            is_sparse = node is not None and "sparse_value" in node.attributes
            tensor = None if is_sparse else ir.convenience.get_const_tensor(value)
            return None if tensor is None or isinstance(tensor, ir.ExternalTensor) else tensor.numpy()
        operands = {str(each.name): self.contents(each) for each in node.inputs if each is not None}
        feeds = {name: array for name, array in operands.items() if array is not None}
        if len(feeds) < len(operands):
            return None
        assert node.version is not None
        return evaluate(ir.serde.serialize_node(node), feeds, node.version)[value.index() or 0]


def _grows(node: ir.Node) -> bool:
    """Whether a large result may have more elements than the operands that it would replace in the file."""
    results, operands = (sum(_count(each) for each in side if each) for side in (node.outputs, node.inputs))
    return not results <= max(operands, 4096) < math.inf


def _count(value: ir.Value) -> float:
    return math.prod(value.shape.numpy()) if value.shape is not None and value.shape.is_static() else math.inf


def batch_norm_folding(weights: Weights) -> Rewrite:
    """Done before rounding, since neither a variance nor a map that is not yet normalised need fit."""

    def contents(value: ir.Value | None) -> np.ndarray:
        array = weights.contents(value) if value else np.zeros(())
        if array is None:
            raise m.NoMatch
        return array.astype(np.float64)

    @rewrite("Conv and BatchNormalization -> Conv", "BatchNormalization")
    def fold(node: ir.Node, edit: Edit) -> Value:
        convolution = m.source(node, 0, "Conv")
        m.expect(len(node.outputs) == 1 and node.outputs[0].dtype == ir.DataType.FLOAT)
        m.expect(not m.attribute(node, "training_mode") and m.attribute(node, "spatial", 1))
        scale, shift, mean, variance = map(contents, node.inputs[1:])
        w, bias = (contents(m.optional(convolution, index)) for index in (1, 2))
        factors = scale / np.sqrt(variance + m.attribute(node, "epsilon", 1e-5))
        edit.absorb(convolution)
        return edit.op(
            "Conv",
            m.operand(convolution),
            edit.constant(w * factors.reshape(-1, *[1] * (w.ndim - 1)), np.float32),
            edit.constant((bias - mean) * factors + shift, np.float32),
            **call_of(convolution, edit).attributes,
        )

    return fold
