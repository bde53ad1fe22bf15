"""The `cuda` target's fixed numbers of rows, held on the CPU to the models that filter."""

import io

import numpy as np
import onnx
import pytest

import ortops
from support.calls import Backend, assert_same
from support.rewriting import assert_equivalent, changed, op_types, optimized, parse, random_boxes
from support.shared_data import SHARED, needs_shared

WAITING = [
    "If",
    "Loop",
    "NonZero",
    "GatherND",
    "NonMaxSuppression",
    "GreedyNms",
    "MultiClassNms",
    "MatrixNms",
]

# A threshold, the best few, a second filter, and torchvision's batched_nms with its test for no boxes.
SELECTION = """(float[N,4] boxes, float[N] scores, int64[N] labels)
    => (float[?,4] kept_boxes, float[?] kept_scores, int64[?] kept_labels)
<float least = {0.5}, float wide = {10}, float unit = {1}, float[1] overlap = {0.3}, int64 none = {0},
 int64 first = {0}, int64 third = {2}, int64[1] front = {0}, int64[1] back = {1}, int64[1] k = {12},
 int64[1] most = {5}, int64[1] all = {9223372036854775807}, int64[2] fronts = {0, 1}> {
    passes = Greater(scores, least)  found = NonZero(passes)  places = Squeeze(found, front)
    high = Gather(scores, places)  count = Shape(high)  wanted = Min(count, k)
    best, order = TopK(high, wanted)  chosen = Gather(places, order)
    best_boxes = Gather(boxes, chosen)  best_labels = Gather(labels, chosen)
    left = Gather<axis=1>(best_boxes, first)  right = Gather<axis=1>(best_boxes, third)
    width = Sub(right, left)  is_wide = Greater(width, wide)
    found_wide = NonZero(is_wide)  rows = Squeeze(found_wide, front)
    b = Gather(best_boxes, rows)  s = Gather(best, rows)  l = Gather(best_labels, rows)
    sizes = Shape(b)  elements = ReduceProd<keepdims=0>(sizes)  is_empty = Equal(elements, none)
    survivors = If(is_empty) <
        then_branch = nothing () => (int64[0] no_rows) { no_rows = Constant<value = int64[0] {}>() },
        else_branch = suppress () => (int64[?] some_rows) {
            extent = ReduceMax<keepdims=0>(b)  step = Add(extent, unit)  classes = Cast<to=1>(l)
            shift = Mul(classes, step)  column = Unsqueeze(shift, back)  apart = Add(b, column)
            batch = Unsqueeze(apart, front)  lists = Unsqueeze(s, fronts)
            selected = NonMaxSuppression(batch, lists, all, overlap)
            some_rows = Gather<axis=1>(selected, third)
        }>
    kept = Slice(survivors, front, most, front)
    kept_boxes = Gather(b, kept)  kept_scores = Gather(s, kept)  kept_labels = Gather(l, kept)
}"""

FILTERED = """(float[N,4] boxes, float[N] scores, int64[N] labels) => (int64[?,3] selected)
<float[1] overlap = {0.3}, int64 none = {0}, int64[1] front = {0}, int64[1] most = {7},
 int64[2] fronts = {0, 1}> {
    passes = Greater(labels, none)  found = NonZero(passes)  places = Squeeze(found, front)
    b = Gather(boxes, places)  s = Gather(scores, places)
    batch = Unsqueeze(b, front)  lists = Unsqueeze(s, fronts)
    selected = NonMaxSuppression(batch, lists, most, overlap)
}"""


def candidates(seed, count, highest=1.0):
    random = np.random.default_rng(seed)
    scores = (random.integers(0, 20, count) / 19 * highest).astype(np.float32)  # with ties
    return {"boxes": random_boxes(random, count), "scores": scores, "labels": random.integers(0, 3, count)}


FEEDS = [candidates(seed, count) for seed in range(8) for count in (0, 1, 3, 15, 60)] + [
    candidates(0, 9, 0.4)
]


def waiting(model):
    return {kind for kind in WAITING if op_types(model)[kind]}


def test_a_selection_needs_no_branch_and_no_search():
    model = parse(SELECTION)
    result = optimized(model, "cuda")
    assert not waiting(result) and not op_types(result)["Compress"]
    assert_equivalent(model, result, *FEEDS, tolerance=0)
    assert_equivalent(model, ortops.optimize(result, "standard"), *FEEDS[3:5], FEEDS[-1], tolerance=0)


