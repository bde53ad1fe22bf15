"""Changing the element type in which some nodes work, while all others see the types that they did."""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ortops.graph.editing import Editor
from ortops.graph.matching import kind
from ortops.graph.walking import with_bodies
from ortops.optimizer.float16.choosing import READ_ONLY_SIZES, Chosen
from ortops.optimizer.float16.weights import Weights


class Retyping:
    def __init__(self, editor: Editor, weights: Weights, old: ir.DataType, new: ir.DataType) -> None:
        self._editor, self._weights, self._old, self._new = editor, weights, old, new
        self._copies: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}

    def apply(self, chosen: Chosen, cast_each_result: bool = False) -> None:
        """Writes the model back. `cast_each_result` restores the old type between chosen nodes too."""
        nodes = list(with_bodies(self._editor.graph))
        changed = {value for node in chosen for value in node.outputs if value.dtype == self._old}
        constants = {
            value for node, each in chosen.items() for index in each if (value := node.inputs[index])
        }
        for value in constants:  # They are computed before any node that makes one has changed.
            self._weights.contents(value)
        for value in changed:
            value.type = ir.TensorType(self._new)
        for node in nodes:
            for index, value in enumerate(node.inputs):
                wants_new = index in chosen.get(node, ())
                if value is None or kind(node) in READ_ONLY_SIZES:
                    continue
                if value in changed and (cast_each_result or not wants_new):
                    value = self._copy(value, self._old, node)
                if wants_new and value.dtype != self._new:
                    value = self._copy(value, self._new, node)
                node.replace_input_with(index, value)
        for graph in self._editor.model.graphs():
            for output in [each for each in dict.fromkeys(graph.outputs) if each in changed]:
                self._cast_output(graph, output)
        RemoveUnusedNodesPass()(self._editor.model)
        self._editor.write_back()

    def _copy(self, value: ir.Value, dtype: ir.DataType, reader: ir.Node) -> ir.Value:
        """`value` in the other type, made once for the graph of its reader."""
        graph = reader.graph
        assert graph is not None
        if (value, graph) not in self._copies:
            self._copies[value, graph] = copy = self._named_after(value, dtype)
            if (array := self._weights.contents(value)) is None:
                graph.insert_before(reader, self._cast(value, copy))
            else:
                copy.const_value = ir.Tensor(array.astype(dtype.numpy()), name=copy.name)
                graph.register_initializer(copy)
        return self._copies[value, graph]

    def _cast_output(self, graph: ir.Graph, output: ir.Value) -> None:
        copy = self._named_after(output, self._old)
        output.name, copy.name = copy.name, output.name
        graph.append(self._cast(output, copy))
        for index in [index for index, each in enumerate(graph.outputs) if each is output]:
            graph.outputs[index] = copy

    def _named_after(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        name = self._editor.names.reserve(f"{value.name}/{dtype.numpy()}")
        return ir.Value(name=name, type=ir.TensorType(dtype), shape=value.shape)

    def _cast(self, value: ir.Value, result: ir.Value) -> ir.Node:
        assert result.dtype is not None
        name = self._editor.names.reserve(f"{result.name}/Cast")
        return ir.node("Cast", [value], {"to": int(result.dtype)}, outputs=[result], name=name)
