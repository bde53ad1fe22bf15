"""Reading and writing models, so that a failure never leaves half a file."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import set_external_data

from ortops.errors import OrtopsError
from ortops.graph.nesting import TOO_DEEP, check_nesting
from ortops.graph.weights import free_weights_name, models_reading, read_weights

PathLike = str | os.PathLike[str]
Message = TypeVar("Message", onnx.ModelProto, onnx.GraphProto)

_LARGEST_GRAPH = 2**31 - 2**20  # Protobuf's limit, less room for the model's other fields.
_SMALLEST_EXTERNAL_WEIGHTS = 1024


def check_target(path: PathLike) -> None:
    """Refuses a path that no file can take, or that a device such as /dev/null has."""
    target = Path(path)
    if not target.parent.is_dir():
        raise OrtopsError(f"cannot write {target}: the folder {target.parent} does not exist")
    if target.exists() and not target.is_file():
        raise OrtopsError(f"cannot write {target}: it is a folder, a device or a pipe")


def check_model_target(path: PathLike) -> None:
    """Also refuses the file in which some model has its weights."""
    check_target(path)
    if reader := next(models_reading(Path(path)), None):
        raise OrtopsError(f"cannot write {path}: it holds weights of {reader}")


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


def is_ort_format(source: PathLike | bytes) -> bool:
    """Whether a file, or its content, is in ONNX Runtime's own format, `.ort`."""
    if isinstance(source, bytes):
        return source[4:8] == b"ORTM"
    with suppress(OSError), Path(source).open("rb") as file:
        return is_ort_format(file.read(8))
    return False


def parse_model(content: bytes) -> onnx.ModelProto:
    """Reads a file's content. An error says only what is wrong: the caller names the file."""
    if is_ort_format(content):
        raise OrtopsError(
            "it is in ONNX Runtime's own format (.ort); give the ONNX file that it was made from"
        )
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise OrtopsError(TOO_DEEP if "MaxDepth" in str(error) else str(error)) from error
    if not model.HasField("graph"):
        raise OrtopsError("it holds no graph")
    check_nesting(model)
    return model


def load_model(path: PathLike, *, weights: bool = True) -> onnx.ModelProto:
    """Reads an ONNX file. With `weights=False`, tensors kept in external files stay there."""
    try:
        model = parse_model(Path(path).read_bytes())
        if weights:
            read_weights(model, Path(path))
    except (OSError, ValueError) as error:
        raise OrtopsError(f"cannot read {path} as an ONNX model: {error}") from error
    return model


def save_model(model: onnx.ModelProto, path: PathLike, *, external_weights: bool = False) -> None:
    """Writes a model. Weights go to a second file when asked, or when they are too large for one.

    In that case `model` is left pointing at that file. It is `<name>.data`, unless a file of that name
    exists and is not the replaced model's alone: no other model ever loses its weights.
    """
    with saving(model, path, external_weights=external_weights):
        pass


@contextmanager
def saving(model: onnx.ModelProto, path: PathLike, *, external_weights: bool = False) -> Iterator[Path]:
    """`save_model` that first yields the complete model at a temporary path. An exception discards it."""
    check_model_target(path)
    nodes = without(model.graph, "initializer")
    length = nodes.ByteSize() + sum(_holding(tensor).ByteSize() for tensor in model.graph.initializer)
    with replacing(path) as draft:
        if external_weights or length > _LARGEST_GRAPH:
            _write_with_external_weights(model, draft, free_weights_name(Path(path)))
        else:
            _write_whole(model, nodes, length, draft)
        del model, nodes
        yield draft


def _write_with_external_weights(model: onnx.ModelProto, path: Path, location: str) -> None:
    # ONNX's own option fails if the working folder has a file of that name, as after an earlier save.
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) >= _SMALLEST_EXTERNAL_WEIGHTS:
            set_external_data(tensor, location)
    onnx.save(model, path, format="protobuf")


def _write_whole(model: onnx.ModelProto, nodes: onnx.GraphProto, length: int, path: Path) -> None:
    # Serializing it whole would take twice its size again. Joined messages merge, so the graph can
    # be its parts, one weight at a time, behind their total length.
    with path.open("wb") as file:
        file.write(
            without(model, "graph").SerializeToString() + field_header(model.GRAPH_FIELD_NUMBER, length)
        )
        file.write(nodes.SerializeToString())
        file.writelines(_holding(tensor).SerializeToString() for tensor in model.graph.initializer)


def field_header(number: int, length: int) -> bytes:
    """What precedes the body of a protobuf field whose number is below 16: its tag and its length."""
    low = (length & 127 | 128, length >> 7 & 127 | 128, length >> 14 & 127 | 128, length >> 21 & 127 | 128)
    return bytes([number << 3 | 2, *low, length >> 28])


def without(message: Message, name: str) -> Message:
    return type(message)(**{field.name: value for field, value in message.ListFields() if field.name != name})


def _holding(tensor: onnx.TensorProto) -> onnx.GraphProto:
    return onnx.GraphProto(initializer=[tensor])
