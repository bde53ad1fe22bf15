"""The one place where our own tools make their sessions."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from ortops.errors import OrtopsError, blaming
from ortops.graph.files import PathLike
from ortops.graph.weights import resolve_weight_links
from ortops.runtime.session import WEIGHTS_FOLDER, InferenceSession


def open_session(
    model: PathLike | onnx.ModelProto,
    title: str,
    *,
    provider: str | tuple[str, dict[str, Any]] | None = None,
    threads: int = 0,
    libraries: Sequence[PathLike] = (),
    optimize: bool = True,
    node_by_node: bool = False,
    read_from: Path | None = None,
    options: onnxruntime.SessionOptions | None = None,
) -> InferenceSession:
    """A quiet session that never falls back to another provider. Any failure is an `OrtopsError`.

    Args:
        model: A file, or a model in memory.
        title: What to call the model in an error.
        provider: By default, the one that `InferenceSession` chooses.
        threads: 0 is one for each core.
        libraries: Other people's operators.
        optimize: False leaves out our rewrites, as a reference must.
        node_by_node: Leaves out ONNX Runtime's too, keeps the file's order, and frees each tensor early.
        read_from: The file of which `model` is a changed copy, if it still has its external weights there.
        options: Any further settings.
    """
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Errors reach the caller as exceptions.
    # Sessions take turns with each other and with PyTorch, so idle threads must not spin.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if node_by_node:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.enable_cpu_mem_arena = False
    name = provider[0] if isinstance(provider, tuple) else provider
    if name and name not in onnxruntime.get_available_providers():
        raise OrtopsError(f"this ONNX Runtime has no {name}")
    with blaming(f"cannot load {title}"):
        if read_from and isinstance(model, onnx.ModelProto):
            model = copy.deepcopy(model)
            options.add_session_config_entry(WEIGHTS_FOLDER, str(resolve_weight_links(model, read_from)))
        providers = [provider] if provider else None
        session = InferenceSession(
            model, options, providers, optimize=optimize, libraries=libraries, enable_fallback=False
        )
    if name and name not in session.get_providers():
        raise OrtopsError(f"{name} is not usable here; `ortops doctor` says why")
    session.disable_fallback()  # Older releases ignore the argument.
    return session
