"""A model without its large weights, read from a file's bytes and put back between them.

Protobuf can only parse a message whole, and copying the weights takes half as long as ONNX Runtime's entire
load. So this follows the wire format down to each large tensor, and leaves a reference to its bytes.
"""

import mmap
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto
from onnx.external_data_helper import uses_external_data

from ortops.graph.files import field_header, parse_model
from ortops.graph.weights import find_weights

Content = bytes | mmap.mmap
Pieces = list[bytes | memoryview]

# No rewrite and no shape depends on the contents of a larger tensor.
_LARGEST_KEPT = 4096
LEFT_OUT = "<left out by ortops>"
"""The location of the external data that stands for a tensor's elements."""

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_ELEMENTS = (TensorProto.RAW_DATA_FIELD_NUMBER, TensorProto.FLOAT_DATA_FIELD_NUMBER)
# The fields that lead to tensors.
_WAYS: dict[type, dict[int, type]] = {
    ModelProto: {ModelProto.GRAPH_FIELD_NUMBER: GraphProto},
    GraphProto: {GraphProto.NODE_FIELD_NUMBER: NodeProto, GraphProto.INITIALIZER_FIELD_NUMBER: TensorProto},
    NodeProto: {NodeProto.ATTRIBUTE_FIELD_NUMBER: AttributeProto},
    AttributeProto: {AttributeProto.T_FIELD_NUMBER: TensorProto, AttributeProto.G_FIELD_NUMBER: GraphProto},
}


def mapped(path: Path) -> Content:
    """A file's bytes, which are read only as they are used."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""


def read_skeleton(content: Content) -> onnx.ModelProto:
    """As `parse_model`."""
    view = memoryview(content)

    def without_elements(start: int, end: int) -> Pieces:
        fields = [field for field in _fields(content, start, end) if field[0] in _ELEMENTS]
        if len(fields) != 1:
            return [view[start:end]]
        [(_, first, _, last)] = fields
        place = {"location": LEFT_OUT, "offset": str(first), "length": str(last - first)}
        reference = TensorProto(data_location=TensorProto.EXTERNAL)
        for key, value in place.items():
            reference.external_data.add(key=key, value=value)
        return [view[start:first], view[last:end], reference.SerializeToString()]

    try:
        pieces = _replaced(
            content, 0, len(content), ModelProto, lambda a, b: b - a > _LARGEST_KEPT, without_elements
        )
    except (LookupError, ValueError, RecursionError):  # Protobuf will say what is wrong.
        pieces = [view]
    return parse_model(b"".join(pieces))


def with_weights(skeleton: onnx.ModelProto, content: Content, path: Path | None = None) -> Pieces:
    """Serializes a skeleton, changed or not, with the weights of the `content` that it was read from.

    With the `path` of that content, the weights in external files come in too.
    """
    light = skeleton.SerializeToString()

    @cache
    def external(location: str) -> Content:
        assert path is not None
        return mapped(find_weights(path, location))

    def with_elements(start: int, end: int) -> Pieces:
        tensor = TensorProto.FromString(light[start:end])
        place = {entry.key: entry.value for entry in tensor.external_data}
        is_left_out = place.get("location") == LEFT_OUT
        if not is_left_out and not (path and uses_external_data(tensor)):
            return [light[start:end]]
        elements = memoryview(content if is_left_out else external(place["location"]))[
            int(place.get("offset", 0)) :
        ]
        elements = elements[: int(place.get("length", 0)) or None]
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        header = b"" if is_left_out else field_header(TensorProto.RAW_DATA_FIELD_NUMBER, len(elements))
        return [tensor.SerializeToString(), header, elements]

    def has_references(start: int, end: int) -> bool:
        return light.find(b"location", start, end) >= 0

    return _replaced(light, 0, len(light), ModelProto, has_references, with_elements)


def _replaced(
    content: Content,
    start: int,
    end: int,
    message: type,
    matters: Callable[[int, int], bool],
    replace: Callable[[int, int], Pieces],
) -> Pieces:
    """The bytes of a message, with `replace` applied to each tensor in a stretch that `matters`."""
    if message is TensorProto:
        return replace(start, end)
    pieces: Pieces = []
    view, ways, done = memoryview(content), _WAYS[message], start
    for number, first, body, last in _fields(content, start, end):
        if number in ways and matters(body, last):
            inner = _replaced(content, body, last, ways[number], matters, replace)
            pieces += [view[done:first], field_header(number, sum(map(len, inner))), *inner]
            done = last
    return [*pieces, view[done:end]]


def _fields(content: Content, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """For each field that has a length: its number, its start, the start of its body, and its end."""
    while position < end:
        first = position
        tag, position = _varint(content, position)
        if tag & 7 == _DELIMITED:
            length, body = _varint(content, position)
            position = body + length
            if position > end:
                raise ValueError
            yield tag >> 3, first, body, position
        elif tag & 7 == _VARINT:
            _, position = _varint(content, position)
        else:
            position += {_FIXED64: 8, _FIXED32: 4}[tag & 7]


def _varint(content: Content, position: int) -> tuple[int, int]:
    if (number := content[position]) < 128:  # As nearly every tag and most lengths are.
        return number, position + 1
    number = 0
    for shift in range(0, 70, 7):
        byte, position = content[position], position + 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number, position
    raise ValueError
