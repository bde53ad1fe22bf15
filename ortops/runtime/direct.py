"""Queues one node's CUDA kernels on a caller's stream and memory, without a session.

csrc/cuda/direct.cu is the other side, and has the same structures.
"""

import ctypes
from array import array
from collections.abc import Callable, Iterable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p
from typing import Any

import numpy as np
import onnx

from ortops.errors import OrtopsError
from ortops.runtime import cuda, library

View = tuple[int, int, Sequence[int]]
"""A contiguous tensor: its ONNX element type, its address and its shape."""
Allocate = Callable[[int, int, list[int]], int]
"""Given an output's position or `SCRATCH`, an ONNX element type and a shape, it gives an address."""

ABSENT: View = (0, 0, ())
SCRATCH = -1
_NO_MEMORY = -1

_Allocator = ctypes.CFUNCTYPE(c_int64, c_int, c_int, c_int, POINTER(c_int64))


class _Attribute(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("type", c_int64), ("count", c_int64), ("data", c_char_p)]


class _Node(ctypes.Structure):
    _fields_ = [
        ("op_type", c_char_p),
        ("attributes", POINTER(_Attribute)),
        ("attribute_count", c_int64),
        ("input_count", c_int64),
        ("outputs", c_int64),
    ]


def _attribute(given: onnx.AttributeProto) -> _Attribute:
    value = onnx.helper.get_attribute_value(given)
    if given.type == given.STRING:
        return _Attribute(given.name.encode(), given.type, len(value), value)
    numbers = np.array(value, np.float32 if given.type in (given.FLOAT, given.FLOATS) else np.int64)
    return _Attribute(given.name.encode(), given.type, numbers.size, numbers.tobytes())


class DirectKernel:
    """One of our nodes, ready to be launched any number of times and from any thread."""

    def __init__(self, node: onnx.NodeProto, library_path: str | None = None) -> None:
        try:
            self._launch: Any = ctypes.CDLL(library_path or library.get_library_path()).OrtopsCudaLaunch
        except AttributeError:
            raise OrtopsError(f"{node.op_type}: {cuda.problem()}") from None
        self._launch.argtypes = [POINTER(_Node), c_void_p, c_int, c_void_p, _Allocator]
        self._launch.restype = c_char_p
        attributes = (_Attribute * len(node.attribute))(*map(_attribute, node.attribute))
        outputs = sum(1 << slot for slot, name in enumerate(node.output) if name)
        self._node = _Node(node.op_type.encode(), attributes, len(attributes), len(node.input), outputs)

    def launch(self, inputs: Iterable[View], device: int, stream: int, allocate: Allocate) -> None:
        """Takes a view for each of the node's inputs. Later work on the stream may reuse the scratch."""
        numbers = array("q")
        for dtype, address, shape in inputs:
            numbers.extend((dtype, address, len(shape), *shape))
        failures: list[BaseException] = []

        def allocator(slot: int, dtype: int, rank: int, sizes: Any) -> int:
            try:
                return allocate(slot, dtype, sizes[:rank])
            except BaseException as failure:  # ctypes would print it, and return an arbitrary address.
                failures.append(failure)
                return _NO_MEMORY

        problem = self._launch(self._node, numbers.buffer_info()[0], device, stream, _Allocator(allocator))
        if failures:
            raise failures.pop()
        if problem:
            raise OrtopsError(problem.decode())
