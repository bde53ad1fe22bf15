"""Converts Paddle inference models to ONNX. Paddle itself is not needed."""

from ortops.exporters.paddle import translations
from ortops.exporters.paddle.exporting import export
from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import supported_operators, translates
from ortops.exporters.paddle.values import Type, Value
from ortops.paddle_format.program import Unsupported

__all__ = [
    "Graph",
    "Type",
    "Unsupported",
    "Value",
    "export",
    "supported_operators",
    "translates",
    "translations",
]
