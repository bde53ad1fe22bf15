"""The steps after a convolution or a matrix product that the runtime computes, in one pass over memory."""

from ortops.ops.convolution import _Activated
from ortops.ops.fields import Input, Output, Require, attribute


class BiasActivation(_Activated):
    """Adds a bias along the last axis and a residual, and applies an activation.

    y = y_scale * activation(x + bias + residual) + y_shift
    y = y_scale * activation(x + bias) + y_shift + residual, with residual_last
    """

    devices = ("cpu", "cuda")
    conditions = [
        Require("bias", "not bias or (len(S) > 0 and S[len(S) - 1] == C)", "the size of the last axis of x")
    ]

    x: str = Input("*S", "Channels-last maps, or the rows of a matrix product.")
    bias: str | None = Input("C", "Added to each channel.", default=None)
    residual: str | None = Input("*S", "A tensor of the same shape.", default=None)
    y: str = Output("*S", "The result.")
    residual_last: bool = attribute("Add `residual` after `y_shift`.", default=False)
