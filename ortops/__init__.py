"""ONNX Runtime operators for detection models."""
