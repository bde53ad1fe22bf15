"""Kernels on a caller's stream and memory, as the PyTorch layers launch them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from ortops import OrtopsError, ops
from ortops.runtime import direct
from support import cuda
from support.calls import Backend, assert_same, call
from support.strategies import all_calls


class Launcher:
    def __init__(self, backend, example):
        self.kernel = direct.DirectKernel(example.node(), backend.library_path)
        on_host = {spec.name for spec in ops.OPERATORS[example.op].input_specs if spec.on_host}
        self.held, self.outputs, feeds = [], {}, example.feeds
        self.views = [
            self._view(feeds[name], name in on_host) if name else direct.ABSENT
            for name in example.node().input
        ]

    def _view(self, array, on_host):
        self.held.append(copy := array.copy() if on_host else cuda.DeviceArray(array))
        address = copy.ctypes.data if on_host else copy.address
        return helper.np_dtype_to_tensor_dtype(array.dtype), address, array.shape

    def _allocate(self, slot, dtype, shape):
        self.held.append(memory := cuda.DeviceArray(np.ones(shape, helper.tensor_dtype_to_np_dtype(dtype))))
        if slot != direct.SCRATCH:
            self.outputs[slot] = memory
        return memory.address

    def launch(self, allocate=None):
        self.kernel.launch(self.views, 0, cuda.stand_in().StandInStream(), allocate or self._allocate)
        return [self.outputs[slot].read() for slot in sorted(self.outputs)]


@pytest.mark.parametrize("op", [name for name, each in ops.OPERATORS.items() if "cuda" in each.devices])
@settings(max_examples=4)
@given(data=st.data())
def test_equals_the_cpu(backend, op, data):
    example = data.draw(all_calls()[op])
    assert_same(Launcher(backend, example).launch(), Backend().run(example), 1e-4, 1e-4)


ONES = np.ones((2, 3), np.float32)


def test_does_not_wait(backend):
    """A wait would spoil the capture."""
    launcher, y = Launcher(backend, call("BiasActivation", x=ONES, residual=ONES)), cuda.DeviceArray(0 * ONES)
    cuda.capture(lambda: launcher.launch(lambda *_: y.address))
    assert not y.read().any()
    cuda.replay()
    assert_same([y.read()], [2 * ONES])


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (
            call("BiasActivation", x=ONES, bias=ONES[:, 0]),
            "BiasActivation: bias: expected the size of the last",
        ),
        (call("BiasActivation", x=ONES, residual=np.float16(ONES)), "BiasActivation: inputs: expected types"),
        (call("NhwcPool", x=ONES[None, None], kernel_shape=[1, 1]), "NhwcPool: it has no CUDA kernel"),
    ],
)
def test_bad_calls_are_named(backend, example, message):
    with pytest.raises(OrtopsError, match=message):
        Launcher(backend, example).launch()


def test_the_allocators_error_reaches_the_caller(backend):
    def allocate(*_):
        raise MemoryError("the card is full")

    with pytest.raises(MemoryError, match="the card is full"):
        Launcher(backend, call("BiasActivation", x=ONES)).launch(allocate)
