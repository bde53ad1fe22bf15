"""Element-wise, layout, indexing and reducing operators: each program with its inputs."""

import numpy as np
import paddle
import paddle.nn.functional as F

from support.paddle_programs.common import MAP, X, integers, legacy_op, normal, weights


def each(names, module, *arguments):
    return [getattr(module, name)(*arguments) for name in names.split()]


def assigned(x, index, value):
    x = x * 1
    if not paddle.in_dynamic_mode():
        return paddle.static.setitem(x, index, value)
    x[index] = value
    return x


def group_norm(x, scale, bias):
    if hasattr(F, "group_norm"):
        return F.group_norm(x, 2, 0.001, scale, bias)
    inputs = {"X": x, "Scale": scale, "Bias": bias}
    return legacy_op("group_norm", inputs, ["Y", "Mean", "Variance"], groups=2, epsilon=0.001)[0]


HALVES = np.arange(-12, 12, dtype=np.float32).reshape(2, 12) / 4
DIVISORS = np.array([[3, -3, 2, -5]] * 3)

CASES = {
    "unary": (
        lambda x: (
            each("abs asinh atan ceil cos cosh erf exp floor sign sin sinh square tanh neg", paddle, x),
            each("acosh log log2 reciprocal rsqrt sqrt", paddle, x * x + 1.5),
            each("acos asin atanh tan", paddle, paddle.sin(x) * 0.9),
        ),
        [X],
    ),
    "rounding": (lambda x: each("round floor ceil sign", paddle, x), [HALVES]),
    "not_finite": (
        lambda x: each("isnan isinf isfinite", paddle, x),
        [np.float32([[1, np.nan, np.inf, -np.inf]] * 2)],
    ),
    "activations": (
        lambda x: (
            each("relu relu6 sigmoid hardsigmoid hardswish swish silu mish gelu selu elu celu", F, x),
            each("softsign softplus log_sigmoid leaky_relu hardtanh softmax log_softmax", F, x),
        ),
        [X * 4],
    ),
    "activation_attributes": (
        lambda x: (
            [F.leaky_relu(x, slope) for slope in (0.1, 0.0, 1.5, -0.3)],
            [F.hardsigmoid(x, 0.3, 0.4), F.gelu(x, True), F.elu(x, 0.4), F.celu(x, 0.7), F.selu(x, 1.2, 2.0)],
            [F.softplus(x, 2, 3), F.hardtanh(x, -0.5, 2), F.softmax(x, 1), F.log_softmax(x, 0)],
            [
                F.dropout(x, 0.3, training=False, mode=mode)
                for mode in ("upscale_in_train", "downscale_in_infer")
            ],
        ),
        [X * 3],
    ),
    "prelu": (
        lambda x: (
            F.prelu(x, paddle.full([1], 0.3)),
            F.prelu(x, paddle.arange(4, dtype="float32")),
            F.prelu(x, paddle.arange(11, dtype="float32"), data_format="NHWC"),
        ),
        [MAP],
    ),
    "binary": (
        lambda x, y: (
            each("add subtract multiply divide maximum minimum remainder floor_divide", paddle, x, y),
            [
                paddle.pow(x * x, y),
                x**2,
                2 - x,
                3 / x,
                paddle.add_n([x, x, x * y]),
                paddle.where(x > y, x, x * 2),
            ],
        ),
        [X, normal(3, 1, 5)],
    ),
    "integer_arithmetic": (
        lambda x, y: (
            each("add subtract multiply divide maximum minimum remainder floor_divide", paddle, x, y),
            each("bitwise_and bitwise_or bitwise_xor", paddle, x, y),
            [
                x * 3 + 1,
                x / y,
                x**2,
                paddle.clip(x, min=-2),
                paddle.clip(x.cast("int32"), max=3),
                ~x,
                x.abs(),
            ],
        ),
        [integers(-9, 9, 3, 4), DIVISORS],
    ),
    "comparisons": (
        lambda x, y: (
            each("equal not_equal less_than less_equal greater_than greater_equal", paddle, x, y),
            each("logical_and logical_or logical_xor bitwise_and bitwise_or", paddle, x > 0, y > 0),
            [paddle.logical_not(x), ~(x > 0), paddle.logical_and(x, y)],
        ),
        [integers(-2, 2, 3, 4).astype(np.float32), integers(-2, 2, 3, 4, seed=1).astype(np.float32)],
    ),
    "scale_clip_cast": (
        lambda x: (
            [paddle.scale(x, 2.5, 1.5, after) for after in (True, False)],
            [paddle.scale(x, x.max().reshape([1]), 1), paddle.clip(x, -1, 0.5), paddle.clip(x, max=x.mean())],
            [(x * 3).cast(dtype) for dtype in ("int32", "int64", "bool", "float64", "float16")],
        ),
        [X],
    ),
    "creation": (
        lambda x: (
            [paddle.full([paddle.shape(x)[0], 2], 1.5), paddle.full(paddle.shape(x), 7, "int32")],
            [
                paddle.full([2], x.max()),
                paddle.full([2], float("-inf")),
                paddle.full([1], 2**40 + 1, "int64"),
            ],
            [paddle.zeros_like(x), paddle.ones_like(x, "int64"), paddle.full_like(x, 2.5)],
            [paddle.assign(np.int64([[1, 2], [3, 4]])), paddle.assign(np.float32([0.1, np.inf]))],
            [
                paddle.arange(paddle.shape(x)[0]),
                paddle.arange(9, 1, -3),
                paddle.arange(0.5, 3, 0.75, "float32"),
            ],
            [
                paddle.linspace(-1, 1, paddle.shape(x)[2].cast("int32")),
                paddle.linspace(2, 5, 1),
                paddle.eye(3, 4),
            ],
            [paddle.meshgrid(x[:, 0, 0], x[0, :, 0], x[0, 0]), F.one_hot(x.argmax(1), 6), paddle.numel(x)],
        ),
        [X],
    ),
    "reshaping": (
        lambda x: (
            [
                x.reshape([0, -1]),
                x.reshape([-1, 2, 2, 5]),
                x.reshape([paddle.shape(x)[1], -1, paddle.shape(x)[0]]),
            ],
            [x.flatten(), x.flatten(1), x.flatten(0, 1), x.transpose([2, 0, 1]), x.unsqueeze([0, -1, 2])],
            [x[:, :1].squeeze(1), x.reshape([-1, 1, 5, 1]).squeeze([1, 2]), x.sum().flatten()],
            [x.flip([0, -1]), paddle.roll(x, [1, -7], [1, 2]), paddle.roll(x, 4), x.tril(1), x.triu(-1)],
        ),
        [X],
    ),
    "joining": (
        lambda x: (
            [paddle.concat([x, x * 2], axis) for axis in (0, -1)],
            [paddle.stack([x, x * 2], axis) for axis in (0, 2, -1)],
            [
                paddle.split(x, 2, 1),
                paddle.split(x, [1, -1, 2], -1),
                paddle.split(x, [paddle.shape(x)[0], -1], 2),
            ],
            [paddle.unbind(x.reshape([-1, 2, 5]), 1), paddle.unstack(x.reshape([-1, 3]), -1)],
        ),
        [X],
    ),
    "repeating": (
        lambda x: (
            [x[:, :1].expand([-1, 3, -1]), x[:, :, :1].expand([2, paddle.shape(x)[0], 4, 2])],
            [x.tile([2]), x.tile([2, 1, 1, 3]), x.tile([paddle.shape(x)[0], 1]), x.repeat_interleave(2, 1)],
            paddle.broadcast_tensors([x[:, :1], x[0]]),
        ),
        [X],
    ),
    "shuffles": (
        lambda x: (
            [F.pixel_shuffle(x, 2), F.pixel_shuffle(x.transpose([0, 2, 3, 1]), 2, "NHWC")],
            [F.channel_shuffle(x, 2), F.channel_shuffle(x[..., :6], 3, "NHWC")],
        ),
        [normal(2, 8, 3, 7)],
    ),
    "padding": (
        lambda x: (
            [F.pad(x, [1, 2, 0, 3], mode, 0.5) for mode in ("constant", "reflect", "replicate", "circular")],
            [F.pad(x, [1, 2, 0, 3], data_format="NHWC"), F.pad(x, [0, 1, 1, 0, 2, 0, 0, 3], value=2)],
        ),
        [MAP],
    ),
    "slices": (
        lambda x: (
            [
                x[1],
                x[-1],
                x[:, 1:3],
                x[..., -2:],
                x[0, :, -1],
                x[1, 2, 3],
                x[:, 3:3],
                x[:, :99],
                x[:, None, 2],
            ],
            [x[::2], x[:, ::-1], x[..., 3:0:-2], x[1, 1::2], x[..., -1:-4:-1], x[..., 1::-1], x[..., -9:4:3]],
        ),
        [X],
    ),
    "computed_slices": (
        lambda x, i: (x[i[0]], x[i[1]], x[:, i[0] : i[0] + 2], x[i[0], :, : i[1]], x[:, i[0] :: 2]),
        [X, np.int64([1, -1])],
    ),
    "slice_assignment": (
        lambda x, i: [
            assigned(x, index, value)
            for index, value in [
                (np.s_[1], 2.0),
                (np.s_[-1, 1:3], x[0, :2]),
                (np.s_[:, ::2, 1:], x[:, :2, :1]),
                (np.s_[:, 3:0:-1], x[:, 1:]),
                (np.s_[:, 2, None], x[:, :1]),
                (np.s_[:, 3:3], 5.0),
                (np.s_[i[0] : 9, 0 : i[1]], x[0, 0]),
                (np.s_[:, :, i[0]], x[..., 0]),
            ]
        ],
        [X, np.int64([1, -1])],
    ),
    "advanced_indexing": (
        lambda x, i: (
            [x[i], x[:, i], x[i, i], x[x > 0], x[x[:, 0, 0] > 0]],
            [assigned(x, x > 0, 0.5), assigned(x, (i, i), x[0, 0])],
        ),
        [X, np.int64([2, 0])],
    ),
    "gathering": (
        lambda x, i: (
            [paddle.gather(x, i[0], axis) for axis in (0, 1, 2)],
            [paddle.gather(x, i[:, :1]), paddle.gather(x, i[0, 0], 1), paddle.index_select(x, i[1], 2)],
            [
                paddle.gather_nd(x, i),
                paddle.gather_nd(x, i.cast("int32")[:, :1]),
                paddle.index_sample(x[:, 0], i),
            ],
            [
                paddle.take_along_axis(x[:, 0], i, 1, False),
                F.embedding(i, x[0]),
                F.embedding(i, x[0], padding_idx=1),
            ],
            [paddle.nonzero(x > 0), paddle.nonzero(i), paddle.masked_select(x, x > 0), paddle.nonzero(x > 9)],
        ),
        [X, integers(0, 3, 3, 2)],
    ),
    "scattering": (
        lambda x, i: (
            [paddle.scatter(x, i[:2], x[:2] * 2), paddle.scatter(x, i, x * 2, overwrite=False)],
            paddle.scatter_nd_add(x, i.unsqueeze(1), x),
            paddle.put_along_axis(x[:, 0], i.unsqueeze(1), x[:, 1, :1], 1, broadcast=False),
            paddle.put_along_axis(x[:, 0], i.unsqueeze(1), x[:, 1, :1], 1, "add", broadcast=False),
        ),
        [X, np.int64([2, 0, 2])],
    ),
    "sorting": (
        lambda x: (
            [
                paddle.topk(x, 2),
                paddle.topk(x, 3, 1, largest=False),
                paddle.topk(x, paddle.shape(x)[0].cast("int32")),
            ],
            [paddle.argsort(x, 1), paddle.argsort(x, descending=True), paddle.sort(x, 0)],
            [x.argmax(), x.argmax(1, keepdim=True), x.argmin(-1, dtype="int32")],
        ),
        [X],
    ),
    "reductions": (
        lambda x: (
            [
                each("sum mean max min prod amax amin logsumexp", paddle, x, axis)
                for axis in (None, 1, [0, -1])
            ],
            [x.sum(-1, keepdim=True), x.mean([1, 2], keepdim=True), x.max(keepdim=True), x.sum(1, "float64")],
            [(x > 0).sum(1), (x > 0).all(2), (x > 1).any([0, 1], keepdim=True), (x[:, :0] > 0).any(1)],
            [(x * 9).cast("int32").sum(0), (x * 9).cast("int64").max(1), (x * 3).cast("int32").prod(1)],
            [
                x.cumsum(1),
                x.cumsum(),
                F.normalize(x, axis=2),
                [paddle.norm(x, p, 1) for p in (1, 2, 3, np.inf)],
            ],
        ),
        [X],
    ),
    "products": (
        lambda x, y: (
            [paddle.matmul(x, y, transpose_y=True), paddle.matmul(x, y, transpose_x=True), x @ y[0, 0]],
            [paddle.bmm(x, y.transpose([0, 2, 1])), F.linear(x, y[0].t(), y[0, :, 0])],
            paddle.einsum("bik,bjk->bij", x, y),
        ),
        [X, normal(3, 4, 5, seed=1)],
    ),
    "normalization": (
        lambda x: (
            F.batch_norm(x, *[paddle.linspace(0.5, 2, 4) * k for k in (1, 2, 3, 4)], epsilon=0.001),
            F.batch_norm(x, *[paddle.linspace(0.5, 2, 11) * k for k in (1, 2, 3, 4)], data_format="NHWC"),
            F.layer_norm(x, [9, 11], epsilon=0.001),
            F.layer_norm(x, 11, paddle.linspace(0.5, 2, 11), paddle.linspace(-1, 1, 11)),
            F.instance_norm(x, weight=weights(4), bias=weights(4) + 1, eps=0.001),
            group_norm(x, weights(4), weights(4) + 1),
            F.local_response_norm(x, 3, 0.1),
        ),
        [MAP],
    ),
}
