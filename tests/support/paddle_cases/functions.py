"""Families of programs written with the functions that Paddle 2.6 and 3 share."""

import numpy as np
import paddle

from support.paddle_cases.drawing import VERSION, family

if VERSION >= (2, 0):
    import paddle.nn.functional as F
    from paddle.vision import ops as vision

LAYOUTS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def in_some_layout(d, x):
    axes = x.ndim - 2
    if d.random() < 0.7:
        return x, LAYOUTS[axes][0]
    return x.transpose([0, *range(2, 2 + axes), 1]), LAYOUTS[axes][1]


def some_slice(d, size):
    """One that is not empty, since Paddle 2 rejects those. Its bounds are spelt in each possible way."""
    step = d.choice([1, 1, 2, 3, -1, -1, -2, -3])
    while True:
        bounds = [d.choice([None, d.randint(-size, size - 1), d.randint(0, size + 2)]) for _ in range(2)]
        if range(size)[slice(*bounds, step)]:
            return slice(*bounds, step)


def some_index(d, shape):
    return tuple(d.randrange(-size, size) if d.random() < 0.2 else some_slice(d, size) for size in shape)


@family()
def rounding(d):
    x = d.input(d.halves(2, 12))
    return [getattr(paddle, name)(x) for name in ("round", "floor", "ceil", "trunc", "sign")]


@family()
def logarithms(d):
    x = d.input(np.abs(d.normal(3, 5)) * np.float32([1e-12, 1e-6, 1e-3, 1, 9]))
    ratios = [paddle.log1p(x) / x, paddle.expm1(x) / x]  # so that errors count relative to the tiny results
    return ratios, paddle.log10(x), paddle.log2(x), paddle.logit(x / 50, d.choice([None, 0.01]))


@family()
def angles(d):
    values = np.float32([0, -0.0, 1, -1, 2.5, -1e-20, np.inf, -np.inf])
    y, x = np.meshgrid(values, values)
    return paddle.atan2(d.input(y), d.input(x)), paddle.atan2(d.tensor(3, 4), d.tensor(3, 4))


@family()
def activations(d):
    x, limit = d.input(d.halves(2, 6, 2, 3), fixed=[1]), d.choice([0.5, 0.7, 2.0])
    return (
        [F.hardshrink(x, limit), F.softshrink(x, limit), F.thresholded_relu(x, limit), F.tanhshrink(x)],
        [paddle.stanh(x, limit), F.maxout(x, d.choice([2, 3])), F.softplus(x, limit, 2), F.celu(x, limit)],
        [F.hardsigmoid(x), F.hardswish(x), F.mish(x), F.gelu(x, d.flag()), F.relu6(x * 2), F.swish(x)],
    )


@family()
def division(d):
    dtype = d.choice(["int32", "int64", "float32"])
    x = d.input((d.halves(3, 6) * 2).astype(dtype))
    y = d.input(np.array([[3, -3, 2, -5, 1, 4]] * 3, dtype))
    return x // y, x % y, x / y, paddle.divide(x, y), x * 0.5 + 1.5, x.sum(0), x.cumsum(1), x.cast("int32")


@family()
def products(d):
    rows, columns = d.sizes(2, 2)
    a, b, v = (
        d.input(d.normal(rows, columns), [1]),
        d.input(d.normal(columns, rows), [0]),
        d.fixed(d.normal(columns)),
    )
    return (
        [paddle.dot(v, v), paddle.dot(a, a), paddle.mv(a, v), paddle.addmm(a @ b, a, b, 0.5, 2.0)],
        [paddle.dist(a, v, d.choice([0, 1, 2, 3.5, np.inf])), paddle.lerp(a, b.t(), 0.3)],
        [paddle.linalg.norm(a, "fro", [0, 1]), paddle.linalg.norm(a, 2, 1, d.flag()), a @ v, v @ b],
    )


@family()
def slices(d):
    x = d.tensor(*d.sizes(d.randint(1, 3), 2))
    return [x[some_index(d, d.shape_of(x))] * 1 for _ in range(3)]


@family()
def slice_assignment(d):
    x = d.tensor(*d.sizes(d.randint(1, 3), 2))
    index = some_index(d, d.shape_of(x))
    return [paddle.static.setitem(x * 1, index, value) for value in (9.0, x[index] * 2)]


@family()
def squeezing(d):
    x = d.input(d.normal(*(d.choice([1, 1, 3]) for _ in range(4))), fixed=[1, 2])
    ones = [axis for axis, size in enumerate(d.shape_of(x)) if size == 1 or axis in (1, 2)]
    some = x.squeeze(d.sample(ones, d.randint(1, len(ones))))
    return some, x.squeeze().reshape([-1, 1]), x[0, ..., 0].squeeze()


