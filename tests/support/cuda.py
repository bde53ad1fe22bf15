"""The CUDA backend that `tests/cuda/check.py` builds: emulated, or on a GPU."""

import ctypes
import os
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

from support.calls import Backend

BUILD = os.environ.get("ORTOPS_TEST_CUDA")
PROVIDER = "CUDAExecutionProvider"


class StandIn:
    """The stand-in provider's library, with its device memory and graph capture."""

    def __init__(self, path):
        onnxruntime.register_execution_provider_library("stand_in", str(path))
        self.devices = [device for device in onnxruntime.get_ep_devices() if device.ep_vendor == "stand-in"]
        self.library = library = ctypes.CDLL(str(path))
        pointer, size, flag = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_bool
        library.StandInAllocate.argtypes, library.StandInAllocate.restype = [size], pointer
        library.StandInFree.argtypes = [pointer]
        library.StandInCopy.argtypes = [pointer, flag, pointer, flag, size]

    def upload(self, address, array):
        array = np.ascontiguousarray(array)
        assert self.library.StandInCopy(address, True, array.ctypes.data, False, array.nbytes) == 0

    def download(self, address, like):
        array = np.empty(like.shape, like.dtype)
        assert self.library.StandInCopy(array.ctypes.data, False, address, True, array.nbytes) == 0
        return array

    @contextmanager
    def capture(self):
        assert self.library.StandInBeginCapture() == 0
        try:
            yield
        finally:
            error = self.library.StandInEndCapture()
        assert error == 0

    def replay(self, times=1):
        assert self.library.StandInReplay(times) == 0


@cache
def stand_in():
    return StandIn(Path(BUILD, "libstand_in.so"))


class CudaBackend(Backend):
    """Runs calls on the CUDA kernels, through the stand-in provider or ONNX Runtime's own."""

    device = "cuda"

    def __init__(self, real_provider=False):
        super().__init__()
        self.real_provider = real_provider

    @property
    def library_path(self):
        return str(Path(BUILD, "libortops.so"))

    def session(self, model, threads=1, **provider_options):
        options = self.options(threads)
        options.enable_mem_pattern = False  # It would put all tensors in one allocation.
        if not self.real_provider:
            options.add_provider_for_devices(stand_in().devices, {})
        providers = [(PROVIDER, provider_options)] if self.real_provider else None
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers, enable_fallback=False
        )
        assert session.get_providers()[0] == PROVIDER
        return session
