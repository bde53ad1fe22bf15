"""Translations into standard ONNX that torch's exporter lacks."""

from typing import Any

import onnx_ir as ir
import torch
from onnxscript import INT64, script

from ortops.exporters.torch import private
from ortops.exporters.torch.arithmetic import op


def _is_all_true(x: Any) -> Any:
    return op.Equal(op.ReduceSum(op.Cast(op.Not(x), to=ir.DataType.INT64), keepdims=0), 0)


@script()
def _places_of_running_maximum(keys, axis: int) -> INT64:  # type: ignore[no-untyped-def]
    """Each turn doubles the stretch that an element has seen. Of equal keys the last counts, and NaN wins."""
    shape = op.Shape(keys)
    length = op.Gather(shape, op.Constant(value_int=axis))
    one = op.Constant(value_int=1)
    positions = op.Range(one - one, length, one)
    places = op.CumSum(op.Expand(one, shape), op.Constant(value_int=axis), exclusive=1)
    reach = op.Identity(one)
    goes_on = reach < length
    while goes_on:
        earlier = op.Max(positions - reach, one - one)
        earlier_keys = op.Gather(keys, earlier, axis=axis)
        stays = op.Or(keys >= earlier_keys, op.Not(op.Equal(keys, keys)))
        places = op.Where(stays, places, op.Gather(places, earlier, axis=axis))
        keys = op.Where(stays, keys, earlier_keys)
        reach = reach + reach
        goes_on = reach < length
    return places


def _running_extreme(x: Any, dim: int, *, is_minimum: bool) -> Any:
    keys = op.Cast(x, to=ir.DataType.DOUBLE if x.dtype.is_floating_point() else ir.DataType.INT64)
    places = _places_of_running_maximum(op.Neg(keys) if is_minimum else keys, axis=dim)
    return op.GatherElements(x, places, axis=dim), places


def _search_sorted(
    ordered: Any,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: Any = None,
    sorter: Any = None,
) -> Any:
    """Counts, for each value, the elements that come before it."""
    if sorter is not None:
        ordered = op.GatherElements(ordered, sorter, axis=-1)
    rows = ordered if len(ordered.shape) == 1 else op.Unsqueeze(ordered, [-2])
    compare = op.Greater if right or side == "right" else op.GreaterOrEqual
    comes_before = op.Not(compare(rows, op.Unsqueeze(values, [-1])))
    dtype = ir.DataType.INT32 if out_int32 else ir.DataType.INT64
    return op.ReduceSum(op.Cast(comes_before, to=dtype), [len(values.shape)], keepdims=0)


TRANSLATIONS: dict[Any, Any] = {
    private.is_all_true: _is_all_true,
    torch.ops.aten.searchsorted.Tensor: _search_sorted,
    torch.ops.aten.cummax.default: lambda x, dim: _running_extreme(x, dim, is_minimum=False),
    torch.ops.aten.cummin.default: lambda x, dim: _running_extreme(x, dim, is_minimum=True),
}
