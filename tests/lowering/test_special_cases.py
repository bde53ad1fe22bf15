"""What the random calls do not reach: refusals, old opsets, bodies, unusual numbers and lists."""

import numpy as np
import onnx
import pytest
from onnx import parser

import ortops
from ortops.graph.protos import all_nodes, opset_of
from support.calls import Backend, assert_same, call
from support.runtimes import RUNTIMES, plain_onnxruntime
from support.strategies import normal

F = np.float32
RANDOM = np.random.default_rng(0)
MAPS, ROIS = normal(RANDOM, 1, 8, 6, 7), F([[1, 1, 5, 4], [0, 2, 3, 3]])
BINS = {"pooled_height": 2, "pooled_width": 2}
ALIGN = call("MultiLevelRoiAlign", x=[MAPS], rois=ROIS, spatial_scales=[1.0], aligned=1, **BINS)


def parse(text):
    return parser.parse_model('<ir_version: 9, opset_import: ["": 18, "ai.ortops": 1, "local": 1]>' + text)


def check(model, feeds, runtime=plain_onnxruntime):
    standard = ortops.optimize(model, "standard")
    assert_same(runtime(standard)(feeds), Backend().session(model).run(None, feeds), 1e-5, 1e-5)
    return standard


@pytest.mark.parametrize(
    ("refused", "reason"),
    [
        (call("RoiPool", ["y", "argmax"], x=MAPS, rois=ROIS, **BINS), "argmax"),
        (call("PSRoiPoolGrad", dy=normal(RANDOM, 2, 2, 2, 2), x=MAPS, rois=ROIS, **BINS), "has none"),
        (call("GumbelSoftmax", x=MAPS, seed=1), "seed"),
        (call("CrossMapNorm", x=np.ones((1, 5000), F), size=4097), "4096 channels"),
    ],
)
def test_what_has_no_exact_lowering_is_refused_by_name(refused, reason):
    with pytest.raises(ortops.OrtopsError, match=rf"'node' \({refused.op}\).*{reason}"):
        ortops.optimize(refused.model(static=True), "standard")


def test_the_opset_rises_unless_it_was_asked_for():
    model = ALIGN.model(static=True)
    model.opset_import[0].version = 11
    assert opset_of(check(model, ALIGN.feeds)) == 16
    with pytest.raises(ortops.OrtopsError, match=r"RoiAlign.*needs opset 16"):
        ortops.optimize(model, "standard", opset=11)


@pytest.mark.parametrize(
    "op", ["RoiPool", "PSRoiPool", "PSRoiAlign", "DeformablePSRoiPool", "MultiLevelRoiAlign"]
)
def test_a_box_that_is_not_finite_spoils_only_its_own_row(op):
    rois = F([[1, 1, 5, 4], [np.nan, 2, 3, 3], [0, 0, np.inf, 3], [2, 2, 2, 2]])
    pooling = (ALIGN if op == ALIGN.op else call(op, x=MAPS, **BINS)).but(rois=rois)
    check(pooling.model(), pooling.feeds)


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("op", ["MultiClassNms", "MatrixNms"])
@pytest.mark.parametrize("score", [0, np.nan])
def test_an_image_without_candidates(op, score, runtime):
    settings = {"score_threshold": 0.1, "nms_top_k": 10, "keep_top_k": 5}
    nms = call(op, boxes=ROIS[None], scores=np.full((1, 3, 2), score, F), **settings)
    check(nms.model(static=True), nms.feeds, runtime)


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("op", ["RoiPool", "PSRoiPool"])
def test_bins_that_end_exactly_on_a_cell(op, runtime):
    """The last bit of a bin's width decides whether it reaches the next cell."""
    rois = F([[start, 0, end, 0] for start in range(-1, 8) for end in range(start, 120)])
    for bins in (3, 7):
        settings = {"pooled_height": 1, "pooled_width": bins, "spatial_scale": 0.5}
        pooling = call(op, x=normal(RANDOM, 1, bins, 1, 64), rois=rois, **settings)
        check(pooling.model(static=True), pooling.feeds, runtime)


def test_float16_stays_float16():
    pooling = call("RoiPool", x=MAPS.astype(np.float16), rois=ROIS.astype(np.float16), **BINS)
    check(pooling.model(static=True), pooling.feeds)


def test_nodes_in_branches_and_functions():
    model = parse("""
        main (float[2, 3] x, float[2, 3, 4] z, bool flag) => (float[?] y, float[?, ?] w) {
            y = If (flag) <
                then_branch = yes () => (float[?] a) {
                    a = ai.ortops.Reduce <reduction = "max", axes = [0]> (x)
                },
                else_branch = no () => (float[?] b) { b = local.sums (x) }>
            w = local.sums (z)
        }
        <domain: "local", opset_import: ["": 18, "ai.ortops": 1]>
        sums (x) => (y) { y = ai.ortops.Reduce <reduction = "sum", axes = [-1]> (x) }""")
    for flag in (True, False):
        check(model, {"x": normal(RANDOM, 2, 3), "z": normal(RANDOM, 2, 3, 4), "flag": np.array(flag)})


def collecting(reader, rank, item="Slice (x, zero, end)"):
    """Pass i of a loop appends the first i rows of x to a list, so the first item is empty."""
    return parse(f"""
        main (float[N, C] x, int64 trips) => (float[{",".join("?" * rank)}] y, int64 length)
        <bool go = {{1}}, int64 one = {{1}}, int64 last = {{-1}}> {{
            empty = SequenceEmpty <dtype = 1> ()
            list = Loop (trips, go, empty) <body = body (int64 i, bool going, seq(float) before)
                    => (bool again, seq(float) after) {{
                again = Identity (going)
                zero = Constant <value = int64[1] {{0}}> ()
                end = Unsqueeze (i, zero)
                item = {item}
                after = SequenceInsert (before, item)
            }}>
            y = {reader}
            length = SequenceLength (list)
        }}""")


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(
    "model",
    [
        collecting("ConcatFromSequence <axis = 0> (list)", 2),
        collecting("ConcatFromSequence <axis = 0, new_axis = 1> (list)", 3, "Neg (x)"),
        collecting("ConcatFromSequence <axis = 0, new_axis = 1> (list)", 1, "Cast <to = 1> (i)"),
        collecting("SequenceAt (list, one)", 2),
        collecting("SequenceAt (list, last)", 2),
    ],
)
def test_a_list_that_a_loop_fills_becomes_a_tensor(model, runtime):
    standard = check(model, {"x": normal(RANDOM, 5, 3), "trips": np.array(4)}, runtime)
    onnx.checker.check_model(standard, full_check=True)
    assert not [node.op_type for node in all_nodes(standard) if "Sequence" in node.op_type]


def test_a_list_that_is_joined_along_another_axis_stays():
    model = collecting("ConcatFromSequence <axis = 1> (list)", 2, "Neg (x)")
    check(model, {"x": normal(RANDOM, 5, 3), "trips": np.array(2)})
