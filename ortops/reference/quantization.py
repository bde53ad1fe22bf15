"""The quantization operators."""
