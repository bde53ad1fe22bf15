"""The suppression operators on known answers, long lists, and hostile or bad input."""

import numpy as np
import pytest
from onnx import helper

from support.calls import assert_same, call
from support.strategies import detection as calls

BY_CLASS = ["MultiClassNms", "MatrixNms"]
ALL_OUTPUTS = ["detections", "counts", "index"]
MAKERS = {
    "shared": calls.multi_class_nms,
    "own": lambda *arguments: calls.multi_class_nms(*arguments, own_boxes=True),
    "matrix": calls.matrix_nms,
    "greedy": calls.greedy_nms,
    "proposals": lambda rng, batch, kinds, count, coarse: calls.generate_proposals(
        rng, batch, kinds, count // 5, 5, coarse
    ),
}
every_kind = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def floats(*values):
    return np.array(values, np.float32)


def one_class(op, boxes, scores, dtype=np.float32, **attributes):
    arrays = {"boxes": np.array([boxes], dtype), "scores": np.array([[scores]], dtype)}
    return call(op, None if op == "GreedyNms" else ALL_OUTPUTS, **arrays, **attributes)


def still_anchors(anchors, scores, **attributes):
    count = len(anchors)
    return call(
        "GenerateProposals",
        scores=floats(*scores).reshape(1, 1, 1, count),
        deltas=np.zeros((1, 4, 1, count), np.float32),
        im_shape=floats([100, 100]),
        anchors=floats(*anchors),
        **attributes,
    )


def with_floats(example, change):
    large = {name: a for name, a in example.inputs.items() if a.dtype == np.float32 and a.ndim > 1}
    return example.but(**{name: change(array) for name, array in large.items()})


@pytest.mark.parametrize("op", BY_CLASS)
def test_images_without_detections_have_no_rows(backend, op):
    boxes, scores = floats([[0, 0, 1, 1]], [[2, 2, 3, 3]]), floats([[0.1], [0.2]], [[0.5], [0.3]])
    blank = call(op, boxes=boxes, scores=scores, score_threshold=0.5)
    backend.check(blank, [np.zeros((0, 6), np.float32), np.int32([0, 0])])
    backend.check(blank.but(score_threshold=0.4), [floats([0, 0.5, 2, 2, 3, 3]), np.int32([0, 1])])

    model = blank.model()
    model.graph.node.append(helper.make_node("Neg", ["detections"], ["later"]))
    model.graph.output.append(helper.make_empty_tensor_value_info("later"))
    assert backend.session(model).run(["later"], blank.feeds)[0].shape == (0, 6)


def test_no_proposal_reaches_the_minimum_size(backend):
    expected = [np.zeros((0, 4), np.float32), np.zeros((0, 1), np.float32), np.int32([0])]
    backend.check(still_anchors([[0, 0, 4, 40], [0, 0, 40, 4]], [0.9, 0.8], min_size=5.0), expected)


def test_ties_go_to_the_lowest_index(backend):
    copies, apart = [[0, 0, 10, 10]] * 3, [[20 * at, 0, 20 * at + 10, 10] for at in range(3)]
    assert backend.run(one_class("MultiClassNms", copies, [0.9] * 3, nms_threshold=0.5))[2].tolist() == [[0]]
    assert backend.run(one_class("GreedyNms", copies, [-0.0, 0.0, 0.0]))[0].tolist() == [[0, 0, 0]]
    for op in BY_CLASS:
        for cut in ["nms_top_k", "keep_top_k"]:
            assert backend.run(one_class(op, apart, [0.9] * 3, **{cut: 2}))[2].tolist() == [[0], [1]]
    for cut in ["pre_nms_top_n", "post_nms_top_n"]:
        assert backend.run(still_anchors(apart, [0.9] * 3, **{cut: 2}))[0].tolist() == apart[:2]


def test_float16_areas_do_not_overflow(backend):
    boxes = [[0, 0, 400, 400], [0, 0, 400, 390]]
    expected = [np.float16([[0, 0.9, *boxes[0]]]), np.int32([1]), np.int32([[0]])]
    backend.check(one_class("MultiClassNms", boxes, [0.9, 0.8], np.float16, nms_threshold=0.5), expected)


@every_kind
@pytest.mark.parametrize("boxes_too", [False, True])
def test_float16(backend, make, boxes_too):
    example = make(np.random.default_rng(3), 2, 3, 20, False)
    halves = with_floats(example, np.float16).inputs
    names = halves if boxes_too else halves.keys() & {"scores", "deltas"}
    backend.check(example.but(**{name: halves[name] for name in names}), rtol=1e-3)


