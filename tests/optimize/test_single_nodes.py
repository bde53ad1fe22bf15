"""LRN, MaxRoiPool, RoiAlign and NonMaxSuppression, against ONNX Runtime's own kernels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.calls import Backend
from support.patterns import FIRST_BOXES
from support.rewriting import (
    assert_equivalent,
    assert_left_alone,
    changed,
    op_types,
    optimized,
    parse,
    random_boxes,
)

SEEDS = st.integers(0, 2**32 - 1)


def awkward_boxes(random, count):
    """Inverted, empty, on cell edges and beyond the map, as well as plain."""
    boxes = random.uniform(-12, 36, (count, 4))
    boxes[::3] = np.round(boxes[::3])
    boxes[::5, 2] = boxes[::5, 0]
    return boxes.astype(np.float32)


@pytest.mark.parametrize(("opset", "ir_version"), [(7, 3), (13, 7), (21, 10)])
@pytest.mark.parametrize("attributes", ["size=5", "size=1", "size=9, alpha=2.0, beta=0.4, bias=3.0"])
def test_lrn(attributes, opset, ir_version):
    model = parse(
        f"(float[2,7,5,3] x) => (float[2,7,5,3] y) {{ y = LRN<{attributes}>(x) }}", opset, ir_version
    )
    result = optimized(model)
    assert op_types(result) == {"CrossMapNorm": 1}
    assert_equivalent(model, result)


@pytest.mark.parametrize(("size", "y"), [(2, [1 / 6, 1 / 7, 3 / 10]), (3, [1 / 6, 2 / 15, 3 / 14])])
def test_lrn_keeps_onnxs_window_and_its_division_by_size(size, y):
    node = f"LRN<size={size}, alpha={size}.0, beta=1.0, bias=1.0>"
    result = optimized(parse(f"(float[1,3] x) => (float[1,3] y) {{ y = {node}(x) }}"))
    [got] = Backend().session(result).run(None, {"x": np.float32([[1, 2, 3]])})
    np.testing.assert_allclose(got, [y], rtol=1e-6)


def test_lrn_in_float16():
    model = parse("(float16[1,7,5,3] x) => (float16[1,7,5,3] y) { y = LRN<size=3, alpha=1.0>(x) }")
    result = optimized(model)
    assert op_types(result) == {"CrossMapNorm": 1}
    assert_equivalent(model, result, tolerance=1e-3)


@given(SEEDS, st.integers(1, 5), st.integers(1, 5), st.sampled_from([1.0, 0.5, 0.3]), st.integers(0, 12))
def test_max_roi_pool(seed, height, width, scale, count):
    node = f"MaxRoiPool<pooled_shape=[{height},{width}], spatial_scale={scale}>"
    model = parse(f"(float[2,3,9,11] x, float[R,5] rois) => (float[R,3,?,?] y) {{ y = {node}(x, rois) }}", 9)
    random = np.random.default_rng(seed)
    rois = np.column_stack([random.integers(2, size=count), awkward_boxes(random, count)]).astype(np.float32)
    result = optimized(model)
    assert op_types(result) == {"RoiPool": 1}
    feeds = {"x": random.standard_normal((2, 3, 9, 11), np.float32), "rois": rois}
    assert_equivalent(model, result, feeds, tolerance=0)


ROI_ALIGN = """(float[2,3,9,11] x, float[R,4] boxes, int64[R] images) => (float[R,3,?,?] y) {
    y = RoiAlign<output_width=3>(x, boxes, images)
}"""


@pytest.mark.parametrize(
    ("opset", "mode"), [(10, ""), (13, ""), (16, ""), (16, "half_pixel"), (21, "output_half_pixel")]
)
@settings(max_examples=12)
@given(SEEDS, st.integers(1, 4), st.integers(0, 3), st.sampled_from([1.0, 0.5, 0.3]), st.integers(0, 12))
def test_roi_align(opset, mode, seed, height, ratio, scale, count):
    attributes = f"output_height={height}, sampling_ratio={ratio}, spatial_scale={scale}, "
    attributes += f'coordinate_transformation_mode="{mode}", ' if mode else ""
    model = parse(changed(ROI_ALIGN, "<", "<" + attributes), opset, ir_version=10)
    random = np.random.default_rng(seed)
    feeds = {"x": random.standard_normal((2, 3, 9, 11), np.float32), "boxes": awkward_boxes(random, count)}
    if ratio == 0 and opset >= 16:  # ONNX Runtime fails on an inverted box there.
        feeds["boxes"] = np.sort(feeds["boxes"].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    result = optimized(model)
    assert "RoiAlign" not in op_types(result)
    assert_equivalent(model, result, feeds | {"images": random.integers(2, size=count)})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<", '<mode="max", '),
        ("float", "double"),
        ("<", "<sampling_ratio=5000, "),
        ("<", "<spatial_scale=0.0, "),
    ],
)
def test_roi_align_that_our_operator_does_not_offer(old, new):
    assert_left_alone(parse(changed(ROI_ALIGN, old, new)))


def nms_model(operands="limit, iou, least", center=0, opset=11):
    inputs = "float[N,M,4] boxes, float[N,C,M] scores, int64[1] limit, float iou, float[1] least"
    node = f"NonMaxSuppression<center_point_box={center}>(boxes, scores{', ' * bool(operands)}{operands})"
    return parse(f"({inputs}) => (int64[K,3] y) {{ y = {node} }}", opset)


@pytest.mark.parametrize("center", [0, 1])
@pytest.mark.parametrize(
    ("operands", "opset"),
    [("limit", 10), ("limit, iou", 11), ("limit, , least", 11), ("limit, iou, least", 18)],
)
def test_nms(operands, opset, center):
    model = nms_model(operands, center, opset)
    result = optimized(model)
    assert op_types(result) == {"GreedyNms": 1}
    random = np.random.default_rng(0)
    cases = [
        {
            "boxes": awkward_boxes(random, 2 * count).round().reshape(2, count, 4),
            "scores": random.integers(5, size=(2, 3, count)).astype(np.float32) / 4,
            "limit": np.array([limit]),
            "iou": np.array(iou, np.float32),
            "least": np.array([0.25], np.float32),
        }
        for count in (0, 1, 70)
        for limit in (-1, 0, 4, 2**63 - 1)
        for iou in (0, 0.25, 1)
    ]
    assert_equivalent(model, result, *cases)


def test_nms_without_a_limit_selects_nothing_and_stays():
    assert_left_alone(nms_model(""))


def limit_in_nms(model):
    feeds = {
        "boxes": random_boxes(random := np.random.default_rng(0), 100).reshape(2, 50, 4),
        "scores": random.random((2, 2, 50), np.float32),
        "rows": random.random((50, 6), np.float32),
    }
    result = optimized(model)
    assert_equivalent(model, result, feeds)
    [name] = [node.input[2] for node in result.graph.node if node.op_type == "GreedyNms"]
    return [each.raw_data[0] for each in result.graph.initializer if each.name == name and each.raw_data]


def test_nms_stops_at_the_last_row_that_is_read():
    assert limit_in_nms(parse(FIRST_BOXES)) == [5]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("zero, k, zero)", "back, k, zero)"),
        ("zero, k, zero)", "zero, back, zero)"),
        ("zero, k, zero)", "zero, k, one)"),
        ("zero, k, zero)", "k, zero, zero, back)"),
        ("{9223372036854775807}", "{3}"),
        ("(float[?,6] y)", "(float[?,6] y, int64[?] index)"),
        (
            "kept = Gather(rows, index)",
            "n = Size(index)  i = Mod(index, n)  kept = Gather(rows, i)",
        ),
    ],
)
def test_nms_keeps_its_limit_when_later_rows_matter(old, new):
    assert limit_in_nms(parse(changed(FIRST_BOXES, old, new))) == []
