"""What a translation works with: the graph under construction, and what is known of the Paddle file."""

from typing import Any

from ortops.graph.builder import END, Builder  # noqa: F401
from ortops.graph.values import Size, Type, Value
from ortops.ops import Operator
from ortops.paddle_format.program import Declared


class Graph(Builder):
    def __init__(self, prefer_standard: bool, version: tuple[int, int]) -> None:
        super().__init__()
        self.prefer_standard = prefer_standard
        self.version = version  # of the Paddle that saved the file, whose results the export repeats
        self.declared: list[Declared] = []  # the file's types for the results of the current operator
        # Legacy tensors carry their rows per image (LoD) along. The key is the symbol for their length.
        self.rows_per_image: dict[Size, Value] = {}
        self.counted_by_lod: set[Size] = set()  # the keys whose counts Paddle gives in no other way

    def custom(self, operator: type[Operator], results: dict[str, Type], **fields: Any) -> list[Value]:
        """Adds a node of ortops' own domain. `results` gives the outputs that it has, with their types."""
        values = self.ours_with(operator, results, **fields)
        for value, kind in zip(values, results.values(), strict=True):
            value.type = self.value(kind).type
        return values
