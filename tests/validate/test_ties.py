"""A tie in a suppression is excused only if the model can give the reference's boxes."""

import numpy as np
import pytest
from onnx import numpy_helper, parser

import ortops
from ortops.graph.files import save_model
from ortops.validation import Kind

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


def validate(candidate, ours, theirs, boxes=BOXES, their_boxes=None):
    """The reference is the same model on other scores, and shows only its outputs."""
    shape = (len(boxes), 1, -1)
    ours, theirs = (np.reshape(scores, shape).astype(boxes.dtype) for scores in (ours, theirs))
    feeds = {"boxes": boxes if their_boxes is None else their_boxes, "scores": theirs}
    outputs = ortops.InferenceSession(candidate).run(None, feeds)
    return ortops.validate(candidate, lambda **_: outputs, {"boxes": boxes, "scores": ours})


@pytest.mark.parametrize("body", [OURS, STANDARD, IN_A_BRANCH], ids=["ours", "standard", "in a branch"])
@pytest.mark.parametrize("gap", [0, 1e-7, 1e-5])
def test_a_tie_and_what_follows_from_it_are_borderline(body, gap):
    report = validate(model(body), [0.8 + gap, 0.8, 0.5, 0.9], [0.8, 0.800001, 0.5, 0.9])
    assert report.passed and report.counts == {Kind.MATCHED: 1, Kind.TIED: 2}
    assert "2 tied in suppression" in report.summary()


def test_three_ties_in_one_image():
    boxes = np.hstack([BOXES + 300 * place for place in range(3)])
    theirs = [0.8, 0.800001, 0, 0.9] * 2 + [0.8, 0.8, 0, 0.9]
    assert validate(model(), [0.8, 0.8, 0, 0.9] * 3, theirs, boxes).counts == {Kind.MATCHED: 4, Kind.TIED: 2}


def test_a_box_that_has_moved_fails_though_its_score_is_the_same():
    scores, moved = [0.8, 0.1, 0.5, 0.9], BOXES.copy()
    moved[0, 3] += 3
    report = validate(model(), scores, scores, their_boxes=moved)
    assert report.counts == {Kind.MATCHED: 2, Kind.MOVED: 1} and "not ruled out" not in report.summary()


def test_a_rival_that_scores_clearly_less_is_no_tie():
    assert not validate(model(), [0.8, 0.798, 0.1, 0.9], [0.798, 0.8, 0.1, 0.9]).passed


@pytest.mark.parametrize("box", [1, 3])
def test_a_tie_hides_no_box_that_has_moved(box):
    moved = BOXES.copy()
    moved[0, box] += 0.5
    report = validate(model(), [0.8, 0.8, 0.5, 0.9], [0.8, 0.800001, 0.5, 0.9], their_boxes=moved)
    assert report.verdict == "fail" and not report.counts[Kind.TIED]


def test_each_image_of_a_batch_is_judged_alone():
    tie, clear, other = [0.8, 0.8, 0, 0.9], [0.8, 0.7, 0, 0.9], [0.7, 0.800001, 0, 0.9]
    report = validate(model(), [tie, clear, tie], [other, other, other], BOXES.repeat(3, axis=0))
    assert [image.failures for image in report.worst[0].images] == [0, 1, 0]


def test_a_tie_that_cannot_be_tried_fails_and_is_named():
    boxes = BOXES.astype(np.float16)
    report = validate(model(dtype="float16"), [0.8, 0.8, 0, 0.9], [0.8, 0.8005, 0, 0.9], boxes)
    assert report.verdict == "fail" and "not ruled out    a tie" in report.summary()


def test_a_tie_in_a_model_with_external_weights(tmp_path):
    candidate = model(OURS.replace("(boxes", "(shifted").replace("rows", "shifted = Add (boxes, zeros) rows"))
    candidate.graph.initializer.append(numpy_helper.from_array(np.zeros((100, 4), np.float32), "zeros"))
    save_model(candidate, tmp_path / "model.onnx", external_weights=True)
    boxes, rest = np.pad(BOXES, [(0, 0), (0, 96), (0, 0)]), [0] * 96
    ours, theirs = [0.8, 0.8, 0, 0.9, *rest], [0.8, 0.800001, 0, 0.9, *rest]
    assert validate(tmp_path / "model.onnx", ours, theirs, boxes).counts == {Kind.MATCHED: 1, Kind.TIED: 1}
