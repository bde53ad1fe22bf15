"""Runs a kernel on torch tensors, through a one-node session that shares their memory."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import onnxruntime
import torch
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from ortops import ops
from ortops.errors import OrtopsError
from ortops.exporters.torch import signature
from ortops.session import InferenceSession


def run(
    declaration: signature.Declaration, inputs: Mapping[str, torch.Tensor], attributes: Mapping[str, Any]
) -> list[torch.Tensor]:
    """Only an input that is not contiguous is copied. The outputs are the kernel's own buffers."""
    inputs = {name: tensor.contiguous() for name, tensor in inputs.items()}
    device = next(iter(inputs.values())).device
    session, outputs = _session(
        declaration.__name__,
        tuple((name, tensor.dtype) for name, tensor in inputs.items()),
        tuple(
            (name, tuple(value) if isinstance(value, list) else value) for name, value in attributes.items()
        ),
        device,
        torch.get_num_threads(),
    )
    binding = session.io_binding()
    for name, tensor in inputs.items():
        place, dtype = tensor.device, signature.ONNX_TYPES[tensor.dtype]
        binding.bind_input(name, place.type, place.index or 0, dtype, tensor.shape, tensor.data_ptr())
    for name in outputs:
        binding.bind_output(name, device.type, device.index or 0)
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()  # The session has a stream of its own.
    try:
        session.run_with_iobinding(binding)
    except (InvalidArgument, RuntimeError) as error:
        raise OrtopsError(str(error).rpartition("Status Message: ")[2]) from None
    return binding.get_outputs_as_ortvaluevector().to_dlpacks(torch.from_dlpack)


@lru_cache(maxsize=128)
def _session(
    operator: str,
    inputs: tuple[tuple[str, torch.dtype], ...],
    attributes: tuple[tuple[str, Any], ...],
    device: torch.device,
    threads: int,
) -> tuple[InferenceSession, list[str]]:
    declaration = ops.OPERATORS[operator]
    signature.check_types(declaration, dict(inputs))
    [node] = signature.build(declaration, list(dict(inputs)), dict(attributes)).nodes()
    graph = helper.make_graph(
        [node],
        node.op_type,
        [helper.make_tensor_value_info(name, signature.ONNX_TYPES[dtype], None) for name, dtype in inputs],
        [helper.make_empty_tensor_value_info(name) for name in node.output],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid(ops.DOMAIN, ops.VERSION)]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # An error is raised, so it need not be printed too.
    options.intra_op_num_threads = threads
    options.enable_cpu_mem_arena = False  # Each session's arena would keep its largest outputs for good.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the cores next.
    provider: Any = "CPUExecutionProvider"
    if device.type == "cuda":
        provider = ("CUDAExecutionProvider", {"device_id": device.index})
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    return InferenceSession(model, options, [provider]), list(node.output)
