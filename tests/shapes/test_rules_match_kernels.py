"""The Python rules and the kernels' C++ checks agree, on valid calls and on damaged ones."""

import re

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ortops
from ortops import ops
from ortops.shapes.rules import SHAPE_RULES
from support.calls import Backend
from support.graphs import RUN_ERRORS, assert_shapes_hold, shapes_of
from support.strategies import all_calls

# What kernels refuse for the values in a tensor, which no rule can see.
BAD_VALUES = re.compile(
    "rois_num: expected counts( >= 0)? that add up|a whole image index|cells in all|sizes from 1|argmax: row"
)


def model_of(call):
    """With static shapes. What the kernel reads on the host is constant, so that the rule sees it too."""
    model = call.model(static=True)
    on_host = {spec.name for spec in ops.OPERATORS[call.op].input_specs if spec.on_host}
    for value in [value for value in model.graph.input if value.name in on_host]:
        model.graph.input.remove(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(call.feeds[value.name], value.name))
    return model


def arrays_of(call):
    return call.feeds | dict(zip(call.outputs, Backend().run(call), strict=True))


def damage(array, data):
    shape = list(array.shape)
    axis = data.draw(st.integers(0, max(len(shape) - 1, 0)))
    size = shape[axis] if shape else 1
    options = [[size + 1], [max(size - 1, 0)], [0], [1], [2 * size], [], [size, 1], [1, size]]
    shape[axis : axis + 1] = data.draw(st.sampled_from(options))
    return np.resize(array, shape)


def test_the_operators_without_patterns_have_rules():
    assert set(SHAPE_RULES) >= {op for op in ops.OPERATORS.values() if op.has_shape_rule}


@pytest.mark.parametrize("op", all_calls())
@given(data=st.data())
def test_inferred_shapes_are_the_kernels(op, data):
    call = data.draw(all_calls()[op])
    arrays = arrays_of(call)
    model = model_of(call)
    static = ortops.infer_shapes(model)
    assert_shapes_hold(static, arrays)
    specs = {spec.name: spec for spec in ops.OPERATORS[op].output_specs}
    for name in call.outputs:
        depends_on_data = specs[name].dims[:1] == ["K"]
        assert shapes_of(static.graph)[name][depends_on_data:] == list(arrays[name].shape[depends_on_data:])

    for value in model.graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            name = data.draw(st.sampled_from([f"{value.name}_{axis}", f"shared{dim.dim_value}", "", None]))
            if name is not None:
                dim.dim_param = name
        if data.draw(st.integers(0, 7)) == 7:
            value.type.tensor_type.ClearField("shape")
    assert_shapes_hold(ortops.infer_shapes(model), arrays)


@pytest.mark.parametrize("op", all_calls())
@given(data=st.data())
def test_rules_refuse_the_shapes_that_kernels_refuse(op, data):
    call = data.draw(all_calls()[op])
    name = data.draw(st.sampled_from(sorted(call.inputs)))
    old = call.inputs[name]
    call = call.but(
        **{name: [*old[:-1], damage(old[-1], data)] if isinstance(old, list) else damage(old, data)}
    )
    try:
        arrays = arrays_of(call)
    except RUN_ERRORS as error:
        if not BAD_VALUES.search(str(error)):
            with pytest.raises(ortops.OrtopsError, match=f"node 'node': {op}: "):
                ortops.infer_shapes(model_of(call))
    else:
        assert_shapes_hold(ortops.infer_shapes(model_of(call)), arrays)
