"""Reading a foreign node. No schema describes it, so its attributes and operands are checked here."""

import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from ortops.errors import Unsupported
from ortops.graph.editing import Edit, Results, Rewrite
from ortops.graph.matching import VIEWS, attribute, kind
from ortops.graph.protos import kind_of
from ortops.graph.values import Size, Type, Value, onnx_type

# TensorRT finds a plugin by the node's type alone, so tools write any of these domains.
_DOMAINS = ("", "TRT", "trt.plugins", "mmdeploy", "mmcv")
_MOST_ROWS = 2**20
_PLUGIN_ATTRIBUTES = {"plugin_version", "plugin_namespace"}


def translation(
    op_type: str, into: str, outputs: range = range(1, 2)
) -> Callable[[Callable[..., Results]], Rewrite]:
    """The function takes an edit, then the node's inputs, and then its attributes as annotated keywords."""

    def decorate(translate: Callable[..., Results]) -> Rewrite:
        signature = inspect.signature(translate)

        def build(node: ir.Node, g: Edit) -> Results:
            require(len(node.outputs) in outputs, f"{len(node.outputs)} outputs")
            version = attribute(node, "plugin_version", "1")
            require(str(version) == "1", f"plugin_version {version}")
            inputs = [None if value is None else g.tensor(value) for value in node.inputs]
            while inputs and inputs[-1] is None:
                inputs.pop()
            require(None not in inputs, "an input that is left out")
            given = {name: attribute(node, name) for name in node.attributes.keys() - _PLUGIN_ATTRIBUTES}
            try:
                signature.bind(g, *inputs, **given)
            except TypeError as error:
                raise Unsupported(f"its inputs and attributes are not the expected ones: {error}") from None
            for name, value in given.items():
                require(_has_type(value, signature.parameters[name].annotation), f"{name}={value!r}")
            return translate(g, *inputs, **given)

        return Rewrite(f"{op_type} -> {into}", [kind_of(domain, op_type) for domain in _DOMAINS], build)

    return decorate


def _has_type(value: Any, annotation: Any) -> bool:
    if typing.get_origin(annotation) is list:
        return isinstance(value, list) and all(
            _has_type(item, *typing.get_args(annotation)) for item in value
        )
    return isinstance(value, int) or (
        annotation is float and isinstance(value, float) and bool(np.isfinite(value))
    )


def require_rows(name: str, rows: int) -> None:
    """The plugins' outputs have this many rows for each image, however few boxes there are."""
    require(0 < rows <= _MOST_ROWS, f"{name}={rows}: expected 1 to {_MOST_ROWS}")


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(f"there is no exact translation for {otherwise}")


def as_float32(g: Edit, x: Value, *shapes: Sequence[Size]) -> Value:
    """`x` in float32, with the first of these shapes. The others differ from it by an axis of size 1.

    The result has a type and a rank even if `x`, which may come from another foreign node, does not yet.
    """
    wanted = shapes[0]
    if x.type.has_rank:
        fitting = (shape for shape in shapes if len(shape) == x.rank)
        pairs = zip(x.shape, next(fitting, ()), strict=False)
        fits = x.rank in map(len, shapes) and all(
            a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int)
        )
        require(fits, f"the input '{x.name}' of shape {list(x.shape)}")
        if x.rank == len(wanted):
            wanted = [known or size for known, size in zip(wanted, x.shape, strict=True)]
            if x.dtype == np.float32:
                return x
    if len(shapes) > 1 and not (x.type.has_rank and x.rank == len(wanted)):
        x = g.op("Reshape", x, np.array([0, 0, -1, *wanted[3:]]))
    return g.emit("Cast", [x], [Type(np.dtype(np.float32), tuple(wanted))], to=onnx_type(np.float32))[0]


def as_declared(g: Edit, results: Sequence[Value], defaults: Sequence[npt.DTypeLike]) -> list[Value]:
    """Gives each result the type that the file expects, which need not be the one that the plugin writes."""
    triples = zip(g.root.outputs, results, defaults, strict=False)
    return [g.cast(result, _declared_dtype(output) or default) for output, result, default in triples]


def _declared_dtype(value: ir.Value) -> np.dtype | None:
    pending = [value]
    while pending:
        if (value := pending.pop()).dtype:
            return value.dtype.numpy()
        pending += [
            node.outputs[0]
            for node, index in value.uses()
            if index == 0 and kind(node) in (*VIEWS, "Identity")
        ]
    return None


def float_type(x: Value) -> npt.DTypeLike:
    return np.float16 if x.dtype == np.float16 else np.float32
