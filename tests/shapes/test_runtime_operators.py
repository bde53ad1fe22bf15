"""The operators that ONNX Runtime's quantizer and optimizer write."""

import numpy as np
import pytest

import ortops
from support.graphs import assert_shapes_hold, parse, run_all, shapes_of

Q = "s, z"
POOL = "kernel_shape=[2, 2], strides=[2, 2]"
NODES = [
    f"QLinearAdd(one, {Q}, x, {Q}, {Q})",
    f"QLinearMul(x, {Q}, one, {Q}, {Q})",
    f"QLinearConcat<axis=2>({Q}, x, {Q}, x, {Q})",
    f"QLinearSigmoid(x, {Q}, {Q})",
    f"QLinearLeakyRelu<alpha=0.1>(x, {Q}, {Q})",
    f"QLinearSoftmax<axis=1, opset=13>(x, {Q}, {Q})",
    f"QLinearWhere(flag, one, {Q}, x, {Q}, {Q})",
    *(f"QLinearAveragePool<{POOL}, channels_last={last}>(x, {Q}, {Q})" for last in (0, 1)),
    *(f"QLinearGlobalAveragePool<channels_last={last}>(x, {Q}, {Q})" for last in (0, 1)),
    f"QLinearConv<channels_last=1>(x, {Q}, w, {Q}, {Q})",
    f"QGemm<transB=1>(m, {Q}, m, {Q})",
    f"QGemm<transA=1>(m, {Q}, m, {Q}, , {Q})",
    f"NhwcMaxPool<{POOL}>(x)",
    f"DequantizeLinear(x, {Q})",
    f"QuantizeLinear(f, {Q})",
    'FusedConv<activation="Relu", strides=[2, 2]>(f, fw)',
]


@pytest.mark.parametrize("node", NODES)
def test_every_size_is_derived_and_holds(node):
    model = parse(
        f"""(uint8[N, 4, H, 4] x, uint8[3, 4, 2, 2] w, uint8[H, 3] m, float[N, 4, H, 4] f,
            float[3, 4, 2, 2] fw) => (float[] out)
        <float s = {{0.1}}, uint8 z = {{0}}, uint8[1] one = {{1}}, bool[1] flag = {{1}}> {{
            y = com.microsoft.{node}  out = Cast<to=1>(y) }}"""
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    inferred = ortops.infer_shapes(model)
    sizes = shapes_of(inferred.graph)["y"]
    assert sizes and not any("_" in str(size) for size in sizes)
    shapes = {"x": (2, 4, 7, 4), "w": (3, 4, 2, 2), "m": (7, 3)}
    feeds = {name: np.ones(shape, np.uint8) for name, shape in shapes.items()}
    feeds |= {"f": np.float32(feeds["x"]), "fw": np.float32(feeds["w"])}
    assert_shapes_hold(inferred, run_all(model)(feeds))
    ortops.InferenceSession(inferred)
