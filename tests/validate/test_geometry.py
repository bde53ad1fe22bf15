"""The distances between shapes, and mAP, against implementations by others."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image
from scipy.optimize import linprog
from scipy.spatial import ConvexHull, HalfspaceIntersection

import ortops
from ortops.errors import OrtopsError
from ortops.validation.geometry import Keypoints
from ortops.validation.geometry.boxes import rotated_iou

pytest.importorskip("pycocotools")


def half_planes(box):
    along = np.array([[np.cos(box[4]), np.sin(box[4])], [-np.sin(box[4]), np.cos(box[4])]])
    normals = np.vstack([along, -along])
    return np.column_stack([normals, -normals @ box[:2] - np.tile(box[2:4], 2) / 2])


def iou_by_qhull(a, b):
    planes = np.vstack([half_planes(a), half_planes(b)])
    *deepest, depth = linprog(
        [0, 0, -1], np.column_stack([planes[:, :2], np.ones(8)]), -planes[:, 2], bounds=(None, None)
    ).x
    if depth < 1e-6:
        return 0
    common = ConvexHull(HalfspaceIntersection(planes, np.array(deepest)).intersections).volume
    return common / (a[2] * a[3] + b[2] * b[3] - common)


def test_rotated_iou():
    rng = np.random.default_rng(0)
    a, b = rng.uniform([0, 0, 1, 1, -4], [20, 20, 30, 30, 4], (2, 100, 5))
    b[:10] = a[:10]
    b[10:20, 4] = a[10:20, 4]
    b[20:30] = a[20:30, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, np.pi / 2]
    np.testing.assert_allclose(rotated_iou(a, b), list(map(iou_by_qhull, a, b)), atol=1e-9)


def test_oks():
    from pycocotools.cocoeval import COCOeval

    rng = np.random.default_rng(0)
    truth = rng.uniform(0, 100, (1, 17, 2))
    found = truth + rng.normal(0, 4, truth.shape)

    def flat(points):
        return np.pad(points[0], [(0, 0), (0, 1)], constant_values=2).ravel()

    evaluation = COCOeval(iouType="keypoints")
    evaluation._gts[0, 0] = [{"keypoints": flat(truth), "bbox": [0, 0, 80, 45], "area": 3600}]
    evaluation._dts[0, 0] = [{"keypoints": flat(found), "score": 1}]
    ours, theirs = (Keypoints(points, np.ones((1, 17)), np.array([60.0])) for points in (found, truth))
    np.testing.assert_allclose(ours.similarity(theirs), evaluation.computeOks(0, 0)[0])


BOXES = np.float32([[4, 4, 28, 20], [32, 32, 60, 60]])
POINTS = np.float32([[[8, 8, 1], [20, 16, 1]], [[40, 40, 1], [50, 56, 1]]])


def constant_model(**outputs):
    graph = helper.make_graph(
        [
            helper.make_node("Constant", [], [name], value=numpy_helper.from_array(each))
            for name, each in outputs.items()
        ],
        "constants",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 64, 64])],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    return onnx.shape_inference.infer_shapes(model)


def detector(shift=0):
    """Its masks fill its boxes. `shift` moves the masks and keypoints alone."""
    masks = np.zeros((2, 1, 64, 64), np.float32)
    for mask, (x1, y1, x2, y2) in zip(masks, BOXES.astype(int), strict=True):
        mask[0, y1:y2, x1:x2] = 1
    return constant_model(
        boxes=BOXES,
        scores=np.float32([0.9, 0.8]),
        labels=np.int64([0, 1]),
        masks=np.roll(masks, shift, axis=3),
        keypoints=POINTS + np.float32([shift, 0, 0]),
    )


def accuracy(folder, candidate, reference, ids=(1, 2)):
    """The photo has twice the size of the tensor."""
    Image.new("RGB", (128, 128)).save(folder / "a.png")
    notes = [
        {
            "image_id": 1,
            "category_id": category,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "segmentation": [[x1, y1, x2, y1, x2, y2, x1, y2]],
            "keypoints": (2 * points).ravel().tolist(),
        }
        for category, (x1, y1, x2, y2), points in zip(ids, (2 * BOXES).tolist(), POINTS, strict=True)
    ]
    images, categories = (
        [{"id": 1, "file_name": "a.png", "width": 128, "height": 128}],
        [{"id": id} for id in ids],
    )
    (folder / "a.json").write_text(
        json.dumps({"images": images, "annotations": notes, "categories": categories})
    )
    return ortops.validate(candidate, reference, folder / "a.png", annotations=folder / "a.json").accuracy


def test_masks_and_keypoints_have_a_map_of_their_own(tmp_path):
    boxes = accuracy(tmp_path, detector(shift=4), detector())
    assert boxes.candidate.map == pytest.approx(1)
    assert [each.shapes for each in boxes.others] == ["segm", "keypoints"]
    for each in boxes.others:
        assert each.reference.map == pytest.approx(1) and each.candidate.map < 0.7


@pytest.mark.parametrize("ids", [(0, 1), (1, 2), (2, 1), (90, 3)])
def test_labels_may_follow_the_order_of_the_categories(tmp_path, ids):
    assert accuracy(tmp_path, detector(), detector(), ids).reference.map == pytest.approx(1)


def test_map_without_detections_is_an_error(tmp_path):
    model = constant_model(features=np.float32([0.5, 1.5, 2.5]))
    with pytest.raises(OrtopsError, match="none were recognised"):
        accuracy(tmp_path, model, model)
