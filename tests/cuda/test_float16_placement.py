"""float16 may send no node to the CPU that ONNX Runtime's CUDA provider would run in float32."""

import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from ortops.optimizer.float16.choosing import BETWEEN_LAYERS, FIRST_OPSET, LAYERS
from support import cuda

pytestmark = pytest.mark.skipif(
    not cuda.REAL_PROVIDER or not hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info"),
    reason="needs a recent CUDA provider",
)

REQUIRED = {"axis": 0, "blocksize": 2, "kernel_shape": [2, 2], "axes": [0], "scales": [1.0, 1.0, 2.0, 2.0]}
REQUIRED |= {"starts": [0], "ends": [1], "pads": [0, 0]}


def runs_on_cuda(name, opset, element_type):
    schema = onnx.defs.get_schema(name, opset)
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}

    def declared(formal):
        options = allowed.get(formal.type_str, [formal.type_str])
        other = next((each for each in ("float", "int64", "bool") if f"tensor({each})" in options), "")
        is_shared = formal.type_str == schema.outputs[0].type_str
        dtype = element_type if is_shared else TensorProto.DataType.Value(other.upper())
        return helper.make_tensor_value_info(formal.name, dtype, None)

    inputs = [declared(each) for each in schema.inputs]
    attributes = {key: REQUIRED[key] for key, each in schema.attributes.items() if each.required}
    if name == "Split" and opset >= 18:
        inputs, attributes = inputs[:1], {"num_outputs": 1}
    node = helper.make_node(name, [each.name for each in inputs], ["result"], **attributes)
    graph = helper.make_graph(
        [node], name, inputs, [helper.make_tensor_value_info("result", element_type, None)]
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, [cuda.PROVIDER])
    return {part.ep_name for part in session.get_provider_graph_assignment_info()} == {cuda.PROVIDER}


@pytest.mark.parametrize("name", sorted({*BETWEEN_LAYERS, *LAYERS}))
def test_float16_has_a_kernel_wherever_float32_does(backend, name):
    opsets = range(FIRST_OPSET.get(name, 7), 23)
    schemas = [
        each for each in onnx.defs.get_all_schemas_with_history() if each.name == name and not each.domain
    ]
    first = min(each.since_version for each in schemas)
    last = min((each.since_version for each in schemas if each.deprecated), default=opsets.stop)
    changes = {max(each.since_version, opsets.start) for each in schemas}
    for opset in sorted(each for each in changes if first <= each < last and each in opsets):
        assert runs_on_cuda(name, opset, TensorProto.FLOAT16) >= runs_on_cuda(
            name, opset, TensorProto.FLOAT
        ), opset
