"""Two convolutions of one map that are added, as in RepVGG, are one with the sum of their weights."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ortops import ops
from ortops.graph import matching as m
from ortops.graph.values import Value
from ortops.optimizer.nhwc.layers import Convolution, Layer
from ortops.optimizer.nhwc.maps import Maps


def merge_branches(maps: Maps, node: ir.Node) -> None:
    operands = m.operands(node)
    m.expect(
        len(set(operands)) == len(operands) == 2 and all(maps.is_private(each, [node]) for each in operands)
    )
    small, large = sorted(
        (maps.layers[each] for each in operands), key=lambda each: _linear(each).weights.shape
    )
    inner, outer = _linear(small), _linear(large)
    m.expect(small.sources == large.sources and small.channels == large.channels)
    m.expect(
        {**inner.fields, "pads": outer.fields["pads"]} == outer.fields and outer.fields["dilations"] == [1, 1]
    )
    # With these zeros around it, the smaller kernel must have the size and the place of the larger.
    zeros = [more - less for more, less in zip(outer.fields["pads"], inner.fields["pads"], strict=True)]
    kernel = [m.fixed(inner.weights.shape[2 + axis]) + zeros[axis] + zeros[2 + axis] for axis in range(2)]
    m.expect(min(zeros) >= 0 and tuple(kernel) == outer.weights.shape[2:])
    padded = maps.g.op("Pad", _weights(maps, small), [0, 0, *zeros[:2], 0, 0, *zeros[2:]])
    merged = replace(large, convolution=replace(outer, weights=_weights(maps, large) + padded), scale=None)
    maps.layers[node.outputs[0]] = merged.with_affine(None, small.bias)


def _linear(layer: Layer) -> Convolution:
    step = layer.convolution
    if step is None or step.operator is not ops.NhwcConv2d or "auto_pad" in step.fields:
        raise m.NoMatch
    m.expect(layer.gate is None and layer.residual is None and layer.activation is None)
    return step


def _weights(maps: Maps, layer: Layer) -> Value:
    g, weights = maps.g, maps.g.cast(_linear(layer).weights, np.float32)
    return (
        weights
        if layer.scale is None
        else weights * g.unsqueeze(g.tensor(layer.scale, weights.dtype), [1, 2, 3])
    )
