"""torchvision's MultiScaleRoIAlign:

level = rising_function(area(boxes))
y = zeros
for each level i:  y[level == i] = RoiAlign(x[i], rois[level == i])
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ortops import ops
from ortops.graph import matching as m
from ortops.graph.builder import Builder
from ortops.graph.constants import known
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Type, Value
from ortops.optimizer.rewrites.roi_align import grid_attributes
from ortops.optimizer.rows import column, columns, mask_of, masked_rows, scattered_rows
from ortops.runtime.opening import open_session
from ortops.runtime.session import CPU

_SCATTERS = ("ScatterElements", "ScatterND")


@dataclass(frozen=True)
class _Level:
    align: ir.Node
    number: int
    # The rest must be the same for all levels.
    rois: ir.Value
    choice: ir.Value
    grid: dict[str, Any]


@rewrite("RoiAlign for each level, with its gathers and scatters -> MultiLevelRoiAlign", *_SCATTERS)
def pyramid(node: ir.Node, edit: Edit) -> Value:
    levels, data = [], node.outputs[0]
    while m.made_by(data, *_SCATTERS):
        data, indices, updates = scattered_rows(m.producer(data, *_SCATTERS))
        levels.append(_level(m.producer(updates, "RoiAlign"), mask_of(indices)))
    levels.sort(key=lambda level: level.number)
    first, numbers = levels[0], [level.number for level in levels]
    m.expect(all((it.rois, it.choice, it.grid) == (first.rois, first.choice, first.grid) for it in levels))
    m.expect(numbers == list(range(first.number, first.number + len(levels))))
    # Every box has a level, so nothing of the first `data` is left if it has one row for each.
    m.expect(first.rois.dtype == ir.DataType.FLOAT and m.size(data, 0) == m.size(first.rois, 0))
    areas, steps = _rising_steps(first.choice)
    _expect_areas_of(first.rois, areas)
    thresholds = _least_areas(areas, steps, numbers)
    used = levels[: len(thresholds) + 1]
    edit.absorb(*(level.align for level in levels))
    return edit.ours(
        ops.MultiLevelRoiAlign,
        rois=first.rois,
        x=[m.operand(level.align) for level in used],
        spatial_scales=[m.attribute(level.align, "spatial_scale", 1.0) for level in used],
        level_areas=thresholds,
        **first.grid,
    )


def _level(align: ir.Node, mask: ir.Value) -> _Level:
    chosen, corners = columns(m.operand(align, 1))
    m.expect(corners == [1, 2, 3, 4] and columns(m.operand(m.source(align, 2, "Cast"))) == (chosen, [0]))
    rois, same_mask = masked_rows(chosen)
    m.expect(same_mask is mask and m.size(rois, 1) == 5)
    choice, number = m.with_scalar(m.producer(mask, "Equal"))
    m.expect(isinstance(number, int))
    return _Level(align, int(number), rois, choice, grid_attributes(align))


def _rising_steps(value: ir.Value) -> tuple[ir.Value, list[ir.Node]]:
    """The nodes, each a function that never falls, that lead to `value`; and where they start."""
    steps: list[ir.Node] = []
    while (node := value.producer()) is not None and (earlier := m.attempt(_rises_with, node)) is not None:
        steps.insert(0, node)
        value = earlier
    return value, steps


def _rises_with(node: ir.Node) -> ir.Value:
    """The one input that varies, as it stands in the node."""
    varying = [value for value in node.inputs if value is not None and known(value) is None]
    m.expect(len(varying) == 1)
    match m.kind(node):
        case "Mul" | "Div":
            m.expect(m.with_scalar(node)[1] > 0)
        case "Add" | "Sub" | "Min" | "Max":
            m.expect(len(node.inputs) == 2 and m.with_scalar(node))
        case "Cast" if node.outputs[0].dtype == ir.DataType.INT64 != varying[0].dtype:
            clip = m.source(node, 0, "Clip")  # Beyond an integer's range, the result would fall.
            m.expect(
                all(np.abs(m.setting(clip, *bound, np.inf)) < 2**31 for bound in [(1, "min"), (2, "max")])
            )
        case "Cast":
            m.expect(node.outputs[0].dtype in (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT64))
        case other:
            m.expect(other in ("Sqrt", "Log", "Floor", "Clip", "Identity") and varying[0] is node.inputs[0])
    return varying[0]


def _least_areas(areas: ir.Value, steps: list[ir.Node], numbers: list[int]) -> list[float]:
    """Where the model's own arithmetic moves on to each later level, for the levels that it reaches."""
    m.expect(steps)
    session = open_session(
        _model_of(areas, steps), "the choice of levels", provider=CPU, threads=1, node_by_node=True
    )

    def level_of(area: np.float32) -> float:
        return session.run(None, {"area": np.array([area], np.float32)})[0].item()

    highest = level_of(np.float32(np.inf))
    m.expect(level_of(np.float32(0)) == numbers[0] and highest in numbers)
    return ops.level_areas(level_of, numbers[1 : numbers.index(int(highest)) + 1])