def test_matrix_nms_lowers_a_score_that_plain_nms_would_drop(backend):
    boxes = [[0, 0, 10, 10], [0, 0, 10, 8]]
    example = one_class("MatrixNms", boxes, [0.9, 0.8], score_threshold=0.1, post_threshold=0.1)
    rows = floats([0, 0.9, *boxes[0]], [0, 0.16, *boxes[1]])
    backend.check(example, [rows, np.int32([2]), np.int32([[0], [1]])])


def test_an_overlap_equal_to_the_threshold_is_allowed(backend):
    boxes, scores = [[0, 0, 10, 10], [0, 0, 10, 5]], [0.9, 0.8]
    for threshold, count in [(np.float32(0.5), 2), (np.nextafter(np.float32(0.5), np.float32(0)), 1)]:
        greedy = one_class("GreedyNms", boxes, scores, iou_threshold=floats(threshold))
        by_class = one_class("MultiClassNms", boxes, scores, nms_threshold=float(threshold))
        assert len(backend.run(greedy)[0]) == backend.run(by_class)[1] == count


def test_a_tightened_threshold_also_applies_to_earlier_boxes(backend):
    boxes = [[0, 0, 10, 10], [50, 50, 60, 60], [0, 0, 10, 7]]
    example = one_class("MultiClassNms", boxes, [0.9, 0.8, 0.7], nms_threshold=0.9, nms_eta=0.85)
    assert backend.run(example)[2].tolist() == [[0], [1]]


@every_kind
@pytest.mark.parametrize("seed", range(3))
def test_hundreds_of_candidates(backend, make, seed):
    backend.check(make(np.random.default_rng(seed), 1, 2, 300, seed == 0))


@pytest.mark.parametrize("order", ["shuffled", "rising", "falling", "equal"])
def test_survivors_deep_in_a_long_list(backend, order):
    """Candidates are ranked in batches. Here each box but every 700th repeats the best one."""
    count = 9001
    places = {"shuffled": np.random.default_rng(0).permutation(count), "rising": np.arange(count)[::-1]}
    by_rank = places.get(order, np.arange(count))
    scores, lefts = np.ones(count), np.zeros(count)
    scores[by_rank] -= 0 if order == "equal" else np.arange(count) / (2 * count)
    lefts[by_rank[::700]] = 2 * np.arange(13)
    boxes, expected = lefts[:, None] + [0, 0, 1, 1], by_rank[::700].tolist()
    assert (
        backend.run(one_class("GreedyNms", boxes, scores, max_output=np.array(20)))[0][:, 2].tolist()
        == expected
    )
    for candidates, survivors in [(8400, 12), (8401, 13)]:
        example = one_class("MultiClassNms", boxes, scores, nms_top_k=candidates, keep_top_k=20)
        assert backend.run(example)[2].ravel().tolist() == expected[:survivors]


@every_kind
@pytest.mark.parametrize("seed", range(5))
def test_nan_infinite_and_huge_values(backend, make, seed):
    rng = np.random.default_rng(seed)

    def spoil(array):
        odd = rng.choice(floats(np.nan, -np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-30, -0.0), array.shape)
        return np.where(rng.random(array.shape) < 0.1, odd, array)

    backend.check(with_floats(make(rng, 2, 2, 30, seed % 2 == 0), spoil))


def test_nan_scores_and_boxes(backend):
    boxes, scores = [[0, 0, 1, 1], [2, 2, 3, 3], [np.nan] * 4], [0.5, np.nan, 0.4]
    greedy = one_class("GreedyNms", boxes, scores)
    assert backend.run(greedy)[0][:, 2].tolist() == [1, 0, 2]
    assert backend.run(greedy.but(score_threshold=floats(0)))[0][:, 2].tolist() == [0, 2]
    assert backend.run(one_class("MultiClassNms", boxes, scores))[2].tolist() == [[0]]
    assert backend.run(one_class("MatrixNms", boxes, scores))[2].tolist() == [[0], [2]]
    assert backend.run(still_anchors(boxes, scores))[0].tolist() == [boxes[1], boxes[0]]


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("shape", [(0, 2, 5), (2, 0, 5), (2, 2, 0)])
def test_empty_input(backend, kind, shape):
    if kind == "own" and shape[0] == 0:
        example = MAKERS[kind](np.random.default_rng(0), 1, 2, 0, False).but(rois_num=np.int32([]))
    else:
        example = MAKERS[kind](np.random.default_rng(0), *shape, False)
    assert len(backend.check(example)[0]) == 0


