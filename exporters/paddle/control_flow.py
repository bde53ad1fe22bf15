"""Builds If and Loop nodes. ONNX wants one type for a variable on every path, which Paddle does not."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.values import Type, Value, onnx_type
from ortops.paddle_format.program import Unsupported

# A list is a tensor array whose length is known at export, and None a variable that is not yet set.
Variable: TypeAlias = Value | list[Value] | None


def branch(g: Graph, condition: Value, *arms: Callable[[], Sequence[Variable]]) -> list[Variable]:
    """The results of the first arm if `condition` holds, else those of the second."""
    flag = g.scalar(condition, bool)
    if flag.constant is not None:
        return list(arms[0 if flag.constant else 1]())
    blocks, results = [g.new_block() for _ in arms], []
    for block, arm in zip(blocks, arms, strict=True):
        with g.inside(block):
            results.append(arm())
    types = [common_type(type_of(a), type_of(b)) for a, b in zip(*results, strict=True)]
    graphs = []
    for block, variables in zip(blocks, results, strict=True):
        with g.inside(block):
            graphs.append(g.finish([], _conformed(g, variables, types)))
    if not any(types):
        return list(results[0])
    outputs = g.emit("If", [flag], list(filter(None, types)), then_branch=graphs[0], else_branch=graphs[1])
    return _scattered(outputs, types, results[0])


def loop(
    g: Graph,
    condition: Value,
    initial: Sequence[Variable],
    body: Callable[[Sequence[Variable]], tuple[Value, Sequence[Variable]]],
) -> list[Variable]:
    """Repeats `body`, which maps the variables to the next condition and their next values.

    The body is translated again, with wider types, until one pass keeps all the types that it was given.
    """
    types = [type_of(variable) for variable in initial]
    while True:
        block = g.new_block()
        with g.inside(block):
            arguments = [g.value(kind) for kind in types if kind]
            again, results = body(_scattered(arguments, types, initial))
        wider = [common_type(kind, type_of(result)) for kind, result in zip(types, results, strict=True)]
        if wider == types:
            break
        types = wider
    with g.inside(block):
        header = [g.value(Type(np.dtype(dtype), ())) for dtype in (np.int64, bool)]
        graph = g.finish(header + arguments, [g.scalar(again, bool), *_conformed(g, results, types)])
    inputs = [None, g.scalar(condition, bool), *_conformed(g, initial, types)]
    return _scattered(g.emit("Loop", inputs, list(filter(None, types)), body=graph), types, initial)


def type_of(variable: Variable) -> Type | None:
    """None for a variable that holds no tensor."""
    if not isinstance(variable, list):
        return variable.type if variable else None
    kind = None
    for item in variable:
        kind = common_type(kind, Type(item.dtype, item.shape, is_array=True).without_symbols())
    return kind


def common_type(first: Type | None, second: Type | None) -> Type | None:
    if first is None or second is None:
        only = first or second
        return only and only.without_symbols()
    shape, other = sorted((first.shape, second.shape), key=lambda sizes: (set(sizes) <= {1}, -len(sizes)))
    # Paddle puts a one-element tensor of any rank where a path has no real value.
    if set(other) <= {1} and not first.is_array:
        other = (1,) * len(shape)
    if (first.dtype.kind, first.is_array, len(shape)) != (second.dtype.kind, second.is_array, len(other)):
        raise Unsupported(
            f"a variable holds {_described(first)} on one path, {_described(second)} on another"
        )
    sizes = tuple(a if a == b else None for a, b in zip(shape, other, strict=True))
    return Type(np.promote_types(first.dtype, second.dtype), sizes, first.is_array)


def conform(g: Graph, variable: Variable, kind: Type) -> Value:
    """The variable as one ONNX value of the given type."""
    if kind.is_array:
        if isinstance(variable, Value):
            return variable
        if not variable:
            return g.emit("SequenceEmpty", [], [kind], dtype=onnx_type(kind.dtype))[0]
        return g.emit("SequenceConstruct", [g.cast(item, kind.dtype) for item in variable], [kind])[0]
    if not isinstance(variable, Value):
        return g.full([size if isinstance(size, int) else 0 for size in kind.shape], 0, kind.dtype)
    if variable.rank != len(kind.shape):
        variable = g.reshape(variable, [1] * len(kind.shape))
    return g.cast(variable, kind.dtype)


def _conformed(g: Graph, variables: Sequence[Variable], types: Sequence[Type | None]) -> list[Value]:
    return [conform(g, variable, kind) for variable, kind in zip(variables, types, strict=True) if kind]


def _scattered(
    values: list[Value], types: Sequence[Type | None], others: Sequence[Variable]
) -> list[Variable]:
    remaining = iter(values)
    return [next(remaining) if kind else other for kind, other in zip(types, others, strict=True)]


def _described(kind: Type) -> str:
    return f"{'an array of ' * kind.is_array}{kind.dtype} of rank {len(kind.shape)}"
