"""Elementwise nodes. They become steps of a layer where they can, and else only change their layout."""

import numpy as np
import onnx_ir as ir

from ortops.graph import matching as m
from ortops.graph.values import Value
from ortops.ops.convolution import TO_NHWC
from ortops.optimizer.nhwc.layers import Layer, PerChannel, Source, view_of
from ortops.optimizer.nhwc.maps import Maps, channels_of

# Their other inputs are scalars.
UNARY = tuple(
    """Abs Ceil Celu Clip Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log Mish Neg Reciprocal
    Relu Round Selu Sigmoid Sign Sin Softplus Softsign Sqrt Swish Tanh ThresholdedRelu""".split()  # noqa: SIM905
)
BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "PRelu", "Min", "Max", "Sum", "Mean")


def batch_normalization(maps: Maps, node: ir.Node) -> None:
    x = m.operand(node)
    m.expect(maps.has(x) and len(node.outputs) == 1 and not m.attribute(node, "training_mode", 0))
    m.expect(m.attribute(node, "spatial", 1))
    weight, bias, mean, variance = (maps.per_channel(each, channels_of(x)) for each in m.operands(node)[1:])
    variance = variance + np.float32(m.attribute(node, "epsilon", 1e-5))
    scale = weight / (maps.g.op("Sqrt", variance) if isinstance(variance, Value) else np.sqrt(variance))
    maps.extend(x, [node], node.outputs[0], lambda layer: layer.with_affine(scale, bias - mean * scale))


def affine(maps: Maps, node: ir.Node) -> None:
    """Arithmetic with one constant for each channel."""
    x, other = _two_operands(node)
    if node.op_type != "Div" and not maps.has(x):
        x, other = other, x
    m.expect(maps.has(x) and other in maps.constants and m.rank(other) <= 4)
    sizes = _aligned(other)
    m.expect(sizes[0] == sizes[2] == sizes[3] == 1)
    numbers = maps.per_channel(other, channels_of(x))
    scale: PerChannel | None
    shift: PerChannel | None
    match node.op_type:
        case "Mul":
            scale, shift = numbers, None
        case "Div":
            scale, shift = 1 / numbers, None
        case "Sub" if other is m.operand(node):
            scale, shift = np.full(channels_of(x), -1, np.float32), numbers
        case kind:
            scale, shift = None, -numbers if kind == "Sub" else numbers
    m.expect(not isinstance(scale, np.ndarray) or np.isfinite(scale).all())
    maps.extend(x, [node], node.outputs[0], lambda layer: layer.with_affine(scale, shift))


def gate(maps: Maps, node: ir.Node) -> None:
    """A product with one factor for each image and channel."""
    x, factors = _two_operands(node)
    if m.shape(x, 4)[2:] == (1, 1):
        x, factors = factors, x
    m.expect(maps.has(x) and node.outputs[0] in maps.wanted and m.shape(factors) == (*m.shape(x)[:2], 1, 1))
    maps.layers[node.outputs[0]] = Layer(channels_of(x), maps.sources(x), maps.stored(factors))


def residual(maps: Maps, node: ir.Node) -> None:
    first, second, y = *_two_operands(node), node.outputs[0]
    m.expect(first is not second and m.shape(first, 4) == m.shape(second, 4))
    m.expect(maps.has(first) or maps.has(second))
    m.expect(y in maps.wanted or (maps.has(first) and maps.has(second)))

    def aptness(x: ir.Value) -> tuple[bool, bool]:
        layer = maps.layers[x] if maps.is_private(x, [node]) else None
        if layer is None or layer.residual is not None:
            return False, False
        return layer.convolution is not None, not layer.is_view or len(layer.sources) > 1

    x, other = sorted((first, second), key=aptness, reverse=True)
    in_convolution, in_layer = aptness(x)
    m.expect(in_convolution or y in maps.wanted)
    layer = maps.layers[x] if in_layer else view_of(maps.sources(x))
    source = maps.resized.get(other) if in_convolution else None
    resize, source = source is not None, source or maps.one_source(other)
    if source.upsampling > 1 and not in_convolution:
        source = Source(maps.stored(other), source.channels)
    maps.layers[y] = layer.with_residual(source, resize or source.upsampling > 1)


def unary(maps: Maps, node: ir.Node) -> None:
    m.expect(maps.has(node.inputs[0]) and node.outputs[0] in maps.wanted)
    maps.again(node, [maps.stored(m.operand(node)), *map(maps.optional, node.inputs[1:])])


def broadcasting(maps: Maps, node: ir.Node) -> None:
    operands, y = m.operands(node), node.outputs[0]
    m.expect(any(map(maps.has, operands)) and y in maps.wanted and channels_of(y))
    maps.again(
        node, [maps.stored(each) if maps.has(each) else _channels_last(maps, each) for each in operands]
    )


def _channels_last(maps: Maps, operand: ir.Value) -> Value:
    tensor = maps.plain(operand)
    if all(size == 1 for size in m.shape(operand)):
        return tensor
    return maps.g.transpose(maps.g.unsqueeze(tensor, range(4 - tensor.rank)), TO_NHWC)


def _two_operands(node: ir.Node) -> list[ir.Value]:
    m.expect(len(node.inputs) == 2)
    return m.operands(node)


def _aligned(operand: ir.Value) -> tuple[m.Size, ...]:
    return (1, 1, 1, 1, *m.shape(operand))[-4:]
