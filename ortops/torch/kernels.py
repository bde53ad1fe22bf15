"""Runs a kernel on torch tensors. On the CPU that is a one-node session, for its threads."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from ortops import ops
from ortops.errors import OrtopsError
from ortops.runtime.opening import open_session
from ortops.runtime.session import InferenceSession
from ortops.torch import cuda_kernels, signature

_HUGE_PAGES_FROM = 4 * 2**20  # bytes


def run(
    declaration: signature.Declaration, inputs: Mapping[str, torch.Tensor], attributes: Mapping[str, Any]
) -> list[torch.Tensor]:
    """Only an input that is not contiguous is copied."""
    inputs = {name: tensor.contiguous() for name, tensor in inputs.items()}
    call = signature.Call(
        declaration.__name__,
        tuple([(name, tensor.dtype) for name, tensor in inputs.items()]),
        tuple([(name, tuple(value) if type(value) is list else value) for name, value in attributes.items()]),
    )
    if device := next((tensor.device for tensor in inputs.values() if tensor.is_cuda), None):
        return cuda_kernels.run(call, inputs, device)
    session, outputs = _session(call, torch.get_num_threads())
    binding = session.io_binding()
    for name, tensor in inputs.items():
        _bind(binding.bind_input, name, tensor)
    if gradients := _large_gradients(inputs, outputs):
        for name, tensor in zip(outputs, gradients, strict=True):
            _bind(binding.bind_output, name, tensor)
    else:
        for name in outputs:
            binding.bind_output(name, "cpu", 0)
    try:
        session.run_with_iobinding(binding)
    except (InvalidArgument, RuntimeError) as error:
        raise OrtopsError(str(error).rpartition("Status Message: ")[2]) from None
    return gradients or binding.get_outputs_as_ortvaluevector().to_dlpacks(torch.from_dlpack)


def _bind(bind: Callable[..., None], name: str, tensor: torch.Tensor) -> None:
    bind(name, "cpu", 0, signature.ONNX_TYPES[tensor.dtype], tensor.shape, tensor.data_ptr())


def _large_gradients(inputs: Mapping[str, torch.Tensor], outputs: list[str]) -> list[torch.Tensor]:
    """Room for a large `dx` and `dtrans`. NumPy asks for huge pages; faulting in small ones is slow."""
    x = inputs.get("x")
    if outputs[0] != "dx" or x is None or x.nbytes < _HUGE_PAGES_FROM:
        return []
    forward = [inputs[name.removeprefix("d")] for name in outputs]
    if not all(each.numel() for each in forward):  # An empty tensor has no address to bind.
        return []
    return [torch.from_numpy(np.empty(each.shape, f"i{each.itemsize}")).view(each.dtype) for each in forward]


@lru_cache(maxsize=128)
def _session(call: signature.Call, threads: int) -> tuple[InferenceSession, list[str]]:
    node = call.node()
    graph = helper.make_graph(
        [node],
        node.op_type,
        [
            helper.make_tensor_value_info(name, signature.ONNX_TYPES[dtype], None)
            for name, dtype in call.inputs
        ],
        [helper.make_empty_tensor_value_info(name) for name in node.output],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid(ops.DOMAIN, call.declaration.since_version)]
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = False  # Each session's arena would keep its largest outputs for good.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the cores next.
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    session = open_session(
        model, node.op_type, provider="CPUExecutionProvider", threads=threads, optimize=False, options=options
    )
    return session, list(node.output)
