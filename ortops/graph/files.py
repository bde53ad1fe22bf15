"""Reading and writing models, so that a failure never leaves half a file."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import set_external_data

from ortops.errors import OrtopsError
from ortops.graph.protos import all_nodes

PathLike = str | os.PathLike[str]
Message = TypeVar("Message", onnx.ModelProto, onnx.GraphProto)

_LARGEST_GRAPH = 2**31 - 2**20  # Protobuf's limit, less room for the model's other fields.
_GRAPH_TAG = onnx.ModelProto.GRAPH_FIELD_NUMBER << 3 | 2
_SMALLEST_EXTERNAL_WEIGHTS = 1024


def check_target(path: PathLike) -> None:
    """Refuses a path that no file can take, or that a device such as /dev/null has."""
    target = Path(path)
    if not target.parent.is_dir():
        raise OrtopsError(f"cannot write {target}: the folder {target.parent} does not exist")
    if target.exists() and not target.is_file():
        raise OrtopsError(f"cannot write {target}: it is a folder, a device or a pipe")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path. On success it, and any file written beside it, moves into place.

    All get the permissions of the file that it replaces, or else its own.
    """
    check_target(path)
    target = Path(path)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".ortops-") as folder:
        draft = Path(folder, target.name)
        yield draft
        for written in sorted(Path(folder).iterdir(), key=lambda file: file == draft):
            shutil.copymode(target if target.exists() else draft, written)
            written.replace(target.with_name(written.name))


def load_model(path: PathLike, *, weights: bool = True) -> onnx.ModelProto:
    """Reads an ONNX file. With `weights=False`, tensors kept in external files stay there."""
    try:
        model = onnx.load(os.fspath(path), format="protobuf", load_external_data=weights)
    except (DecodeError, OSError, ValueError, onnx.checker.ValidationError) as error:
        raise OrtopsError(f"cannot read {path} as an ONNX model: {error}") from error
    if not model.HasField("graph"):
        raise OrtopsError(f"cannot read {path} as an ONNX model: it holds no graph")
    return model


def weight_files(model: onnx.ModelProto) -> set[str]:
    """Where a model that was read without its external weights has them, from its own folder."""
    tensors = [*model.graph.initializer]
    for node in all_nodes(model):
        for attribute in node.attribute:
            tensors += [attribute.t, *attribute.g.initializer]
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return {entry.value for entry in entries if entry.key == "location"}


def save_model(model: onnx.ModelProto, path: PathLike, *, external_weights: bool = False) -> None:
    """Writes a model. Weights go to `<name>.data` when asked, or when they are too large for one file.

    In that case `model` is left pointing at that file.
    """
    nodes = _without(model.graph, "initializer")
    length = nodes.ByteSize() + sum(_holding(tensor).ByteSize() for tensor in model.graph.initializer)
    with replacing(path) as draft:
        if external_weights or length > _LARGEST_GRAPH:
            # ONNX's own option fails if the working folder has a file of that name, as after an earlier save.
            for tensor in model.graph.initializer:
                if len(tensor.raw_data) >= _SMALLEST_EXTERNAL_WEIGHTS:
                    set_external_data(tensor, f"{draft.name}.data")
            onnx.save(model, draft, format="protobuf")
            return
        # Serializing it whole would take twice its size again. Joined messages merge, so the graph can
        # be its parts, one weight at a time, behind their total length.
        varint = [length >> shift & 127 | 128 for shift in range(0, 28, 7)] + [length >> 28]
        with draft.open("wb") as file:
            file.write(_without(model, "graph").SerializeToString() + bytes([_GRAPH_TAG, *varint]))
            file.write(nodes.SerializeToString())
            file.writelines(_holding(tensor).SerializeToString() for tensor in model.graph.initializer)


def _without(message: Message, name: str) -> Message:
    return type(message)(**{field.name: value for field, value in message.ListFields() if field.name != name})


def _holding(tensor: onnx.TensorProto) -> onnx.GraphProto:
    return onnx.GraphProto(initializer=[tensor])
