"""Export from PyTorch, and our operators as PyTorch layers. Importing this defines `torch.ops.ortops`."""

from importlib.util import find_spec

if not find_spec("torch"):
    raise ModuleNotFoundError("this needs PyTorch: install ortops with its `torch` extra", name="torch")

from ortops.exporters.torch import layers
from ortops.exporters.torch.exporter import export
from ortops.exporters.torch.tracing import exportable
from ortops.exporters.torch.translations import translation_table

__all__ = ["export", "exportable", "layers", "translation_table"]
