"""What can be asked of the optimizer, and so of every export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, get_args

from ortops.errors import OrtopsError

Target = Literal["any", "cpu", "cuda", "standard"]
Precision = Literal["float32", "tf32", "float16"]
InputShapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Options:
    """See `ortops.optimize`."""

    target: Target = "any"
    input_shapes: InputShapes | None = None
    opset: int | None = None
    strip_nms: bool = False
    precision: Precision = "float32"

    def __post_init__(self) -> None:
        if self.target not in get_args(Target):
            raise OrtopsError(f"target: expected one of {', '.join(get_args(Target))}, got {self.target!r}")
        check_precision(self.precision)
        if not isinstance(self.opset, Integral | None):
            raise OrtopsError(f"opset: expected an integer, got {self.opset!r}")
        if not isinstance(self.input_shapes, Mapping | None):
            raise OrtopsError(f"input_shapes: expected sizes by the input's name, got {self.input_shapes!r}")
        for name, sizes in (self.input_shapes or {}).items():
            if not isinstance(sizes, Sequence) or not all(map(_is_size, sizes)):
                raise OrtopsError(
                    f"the shape of '{name}': expected sizes from 1, or -1 to keep one, got {sizes!r}"
                )


def check_precision(precision: str) -> None:
    if precision not in get_args(Precision):
        raise OrtopsError(f"precision: expected one of {', '.join(get_args(Precision))}, got {precision!r}")


def _is_size(size: int) -> bool:
    return isinstance(size, Integral) and (size == -1 or 0 < size < 2**63)
