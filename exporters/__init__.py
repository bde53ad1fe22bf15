"""Exporters that write ONNX models with our operators: `paddle` and `torch`."""
