"""Our operators as trainable PyTorch layers. Importing this defines `torch.ops.ortops`."""

from importlib.util import find_spec

if not find_spec("torch"):
    raise ModuleNotFoundError("this needs PyTorch: install ortops with its `torch` extra", name="torch")

from ortops.torch import layers

__all__ = ["layers"]
