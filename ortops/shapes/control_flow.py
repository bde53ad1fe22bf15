"""If, Loop and Scan. What is written holds for either branch and for every trip, or none."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import onnx
from onnx import TensorProto

from ortops.shapes.node import Node
from ortops.shapes.sizes import Size, Tensor, join, unknown

RunBody = Callable[[onnx.GraphProto, Sequence[Tensor]], list[Tensor]]

# A loop is analysed anew for each pass over the loop around it, which doubles the work at each level. After
# this many visits it keeps nothing of its state but the types, and so needs a single pass.
_MOST_THOROUGH_VISITS = 16


def _if(node: Node, run: RunBody, _visit: int) -> list[Tensor]:
    return list(map(join, run(node.attribute("then_branch"), []), run(node.attribute("else_branch"), [])))


def _loop(node: Node, run: RunBody, visit: int) -> list[Tensor]:
    body = node.attribute("body")
    # ONNX Runtime makes the counter and the condition in the rank that the body declares.
    counter, condition = ((1,) * len(value.type.tensor_type.shape.dim) for value in body.input[:2])
    goes_on = Tensor(TensorProto.BOOL, condition, node.input(1).values if node.has_input(1) else (True,))

    def trip(state: list[Tensor]) -> list[Tensor]:
        controls = Tensor(TensorProto.INT64, counter), replace(state[0], shape=condition)
        verdict, *results = run(body, [*controls, *state[1:]])
        return [Tensor(TensorProto.BOOL, condition, verdict.values), *results]

    initial = [goes_on, *map(node.input, range(2, len(node.inputs)))]
    (goes_on, *carried), results = _converge(initial, trip, visit)
    [trips] = node.input(0).values or [unknown()]
    if goes_on.values != (True,) or not node.constraints.is_at_least(trips, 0):
        trips = unknown()
    if not node.constraints.is_at_least(trips, 1):  # After no trip, all sizes but numbers are 0.
        results = [_numbers_only(result) for result in results]
    return [*carried, *(_stack(result, 0, trips) for result in results)]


def _scan(node: Node, run: RunBody, visit: int) -> list[Tensor]:
    inputs = list(map(node.input, range(len(node.inputs))))
    count = node.attribute("num_scan_inputs")
    length, slices = unknown(), []
    for tensor, axis in zip(inputs[-count:], node.attribute("scan_input_axes", [0] * count), strict=True):
        sizes = list(tensor.shape or ())
        length = sizes.pop(axis) if sizes else length
        slices.append(tensor.with_shape(tensor.shape and sizes))
    carried, results = _converge(
        inputs[:-count], lambda state: run(node.attribute("body"), [*state, *slices]), visit
    )
    axes = node.attribute("scan_output_axes", [0] * len(results))
    return [*carried, *(_stack(result, axis, length) for result, axis in zip(results, axes, strict=True))]


def _converge(
    state: list[Tensor], trip: Callable[[list[Tensor]], list[Tensor]], visit: int
) -> tuple[list[Tensor], list[Tensor]]:
    """Forgets what trips change until the state holds for all of them. Also gives a trip's other results."""
    if visit > _MOST_THOROUGH_VISITS:
        state = [replace(tensor.with_shape(None), members=None) for tensor in state]
        return state, trip(state)[len(state) :]
    while True:
        results = trip(state)
        widened = list(map(join, state, results[: len(state)]))
        if widened == state:
            return state, results[len(state) :]
        state = widened


def _numbers_only(tensor: Tensor) -> Tensor:
    return tensor.with_shape(tensor.shape and (s if isinstance(s, int) else unknown() for s in tensor.shape))


def _stack(tensor: Tensor, axis: int, length: Size) -> Tensor:
    if tensor.shape is None:
        return tensor
    axis %= len(tensor.shape) + 1
    return tensor.with_shape([*tensor.shape[:axis], length, *tensor.shape[axis:]])


CONTROL_FLOW = {"If": _if, "Loop": _loop, "Scan": _scan}
