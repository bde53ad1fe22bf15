"""Symbolic types and shapes: for whole models, for one of our nodes, and for ONNX's own tools."""

from ortops.shapes.graph import infer_shapes, write_shapes
from ortops.shapes.rules import infer_outputs
from ortops.shapes.schemas import register_schemas
from ortops.shapes.sizes import Tensor
