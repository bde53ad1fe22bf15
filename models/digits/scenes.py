"""Generated scenes: bent, pen-drawn digits and stray lines over pieces of photos."""

from dataclasses import dataclass
from functools import cache
from importlib import resources

import numpy as np
from PIL import Image, ImageDraw
from scipy.interpolate import make_interp_spline

# From scikit-image; docs/digits.md has the credits. Training never sees the cat.
_TRAINING_PHOTOS = tuple(f"digits/backgrounds/{name}.jpg" for name in ("coffee", "rocket", "grass", "gravel"))
_UNSEEN_PHOTOS = ("cat.jpg",)

# The strokes of each digit, as points "xy" on a 10×10 grid. A stroke is a smooth curve through its points.
_STROKES = (
    "40 12 05 18 49 88 95 81 50 30",
    "23 50, 50 59",
    "12 40 81 83 56 19, 19 99",
    "11 40 81 73 44, 44 85 88 49 08",
    "60 06, 06 96, 72 79",
    "80 20, 20 14, 14 53 96 78 49 08",
    "70 31 05 18 59 97 75 44 16",
    "00 90, 90 54 39",
    "50 11 23 54 96 88 49 08 16 54 83 81 50",
    "92 50 11 03 45 92, 92 86 59 19",
)
CLASSES = len(_STROKES)
_HEIGHTS = (18, 52)
_PIXELS_PER_DIGIT = 2300
_OVERSAMPLING = 2
_LEAST_CONTRAST = 70
_LUMINANCE = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True)
class Scene:
    picture: Image.Image
    boxes: np.ndarray
    labels: np.ndarray

    @property
    def pixels(self) -> np.ndarray:
        """The detector's input: float32 `[1, 3, H, W]`, from 0 to 1."""
        return np.ascontiguousarray(np.asarray(self.picture).transpose(2, 0, 1)[None], np.float32) / 255


def generate(seed: int, size: tuple[int, int] = (128, 128), *, training: bool = False) -> Scene:
    """A scene of this width and height. Training scenes share neither digits nor photos with the others."""
    random = np.random.default_rng([seed, training])
    background = _background(random, _TRAINING_PHOTOS if training else _UNSEEN_PHOTOS, size)
    canvas = background.resize((size[0] * _OVERSAMPLING, size[1] * _OVERSAMPLING), Image.Resampling.NEAREST)
    pen = ImageDraw.Draw(canvas)
    attempts = size[0] * size[1] // _PIXELS_PER_DIGIT
    for _ in range(attempts // 2):
        stray = random.uniform(0, size) + random.normal(0, 20, (2, 2))
        _draw(pen, [stray], tuple(random.integers(256, size=3)), random.uniform(1, 3))
    boxes = np.empty((0, 4), np.float32)
    labels: list[int] = []
    for label in random.integers(CLASSES, size=attempts):
        height = np.exp(random.uniform(*np.log(_HEIGHTS)))
        strokes, thickness = _distort(random, _curves(label), height), height * random.uniform(0.06, 0.14)
        points = np.concatenate(strokes)
        low, high = points.min(0) - thickness / 2, points.max(0) + thickness / 2
        if (box := _find_room(random, high - low, size, boxes)) is not None:
            ink = _ink(random, background.resize((1, 1), Image.Resampling.BOX, tuple(box)))
            _draw(pen, [stroke - low + box[:2] for stroke in strokes], ink, thickness)
            boxes, labels = np.vstack([boxes, box], dtype=np.float32), [*labels, label]
    return Scene(canvas.reduce(_OVERSAMPLING), boxes, np.array(labels, np.int64))


@cache
def _photo(name: str) -> Image.Image:
    with (resources.files("ortops.models") / name).open("rb") as file:
        return Image.open(file).convert("RGB")


def _background(random: np.random.Generator, photos: tuple[str, ...], size: tuple[int, int]) -> Image.Image:
    photo = _photo(photos[random.integers(len(photos))])
    extent = np.array(size) * min(np.divide(photo.size, size)) * random.uniform(0.3, 0.99)
    corner = random.uniform(0, photo.size - extent)
    piece = photo.resize(size, Image.Resampling.BILINEAR, (*corner, *(corner + extent)))
    tint = np.column_stack([np.diag(random.uniform(0.7, 1.2, 3)), random.uniform(-25, 25, 3)])
    return piece.convert("RGB", tuple(tint.flat))


@cache
def _curves(label: int) -> list[np.ndarray]:
    """The digit's strokes, inside the square from -1 to 1."""
    curves = []
    for stroke in _STROKES[label].split(","):
        points = np.array([[int(x), int(y)] for x, y in map(tuple, stroke.split())]) / 4.5 - 1
        spline = make_interp_spline(np.linspace(0, 1, len(points)), points, k=min(len(points) - 1, 2))
        curves.append(spline(np.linspace(0, 1, 4 * len(points))))
    return curves


def _distort(random: np.random.Generator, strokes: list[np.ndarray], height: float) -> list[np.ndarray]:
    """Bends the digit along random waves, then stretches, slants and turns it."""
    waves, phases = random.normal(0, 1.3, (2, 3)), random.uniform(0, 2 * np.pi, 3)
    amplitudes = random.normal(0, 0.12, (3, 2))
    width, slant, angle = random.uniform([0.45, -0.25, -0.35], [0.95, 0.25, 0.35])
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    linear = np.array([[width, 0], [slant, 1]]) @ turn * height / 2
    return [(stroke + np.sin(stroke @ waves + phases) @ amplitudes) @ linear for stroke in strokes]


def _find_room(
    random: np.random.Generator, extent: np.ndarray, size: tuple[int, int], taken: np.ndarray
) -> np.ndarray | None:
    """A box inside the scene that at most grazes the others."""
    if (extent >= size).any():
        return None
    corners = random.uniform(0, size - extent, (12, 1, 2))
    overlaps = np.minimum(corners + extent, taken[:, 2:]) - np.maximum(corners, taken[:, :2])
    free = corners[(overlaps.min(2) < 3).all(1), 0]
    return np.concatenate([free[0], free[0] + extent]) if len(free) else None


def _ink(random: np.random.Generator, behind: Image.Image) -> tuple[int, ...]:
    """A colour that stands out against the one pixel of `behind`."""
    colours = np.vstack([random.integers(256, size=(20, 3)), [0, 0, 0], [255, 255, 255]])
    contrasts = np.abs((colours - np.asarray(behind)[0, 0]) @ _LUMINANCE)
    return tuple(colours[np.argmax(contrasts >= _LEAST_CONTRAST)])


def _draw(
    pen: ImageDraw.ImageDraw, strokes: list[np.ndarray], ink: tuple[int, ...], thickness: float
) -> None:
    for stroke in strokes:
        pen.line((stroke * _OVERSAMPLING).ravel().tolist(), ink, round(thickness * _OVERSAMPLING), "curve")
