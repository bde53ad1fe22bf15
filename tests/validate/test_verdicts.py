"""The verdict on given outputs, in each layout."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import parser

import ortops
from ortops.validation import Cuts, Kind, Layout, Tolerances
from support.small_detector import passing_through

# label, score, x1, y1, x2, y2
FIVE = np.array(
    [
        [0, 0.9, 10, 10, 50, 50],
        [1, 0.8, 100, 10, 150, 60],
        [2, 0.7, 10, 100, 60, 160],
        [0, 0.6, 100, 100, 180, 170],
        [3, 0.5, 200, 200, 260, 280],
    ],
    np.float32,
)


def padded(rows):
    return np.vstack([rows, np.zeros((8 - len(rows), 6), np.float32)])[None]


def with_logits(rows):
    table = padded(rows)[0]
    chances = np.full((8, 5), 1e-9, np.float32)
    chances[np.arange(8), table[:, 0].astype(int)] += table[:, 1]
    chances[:, -1] = 1 - table[:, 1]
    centres = np.hstack([(table[:, 2:4] + table[:, 4:]) / 2, table[:, 4:] - table[:, 2:4]]) / 300
    return {"logits": np.log(chances)[None], "pred_boxes": centres[None]}


LAYOUTS = {
    "paddle": lambda rows: {"a": rows, "b": np.array([len(rows)], np.int32)},
    "rows alone": lambda rows: {"a": rows},
    "yolo": lambda rows: {"output0": padded(rows)[..., [2, 3, 4, 5, 1, 0]]},
    "ssd": lambda rows: {"out": np.pad(rows, [(0, 0), (1, 0)])[None, None]},
    "yolov7": lambda rows: {"out": np.pad(rows[:, [2, 3, 4, 5, 0, 1]], [(0, 0), (1, 0)])},
    "mmdeploy": lambda rows: {"dets": rows[None, :, [2, 3, 4, 5, 1]], "labels": rows[None, :, 0].astype(int)},
    "torchvision": lambda rows: {"a": rows[:, 2:], "b": rows[:, 0].astype(int), "c": rows[:, 1]},
    "tensorrt": lambda rows: {
        "num_dets": np.array([[len(rows)]], np.int32),
        "det_boxes": padded(rows)[..., 2:],
        "det_scores": padded(rows)[..., 1] + 0.05,
        "det_classes": padded(rows)[..., 0].astype(np.int32),
    },
}


def compare(got, want, **options):
    model, feeds = passing_through(got)
    return ortops.validate(model, want, feeds, **options)


def kinds(got, want, **options):
    got, want = (LAYOUTS["paddle"](np.array(rows, np.float32).reshape(-1, 6)) for rows in (got, want))
    return dict(compare(got, want, **options).counts)


def changed(row, column, value):
    rows = FIVE.copy()
    rows[row, column] = value
    return rows


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
class TestEachLayout:
    def test_order_does_not_matter(self, layout):
        report = compare(layout(FIVE[[3, 0, 4, 2, 1]]), layout(FIVE))
        assert report.passed and report.counts == {Kind.MATCHED: 5}

    def test_three_against_none(self, layout):
        assert compare(layout(FIVE[:3]), layout(FIVE[:0])).counts == {Kind.EXTRA: 3}
        report = compare(layout(FIVE[:0]), layout(FIVE[:3]))
        assert report.verdict == "fail"
        assert (
            "lost: label 2 at 0.7" in report.summary()
            and "[10.00, 100.00, 60.00, 160.00]" in report.summary()
        )

    def test_none_against_none_is_no_pass(self, layout):
        report = compare(layout(FIVE[:0]), layout(FIVE[:0]))
        assert report.verdict == "nothing compared" and not report
        with pytest.raises(AssertionError, match="NOTHING COMPARED"):
            report.assert_passed()

    @pytest.mark.parametrize(
        ("rows", "expected"),
        [
            (FIVE[:4], {Kind.MATCHED: 4, Kind.LOST: 1}),
            (FIVE[[0, 1, 2, 3, 4, 1]], {Kind.MATCHED: 5, Kind.DUPLICATED: 1}),
            (changed(1, 0, 2), {Kind.MATCHED: 4, Kind.RELABELLED: 1}),
            (changed(1, 1, 0.81), {Kind.MATCHED: 4, Kind.RESCORED: 1}),
            (changed(4, 5, 280.5), {Kind.MATCHED: 4, Kind.MOVED: 1}),
            (changed(1, 3, np.nan), {Kind.MATCHED: 4, Kind.NOT_FINITE: 1, Kind.LOST: 1}),
            (changed(1, 1, np.nan), {Kind.MATCHED: 4, Kind.NOT_FINITE: 1, Kind.LOST: 1}),
        ],
    )
    def test_each_fault_fails_under_its_name(self, layout, rows, expected):
        report = compare(layout(rows), layout(FIVE))
        assert report.verdict == "fail" and report.counts == expected
        assert json.loads(report.to_json(), parse_constant=pytest.fail)["worst"][0]["unmatched"]


def test_the_same_nan_on_both_sides_is_no_difference_and_no_detection():
    assert kinds(changed(0, 2, np.nan)[::-1], changed(0, 2, np.nan)) == {Kind.MATCHED: 4}
    assert kinds(changed(0, 2, np.nan), changed(0, 3, np.nan)) == {Kind.MATCHED: 4, Kind.NOT_FINITE: 2}


def test_a_box_in_the_wrong_image_fails():
    report = compare({"a": FIVE, "n": np.array([3, 2])}, {"a": FIVE, "n": np.array([2, 3])})
    assert report.counts == {Kind.MATCHED: 4, Kind.EXTRA: 1, Kind.LOST: 1}
    assert report.readings == ["label, score, x1, y1, x2, y2 in 'a'; counts in 'n'"]


def test_counts_that_do_not_add_up_fail():
    report = compare({"a": FIVE, "n": np.array([3, 3])}, {"a": FIVE, "n": np.array([2, 3])})
    assert report.verdict == "fail" and "counts [3, 3] do not fit" in report.summary()


def test_paddles_mark_for_no_boxes():
    nothing = {"a": np.array([[-1]], np.float32), "b": np.array([0], np.int32)}
    assert compare(LAYOUTS["paddle"](FIVE[:0]), nothing).verdict == "nothing compared"
    assert compare(LAYOUTS["paddle"](FIVE), nothing).counts == {Kind.EXTRA: 5}


def test_logits_with_relative_boxes():
    options = {"tolerances": Tolerances(min_score=0.1)}
    report = compare(with_logits(FIVE[2:][::-1]), with_logits(FIVE[2:]), **options)
    assert report.counts == {Kind.MATCHED: 3}
    assert report.readings == [
        "cx, cy, w, h in 'pred_boxes'; logits (softmax) in 'logits'; coordinates from 0 to 1"
    ]
    assert (
        compare(with_logits(changed(4, 5, 280.5)[2:]), with_logits(FIVE[2:]), **options).counts[Kind.MOVED]
        == 1
    )


def test_named_layout():
    rows = np.column_stack([FIVE[:, 2:4], FIVE[:, 4:] - FIVE[:, 2:4], FIVE[:, 1] * 100, FIVE[:, 0]])
    assert compare({"a": rows[::-1]}, {"a": rows}).verdict == "fail"
    layout = Layout("a", ["x1", "y1", "w", "h", "score", "label"])
    report = compare({"a": rows[::-1]}, {"a": rows}, layout=layout)
    assert report.passed
    np.testing.assert_array_equal(report.worst[0].images[0].reference.boxes, FIVE[:, 2:])
    with pytest.raises(ortops.OrtopsError, match="no output 'b'"):
        compare({"a": rows}, {"a": rows}, layout=Layout("b"))
    with pytest.raises(ortops.OrtopsError, match="columns must be"):
        Layout("a", ["x1", "y1", "cx", "h"])


def test_masks_follow_their_boxes():
    masks, order = np.random.default_rng(0).random((5, 1, 4, 4), np.float32), [3, 0, 4, 2, 1]
    want = {"a": FIVE, "masks": masks}
    assert compare({"a": FIVE[order], "masks": masks[order]}, want).passed
    assert not compare({"a": FIVE, "masks": masks[order]}, want).passed
    assert not compare({"a": FIVE[order], "masks": masks}, want).passed


def test_assignment_is_optimal_where_greedy_is_not():
    def boxes(*shifts):
        return [[0, 0.9, shift, 0, 40 + shift, 40] for shift in shifts]

    assert kinds(boxes(0.01, -0.09), boxes(0, 0.1)) == {Kind.MATCHED: 2}


class TestBorderline:
    def test_score_threshold(self):
        assert kinds(FIVE[:4], FIVE, cuts=Cuts(scores=[0.4999])) == {Kind.MATCHED: 4, Kind.AT_SCORE: 1}
        assert kinds(FIVE, FIVE[:4], cuts=Cuts(scores=[0.4999])) == {Kind.MATCHED: 4, Kind.AT_SCORE: 1}
        assert kinds(FIVE[:4], FIVE, cuts=Cuts(scores=[0.49])) == {Kind.MATCHED: 4, Kind.LOST: 1}

    def test_a_box_at_the_score_threshold_must_not_move(self):
        assert kinds(changed(4, 5, 283), FIVE, cuts=Cuts(scores=[0.4999])) == {Kind.MATCHED: 4, Kind.MOVED: 1}

    def test_top_k(self):
        rival, cuts = [*FIVE[:4], [1, 0.5001, 300, 0, 340, 40]], Cuts(top_k=[5])
        assert kinds(rival, FIVE, cuts=cuts) == {Kind.MATCHED: 4, Kind.AT_TOP_K: 2}
        assert kinds(rival, FIVE) == {Kind.MATCHED: 4, Kind.LOST: 1, Kind.EXTRA: 1}
        assert kinds(changed(4, 5, 283), FIVE, cuts=cuts) == {Kind.MATCHED: 4, Kind.MOVED: 1}
        assert kinds(FIVE[:4], FIVE, cuts=Cuts(top_k=[4, 5])) == {Kind.MATCHED: 4, Kind.LOST: 1}

    def test_overlap_threshold(self):
        half = [0, 0.85, 10, 10, 50, 29.999]
        assert kinds([*FIVE, half], FIVE, cuts=Cuts(overlaps=[0.5])) == {Kind.MATCHED: 5, Kind.AT_OVERLAP: 1}
        assert kinds([*FIVE, half], FIVE, cuts=Cuts(overlaps=[0.55])) == {Kind.MATCHED: 5, Kind.EXTRA: 1}

    def test_a_borderline_box_suppresses_or_displaces_another(self):
        half, under_half = [0, 0.85, 10, 10, 50, 29.999], [0, 0.55, 10, 10, 50, 26]
        cuts = Cuts(overlaps=[0.5], top_k=[5])
        assert kinds([*FIVE, half], [*FIVE, under_half], cuts=cuts) == {Kind.MATCHED: 5, Kind.AT_OVERLAP: 1}
        assert kinds([*FIVE[:4], half], FIVE, cuts=cuts) == {
            Kind.MATCHED: 4,
            Kind.AT_OVERLAP: 1,
            Kind.AT_TOP_K: 1,
        }

    def test_borderline_boxes_alone_are_no_pass(self):
        report = compare({"a": FIVE[4:]}, {"a": FIVE[:0]}, cuts=Cuts(scores=[0.5]))
        assert report.verdict == "nothing compared"


@given(st.integers(0, 2**32), st.integers(2, 60))
def test_shuffled_noisy_detections_pass_until_one_is_dropped(seed, count):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 100, (count, 2))
    rows = np.column_stack([rng.integers(0, 3, count), rng.uniform(0.1, 0.9, count), corners, corners + 30])
    noisy = rng.permutation(rows + rng.uniform(-1, 1, rows.shape) * [0, 9e-4, 0.09, 0.09, 0.09, 0.09])
    assert kinds(noisy, rows) == {Kind.MATCHED: count}
    assert kinds(noisy[1:], rows) == {Kind.MATCHED: count - 1, Kind.LOST: 1}


def test_ten_thousand_detections_are_matched():
    corners = np.indices((100, 100)).reshape(2, -1).T * 7
    rows = np.column_stack([np.zeros(10_000), np.full(10_000, 0.5), corners, corners + 30])
    assert kinds(rows[::-1], rows) == {Kind.MATCHED: 10_000}
    assert kinds(np.add(rows[::-1], [0, 0, 3, 0, 3, 0]), rows) == {Kind.MOVED: 10_000}


def test_too_many_detections_are_refused(monkeypatch):
    rows = np.tile(FIVE, (20_001, 1))
    with pytest.raises(ortops.OrtopsError, match="at most 100,000"):
        kinds(rows[::-1], rows)
    monkeypatch.setattr("ortops.validation.pairing.MOST_PAIRS", 1000)
    with pytest.raises(ortops.OrtopsError, match="more than 1,000 pairs"):
        kinds(rows[99::-1], rows[:100])


@pytest.mark.parametrize(
    ("got", "want", "verdict"),
    [
        ([1.0, 2.0, 1e-7], [1.0001, 2.0, 0.0], "pass"),
        ([1.0, 2.0], [2.0, 1.0], "fail"),
        ([1e-9, 2e-9], [1e-9, 3e-9], "fail"),
        ([-1e9, 1.0, 2.0, 3.0], [-1e9, 1.0, 2.0, 3.1], "fail"),
        ([np.nan, 1.0], [0.0, 1.0], "fail"),
        ([0.0, 1.0], [np.inf, 1.0], "fail"),
        ([np.nan, -np.inf, 1.0], [np.nan, -np.inf, 1.0], "pass"),
        ([np.nan], [np.nan], "nothing compared"),
        ([], [], "nothing compared"),
        ([1.0, 1.0], [1.0], "fail"),
        ([2**53], [2**53 + 1], "fail"),
        (3.0, 3.0, "pass"),
        (np.eye(6)[[1, 2]], np.eye(6)[[1, 3]], "fail"),
        (np.eye(7), np.eye(7), "pass"),
        (np.arange(12.0).reshape(2, 6)[::-1], np.arange(12.0).reshape(2, 6), "fail"),
    ],
)
def test_other_outputs_are_compared_as_tensors(got, want, verdict):
    assert compare({"y": np.array(got)}, {"y": np.array(want)}).verdict == verdict


def test_detections_can_be_compared_as_tensors():
    assert compare({"a": FIVE[::-1]}, {"a": FIVE}, layout="tensors").verdict == "fail"


@pytest.mark.parametrize(("top_k", "last_cut"), [(100, Kind.AT_SCORE), (32, Kind.AT_TOP_K)])
def test_rounding_around_real_suppression_is_borderline(top_k, last_cut):
    """Whole-pixel boxes put many overlaps, and scores, exactly at the thresholds of our own operator."""
    nms = ortops.ops.MultiClassNms(
        boxes="boxes",
        scores="scores",
        detections="rows",
        counts="counts",
        score_threshold=0.25,
        nms_threshold=0.5,
        keep_top_k=top_k,
    )
    model = parser.parse_model("""<ir_version: 9, opset_import: ["": 18, "ai.ortops": 1]>
        g (float[1, M, 4] boxes, float[1, 1, M] scores) => (float[K, 6] rows, int32[1] counts) {}""")
    model.graph.node.extend(nms.nodes())
    rng, session = np.random.default_rng(0), ortops.InferenceSession(model)

    def inputs():
        for _ in range(60):
            corners = rng.integers(0, 6, (1, 100, 2)) * 10
            boxes = np.concatenate([corners, corners + rng.integers(2, 5, corners.shape) * 10], axis=2)
            yield {"boxes": boxes.astype(np.float32), "scores": rng.permutation(100).reshape(1, 1, -1) / 100}

    def rounded_otherwise(**feeds):
        noisy = {
            name: each * rng.normal(1, 1e-6, each.shape).astype(np.float32) for name, each in feeds.items()
        }
        return session.run(None, noisy)

    report = ortops.validate(model, rounded_otherwise, inputs())
    report.assert_passed()
    assert report.counts[Kind.AT_OVERLAP] > 100 and report.counts[last_cut]
