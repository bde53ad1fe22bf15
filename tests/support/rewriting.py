"""Small models in ONNX's text format, and what must hold for every optimized model."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime

import ortops
from ortops.graph.outline import Outline
from ortops.graph.protos import all_nodes
from ortops.optimizer.clues import may_gain
from support.calls import Backend, assert_same


def parse(text, opset=18, ir_version=9):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}]> model {text}')


def changed(text, old, new):
    """A near miss. It fails if `old` is not there, since the test would then prove nothing."""
    assert old in text
    return text.replace(old, new)


def exposing(model, name):
    """The model with an inner value as one more output."""
    assert any(name in node.output for node in model.graph.node)
    model.graph.output.add(name=name)
    return model


def op_types(model):
    return Counter(node.op_type for node in all_nodes(model) if node.op_type != "Constant")


def random_feeds(model, seed=0, **sizes):
    random = np.random.default_rng(seed)
    feeds = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[value.name] = np.asarray(random.standard_normal(shape)).astype(dtype)
    return feeds


def random_boxes(random, count, extent=100):
    corners = random.uniform(0, extent, (count, 2, 2))
    return np.sort(corners, axis=1).reshape(count, 4).astype(np.float32)


def optimized(model, target="any"):
    """Also checks that the argument is untouched, the result valid, and a second pass idle.

    A session must see from the model's outline that there is something to gain.
    """
    before = model.SerializeToString()
    result = ortops.optimize(model, target)
    assert result == model or may_gain(Outline(model), target)
    assert model.SerializeToString() == before
    for role in ("input", "output"):
        assert [v.name for v in getattr(result.graph, role)] == [v.name for v in getattr(model.graph, role)]
    if all(value.type.tensor_type.HasField("shape") for value in result.graph.output):
        onnx.checker.check_model(result)
    assert ortops.optimize(result, target) == result
    return result


def assert_equivalent(model, result, *feeds, tolerance=1e-5):
    """Compares with the original in ONNX Runtime, which is not told about our library."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    original = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    session = Backend().session(result)
    for each in feeds or [random_feeds(model)]:
        outputs = session.run(None, each)
        assert_same(outputs, original.run(None, each), tolerance, tolerance)
    return outputs


def assert_left_alone(model, target="any"):
    assert ortops.optimize(model, target) == model
