"""Operators and attributes that Paddle's functions no longer produce, but older models hold."""

import paddle

from support.paddle_programs.common import MAP, legacy_op, weights

SMALL_MAP = MAP[:, :, :3, :4].copy()


def legacy_only(x):
    def op(op_type, inputs, results=("Out",), **attributes):
        return legacy_op(op_type, inputs, results, **attributes)[0]

    channel = paddle.linspace(1, 2, 4)
    return (
        op("elementwise_add", {"X": x, "Y": channel}, axis=1),
        op("elementwise_sub", {"X": weights(4, 3), "Y": x}, axis=1),
        op("mul", {"X": x, "Y": weights(12, 3)}, x_num_col_dims=2),
        op("matmul", {"X": x, "Y": x}, transpose_Y=True, alpha=0.5),
        op("affine_channel", {"X": x, "Scale": channel, "Bias": channel * 2}, data_layout="NCHW"),
        op("flatten2", {"X": x}, ["Out", "XShape"], axis=2),
        op("shuffle_channel", {"X": x}, group=2),
        op("top_k", {"X": x}, ["Out", "Indices"], k=3),
        op("mean", {"X": x}),
        op("reverse", {"X": x}, axis=[1]),
        paddle.strided_slice(x, [1, 3], [2**31 - 1, 2], [-1, -1], [-1, -2]),
        op("norm", {"X": x}, ["Out", "Norm"], axis=1, epsilon=0.1),
        op("lrn", {"X": x}, ["Out", "MidOut"], n=3, k=1.5, alpha=0.1, beta=0.6, data_format="NHWC"),
        op("pool2d", {"X": x}, pooling_type="max", ksize=[2, 2], global_pooling=True),
        op(
            "fill_constant_batch_size_like", {"Input": x}, shape=[3, -1], output_dim_idx=1, value=2.0, dtype=5
        ),
    )
