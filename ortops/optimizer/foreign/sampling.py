"""MMDeploy's nodes that have since become standard ONNX."""

from ortops.graph.editing import Edit
from ortops.graph.opsets import NeedsOpset
from ortops.graph.values import Value
from ortops.optimizer.foreign.reading import require, translation

# By PyTorch's numbers for them.
_INTERPOLATIONS = {0: "bilinear", 1: "nearest", 2: "bicubic"}
_PADDINGS = {0: "zeros", 1: "border", 2: "reflection"}
_FIRST_OPSET_WITH_VOLUMES = 20


@translation("grid_sampler", "GridSample")
def grid_sampler(
    g: Edit, x: Value, grid: Value, /, *, interpolation_mode: int, padding_mode: int, align_corners: int
) -> Value:
    require(interpolation_mode in _INTERPOLATIONS, f"interpolation_mode={interpolation_mode}")
    require(padding_mode in _PADDINGS, f"padding_mode={padding_mode}")
    if g.opset < _FIRST_OPSET_WITH_VOLUMES and any(
        each.type.has_rank and each.rank == 5 for each in (x, grid)
    ):
        raise NeedsOpset("sampling a volume", _FIRST_OPSET_WITH_VOLUMES)
    return g.op(
        "GridSample",
        x,
        grid,
        mode=_INTERPOLATIONS[interpolation_mode],
        padding_mode=_PADDINGS[padding_mode],
        align_corners=int(align_corners != 0),
    )


@translation("MMCVModulatedDeformConv2d", "DeformConv")
def modulated_deform_conv(
    g: Edit,
    x: Value,
    offset: Value,
    mask: Value,
    weight: Value,
    bias: Value | None = None,
    /,
    *,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    deform_groups: int,
) -> Value:
    for name, pair, least in (("stride", stride, 1), ("padding", padding, 0), ("dilation", dilation, 1)):
        require(len(pair) == 2 and min(pair) >= least, f"{name}={pair}")
    require(min(groups, deform_groups) >= 1, f"groups={groups} and deform_groups={deform_groups}")
    return g.op(
        "DeformConv",
        x,
        weight,
        offset,
        bias,
        mask,
        strides=stride,
        pads=padding * 2,
        dilations=dilation,
        group=groups,
        offset_group=deform_groups,
    )
