"""A model read without its large weights gets them back unchanged."""

import numpy as np
import onnx
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from ortops.graph.skeleton import read_skeleton, with_weights

# Around the size from which a tensor is left out, and those at which a length takes another byte.
LENGTHS = st.sampled_from([0, 1, 31, 32, 1015, 1024, 1025, 4096, 5000])
TENSORS = st.lists(
    st.tuples(LENGTHS, st.booleans(), st.sampled_from(["stored", "node", "branch"])), max_size=6
)


def holding(tensors):
    graph = onnx.GraphProto(name="location")
    for index, (length, is_raw, place) in enumerate(tensors):
        name, array = f"w{index}", np.random.default_rng(index).random(length, np.float32)
        tensor = (
            numpy_helper.from_array(array, name) if is_raw else helper.make_tensor(name, 1, [length], array)
        )
        if place == "stored":
            graph.initializer.append(tensor)
        elif place == "node":
            graph.node.append(helper.make_node("Constant", [], [name], value=tensor))
        else:
            graph.node.append(
                helper.make_node("If", [], [], then_branch=onnx.GraphProto(initializer=[tensor]))
            )
    return helper.make_model(graph)


@given(TENSORS)
def test_the_weights_come_back_into_a_changed_skeleton(tensors):
    model = holding(tensors)
    content = model.SerializeToString()
    skeleton = read_skeleton(content)
    assert skeleton.ByteSize() < 4200 * (len(tensors) + 1)
    for each in (model, skeleton):
        each.graph.node.insert(0, helper.make_node("Neg", ["x"], ["y"]))
    assert onnx.load_from_string(b"".join(with_weights(skeleton, content))) == model
