"""Keeps `int`, `float`, `len`, `min` and `max` from turning a size into the example's number.

Python makes these calls return plain numbers, whatever their argument. So the files that the module runs get
globals of those names for the length of the trace.
"""

import ast
import builtins
import linecache
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from types import CodeType, FrameType
from typing import Any

import torch

_NOT_THE_MODULES = {"torch", "numpy", "ortops", *sys.stdlib_module_names}


class _StandsForBuiltin(type):
    """A size of the trace is an instance too, as its number is in an ordinary run."""

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, (int, torch.SymInt) if cls is _Int else (float, torch.SymFloat))


def _number_in(value: Any) -> Any:
    return value.item() if torch.is_tensor(value) and value.dtype is not torch.bool else value


class _Int(int, metaclass=_StandsForBuiltin):
    def __new__(cls, value: Any = 0, *args: Any, **kwargs: Any) -> Any:
        value = _number_in(value)
        if isinstance(value, torch.SymInt | torch.SymFloat):
            return torch.sym_int(value)
        return int(value, *args, **kwargs)


class _Float(float, metaclass=_StandsForBuiltin):
    def __new__(cls, value: Any = 0.0) -> Any:
        value = _number_in(value)
        return torch.sym_float(value) if isinstance(value, torch.SymInt | torch.SymFloat) else float(value)


def _len(value: Any) -> Any:
    return value.shape[0] if torch.is_tensor(value) and value.ndim else len(value)


def _extreme(name: str, symbolic: Callable[[Any, Any], Any], *args: Any, **kwargs: Any) -> Any:
    """Python's `min` and `max` would keep the operand that won on the example."""
    values = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    is_numbers = not kwargs and all(isinstance(each, (_Int, _Float)) for each in values)
    if is_numbers and any(isinstance(each, torch.SymInt | torch.SymFloat) for each in values):
        return reduce(symbolic, values)
    return getattr(builtins, name)(*args, **kwargs)


_STAND_INS = {
    "int": _Int,
    "float": _Float,
    "len": _len,
    "min": partial(_extreme, "min", torch.sym_min),
    "max": partial(_extreme, "max", torch.sym_max),
}


class BuiltinCalls:
    def __init__(self) -> None:
        self._globals: dict[CodeType, dict[str, Any]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Notes the code of an ordinary run."""

        def note(frame: FrameType, event: str, _: Any) -> None:
            self._globals[frame.f_code] = frame.f_globals

        earlier = sys.gettrace()
        sys.settrace(note)
        try:
            yield
        finally:
            sys.settrace(earlier)

    @contextmanager
    def symbolic(self) -> Iterator[None]:
        files = defaultdict(list)
        for code, namespace in self._globals.items():
            if str(namespace.get("__name__")).partition(".")[0] not in _NOT_THE_MODULES:
                files[id(namespace)].append(code)
        with ExitStack() as stack:
            for codes in files.values():
                namespace = self._globals[codes[0]]
                for name in _STAND_INS.keys() - namespace.keys() - _names_that_must_stay(codes, namespace):
                    namespace[name] = _STAND_INS[name]
                    stack.callback(namespace.pop, name)
            yield


def _names_that_must_stay(codes: list[CodeType], namespace: dict[str, Any]) -> set[str]:
    """Those that the code does more with than call, as in `dtype=int` or `type(x) is float`."""
    names = set()
    for filename in {code.co_filename for code in codes}:
        suspects = [
            code for code in codes if code.co_filename == filename and {"int", "float"} & {*code.co_names}
        ]
        if not suspects:
            continue
        try:
            tree = ast.parse("".join(linecache.getlines(filename, namespace)) or "unknown source")
        except SyntaxError:
            return {"int", "float"}
        lines = {line for code in suspects for _, _, line in code.co_lines()}
        harmless = {id(part) for node in ast.walk(tree) for part in _harmless_parts(node)}
        names |= {
            node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.Name) and node.lineno in lines and id(node) not in harmless
        }
    return names & {"int", "float"}


def _harmless_parts(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.Call(ast.Name("isinstance"), [_, types]):
            yield from ast.walk(types)
        case ast.Call(ast.Name("map"), [function, *_]) | ast.Call(function):
            yield function
    for annotation in (getattr(node, "annotation", None), getattr(node, "returns", None)):
        if annotation:
            yield from ast.walk(annotation)
