"""Ways to call one operator in each framework, at that framework's best settings."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks.workloads import Arrays, Peer, Runner, Workload


def onnx_model(
    nodes: Sequence[Any], inputs: Arrays, outputs: Sequence[str], constants: Arrays | None = None
) -> Any:
    from onnx import helper, numpy_helper

    from ortops import ops

    graph = helper.make_graph(
        nodes,
        "benchmark",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()],
    )
    version = ops.version_for(node.op_type for node in nodes)
    domains = {"": 19} | {
        node.domain: version if node.domain == ops.DOMAIN else 1 for node in nodes if node.domain
    }
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid(*d) for d in domains.items()], ir_version=9
    )


def in_onnxruntime(
    nodes: Sequence[Any],
    inputs: Arrays,
    threads: int,
    outputs: Sequence[str] = ("y",),
    constants: Arrays | None = None,
) -> Runner:
    import onnxruntime

    import ortops

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = ortops.InferenceSession(
        onnx_model(nodes, inputs, outputs, constants), options, ["CPUExecutionProvider"], optimize=False
    )
    return lambda: session.run(None, inputs)


def in_ortops(workload: Workload, inputs: Arrays, threads: int) -> Runner:
    from ortops import ops

    names: dict[str, Any] = {name: name for name in [*inputs, *workload.outputs]}
    feeds = dict(inputs)
    for name, value in inputs.items():
        if isinstance(value, list):
            names[name] = [f"{name}{index}" for index in range(len(value))]
            feeds.update(zip(names[name], feeds.pop(name), strict=True))
    nodes = ops.OPERATORS[workload.op](**names, **workload.attributes).nodes()
    # Models hold such settings as constants, and so do the peers' graphs.
    settings = {spec.name for spec in ops.OPERATORS[workload.op].input_specs if spec.on_host}
    constants = {name: feeds.pop(name) for name in {*settings, *workload.constants} & inputs.keys()}
    return in_onnxruntime(nodes, feeds, threads, workload.outputs, constants)


def import_openvino() -> Any:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # Importing it sends telemetry.
    import openvino
    import openvino.opset13

    return openvino


def in_openvino(build: Callable[..., Any], inputs: Sequence[Any], threads: int) -> Runner:
    """`build(opset, *parameters)` returns the output node."""
    openvino = import_openvino()
    parameters = [openvino.opset13.parameter(array.shape, array.dtype) for array in inputs]
    model = openvino.Model(build(openvino.opset13, *parameters).outputs(), parameters)
    return compile_in_openvino(model, inputs, threads)


def compile_in_openvino(model: Any, inputs: Sequence[Any], threads: int) -> Runner:
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    request = import_openvino().Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(list(inputs), share_inputs=True, share_outputs=True).to_tuple()


def standard_peers(spell: Callable[[Arrays], tuple[list[Any], Arrays, Arrays]]) -> dict[str, Peer]:
    """The peers that run a graph of standard nodes. `spell` gives its nodes, inputs and constants."""

    def onnxruntime(inputs: Arrays, _attributes: Any, threads: int) -> Runner:
        nodes, feeds, constants = spell(inputs)
        return in_onnxruntime(nodes, feeds, threads, constants=constants)

    def openvino(inputs: Arrays, _attributes: Any, threads: int) -> Runner:
        nodes, feeds, constants = spell(inputs)
        model = (
            import_openvino()
            .Core()
            .read_model(onnx_model(nodes, feeds, ["y"], constants).SerializeToString())
        )
        return compile_in_openvino(model, list(feeds.values()), threads)

    return {"onnxruntime": onnxruntime, "openvino": openvino}


def in_torch(function: Callable[..., Any], inputs: Sequence[Any], threads: int) -> Runner:
    import torch

    torch.set_num_threads(threads)
    tensors = [torch.from_numpy(array) for array in inputs]
    return lambda: function(*tensors)


def in_paddle(function: Callable[..., Any], inputs: Sequence[Any], threads: int) -> Runner:
    """Calls `function` eagerly, in either major version."""
    import paddle

    paddle.base.core.set_num_threads(threads)
    tensors = [paddle.to_tensor(array) for array in inputs]
    return lambda: function(*tensors)
