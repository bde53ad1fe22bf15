"""MMDeploy's and TensorRT's nodes give what their source code computes, or are refused by name."""

import itertools
import re

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, parser

import ortops
from support import foreign_nodes as plugins
from support.calls import assert_same
from support.foreign_nodes import model_of
from support.runtimes import RUNTIMES, beyond_tensorrt

F = np.float32
randoms = st.integers(0, 2**32 - 1).map(np.random.default_rng)
flags = st.integers(0, 1)
files = st.fixed_dictionaries(
    {"opset": st.sampled_from([11, 13, 17, 21]), "shapes": st.sampled_from(["fixed", "ranks", "nothing"])}
)

COMPUTE = {
    "grid_sampler": plugins.grid_sampler,
    "MMCVModulatedDeformConv2d": plugins.modulated_deform_conv,
    "MMCVMultiLevelRoiAlign": plugins.multi_level_roi_align,
    "TRTBatchedNMS": plugins.batched_nms,
    "EfficientNMS_TRT": plugins.efficient_nms,
}
RANDOM = np.random.default_rng(0)
MAPS = RANDOM.random((1, 2, 8, 8), F)
BOXES, SCORES = F([[[0, 0, 4, 4], [0, 0, 4, 2], [5, 5, 9, 9]]]), F([[[0.9, 0.1], [0.5, 0.25], [0.2, 0.7]]])
EXAMPLES = {
    "grid_sampler": (
        [MAPS, RANDOM.random((1, 3, 3, 2), F)],
        {"interpolation_mode": 0, "padding_mode": 0, "align_corners": 0},
    ),
    "MMCVModulatedDeformConv2d": (
        [MAPS, *(RANDOM.random(shape, F) for shape in [(1, 18, 8, 8), (1, 9, 8, 8), (3, 2, 3, 3)])],
        {"stride": [1, 1], "padding": [1, 1], "dilation": [1, 1], "groups": 1, "deform_groups": 1},
    ),
    "MMCVMultiLevelRoiAlign": (
        [F([[0, 1, 2, 20, 30], [0, 3, 3, 9, 8]]), MAPS, MAPS[..., ::2, ::2].copy()],
        {"featmap_strides": [4.0, 8.0], "output_height": 2, "output_width": 3, "sampling_ratio": 0}
        | {"roi_scale_factor": 1.0, "finest_scale": 8, "aligned": 1, "pool_mode": 1},
    ),
    "TRTBatchedNMS": (
        [BOXES[:, :, None], SCORES],
        {"num_classes": 2, "topk": 10, "keep_topk": 5, "score_threshold": 0.25, "iou_threshold": 0.5}
        | {"background_label_id": -1, "clip_boxes": 0, "return_index": 0, "is_normalized": 0},
    ),
    "EfficientNMS_TRT": (
        [BOXES, SCORES],
        {"score_threshold": 0.25, "iou_threshold": 0.5, "max_output_boxes": 5, "background_class": -1}
        | {"score_activation": 0, "box_coding": 0, "class_agnostic": 0},
    ),
}


def case(op_type, inputs=None, file=None, **changes):
    """A model, its inputs and the right outputs. What is not given comes from the example."""
    inputs, attributes = inputs or EXAMPLES[op_type][0], EXAMPLES[op_type][1] | changes
    feeds, expected = {f"x{i}": x for i, x in enumerate(inputs)}, COMPUTE[op_type](*inputs, **attributes)
    return model_of(op_type, feeds, [y.dtype for y in expected], **file or {}, **attributes), feeds, expected


def check(*arguments, **changes):
    model, feeds, expected = case(*arguments, **changes)
    got = ortops.InferenceSession(ortops.optimize(model), optimize=False).run(None, feeds)
    assert_same(got, expected, 1e-5, 1e-5)
    return got


@pytest.mark.parametrize(("mode", "padding", "align"), list(itertools.product(range(3), range(3), range(2))))
def test_grid_sampler(mode, padding, align):
    random = np.random.default_rng(1)
    inputs = [random.random((2, 3, 5, 4), F), F(random.uniform(-2.5, 2.5, (2, 9, 8, 2)))]
    check("grid_sampler", inputs, interpolation_mode=mode, padding_mode=padding, align_corners=align)


