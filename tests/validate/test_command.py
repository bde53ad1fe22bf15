import json
from unittest import mock

import numpy as np
import pytest

import ortops
from ortops.graph.files import load_model, save_model
from ortops.inputs import read_inputs
from support.command import run_command
from support.small_detector import detector, scenes

pytestmark = pytest.mark.usefixtures("workplace")

PHOTOS = ("--inputs", "my photos")


def validate(model, reference, *options):
    return run_command("validate", model, "--against", reference, *options)


def test_exit_status():
    status, out, _ = validate("right.onnx", "numpy", "--inputs", "my photos/0.png", "my photos/1.png")
    assert status == 0 and out.startswith("PASS: the models agree on 2 inputs")
    assert "x1, y1, x2, y2 in 'boxes'; scores in 'scores'; labels in 'labels'" in out

    status, out, _ = validate("wrong.onnx", "right.onnx", *PHOTOS)
    assert status == 1 and "'pooled' (RoiPool)" in out

    save_model(detector(threshold=0.999), "blind.onnx")
    status, out, _ = validate("blind.onnx", "blind.onnx", *PHOTOS)
    assert status == 2 and out.startswith("NOTHING COMPARED")


def test_a_crash_does_not_say_that_the_models_differ(monkeypatch):
    monkeypatch.setattr("ortops.validation.validate", mock.Mock(side_effect=MemoryError))
    status, _, err = validate("right.onnx", "numpy", *PHOTOS)
    assert status == 2 and "MemoryError" in err


def test_json():
    document = json.loads(validate("wrong.onnx", "right.onnx", *PHOTOS, "--json").out)
    assert (document["verdict"], document["failed_inputs"]) == ("fail", 4)
    assert document["trace"]["first"]["node"] == "pooled"
    failures = [each["failures"] for each in document["worst"]]
    assert failures == sorted(failures, reverse=True)


def test_saved_outputs_bring_their_inputs():
    [feeds] = scenes(1)
    outputs = ortops.InferenceSession("right.onnx").run(None, feeds)
    np.savez("io.npz", **{"in:image": feeds["image"]}, **{f"out:{i}": each for i, each in enumerate(outputs)})
    assert validate("right.onnx", "io.npz").status == 0
    assert validate("wrong.onnx", "io.npz").status == 1


def test_options_reach_the_verdict():
    save_model(detector(shift=0.01), "near.onnx")
    assert validate("near.onnx", "right.onnx", *PHOTOS, "--box-tolerance", 0.001).status == 1
    options = ["--boxes", "boxes", "--columns", "y1,x1,y2,x2", "--scores", "scores"]
    options += ["--iou", 0.9, "--top-k", 7]
    document = json.loads(validate("near.onnx", "right.onnx", *PHOTOS, *options, "--json").out)
    assert document["readings"] == ["y1, x1, y2, x2 in 'boxes'; scores in 'scores'; 'labels' follow the rows"]
    assert document["tolerances"]["iou"] == 0.9 and document["thresholds"]["top_k"] == [7]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("missing.onnx", "numpy", *PHOTOS), "cannot read"),
        (("my photos/0.png", "numpy", *PHOTOS), "as an ONNX model"),
        (("right.onnx", "missing.onnx", *PHOTOS), "is no file or folder"),
        (("right.onnx", "my photos", *PHOTOS), "my photos holds neither"),
        (("right.onnx", "numpy"), "give --inputs"),
        (("right.onnx", "numpy", "--inputs", "missing"), "does not exist"),
        (("right.onnx", "numpy", "--inputs", "wrong.onnx"), "as an image"),
        (("right.onnx", "numpy", *PHOTOS, "--size", 32, 32), "takes shape [1, 3, 64, 64]"),
        (("right.onnx", "numpy", *PHOTOS, "--std", 1, 0, 1), "must not be 0"),
        (("right.onnx", "numpy", *PHOTOS, "--box-tolerance", "nan"), "must be finite"),
        (("right.onnx", "numpy", *PHOTOS, "--scores", "scores"), "give --boxes"),
        (("right.onnx", "numpy", *PHOTOS, "--boxes", "bboxes"), "no output 'bboxes'"),
        (("right.onnx", "numpy", *PHOTOS, "--provider", "abacus"), "no provider 'abacus'"),
        (("right.onnx", "numpy", *PHOTOS, "--report", "right.onnx"), "needs an .html file"),
    ],
)
def test_bad_usage(arguments, message):
    status, out, err = validate(*arguments)
    assert (status, out) == (2, "") and message in err


def annotate(path, first_category):
    """Takes the right model's detections for the truth, scaled by hand from 64×64 to the photos."""
    session, notes = ortops.InferenceSession("right.onnx"), []
    for image, feeds in enumerate(read_inputs(load_model("right.onnx"), "my photos")):
        boxes, _, labels = session.run(None, feeds)
        for (x1, y1, x2, y2), label in zip(boxes.tolist(), labels.tolist(), strict=True):
            box = [4 * x1, 2 * y1, 4 * (x2 - x1), 2 * (y2 - y1)]
            notes.append(
                {"id": len(notes), "image_id": image, "category_id": label + first_category, "bbox": box}
            )
    images = [{"id": image, "file_name": f"{image}.png"} for image in range(5)]
    notes.append({"id": len(notes), "image_id": 4, "category_id": first_category, "bbox": [0, 0, 9, 9]})
    categories = [{"id": label + first_category} for label in range(4)]
    path.write_text(json.dumps({"images": images, "annotations": notes, "categories": categories}))


@pytest.mark.parametrize(("first_category", "labels"), [(0, "category ids"), (1, "positions")])
def test_mean_average_precision(workplace, first_category, labels):
    pytest.importorskip("pycocotools")
    annotate(workplace / "coco.json", first_category)
    options = ("--annotations", "coco.json", "--json")
    accuracy = json.loads(validate("wrong.onnx", "right.onnx", *PHOTOS, *options).out)["accuracy"]
    assert accuracy["reference"] == pytest.approx({"map": 1, "map50": 1})
    assert 0 < accuracy["candidate"]["map"] < 0.9
    assert accuracy["images"] == 4 and accuracy["labels"].startswith(labels)


def test_annotations_with_numbers_as_text(workplace):
    pytest.importorskip("pycocotools")
    file = workplace / "coco.json"
    annotate(file, 0)
    file.write_text(json.dumps(json.loads(file.read_text(), parse_int=str, parse_float=str)))
    accuracy = ortops.validate("right.onnx", "right.onnx", "my photos", annotations=file).accuracy
    assert (accuracy.reference.map, accuracy.labels) == (pytest.approx(1), "category ids")


def test_annotations_that_do_not_fit(workplace):
    pytest.importorskip("pycocotools")
    annotate(workplace / "coco.json", 0)
    (workplace / "my photos/0.png").rename(workplace / "my photos/other.png")
    assert (
        "one image named like"
        in validate("right.onnx", "right.onnx", *PHOTOS, "--annotations", "coco.json").err
    )
    (workplace / "coco.json").write_text("[1, 2]")
    assert (
        "as COCO annotations"
        in validate("right.onnx", "right.onnx", *PHOTOS, "--annotations", "coco.json").err
    )
