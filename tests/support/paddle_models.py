"""Runs saved Paddle models in Paddle, and their exports in ONNX Runtime."""

import numpy as np
import onnxruntime

import ortops
from ortops.graph.protos import all_nodes
from ortops.paddle_format.locating import locate


def predictor(source):
    """Paddle's inference on a saved model, without its optimizations, as a function of named inputs."""
    from paddle import inference

    graph = locate(source).graph
    weights = graph.with_suffix(".pdiparams")
    config = inference.Config(str(graph), str(weights) if weights.exists() else "")
    config.disable_glog_info()
    config.disable_mkldnn()
    config.switch_ir_optim(False)
    engine = inference.create_predictor(config)

    def run(feeds):
        for name in engine.get_input_names():
            engine.get_input_handle(name).copy_from_cpu(np.ascontiguousarray(feeds[name]))
        engine.run()
        return [engine.get_output_handle(name).copy_to_cpu() for name in engine.get_output_names()]

    return run


def session(model):
    """Plain ONNX Runtime, with the library registered."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.register_custom_ops_library(ortops.get_library_path())
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def numbered(arrays):
    return {f"x{position}": array for position, array in enumerate(arrays)}


def run(model, arrays):
    return session(model).run(None, numbered(arrays))


def assert_same(got, expected, tolerance=2e-5):
    assert len(got) == len(expected)
    for position, (actual, wanted) in enumerate(zip(got, expected, strict=True)):
        limit = tolerance if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(
            actual, wanted, rtol=limit, atol=limit, strict=True, err_msg=f"output {position}"
        )


def op_types(model, domain=None):
    return [node.op_type for node in all_nodes(model) if domain in (None, node.domain)]
