"""Queues a kernel on torch's current stream, with memory from torch's allocator."""

from collections.abc import Mapping
from functools import lru_cache

import torch

from ortops.runtime import direct
from ortops.torch import signature


def run(call: signature.Call, inputs: Mapping[str, torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    kernel, input_names, host_inputs = _prepared(call)
    placed = {name: tensor.to("cpu" if name in host_inputs else device) for name, tensor in inputs.items()}
    outputs: dict[int, torch.Tensor] = {}
    scratch: list[torch.Tensor] = []  # torch gives freed memory only to later work on the same stream.

    def allocate(slot: int, dtype: int, shape: list[int]) -> int:
        tensor = torch.empty(shape, dtype=signature.TORCH_TYPES[dtype], device=device)
        if slot == direct.SCRATCH:
            scratch.append(tensor)
        else:
            outputs[slot] = tensor
        return tensor.data_ptr()

    views = [_view(placed[name]) if name else direct.ABSENT for name in input_names]
    with torch.cuda.device(device):
        kernel.launch(views, device.index, torch.cuda.current_stream(device).cuda_stream, allocate)
    scratch.clear()
    return [outputs.pop(slot) for slot in sorted(outputs)]


def _view(tensor: torch.Tensor) -> direct.View:
    return signature.ONNX_TYPES[tensor.dtype], tensor.data_ptr(), tensor.shape


@lru_cache(maxsize=1024)
def _prepared(call: signature.Call) -> tuple[direct.DirectKernel, list[str], set[str]]:
    node = call.node()
    host_inputs = {spec.name for spec in call.declaration.input_specs if spec.on_host}
    return direct.DirectKernel(node), list(node.input), host_inputs