def test_limits_of_zero_keep_nothing(backend):
    arguments = [[0, 0, 1, 1]], [0.5]
    examples = [
        one_class(op, *arguments, **{cut: 0}) for op in BY_CLASS for cut in ["nms_top_k", "keep_top_k"]
    ]
    examples += [one_class("GreedyNms", *arguments, max_output=np.array(most)) for most in [0, -1]]
    for example in examples:
        assert len(backend.check(example)[0]) == 0


@pytest.mark.parametrize("counts", [[2, 2], [1, 1], [4, -1], [], [2**31 - 1, 2**31 - 1, 5]])
def test_bad_rois_num_is_refused_and_the_session_lives_on(backend, counts):
    good = MAKERS["own"](np.random.default_rng(0), 2, 2, 3, False)
    session = backend.session(good.model())
    with pytest.raises(Exception, match=r"MultiClassNms: rois_num: expected counts .*add up to R = 3, got"):
        session.run(None, good.feeds | {"rois_num": np.int32(counts)})
    assert_same(session.run(None, good.feeds), good.reference())


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("kind", "subject", "value"),
    [
        ("shared", "boxes", zeros(2, 5, 8)),
        ("shared", "scores", zeros(2, 3, 4)),
        ("shared", "scores", zeros(2, 5)),
        ("shared", "nms_threshold", -0.1),
        ("own", "scores", zeros(5, 3, 3)),
        ("matrix", "scores", zeros(1, 3, 5)),
        ("matrix", "keep_top_k", -2),
        ("proposals", "deltas", zeros(2, 3, 1, 5)),
        ("proposals", "anchors", zeros(14, 4)),
        ("proposals", "im_shape", zeros(2, 3)),
        ("greedy", "iou_threshold", floats(1.5)),
        ("greedy", "iou_threshold", floats(np.nan)),
        ("greedy", "score_threshold", floats()),
        ("greedy", "groups", np.zeros((2, 4), np.int64)),
    ],
)
def test_bad_input_is_refused_by_name(backend, kind, subject, value):
    example = MAKERS[kind](np.random.default_rng(0), 2, 3, 5, False).but(**{subject: value})
    with pytest.raises(Exception, match=f"{example.op}: {subject}: expected .*, got"):
        backend.run(example)


@pytest.mark.parametrize(("threshold", "shift"), [(0.1, 0), (0.5, 0), (0.8, 0), (0.5, 2**23)])
def test_many_survivors_spread_over_a_wide_image(backend, threshold, shift):
    """The CPU then compares only neighbours. Some boxes are as far from another as overlap allows."""
    rng = np.random.default_rng(0)
    boxes = calls.crowded_boxes(rng, 1400) + rng.uniform(0, 9000, (1400, 1)) * [1, 0.01, 1, 0.01]
    widths = boxes[:400, 2] - boxes[:400, 0]
    boxes[1000:] = boxes[:400]
    boxes[1000:, 2] = boxes[:400, 0] + widths / threshold * rng.uniform(0.99, 1.002, 400)
    boxes[rng.integers(0, 1400, 60), 2:] -= rng.choice([0, 40], (60, 2))
    boxes[::50, 2] = boxes[::50, 0]
    boxes, scores = boxes + shift, rng.random(1400)
    backend.check(one_class("GreedyNms", boxes, scores, iou_threshold=floats(threshold)))
    backend.check(
        one_class("MultiClassNms", boxes, scores, nms_threshold=threshold, normalized=int(shift == 0))
    )


@pytest.mark.slow
@pytest.mark.parametrize("op", [*BY_CLASS, "GreedyNms"])
def test_more_than_two_billion_scores(backend, op):
    scores = zeros(3, 1000, 750_000)
    scores[-1, -1, -1] = 0.5
    limit = {"score_threshold": floats(0)} if op == "GreedyNms" else {"keep_top_k": 100}
    rows = backend.run(call(op, boxes=zeros(3, 750_000, 4) + 7, scores=scores, **limit))[0]
    assert rows.tolist() == [[2, 999, 749_999] if op == "GreedyNms" else [999, 0.5, 7, 7, 7, 7]]


@pytest.mark.parametrize("least", [-np.inf, -2.5, 0, 2**-24, 2**-15, 0.3, 65504, np.inf])
def test_float16_thresholds_keep_their_value(backend, least):
    least = np.array(least, np.float16)
    scores = np.float32([[[least, np.nextafter(np.float32(least), np.float32(np.inf))]]])
    boxes = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]])
    example = call("GreedyNms", boxes=boxes, scores=scores, score_threshold=least)
    backend.check(example, [np.int64([[0, 0, 1]])[: int(least < np.inf)]])
