"""The layers and settings that the PyTorch network and the ONNX graph share."""

from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from ortops.models.digits.scenes import CLASSES

WEIGHTS = Path(str(resources.files("ortops.models") / "yolo/weights.safetensors"))


class Layer(NamedTuple):
    """A convolution and a SiLU."""

    source: str
    channels: int
    kernel: int = 3
    stride: int = 1
    upsample: bool = False
    """Doubles the height and width of the source first."""
    lateral: str | None = None
    """A layer whose channels are concatenated after the source's."""
    residual: bool = False
    """Adds the source to the result."""


# The number in a name is the stride of the layer's result.
LAYERS = {
    "down2": Layer("images", 16, stride=2),
    "down4": Layer("down2", 32, stride=2),
    "backbone4": Layer("down4", 32, residual=True),
    "down8": Layer("backbone4", 48, stride=2),
    "backbone8": Layer("down8", 48, residual=True),
    "down16": Layer("backbone8", 64, stride=2),
    "backbone16": Layer("down16", 64, residual=True),
    "merge8": Layer("backbone16", 48, kernel=1, upsample=True, lateral="backbone8"),
    "neck8": Layer("merge8", 48, residual=True),
    "return16": Layer("neck8", 32, stride=2),
    "neck16": Layer("return16", 64, kernel=1, lateral="backbone16"),
    "box8": Layer("neck8", 32),
    "class8": Layer("neck8", 40),
    "box16": Layer("neck16", 32),
    "class16": Layer("neck16", 40),
}
STRIDES = (8, 16)

# Distribution focal loss (DFL): the distance from a cell's centre to each side of its box is the mean of a
# distribution over 0, 1, ... strides.
BINS = 8
# Each branch ends in a 1×1 convolution at every stride, with this many channels.
BRANCHES = {"box": 4 * BINS, "class": CLASSES}

SELECTION: dict[str, Any] = {"score_threshold": 0.05, "nms_threshold": 0.5, "keep_top_k": 100}
