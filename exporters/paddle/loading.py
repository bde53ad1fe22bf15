"""Finds the files of a saved model, and reads its graph and weights."""

import math
import mmap
import struct
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from ortops.errors import OrtopsError
from ortops.exporters.paddle import legacy, pir
from ortops.exporters.paddle.program import Declared, Program
from ortops.exporters.paddle.schema import TensorDesc
from ortops.graph.files import PathLike

LARGEST_GRAPH = 128 * 2**20

_READERS = {".json": pir.read, ".pdmodel": legacy.read}
_WEIGHTS = ".pdiparams"
_TENSOR_HEADER = struct.Struct("<IQIi")  # version, LoD levels, version, length of the TensorDesc


def load(source: PathLike) -> tuple[Program, dict[str, np.ndarray]]:
    """The program, and its weights by name. They are views of the mapped file."""
    path = locate(source)
    program = _read_program(path)
    if not program.parameters:
        return program, {}
    weights = _sibling(path, _WEIGHTS)
    if weights is None:
        raise OrtopsError(f"the weights of {path} are missing: there is no {path.with_suffix(_WEIGHTS)}")
    return program, _read_weights(weights, program, path.name)


def bytes_of(array: np.ndarray) -> bytes:
    """A copy of an array. If it lies in the mapped file, the pages that were read are given back."""
    content, owner = array.tobytes(), array.base
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
    return content


def locate(source: PathLike) -> Path:
    """The graph file, given the model's folder, one of its files, or their path without a suffix."""
    path = Path(source)
    if path.is_dir():
        return _locate_in(path)
    if path.is_file() and path.suffix.lower() in _READERS:
        return path
    named = path if path.suffix.lower() == _WEIGHTS else path.with_name(path.name + _WEIGHTS)
    for suffix in _READERS:
        if found := _sibling(named, suffix):
            return found
    if not path.exists():
        raise OrtopsError(f"{path} does not exist")
    raise OrtopsError(
        f"{path} is not a Paddle inference model: expected a folder, a .pdmodel or a .json file"
    )


def _locate_in(folder: Path) -> Path:
    files = sorted(folder.iterdir())
    graphs = [file for file in files if file.suffix.lower() in _READERS]
    # Other .json files, such as a configuration, have no weights beside them.
    with_weights = {file.stem for file in files if file.suffix.lower() == _WEIGHTS}
    candidates = [file for file in graphs if file.stem in with_weights] or graphs
    if not candidates:
        raise OrtopsError(
            f"{folder} holds no .pdmodel or .json file. A training checkpoint (.pdparams) must first be "
            "saved as an inference model, with paddle.jit.save or PaddleDetection's export_model.py"
        )
    if len({file.stem for file in candidates}) > 1:
        names = ", ".join(file.name for file in candidates)
        raise OrtopsError(f"{folder} holds several models ({names}): name the file to export")
    return candidates[0]


def _sibling(path: Path, suffix: str) -> Path | None:
    files = path.parent.iterdir() if path.parent.is_dir() else []
    return next((file for file in files if file.stem == path.stem and file.suffix.lower() == suffix), None)


def _read_program(path: Path) -> Program:
    try:
        if path.stat().st_size > LARGEST_GRAPH:
            raise OrtopsError(f"it is larger than the limit of {LARGEST_GRAPH >> 20} MiB for a graph")
        program = _READERS[path.suffix.lower()](path.read_bytes())
        _check_interface(program)
    except OrtopsError as error:
        raise OrtopsError(f"cannot read {path} as a Paddle model: {error}") from error
    except (DecodeError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it is truncated or damaged ({type(error).__name__}: {error})"
        raise OrtopsError(f"cannot read {path} as a Paddle model: {cause}") from error
    return program


def _check_interface(program: Program) -> None:
    if not program.outputs:
        raise OrtopsError("it has no outputs, so it is truncated or was not saved for inference")
    for name, variable in (program.inputs | program.parameters).items():
        if not isinstance(program.types.get(variable), Declared):
            raise OrtopsError(f"its input or parameter {name} is not a tensor")
    for name in (*program.inputs, *program.parameters, *dict(program.outputs)):
        if not isinstance(name, str) or not name:
            raise OrtopsError(f"it is damaged: {name!r} is not a name")


def _read_weights(path: Path, program: Program, graph_name: str) -> dict[str, np.ndarray]:
    """The file holds no names: the tensors follow one another in the order of theirs."""
    with path.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
    weights, offset = {}, 0
    for name in sorted(program.parameters):
        try:
            weights[name], offset = _read_tensor(content, offset)
        except (struct.error, DecodeError, ValueError) as error:
            raise OrtopsError(
                f"{path} is truncated, damaged or not the weights of {graph_name}: cannot read {name}, "
                f"parameter {len(weights) + 1} of {len(program.parameters)}"
            ) from error
        _check_weight(weights[name], program.types[program.parameters[name]], name, path, graph_name)
    if offset != len(content):
        extra = len(content) - offset
        raise OrtopsError(f"{path} is not the weights of {graph_name}: {extra} bytes are left over")
    return weights


def _read_tensor(content: mmap.mmap | bytes, offset: int) -> tuple[np.ndarray, int]:
    *zeros, length = _TENSOR_HEADER.unpack_from(content, offset)
    offset += _TENSOR_HEADER.size
    if any(zeros) or not 0 < length < 256:
        raise ValueError("not a tensor's header")
    description = TensorDesc.FromString(content[offset : offset + length])
    dtype, count = Declared(description.data_type, ()).dtype, math.prod(description.dims)
    if min(description.dims, default=0) < 0 or count > len(content):
        raise ValueError("impossible sizes")
    array = np.frombuffer(content, dtype, count, offset + length).reshape(description.dims)
    return array, offset + length + array.nbytes


def _check_weight(weight: np.ndarray, declared: object, name: str, path: Path, graph_name: str) -> None:
    assert isinstance(declared, Declared)
    # Paddle has saved scalars both as [] and as [1].
    sizes = zip(weight.shape or (1,), declared.shape or (1,), strict=False)
    if (weight.ndim or 1) != (len(declared.shape) or 1) or any(
        want not in (got, None) for got, want in sizes
    ):
        raise OrtopsError(
            f"{path} is not the weights of {graph_name}: {name} should have the shape "
            f"{list(declared.shape)}, but has {list(weight.shape)}"
        )
