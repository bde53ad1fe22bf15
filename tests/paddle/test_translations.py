"""Each translation against Paddle: in both formats, with dynamic and fixed sizes, and on constants."""

import zipfile

import numpy as np
import pytest

from ortops import ops
from ortops.exporters.paddle import export
from support.paddle_models import assert_same, numbered, op_types, predictor, run, session

pytest.importorskip("paddle.inference")
import paddle

from support import paddle_programs as programs


def exported(name, form, folder, **options):
    if form == "json":
        return export(programs.save(*programs.PROGRAMS[name], folder), **options)
    with zipfile.ZipFile(programs.ARCHIVE) as archive:
        return export(archive.extract(f"{name}.pdmodel", folder), **options)


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_json_matches_paddle(name, tmp_path):
    function, inputs, _ = programs.PROGRAMS[name]
    assert_same(run(exported(name, "json", tmp_path), inputs), programs.run_eagerly(function, inputs))


def recorded(name):
    with zipfile.ZipFile(programs.ARCHIVE) as archive, np.load(archive.open(f"{name}.npz")) as arrays:
        return list(arrays.values())


@pytest.mark.parametrize("name", programs.LEGACY_PROGRAMS)
def test_pdmodel_matches_paddle(name, tmp_path):
    _, inputs, _ = programs.LEGACY_PROGRAMS[name]
    got = run(exported(name, "pdmodel", tmp_path), inputs)
    assert_same(got, recorded(name) if name in programs.RECORDED else predictor(tmp_path)(numbered(inputs)))


@pytest.mark.parametrize("name", [*programs.IMAGE_CASES, "yolo_box", "prior_box", "reshaping", "creation"])
def test_fixed_sizes_give_the_same(name, tmp_path):
    function, inputs, _ = programs.PROGRAMS[name]
    model = export(programs.save(function, inputs, (), tmp_path))
    assert_same(run(model, inputs), programs.run_eagerly(function, inputs))
    assert "Shape" not in op_types(model)


@pytest.mark.parametrize("name", programs.CASES)
def test_folded_constants_give_the_same(name, tmp_path):
    function, constants = programs.CASES[name]

    def of_constants(x):
        return x.abs(), function(*map(paddle.assign, constants))

    model = export(programs.save(of_constants, [programs.X], (), tmp_path))
    assert_same(run(model, [programs.X]), programs.run_eagerly(of_constants, [programs.X]))


@pytest.mark.parametrize("form", ["json", "pdmodel"])
@pytest.mark.parametrize("name", programs.CONTROL_FLOW)
def test_control_flow_takes_every_path(name, form, tmp_path):
    ours, theirs = session(exported(name, form, tmp_path)), predictor(tmp_path)
    for x, count in [(programs.X, 0), (-programs.X, 3), (programs.X[:2], 1), (np.abs(programs.X), 2)]:
        if (name, form, count) == ("pasting", "pdmodel", 0):
            continue  # Paddle 2.6 returns the scalar that stood in for the loop's result
        inputs = [x, np.int64([count])]
        # Paddle's PIR executor refuses an array of tensors that differ in length.
        expected = (
            programs.run_eagerly(programs.lists, inputs) if name == "lists" else theirs(numbered(inputs))
        )
        assert_same(ours.run(None, numbered(inputs)), expected)


@pytest.mark.parametrize("name", ["roi_pooling", "pyramid", "reductions"])
def test_prefer_standard_needs_no_library(name, tmp_path):
    function, inputs, _ = programs.PROGRAMS[name]
    model = exported(name, "json", tmp_path, prefer_standard=True)
    assert op_types(model, ops.DOMAIN) == []
    assert_same(run(model, inputs), programs.run_eagerly(function, inputs))


@pytest.mark.parametrize("form", ["json", "pdmodel"])
def test_a_pyramid_becomes_one_node(form, tmp_path):
    kinds = op_types(exported("pyramid", form, tmp_path))
    assert kinds.count("MultiLevelRoiAlign") == 2  # the program pools twice
    assert not {"NonZero", "Gather", "Concat"} & set(kinds)


