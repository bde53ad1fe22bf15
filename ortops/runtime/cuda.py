"""Whether sessions can run on a GPU here, and if not, why; and the settings with which they do."""

import ctypes
from collections.abc import Sequence
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import onnxruntime
from onnx import TensorProto, helper

from ortops.runtime import library

PROVIDER = "CUDAExecutionProvider"

Providers = Sequence[str | tuple[str, dict[str, Any]]]
ProviderOptions = Sequence[dict[str, Any]] | None
Settings = list[tuple[str, dict[str, Any]]]


def with_settings(providers: Providers, provider_options: ProviderOptions, allows_tf32: bool) -> Settings:
    """Each provider with its settings. Those that the caller has given for CUDA prevail over ours."""
    result = []
    for provider, given in zip_longest(providers, provider_options or []):
        name, settings = provider if isinstance(provider, tuple) else (provider, given or {})
        if name == PROVIDER:
            # TF32, the provider's default for convolutions and products, keeps 10 bits and so moves boxes.
            settings = {"use_tf32": int(allows_tf32), **settings}
            if str(settings.get("device_id")) == "0":  # ONNX Runtime warns about plugins if it is named.
                del settings["device_id"]
        result.append((name, settings))
    return result


def build() -> str | None:
    """The toolkit and the architectures that the CUDA kernels were compiled with, if they were."""
    try:
        return library.ask("OrtopsCudaBuild")
    except AttributeError:
        return None


@cache
def problem(device_id: int = 0) -> str | None:
    """Why CUDA cannot be used, or None if it can."""
    if build() is None:
        return "ortops was built without CUDA; install it again with nvcc 12 or later on the PATH"
    if device_problem := library.ask("OrtopsCudaProblem", device_id):
        return device_problem
    if PROVIDER not in onnxruntime.get_available_providers():
        return "this onnxruntime has no CUDA provider; install onnxruntime-gpu in its place"
    return _provider_problem(device_id)


def _provider_problem(device_id: int) -> str | None:
    """ONNX Runtime lists its provider as available even when it cannot load it, so this tries."""
    if hasattr(onnxruntime, "preload_dlls"):  # From 1.21 it finds CUDA and cuDNN in NVIDIA's wheels.
        onnxruntime.preload_dlls()
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "probe", [x], [y])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    providers = with_settings([PROVIDER], [{"device_id": device_id}], allows_tf32=False)
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), None, providers, enable_fallback=False
        )
        if PROVIDER in session.get_providers():
            return None
        # It only logged the cause. Loading the file again raises it.
        ctypes.CDLL(str(Path(onnxruntime.__file__).parent / "capi/libonnxruntime_providers_cuda.so"))
    except Exception as error:
        return f"onnxruntime cannot start its CUDA provider: {error}"
    return "onnxruntime cannot start its CUDA provider; its log says why"
