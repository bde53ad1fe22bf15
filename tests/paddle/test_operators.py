"""Single operators at their edges: ties, rounding, empty results and values known by hand."""

import numpy as np
import pytest

from ortops import OrtopsError, ops
from ortops.exporters.paddle import export
from support.paddle_files import write_pdmodel
from support.paddle_models import assert_same, op_types, run, session

pytest.importorskip("paddle.inference")
import paddle

from support.paddle_programs import PROGRAMS
from support.paddle_programs.common import MAP, X, boxes, normal, weights
from support.paddle_saving import run_eagerly, save


def test_a_scale_in_double_precision_gives_paddles_size(tmp_path):
    def shrink(x):
        return [
            paddle.nn.functional.interpolate(x, scale_factor=0.7, mode=mode)
            for mode in ("nearest", "bilinear")
        ]

    model = export(save(shrink, [MAP], (0, 2, 3), tmp_path))
    inputs = [normal(1, 4, 90, 10)]  # 90 * 0.7 is below 63 in float64, but not in float32
    assert_same(run(model, inputs), run_eagerly(shrink, inputs), tolerance=1e-4)


def test_a_squeeze_of_all_axes_needs_fixed_sizes(tmp_path):
    inputs = [normal(1, 3, 1, 1)]
    folder = save(lambda x: x.squeeze() * 2, inputs, (0,), tmp_path)
    with pytest.raises(OrtopsError, match=r"squeeze\(\) without axes"):
        export(folder)
    assert_same(run(export(folder, input_shapes={"x0": [1, 3, 1, 1]}), inputs), [inputs[0].ravel() * 2])


def test_a_transpose_that_names_only_the_first_axes(tmp_path):
    inputs = [normal(2, 3, 4, 5)]
    model = export(save(lambda x: paddle._C_ops.transpose(x, [0, 2, 1]), inputs, (0,), tmp_path))
    assert_same(run(model, inputs), [inputs[0].swapaxes(1, 2)])


@pytest.mark.parametrize("per_class_boxes", [False, True])
@pytest.mark.parametrize(
    "settings",
    [(0.1, -1, -1, 0.5, True, 1.0, -1), (0.3, 6, 9, 0.7, False, 0.9, 0), (9.0, 10, 10, 0.5, True, 1.0, -1)],
)
def test_multiclass_nms(settings, per_class_boxes, tmp_path):
    def suppress(corners, scores, counts=None):
        detections, index, numbers = paddle._C_ops.multiclass_nms3(corners, scores, counts, *settings)
        return detections, index, numbers

    if per_class_boxes:
        inputs = [boxes(90).reshape(30, 3, 4), normal(30, 3), np.int32([12, 18])]
    else:
        inputs = [boxes(60).reshape(2, 30, 4), normal(2, 3, 30)]
    model = export(save(suppress, inputs, (0,), tmp_path))
    assert_same(run(model, inputs), run_eagerly(suppress, inputs))


def test_equal_boxes_keep_the_first(tmp_path):
    """Field case 10."""

    def suppress(corners, scores):
        return paddle._C_ops.multiclass_nms3(corners, scores, None, 0.1, -1, -1, 0.5, True, 1.0, -1)

    inputs = [np.float32([[[0, 0, 10, 10]] * 3]), np.full((1, 1, 3), 0.9, np.float32)]
    _, index, counts = run(export(save(suppress, inputs, (0,), tmp_path)), inputs)
    assert (index.tolist(), counts.tolist()) == ([[0]], [1])


