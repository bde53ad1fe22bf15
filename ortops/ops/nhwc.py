"""The steps between convolutions, on channels-last maps. They run on the CPU only."""

from collections.abc import Sequence
from typing import Literal

from ortops.ops.convolution import LONGEST_STEP, _Activated, _Gathering
from ortops.ops.fields import FLOAT32, INT64, Input, Output, Require, attribute
from ortops.ops.operator import Operator

_HAS_PIXELS = Require("x", "0 < H <= 1 << 24 and 0 < W <= 1 << 24", "a height and a width from 1 to 2^24")


class NhwcElementwise(_Activated, _Gathering):
    """What `NhwcConv2d` does before and after its convolution, for maps that have none beside them.

    input = concatenation of upsampled slices of x, with its channels shuffled
    sum   = input * scale * factors + bias
    y     = y_scale * activation(sum + residual) + y_shift
    y     = y_scale * activation(sum) + y_shift + residual, with residual_last
    """

    has_shape_rule = True

    factors: str | None = Input("C", "Multiplies each channel.", FLOAT32, default=None)
    bias: str | None = Input("C", "Added to each channel.", FLOAT32, default=None)
    residual: str | None = Input("N _ _ _", "Maps of the result's height and width.", FLOAT32, default=None)
    scale: str | None = Input(
        "N 1 1 C", "Multiplies each image's channels: squeeze-and-excite.", FLOAT32, default=None
    )
    x: Sequence[str] = Input("N _ _ _", "The maps whose channels make up the input.", FLOAT32, variadic=True)
    y: str = Output(None, "[N, H, W, C], as the input.", FLOAT32)
    shuffle_groups: int = attribute(
        "Takes one channel in turn from each of this many equal groups, as ShuffleNet does.",
        default=1,
        at_least=1,
        at_most=2**24,
    )
    residual_offset: int = attribute(
        "The first channel of `residual` that is added.", default=0, at_least=0, at_most=2**31 - 1
    )
    residual_last: bool = attribute("Add `residual` after `y_shift`.", default=False)


class NhwcPool(Operator):
    """`MaxPool` or `AveragePool` on channels-last maps. A window that holds a NaN gives NaN."""

    since_version = 2
    devices = ("cpu",)
    conditions = [
        _HAS_PIXELS,
        Require(
            "pads",
            " and ".join(f"pads[{side}] < kernel_shape[{side % 2}]" for side in range(4)),
            "less than the window's size",
        ),
        Require(
            "x",
            "H + pads[0] + pads[2] >= kernel_shape[0] and W + pads[1] + pads[3] >= kernel_shape[1]",
            "maps that with their padding are as large as the window",
        ),
    ]

    x: str = Input("N H W C", "The maps.", FLOAT32)
    y: str = Output(
        "N (H+pads[0]+pads[2]-kernel_shape[0])//strides[0]+1 "
        "(W+pads[1]+pads[3]-kernel_shape[1])//strides[1]+1 C",
        "The largest value or the mean of each window.",
        FLOAT32,
    )
    mode: Literal["max", "average"] = attribute("What to take of each window.", default="max")
    kernel_shape: Sequence[int] = attribute(
        "The window's height and width.", at_least=1, at_most=LONGEST_STEP, length=2
    )
    strides: Sequence[int] = attribute(
        "Along the height and the width.", default=(1, 1), at_least=1, at_most=LONGEST_STEP, length=2
    )
    pads: Sequence[int] = attribute(
        "Top, left, bottom and right.", default=(0, 0, 0, 0), at_least=0, at_most=LONGEST_STEP, length=4
    )
    count_include_pad: bool = attribute("A mean counts the padding as zeros.", default=False)


class NhwcResize(Operator):
    """`Resize` of channels-last maps to a given height and width, without antialiasing."""

    since_version = 2
    devices = ("cpu",)
    has_shape_rule = True
    conditions = [_HAS_PIXELS]

    x: str = Input("N H W C", "The maps.", FLOAT32)
    size: str = Input("2", "The new height and width, from 1 to 2^24.", INT64, on_host=True)
    y: str = Output(None, "[N, size[0], size[1], C].", FLOAT32)
    mode: Literal["nearest", "linear"] = attribute("As in `Resize`.", default="nearest")
    mapping: Literal["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"] = attribute(
        "The `coordinate_transformation_mode` of `Resize`.", default="half_pixel"
    )
    rounding: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = attribute(
        "The `nearest_mode` of `Resize`.", default="round_prefer_floor"
    )
