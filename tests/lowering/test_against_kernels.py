"""Each lowering gives what its kernel gives, in runtimes that know nothing of ortops."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import ortops
from ortops import ops
from ortops.lowering import LOWERINGS
from support.calls import Backend, assert_same
from support.runtimes import beyond_tensorrt, openvino, plain_onnxruntime
from support.strategies import all_calls

LOWERED = [name for name, operator in ops.OPERATORS.items() if operator in LOWERINGS]
# Building a lowering takes far longer than running a kernel.
EXAMPLES = settings().max_examples // 5


def model_of(call, has_sizes=True, opset=18):
    """Without `has_sizes` the model declares only ranks, but for weights and lists of sizes."""
    model = call.model(static=True)
    model.opset_import[0].version = opset
    for value in model.graph.input:
        if not has_sizes and value.name not in ("w", "level_shapes", "size"):
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()
    return model


def check(call, runtime=plain_onnxruntime, **file):
    call = replace(call, outputs=tuple(name for name in call.outputs if name != "argmax"))
    standard = ortops.optimize(model_of(call, **file), "standard")
    assert [each.domain for each in standard.opset_import] == [""]
    onnx.checker.check_model(standard, full_check=True)
    sums_integers = call.op == "Reduce" and call.inputs["x"].dtype.kind == "i"
    assert beyond_tensorrt(standard) <= ({"CumSum"} if sums_integers else set())
    assert_same(runtime(standard)(call.feeds), Backend().run(call), 1e-4, 1e-4)


def test_only_the_gradients_of_roi_pooling_have_no_lowering():
    assert ops.OPERATORS.keys() - set(LOWERED) == {"RoiPoolGrad", "PSRoiPoolGrad", "DeformablePSRoiPoolGrad"}


@pytest.mark.parametrize("op", LOWERED)
@settings(max_examples=EXAMPLES)
@given(data=st.data(), has_sizes=st.booleans(), opset=st.sampled_from([18, 11, 13, 21]))
def test_in_plain_onnx_runtime(op, data, has_sizes, opset):
    check(data.draw(all_calls()[op]), has_sizes=has_sizes, opset=opset)


def suits_openvino(call):
    """It computes integers in 32 bits, orders equal scores by chance, and fails on many empty tensors."""
    scores = call.inputs.get("scores", np.zeros(0))
    return len(np.unique(scores)) == scores.size and all(
        array.size and (array.dtype.kind != "i" or np.abs(array).max() < 2**24)
        for array in call.feeds.values()
    )


# OpenVINO 2026.5 aborts the process on some calls of the gradient of a crop.
@pytest.mark.slow
@pytest.mark.parametrize("op", [op for op in LOWERED if op != "CropTensorGrad"])
@settings(max_examples=2 * EXAMPLES)
@given(data=st.data(), has_sizes=st.booleans(), opset=st.sampled_from([18, 11]))
def test_in_openvino(op, data, has_sizes, opset):
    call = data.draw(all_calls()[op])
    assume(suits_openvino(call))
    check(call, openvino, has_sizes=has_sizes, opset=opset)
