"""Who reads a value, and which values are the same in every run."""

from collections.abc import Collection, Iterator

import numpy as np
import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.constants import FOLDABLE, is_variable, known


def passes_on(node: ir.Node) -> bool:
    return bool(node.outputs) and m.origin(node.outputs[0]) is not node.outputs[0]


def readers(value: ir.Value) -> Iterator[ir.Node | None]:
    """The nodes that need the elements or a varying size of `value`. None stands for the graph's caller."""
    if value.is_graph_output():
        yield None
    for node, index in value.uses():
        if index == 0 and passes_on(node):
            yield from readers(node.outputs[0])
        elif m.kind(node) != "Shape" or known(node.outputs[0]) is None:
            yield node


def is_read_only_by(value: ir.Value, nodes: Collection[ir.Node]) -> bool:
    return all(reader in nodes for reader in readers(value))


def constants_in(graph: ir.Graph) -> set[ir.Value]:
    """The values of `graph` that ONNX Runtime turns into initializers as it loads, however large."""
    constants = {value for value in graph.initializers.values() if not is_variable(value)}
    for node in graph:
        kind = m.kind(node)
        if kind == "Shape":
            is_constant = known(node.outputs[0]) is not None
        else:
            is_foldable = kind in FOLDABLE or kind in ("Constant", "Flatten", "Pad")
            is_constant = is_foldable and all(each is None or each in constants for each in node.inputs)
        if is_constant:
            constants.update(node.outputs)
    return constants


def stored_numbers(value: ir.Value) -> np.ndarray | None:
    """The elements of a constant in one row, if they are at hand. A session does not read large ones."""
    value = m.before_views(value)
    if value.producer() is not None and not m.made_by(value, "Constant"):
        array = known(value)
    else:
        tensor = ir.convenience.get_const_tensor(value)
        array = None if tensor is None or isinstance(tensor, ir.ExternalTensor) else tensor.numpy()
    return None if array is None else array.ravel()
