"""A model's types and shapes as text."""

from collections.abc import Iterator

import onnx

from ortops.shapes.protos import read_type
from ortops.shapes.sizes import shape_text, type_name

_WIDEST_COLUMN = 60


def table(model: onnx.ModelProto) -> str:
    """One row for each input and each node's output. Subgraphs are indented."""
    rows = [("OPERATOR", "TENSOR", "TYPE", "SHAPE"), *_rows(model.graph, "")]
    cells = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _rows(graph: onnx.GraphProto, indent: str) -> Iterator[tuple[str, str, str, str]]:
    types = {value.name: value.type for value in (*graph.value_info, *graph.output, *graph.input)}

    def row(source: str, name: str) -> tuple[str, str, str, str]:
        tensor = read_type(types.get(name, onnx.TypeProto()))
        kinds = [container.removesuffix("_type") for container in tensor.containers]
        kind = " of ".join([*kinds, type_name(tensor.dtype) if tensor.dtype else "?"])
        return indent + source, name, kind, "?" if tensor.shape is None else shape_text(tensor.shape)

    weights = {tensor.name for tensor in graph.initializer}
    yield from (row("(input)", value.name) for value in graph.input if value.name not in weights)
    for node in graph.node:
        yield from (row(node.op_type, name) for name in node.output if name)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield f"{indent}  {attribute.name}:", "", "", ""
                yield from _rows(attribute.g, indent + "    ")
