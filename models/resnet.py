"""ResNet-18's convolutional layers as an ONNX graph."""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

STRIDE = 32
_BATCH_NORM_EPSILON = 1e-5


class Backbone:
    """The nodes from `input` to `self.output`, given weights under torchvision's and timm's names."""

    def __init__(self, weights: Mapping[str, np.ndarray], input: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._weights = weights
        x = self._node("Relu", "relu", self._conv(input, "conv1", "bn1", stride=2))
        x = self._node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for layer in (1, 2, 3, 4):
            x = self._block(x, f"layer{layer}.0", stride=1 if layer == 1 else 2)
            x = self._block(x, f"layer{layer}.1", stride=1)
        self.output = x

    def _block(self, x: str, name: str, stride: int) -> str:
        y = self._node("Relu", f"{name}.relu1", self._conv(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = self._conv(y, f"{name}.conv2", f"{name}.bn2", stride=1)
        if stride > 1:
            x = self._conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self._node("Relu", f"{name}.relu2", self._node("Add", f"{name}.add", y, x))

    def _conv(self, x: str, name: str, norm: str, stride: int) -> str:
        """A convolution with the batch normalisation after it folded in."""
        gain, shift, mean, variance = (
            self._weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        gain = gain / np.sqrt(variance + _BATCH_NORM_EPSILON)
        kernel = self._weights[f"{name}.weight"] * gain[:, None, None, None]
        tensors = {f"{name}.weight": kernel, f"{name}.bias": shift - mean * gain}
        self.initializers += [numpy_helper.from_array(array, key) for key, array in tensors.items()]
        return self._node("Conv", name, x, *tensors, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)

    def _node(self, op_type: str, name: str, *inputs: str, **attributes: list[int]) -> str:
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, None, None, None, **attributes))
        return name
