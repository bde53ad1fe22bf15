"""Convolutions."""

from collections.abc import Sequence
from typing import Any

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.layout import channels_first
from ortops.exporters.paddle.values import Operand, Value
from ortops.paddle_format.program import Unsupported


def explicit_pads(paddings: list[int], algorithm: str, axes: int) -> list[int]:
    """ONNX's pads for Paddle's, which are one number or one pair for each axis."""
    if algorithm == "VALID":
        return [0, 0] * axes
    if algorithm != "EXPLICIT" or len(paddings) not in (axes, 2 * axes):
        raise Unsupported(f"padding_algorithm = {algorithm!r} with paddings = {paddings}")
    return paddings * 2 if len(paddings) == axes else paddings[::2] + paddings[1::2]


def padding(
    x: Value, kernel: Sequence[Any], strides: list[int], paddings: list[int], algorithm: str
) -> dict[str, Any]:
    """The attribute that pads a sliding window as Paddle does."""
    if algorithm != "SAME":
        return {"pads": explicit_pads(paddings, algorithm, len(strides))}
    windows = list(zip(x.shape[2:], kernel, strides, strict=True))
    totals = [
        max(width - 1 - (size - 1) % step, 0) if isinstance(size, int) else width - 1
        for size, width, step in windows
        if isinstance(size, int) or 1 in (width, step)
    ]
    if len(totals) == len(windows):
        return {"pads": [total // 2 for total in totals] + [total - total // 2 for total in totals]}
    if any(width < step for _, width, step in windows):  # where ONNX Runtime pads by a negative amount
        raise Unsupported("padding_algorithm = 'SAME' with a stride above the kernel's size")
    return {"auto_pad": "SAME_UPPER"}


@translates(
    *("conv2d", "depthwise_conv2d", "conv3d"),
    *(f"{name}(Input, Filter) -> Output" for name in ("conv2d", "depthwise_conv2d", "conv3d")),
)
def conv(
    g: Graph,
    x: Value,
    weight: Value,
    *,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    groups: int,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Value:
    def convolve(x: Value) -> Value:
        attributes = padding(x, weight.shape[2:], strides, paddings, padding_algorithm)
        if padding_algorithm != "SAME":  # under which Paddle ignores the dilation
            attributes["dilations"] = dilations
        return g.op("Conv", x, weight, strides=strides, group=groups, **attributes)

    return channels_first(g, x, data_format, convolve)


@translates(
    *("conv2d_transpose", "depthwise_conv2d_transpose"),
    *(f"{kind}conv2d_transpose(Input, Filter, output_size) -> Output" for kind in ("", "depthwise_")),
    *("conv3d_transpose", "conv3d_transpose(Input, Filter, output_size) -> Output"),
)
def conv_transpose(
    g: Graph,
    x: Value,
    weight: Value,
    output_size: "Operand | None" = None,
    *,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    groups: int,
    output_padding: Sequence[int] = (),
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Value:
    size = g.vector(output_size or [])
    attributes: dict[str, Any] = {"pads": explicit_pads(paddings, padding_algorithm, x.rank - 2)}
    attributes.update(strides=strides, dilations=dilations, group=groups)

    def convolve(x: Value) -> Value:
        if size.count == 0:
            return g.op("ConvTranspose", x, weight, output_padding=list(output_padding) or None, **attributes)
        largest = g.op(
            "ConvTranspose", x, weight, output_padding=[step - 1 for step in strides], **attributes
        )
        return g.slice(largest, range(2, x.rank), [0] * (x.rank - 2), size)

    return channels_first(g, x, data_format, convolve)


@translates(
    "deformable_conv",
    "deformable_conv(Input, Offset, Filter, Mask) -> Output",
    "deformable_conv_v1(Input, Offset, Filter) -> Output",
)
def deformable_conv(
    g: Graph,
    x: Value,
    offset: Value,
    weight: Value,
    mask: Value | None = None,
    *,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    deformable_groups: int,
    groups: int,
    im2col_step: int = 1,
) -> Value:
    attributes: dict[str, Any] = {"pads": explicit_pads(paddings, "EXPLICIT", 2)}
    attributes.update(strides=strides, dilations=dilations, group=groups, offset_group=deformable_groups)
    return g.op("DeformConv", x, weight, offset, None, mask, **attributes)
