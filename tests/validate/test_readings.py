"""No guess about the outputs hides a difference, and none fails a model against itself."""

import numpy as np
import pytest
from onnx import helper, parser
from PIL import Image

import ortops
from ortops.errors import OrtopsError
from ortops.validation import Cuts, Kind, Layout, Tolerances
from support.output_layouts import LAYOUTS, SIZE
from support.small_detector import passing_through

ROWS = np.float32([[10, 10, 50, 50, 0.9, 0], [100, 10, 150, 60, 0.8, 1], [10, 100, 60, 160, 0.7, 2]])


def compare(got, want, **options):
    model, feeds = passing_through({"images": np.zeros((1, 3, SIZE, SIZE), np.float32)} | got)
    del model.graph.output[0], model.graph.node[0]
    return ortops.validate(model, want, feeds, **options)


def apart(**others):
    return {"boxes": ROWS[:, :4], "scores": ROWS[:, 4], "labels": ROWS[:, 5].astype(int), **others}


def drawn(title):
    outputs = LAYOUTS[title].draw(np.random.default_rng(0), 1)
    return {name: each.astype(np.float32) for name, each in outputs.items()}


def one_class_anchors(score):
    table = drawn("v8 detect")["output0"][:, :5].copy()
    table[0, 4] = np.where(np.arange(table.shape[2]) == 7, score, 0.001)
    return {"output0": table}


@pytest.mark.parametrize("name", ["plate_number", "person_count", "num_things", "_"])
@pytest.mark.parametrize("values", [np.int64([3]), np.float32([123456, 7, 8])])
def test_no_output_drops_out_because_of_its_name(name, values):
    assert compare(apart(**{name: values + 1}), apart(**{name: values})).verdict == "fail"


def test_an_identifier_is_not_judged_by_its_relative_error():
    got, want = (apart(plate=np.float32([857038 + shift, 7, 8])) for shift in (-90.06, 0))
    assert compare(got, want).verdict == "fail"


def test_an_ignored_output_is_named():
    report = compare(apart(time=np.float32([1])), apart(time=np.float32([2])), ignore=["time"])
    assert report.passed and "output 'time'" in report.summary()
    with pytest.raises(OrtopsError, match="no output 'clock'"):
        compare(apart(), apart(), ignore=["clock"])


@pytest.mark.parametrize(("column", "verdict"), [("_", "fail"), ("ignore", "pass")])
def test_a_column_without_a_name_is_compared(column, verdict):
    got, want = ({"rows": np.pad(ROWS, [(0, 0), (0, 1)], constant_values=value)} for value in (0.5, 0.6))
    report = compare(got, want, layout=Layout("rows", ["x1", "y1", "x2", "y2", "score", "label", column]))
    assert report.verdict == verdict and column in report.readings[0]


def test_a_score_is_not_judged_on_the_scale_of_pixels():
    for layout in ("auto", "tensors"):
        assert compare(one_class_anchors(0.21), one_class_anchors(0.30), layout=layout).verdict == "fail"


def test_anchors_are_not_matched_as_a_set():
    want = drawn("v8 detect")
    assert compare({"output0": np.roll(want["output0"], 1, axis=2)}, want).verdict == "fail"


def test_a_second_class_of_a_query_counts():
    want = drawn("RT-DETR")
    query, best = np.unravel_index(want["logits"][0].argmax(), want["logits"].shape[1:])
    got = {name: each.copy() for name, each in want.items()}
    got["logits"][0, query, best - 1] = 0
    assert compare(got, want).counts[Kind.RESCORED] == 1


def test_one_stray_coordinate_does_not_change_the_reading():
    want = drawn("RT-DETR")
    stray = {name: each.copy() for name, each in want.items()}
    stray["pred_boxes"][0, 0, 2] = 2.1
    assert compare(stray, stray).readings == compare(want, want).readings


@pytest.mark.parametrize(
    "padding", [[0] * 6, [-1] * 6, [np.nan] * 6, [0, 0, 0, 0, -np.inf, 0], [0, 0, 0, 0, 0.5, -1]]
)
def test_a_model_passes_against_itself_whatever_marks_its_padding(padding):
    outputs = {"output0": np.vstack([ROWS, np.float32([padding] * 5)])[None]}
    report = compare(outputs, outputs)
    assert report.passed and report.counts == {Kind.MATCHED: 3}


def test_background_anchors_may_prefer_any_class():
    want = drawn("v8 detect")
    is_background = want["output0"][0, 4:].max(axis=0) < 0.05
    want["output0"][0, 4:, is_background] = [2e-6, 1e-6, 1e-6, 1e-6]
    got = {"output0": want["output0"].copy()}
    got["output0"][0, 5, is_background] = 3e-6
    assert compare(got, want).passed


