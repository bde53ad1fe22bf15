"""Random convolutional networks, made of the blocks and spellings that exporters write."""

import math

import numpy as np
import onnx_ir as ir

from ortops.graph.builder import Builder

WIDTHS = (1, 3, 4, 8, 12, 16, 20, 32)


class Network:
    """A block takes a map and gives another. `sizes` has the true shapes, which the model may leave open."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.g = Builder(self.pick(9, 11, 13, 17, 18, 20))
        shape = [self.pick(1, 1, 2), self.pick(3, 4), self.pick(8, 12, 13, 16), self.pick(8, 9, 16, 20)]
        self.is_dynamic = self.chance(0.4)
        x = self.g.input("x", np.float32, ["N", shape[1], "H", "W"] if self.is_dynamic else shape)
        self.feeds = {"x": self.rng.standard_normal(shape, np.float32)}
        self.batch, self.sizes, self.maps = shape[0], {x: tuple(shape[1:])}, []
        self.weights = {}
        x = self.conv(x)
        for _ in range(self.rng.integers(3, 12)):
            self.maps.append(x)
            x = self.pick(*BLOCKS)(self, x)
        ends = [x, *(each for each in self.maps if self.chance(0.12))]
        outputs = {f"y{index}": self.pick(*HEADS)(self, end) for index, end in enumerate(ends)}
        self.model = ir.to_proto(self.g.model(outputs))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def normal(self, *shape, spread=1.0):
        return np.asarray(self.rng.standard_normal(shape) * spread, np.float32)

    def positive(self, *shape):
        return np.asarray(self.rng.uniform(0.5, 1.5, shape), np.float32)

    def sized(self, y, like, channels=None, height=None, width=None):
        self.sizes[y] = tuple(
            new or old for new, old in zip((channels, height, width), self.sizes[like], strict=True)
        )
        return y

    def filters(self, *shape):
        """Layers of one shape often share their weights."""
        if shape not in self.weights or self.chance(0.5):
            self.weights[shape] = self.g.constant(self.normal(*shape, spread=math.prod(shape[1:]) ** -0.5))
        return self.weights[shape]

    def conv(self, x, channels=None, keeps_size=False):
        old, *sizes = self.sizes[x]
        group = self.pick(1, 1, 1, old, math.gcd(old, 4))
        group = math.gcd(group, channels) if channels else group
        channels = channels or (
            old * self.pick(1, 1, 2) if group == old > 1 else group * self.pick(*WIDTHS[:6])
        )
        kernel, dilation = self.pick((1, 1), (3, 3), (3, 3), (5, 5), (1, 3)), self.pick(1, 1, 1, 2)
        stride = 1 if keeps_size else self.pick(1, 1, 2)
        pads, source = [dilation * (size // 2) for size in kernel] * 2, x
        settings = {"pads": pads}
        if self.chance(0.15):
            source, settings = self.g.op("Pad", x, [0, 0, *pads[:2], 0, 0, *pads[2:]]), {}
        elif dilation == 1 and self.chance(0.15):
            settings = {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER")}
        weights, bias = self.filters(channels, old // group, *kernel), self.pick(None, self.normal(channels))
        y = self.g.op(
            "Conv",
            source,
            weights,
            bias,
            group=group,
            strides=[stride] * 2,
            dilations=[dilation] * 2,
            **settings,
        )
        y = self.sized(y, x, channels, *(-(-size // stride) for size in sizes))
        y = self.affine(y) if self.chance(0.5) else y
        return self.activation(y) if self.chance(0.6) else y

    def conv_transpose(self, x):
        (old, height, width), channels = self.sizes[x], self.pick(*WIDTHS)
        if height * width > 400:
            return x
        kernel, pad, extra = self.pick((2, 0, 0), (3, 1, 1), (4, 1, 0))
        settings = {"strides": [2, 2], "pads": [pad] * 4, "output_padding": [extra] * 2}
        y = self.g.op(
            "ConvTranspose", x, self.filters(old, channels, kernel, kernel), self.normal(channels), **settings
        )
        return self.affine(self.sized(y, x, channels, 2 * height, 2 * width))

    def affine(self, x):
        g, channels = self.g, self.sizes[x][0]
        shape = self.pick((), (1,), (channels, 1, 1), (1, channels, 1, 1))
        scale, shift = self.positive(*shape), self.normal(*shape)
        statistics = (
            self.positive(channels),
            self.normal(channels),
            self.normal(channels),
            self.positive(channels),
        )
        spell = self.pick(
            lambda: g.op("BatchNormalization", x, *statistics, epsilon=1e-3),
            lambda: x * scale + shift,
            lambda: (x - shift) / scale,
            lambda: shift - x,
            lambda: g.op("Add", shift, g.op("Mul", scale, x)),
        )
        return self.sized(spell(), x)

    def activation(self, x):
        g = self.g
        spell = self.pick(
            *(
                lambda kind=kind: g.op(kind, x)
                for kind in ("Relu", "Sigmoid", "HardSwish", "Mish", "Tanh", "Elu")
            ),
            lambda: g.op("LeakyRelu", x, alpha=0.1),
            lambda: g.op("HardSigmoid", x),
            lambda: g.op("PRelu", x, self.positive(*self.pick((1,), (self.sizes[x][0], 1, 1)))),
            lambda: g.clip(x, self.pick(None, -0.5, 0.0), self.pick(None, 0.7, 6.0)),
            lambda: x * g.op("Sigmoid", x),
            lambda: g.op("Sigmoid", x * 1.702) * x,
            lambda: x * g.clip(x + 3, 0, 6) / 6,
            lambda: x * (g.op("Erf", x / math.sqrt(2)) + 1) * self.pick(0.5, 0.5, 0.6),
            lambda: (x * 0.5) * (1 + g.op("Tanh", (x + 0.044715 * (x * x * x)) * math.sqrt(2 / math.pi))),
        )
        return self.sized(spell(), x)

    def alike(self, x, channels=None):
        """Another map of the same height and width: an earlier one, or a new one."""
        wanted = (channels, *self.sizes[x][1:])
        earlier = [
            each for each in self.maps if (channels and self.sizes[each][0], *self.sizes[each][1:]) == wanted
        ]
        return (
            self.pick(*earlier) if earlier and self.chance(0.6) else self.conv(x, channels, keeps_size=True)
        )

    def residual(self, x):
        channels = self.sizes[x][0]
        pair = self.conv(x, channels, keeps_size=True), self.alike(x, channels)
        y = self.sized(
            self.g.op(self.pick("Add", "Add", "Add", "Sum", "Sub", "Max"), *pair[:: self.pick(1, -1)]), x
        )
        return self.activation(y) if self.chance(0.5) else y

    def branches(self, x):
        channels, height, width = self.sizes[x]
        stride, results = self.pick(1, 2), []
        for size in (self.pick(3, 5), self.pick(1, 1, 3)):
            weights, bias = self.filters(8, channels, size, size), self.pick(None, self.normal(8))
            y = self.g.op("Conv", x, weights, bias, pads=[size // 2] * 4, strides=[stride] * 2)
            y = self.sized(y, x, 8, -(-height // stride), -(-width // stride))
            results.append(self.affine(y) if self.chance(0.7) else y)
        return self.activation(self.sized(self.g.op("Add", *results[:: self.pick(1, -1)]), results[0]))

    def concat(self, x):
        parts = [x, *(self.alike(x) for _ in range(self.pick(1, 2, 3)))]
        channels = sum(self.sizes[part][0] for part in parts)
        return self.sized(self.g.concat(parts, 1), x, channels) if channels <= 96 else self.conv(x, 8)

    def split(self, x):
        if (channels := self.sizes[x][0]) < 2:
            return x
        first = int(self.rng.integers(1, channels))
        if self.chance(0.5):
            parts = self.g.ops("Split", x, [first, channels - first], results=2, axis=1)
        else:
            parts = [
                self.g.slice(x, [1], [start], [end]) for start, end in ((0, first), (first - channels, 999))
            ]
        self.maps.append(self.sized(parts[0], x, first))
        rest = self.sized(parts[1], x, channels - first)
        return self.sized(self.g.concat([self.residual(rest), *parts], 1), x, 2 * channels - first)

    def pool(self, x):
        kernel, stride, pad = self.pick((2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (5, 1, 2))
        if min(self.sizes[x][1:]) < max(kernel, 3):
            return x
        rounds_up = self.g.opset >= 10 and self.chance(0.3)
        settings = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}
        if kind := self.pick("", "Average"):
            settings["count_include_pad"] = int(not rounds_up and self.chance(0.5))
        y = self.g.op(f"{kind or 'Max'}Pool", x, ceil_mode=rounds_up or None, **settings)
        sizes = (
            (size + 2 * pad - kernel + rounds_up * (stride - 1)) // stride + 1 for size in self.sizes[x][1:]
        )
        return self.sized(y, x, None, *sizes)

    def resize(self, x):
        _, height, width = self.sizes[x]
        if self.g.opset < 11 or height * width > 300:
            return x
        settings = self.pick(
            {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
            {"nearest_mode": self.pick("round_prefer_floor", "round_prefer_ceil", "ceil")},
            {"mode": "linear", "coordinate_transformation_mode": self.pick("half_pixel", "align_corners")},
        )
        if self.chance(0.5):
            factors = self.pick((2, 2), (2, 2), (3, 3), (1, 2), (1.5, 1.5))
            y = self.g.op("Resize", x, None, np.float32([1, 1, *factors]), **settings)
            return self.sized(y, x, None, int(height * factors[0]), int(width * factors[1]))
        lateral = self.conv(self.pick(*self.maps), self.sizes[x][0], keeps_size=True)
        top = self.g.op("Resize", x, None, None, self.g.op("Shape", lateral), shape=lateral.shape, **settings)
        return self.sized(lateral + top, lateral)

    def squeeze_and_excite(self, x):
        channels = self.sizes[x][0]
        mean = self.g.op("GlobalAveragePool", x) if self.chance(0.5) else self.g.op("ReduceMean", x, [2, 3])
        gate = self.g.op("Sigmoid", self.g.op("Conv", mean, self.filters(channels, channels, 1, 1)))
        return self.sized(self.pick(x * gate, gate * x), x)

    def shuffle(self, x):
        channels, height, width = self.sizes[x]
        groups = math.gcd(channels, self.pick(2, 4, 3))
        matrix = self.g.op("Reshape", x, [0, groups, channels // groups, height, width])
        return self.sized(
            self.g.op("Reshape", self.g.transpose(matrix, (0, 2, 1, 3, 4)), [0, *self.sizes[x]]), x
        )

    def space_and_depth(self, x):
        channels, height, width = self.sizes[x]
        if channels % 4 == 0 and height * width < 300:
            y = self.g.op(
                "DepthToSpace", x, blocksize=2, mode=self.pick("DCR", "CRD") if self.g.opset > 9 else None
            )
            return self.sized(y, x, channels // 4, 2 * height, 2 * width)
        if height % 2 or width % 2:
            return x
        return self.sized(self.g.op("SpaceToDepth", x, blocksize=2), x, 4 * channels, height // 2, width // 2)

    def crop_or_pad(self, x):
        _, height, width = self.sizes[x]
        if min(height, width) < 3:
            return x
        if self.chance(0.5):
            return self.sized(self.g.slice(x, [3, 2], [1, 0], [999, -1]), x, None, height - 1, width - 1)
        settings = self.pick({"mode": "reflect"}, {"mode": "edge"}, {})
        y = self.g.op(
            "Pad", x, [0, 0, 1, 0, 0, 0, 0, 2], None if settings else np.float32(self.pick(0, 1)), **settings
        )
        return self.sized(y, x, None, height + 1, width + 2)

    def across_channels(self, x):
        """Spatial attention, the normalization of ConvNeXt, or a node that stays in the old layout."""
        g, channels = self.g, self.sizes[x][0]
        spell = self.pick(
            lambda: x * g.op("Sigmoid", g.op("ReduceMax", x, [1])),
            lambda: x - g.op("ReduceMean", x, [1]),
            lambda: g.transpose(
                g.op("MatMul", g.transpose(x, (0, 2, 3, 1)), self.filters(channels, channels)), (0, 3, 1, 2)
            ),
            lambda: g.op("Softmax", x, axis=-1),
            lambda: g.op("Identity", x),
            lambda: x + self.normal(*self.sizes[x][1:]),
        )
        return self.sized(spell(), x)

    def branch(self, x):
        def arm():
            y = self.sized(self.g.op("Conv", x, self.normal(4, self.sizes[x][0], 1, 1)), x, 4)
            return [self.g.op("Conv", self.activation(y), self.normal(4, 4, 3, 3, spread=0.2), pads=[1] * 4)]

        return self.sized(self.g.branch(self.g.size(x, 0) > 1, arm, arm)[0], x, 4)

    def pixels_as_rows(self, x):
        return self.g.transpose(self.g.op("Reshape", x, [0, 0, -1]), (0, 2, 1))

    def anchors(self, x):
        channels, height, width = self.sizes[x]
        count = math.gcd(channels, 4)
        split = self.g.op("Reshape", x, [0, count, channels // count, height, width])
        return self.g.transpose(split, self.pick((0, 3, 4, 1, 2), (0, 1, 3, 4, 2), (0, 2, 1, 4, 3)))


BLOCKS = [
    *[Network.conv] * 5,
    *[Network.residual, Network.branches, Network.concat, Network.split, Network.pool, Network.resize] * 2,
    *(
        Network.conv_transpose,
        Network.affine,
        Network.activation,
        Network.squeeze_and_excite,
        Network.shuffle,
    ),
    *(Network.space_and_depth, Network.crop_or_pad, Network.across_channels, Network.branch),
]
HEADS = [
    *[lambda network, x: x] * 3,
    lambda network, x: network.g.transpose(x, (0, 2, 3, 1)),
    lambda network, x: network.g.op("ReduceMean", x, [2, 3], keepdims=0),
    lambda network, x: network.g.op("Shape", x),
    Network.pixels_as_rows,
    Network.anchors,
]