@pytest.mark.parametrize(
    "name", ["places", "count", "order", "chosen", "width", "rows", "sizes", "elements", "survivors", "kept"]
)
def test_whatever_reads_a_padded_value_sees_the_real_rows(name):
    model = parse(SELECTION)
    model.graph.output.add(name=name)
    result = ortops.optimize(model, "cuda")
    assert op_types(result)["PaddedGreedyNms"]
    assert_equivalent(model, result, *FEEDS, tolerance=0)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("width = Sub(right, left)", "mean = ReduceMean(right)  width = Sub(mean, left)"),
        ("width = Sub(right, left)", "shares = Softmax(right)  width = Div(wide, shares)"),
        ("width = Sub(right, left)", "width = CumSum(right, first)"),
        ("TopK(high, wanted)", "TopK<largest=0>(high, wanted)"),
        ("wanted = Min(count, k)", "wanted = Div(count, most)"),
        ("Equal(elements, none)", "Equal(elements, third)"),
        ("Slice(survivors, front, most", "Slice(survivors, back, most"),
        ("chosen = Gather(places, order)", "last = Neg(order)  chosen = Gather(places, last)"),
        ("kept_scores = Gather(s, kept)", "last = Neg(kept)  kept_scores = Gather(best, last)"),
        ("kept_scores = Gather(s, kept)", "kept_scores = Gather(best, kept)"),
        ("Gather<axis=1>(selected, third)", "Gather<axis=1>(selected, first)"),
    ],
)
def test_nodes_that_mix_rows_never_see_padding(old, new):
    model = parse(changed(SELECTION, old, new))
    feeds = [each for each in FEEDS if (each["scores"] > 0.5).sum() > 5]
    assert_equivalent(model, ortops.optimize(model, "cuda"), *feeds, tolerance=0)


def test_indices_count_only_the_rows_that_passed_a_filter():
    model = parse(FILTERED)
    result = optimized(model, "cuda")
    assert not waiting(result)
    assert_equivalent(model, result, *FEEDS, tolerance=0)


def test_real_scores_that_are_not_finite_stay_candidates():
    model, feeds = parse(FILTERED), candidates(1, 6)
    feeds["labels"][:], feeds["scores"][:4] = [1, 1, 0, 1, 1, 1], [-np.inf, np.nan, 0.5, 0.25]
    expected, got = (
        Backend().session(ortops.optimize(model, each)).run(None, feeds) for each in ("any", "cuda")
    )
    assert {0, 1} <= set(expected[0][:, 2])
    assert_same(got, expected)


def test_several_images_and_classes():
    model = parse("""(float[2,N,4] boxes, float[2,3,N] scores) => (int64[?,3] selected, float[?] kept)
    <int64[1] most = {4}, float[1] overlap = {0.3}, float[1] least = {0.7}> {
        selected = NonMaxSuppression(boxes, scores, most, overlap, least)  kept = GatherND(scores, selected)
    }""")
    result, random = optimized(model, "cuda"), np.random.default_rng(0)
    assert not waiting(result)
    for count in (0, 2, 30):
        boxes = random_boxes(random, 2 * count).reshape(2, count, 4)
        assert_equivalent(model, result, {"boxes": boxes, "scores": random.random((2, 3, count), np.float32)})


def test_suppression_without_a_limit_stays():
    result = ortops.optimize(parse(changed(FILTERED, "most = {7}", "most = {9223372036854775807}")), "cuda")
    assert waiting(result) == {"NonZero", "GreedyNms"}


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("images", [1, 2])
@pytest.mark.parametrize("name", ["ppyolo", "ppyoloe"])
def test_paddles_detectors_of_one_stage(name, images):
    folder = SHARED / "detectors" / f"{name}_json"
    with np.load(folder / "io.npz") as arrays:
        feeds = {key.removeprefix("in:"): arrays[key][:images] for key in arrays if key.startswith("in:")}
    shapes = {name: array.shape for name, array in feeds.items()}
    model, result = (
        ortops.exporters.paddle.export(folder, target=each, input_shapes=shapes) for each in ("any", "cuda")
    )
    assert not waiting(result)
    for each in (feeds, feeds | {"image": 0 * feeds["image"]}):
        assert_same(*(Backend().session(side).run(None, each) for side in (result, model)), 1e-3, 1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("exporter", ["opset 12", "opset 17", "ours"])
@pytest.mark.parametrize("name", ["RetinaNet", "FCOS", "FasterRCNN", "MaskRCNN"])
def test_torchvisions_detectors(name, exporter):
    torch = pytest.importorskip("torch")
    from support.torch_models import blank, picture, tiny_detector

    image = picture(128, 160)
    detector = tiny_detector(name, image)
    if exporter == "ours":
        model = ortops.exporters.torch.export(detector, [image], verify=False)
    else:
        torch.onnx.export(
            detector, ([image],), file := io.BytesIO(), dynamo=False, opset_version=int(exporter[-2:])
        )
        model = onnx.load_from_string(file.getvalue())
    result = optimized(model, "cuda")
    assert not waiting(result) and not op_types(result)["Compress"]
    sessions = [Backend().session(each) for each in (result, model)]
    for pixels, finds in ((image, True), (picture(128, 160, 1), True), (blank(detector, 128, 160), False)):
        got, expected = (each.run(None, {model.graph.input[0].name: pixels.numpy()}) for each in sessions)
        assert bool(len(expected[0])) == finds
        assert_same(got, expected, 1e-4, 1e-4)
