"""What a translation works with: the graph under construction, and what is known of the Paddle file."""

import numpy as np

from ortops.graph.builder import END, Builder  # noqa: F401
from ortops.graph.values import Size, Value
from ortops.paddle_format.program import Declared


class Graph(Builder):
    def __init__(self, version: tuple[int, int]) -> None:
        super().__init__()
        self.version = version  # of the Paddle that saved the file, whose results the export repeats
        self.declared: list[Declared] = []  # the file's types for the results of the current operator
        # Legacy tensors carry their rows per image (LoD) along. The key is the symbol for their length.
        self.rows_per_image: dict[Size, Value] = {}
        self.factors_of: dict[Value, tuple[np.ndarray, np.ndarray]] = {}  # a weight's levels and steps
        self.counted_by_lod: set[Size] = set()  # the keys whose counts Paddle gives in no other way