@pytest.mark.parametrize("form", ["json", "pdmodel"])
def test_slow_uses_of_grid_sample_are_replaced(form, tmp_path):
    assert "GridSample" not in op_types(exported("pasted_masks", form, tmp_path))
    kinds = op_types(exported("deformable_attention", form, tmp_path))
    assert "DeformableAttention" in kinds
    assert not {"GridSample", "Transpose"} & set(kinds)


def test_lrn_as_a_standard_operator(tmp_path):
    model = exported("legacy_only", "pdmodel", tmp_path, prefer_standard=True)
    assert op_types(model, ops.DOMAIN) == []
    assert_same(run(model, [programs.SMALL_MAP]), recorded("legacy_only"))


def test_a_scale_in_double_precision_gives_paddles_size(tmp_path):
    def shrink(x):
        return [
            paddle.nn.functional.interpolate(x, scale_factor=0.7, mode=mode)
            for mode in ("nearest", "bilinear")
        ]

    model = export(programs.save(shrink, [programs.MAP], (0, 2, 3), tmp_path))
    inputs = [programs.normal(1, 4, 90, 10)]  # 90 * 0.7 is below 63 in float64, but not in float32
    assert_same(run(model, inputs), programs.run_eagerly(shrink, inputs), tolerance=1e-4)


@pytest.mark.parametrize("per_class_boxes", [False, True])
@pytest.mark.parametrize(
    "settings",
    [(0.1, -1, -1, 0.5, True, 1.0, -1), (0.3, 6, 9, 0.7, False, 0.9, 0), (9.0, 10, 10, 0.5, True, 1.0, -1)],
)
def test_multiclass_nms(settings, per_class_boxes, tmp_path):
    def suppress(boxes, scores, counts=None):
        detections, index, numbers = paddle._C_ops.multiclass_nms3(boxes, scores, counts, *settings)
        return detections, index, numbers

    if per_class_boxes:
        inputs = [programs.boxes(90).reshape(30, 3, 4), programs.normal(30, 3), np.int32([12, 18])]
    else:
        inputs = [programs.boxes(60).reshape(2, 30, 4), programs.normal(2, 3, 30)]
    model = export(programs.save(suppress, inputs, (0,), tmp_path))
    assert_same(run(model, inputs), programs.run_eagerly(suppress, inputs))


def test_equal_boxes_keep_the_first(tmp_path):
    def suppress(boxes, scores):
        return paddle._C_ops.multiclass_nms3(boxes, scores, None, 0.1, -1, -1, 0.5, True, 1.0, -1)

    inputs = [np.float32([[[0, 0, 10, 10]] * 3]), np.full((1, 1, 3), 0.9, np.float32)]
    _, index, counts = run(export(programs.save(suppress, inputs, (0,), tmp_path)), inputs)
    assert (index.tolist(), counts.tolist()) == ([[0]], [1])


def test_matrix_nms_decays_where_plain_nms_would_drop(tmp_path):
    def suppress(boxes, scores):
        return paddle.vision.ops.matrix_nms(boxes, scores, 0.1, 0.1, -1, -1, background_label=-1)[:2]

    inputs = [np.float32([[[0, 0, 10, 10], [0, 0, 10, 8]]]), np.float32([[[0.9, 0.8]]])]
    model = export(programs.save(suppress, inputs, (0,), tmp_path))
    detections, _ = run(model, inputs)
    assert op_types(model, ops.DOMAIN) == ["MatrixNms"]
    np.testing.assert_allclose(detections[:, 1], [0.9, 0.16], rtol=1e-6)


