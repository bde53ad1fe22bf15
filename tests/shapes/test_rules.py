"""What our operators' rules give, learn and refuse."""

import pytest
import sympy
from onnx import TensorProto

import ortops
from ortops import ops
from ortops.shapes import Tensor, infer_outputs
from support.graphs import parse, shapes_of

MAP = "float[N, 256, H, W] x"


def infer(inputs, nodes, constants=""):
    model = parse(f"({inputs}) => (float[] y) {constants and f'<{constants}>'} {{ {nodes} }}")
    return ortops.infer_shapes(model)


def shapes(*arguments):
    return shapes_of(infer(*arguments).graph)


def test_shapes_and_types_pass_through_a_detection_head():
    model = infer(
        f"{MAP}, float[R, 4] rois, int32[N] counts, float[81, 12544] w",
        "pooled, argmax = ai.ortops.RoiPool<pooled_height=7, pooled_width=7>(x, rois, counts)"
        "flat = Flatten(pooled)  logits = Gemm<transB=1>(flat, w)  y = Identity(logits)",
    )
    found = shapes_of(model.graph)
    assert [found[name] for name in ("pooled", "flat", "logits")] == [
        ["R", 256, 7, 7],
        ["R", 12544],
        ["R", 81],
    ]
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.value_info}
    assert types == dict.fromkeys(["pooled", "flat", "logits"], TensorProto.FLOAT) | {
        "argmax": TensorProto.INT64
    }


def test_each_node_has_its_own_symbol_for_a_size_that_depends_on_data():
    found = shapes(
        "float[N, M, 4] boxes, float[N, 80, M] scores",
        "y, n, i = ai.ortops.MultiClassNms(boxes, scores)  z, m = ai.ortops.MultiClassNms(boxes, scores)",
    )
    assert found["y"] == ["MultiClassNms_0", 6] and found["i"] == ["MultiClassNms_0", 1]
    assert found["z"] == ["MultiClassNms_1", 6] and found["n"] == found["m"] == ["N"]


@pytest.mark.parametrize(
    ("inputs", "node", "name", "expected"),
    [
        ("float[R, D] r, int32[B] n", "RoiPool(x, r, n)", "r", ["R", 4]),
        ("float[R, 4] r, int32[B] n", "RoiPool(x, r, n)", "n", ["N"]),
        ("float[R, 4] r, int32[2] n", "RoiPool(x, r, n)", "x", [2, 256, "H", "W"]),
        ("float[R, 4] r", "RoiPool(x, r)", "x", [1, 256, "H", "W"]),
        ("float[R, D] r", "RoiPool(x, r)", "r", ["R", "D"]),
        ("float[R, 5] r, float[T, 2, P, Q] t", "DeformablePSRoiPool(x, r, , t)", "t", ["R", 2, 1, 1]),
        ("float[S] s", "AbsMaxQuantize<quant_axis=1>(x, s)", "s", [256]),
        ("float[S] s", "AbsMaxQuantize(x, s)", "s", [1]),
        (
            "float[1, C, 8, 8] m, float[R, 5] r",
            "PSRoiPool<output_channels=10, pooled_height=7>(m, r)",
            "m",
            [1, 70, 8, 8],
        ),
    ],
)
def test_equalities_reach_later_nodes(inputs, node, name, expected):
    assert shapes(f"{MAP}, {inputs}", f"z = ai.ortops.{node}  y = Identity({name})")["y"] == expected


def test_equalities_leave_earlier_values_alone_so_that_the_kernel_still_sees_a_bad_input():
    found = shapes(f"{MAP}, float[R, 4] r", "t = Relu(x)  y = ai.ortops.RoiPool(t, r)")
    assert found["x"] == found["t"] == ["N", 256, "H", "W"]


