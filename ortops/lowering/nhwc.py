"""The other channels-last operators, as NCHW nodes between transposes."""

from typing import Any

from ortops import ops
from ortops.graph.builder import Builder
from ortops.graph.values import Value
from ortops.lowering.base import LOWERINGS, Outputs, lowers
from ortops.lowering.convolution import finished, joined
from ortops.ops.convolution import TO_NCHW, TO_NHWC


@lowers(ops.NhwcElementwise)
def _elementwise(
    g: Builder,
    op: ops.NhwcElementwise,
    factors: Value | None,
    bias: Value | None,
    residual: Value | None,
    scale: Value | None,
    xs: list[Value],
) -> Outputs:
    """It lowers to a node for each step. Upsampling needs opset 11."""
    x = joined(g, op, xs)
    channels = g.size(x, 1)
    if op.shuffle_groups > 1:
        x = g.take(
            x, g.reshape(g.transpose(g.reshape(g.arange(channels), [op.shuffle_groups, -1]), (1, 0)), [-1]), 1
        )
    x = x if scale is None else x * g.transpose(scale, TO_NCHW)
    x = x if factors is None else x * g.unsqueeze(factors, [1, 2])
    x = x if bias is None else x + g.unsqueeze(bias, [1, 2])
    return finished(g, op, x, residual)


@lowers(ops.NhwcPool)
def _pool(g: Builder, op: ops.NhwcPool, x: Value) -> Outputs:
    """It lowers to `MaxPool` or `AveragePool`. A runtime's `MaxPool` may pass over a NaN."""
    window: dict[str, Any] = {"kernel_shape": op.kernel_shape, "strides": op.strides, "pads": op.pads}
    if op.mode == "average":
        window["count_include_pad"] = int(op.count_include_pad)
    return [g.transpose(g.op(f"{op.mode.title()}Pool", g.transpose(x, TO_NCHW), **window), TO_NHWC)]


@lowers(ops.NhwcResize)
def _resize(g: Builder, op: ops.NhwcResize, x: Value, size: Value) -> Outputs:
    """It lowers to `Resize`, and needs opset 11."""
    planes = g.transpose(x, TO_NCHW)
    sizes = g.vector([g.shape(planes, 0, 2), size])
    modes: dict[str, Any] = {
        "mode": op.mode,
        "coordinate_transformation_mode": op.mapping,
        "nearest_mode": op.rounding,
    }
    return [g.transpose(g.op("Resize", planes, None, None, sizes, shape=sizes.elements(), **modes), TO_NHWC)]


@lowers(ops.NhwcRoiAlign)
def _roi_align(
    g: Builder, op: ops.NhwcRoiAlign, rois: Value, rois_num: Value | None, x: list[Value]
) -> Outputs:
    """It lowers as `MultiLevelRoiAlign` does."""
    [y] = LOWERINGS[ops.MultiLevelRoiAlign](
        g, op, rois, rois_num, [g.transpose(level, TO_NCHW) for level in x]
    )
    return [y and g.transpose(y, TO_NHWC) if op.y_layout == "nhwc" else y]
