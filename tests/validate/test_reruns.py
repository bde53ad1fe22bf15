"""A box at one of the graph's cuts is excused only if the model can give the reference's result."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper, parser

import ortops
from ortops.graph.files import save_model
from ortops.validation import Kind
from ortops.validation.onnx_model import OnnxModel

OURS = """
    rows, counts = ai.ortops.MultiClassNms <nms_threshold = 0.3> (boxes, scores)
"""
STANDARD = """
    selected = NonMaxSuppression (boxes, scores, most, overlap)
    kept = Gather <axis = 1> (selected, two)
    column = Transpose <perm = [0, 2, 1]> (scores)
    label = Sub (column, column)
    table = Concat <axis = 2> (label, column, boxes)
    rows = Gather <axis = 1> (table, kept)
"""
IN_A_BRANCH = f"""
    rows = If (yes) <then_branch = a () => (kept_rows) {{ {OURS.replace("rows", "kept_rows")} }},
                     else_branch = b () => (none) {{ none = Identity (boxes) }}>
"""

# The first two overlap. The third overlaps only the second, and the last nothing.
BOXES = np.array([[[0, 0, 40, 40], [10, 0, 50, 40], [26, 0, 66, 40], [200, 0, 240, 40]]], np.float32)


def model(body=OURS, dtype="float"):
    return parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18, "ai.ortops": 1]>
        g ({dtype}[N, M, 4] boxes, {dtype}[N, 1, M] scores) => (rows{", counts" * (body == OURS)})
        <int64[1] most = {{99}}, float[1] overlap = {{0.3}}, int64 two = {{2}}, bool yes = {{1}}>
        {{ {body} }}""")


def validate(candidate, ours, theirs, boxes=BOXES, their_boxes=None, **options):
    """The reference is the same model on other scores, and shows only its outputs."""
    shape = (len(boxes), 1, -1)
    ours, theirs = (np.reshape(scores, shape).astype(boxes.dtype) for scores in (ours, theirs))
    feeds = {"boxes": boxes if their_boxes is None else their_boxes, "scores": theirs}
    outputs = ortops.InferenceSession(candidate).run(None, feeds)
    return ortops.validate(candidate, lambda **_: outputs, {"boxes": boxes, "scores": ours}, **options)


@pytest.mark.parametrize("body", [OURS, STANDARD, IN_A_BRANCH], ids=["ours", "standard", "in a branch"])
@pytest.mark.parametrize("gap", [0, 1e-7, 1e-5])
def test_a_tie_and_what_follows_from_it_are_borderline(body, gap):
    report = validate(model(body), [0.8 + gap, 0.8, 0.5, 0.9], [0.8, 0.800001, 0.5, 0.9])
    assert report.passed and report.counts == {Kind.MATCHED: 1, Kind.TIED: 2}
    assert "2 tied: a close call in" in report.summary()


def test_three_ties_in_one_image():
    boxes = np.hstack([BOXES + 300 * place for place in range(3)])
    theirs = [0.8, 0.800001, 0, 0.9] * 2 + [0.8, 0.8, 0, 0.9]
    assert validate(model(), [0.8, 0.8, 0, 0.9] * 3, theirs, boxes).counts == {Kind.MATCHED: 4, Kind.TIED: 2}


def test_a_box_that_has_moved_fails_though_its_score_is_the_same():
    scores, moved = [0.8, 0.1, 0.5, 0.9], BOXES.copy()
    moved[0, 3] += 3
    report = validate(model(), scores, scores, their_boxes=moved)
    assert report.counts == {Kind.MATCHED: 2, Kind.MOVED: 1}


def test_a_rival_that_scores_clearly_less_is_no_tie():
    assert not validate(model(), [0.8, 0.798, 0.1, 0.9], [0.798, 0.8, 0.1, 0.9]).passed


@pytest.mark.parametrize("box", [1, 3])
def test_a_tie_hides_no_box_that_has_moved(box):
    moved = BOXES.copy()
    moved[0, box] += 0.5
    report = validate(model(), [0.8, 0.8, 0.5, 0.9], [0.8, 0.800001, 0.5, 0.9], their_boxes=moved)
    assert report.verdict == "fail" and report.counts[Kind.MOVED] == 1


def test_each_image_of_a_batch_is_judged_alone():
    tie, clear, other = [0.8, 0.8, 0, 0.9], [0.8, 0.7, 0, 0.9], [0.7, 0.800001, 0, 0.9]
    report = validate(model(), [tie, clear, tie], [other, other, other], BOXES.repeat(3, axis=0))
    assert [image.failures for image in report.worst[0].images] == [0, 1, 0]


def test_a_tie_in_float16_scores():
    boxes = BOXES.astype(np.float16)
    ours, theirs = [0.8, 0.8, 0, 0.9], [0.8, 0.8005, 0, 0.9]
    report = validate(model(dtype="float16"), ours, theirs, boxes, precision="float16")
    assert report.counts == {Kind.MATCHED: 1, Kind.TIED: 1}


