"""Convolutions."""

from collections.abc import Sequence
from typing import Any

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.program import Unsupported
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.layout import channels_first
from ortops.exporters.paddle.values import Operand, Value


def padding(paddings: list[int], algorithm: str, axes: int) -> dict[str, Any]:
    """ONNX's attributes for Paddle's padding, which is one number or one pair for each axis."""
    if algorithm == "SAME":
        return {"auto_pad": "SAME_UPPER"}
    if algorithm == "VALID":
        return {"pads": [0, 0] * axes}
    if algorithm != "EXPLICIT" or len(paddings) not in (axes, 2 * axes):
        raise Unsupported(f"padding_algorithm = {algorithm!r} with paddings = {paddings}")
    return {"pads": paddings * 2 if len(paddings) == axes else paddings[::2] + paddings[1::2]}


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
    attributes = padding(paddings, padding_algorithm, len(strides))
    if padding_algorithm != "SAME":  # under which Paddle ignores the dilation
        attributes["dilations"] = dilations
    return channels_first(
        g, x, data_format, lambda x: g.op("Conv", x, weight, strides=strides, group=groups, **attributes)
    )


@translates(
    *("conv2d_transpose", "depthwise_conv2d_transpose"),
    *(f"{kind}conv2d_transpose(Input, Filter, output_size) -> Output" for kind in ("", "depthwise_")),
)
def conv_transpose(
    g: Graph,
    x: Value,
    weight: Value,
    output_size: "Operand | None",
    *,
    strides: list[int],
    paddings: list[int],
    dilations: list[int],
    groups: int,
    output_padding: Sequence[int] = (),
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Value:
    if padding_algorithm == "SAME":
        raise Unsupported("padding_algorithm = 'SAME'")
    size = g.vector(output_size or [])
    attributes = padding(paddings, padding_algorithm, 2)
    attributes.update(strides=strides, dilations=dilations, group=groups)

    def convolve(x: Value) -> Value:
        if size.count == 0:
            return g.op("ConvTranspose", x, weight, output_padding=list(output_padding) or None, **attributes)
        largest = g.op(
            "ConvTranspose", x, weight, output_padding=[step - 1 for step in strides], **attributes
        )
        return g.slice(largest, [2, 3], [0, 0], size)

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
    attributes = padding(paddings, "EXPLICIT", 2) | {"strides": strides, "dilations": dilations}
    return g.op(
        "DeformConv",
        x,
        weight,
        offset,
        None,
        mask,
        group=groups,
        offset_group=deformable_groups,
        **attributes,
    )