@family()
def rare_edges(d):
    """Those that the random families seldom draw."""
    row, line = d.fixed(np.float32([[[[1, 2, 3, 4]]]])), d.fixed(np.arange(5, dtype=np.float32))
    between_cells = d.fixed(np.float32([[[[-0.5, 0], [0, 0], [0.5, 0]]]]))
    return (
        paddle.static.setitem(line * 1, slice(None, None, -2), 9.0),
        F.grid_sample(row, between_cells, "nearest", align_corners=False),
        F.interpolate(line.reshape([1, 1, 1, 5]), scale_factor=1.1),
        F.pad(row, [-1, 2, 0, 0], "circular"),
        F.interpolate(d.fixed(d.normal(1, 3, 3, 2)), [2, 2], mode="bicubic", data_format="NHWC"),
    )


@family()
def reductions(d):
    x = d.input(d.halves(*d.sizes(3, 2)))
    axis, keep = d.randrange(-3, 3), d.flag()
    axes = d.choice([None, axis, [0, -1]])
    names = ("sum", "mean", "max", "min", "logsumexp")
    return (
        [getattr(paddle, name)(x, axes, keepdim=keep) for name in names],
        [x.argmax(axis, keep), x.argmin(axis, keep), x.argmax(), x.sort(axis, d.flag()), x.topk(2, axis)[0]],
    )


@family()
def unique(d):
    x = d.input((d.halves(d.randint(1, 6), 2) / 3).round().astype(d.choice(["float32", "int32", "int64"])))
    return paddle.unique(x), paddle.unique(
        x, True, True, True, d.choice([None, 0, 1]), d.choice(["int32", "int64"])
    )


@family()
def scattering(d):
    x, axis = d.tensor(4, 4, 4), d.randrange(3)
    index = d.input(d.numbers.randint(0, 4, 4))
    return paddle.index_add(x, index, axis, x * 2), paddle.scatter(x, index, x * 2, overwrite=False)


def interpolation(d, mode, axes):
    x, layout = in_some_layout(d, d.map(axes))
    scales = [0.5, 0.7, 1, 1.1, 1.25, 4 / 3, 1.5, 2, 2.3, 3]
    sides = d.shape_of(d.variables[0])[2:]
    factors = [d.choice([scale for scale in scales if scale * side >= 1]) for side in sides]
    targets = [
        lambda: {"size": d.sizes(axes, 1, 12)},
        lambda: {"size": d.fixed(np.int32(d.sizes(axes, 1, 12)))},
        lambda: {"scale_factor": factors},
        lambda: {"scale_factor": max(factors)},
        lambda: {"scale_factor": 1.1},
        lambda: {"scale_factor": d.fixed(np.float32(factors))},
    ]
    settings = {} if mode == "nearest" else {"align_corners": d.random() < 0.3, "align_mode": d.randrange(2)}
    return [
        F.interpolate(x, mode=mode, data_format=layout, **settings, **each()) for each in d.sample(targets, 3)
    ]


@family()
def nearest(d):
    return interpolation(d, "nearest", d.choice([2, 2, 3]))


@family()
def linear(d):
    return interpolation(d, "linear", 1)


@family()
def bilinear(d):
    return interpolation(d, "bilinear", 2)


@family()
def trilinear(d):
    return interpolation(d, "trilinear", 3)


@family()
def bicubic(d):
    return interpolation(d, "bicubic", 2)


@family()
def grid_sample(d):
    """The sides are powers of 2, or one more, so that a grid of eighths falls exactly between cells."""
    aligned = d.flag()
    x = d.input(d.normal(2, 2, *(d.choice([1, 2, 4, 8]) + aligned for _ in range(2))))
    grid = d.input(np.concatenate([d.halves(2, 3, 5, 2) / d.choice([2, 4]), d.normal(2, 3, 5, 2)], 1), [3])
    return [
        F.grid_sample(x, grid, mode, padding, aligned)
        for mode in ("nearest", "bilinear")
        for padding in ("zeros", "border", "reflection")
    ]


@family()
def affine_grid(d):
    axes = d.choice([2, 2, 3])
    theta, shape = d.input(d.normal(2, axes, axes + 1), fixed=[1, 2]), [2, 1, *d.sizes(axes)]
    return F.affine_grid(theta, d.fixed(np.int32(shape)) if d.flag() else shape, d.flag())


@family()
def padding(d):
    axes = d.randint(1, 3)
    x, layout = in_some_layout(d, d.map(axes, low=4))
    pads = d.sizes(2 * axes, d.choice([0, -1]), 3)
    return [
        F.pad(x, pads, mode, 0.5, layout.replace("W", "L") if axes == 1 else layout)
        for mode in ("constant", "reflect", "replicate", "circular")
    ]


@family()
def shuffles(d):
    factor = d.randint(1, 3)
    sides = [factor * side for side in d.sizes(2, 1, 3)]
    x, layout = in_some_layout(d, d.input(d.normal(6, 2 * factor**2, *sides), fixed=[1, 2, 3]))
    return (
        [F.pixel_unshuffle(x, factor, layout), F.pixel_shuffle(x, factor, layout)],
        F.temporal_shift(x, d.choice([1, 2, 3]), d.choice([0.125, 0.25, 0.3]), data_format=layout),
    )