def test_grid_sampler_on_a_volume():
    torch = pytest.importorskip("torch")
    feeds = {"x": RANDOM.random((1, 2, 3, 4, 5), F), "grid": F(RANDOM.uniform(-1.2, 1.2, (1, 2, 3, 4, 3)))}
    model = model_of("grid_sampler", feeds, [F], **EXAMPLES["grid_sampler"][1])
    expected = torch.nn.functional.grid_sample(*map(torch.from_numpy, feeds.values()), align_corners=False)
    assert_same(ortops.InferenceSession(model).run(None, feeds), [expected.numpy()], atol=1e-6)


@given(randoms, files)
def test_modulated_deform_conv(random, file):
    (groups, deform_groups), stride, dilation = random.integers(1, 3, (3, 2)).tolist()
    kernel, padding = random.integers(1, 4, 2), random.integers(3, size=2).tolist()
    cells = (np.add([6, 5], np.multiply(2, padding)) - dilation * (kernel - 1) - 1) // stride + 1
    taps = deform_groups * kernel.prod()
    shapes = [(2, 4, 6, 5), (2, 2 * taps, *cells), (2, taps, *cells), (6, 4 // groups, *kernel), (6,)]
    inputs = [F(random.normal(size=shape)) for shape in shapes[: random.integers(4, 6)]]
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    check("MMCVModulatedDeformConv2d", inputs, file, groups=groups, deform_groups=deform_groups, **window)


@given(randoms, files, st.integers(1, 4), st.integers(-1, 2), flags, st.sampled_from([-1.0, 1.0, 1.3, 0.5]))
def test_multi_level_roi_align(random, file, levels, samples, aligned, factor):
    """Boxes leave the image, and some are inverted on one side or on both."""
    starts = random.uniform(-10, 60, (random.choice([0, 9, 9, 9]), 2))
    sizes = 2 ** random.uniform(1, 6.5, (len(starts), 1)) * random.choice([1, 1.3, 0.8, -1], starts.shape)
    rois = F(np.column_stack([random.integers(2, size=len(starts)), starts, starts + sizes]))
    maps = [random.random((2, 3, 16 >> level, 24 >> level), F) for level in range(levels)]
    settings = {"sampling_ratio": samples, "aligned": aligned, "roi_scale_factor": factor}
    check("MMCVMultiLevelRoiAlign", [rois, *maps], file, featmap_strides=[4.0, 8.0, 16.0, 32.0], **settings)


@pytest.mark.parametrize("samples", [0, 2])
def test_a_box_of_exactly_a_level_s_scale_goes_to_that_level(samples):
    rois = F([[0, 0, 0, side, side] for side in (0, 111.99, 112, 223.99, 224)])
    maps = [np.full((1, 1, 64 >> level, 64 >> level), level + 1, F) for level in range(3)]
    settings = {"featmap_strides": [4.0, 8.0, 16.0], "finest_scale": 56, "sampling_ratio": samples}
    [y] = check("MMCVMultiLevelRoiAlign", [rois, *maps], **settings)
    assert y[:, 0, 0, 0].round().tolist() == [1 if samples else 0, 1, 2, 2, 3]


def crowd(random, per_class):
    """Coarse numbers, so that scores tie, boxes are empty or inverted, and thresholds are met exactly."""
    batch, anchors, classes = random.integers(1, [4, 25, 4])
    starts = random.integers(3, size=(batch, anchors, classes if per_class else 1, 2))
    ends = starts + random.choice([-1, 0, 1, 2, 2, 2, 3, 4], starts.shape)
    scores = random.choice([*np.arange(9) / 8, np.nan], (batch, anchors, classes))
    scores[random.random(batch) < 0.2] = 0
    return F(np.concatenate([starts, ends], 3) / 2), F(scores)


@given(randoms, files, flags, flags, flags)
def test_batched_nms(random, file, per_class, clip_boxes, return_index):
    boxes, scores = crowd(random, per_class)
    keep = int(random.choice([1, 4, 30]))
    settings = {
        "num_classes": scores.shape[2],
        "keep_topk": keep,
        "topk": int(random.choice([-1, keep, keep + 2])),
        "score_threshold": random.choice([0, 0.25, 0.3]),
        "iou_threshold": random.choice([0, 0.25, 0.5]),
        "background_label_id": int(random.integers(-1, 2)),
        "is_normalized": int(random.integers(2)),
    }
    check(
        "TRTBatchedNMS", [boxes, scores], file, clip_boxes=clip_boxes, return_index=return_index, **settings
    )


@given(randoms, files, flags, flags, flags, flags, st.sampled_from(["none", "shared", "each"]))
def test_efficient_nms(random, file, per_class, activation, coding, agnostic, anchors):
    boxes, scores = crowd(random, per_class)
    if activation:
        scores = scores * 4 - 2
    priors = F(random.integers(1, 4, (len(boxes) if anchors == "each" else 1, boxes.shape[1], 4)))
    if anchors != "none" and coding:  # Through an exponential, an IoU cannot meet its threshold exactly.
        boxes = F(random.normal(0, 0.4, boxes.shape))
    inputs = [
        boxes if per_class or random.integers(2) else boxes[:, :, 0],
        scores if random.integers(3) else scores[..., None],
        priors,
    ]
    settings = {
        "max_output_boxes": int(random.choice([1, 4, 30])),
        "score_threshold": random.choice([0, 0.25, 0.5]),
        "iou_threshold": random.choice([0.25, 0.5, 1]),
        "background_class": int(random.integers(-1, 2)),
    }
    settings |= {"score_activation": activation, "box_coding": coding, "class_agnostic": agnostic}
    check("EfficientNMS_TRT", inputs[: 2 if anchors == "none" else 3], file, **settings)


def test_the_two_plugins_differ_at_their_thresholds():
    """The second box has an IoU of 0.5 with the first, and a score of 0.25 in the second class."""
    _, labels = check("TRTBatchedNMS")
    assert labels.tolist() == [[0, 1, 0, -1, -1]]
    counts, _, scores, labels = check("EfficientNMS_TRT")
    assert (counts.item(), labels.tolist(), scores[0, 2]) == (3, [[0, 1, 1, 0, 0]], 0.25)


@pytest.mark.parametrize(("better", "found"), [(4999, 2), (5000, 1)])
def test_efficient_nms_sees_only_the_best_5000_scores(better, found):
    boxes, scores = F([[0, 0, 1, 1]] * better + [[5, 5, 6, 6]]), F([0.9] * better + [0.8])
    model = model_of(
        "EfficientNMS_TRT", {"b": boxes[None], "s": scores[None, :, None]}, [np.int32, F, F, np.int32]
    )
    counts, *_ = ortops.InferenceSession(model).run(None, {"b": boxes[None], "s": scores[None, :, None]})
    assert counts.item() == found


@pytest.mark.parametrize("op_type", EXAMPLES)
def test_a_session_runs_the_file_as_it_is(op_type, tmp_path):
    model, feeds, expected = case(op_type)
    onnx.save(model, tmp_path / "end2end.onnx")
    for optimize in (True, False):
        session = ortops.InferenceSession(tmp_path / "end2end.onnx", optimize=optimize)
        assert_same(session.run(None, feeds), expected, 1e-5, 1e-5)


@pytest.mark.parametrize("op_type", EXAMPLES)
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_standard_target_runs_without_the_library(op_type, runtime):
    # OpenVINO also suppresses at an IoU that equals the threshold, as the example's does.
    model, feeds, expected = case(op_type, **{"iou_threshold": 0.6} if op_type == "TRTBatchedNMS" else {})
    standard = ortops.optimize(model, target="standard")
    assert [each.domain for each in standard.opset_import] == [""]
    onnx.checker.check_model(standard, full_check=True)
    assert not beyond_tensorrt(standard)
    assert_same(runtime(standard)(feeds), expected, 1e-5, 1e-5)


@pytest.mark.parametrize("domain", ["", "TRT", "trt.plugins"])
def test_a_plugin_is_found_in_any_usual_domain(domain):
    check("EfficientNMS_TRT", file={"domain": domain})


@pytest.mark.parametrize("op_type", EXAMPLES)
def test_float16_stays_float16(op_type):
    inputs, attributes = EXAMPLES[op_type]
    feeds = {f"x{index}": x.astype(np.float16) for index, x in enumerate(inputs)}
    expected = COMPUTE[op_type](*map(F, feeds.values()), **attributes)
    expected = [y.astype(np.float16) if y.dtype == F else y for y in expected]
    model = model_of(op_type, feeds, [y.dtype for y in expected], **attributes)
    assert_same(ortops.InferenceSession(model).run(None, feeds), expected, 1e-3)


def test_a_chain_of_nodes_as_mmdeploy_writes_it():
    """Opset 11, nothing known of the values between the nodes, and labels that the file takes for int64."""
    model = parser.parse_model("""
        <ir_version: 6, opset_import: ["": 11, "mmdeploy": 1]>
        two_stage (float[1, 2, 8, 8] x, float[1, 8, 8, 2] grid, float[1, 3, 4] boxes, float[1, 3, 2] scores)
            => (float[3, 2, 2, 3] pooled, int64[3] labels) {
            warped = mmdeploy.grid_sampler <interpolation_mode = 0, padding_mode = 0,
                align_corners = 0> (x, grid)
            features = Softmax <axis = 2> (warped)
            column = Unsqueeze <axes = [2]> (boxes)
            dets, raw_labels = mmdeploy.TRTBatchedNMS <num_classes = 2, topk = 10, keep_topk = 3,
                clip_boxes = 0, score_threshold = 0.25, iou_threshold = 0.5,
                background_label_id = -1> (column, scores)
            labels = Squeeze <axes = [0]> (raw_labels)
            rows = Squeeze <axes = [0]> (dets)
            pads = Constant <value = int64[4] {0, 1, 0, -1}> ()
            rois = Pad (rows, pads)
            pooled = mmdeploy.MMCVMultiLevelRoiAlign <featmap_strides = [4.0], output_height = 2,
                output_width = 3, sampling_ratio = 0, roi_scale_factor = 1.0, aligned = 1,
                pool_mode = 1> (rois, features)
        }""")
    grid = F(RANDOM.uniform(-1, 1, (1, 8, 8, 2)))
    exponentials = np.exp(plugins.grid_sampler(MAPS, grid, **EXAMPLES["grid_sampler"][1])[0])
    features = exponentials / exponentials.sum((2, 3), keepdims=True)
    dets, labels = case("TRTBatchedNMS", keep_topk=3)[2]
    rois = np.pad(dets[0, :, :4], [(0, 0), (1, 0)])
    expected = [*case("MMCVMultiLevelRoiAlign", [rois, features])[2], labels[0].astype(np.int64)]
    got = ortops.InferenceSession(model).run(
        None, {"x": MAPS, "grid": grid, "boxes": BOXES, "scores": SCORES}
    )
    assert_same(got, expected, 1e-5)


@pytest.mark.parametrize(
    ("op_type", "name", "value"),
    [
        ("grid_sampler", "interpolation_mode", 3),
        ("grid_sampler", "padding_mode", "border"),
        ("grid_sampler", "align_corners", None),
        ("MMCVModulatedDeformConv2d", "stride", [1, 1, 1]),
        ("MMCVModulatedDeformConv2d", "deform_groups", 0),
        ("MMCVMultiLevelRoiAlign", "pool_mode", 0),
        ("MMCVMultiLevelRoiAlign", "pool_mode", None),
        ("MMCVMultiLevelRoiAlign", "featmap_strides", [4.0]),
        ("MMCVMultiLevelRoiAlign", "finest_scale", 0),
        ("TRTBatchedNMS", "keep_topk", 11),
        ("TRTBatchedNMS", "keep_topk", -1),
        ("TRTBatchedNMS", "score_threshold", -0.5),
        ("TRTBatchedNMS", "return_index", 1),
        ("TRTBatchedNMS", "num_classes", 0),
        ("EfficientNMS_TRT", "box_coding", 2),
        ("EfficientNMS_TRT", "iou_threshold", float("nan")),
        ("EfficientNMS_TRT", "max_output_boxes", 0),
        ("EfficientNMS_TRT", "max_output_boxes", 2**40),
        ("EfficientNMS_TRT", "plugin_version", "2"),
        ("EfficientNMS_TRT", "soft_nms_sigma", 0.5),
    ],
)
def test_what_has_no_exact_translation_is_refused_by_name(op_type, name, value):
    """None leaves the attribute out."""
    model, *_ = case(op_type)
    [node] = model.graph.node
    others = [each for each in node.attribute if each.name != name]
    node.ClearField("attribute")
    node.attribute.extend(others if value is None else [*others, helper.make_attribute(name, value)])
    for use in (ortops.optimize, ortops.InferenceSession):
        with pytest.raises(ortops.OrtopsError, match=f"'plugin'.*{op_type}.*{name}"):
            use(model)


def test_an_input_of_another_shape_is_refused():
    model = model_of(
        "EfficientNMS_TRT", {"boxes": BOXES.transpose(0, 2, 1), "scores": SCORES}, [np.int32, F, F, np.int32]
    )
    with pytest.raises(ortops.OrtopsError, match=re.escape("'boxes' of shape [1, 4, 3]")):
        ortops.optimize(model)
