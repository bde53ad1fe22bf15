"""Small models in ONNX's text format, and a check of inferred shapes against a run."""

import functools
import re

import numpy as np
import onnx
import onnxruntime
import sympy
from onnxruntime.capi import onnxruntime_pybind11_state as errors

import ortops

RUN_ERRORS = (errors.Fail, errors.InvalidArgument, errors.RuntimeException)


def parse(text, opset=18, functions=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.ortops": 1, "local": 1]>'
    return onnx.parser.parse_model(f"{header} graph {text} {functions}")


def shapes_of(graph):
    """Each value's shape as a list of numbers and formulas; None if the rank is unknown."""
    return {
        value.name: [
            dim.dim_param or (dim.dim_value if dim.HasField("dim_value") else None) for dim in shape.dim
        ]
        if value.type.tensor_type.HasField("shape")
        else None
        for value in (*graph.input, *graph.value_info, *graph.output)
        for shape in [value.type.tensor_type.shape]
    }


def run_all(model):
    """A function from inputs to every tensor of the main graph. It knows no shape and optimizes nothing."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    names = [name for node in bare.graph.node for name in node.output if name]
    del bare.graph.value_info[:], bare.graph.output[:]
    bare.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    for value in bare.graph.input:
        value.type.tensor_type.ClearField("shape")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ortops.InferenceSession(bare, options)
    return lambda feeds: feeds | dict(zip(names, session.run(None, feeds), strict=True))


def assert_shapes_hold(model, arrays):
    """Each name stands for one number throughout, and each formula gives the size that the run gave."""
    types = {value.name: value.type for value in (*model.graph.value_info, *model.graph.output)}
    types = {name: proto for name, proto in types.items() if proto.HasField("tensor_type")}
    claims = []
    for name, shape in shapes_of(model.graph).items():
        array = arrays.get(name)
        if isinstance(array, np.ndarray) and name in types:
            assert types[name].tensor_type.elem_type == onnx.helper.np_dtype_to_tensor_dtype(array.dtype), (
                name
            )
        if isinstance(array, np.ndarray) and shape is not None:
            assert len(shape) == array.ndim, (name, shape, array.shape)
            claims += [
                (name, size, got) for size, got in zip(shape, array.shape, strict=True) if size is not None
            ]
    numbers = {}
    for _, size, got in claims:
        if str(size).isidentifier():
            numbers.setdefault(size, sympy.Integer(got))
    symbols = {sympy.Symbol(name): number for name, number in numbers.items()}
    for name, size, got in claims:
        value = numbers[size] if size in numbers else _formula(size).xreplace(symbols)
        assert value == got or value.free_symbols, (name, size, got, numbers)


@functools.cache
def _formula(size):
    names = set(re.findall(r"[A-Za-z_]\w*(?![\w(])", str(size)))
    return sympy.sympify(size, {name: sympy.Symbol(name) for name in names})
