"""The layers' way to the CUDA kernels. tests/cuda/test_direct_launch.py has the kernels' side of it."""

import contextlib
import ctypes
from types import SimpleNamespace

import pytest
import torch
from onnx import TensorProto

from ortops.runtime import direct
from ortops.torch import cuda_kernels, layers, signature


def test_a_launch_gets_the_current_stream_and_torchs_memory(monkeypatch):
    boxes, scores, threshold = torch.rand(1, 5, 4), torch.rand(1, 1, 5), torch.tensor([0.5])

    def launch(views, device, stream, allocate):
        described = [(TensorProto.FLOAT, each.data_ptr(), each.shape) for each in (boxes, scores, threshold)]
        assert (views, device, stream) == ([*described[:2], direct.ABSENT, described[2]], None, 77)
        ctypes.c_int32.from_address(allocate(1, TensorProto.INT32, [1, 1])).value = 3
        allocate(direct.SCRATCH, TensorProto.UINT8, [64])
        ctypes.c_int64.from_address(allocate(0, TensorProto.INT64, [1, 1, 1])).value = 4

    monkeypatch.setattr(direct, "DirectKernel", lambda _: SimpleNamespace(launch=launch))
    monkeypatch.setattr(cuda_kernels, "_prepared", cuda_kernels._prepared.__wrapped__)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=77))
    inputs = {"boxes": boxes, "scores": scores, "iou_threshold": threshold}
    call = signature.Call("PaddedGreedyNms", tuple((name, torch.float32) for name in inputs), (("rows", 1),))
    outputs = cuda_kernels.run(call, inputs, torch.device("cpu"))
    assert [each.tolist() for each in outputs] == [[[[4]]], [[3]]]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_forward_and_backward_on_a_stream_of_the_callers():
    layer = layers.RoiPool(pooled_height=3, pooled_width=3)
    x, rois = torch.randn(1, 16, 20, 20), torch.tensor([[0.0, 1, 2, 15, 12], [0, 5, 5, 9, 19]])

    def both_ways(x, rois):
        y = layer(x.requires_grad_(), rois)
        return [each.cpu() for each in (y, *torch.autograd.grad(y.sum(), x))]

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.testing.assert_close(both_ways(x.cuda(), rois.cuda()), both_ways(x, rois))
