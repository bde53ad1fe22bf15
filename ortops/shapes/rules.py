"""The shape rules of our operators, read off their declarations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import starmap
from typing import Any

from ortops import ops
from ortops.errors import OrtopsError
from ortops.ops.fields import MAX_RANK, SYMBOL, Require, TensorSpec, Types
from ortops.shapes import convolution, nhwc
from ortops.shapes.expressions import decide, evaluate, parse
from ortops.shapes.protos import INTEGERS
from ortops.shapes.sizes import (
    Constraints,
    Shape,
    Size,
    Tensor,
    is_negative,
    is_unknown,
    plain,
    shape_text,
    text,
    type_name,
    unknown,
    unknowns,
)


def infer_outputs(
    operator: ops.Operator, inputs: Mapping[str, Tensor], constraints: Constraints | None = None
) -> dict[str, Tensor]:
    """The outputs of one node. Both mappings are keyed by the tensor names that `operator` holds.

    A size that depends on data is a `sympy.Dummy`, the same one in all outputs that share it.
    What the node demands of its inputs' symbols joins `constraints`; a contradiction raises OrtopsError.

    >>> rois, x = Tensor(FLOAT, (R, 5)), Tensor(FLOAT, (N, 256, H, W))
    >>> infer_outputs(ops.RoiPool(x="x", rois="rois", y="y"), {"x": x, "rois": rois})["y"].shape
    (R, 256, 1, 1)
    """
    return _Match(operator, inputs, constraints or Constraints()).outputs()


class _Match:
    """One node's declaration, matched against its inputs in the order of the kernel's own checks."""

    def __init__(
        self, operator: ops.Operator, inputs: Mapping[str, Tensor], constraints: Constraints
    ) -> None:
        self.operator: Any = operator
        self.constraints = constraints
        self.given = [(spec, inputs.get(name, Tensor())) for spec, name in self._named(operator.input_specs)]
        self.types: dict[Types, tuple[str, int]] = {}
        self.bound: dict[str, Any] = {}
        for spec in (*operator.input_specs, *operator.output_specs):
            for dim in filter(SYMBOL.fullmatch, spec.dims):
                self.bound[dim.lstrip("*")] = None if dim[0] == "*" else unknown()

    def outputs(self) -> dict[str, Tensor]:
        for spec, tensor in self.given:
            self._bind_type(spec, tensor)
            self._bind_shape(spec, tensor)
        for attribute in self.operator.attribute_specs:
            if attribute.derived and getattr(self.operator, attribute.name) is None:
                self.bound[attribute.name] = evaluate(parse(attribute.derived), self.lookup)
        for spec, tensor in self.given:
            self._bind_formulas(spec, tensor)
        for condition in self.operator.conditions:
            self._require(condition)
        rule = SHAPE_RULES.get(type(self.operator), lambda _: None)(self)
        ruled = rule if isinstance(rule, dict) else {spec.name: rule for spec in self.operator.output_specs}
        return {
            name: self.constraints.apply(
                Tensor(self._dtype(spec), ruled[spec.name] if spec.pattern is None else self._expand(spec))
            )
            for spec, name in self._named(self.operator.output_specs)
        }

    def lookup(self, name: str) -> Any:
        value = self.bound[name] if name in self.bound else getattr(self.operator, name)
        if isinstance(value, list | tuple):
            return tuple(map(self.constraints.resolve, value))
        return self.constraints.resolve(value)

    def input(self, name: str) -> Tensor | None:
        return next(
            (self.constraints.apply(tensor) for spec, tensor in self.given if spec.name == name), None
        )

    def refusal(self, subject: str, expected: str, got: str) -> OrtopsError:
        return self.operator._error(subject, expected, got)

    def unify(self, expected: Sequence[Size], got: Sequence[Size]) -> bool:
        return len(expected) == len(got) and all(map(self.constraints.equate, expected, got))

    def _named(self, specs: Sequence[TensorSpec]) -> Iterator[tuple[TensorSpec, str]]:
        for spec in specs:
            value = getattr(self.operator, spec.name)
            yield from ((spec, name) for name in (value if spec.variadic else [value]) if name)

    def _bind_type(self, spec: TensorSpec, tensor: Tensor) -> None:
        if tensor.containers:
            raise self.refusal(spec.name, "a tensor", f"a value of {tensor.containers[0]}")
        if not tensor.dtype:
            return
        first, dtype = self.types.setdefault(spec.types, (spec.name, tensor.dtype))
        got = type_name(tensor.dtype)
        if tensor.dtype not in spec.types.members:
            raise self.refusal(spec.name, "type " + " or ".join(map(type_name, spec.types.members)), got)
        if tensor.dtype != dtype:
            raise self.refusal(spec.name, f"type {type_name(dtype)}, as {first} has", got)

    def _dtype(self, spec: TensorSpec) -> int:
        if len(spec.types.members) == 1:
            return spec.types.members[0]
        return self.types.get(spec.types, ("", 0))[1]

    def _bind_shape(self, spec: TensorSpec, tensor: Tensor) -> None:
        if tensor.shape is None:
            return
        if len(tensor.shape) > MAX_RANK:
            raise self.refusal(spec.name, f"at most {MAX_RANK} dimensions", shape_text(tensor.shape))
        expected: list[Size] = []
        for dim in spec.dims:
            if dim[0] != "*":
                expected.append(self.lookup(dim) if SYMBOL.fullmatch(dim) else unknown())
                continue
            if self.bound[dim[1:]] is None:
                self.bound[dim[1:]] = unknowns(len(tensor.shape) - len(expected))
            expected += self.lookup(dim[1:])
        if not self.unify(expected, tensor.shape):
            pattern = f"shape [{', '.join(spec.dims)}] = {shape_text(expected)}"
            raise self.refusal(spec.name, pattern, self._describe(spec.name, tensor))

    def _bind_formulas(self, spec: TensorSpec, tensor: Tensor) -> None:
        for axis, (dim, got) in enumerate(zip(spec.dims, tensor.shape or (), strict=False)):
            if dim != "_" and not SYMBOL.fullmatch(dim):
                size = evaluate(parse(dim), self.lookup)
                if not self.constraints.equate(size, got):
                    formula = dim if dim.isdigit() else f"{dim} = {text(size)}"
                    expected = f"size {formula} along axis {axis}"
                    raise self.refusal(spec.name, expected, self._describe(spec.name, tensor))

    def _require(self, condition: Require) -> None:
        verdict = decide(parse(condition.expression), self.lookup)
        holds = verdict if isinstance(verdict, bool) else all(starmap(self.constraints.equate, verdict))
        if not holds:
            got = ", ".join(f"{name} = {self._describe(name, self.input(name))}" for name in condition.shown)
            raise self.refusal(condition.subject, condition.meaning, got)

    def _describe(self, name: str, tensor: Tensor | None) -> str:
        value = self.constraints.apply(tensor).shape if tensor else self.lookup(name)
        if value is None:
            return "?" if tensor or name in self.bound else "nothing"
        return shape_text(value) if isinstance(value, tuple) else text(value)

    def _expand(self, spec: TensorSpec) -> Shape | None:
        parts = [
            self.lookup(dim[1:]) if dim[0] == "*" else [evaluate(parse(dim), self.lookup)]
            for dim in spec.dims
        ]
        return None if None in parts else tuple(size for part in parts for size in part)


def _reduced(match: _Match) -> Shape | None:
    shape, node = match.lookup("S"), match.operator
    if shape is None:
        return None if node.axes or node.keepdims else ()
    rank = len(shape)
    axes = {axis % rank for axis in node.axes if -rank <= axis < rank}
    if len(axes) < len(node.axes):
        raise match.refusal("axes", f"distinct axes of x, of shape {shape_text(shape)}", str(list(node.axes)))
    kept = [bool(axes) and axis not in axes for axis in range(rank)]
    return tuple(size if keep else 1 for size, keep in zip(shape, kept, strict=True) if keep or node.keepdims)


def _reduce(match: _Match) -> Shape | None:
    shape, x = _reduced(match), match.input("x") or Tensor()
    is_integer_mean = match.operator.reduction == "mean" and x.dtype in INTEGERS
    has_results = all(match.constraints.is_at_least(size, 1) for size in shape or ())
    if is_integer_mean and has_results and 0 in (x.shape or ()):
        raise match.refusal("x", "at least one element in each integer mean", shape_text(x.shape or ()))
    return shape


def _attention(match: _Match) -> None:
    counts, points = match.operator.points_per_level, match.lookup("P")
    if counts and not match.constraints.equate(sum(counts), points):
        raise match.refusal("points_per_level", f"a sum of P = {text(points)}", str(list(counts)))


def _levels(match: _Match, height_axis: int = 2) -> None:
    for spec, tensor in match.given:
        if spec.variadic and tensor.shape:
            shape = tuple(map(match.constraints.resolve, tensor.shape))
            height, width = shape[height_axis : height_axis + 2]
            if any(map(is_negative, (2**24 - height, 2**24 - width, 2**31 - 1 - height * width))):
                limits = "sides of at most 2^24 and fewer than 2^31 cells in one channel"
                raise match.refusal("x", limits, shape_text(shape))


def _nhwc_roi_align(match: _Match) -> Shape:
    _levels(match, height_axis=1)
    boxes, channels, *grid = map(match.lookup, ("R", "C", "pooled_height", "pooled_width"))
    return (boxes, *grid, channels) if match.operator.y_layout == "nhwc" else (boxes, channels, *grid)


def _window(match: _Match) -> Shape | None:
    sources = {name: _per_axis(match, name) for name in ("shape", "offsets")}
    known = [match.lookup("S"), *sources.values()]
    rank = next((len(items) for items in known if isinstance(items, tuple)), None)
    if rank is None:
        return None
    shape = match.bound["S"] = match.lookup("S") or unknowns(rank)
    for name, items in sources.items():
        if not isinstance(items, tuple):
            sources[name] = unknowns(rank) if items is None else (items,) * rank
        elif len(items) != rank:
            raise match.refusal(name, f"one entry for each of {rank} axes", shape_text(items))
    window = []
    for whole, size, offset in zip(shape, sources["shape"], sources["offsets"], strict=True):
        rest = plain(whole - offset)
        window.append(rest if size == -1 else size if match.constraints.is_at_least(size, 0) else unknown())
        if any(is_negative(each) for each in (offset, size + 1, rest, rest - size)):
            got = ", ".join(f"{name} = {shape_text(items)}" for name, items in sources.items())
            raise match.refusal("shape", f"a window inside x, of shape {shape_text(shape)}", got)
    return tuple(unknown() if is_unknown(size) else size for size in window)


def _per_axis(match: _Match, name: str) -> Any:
    """A crop's `shape` or `offsets`: the entries, None if they are unknown, or the default for all axes."""
    if tensor := match.input(f"{name}_tensor"):
        return tensor.elements()
    entries = match.lookup(name)
    return {"shape": -1, "offsets": 0}[name] if entries is None else entries


