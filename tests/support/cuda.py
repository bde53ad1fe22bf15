"""The CUDA backend that `tests/cuda/check.py` builds: emulated, or on a GPU."""

import ctypes
import gc
import os
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

from ortops import ops
from ortops.runtime.cuda import PROVIDER
from support.calls import Backend

BUILD = os.environ.get("ORTOPS_TEST_CUDA", "")
REAL_PROVIDER = os.environ.get("ORTOPS_TEST_PROVIDER") == "real"


@cache
def stand_in():
    """The functions of tests/cuda/stand_in/device.h."""
    library = ctypes.CDLL(str(Path(BUILD, "libstand_in.so")))
    pointer, size, flag = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_bool
    library.StandInStream.restype = pointer
    library.StandInAllocate.argtypes, library.StandInAllocate.restype = [size], pointer
    library.StandInFree.argtypes = [pointer]
    library.StandInCopy.argtypes = [pointer, flag, pointer, flag, size]
    return library


@cache
def stand_in_devices():
    onnxruntime.register_execution_provider_library("stand_in", str(Path(BUILD, "libstand_in.so")))
    return [device for device in onnxruntime.get_ep_devices() if device.ep_vendor == "stand-in"]


def capture(work):
    """Records what `work` queues on the stand-in's stream, for `replay`."""
    gc.disable()  # A graph may not free older memory.
    assert stand_in().StandInBeginCapture() == 0
    try:
        work()
    finally:
        error = stand_in().StandInEndCapture()
        gc.enable()
    assert error == 0


def replay(times=1):
    assert stand_in().StandInReplay(times) == 0


class DeviceArray:
    """A copy of an array in device memory, starting `offset` elements into its allocation."""

    def __init__(self, array, offset=0):
        self.shape, self.dtype = array.shape, array.dtype
        self._free = stand_in().StandInFree
        self._allocation = stand_in().StandInAllocate(max(array.nbytes + offset * array.itemsize, 1))
        self.address = self._allocation + offset * array.itemsize
        self.write(array)

    def __del__(self):
        self._free(self._allocation)

    def write(self, array):
        array = np.ascontiguousarray(array)
        assert stand_in().StandInCopy(self.address, True, array.ctypes.data, False, array.nbytes) == 0

    def read(self):
        array = np.empty(self.shape, self.dtype)
        assert stand_in().StandInCopy(array.ctypes.data, False, self.address, True, array.nbytes) == 0
        return array


class CudaBackend(Backend):
    """Runs calls on the CUDA kernels, through the stand-in provider or ONNX Runtime's own."""

    device = "cuda"
    emulated = Path(BUILD, "libruntime.so").exists()

    @property
    def library_path(self):
        return str(Path(BUILD, "libortops.so"))

    def session(self, model, threads=1, **provider_options):
        """Only the real provider takes `provider_options`."""
        options = self.options(threads)
        options.enable_mem_pattern = False  # It would put all tensors in one allocation.
        if not REAL_PROVIDER:
            options.add_provider_for_devices(stand_in_devices(), {})
        providers = [(PROVIDER, {"use_tf32": 0, **provider_options})] if REAL_PROVIDER else None
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers, enable_fallback=False
        )
        assert session.get_providers()[0] == PROVIDER
        return session


class Bound:
    """A session whose inputs and outputs stay in device memory. `outputs` gives their shapes and types."""

    def __init__(self, model, feeds, outputs, offset=0, graph=False):
        self.session = CudaBackend().session(model, enable_cuda_graph=int(graph))
        self.binding = self.session.io_binding()
        self.inputs = {}
        for name, array in feeds.items():
            if name in _host_inputs(model):
                self.binding.bind_cpu_input(name, array)
            else:
                self.inputs[name] = _bind(self.binding.bind_input, name, array, offset)
        self.outputs = [
            _bind(self.binding.bind_output, value.name, np.ones_like(array), offset)
            for value, array in zip(model.graph.output, outputs, strict=True)
        ]

    def run(self):
        self.session.run_with_iobinding(self.binding)

    def capture(self):
        """Needs `graph`. The real provider records after a few plain runs, and replays from then on."""
        if not REAL_PROVIDER:
            return capture(self.run)
        for _ in range(4):
            self.run()

    def replay(self):
        self.run() if REAL_PROVIDER else replay()

    def read(self):
        return [output.read() for output in self.outputs]


def _bind(bind, name, array, offset):
    copy = DeviceArray(array, offset)
    bind(name, "cuda", 0, copy.dtype, copy.shape, copy.address)
    return copy


def _host_inputs(model):
    return {
        name
        for node in model.graph.node
        for name, spec in zip(node.input, ops.OPERATORS[node.op_type].input_specs, strict=False)
        if spec.on_host
    }