@pytest.mark.parametrize(("nms_top_k", "keep_top_k"), [(1, -1), (-1, 1), (2, -1), (-1, 2)])
def test_ties_at_a_cut_of_matrix_nms_go_to_the_lowest_index(nms_top_k, keep_top_k, tmp_path):
    """Field case 10. In the second image the boxes lie apart, so that their scores stay equal."""

    def suppress(corners, scores):
        options = {"background_label": -1, "return_index": True}
        return paddle.vision.ops.matrix_nms(corners, scores, 0.1, 0.1, nms_top_k, keep_top_k, **options)

    copies = np.float32([[0, 0, 10, 10]] * 3)
    inputs = [np.stack([copies, copies + np.float32([[40], [0], [20]])]), np.full((2, 1, 3), 0.9, np.float32)]
    _, counts, index = run(export(save(suppress, inputs, (0,), tmp_path)), inputs)
    kept = max(nms_top_k, keep_top_k)
    assert (index.ravel().tolist(), counts.tolist()) == ([0, 3, 4][: 1 + kept], [1, kept])


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 2)])
def test_ties_at_a_cut_of_proposals_go_to_the_lowest_index(before, after, tmp_path):
    """Field case 10. Proposals have no index, so the three boxes are moved apart."""

    def propose(scores, deltas, sizes, anchors):
        return paddle.vision.ops.generate_proposals(
            scores,
            deltas,
            sizes,
            anchors,
            paddle.ones_like(anchors),
            before,
            after,
            0.5,
            return_rois_num=True,
        )

    anchors = np.float32([0, 0, 10, 10]) + np.float32([[40], [0], [20]])
    scores, deltas = np.full((1, 3, 1, 1), 0.9, np.float32), np.zeros((1, 12, 1, 1), np.float32)
    inputs = [scores, deltas, np.float32([[60, 60]]), anchors[None, None]]
    rois, _, _ = run(export(save(propose, inputs, (), tmp_path)), inputs)
    assert rois.tolist() == anchors[:2].tolist()


@pytest.mark.parametrize("prefer_standard", [False, True])
def test_lrn_does_not_divide_alpha(prefer_standard, tmp_path):
    """Field case 20. Paddle has no function for this operator any more."""
    identity = {"w_10": np.eye(3, dtype=np.float32), "w_2": np.zeros(3, np.float32)}
    steps = [*[("unsqueeze2", {"axes": 2})] * 2, ("lrn", {"n": 3, "k": 1.0, "alpha": 3.0, "beta": 1.0})]
    model = export(write_pdmodel(tmp_path, steps, weights=identity), prefer_standard=prefer_standard)
    (y,) = session(model).run(None, {"x": np.float32([[1, 2, 3]])})
    np.testing.assert_allclose(y.flat[1], 2 / 43, rtol=1e-5)


def test_local_response_norm_divides_alpha(tmp_path):
    """Field case 20."""
    norm = paddle.nn.LocalResponseNorm(3, alpha=3.0, beta=1.0, k=1.0)
    inputs = [np.float32([1, 2, 3]).reshape(1, 3, 1, 1)]
    (y,) = run(export(save(norm, inputs, (0,), tmp_path)), inputs)
    np.testing.assert_allclose(y.flat[1], 2 / 15, rtol=1e-5)


def test_a_detector_finds_nothing_in_a_blank_image_between_two_others(tmp_path):
    """Field case 35. A box and three scores for each cell of 8×8 pixels, which are 0.5 if it is blank."""

    def detect(pictures):
        cells = paddle.nn.functional.conv2d(pictures, weights(7, 3, 8, 8) / 4, stride=8).flatten(2).sigmoid()
        corner, size, scores = cells.split([2, 2, 3], 1)
        corners = paddle.concat([corner, corner + size / 4], 1).transpose([0, 2, 1]) * 64
        return paddle._C_ops.multiclass_nms3(corners, scores, None, 0.55, -1, -1, 0.5, True, 1.0, -1)

    pictures = normal(3, 3, 32, 32) * np.float32([1, 0, 1]).reshape(3, 1, 1, 1)
    got = run(export(save(detect, [pictures[1:2]], (0,), tmp_path)), [pictures])
    assert [count > 0 for count in got[2]] == [True, False, True]
    assert_same(got, run_eagerly(detect, [pictures]))


def test_matrix_nms_decays_where_plain_nms_would_drop(tmp_path):
    """Field case 34."""

    def suppress(corners, scores):
        return paddle.vision.ops.matrix_nms(corners, scores, 0.1, 0.1, -1, -1, background_label=-1)[:2]

    inputs = [np.float32([[[0, 0, 10, 10], [0, 0, 10, 8]]]), np.float32([[[0.9, 0.8]]])]
    model = export(save(suppress, inputs, (0,), tmp_path))
    detections, _ = run(model, inputs)
    assert op_types(model, ops.DOMAIN) == ["MatrixNms"]
    np.testing.assert_allclose(detections[:, 1], [0.9, 0.16], rtol=1e-6)


def test_no_proposals_is_no_rows(tmp_path):
    """Field case 3."""

    def propose(scores, deltas, sizes, anchors):
        ones = paddle.ones_like(anchors)
        return paddle.vision.ops.generate_proposals(
            scores, deltas, sizes, anchors, ones, min_size=999.0, return_rois_num=True
        )

    inputs = PROGRAMS["proposals"][1]
    rois, _, counts = run(export(save(propose, inputs, (0,), tmp_path)), inputs)
    assert (rois.shape, counts.tolist()) == ((0, 4), [0, 0])