def _model_of(areas: ir.Value, steps: list[ir.Node]) -> onnx.ModelProto:
    """The steps alone, so that ONNX Runtime can run them with its own rounding."""
    g = Builder(m.opset(steps[0]))
    g.needs_ranks = False
    result = g.input("area", np.float32, [1])

    def operand(value: ir.Value) -> Value:
        if known(value) is None:
            return result
        if m.made_by(m.origin(value), "Log"):  # As in `log(x) / log(2)`. NumPy's may differ in its last bit.
            logarithm = m.producer(m.origin(value), "Log")
            return g.copy(logarithm, [m.constant(m.operand(logarithm))])[0]
        return g.constant(m.constant(value))

    for node in steps:
        [result] = g.copy(node, [value and operand(value) for value in node.inputs])
    result.type = Type(result.dtype, (), has_rank=False)
    return ir.to_proto(g.model({"level": result}))


def _expect_areas_of(rois: ir.Value, areas: ir.Value) -> None:
    _, *corners = m.parts(rois, along=1)
    m.expect([m.size(each, 1) for each in corners] == [4])
    boxes, products = m.parts(corners[0], along=0), m.parts(m.origin(areas), along=0)
    m.expect(len(boxes) == len(products))
    for image_boxes, product in zip(boxes, products, strict=True):
        sides = {_side(factor) for factor in m.operands(m.producer(product, "Mul"))}
        m.expect(sides == {(image_boxes, 0), (image_boxes, 1)})
        _expect_upright(image_boxes)


def _side(length: ir.Value) -> tuple[ir.Value, int]:
    """The boxes of a width (0) or a height (1)."""
    (boxes, end), (same_boxes, start) = map(column, m.operands(m.producer(length, "Sub")))
    m.expect(boxes is same_boxes and end == start + 2)
    return boxes, start


def _expect_upright(boxes: ir.Value) -> None:
    """The boxes must have passed a test of their sides. Our operator gives an inverted box another level."""
    while m.attempt(_expect_filtered_by_size, boxes) is None:
        gather = m.producer(boxes, "Gather")
        boxes = m.operand(gather)
        m.expect(m.axis(gather, boxes) == 0)


def _expect_filtered_by_size(kept: ir.Value) -> ir.Value:
    boxes, mask = masked_rows(kept)
    tests = [_lower_bound(test) for test in m.operands(m.producer(mask, "And"))]
    m.expect({_side(length) for length, _ in tests} == {(boxes, 0), (boxes, 1)})
    m.expect(all(least >= 0 for _, least in tests))
    return boxes


def _lower_bound(test: ir.Value) -> tuple[ir.Value, float]:
    if m.made_by(test, "Not"):  # Before opset 12.
        return m.with_scalar(m.source(m.producer(test, "Not"), 0, "Less"))
    return m.with_scalar(m.producer(test, "GreaterOrEqual", "Greater"))
