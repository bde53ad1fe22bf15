"""The elementwise operators."""

from ortops import ops
from ortops.reference.base import Array, compute
from ortops.reference.convolution import fused


@compute.register
def _(op: ops.BiasActivation, x: Array, bias: Array | None, residual: Array | None) -> tuple[Array, ...]:
    return (fused(op, x.astype(float), bias, residual),)
