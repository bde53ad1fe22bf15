"""The `cuda` target on Paddle's R-CNNs, held on the CPU to the models that branch on their counts."""

import numpy as np
import pytest

import ortops
from support.calls import Backend, assert_same
from support.rewriting import changed, exposing, op_types, parse, random_boxes
from support.shared_data import SHARED, needs_shared

WAITING = ["If", "Loop", "NonZero", "GenerateProposals", "MultiClassNms"]

# The best proposals of two levels, a head, suppression, and Paddle's row for an image without detections.
RCNN = """(float[1,1,3,4] fine, float[1,1,2,2] coarse, float[1,4,3,4] fine_deltas,
    float[1,4,2,2] coarse_deltas, float[12,4] fine_anchors, float[4,4] coarse_anchors, float[1,2] size,
    float[1,2,16,16] features) => (float[?,6] results, int32[1] count)
<int64[1] front = {0}, int64[1] back = {1}, int64[1] flat = {-1}, int64[1] k = {6}, int64[1] many = {6},
 int32[1] none = {0}, int64[1] six = {6}, int64[2] pairs = {0, 2},
 float[6] scales = {1, 1, 2, 3, 2, 3}, float[1,6] dummy = {0, 0, 0, 0, 1, 1}, int32[1] one = {1}> {
    a, a_scores, a_count = ai.ortops.GenerateProposals<post_nms_top_n=5, nms_threshold=0.6>(
        fine, fine_deltas, size, fine_anchors)
    b, b_scores, b_count = ai.ortops.GenerateProposals<post_nms_top_n=5>(
        coarse, coarse_deltas, size, coarse_anchors)
    all = Concat<axis=0>(a, b)  column = Concat<axis=0>(a_scores, b_scores)  scores = Reshape(column, flat)
    total = Shape(scores)  too_many = Greater(total, many)
    rois = If(too_many) <
        then_branch = best () => (float[?,4] top) {
            values, order = TopK(scores, k)  top = Gather(all, order)
        },
        else_branch = every () => (float[?,4] same) { same = Identity(all) }>
    sizes = Shape(rois)  length = Slice(sizes, front, back)  rois_num = Cast<to=6>(length)
    pooled = ai.ortops.MultiLevelRoiAlign<spatial_scales=[0.125]>(rois, rois_num, features)
    classes = Reshape(pooled, pairs)  shared = Unsqueeze(rois, back)  boxes = Concat<axis=1>(shared, shared)
    found, number, index = ai.ortops.MultiClassNms<keep_top_k=7, score_threshold=-0.1>(
        boxes, classes, rois_num)
    is_empty = Equal(number, none)
    rows, count = If(is_empty) <
        then_branch = nothing () => (float[1,6] r, int32[1] n) { r = Identity(dummy)  n = Identity(one) },
        else_branch = some () => (float[?,6] s, int32[1] c) {
            end = Cast<to=7>(number)  s = Slice(found, front, end, front)  c = Identity(number)
        }>
    wide = Cast<to=7>(count)  shape = Concat<axis=0>(wide, six)  factors = Expand(scales, shape)
    results = Div(rows, factors)
}"""


def scene(seed, side, shift):
    """A small `side` leaves few proposals or none, and a low `shift` no detections."""
    random = np.random.default_rng(seed)
    feeds = {"size": np.full((1, 2), side), "features": random.normal(shift, 1, (1, 2, 16, 16))}
    for name, grid in (("fine", (3, 4)), ("coarse", (2, 2))):
        feeds[name] = random.integers(-3, 3, (1, 1, *grid))  # with ties, and below the padding's zeros
        feeds[f"{name}_deltas"] = random.normal(0, 0.1, (1, 4, *grid))
        feeds[f"{name}_anchors"] = random_boxes(random, grid[0] * grid[1])
    return {name: array.astype(np.float32) for name, array in feeds.items()}


FEEDS = [scene(seed, side, shift) for seed in range(6) for side in (0, 20, 35, 45, 128) for shift in (0, -9)]


def rcnn(text=RCNN):
    model = parse(text)
    model.opset_import.add(domain="ai.ortops", version=1)
    return model


def assert_equivalent(model, result, *feeds, tolerance=1e-5):
    sessions = [Backend().session(each) for each in (result, model)]
    for each in feeds:
        assert_same(*(session.run(None, each) for session in sessions), tolerance, tolerance)


def waiting(model):
    return {kind for kind in WAITING if op_types(model)[kind]}


def test_the_scenes_take_every_branch():
    session = Backend().session(exposing(exposing(rcnn(), "total"), "number"))
    totals, numbers = np.array([session.run(["total", "number"], each) for each in FEEDS])[..., 0].T
    assert {0, 6, 7} <= set(np.minimum(totals, 7)) and {0, 7} < set(numbers)


def test_an_rcnn_needs_no_branch():
    model = rcnn()
    result = ortops.optimize(model, "cuda")
    assert not waiting(result) and not op_types(result)["Compress"]
    assert_equivalent(model, result, *FEEDS, tolerance=0)
    assert_equivalent(model, ortops.optimize(result, "standard"), *FEEDS[:8])


@pytest.mark.parametrize("name", ["a_count", "b_scores", "total", "rois", "rois_num", "number", "index"])
def test_whatever_reads_a_padded_value_sees_the_real_rows(name):
    model = exposing(rcnn(), name)
    result = ortops.optimize(model, "cuda")
    assert not waiting(result)
    assert_equivalent(model, result, *FEEDS, tolerance=0)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("nms_threshold=0.6", "nms_threshold=0.0"),
        ("<post_nms_top_n=5>", "<post_nms_top_n=0>"),
        ("<post_nms_top_n=5>", ""),
        ("many = {6}", "many = {7}"),
        ("TopK(scores, k)", "TopK<largest=0>(scores, k)"),
        ("same = Identity(all)", "same = Identity(a)"),
        ("total = Shape(scores)", "total = Shape<end=1>(a)"),
        ("none = {0}", "none = {7}"),
        ("n = Identity(one)", "n = Add(one, one)"),
        ("c = Identity(number)", "c = Identity(one)"),
        ("Slice(found, front, end", "Slice(found, front, back"),
    ],
)
def test_other_branches_and_limits_keep_their_results(old, new):
    model = rcnn(changed(RCNN, old, new))
    assert_equivalent(model, ortops.optimize(model, "cuda"), *FEEDS, tolerance=0)


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize(("form", "images"), [("json", 1), ("pdmodel", 1), ("json", 2)])
def test_paddles_faster_rcnn(form, images):
    folder = SHARED / "detectors" / f"faster_rcnn_fpn_{form}"
    with np.load(folder / "io.npz") as arrays:
        feeds = {key.removeprefix("in:"): arrays[key][:images] for key in arrays if key.startswith("in:")}
    shapes = {name: array.shape for name, array in feeds.items()}
    model, result = (
        ortops.exporters.paddle.export(folder, target=each, input_shapes=shapes) for each in ("any", "cuda")
    )
    assert waiting(result) <= (set() if images == 1 else {"If"})
    # An image of 6 pixels has fewer proposals than the limit, and one of 0 has none.
    sizes = [{"im_shape": np.full_like(feeds["im_shape"], side)} for side in (0, 6)]
    changes = ({}, {"image": 0 * feeds["image"]}, *sizes)
    assert_equivalent(model, result, *(feeds | each for each in changes), tolerance=1e-3)
