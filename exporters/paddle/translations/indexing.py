"""Gathering, scattering, selecting and sorting."""

from collections.abc import Sequence

import numpy as np

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.translations.layout import broadcast_tensors
from ortops.exporters.paddle.translations.roi import pool_from_pyramid
from ortops.exporters.paddle.values import Operand, Type, Value
from ortops.paddle_format.program import Unsupported, element_type

_REDUCTIONS = {"assign": "none", "add": "add", "mul": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


@translates("gather", "gather(X, Index, Axis|axis)")
def gather(g: Graph, x: Value, index: Value, axis: "Operand | None", *, overwrite: bool = True) -> Value:
    """`overwrite` concerns the gradient."""
    axis = g.axis(x, axis or 0)
    if axis == 0 and (pooled := pool_from_pyramid(g, x, index)):
        return pooled
    return g.take(x, g.squeeze(index, [1]) if index.rank == 2 else index, axis)


@translates("index_select", "index_select(X, Index, axis=dim)")
def index_select(g: Graph, x: Value, index: Value, *, axis: int) -> Value:
    return g.take(x, g.reshape(index, [-1]), g.axis(x, axis))


@translates("gather_nd", "gather_nd(X, Index)")
def gather_nd(g: Graph, x: Value, index: Value) -> Value:
    return g.op("GatherND", x, g.cast(index, np.int64))


@translates(
    "take_along_axis",
    "index_sample",
    "take_along_axis(Input, Index, axis=Axis) -> Result",
    "index_sample(X, Index)",
)
def take_along_axis(g: Graph, x: Value, index: Value, *, axis: int = 1) -> Value:
    return g.op("GatherElements", x, index, axis=g.axis(x, axis))


@translates("embedding", "lookup_table_v2(Ids, W, sparse=is_sparse)")
def embedding(g: Graph, ids: Value, table: Value, *, padding_idx: int = -1, sparse: bool = False) -> Value:
    rows = g.take(table, ids, 0)
    return rows if padding_idx == -1 else g.where(g.unsqueeze(ids.equals(padding_idx), [ids.rank]), 0, rows)


@translates("lookup_table(Ids, W, sparse=is_sparse)")
def embedding_v1(g: Graph, ids: Value, table: Value, *, padding_idx: int = -1, sparse: bool = False) -> Value:
    return embedding(g, g.squeeze(ids, [ids.rank - 1]), table, padding_idx=padding_idx)


@translates("nonzero", "where_index(Condition)")
def nonzero(g: Graph, x: Value) -> Value:
    return g.transpose(g.op("NonZero", g.cast(x, bool), shape=[x.rank, None]), [1, 0])


@translates("masked_select", "masked_select(X, Mask) -> Y")
def masked_select(g: Graph, x: Value, mask: Value) -> Value:
    x, mask = (g.reshape(each, [-1]) for each in broadcast_tensors(g, [x, mask]))
    return g.op("Compress", x, mask, axis=0, shape=[None])


@translates("scatter", "scatter(X, Ids, Updates)")
def scatter(g: Graph, x: Value, index: Value, updates: Value, *, overwrite: bool = True) -> Value:
    rows = g.cast(g.reshape(index, [-1, 1]), np.int64)
    updates = g.slice(updates, [0], 0, g.size(rows, 0)) if index.rank else g.unsqueeze(updates, [0])
    if overwrite:
        return g.op("ScatterND", x, rows, updates)
    cleared = g.op("ScatterND", x, rows, g.full(g.shape(updates), 0, x.dtype))
    return scatter_nd_add(g, cleared, rows, updates)


@translates("scatter_nd_add", "scatter_nd_add(X, Index, Updates)")
def scatter_nd_add(g: Graph, x: Value, index: Value, updates: Value) -> Value:
    return g.op("ScatterND", x, g.cast(index, np.int64), updates, reduction="add")


@translates(
    "put_along_axis",
    "put_along_axis(Input, Index, Value, axis=Axis, reduce=Reduce, include_self=Include_self) -> Result",
)
def put_along_axis(
    g: Graph, x: Value, index: Value, values: Value, *, axis: int, reduce: str, include_self: bool = True
) -> Value:
    if reduce not in _REDUCTIONS or not include_self:
        raise Unsupported(f"reduce = {reduce!r} with include_self = {include_self}")
    values = g.slice(values, range(index.rank), [0] * index.rank, g.shape(index))
    return g.op("ScatterElements", x, index, values, axis=g.axis(x, axis), reduction=_REDUCTIONS[reduce])


@translates("index_put", "index_put(x, indices*, value) -> out")
def index_put(g: Graph, x: Value, indices: list[Value], value: Value, *, accumulate: bool) -> Value:
    columns = []
    for index in indices:
        if index.dtype.kind == "b":
            columns += [g.take(nonzero(g, index), axis, 1) for axis in range(index.rank)]
        else:
            columns.append(g.cast(index, np.int64))
    columns = broadcast_tensors(g, columns)
    updates = g.expand(value, [g.shape(columns[0]), g.shape(x, len(columns))])
    places = g.stack(columns, columns[0].rank)
    return g.op("ScatterND", x, places, updates, reduction="add" if accumulate else "none")


@translates("topk", "top_k_v2(X, K|k) -> Out Indices", "top_k(X, K|k) -> Out Indices")
def topk(
    g: Graph, x: Value, k: Operand, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, ...]:
    axis, count = g.axis(x, axis), g.vector(k)
    shape = [*x.shape[:axis], *(count.elements() or [None]), *x.shape[axis + 1 :]]
    return tuple(g.ops("TopK", x, count, results=2, axis=axis, largest=int(largest), shape=shape))


@translates("argsort", "argsort(X) -> Out Indices")
def argsort(
    g: Graph, x: Value, *, axis: int, descending: bool = False, stable: bool = False
) -> tuple[Value, ...]:
    return topk(g, x, g.size(x, axis), axis=axis, largest=descending)


@translates("index_add", "index_add(X, Index, AddValue)")
def index_add(g: Graph, x: Value, index: Value, values: Value, *, axis: int) -> Value:
    axis = g.axis(x, axis)
    places = g.expand(g.unsqueeze(index, range(1, x.rank - axis)), g.shape(values))
    return g.op("ScatterElements", x, places, values, axis=axis, reduction="add")


@translates("unique", "unique(X) -> Out Indices Index Counts")
def unique(
    g: Graph,
    x: Value,
    *,
    dtype: int | str,
    axis: Sequence[int] = (),
    is_sorted: bool = False,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> tuple[Value, ...]:
    """The values, where each first occurs, which of them each element is, and how often each occurs."""
    along = g.axis(x, axis[0]) if axis else None
    elements = x if axis else g.reshape(x, [-1])
    elements = g.cast(elements, np.int64) if x.dtype.kind == "i" else elements  # ONNX Runtime lacks int32
    shape = [None if position == (along or 0) else size for position, size in enumerate(elements.shape)]
    types = [Type(elements.dtype, tuple(shape)), *[Type(np.dtype(np.int64), (None,))] * 3]
    values, *numbers = g.emit("Unique", [elements], types, axis=along, sorted=int(is_sorted))
    return g.cast(values, x.dtype), *(g.cast(each, element_type(dtype)) for each in numbers)
