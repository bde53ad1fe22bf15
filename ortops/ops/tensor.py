"""Operators on plain tensors: normalisation, reduction, cropping and sampling."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from onnx import NodeProto, TensorProto, helper

from ortops.ops.fields import FLOAT, INT64, AttributeSpec, Input, Output, Require, Types, attribute
from ortops.ops.operator import Operator

_NUMBER = Types("T", (*FLOAT.members, TensorProto.INT32, TensorProto.INT64))
_FIXED_SIZE_TYPES = (
    "FLOAT FLOAT16 BFLOAT16 DOUBLE BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 "
    "FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ"
)
_ANY = Types("T", tuple(map(TensorProto.DataType.Value, _FIXED_SIZE_TYPES.split())), opaque=True)


class _CrossMapNorm(Operator):
    conditions = [Require("before", "before < size", "less than size")]

    size: int = attribute("Channels in the window.", default=5, at_least=1, at_most=2**31 - 1)
    alpha: float = attribute("Multiplies the sum of squares; it is not divided by `size`.", default=0.0001)
    beta: float = attribute("The exponent.", default=0.75)
    k: float = attribute("Added to the scaled sum.", default=2.0)
    before: int | None = attribute(
        "Channels of the window below its own.", default=None, derived="(size - 1) // 2", at_least=0
    )


class CrossMapNorm(_CrossMapNorm):
    """Local response normalisation across channels.

        y[c] = x[c] * (k + alpha * sum of x[m]^2 over m = c - before .. c - before + size - 1) ^ -beta

    Channels that do not exist are left out, and a large or infinite one affects only its own windows.
    """

    x: str = Input("N C *S", "The tensor.")
    y: str = Output("N C *S", "The normalised tensor.")


class CrossMapNormGrad(_CrossMapNorm):
    """The gradient of `CrossMapNorm`."""

    dy: str = Input("N C *S", "The gradient of `y`.")
    x: str = Input("N C *S", "The forward input.")
    dx: str = Output("N C *S", "The gradient of `x`.")


class _Reduce(Operator):
    has_shape_rule = True

    reduction: Literal["sum", "mean", "max", "min"] = attribute("What to compute.", default="sum")
    axes: Sequence[int] = attribute("The axes to reduce, without repeats; none means all.", default=())
    keepdims: bool = attribute("Keep the reduced axes, with size 1.", default=False)


class Reduce(_Reduce):
    """Sum, mean, maximum or minimum over any axes.

    Long float sums stay accurate, and a maximum or minimum is NaN if any element is. An integer sum wraps;
    an integer mean is the 64-bit sum over the count, rounded toward zero. Over no elements a sum is 0, a
    maximum the type's lowest value, a minimum its highest, a float mean NaN and an integer mean an error.
    """

    x: str = Input("*S", "The tensor.", _NUMBER)
    y: str = Output(None, "The shape of `x` without the reduced axes.", _NUMBER)


class ReduceGrad(_Reduce):
    """The gradient of `Reduce`. It is unspecified in a slice whose maximum or minimum is NaN."""

    dy: str = Input("*Y", "The gradient of `y`.")
    x: str = Input("*S", "The forward input.")
    dx: str = Output("*S", "The gradient of `x`.")
    ties: Literal["all", "split"] = attribute(
        "Whether equal extremes each get all of `dy` or share it.", default="all"
    )


_SIZES = "The size along each axis; -1 reaches to the end."
_OFFSETS = "Where the window starts along each axis."


def _int64_constant(name: str, value: int) -> NodeProto:
    return helper.make_node(
        "Constant", [], [name], value=helper.make_tensor("", TensorProto.INT64, [1], [value])
    )


def _int64_vector(name: str, items: Sequence[int | str]) -> Iterator[NodeProto]:
    """Nodes that join numbers and one-element tensors into the vector `name`."""
    parts = [f"{name}/{index}" for index in range(len(items))]
    yield _int64_constant(f"{name}/one", 1)
    for part, item in zip(parts, items, strict=True):
        if isinstance(item, str):
            yield helper.make_node("Cast", [item], [f"{part}/int64"], to=TensorProto.INT64)
            yield helper.make_node("Reshape", [f"{part}/int64", f"{name}/one"], [part])
        else:
            yield _int64_constant(part, item)
    yield helper.make_node("Concat", parts, [name], axis=0)


class _CropTensor(Operator):
    has_shape_rule = True

    shape: Sequence[int | str] | None = attribute(f"{_SIZES} Absent: all -1.", default=None, at_least=-1)
    offsets: Sequence[int | str] | None = attribute(f"{_OFFSETS} Absent: all 0.", default=None, at_least=0)

    def _allows(self, spec: AttributeSpec, value: Any) -> bool:
        if isinstance(value, list | tuple):
            value = [0 if isinstance(item, str) and item else item for item in value]
        return spec.allows(value)

    def nodes(self, name: str | None = None) -> list[NodeProto]:
        output = getattr(self, self.output_specs[0].name)
        feeders: list[NodeProto] = []
        changes: dict[str, Any] = {}
        for field, items in (("shape", self.shape), ("offsets", self.offsets)):
            if items and any(isinstance(item, str) for item in items):
                if getattr(self, f"{field}_tensor"):
                    raise self._error(field, f"only numbers when {field}_tensor is given", repr(items))
                feeders += _int64_vector(f"{output}/{field}", items)
                changes |= {field: None, f"{field}_tensor": f"{output}/{field}"}
        return [*feeders, *Operator.nodes(dataclasses.replace(self, **changes), name)]


class CropTensor(_CropTensor):
    """Cuts a window out of a tensor. Unlike `Slice`, it refuses a window that reaches outside.

    In the builder, `shape` and `offsets` may mix numbers with the names of one-element integer tensors, as in
    `shape=[-1, "height", 32]`.
    """

    x: str = Input("*S", "The tensor.", _ANY)
    shape_tensor: str | None = Input("len(S)", "Overrides `shape`.", INT64, default=None, on_host=True)
    offsets_tensor: str | None = Input("len(S)", "Overrides `offsets`.", INT64, default=None, on_host=True)
    y: str = Output(None, "The window.", _ANY)


class CropTensorGrad(_CropTensor):
    """The gradient of `CropTensor`: `dy` inside the window and zero around it."""

    dy: str = Input("*Y", "The gradient of `y`.", _ANY)
    x: str = Input("*S", "The forward input.", _ANY)
    shape_tensor: str | None = Input("len(S)", "Overrides `shape`.", INT64, default=None, on_host=True)
    offsets_tensor: str | None = Input("len(S)", "Overrides `offsets`.", INT64, default=None, on_host=True)
    dx: str = Output("*S", "The gradient of `x`.", _ANY)


class _GumbelSoftmax(Operator):
    conditions = [
        Require("axis", "-len(S) <= axis < len(S)", "an axis of the input"),
        Require("axis", "S[(axis + len(S)) % len(S)] <= 1 << 30", "at most 2^30 classes"),
    ]

    temperature: float = attribute("Divides the noisy logits.", default=1.0, above=0)
    hard: bool = attribute("Give one-hot samples.", default=False)
    axis: int = attribute("The axis of the classes.", default=-1)
    seed: int | None = attribute("Makes a session's sequence of runs repeatable.", default=None)


class GumbelSoftmax(_GumbelSoftmax):
    """Draws from the Gumbel-softmax distribution.

        soft = softmax((x - log(-log(u))) / temperature), with u cut to [2^-126, 1 - 2^-24]

    Without `uniform`, every run draws new noise, so it refuses to be captured in a CUDA graph. A `seed` gives
    the same draws on CPU and CUDA, at any number of threads. A slice that holds NaN or +inf, or nothing but
    -inf, gives NaN throughout.
    """

    x: str = Input("*S", "Logits; -inf is never drawn.")
    uniform: str | None = Input("*S", "The noise `u`, in place of the operator's own.", default=None)
    y: str = Output("*S", "`soft`, or with `hard` a 1 at its first largest element and 0 elsewhere.")
    soft: str | None = Output("*S", "The soft sample, which the gradient needs.", default=None)


class GumbelSoftmaxGrad(_GumbelSoftmax):
    """The gradient of `GumbelSoftmax`; hard samples pass it straight through.

    `dx = soft * (dy - sum(dy * soft)) / temperature`
    """

    dy: str = Input("*S", "The gradient of `y`.")
    soft: str = Input("*S", "From the forward pass.")
    dx: str = Output("*S", "The gradient of `x`.")
