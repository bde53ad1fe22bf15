"""Lists long enough for the whole card to work on each, and for the CPU to rank them in several batches."""

import numpy as np
import pytest

from support.calls import Backend, assert_same, call
from support.graphs import parse
from support.strategies import normal
from support.strategies.detection import crowded_boxes, generate_proposals, padded, some_scores


def spread_boxes(rng, *shape, extent=300):
    return crowded_boxes(rng, *shape) + np.tile(rng.uniform(0, extent, (*shape, 2)), 2).astype(np.float32)


ROWS = {
    "distinct": lambda rng, *shape: normal(rng, *shape),
    "close": lambda rng, *shape: 1 + np.float32(2**-23) * rng.integers(0, 40, shape).astype(np.float32),
    "equal": lambda _, *shape: np.full(shape, -np.inf, np.float32),
    "zeros of both signs": lambda rng, *shape: rng.choice(np.float32([0.0, -0.0, -1]), shape),
}


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize(("shape", "k"), [((2, 5000), 100), ((9001,), 1), ((1, 3500), 700)])
def test_top_k_is_onnx_runtimes(backend, kind, shape, k):
    example = call("LongTopK", x=ROWS[kind](np.random.default_rng(k), *shape), k=np.int64([k]))
    standard = parse("(float[] x, int64[1] k) => (float[] v, int64[] i) { v, i = TopK(x, k) }")
    got, expected = backend.run(example), Backend().session(standard).run(None, example.feeds)
    assert_same(got, expected)
    assert got[0].tobytes() == expected[0].tobytes()


def test_top_k_ranks_nan_first(backend):
    x = np.arange(3000, dtype=np.float32)
    x[[7, 2000]], x[5] = np.nan, np.inf
    assert backend.run(call("LongTopK", x=x, k=np.int64([4])))[1].tolist() == [7, 2000, 5, 2999]


@pytest.mark.parametrize("k", [-1, 4])
def test_top_k_refuses_a_k_beyond_the_row(backend, k):
    with pytest.raises(Exception, match="LongTopK: k: expected a number from 0 to 3"):
        backend.run(call("LongTopK", x=np.zeros(3, np.float32), k=np.int64([k])))


def test_lists_of_different_lengths_in_groups(backend):
    """The first has three batches of candidates, the second few and the third none."""
    rng = np.random.default_rng(0)
    scores = some_scores(rng, 1, 3, 2700, coarse=True) - np.float32([[0], [0.8], [2]])
    limits = {"iou_threshold": np.float32([0.3]), "score_threshold": np.float32([-0.01])}
    groups = rng.integers(0, 2, (1, 2700))
    backend.check(call("GreedyNms", boxes=spread_boxes(rng, 1, 2700), scores=scores, groups=groups, **limits))


def test_each_box_depends_on_the_one_before(backend):
    lefts = np.arange(300, dtype=np.float32)
    boxes = np.column_stack([lefts, 0 * lefts, lefts + 2, 0 * lefts + 1])[None]
    example = call("GreedyNms", boxes=boxes, scores=-lefts[None, None], iou_threshold=np.float32([0.2]))
    assert backend.run(example)[0][:, 2].tolist() == list(range(0, 300, 2))


@pytest.mark.parametrize("rows", [5, 60])
def test_few_rows_of_a_crowd(backend, rows):
    """The best thousand boxes all crowd together, so most of 60 survivors come after them."""
    rng = np.random.default_rng(rows)
    boxes = np.concatenate([crowded_boxes(rng, 1, 1100), spread_boxes(rng, 1, 2400)], 1)
    scores = np.linspace(1, 0, 3500, dtype=np.float32)[None, None]
    example = call("GreedyNms", boxes=boxes, scores=scores, iou_threshold=np.float32([0.05]))
    selected, counts = backend.check(padded(example, rows))
    assert (counts.item(), selected.max() > 1100) == (rows, rows == 60)


@pytest.mark.parametrize("own_boxes", [False, True])
def test_classes(backend, own_boxes):
    rng = np.random.default_rng(1)
    shapes = ((700, 3), (700, 3)) if own_boxes else ((2, 400), (2, 3, 400))
    example = call(
        "MultiClassNms",
        ["detections", "counts", "index"],
        boxes=spread_boxes(rng, *shapes[0], extent=60),
        scores=some_scores(rng, *shapes[1], coarse=True),
        rois_num=np.int32([500, 0, 200]) if own_boxes else None,
        nms_top_k=270,
        background_label=1,
        normalized=0,
    )
    backend.check(example)
    backend.check(padded(example, 90))


@pytest.mark.parametrize("threshold", [0.0, 0.5])
def test_proposals(backend, threshold):
    example = generate_proposals(np.random.default_rng(2), 2, 3, 30, 40, coarse=True)
    limits = {"pre_nms_top_n": 500, "post_nms_top_n": 300, "min_size": 3.0}
    backend.check(example.but(nms_threshold=threshold, nms_eta=1.0, **limits), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("keep_top_k", "coarse", "settings"),
    [
        (40, False, {}),
        (100, True, {"use_gaussian": 1}),
        (100, False, {"score_threshold": 0.98}),
        (40, False, {"score_threshold": -1.0, "post_threshold": -1.0, "nms_top_k": 300}),
    ],
)
def test_matrix_nms_with_far_more_candidates_than_detections(backend, keep_top_k, coarse, settings):
    rng = np.random.default_rng(3)
    scores = some_scores(rng, 2, 2, 1100, coarse=coarse) * np.float32([[[1]], [[0.5]]])
    inputs = {"boxes": spread_boxes(rng, 2, 1100, extent=100), "scores": scores}
    backend.check(
        call("MatrixNms", ["detections", "counts", "index"], keep_top_k=keep_top_k, **inputs, **settings)
    )
