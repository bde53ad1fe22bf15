"""ResNet-18's convolutional layers as ONNX nodes."""

from collections.abc import Mapping

import numpy as np

from ortops.graph.builder import Builder
from ortops.graph.values import Value
from ortops.models.layers import convolution

STRIDE = 32
_BATCH_NORM_EPSILON = 1e-5


def backbone(g: Builder, x: Value, weights: Mapping[str, np.ndarray]) -> Value:
    """The last feature map, given weights under torchvision's and timm's names."""

    def normalised(x: Value, name: str, norm: str, stride: int = 1) -> Value:
        return convolution(g, x, _folded(weights, name, norm), name, stride)

    x = g.op("Relu", normalised(x, "conv1", "bn1", 2))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in (1, 2, 3, 4) for index in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        shortcut = normalised(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride > 1 else x
        x = g.op("Relu", normalised(x, f"{block}.conv1", f"{block}.bn1", stride))
        x = g.op("Relu", normalised(x, f"{block}.conv2", f"{block}.bn2") + shortcut)
    return x


def _folded(weights: Mapping[str, np.ndarray], name: str, norm: str) -> dict[str, np.ndarray]:
    """A convolution's weight and bias, with the batch normalisation after it folded in."""
    gain, shift, mean, variance = (
        weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
    )
    gain = gain / np.sqrt(variance + _BATCH_NORM_EPSILON)
    return {
        f"{name}.weight": weights[f"{name}.weight"] * gain[:, None, None, None],
        f"{name}.bias": shift - mean * gain,
    }