def test_two_readings_with_two_verdicts_are_ambiguous():
    """A box with the label -1 may be padding, or an object of no known class."""
    got, want = ({"output0": np.vstack([ROWS, np.float32([[x, 5, 90, 90, 0.6, -1]])])[None]} for x in (5, 40))
    report = compare(got, want)
    assert report.verdict == "ambiguous" and not report.passed
    assert "PASS as" in report.summary() and "FAIL as" in report.summary()


def test_each_image_may_have_outputs_of_its_own():
    def outputs(shift):
        second = {f"{name}.1": each for name, each in apart().items()}
        return apart() | second | {"boxes.1": ROWS[:, :4] + np.float32([[0], [0], [shift]])}

    assert compare(outputs(0), outputs(0)).images == 2
    assert compare(outputs(3), outputs(0)).counts == {Kind.MATCHED: 5, Kind.MOVED: 1}


@pytest.mark.parametrize(
    ("outputs", "options", "message"),
    [
        ({"y": np.float32([0.5, 1.5])}, {"tolerances": Tolerances(box=1)}, "box has no effect"),
        ({"y": np.float32([0.5, 1.5])}, {"cuts": Cuts(scores=[0.3])}, "score-threshold has no effect"),
        (one_class_anchors(0.9), {"cuts": Cuts(top_k=[5])}, "top-k has no effect"),
        (apart(), {"tolerances": Tolerances(tensor=0.1)}, "tensor-tolerance has no effect"),
    ],
)
def test_an_option_without_effect_is_an_error(outputs, options, message):
    with pytest.raises(OrtopsError, match=message):
        compare(outputs, outputs, **options)


def test_each_model_gets_inputs_of_its_own_type(tmp_path):
    text = (
        '<ir_version: 8, opset_import: ["": 17]> g (T[1, 3, 8, 8] x) => (T[1, 3, 8, 8] y) { y = Sigmoid(x) }'
    )
    half, full = (parser.parse_model(text.replace("T[", f"{name}[")) for name in ("float16", "float"))
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)).save(tmp_path / "a.png")
    for models in ((half, full), (full, half)):
        assert ortops.validate(*models, tmp_path, precision="float16").passed


@pytest.mark.parametrize(
    ("row", "reading"),
    [
        ([10, 10, 50, 50, 0.9, 0, *[20, 30, 0.8] * 5], "x1, y1, x2, y2, score, label, keypoint*5"),
        ([10, 10, 50, 50, 0.4, 0.9], "cx, cy, w, h, angle, score"),
    ],
)
def test_the_only_row_among_padding_is_no_stray(row, reading):
    outputs = {"dets": np.pad(np.float32([row]), [(0, 99), (0, 0)])[None]}
    assert compare(outputs, outputs).readings == [f"{reading} in 'dets'"]


@pytest.mark.parametrize("shape", [(1, 1, 160, 320), (1, 160, 320), (1, 320, 160)])
def test_a_map_of_probabilities_is_no_table(shape):
    chances = np.zeros(shape, np.float32)
    chances[..., 20:40, 30:90] = 0.9
    report = compare({"map": chances + np.float32(4e-13)}, {"map": chances})
    assert report.passed and not report.readings


def test_the_rounding_of_a_sigmoid_near_zero_is_no_difference():
    chances = np.float32([0, 0, 1, 0, 70]) * 2**-25
    assert compare({"map": chances + np.float32(3.4e-8)}, {"map": chances}).passed
    assert not compare({"map": chances * 2}, {"map": chances}).passed


def test_class_names_must_agree():
    (model, feeds), (reference, _) = passing_through(apart()), passing_through(apart())
    helper.set_model_props(model, {"names": "{0: 'cat', 1: 'dog'}"})
    assert ortops.validate(model, reference, feeds).passed
    helper.set_model_props(reference, {"names": "{0: 'dog', 1: 'cat'}"})
    assert "calls label 0 'cat', against 'dog'" in ortops.validate(model, reference, feeds).summary()


def test_a_count_that_hides_boxes_fails_in_every_reading():
    got, want = ({name: each[None] for name, each in apart(num_dets=np.int32([n])).items()} for n in (0, 3))
    assert compare(got, want).verdict == "fail"


def test_int8_excuses_neither_weak_detections_nor_a_scaled_output():
    def with_a_sure_one(score):
        outputs = one_class_anchors(score)
        outputs["output0"][0, 4, 100] = 0.9
        return outputs

    assert compare(with_a_sure_one(0.01), with_a_sure_one(0.45), precision="int8").verdict == "fail"
    ages = np.float32([20.5, 31.5, 45.5])
    assert compare(apart(age=ages * 1.8), apart(age=ages), precision="int8").verdict == "fail"
    assert compare(apart(age=ages * 1.05), apart(age=ages), precision="int8").passed