def test_a_tie_inside_a_function():
    candidate = model("rows = local.Suppress (boxes, scores)")
    candidate.opset_import.add(domain="local", version=1)
    candidate.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    candidate.functions.append(
        parser.parse_function(f"""<domain: "local", opset_import: ["": 18, "ai.ortops": 1]>
            Suppress (boxes, scores) => (rows) {{ {OURS} }}""")
    )
    assert validate(candidate, [0.8, 0.8, 0, 0.9], [0.8, 0.800001, 0, 0.9]).counts[Kind.TIED] == 1


TOP_TWO = """
    flat = Reshape (scores, all)
    kept_scores, kept = TopK (flat, k)
    table = Reshape (boxes, four)
    kept_boxes = Gather (table, kept)
"""


def top_two(body=TOP_TWO):
    return parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
        g (float[N, M, 4] boxes, float[N, 1, M] scores) => (kept_boxes, kept_scores)
        <int64[1] all = {{-1}}, int64[1] k = {{2}}, int64[2] four = {{-1, 4}}> {{ {body} }}""")


def test_a_swap_at_a_top_k_is_borderline_only_if_the_model_has_the_other_box():
    ours, theirs = [0.5, 0.1, 0.5, 0.9], [0.5, 0.1, 0.500001, 0.9]
    report = validate(top_two(), ours, theirs)
    assert report.counts == {Kind.MATCHED: 1, Kind.AT_TOP_K: 2} and "(TopK)" in report.summary()
    elsewhere = BOXES.copy()
    elsewhere[0, 2] += 400
    assert validate(top_two(), ours, theirs, their_boxes=elsewhere).verdict == "fail"
    assert validate(top_two(), [0.5, 0.1, 0.1, 0.9], theirs).verdict == "fail"


def test_a_wrong_box_is_not_excused_by_its_equally_wrong_neighbour():
    assert validate(model(), [0.8, 0.8, 0, 0.9], [0, 0, 0, 0.9]).counts == {Kind.MATCHED: 1, Kind.EXTRA: 1}


def test_a_threshold_that_cuts_no_box_excuses_none():
    body = STANDARD + "half = Constant <value = float {0.5}> () unused = Greater (scores, half)"
    assert validate(model(body), [0.8, 0, 0, 0.9], [0.8, 0, 0.5001, 0.9]).counts[Kind.LOST] == 1


@pytest.mark.parametrize(("their_class", "kind"), [(0, Kind.AT_OVERLAP), (1, Kind.LOST)])
def test_the_iou_threshold_excuses_only_a_box_that_the_model_suppresses(their_class, kind):
    """The second box overlaps the first by just over the threshold. The model has it in class 0 only."""
    boxes = np.array([[[0, 0, 100, 100], [0, 0, 100, 30.05]]], np.float32)
    candidate = model()
    candidate.graph.input[1].type.tensor_type.shape.dim[1].dim_value = 2
    theirs = np.array([[0, 0.9, *boxes[0, 0]], [their_class, 0.8, *boxes[0, 1]]], np.float32)
    feeds = {"boxes": boxes, "scores": np.array([[[0.9, 0.8], [0, 0]]], np.float32)}
    report = ortops.validate(candidate, {"rows": theirs, "counts": np.array([2])}, feeds)
    assert report.counts == {Kind.MATCHED: 1, kind: 1}


def test_a_change_that_helps_in_both_directions_is_no_excuse(monkeypatch):
    """As when the runtime miscompiles the model, and any edit to the graph avoids the fault."""
    run = OnnxModel.run
    monkeypatch.setattr(
        OnnxModel, "run", lambda self, feeds: run(self, feeds | {"boxes": feeds["boxes"] + 3})
    )
    assert validate(model(), [0.8, 0, 0, 0.9], [0.8, 0, 0, 0.9]).counts == {Kind.MOVED: 2}


def test_a_tie_in_a_model_with_external_weights(tmp_path):
    candidate = model(OURS.replace("(boxes", "(shifted").replace("rows", "shifted = Add (boxes, zeros) rows"))
    candidate.graph.initializer.append(numpy_helper.from_array(np.zeros((100, 4), np.float32), "zeros"))
    save_model(candidate, tmp_path / "model.onnx", external_weights=True)
    boxes, rest = np.pad(BOXES, [(0, 0), (0, 96), (0, 0)]), [0] * 96
    ours, theirs = [0.8, 0.8, 0, 0.9, *rest], [0.8, 0.800001, 0, 0.9, *rest]
    assert validate(tmp_path / "model.onnx", ours, theirs, boxes).counts == {Kind.MATCHED: 1, Kind.TIED: 1}