def _gradient(forward: Callable[[_Match], Shape | None]) -> Callable[[_Match], None]:
    def check(match: _Match) -> None:
        expected, got = forward(match), match.lookup("Y")
        if expected is not None and got is not None and not match.unify(expected, got):
            raise match.refusal("dy", f"the shape of y, {shape_text(expected)}", shape_text(got))

    return check


def _top_k(match: _Match) -> Shape | None:
    shape = match.lookup("S")
    [k] = (match.input("k") or Tensor()).elements() or unknowns(1)
    if is_negative(k) or (shape and is_negative(shape[-1] - k)):
        raise match.refusal("k", "a number from 0 to the length of a row", text(k))
    return shape and (*shape[:-1], k)


def _images(match: _Match) -> Shape:
    return (match.lookup("N" if match.operator.rois_num else "A"),)


def _padded_detections(match: _Match) -> dict[str, Shape]:
    rows = (*_images(match), match.operator.keep_top_k)
    return {"detections": (*rows, 6), "counts": rows[:1], "index": (*rows, 1)}


# What declarations cannot say. Each checks, and gives the shape of the output that has no pattern, or those
# of several by name.
SHAPE_RULES: dict[type[ops.Operator], Callable[[_Match], Shape | dict[str, Shape] | None]] = {
    **convolution.RULES,
    **nhwc.RULES,
    ops.Reduce: _reduce,
    ops.ReduceGrad: _gradient(_reduced),
    ops.CropTensor: _window,
    ops.CropTensorGrad: _gradient(_window),
    ops.DeformableAttention: _attention,
    ops.MultiLevelRoiAlign: _levels,
    ops.NhwcRoiAlign: _nhwc_roi_align,
    ops.LongTopK: _top_k,
    ops.MultiClassNms: _images,
    ops.PaddedMultiClassNms: _padded_detections,
}
