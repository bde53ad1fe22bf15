"""Export from PyTorch."""

# First, since it says what to install if PyTorch is missing.
from ortops.torch import layers

# isort: split
from ortops.exporters.torch.exporter import export
from ortops.exporters.torch.tracing import exportable
from ortops.exporters.torch.translations import translation_table

__all__ = ["export", "exportable", "layers", "translation_table"]
