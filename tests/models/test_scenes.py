import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ortops.models.digits import evaluation, scenes


@given(st.integers(0, 10**6), st.tuples(st.integers(1, 200), st.integers(1, 200)))
def test_scenes_repeat_and_hold_their_boxes(seed, size):
    scene, again = scenes.generate(seed, size), scenes.generate(seed, size)
    assert scene.pixels.shape == (1, 3, *size[::-1])
    np.testing.assert_array_equal(scene.pixels, again.pixels)
    assert scene.boxes.shape == (len(scene.labels), 4)
    assert ((scene.boxes >= 0) & (scene.boxes <= size * 2)).all()


def test_training_scenes_are_others():
    seen = {box.tobytes() for seed in range(20) for box in scenes.generate(seed, training=True).boxes}
    assert not seen & {box.tobytes() for seed in range(20) for box in scenes.generate(seed).boxes}


def test_written_scenes_keep_their_pixels_and_boxes(tmp_path):
    pictures, coco_file = evaluation.write_scenes(tmp_path, 3)
    coco, scene = json.loads(coco_file.read_text()), scenes.generate(2)
    image = coco["images"][2]
    np.testing.assert_array_equal(Image.open(pictures / image["file_name"]), scene.picture)
    own = [each for each in coco["annotations"] if each["image_id"] == image["id"]]
    assert [each["category_id"] for each in own] == scene.labels.tolist()
    boxes = np.array([each["bbox"] for each in own])
    np.testing.assert_allclose(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), scene.boxes)
