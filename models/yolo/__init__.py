"""A small YOLO-style detector of digits. Only `network`, `train` and `evaluate` need PyTorch."""

from ortops.models.digits import scenes
from ortops.models.yolo.graph import build

__all__ = ["build", "scenes"]
