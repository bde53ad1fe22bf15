"""Convolutions and matrix products, with the steps around them fused in. They run on the CPU only."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from ortops.ops.fields import FLOAT32, Input, Output, Require, attribute
from ortops.ops.operator import Device, Operator

# In the order of `Activation::Kind` in csrc/cpu/activation.h.
Activation = Literal[
    "none", "relu", "leaky_relu", "clip", "sigmoid", "hard_sigmoid", "silu", "hard_swish",
    "gelu", "gelu_tanh", "mish",
]  # fmt: skip
Layout = Literal["nhwc", "nchw"]
TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)

LONGEST_STEP = 1024  # of strides, dilations and pads
MOST_UPSAMPLING = 16

_HAS_TAPS = Require("w", "1 <= KH <= 4096 and 1 <= KW <= 4096", "a kernel with sides from 1 to 4096")
_FILTERS_IN_GROUPS = Require("group", "M % group == 0", "a divisor of the number of output channels")


def _w_scale(pattern: str) -> Any:
    return Input(pattern, "Multiplies each output channel's weights.", FLOAT32, default=None)


def _bias(pattern: str) -> Any:
    return Input(pattern, "Added to each output channel.", FLOAT32, default=None)


def _residual() -> Any:
    return Input("N _ _ _", "Added to the result. It is always NHWC.", FLOAT32, default=None)


def _maps() -> Any:
    return Output(None, "The result, in `y_layout`.", FLOAT32)


class _Activated(Operator):
    since_version = 2
    devices: ClassVar[tuple[Device, ...]] = ("cpu",)

    activation: Activation = attribute("Applied after the bias.", default="none")
    alpha: float = attribute(
        "The slope of `leaky_relu`, `hard_sigmoid` and `hard_swish`, or the lower end of `clip`.", default=0.0
    )
    beta: float = attribute(
        "The offset of `hard_sigmoid` and `hard_swish`, or the upper end of `clip`.", default=0.0
    )
    y_scale: float = attribute("Multiplies what the activation gives.", default=1.0)
    y_shift: float = attribute("Added after `y_scale`.", default=0.0)


class _Fused(_Activated):
    has_shape_rule = True
    prepares = True

    residual_last: bool = attribute(
        "Add `residual` after `y_shift`, as YOLO does, and not before the activation, as ResNet does.",
        default=False,
    )


class _Convolution(_Fused):
    strides: Sequence[int] = attribute(
        "Along the height and the width.", default=(1, 1), at_least=1, at_most=LONGEST_STEP, length=2
    )
    dilations: Sequence[int] = attribute(
        "Along the height and the width.", default=(1, 1), at_least=1, at_most=LONGEST_STEP, length=2
    )
    pads: Sequence[int] = attribute(
        "Top, left, bottom and right.", default=(0, 0, 0, 0), at_least=0, at_most=LONGEST_STEP, length=4
    )
    group: int = attribute(
        "Groups of channels that are convolved apart.", default=1, at_least=1, at_most=2**24
    )
    x_layout: Layout = attribute("The order of the axes of `x`.", default="nhwc")
    y_layout: Layout = attribute("The order of the axes of `y`.", default="nhwc")
    residual_offset: int = attribute(
        "The first channel of `residual` that is added.", default=0, at_least=0, at_most=2**31 - 1
    )
    resize_residual: bool = attribute(
        "Resize `residual` to the result's height and width, as `Resize` does with `sizes` and the modes "
        "`nearest`, `asymmetric` and `floor`.",
        default=False,
    )


class _Gathering(Operator):
    x_offsets: Sequence[int] = attribute(
        "For each of `x`, the first channel that is read. Empty: 0.",
        default=(),
        at_least=0,
        at_most=2**31 - 1,
    )
    x_channels: Sequence[int] = attribute(
        "For each of `x`, how many channels are read. Empty: all from the offset on.",
        default=(),
        at_least=0,
        at_most=2**31 - 1,
    )
    x_upsampling: Sequence[int] = attribute(
        "For each of `x`, how often each row and each column is repeated. Empty: 1.",
        default=(),
        at_least=1,
        at_most=MOST_UPSAMPLING,
    )


class NhwcConv2d(_Gathering, _Convolution):
    """A convolution on channels-last maps, fused with the steps before and after it.

        input = scale * concatenation of upsampled slices of x
        sum   = Conv(input, w_scale * w) + bias
        y     = y_scale * activation(sum + residual) + y_shift
        y     = y_scale * activation(sum) + y_shift + residual, with residual_last

    `hard_sigmoid` is `clip(alpha * v + beta, 0, 1)`, and `hard_swish` is `v` times that. Constant weights are
    packed when the session is made. A NaN or infinity in the input always reaches the output. Winograd's
    algorithm, which computes most 3×3 layers, may turn it into NaN for up to 6 pixels around.
    """

    conditions = [_HAS_TAPS, _FILTERS_IN_GROUPS]

    w: str = Input("M C KH KW", "The weights, as `Conv` takes them.", FLOAT32)
    w_scale: str | None = _w_scale("M")
    bias: str | None = _bias("M")
    residual: str | None = _residual()
    scale: str | None = Input(
        "N 1 1 C*group", "Multiplies each image's input channels: squeeze-and-excite.", FLOAT32, default=None
    )
    x: Sequence[str] = Input("N _ _ _", "The maps whose channels make up the input.", FLOAT32, variadic=True)
    y: str = _maps()
    auto_pad: Literal["notset", "same_upper", "same_lower"] = attribute(
        "As in `Conv`. Unless it is `notset`, it overrides `pads`.", default="notset"
    )


class NhwcConvTranspose(_Convolution):
    """`ConvTranspose` on channels-last maps, with the bias, residual and activation of `NhwcConv2d`."""

    conditions = [_HAS_TAPS, Require("group", "C % group == 0", "a divisor of the number of input channels")]

    w: str = Input("C M KH KW", "The weights, as `ConvTranspose` takes them.", FLOAT32)
    w_scale: str | None = _w_scale("M*group")
    bias: str | None = _bias("M*group")
    residual: str | None = _residual()
    x: str = Input("N _ _ _", "The maps.", FLOAT32)
    y: str = _maps()
    output_padding: Sequence[int] = attribute(
        "Rows added at the bottom, and columns at the right.",
        default=(0, 0),
        at_least=0,
        at_most=LONGEST_STEP,
        length=2,
    )


class NhwcDeformConv(_Convolution):
    """`DeformConv` on channels-last maps, with the bias, residual and activation of `NhwcConv2d`.

    An offset that is NaN or infinite makes the outputs of its pixel NaN.
    """

    conditions = [
        _HAS_TAPS,
        _FILTERS_IN_GROUPS,
        Require("offset_group", "C * group % offset_group == 0", "a divisor of the number of input channels"),
    ]

    w: str = Input("M C KH KW", "The weights, as `DeformConv` takes them.", FLOAT32)
    w_scale: str | None = _w_scale("M")
    bias: str | None = _bias("M")
    residual: str | None = _residual()
    x: str = Input("N _ _ _", "The maps.", FLOAT32)
    offset: str = Input("N 2*offset_group*KH*KW H W", "How far each tap moves: down, then right.", FLOAT32)
    mask: str | None = Input("N offset_group*KH*KW H W", "Multiplies each sample.", FLOAT32, default=None)
    y: str = _maps()
    offset_group: int = attribute(
        "Groups of input channels that have offsets of their own.", default=1, at_least=1, at_most=2**24
    )


class FusedLinear(_Fused):
    """`MatMul` by a matrix, with the bias, residual and activation of `NhwcConv2d`.

    A constant matrix is packed when the session is made.
    """

    w: str = Input("A B", "The matrix: [K, M], or [M, K] with `transposed`.", FLOAT32)
    w_scale: str | None = _w_scale("A*transposed+B*(1-transposed)")
    bias: str | None = _bias("A*transposed+B*(1-transposed)")
    residual: str | None = Input("*Y", "Added to the result, whose shape it has.", FLOAT32, default=None)
    x: str = Input("*S", "Rows of K numbers, along the last axis.", FLOAT32)
    y: str = Output(None, "The shape of `x`, with M in the place of K.", FLOAT32)
    transposed: bool = attribute("`w` has a row for each output, as `Gemm` with `transB`.", default=False)