def test_no_proposals_is_no_rows(tmp_path):
    def propose(scores, deltas, sizes, anchors):
        ones = paddle.ones_like(anchors)
        return paddle.vision.ops.generate_proposals(
            scores, deltas, sizes, anchors, ones, min_size=999.0, return_rois_num=True
        )

    inputs = programs.PROGRAMS["proposals"][1]
    rois, _, counts = run(export(programs.save(propose, inputs, (0,), tmp_path)), inputs)
    assert (rois.shape, counts.tolist()) == ((0, 4), [0, 0])


@pytest.mark.parametrize("prefer_standard", [False, True])
def test_roi_align_on_a_known_map(prefer_standard, tmp_path):
    def pool(x, rois, counts):
        return [paddle.vision.ops.roi_align(x, rois, counts, 4, 1.0, 1, aligned) for aligned in (True, False)]

    x = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    inputs = [x, np.float32([[0, 0, 4, 4], [2, 2, 2, 2]]), np.int32([2])]
    model = export(programs.save(pool, inputs, (0,), tmp_path), prefer_standard=prefer_standard)
    aligned, unaligned = run(model, inputs)
    np.testing.assert_array_equal(aligned, [x[0], np.full_like(x[0], 7.5)])
    assert unaligned[0, 0, 0, 0] == 2.5


@pytest.mark.parametrize("prefer_standard", [False, True])
@pytest.mark.parametrize("round_type", [0, 1])
@pytest.mark.parametrize("axis", [-1, 1])
def test_quantization_keeps_its_rounding(axis, round_type, prefer_standard, tmp_path):
    def quantize(x, scale):
        zero = paddle.zeros_like(scale)
        attributes = (axis, 8, -128, 127, round_type, True, False)
        return paddle._C_ops.quantize_linear(x, scale, zero, zero[:1], zero[:1], *attributes)[0]

    x = np.float32([[127, 0.5, 1.5, 2.5, -2.5, 0.75, -300]] * 2)
    inputs = [x, np.full(1 if axis < 0 else 7, 127, np.float32)]
    model = export(programs.save(quantize, inputs, (), tmp_path), prefer_standard=prefer_standard)
    expected = [[127, 0, 2, 2, -2, 1, -128], [127, 1, 2, 3, -3, 1, -127]][round_type]
    assert run(model, inputs)[0].tolist() == [expected] * 2
    assert op_types(model, ops.DOMAIN) == ["AbsMaxQuantize"] * (not prefer_standard)


@pytest.mark.parametrize("prefer_standard", [False, True])
def test_gumbel_softmax_draws_by_probability(prefer_standard, tmp_path):
    def draw(x):
        return [paddle.nn.functional.gumbel_softmax(x, 0.5, hard, axis=0) for hard in (True, False, False)]

    probabilities = np.float32([0.1, 0.2, 0.7])
    inputs = [np.tile(np.log(probabilities)[:, None], (1, 20000))]
    model = export(programs.save(draw, inputs, (1,), tmp_path), prefer_standard=prefer_standard)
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

    x, size = programs.X, np.int32([1, 2, 3])
    model = export(programs.save(crop, [x, size], (), tmp_path), prefer_standard=prefer_standard)
    assert_same(run(model, [x, size]), [x[1:, 1:3, 2:], x[:1, 1:3, 2:5]])
    assert ("CropTensor" in op_types(model)) != prefer_standard


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 3, 5, 4), (1, 3, 9, 7), (1, 3, 4, 4)])
def test_bicubic_to_a_single_row_or_column(shape, tmp_path):
    def shrink(x):
        targets = {"size": [1, 6]}, {"size": paddle.shape(x)[2:].cast("int32") - 3}, {"scale_factor": 0.25}
        return [paddle.nn.functional.interpolate(x, mode="bicubic", **target) for target in targets]

    inputs = [np.random.default_rng(0).standard_normal(shape, dtype=np.float32)]
    model = export(programs.save(shrink, inputs, (0, 2, 3), tmp_path))
    assert_same(run(model, inputs), programs.run_eagerly(shrink, inputs))
