"""Writes a model one weight at a time. Serializing it whole would take twice its size again."""

from typing import TypeVar

import onnx

from ortops.files import PathLike, replacing, save_model

Message = TypeVar("Message", onnx.ModelProto, onnx.GraphProto)

_LARGEST_FILE = 2**31 - 2**20  # protobuf's limit, less room for the model's own fields
_GRAPH_TAG = onnx.ModelProto.GRAPH_FIELD_NUMBER << 3 | 2


def save(model: onnx.ModelProto, path: PathLike) -> None:
    """Serialized messages merge when they are joined, so the graph is its parts behind their total length."""
    nodes = _without(model.graph, "initializer")
    length = nodes.ByteSize() + sum(_holding(tensor).ByteSize() for tensor in model.graph.initializer)
    if length > _LARGEST_FILE:
        save_model(model, path, external_weights=True)
        return
    varint = [length >> shift & 127 | 128 for shift in range(0, 28, 7)] + [length >> 28]
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(_without(model, "graph").SerializeToString() + bytes([_GRAPH_TAG, *varint]))
        file.write(nodes.SerializeToString())
        file.writelines(_holding(tensor).SerializeToString() for tensor in model.graph.initializer)


def _without(message: Message, name: str) -> Message:
    return type(message)(**{field.name: value for field, value in message.ListFields() if field.name != name})


def _holding(tensor: onnx.TensorProto) -> onnx.GraphProto:
    return onnx.GraphProto(initializer=[tensor])
