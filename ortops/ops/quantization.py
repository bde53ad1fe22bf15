"""Paddle's symmetric quantization, which keeps its levels in floats."""

from ortops.ops.fields import Input, Output, Require, attribute, one_element
from ortops.ops.operator import Operator


class _AbsMax(Operator):
    conditions = [
        Require("quant_axis", "quant_axis < len(S)", "-1 or an axis of x"),
        one_element("scale", "Z", unless="quant_axis >= 0"),
        Require(
            "scale",
            "quant_axis < 0 or (len(Z) == 1 and Z[0] == S[quant_axis])",
            "one element for each index of x along quant_axis",
        ),
    ]

    x: str = Input("*S", "The tensor.")
    scale: str = Input(
        "*Z",
        "The largest magnitude `s` (not the step): one, or one per channel. A negative or NaN one "
        "is an error on CPU and gives NaN on CUDA.",
    )
    y: str = Output("*S", "The result.")
    quant_axis: int = attribute("The axis of the channels, or -1 for one scale.", default=-1, at_least=-1)
    bit_length: int = attribute("Bits per level.", default=8, at_least=2, at_most=16)
    qmax: int | None = attribute(
        "The highest level.", default=None, derived="(1 << (bit_length - 1)) - 1", at_least=1, at_most=65535
    )
    round_type: int = attribute(
        "Halves go to even (0) or away from zero (1).", default=0, at_least=0, at_most=1
    )


class AbsMaxQuantize(_AbsMax):
    """Maps values to whole levels, as Paddle's `quantize_linear` does. NaN stays NaN.

    With `f = qmax * (1 / s)`, and `s + 1e-6` in place of an `s` of at most 1e-30:

        round_type 0:  y = f * x rounded, then cut to -qmax - 1 .. qmax
        round_type 1:  y = f * (x cut to -s .. s), rounded
    """

    conditions = [
        *_AbsMax.conditions,
        Require(
            "qmax",
            "round_type == 1 or (qmax != 448 and qmax != 57344)",
            "neither 448 nor 57344, which mean float8 in Paddle",
        ),
    ]


class AbsMaxDequantize(_AbsMax):
    """Maps levels back to values: `y = (x * s) / qmax`. `round_type` has no effect."""
