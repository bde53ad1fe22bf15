"""Runtimes that know nothing of ortops."""

import sys

import onnxruntime
import pytest
from onnx import TensorProto

from ortops.graph.protos import all_graphs, all_nodes

# From the table of supported operators of TensorRT 10.15's ONNX parser (onnx-tensorrt, docs/operators.md).
# These are the ones that the tests meet, not all that it has.
_TENSORRT_FOR_FLOATS = """
    AveragePool BatchNormalization Ceil Clip Conv ConvTranspose CumSum DeformConv Erf Exp Floor Gelu Gemm
    GlobalAveragePool GlobalMaxPool GridSample HardSigmoid HardSwish Hardmax LayerNormalization LeakyRelu Log
    MatMul MaxPool Mish NonMaxSuppression NonZero Reciprocal Resize RoiAlign Round Sigmoid Softmax Softplus
    Sqrt Tanh
"""
_TENSORRT_FOR_INTEGERS_TOO = """
    Abs Add And ArgMax ArgMin Cast Concat Constant ConstantOfShape Div Equal Expand Flatten Gather
    GatherElements GatherND Greater GreaterOrEqual Identity If IsNaN Less LessOrEqual Loop Max Min Mod Mul Neg
    Not Or Pad Pow RandomUniformLike Range ReduceL1 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu
    Reshape ScatterElements ScatterND Shape Sign Slice Split Squeeze Sub Sum Tile TopK Transpose Unsqueeze
    Where
"""
_NOT_FLOATS = (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)


def plain_onnxruntime(model):
    """A function from inputs to outputs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def openvino(model):
    sys.modules.setdefault("openvino.tools.ovc", None)  # Importing that would send telemetry.
    core = pytest.importorskip("openvino").Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
    names = {name for each in compiled.inputs for name in each.names}
    return lambda feeds: list(compiled({name: feeds[name] for name in names & set(feeds)}).to_tuple())


RUNTIMES = [plain_onnxruntime, pytest.param(openvino, marks=pytest.mark.slow)]


def beyond_tensorrt(model):
    """The operators of a model that TensorRT's table lacks, at all or for the type of their first input."""
    values = (value for graph in all_graphs(model) for value in (*graph.input, *graph.value_info))
    not_floats = {value.name for value in values if value.type.tensor_type.elem_type in _NOT_FLOATS}
    for_floats, for_all = _TENSORRT_FOR_FLOATS.split(), _TENSORRT_FOR_INTEGERS_TOO.split()
    return {
        node.op_type
        for node in all_nodes(model)
        if node.op_type not in for_all and (node.op_type not in for_floats or node.input[0] in not_floats)
    }