@pytest.mark.parametrize(
    ("inputs", "nodes", "message"),
    [
        ("float[R, 3] r", "RoiPool(x, r)", r"rois: expected 4 or 5 columns, got rois = \[R, 3\]"),
        ("float[R, 5] r, int32[N] n", "RoiPool(x, r, n)", "4 columns when rois_num is given"),
        (
            "float[2, 3, 8, 8] m, float[R, 4] r, int32[3] n",
            "RoiPool(m, r, n)",
            r"rois_num: .* = \[2\], got \[3\]",
        ),
        (
            "float[5, 5] r, float[6, 2, 1, 1] t",
            "DeformablePSRoiPool(x, r, , t)",
            r"trans: .*\[5, .*got \[6, ",
        ),
        ("float[255] s", "AbsMaxQuantize<quant_axis=1>(x, s)", r"scale = \[255\].*\[N, 256, H, W\]"),
        (
            "float[R, 5] r",
            "PSRoiPool<output_channels=10, pooled_height=7>(x, r)",
            "C = 256, output_channels = 10",
        ),
        ("float[R] r", "RoiPool(r, r)", r"x: expected shape \[N, C, H, W\].*got \[R\]"),
        ("float[1] s", "AbsMaxQuantize<quant_axis=4>(x, s)", "quant_axis = 4"),
        ("float[1] s", "GumbelSoftmax<axis=-5>(x)", "axis = -5"),
        ("float[N, 1073741825] s", "GumbelSoftmax(s)", r"at most 2\^30 classes.*1073741825"),
        ("float[1073741825, N] s", "GumbelSoftmaxGrad<axis=0>(s, s)", r"at most 2\^30 classes"),
        *(
            (
                f"float[R, 5] r, float[N, 256, {sides}] m",
                "MultiLevelRoiAlign<spatial_scales=[1.0, 0.5], level_areas=[9.0]>(r, , x, m)",
                rf"x: expected sides of at most 2\^24 .*, got \[N, 256, {sides}\]",
            )
            for sides in ("H, 16777217", "65536, 32768")
        ),
        ("float[1] s", "Reduce<axes=[4]>(x)", r"axes: .*\[N, 256, H, W\], got \[4\]"),
        ("float[1] s", "Reduce<axes=[1, -3]>(x)", "distinct axes"),
        ("int32[2, 0] i", 'Reduce<axes=[1], reduction="mean">(i)', r"each integer mean, got \[2, 0\]"),
        (
            "int64[2, 2] levels, float[N, Q, H, 6, 2] at, float[N, Q, H, 6] w",
            "DeformableAttention<points_per_level=[3, 4]>(x, levels, at, w)",
            r"a sum of P = 6, got \[3, 4\]",
        ),
        ("float[N, 3] d", "ReduceGrad<axes=[2, 3]>(d, x)", r"dy: .*\[N, 256\], got \[N, 3\]"),
        (
            "float[1] s",
            "CropTensor<shape=[-1, 200, 1, 1], offsets=[0, 57, 0, 0]>(x)",
            r"inside x.*256.*200.*57",
        ),
        ("float[1] s", "CropTensor<offsets=[0, 0]>(x)", r"offsets: .*4 axes, got \[0, 0\]"),
        ("double[R, 5] r", "RoiPool(x, r)", "rois: expected type float32 or float16, got float64"),
        ("float[R, 4] r, int64[N] n", "RoiPool(x, r, n)", "rois_num: expected type int32, got int64"),
        ("float16[1] s", "AbsMaxQuantize(x, s)", "scale: expected type float32, as x has, got float16"),
        ("float[R, 5] r", "RoiPool<pooled_heigth=7>(x, r)", "pooled_heigth"),
    ],
)
def test_contradictions_name_the_node_and_both_values(inputs, nodes, message):
    with pytest.raises(ortops.OrtopsError, match=f"^node 'head': {nodes[:5]}.*{message}"):
        infer(f"{MAP}, {inputs}", f"[head] y = ai.ortops.{nodes}")


