"""Names for the sizes that have no formula."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import onnx
import sympy

from ortops.shapes.sizes import Invented, Size, Tensor, is_unknown, symbol, unknown

# A longer formula becomes a symbol, so that the work per node is bounded.
_LONGEST_FORMULA = 48


class Names:
    """Hands out each name once in a model."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.taken = {dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim}
        self.counts: Counter[str] = Counter()
        self.kept: dict[Size, Size] = {symbol(name): symbol(name) for name in self.taken}

    def settle(self, hint: str, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Names the unknown sizes of one node's outputs after `hint`."""
        sizes = dict.fromkeys(size for tensor in tensors for size in tensor.shape or ())
        symbols = {
            size: self._invent(hint)
            for size in sizes
            if (size < 0 if isinstance(size, int) else _is_vague(size))
        }
        return [
            replace(
                tensor,
                shape=tensor.shape and tuple(symbols.get(size, size) for size in tensor.shape),
                values=tensor.values
                and tuple(unknown() if _is_vague(item) else item for item in tensor.values),
            )
            for tensor in tensors
        ]

    def adopt(
        self, outputs: Sequence[onnx.ValueInfoProto], tensors: Mapping[str, Tensor]
    ) -> dict[Size, Size]:
        """The outputs' own names for invented sizes, where they stand for nothing else."""
        adopted: dict[Size, Size] = {}
        for value in outputs:
            shape = tensors.get(value.name, Tensor()).shape or ()
            for dim, size in zip(value.type.tensor_type.shape.dim, shape, strict=False):
                if isinstance(size, Invented) and size not in adopted and self._claim(dim.dim_param):
                    adopted[size] = symbol(dim.dim_param)
        return adopted

    def keep(self, size: Size) -> Size:
        """A size that the model declares. It keeps its name unless that now stands for something else."""
        if isinstance(size, int) or is_unknown(size):
            return size
        if size not in self.kept:
            self.kept[size] = self._invent(str(size)) if str(size) in self.taken else size
            self.taken.add(str(size))
        return self.kept[size]

    def _claim(self, name: str) -> bool:
        is_free = name.isidentifier() and name != "None" and name not in self.taken
        self.taken.add(name)
        return is_free

    def _invent(self, hint: str) -> Size:
        stem = re.sub(r"\W|^(?=\d)", "_", hint, flags=re.ASCII)
        while not self._claim(name := f"{stem}_{self.counts[stem]}"):
            self.counts[stem] += 1
        return symbol(name, Invented)


def _is_vague(size: Size) -> bool:
    return isinstance(size, sympy.Expr) and (is_unknown(size) or _is_long(size))


@lru_cache(maxsize=4096)
def _is_long(size: sympy.Expr) -> bool:
    parts = list(sympy.preorder_traversal(size))
    numbers = (max(abs(part.p), part.q) for part in parts if part.is_Rational)
    return len(parts) > _LONGEST_FORMULA or any(number >= 2**63 for number in numbers)
