"""Walks a program, calls each operator's translation, and gathers everything that cannot be converted."""

import itertools
import re
from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from ortops.errors import OrtopsError
from ortops.exporters.paddle import control_flow, registry
from ortops.exporters.paddle.control_flow import Variable
from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.values import Call, Type, Value, note_origin
from ortops.optimizer.options import InputShapes
from ortops.paddle_format.program import (
    COPY,
    IF,
    NEW_ARRAY,
    WHILE,
    Declared,
    Op,
    Program,
    Unsupported,
    label,
    prune,
)

MOST_OPERATORS = 200_000
# A loop whose condition is known at export is unrolled, up to this many passes in the whole model.
_MOST_UNROLLED = 64

Scope = ChainMap[str, Variable]


class _TooLarge(OrtopsError):
    pass


class Converter:
    def __init__(self, program: Program, g: Graph) -> None:
        self._program, self._g = program, g
        self._problems: list[str] = []
        self._visited = itertools.count()
        self._unrolled = itertools.count()

    def convert(self, weights: dict[str, np.ndarray], input_shapes: InputShapes) -> ir.Model:
        g, program = self._g, self._program
        scope: Scope = ChainMap()
        g.inputs = self._add_inputs(scope, input_shapes)
        names = [g.reserve(name) for name, _ in program.outputs]
        for name, variable in program.parameters.items():
            scope[variable] = g.constant(weights[name], name=name)
        variables = [variable for _, variable in program.outputs]
        self._run(prune(program.ops, variables)[0], scope)
        if problems := Counter(self._problems):
            lines = [
                f"\n  {text}" + f" ({count} times)" * (count > 1) for text, count in sorted(problems.items())
            ]
            raise OrtopsError("these operators cannot be converted exactly:" + "".join(lines))
        outputs = []
        for name, variable in program.outputs:
            output = scope.get(variable)
            if not isinstance(output, Value) or output.type.is_array:
                raise OrtopsError(f"its output {name} is not a tensor, or nothing computes it")
            outputs.append(output)
        for name, output in list(zip(names, outputs, strict=True)):
            if output.rank and output.shape[0] in g.counted_by_lod:
                names.append(g.reserve(f"{name}.rois_num"))
                outputs.append(g.rows_per_image[output.shape[0]])
        g.label = "model"
        model = g.model(dict(zip(names, outputs, strict=True)))
        for value in (*model.graph.inputs, *model.graph.outputs):
            stem = re.sub(r"\W|^(?=\d)", "_", str(value.name), flags=re.ASCII)
            sizes = enumerate(value.shape or ())
            value.shape = ir.Shape(
                size if isinstance(size, int) else g.reserve(f"{stem}_dim{axis}") for axis, size in sizes
            )
        return model

    def _add_inputs(self, scope: Scope, input_shapes: InputShapes) -> list[Value]:
        g, inputs, counts = self._g, [], []
        for name, variable in self._program.inputs.items():
            (declared,) = self._declared(variable)
            shape = _fixed(declared.shape, input_shapes.get(name, ()))
            value = scope[variable] = g.value(Type(declared.dtype, shape), g.reserve(name))
            inputs.append(value)
            if declared.has_lod and value.rank:
                counts.append(g.value(Type(np.dtype(np.int32), (None,)), g.reserve(f"{name}.rois_num")))
                g.rows_per_image[value.shape[0]] = counts[-1]
        return inputs + counts

    def _run(self, ops: list[Op], scope: Scope) -> None:
        for op in ops:
            number = next(self._visited)
            if number > MOST_OPERATORS:
                raise _TooLarge(f"it has more than the limit of {MOST_OPERATORS:,} operators")
            self._g.label = label(op.type, number)
            try:
                self._apply(op, scope)
            except _TooLarge:
                raise
            except Exception as error:  # a damaged file can break a translation in any way
                self._report(op, error)
                self._stand_in(op, scope)

    def _report(self, op: Op, error: Exception) -> None:
        if isinstance(error, OrtopsError):
            self._problems.append(f"{op.type.strip('<>')}: {error}")
        elif not self._problems:  # after an earlier problem, a stand-in is the likely cause
            self._problems.append(
                f"{op.type.strip('<>')}: it is malformed ({type(error).__name__}: {error!s:.300})"
            )

    def _apply(self, op: Op, scope: Scope) -> None:
        if op.type in (COPY, "assign"):  # only these may read a variable that is not yet set
            scope[op.writes[0]] = scope.get(op.reads[0])
        elif op.type == NEW_ARRAY:
            scope[op.writes[0]] = []
        elif op.type == IF:
            arms = [partial(self._run_inside, block, scope, op.writes) for block in op.blocks]
            results = control_flow.branch(self._g, _read(scope, op.reads[0]), *arms)
            scope.update(zip(op.writes, results, strict=True))
        elif op.type == WHILE:
            self._loop(op, scope)
        else:
            self._translate(op, scope)

    def _run_inside(self, ops: list[Op], scope: Scope, results: list[str]) -> list[Variable]:
        inner = scope.new_child()
        self._run(ops, inner)
        return [inner.get(name) for name in results]

    def _loop(self, op: Op, scope: Scope) -> None:
        (name,), (ops,) = op.reads, op.blocks
        while (condition := _read(scope, name)).constant is not None:
            if not condition.constant:
                return
            if next(self._unrolled) >= _MOST_UNROLLED:
                break
            self._run(ops, scope)

        earlier = len(self._problems)

        def body(variables: Sequence[Variable]) -> tuple[Value, list[Variable]]:
            del self._problems[earlier:]  # only the last translation of the body counts
            inner = scope.new_child(dict(zip(op.writes, variables, strict=True)))
            self._run(ops, inner)
            return _read(inner, name), [inner.get(written) for written in op.writes]

        if name not in op.writes:
            raise Unsupported("a loop that never changes its condition")
        results = control_flow.loop(self._g, condition, [scope.get(written) for written in op.writes], body)
        scope.update(zip(op.writes, results, strict=True))

    def _translate(self, op: Op, scope: Scope) -> None:
        translation = registry.find(op.type, self._program.is_legacy)
        if translation is None:
            raise Unsupported("no translation")
        self._problems += [f"{op.type}: {what} is not handled" for what in translation.unread(op)]
        bound = translation.arguments(op, self._g, partial(_read, scope))
        targets = translation.targets(op)
        self._g.declared = [kind for target in targets for kind in self._declared(target)]
        returned = translation.function(*bound.args, **bound.kwargs)
        call = Call(translation.function, dict(list(bound.arguments.items())[1:]))
        for name, variable in _named(targets, returned if isinstance(returned, tuple) else (returned,)):
            for value in variable if isinstance(variable, list) else filter(None, [variable]):
                note_origin(value, call)
            scope[name] = self._as_declared(name, variable)

    def _as_declared(self, name: str, variable: Variable) -> Variable:
        """Before 2.5, Paddle had no scalars: operators gave, and their readers expect, the shape [1]."""
        is_scalar = type(variable) is Value and variable.type == Type(variable.dtype, ())
        if self._program.is_legacy and is_scalar and [kind.shape for kind in self._declared(name)] == [(1,)]:
            return self._g.unsqueeze(variable, [0])  # type: ignore[arg-type]
        return variable

    def _declared(self, target: str | list[str] | None) -> list[Declared]:
        if isinstance(target, list):
            return [kind for name in target for kind in self._declared(name)]
        declared = self._program.types.get(target or "", [])
        return declared if isinstance(declared, list) else [declared]

    def _stand_in(self, op: Op, scope: Scope) -> None:
        """Gives a failed operator's results their declared types, so that later ones can be checked too."""
        for name in op.writes:
            try:
                values = [self._g.value(Type(kind.dtype, kind.shape)) for kind in self._declared(name)]
            except Unsupported:
                continue
            scope[name] = values[0] if isinstance(self._program.types.get(name), Declared) else values


def _fixed(shape: tuple[int | None, ...], wanted: Sequence[int]) -> tuple[int | None, ...]:
    """Some operators convert only with known sizes. The optimizer refuses those that do not fit."""
    if len(wanted) != len(shape):
        return shape
    return tuple(int(new) if old is None and new > 0 else old for old, new in zip(shape, wanted, strict=True))


def _named(
    targets: Sequence[str | list[str] | None], results: Sequence[Any]
) -> Iterator[tuple[str, Variable]]:
    """A translation may leave out the last results, and a file may not name them all."""
    for target, result in zip(targets, results, strict=False):
        if isinstance(target, list):
            yield from zip(target, result, strict=True)
        elif target is not None:
            yield target, result


def _read(scope: Scope, name: str) -> Any:
    if (variable := scope.get(name)) is None:
        raise Unsupported(f"it reads {name}, which is not set or is a result that has no translation")
    return variable
