"""A small Deformable R-FCN that finds digits. Only `network`, `train` and `evaluate` need PyTorch."""

from ortops.models.digits import scenes
from ortops.models.rfcn.graph import build

__all__ = ["build", "scenes"]