@pytest.mark.parametrize("prefer_standard", [False, True])
def test_roi_align_on_a_known_map(prefer_standard, tmp_path):
    """Field case 12."""

    def pool(x, rois, counts):
        return [paddle.vision.ops.roi_align(x, rois, counts, 4, 1.0, 1, aligned) for aligned in (True, False)]

    x = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    inputs = [x, np.float32([[0, 0, 4, 4], [2, 2, 2, 2]]), np.int32([2])]
    model = export(save(pool, inputs, (0,), tmp_path), prefer_standard=prefer_standard)
    aligned, unaligned = run(model, inputs)
    np.testing.assert_array_equal(aligned, [x[0], np.full_like(x[0], 7.5)])
    assert unaligned[0, 0, 0, 0] == 2.5


@pytest.mark.parametrize("prefer_standard", [False, True])
@pytest.mark.parametrize("round_type", [0, 1])
@pytest.mark.parametrize("axis", [-1, 1])
def test_quantization_keeps_its_rounding(axis, round_type, prefer_standard, tmp_path):
    """Field case 25, and a value beyond the scale."""

    def quantize(x, scale):
        zero = paddle.zeros_like(scale)
        attributes = (axis, 8, -128, 127, round_type, True, False)
        return paddle._C_ops.quantize_linear(x, scale, zero, zero[:1], zero[:1], *attributes)[0]

    x = np.float32([[127, 0.5, 1.5, 2.5, -2.5, 0.75, -300]] * 2)
    inputs = [x, np.full(1 if axis < 0 else 7, 127, np.float32)]
    model = export(save(quantize, inputs, (), tmp_path), prefer_standard=prefer_standard)
    expected = [[127, 0, 2, 2, -2, 1, -128], [127, 1, 2, 3, -3, 1, -127]][round_type]
    assert run(model, inputs)[0].tolist() == [expected] * 2
    assert op_types(model, ops.DOMAIN) == ["AbsMaxQuantize"] * (not prefer_standard)


@pytest.mark.parametrize("prefer_standard", [False, True])
def test_gumbel_softmax_draws_by_probability(prefer_standard, tmp_path):
    def draw(x):
        return [paddle.nn.functional.gumbel_softmax(x, 0.5, hard, axis=0) for hard in (True, False, False)]

    probabilities = np.float32([0.1, 0.2, 0.7])
    inputs = [np.tile(np.log(probabilities)[:, None], (1, 20000))]
    model = export(save(draw, inputs, (1,), tmp_path), prefer_standard=prefer_standard)
    hard, soft, other = run(model, inputs)
    assert set(np.unique(hard)) == {0, 1}
    np.testing.assert_allclose(hard.mean(1), probabilities, atol=0.025)  # over 7 standard deviations
    np.testing.assert_allclose(soft.sum(0), 1, atol=1e-5)
    assert not np.array_equal(soft, other)
    assert ("GumbelSoftmax" in op_types(model)) != prefer_standard


@pytest.mark.parametrize("prefer_standard", [False, True])
def test_crop(prefer_standard, tmp_path):
    def crop(x, size):
        return paddle.crop(x, [-1, 2, 3], [1, 1, 2]), paddle.crop(x, size, size - 1)

    x, size = X, np.int32([1, 2, 3])
    model = export(save(crop, [x, size], (), tmp_path), prefer_standard=prefer_standard)
    assert_same(run(model, [x, size]), [x[1:, 1:3, 2:], x[:1, 1:3, 2:5]])
    assert ("CropTensor" in op_types(model)) != prefer_standard


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 3, 5, 4), (1, 3, 9, 7), (1, 3, 4, 4)])
def test_bicubic_to_a_single_row_or_column(shape, tmp_path):
    def shrink(x):
        targets = {"size": [1, 6]}, {"size": paddle.shape(x)[2:].cast("int32") - 3}, {"scale_factor": 0.25}
        return [paddle.nn.functional.interpolate(x, mode="bicubic", **target) for target in targets]

    inputs = [np.random.default_rng(0).standard_normal(shape, dtype=np.float32)]
    model = export(save(shrink, inputs, (0, 2, 3), tmp_path))
    assert_same(run(model, inputs), run_eagerly(shrink, inputs))
