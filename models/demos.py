"""What `ortops demo` can show: a detector, and a picture for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from ortops.inputs import images
from ortops.models import region_classifier, rfcn

_SCENE_SEED = 15
_SCENE_SIZE = (240, 160)
_LEAST_SHOWN_SCORE = 0.5

Arrays = Sequence[np.ndarray]


@dataclass(frozen=True)
class Demo:
    description: str
    model: onnx.ModelProto
    class_names: Sequence[str]
    subject: str
    picture: Image.Image
    feeds: dict[str, np.ndarray]
    read: Callable[[Arrays], Arrays] = tuple
    """Takes the model's outputs to the boxes, scores and labels to show."""
    zoom: int = 1


def on_digits() -> Demo:
    scene = rfcn.scenes.generate(_SCENE_SEED, _SCENE_SIZE)
    return Demo(
        "A Deformable R-FCN, trained through ortops' gradient kernels to find digits.",
        rfcn.build(),
        [str(digit) for digit in range(rfcn.scenes.CLASSES)],
        f"An unseen scene of {len(scene.labels)} digits",
        scene.picture,
        {"image": scene.pixels},
        read=_confident_rows,
        zoom=4,
    )


def on_photo(path: Path) -> Demo:
    photo = images.open_image(path)
    return Demo(
        "ResNet-18 as a classifier over a fixed set of regions, with no box regression.",
        region_classifier.build(),
        region_classifier.class_names(),
        path.name,
        photo,
        {"image": images.encode(photo)},
    )


def _confident_rows(outputs: Arrays) -> Arrays:
    rows = outputs[0][outputs[0][:, 1] >= _LEAST_SHOWN_SCORE]
    return rows[:, 2:], rows[:, 1], rows[:, 0]