def test_a_contradiction_between_two_nodes_is_found():
    with pytest.raises(ortops.OrtopsError, match=r"node 'y'.*\[2\], got \[3\]"):
        infer(
            f"{MAP}, float[R, 4] r, int32[2] two, int32[3] three",
            "z = ai.ortops.RoiPool(x, r, two)  y = ai.ortops.RoiPool(x, r, three)",
        )


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("RoiPool<pooled_height=7>(u, r)", ["R", "RoiPool_0", 7, 1]),
        ("RoiPool(x, u)", ["RoiPool_0", 256, 1, 1]),
        ("CrossMapNorm(u)", None),
        ("GumbelSoftmax(u, x)", ["N", 256, "H", "W"]),
        ("Reduce(u)", []),
        ("Reduce<axes=[1]>(u)", None),
        ("CropTensor(u)", None),
        ("CropTensor<shape=[2, -1]>(u)", [2, "CropTensor_0"]),
    ],
)
def test_unknown_ranks(node, expected):
    assert shapes(f"{MAP}, float[] u, float[R, 5] r", f"y = ai.ortops.{node}")["y"] == expected


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = ai.ortops.CropTensor<offsets=[3, 0]>(x)", ["H - 3", "W"]),
        ("y = ai.ortops.CropTensor(x, window, start)", [2, "W - 4"]),
        ("s = Shape(like)  y = ai.ortops.CropTensor(x, s)", ["A", "B"]),
        ("s = Shape(like)  y = ai.ortops.CropTensor(x, , s)", ["-A + H", "-B + W"]),
        ("s = Shape(x)  h = Div(s, two)  y = ai.ortops.CropTensor(x, h)", ["floor(H/2)", "floor(W/2)"]),
        (
            "c = ai.ortops.CropTensor<offsets=[3, 0]>(x)  s = Shape(c)  y = ai.ortops.CropTensor(x, s)",
            ["H - 3", "W"],
        ),
        # H - 2 may be -1, which reaches to the end.
        ("s = Shape(x)  d = Sub(s, two)  y = ai.ortops.CropTensor(x, d)", ["CropTensor_0", "CropTensor_1"]),
        ("y = ai.ortops.CropTensor(x, given)", ["CropTensor_0", "CropTensor_1"]),
        ("y = ai.ortops.CropTensor<shape=[5, -1]>(x, , given)", [5, "CropTensor_0"]),
    ],
)
def test_crop_sizes(nodes, expected):
    inputs = "float[H, W] x, float[A, B] like, int64[2] given"
    constants = "int64[2] window = {2, -1}, int64[2] start = {1, 4}, int64 two = {2}"
    assert shapes(inputs, nodes, constants)["y"] == expected


def test_the_crop_builders_mixed_sizes_are_followed():
    model = parse("(float[H, W] x, float[A] like) => (float[] y) { a = Size(like) }")
    model.graph.node.extend(ops.CropTensor(x="x", y="y", shape=["a", -1], offsets=[0, 2]).nodes())
    assert shapes_of(ortops.infer_shapes(model).graph)["y"] == ["A", "W - 2"]


def test_one_node_takes_the_callers_symbols():
    n, m = sympy.symbols("n m", integer=True, positive=True)
    node = ops.MatrixNms(boxes="b", scores="s", detections="d", counts="c", index="i")
    inputs = {"b": Tensor(TensorProto.FLOAT16, (n, 2 * m, 4)), "s": Tensor(TensorProto.FLOAT, (n, 80, 2 * m))}
    outputs = infer_outputs(node, inputs)
    rows = outputs["d"].shape[0]
    assert isinstance(rows, sympy.Dummy)
    assert outputs == {
        "d": Tensor(TensorProto.FLOAT16, (rows, 6)),
        "c": Tensor(TensorProto.INT32, (n,)),
        "i": Tensor(TensorProto.INT32, (rows, 1)),
    }


@pytest.mark.parametrize(
    ("inputs", "node", "message"),
    [
        (
            "float[N, 3, H, W] x, float[R, 4] r, int64[N] n",
            "RoiPool(x, r, n)",
            "rois_num: .* int32, got int64",
        ),
        (
            "float[1, 2, 4] b, float[1, 1, 2] s, double t",
            "GreedyNms(b, s, , t)",
            "iou_threshold: .* float32.*, got float64",
        ),
    ],
)
def test_a_failed_session_says_which_type_it_expected(inputs, node, message):
    with pytest.raises(ortops.OrtopsError, match=message):
        ortops.InferenceSession(parse(f"({inputs}) => (float[] y) {{ y = ai.ortops.{node} }}"))