@family()
def patches(d):
    x = d.map(low=5)
    pads = d.sizes(d.choice([2, 4]), 0, 2)
    window = d.sizes(2, 1, 3), d.sizes(2, 1, 3), pads, d.sizes(2, 1, 2)
    columns = F.unfold(x, *window)
    if len(pads) == 4:
        return columns
    return columns, F.fold(
        d.fixed(d.normal(1, 2 * np.prod(window[0]), count(d, x, window))), list(d.shape_of(x)[2:]), *window
    )


def count(d, x, window):
    kernel, strides, pads, dilations = map(np.array, window)
    return int(np.prod((d.shape_of(x)[2:] + 2 * pads - dilations * (kernel - 1) - 1) // strides + 1))


@family()
def pooling(d):
    axes = d.choice([1, 2, 2, 3])
    x, kernel = d.map(axes, low=4), d.sizes(axes, 2, 4)
    strides, pads = (
        [d.randint(1, width) for width in kernel],
        [d.randint(0, (width - 1) // 2) for width in kernel],
    )
    is_tight = all(stride + pad <= width for stride, pad, width in np.transpose([strides, pads, kernel]))
    ceil_mode = is_tight and d.flag()
    return (
        getattr(F, f"max_pool{axes}d")(x, kernel, strides, pads, ceil_mode=ceil_mode),
        getattr(F, f"avg_pool{axes}d")(
            x, kernel, strides, pads, ceil_mode=ceil_mode, exclusive=ceil_mode or d.flag()
        ),
        [getattr(F, f"adaptive_{kind}_pool{axes}d")(x, d.randint(1, 5)) for kind in ("avg", "max")],
    )


@family()
def unpooling(d):
    x, side, pad = d.input(d.normal(2, 2, *d.sizes(2, 4)), [1, 2, 3]), d.randint(2, 3), d.randint(0, 1)
    pooled, places = F.max_pool2d(x, side, 2, pad, return_mask=True)
    restored = F.max_unpool2d(pooled, places, side, 2, pad, output_size=d.shape_of(x)[2:])
    return pooled, places, restored, F.max_pool3d(d.map(3, low=3), 2, return_mask=True)


@family()
def convolution(d):
    axes, groups = d.choice([1, 2, 2, 3]), d.randint(1, 2)
    x, kernel = d.map(axes, channels=2, low=5), d.sizes(axes, 1, 3)
    window = {"stride": d.sizes(axes, 1, 3), "dilation": d.sizes(axes, 1, 2), "padding": d.sizes(axes, 0, 1)}
    weights = [paddle.assign(d.normal(*shape, *kernel)) for shape in ((4, 2 // groups), (2, 2))]
    extra = [d.randrange(stride) for stride in window["stride"]]
    return (
        getattr(F, f"conv{axes}d")(x, weights[0], groups=groups, **window),
        getattr(F, f"conv{axes}d_transpose")(x, weights[1], groups=groups, output_padding=extra, **window),
    )


@family()
def recurrent(d):
    kind, layers, is_bidirectional = d.choice(["LSTM", "LSTM", "GRU", "SimpleRNN"]), d.randint(1, 3), d.flag()
    settings = {"activation": d.choice(["tanh", "relu"])} if kind == "SimpleRNN" else {}
    direction = "bidirect" if is_bidirectional else "forward"
    layer = getattr(paddle.nn, kind)(3, 4, layers, direction, dropout=d.choice([0, 0.5]), **settings)
    layer.eval()
    x = d.input(d.normal(2, 5, 3), fixed=[2])
    states = None
    if d.flag():
        states = [
            d.input(d.normal(layers * (1 + is_bidirectional), 2, 4), [0, 2])
            for _ in range(1 + (kind == "LSTM"))
        ]
        states = states if kind == "LSTM" else states[0]
    return layer(x, states, d.input(np.int32([5, d.randint(1, 5)])) if d.flag() else None)


@family()
def box_pooling(d):
    x, rois, counts = d.tensor(2, 2, 9, 11), d.input(d.boxes(7), [1]), d.input(np.int32([3, 4]))
    size, scale = tuple(d.sizes(2, 1, 3)), d.choice([0.25, 0.3])
    return (
        vision.roi_pool(x, rois, counts, size, scale),
        vision.roi_align(x, rois, counts, size, scale, d.choice([-1, 1, 2]), d.flag()),
        vision.distribute_fpn_proposals(rois, 2, 4, 3, 12, d.flag(), counts),
    )


@family()
def suppression(d):
    corners, scores = d.input(d.boxes(2, 20), [2]), d.input(d.numbers.rand(2, 3, 20).astype(np.float32))
    limits = d.choice([-1, 8]), d.choice([-1, 10])
    return (
        vision.matrix_nms(
            corners, scores, 0.3, 0.2, *limits, d.flag(), normalized=d.flag(), return_index=True
        ),
        vision.nms(corners[0], d.uniform(0.1, 0.6)),
    )
