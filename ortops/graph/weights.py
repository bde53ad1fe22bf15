"""Weights in files of their own: where they are, reading them, and which models need such a file."""

import itertools
import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from ortops.errors import OrtopsError
from ortops.graph.protos import all_nodes

_FIRST_BYTE_OF_A_MODEL = bytes([onnx.ModelProto.IR_VERSION_FIELD_NUMBER << 3])


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """The initializers and attributes, at any depth, whose elements are in another file."""
    tensors = [*_initializers(model.graph)]
    for attribute in (attribute for node in all_nodes(model) for attribute in node.attribute):
        if attribute.HasField("g"):
            tensors += _initializers(attribute.g)
        elif attribute.HasField("t"):
            tensors.append(attribute.t)
    return list(filter(uses_external_data, tensors))


def _initializers(graph: onnx.GraphProto) -> Iterable[onnx.TensorProto]:
    sparse = (part for tensor in graph.sparse_initializer for part in (tensor.values, tensor.indices))
    return itertools.chain(graph.initializer, sparse)


def _locations(model: onnx.ModelProto) -> list[onnx.StringStringEntryProto]:
    entries = (entry for tensor in external_tensors(model) for entry in tensor.external_data)
    return [entry for entry in entries if entry.key == "location"]


def weight_files(model: onnx.ModelProto) -> set[str]:
    """Where a model that was read without its external weights has them, from its own folder."""
    return {entry.value for entry in _locations(model)}


def find_weights(path: Path, location: str) -> Path:
    """The real file behind a `location` in the model at `path`.

    As in ONNX Runtime, it must be in the model's folder or, if the model is itself a link as in the Hugging
    Face cache, in the folder that this leads to. Otherwise a stranger's model could read any file.
    """
    file = Path(os.path.realpath(path.parent / location))
    if not any(map(file.is_relative_to, (path.parent.resolve(), path.resolve().parent))):
        raise OrtopsError(f"its weights '{location}' lead to {file}, which is outside the model's folder")
    if not file.is_file():
        raise OrtopsError(f"its weights '{location}' are missing: there is no file {file}")
    return file


def read_weights(model: onnx.ModelProto, path: Path) -> None:
    """Brings the external weights of the model at `path` into `model`. ONNX's reader refuses all links."""
    for tensor in external_tensors(model):
        place = ExternalDataInfo(tensor)
        file, start = find_weights(path, place.location), place.offset or 0
        if start + (place.length or 0) > file.stat().st_size:
            raise OrtopsError(f"its weights '{place.location}' end before the tensor '{tensor.name}' does")
        with file.open("rb") as stream:
            stream.seek(start)
            tensor.raw_data = stream.read(place.length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def resolve_weight_links(model: onnx.ModelProto, path: Path) -> Path:
    """Points `model`, read from `path` without its weights, past any links. Gives their new base folder.

    A session on a model in memory is told only that folder, and follows no link out of it.
    """
    files = {location: find_weights(path, location) for location in weight_files(model)}
    folder = Path(os.path.commonpath([file.parent for file in files.values()] or [path.parent]))
    for entry in _locations(model):
        entry.value = files[entry.value].relative_to(folder).as_posix()
    return folder


def models_reading(file: Path) -> Iterator[Path]:
    """The models beside `file`, whatever they are called, that have weights in it."""
    if not file.exists():
        return
    for path in sorted(file.parent.iterdir()):
        weights = (path.parent / location for location in _weight_files_at(path))
        if any(is_same_file(each, file) for each in weights):
            yield path


def _weight_files_at(path: Path) -> set[str]:
    """Nothing for a file that is no model. Only one that may have external weights is parsed."""
    with suppress(OSError, DecodeError):
        if path.is_file():
            with path.open("rb") as stream:
                if stream.read(1) == _FIRST_BYTE_OF_A_MODEL:
                    with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
                        if content.find(b"location", 0) >= 0:
                            return weight_files(onnx.ModelProto.FromString(content[:]))
    return set()


def free_weights_name(target: Path) -> str:
    """`<name>.data`, or else `<name>.1.data` and so on: the first that is new or only `target`'s own."""

    def is_free(file: Path) -> bool:
        readers = list(models_reading(file))
        # A link to the target is the same model, and follows it to the new weights.
        others = [each for each in readers if each.resolve() != target.parent.resolve() / target.name]
        return not file.exists() or (target in readers and set(others) <= {target})

    names = (f"{target.name}{f'.{number}' if number else ''}.data" for number in itertools.count())
    return next(name for name in names if is_free(target.with_name(name)))


def is_same_file(first: Path, second: Path) -> bool:
    with suppress(OSError, ValueError):
        return first.samefile(second)
    return False
