"""Random near misses: after one change to a pattern, the optimized model must still give the same results."""

import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ortops
from support import patterns
from support.rewriting import assert_equivalent, parse, random_feeds


def change_a_constant(graph, draw):
    tensor = draw(st.sampled_from(list(graph.initializer)))
    array = onnx.numpy_helper.to_array(tensor).copy()
    array.flat[draw(st.integers(0, array.size - 1))] = draw(st.integers(-2, 6))
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))


def change_an_input(graph, draw):
    place = draw(st.integers(1, len(graph.node) - 1))
    node, earlier = graph.node[place], [name for each in graph.node[:place] for name in each.output]
    node.input[draw(st.integers(0, len(node.input) - 1))] = draw(st.sampled_from(earlier))


def shuffle_or_drop_inputs(graph, draw):
    node = draw(st.sampled_from(list(graph.node)))
    node.input[:] = draw(st.permutations(list(node.input)))[: draw(st.integers(1, 5))]


def change_an_attribute(graph, draw):
    if attributes := [each for node in graph.node for each in node.attribute]:
        attribute = draw(st.sampled_from(attributes))
        if attribute.type == attribute.INT:
            attribute.i = draw(st.integers(-2, 4))
        attribute.ints[:] = draw(st.permutations(list(attribute.ints)))


MUTATIONS = [change_a_constant, change_an_input, shuffle_or_drop_inputs, change_an_attribute]


def runs(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return bool(session.run(None, feeds))
    except Exception:
        return False


@pytest.mark.parametrize("name", ["ATTENTION", "POOLED_LRN", "SWISH", "FIRST_BOXES", "AFFINE"])
@settings(max_examples=2 * settings().max_examples)
@given(st.sampled_from(MUTATIONS), st.data())
def test_a_mutated_pattern_keeps_its_results(name, mutate, data):
    model = parse(getattr(patterns, name))
    feeds = random_feeds(model, N=3, H=4)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    mutate(model.graph, data.draw)
    try:
        result = ortops.optimize(model)
    except ortops.OrtopsError:
        assert not runs(model, feeds)
        return
    if result != model and runs(model, feeds):
        assert_equivalent(model, result, feeds, tolerance=1e-4)
