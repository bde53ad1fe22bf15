"""Reads the graph and the weights of a saved model."""

import math
import mmap
import struct
from pathlib import Path, PurePath

import numpy as np
from google.protobuf.message import DecodeError

from ortops.errors import OrtopsError
from ortops.paddle_format import legacy, pir
from ortops.paddle_format.locating import WEIGHTS_SUFFIX, ModelFiles
from ortops.paddle_format.program import Declared, Program, Unsupported
from ortops.paddle_format.schema import TensorDesc

LARGEST_GRAPH = 128 * 2**20

# A tensor is stored as a version and a number of LoD levels, each level as its length in bytes and its
# offsets, a version and the length of a TensorDesc, that message, and the elements.
_LOD_HEADER, _LOD_LEVEL, _TENSOR_HEADER = struct.Struct("<IQ"), struct.Struct("<Q"), struct.Struct("<Ii")


def load(files: ModelFiles) -> tuple[Program, dict[str, np.ndarray]]:
    """The program, and its weights by name. Those that share a file are views of its mapping."""
    program = _read_program(files.graph)
    if not program.parameters:
        return program, {}
    if files.weights is None:
        expected = files.graph.with_suffix(WEIGHTS_SUFFIX)
        raise OrtopsError(f"the weights of {files.graph} are missing: there is no {expected}")
    names = sorted(program.parameters)
    if not files.weights.is_dir():
        with files.weights.open("rb") as file:
            is_empty = not files.weights.stat().st_size
            content = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return program, _read_weights(files.weights, content, names, program, files.graph.name)
    weights: dict[str, np.ndarray] = {}
    for name in names:
        path = own_file(files, name)
        weights |= _read_weights(path, path.read_bytes(), [name], program, files.graph.name)
    return program, weights


def own_file(files: ModelFiles, name: str) -> Path:
    """The file of one weight, in a model of Paddle 1 that has a file for each."""
    if PurePath(name).anchor or ".." in PurePath(name).parts:
        raise OrtopsError(f"{files.graph} names a weight outside its folder: {name}")
    path = files.graph.parent / name
    if not path.is_file():
        raise OrtopsError(f"the weights of {files.graph} are missing: there is no __params__, and no {path}")
    return path


def bytes_of(array: np.ndarray) -> bytes:
    """A copy of an array. If it lies in the mapped file, the pages that were read are given back."""
    content, owner = array.tobytes(), array.base
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
    return content


def _read_program(path: Path) -> Program:
    try:
        if path.stat().st_size > LARGEST_GRAPH:
            raise OrtopsError(f"it is larger than the limit of {LARGEST_GRAPH >> 20} MiB for a graph")
        program = (pir if path.suffix.lower() == ".json" else legacy).read(path.read_bytes())
        _check_interface(program)
    except OrtopsError as error:
        raise OrtopsError(f"cannot read {path} as a Paddle model: {error}") from error
    except (DecodeError, ValueError, LookupError, TypeError, AttributeError) as error:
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


def _read_weights(
    path: Path, content: mmap.mmap | bytes, names: list[str], program: Program, graph_name: str
) -> dict[str, np.ndarray]:
    """The file holds no names: the tensors follow one another in the order of theirs."""
    weights, offset = {}, 0
    for name in names:
        try:
            weights[name], offset = _read_tensor(content, offset)
        except Unsupported as error:
            raise OrtopsError(f"cannot read {name} from {path}: {error}") from error
        except (struct.error, DecodeError, ValueError, OverflowError) as error:
            raise OrtopsError(
                f"{path} is truncated, damaged or not the weights of {graph_name}: cannot read {name}, "
                f"parameter {len(weights) + 1} of {len(names)}"
            ) from error
        declared = program.types[program.parameters[name]]
        assert isinstance(declared, Declared)
        if _contradicts(weights[name], declared):
            raise OrtopsError(
                f"{path} is not the weights of {graph_name}: {name} should have the shape "
                f"{list(declared.shape)}, but has {list(weights[name].shape)}"
            )
    if offset != len(content):
        extra = len(content) - offset
        raise OrtopsError(f"{path} is not the weights of {graph_name}: {extra} bytes are left over")
    return weights


def _read_tensor(content: mmap.mmap | bytes, offset: int) -> tuple[np.ndarray, int]:
    version, levels = _LOD_HEADER.unpack_from(content, offset)
    offset += _LOD_HEADER.size
    if version or levels > 16:
        raise ValueError("not a tensor's header")
    for _ in range(levels):
        offset += _LOD_LEVEL.size + _LOD_LEVEL.unpack_from(content, offset)[0]
    version, length = _TENSOR_HEADER.unpack_from(content, offset)
    offset += _TENSOR_HEADER.size
    if version or not 0 < length < 256:
        raise ValueError("not a tensor's header")
    description = TensorDesc.FromString(content[offset : offset + length])
    dtype, count = Declared(description.data_type, ()).dtype, math.prod(description.dims)
    if min(description.dims, default=0) < 0 or count > len(content):
        raise ValueError("impossible sizes")
    array = np.frombuffer(content, dtype, count, offset + length).reshape(description.dims)
    return array, offset + length + array.nbytes


def _contradicts(weight: np.ndarray, declared: Declared) -> bool:
    """Paddle never compares the two shapes, and its own tools let them differ.

    The quantizers add axes of size 1 to scales. The state of a quantizer or of an RNN's dropout may be
    declared with one element or none, whatever it holds.
    """
    stored, stated = ([size for size in shape if size != 1] for shape in (weight.shape, declared.shape))
    return weight.size > 1 and bool(stated) and all(stated) and stored != stated
