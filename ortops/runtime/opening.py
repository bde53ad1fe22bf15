"""The one place where our own tools make their sessions."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from ortops.errors import OrtopsError, blaming
from ortops.graph.files import PathLike, without
from ortops.graph.outline import Outline
from ortops.graph.weights import resolve_weight_links
from ortops.optimizer.options import Precision
from ortops.runtime.session import CPU, InferenceSession
from ortops.runtime.source import WEIGHTS_FOLDER

_MOST_ELEMENTS_KEPT = 1024


def open_session(
    model: PathLike | onnx.ModelProto,
    title: str,
    *,
    provider: str | tuple[str, dict[str, Any]] | None = None,
    threads: int = 0,
    libraries: Sequence[PathLike] = (),
    optimize: bool = True,
    precision: Precision | None = None,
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
        precision: As in `InferenceSession`.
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
            model,
            options,
            providers,
            optimize=optimize,
            precision=precision,
            libraries=libraries,
            enable_fallback=False,
        )
    if name and name not in session.get_providers():
        raise OrtopsError(f"{name} is not usable here; `ortops doctor` says why")
    session.disable_fallback()  # Older releases ignore the argument.
    return session


def check_loading(
    model: onnx.ModelProto,
    libraries: Sequence[PathLike] = (),
    title: str = "the result",
    exposed: Sequence[str] = (),
) -> InferenceSession:
    """Refuses a model for which ONNX Runtime lacks a kernel. The large weights need not be there."""
    trial = without(model, "graph")
    trial.graph.CopyFrom(without(model.graph, "initializer"))
    inputs = {value.name for value in model.graph.input}
    for tensor in model.graph.initializer:
        if math.prod(tensor.dims) <= _MOST_ELEMENTS_KEPT and tensor.data_location != tensor.EXTERNAL:
            trial.graph.initializer.append(tensor)
        elif tensor.name not in inputs:
            trial.graph.input.append(
                onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
    trial.graph.output.extend(onnx.ValueInfoProto(name=name) for name in exposed)
    title = f"{title} in ONNX Runtime {onnxruntime.__version__}"
    return open_session(trial, title, provider=CPU, threads=1, libraries=libraries, node_by_node=True)


def declare_unknown_results(model: onnx.ModelProto, libraries: Sequence[PathLike]) -> None:
    """Asks the libraries for the types and shapes of their nodes' results, where the model has none."""
    graph, outline = model.graph, Outline(model)
    declared = {value.name for value in (*graph.value_info, *graph.output)}
    theirs = {name for kind in outline.unknown for node in outline.nodes[kind] for name in node.output}
    names = [
        name
        for node in graph.node
        for name in node.output
        if name and name in theirs and name not in declared
    ]
    for found in check_loading(model, libraries, "the model", names).get_outputs():
        dtype = found.type.removeprefix("tensor(").removesuffix(")").upper()
        if found.name in names and dtype in onnx.TensorProto.DataType.keys():  # noqa: SIM118
            # ONNX Runtime reports an unknown rank as it does a scalar.
            graph.value_info.append(
                onnx.helper.make_tensor_value_info(
                    found.name, onnx.TensorProto.DataType.Value(dtype), found.shape or None
                )
            )
