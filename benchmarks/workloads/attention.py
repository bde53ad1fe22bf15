"""Deformable attention."""

from typing import Any

import numpy as np

from benchmarks.runners import standard_peers
from benchmarks.workloads import SWEEP_SEEDS, Arrays, Workload, normal


def _spell_attention(inputs: Arrays) -> tuple[list[Any], Arrays, Arrays]:
    """As the models' own PyTorch code exports: GridSample on each level, then a weighted sum."""
    from onnx import helper

    feeds, nodes = dict(inputs), []
    constants = {"two": np.array(2, np.float32), "one": np.array(1, np.float32)}
    shapes = feeds.pop("level_shapes")
    (batch, queries, heads, points), depth = inputs["weights"].shape, inputs["value"].shape[3]

    def add(kind: str, *arguments: Any, **attributes: Any) -> str:
        names = [a if isinstance(a, str) else f"constant{len(nodes)}_{at}" for at, a in enumerate(arguments)]
        constants.update({n: np.array(a) for n, a in zip(names, arguments, strict=True) if n is not a})
        nodes.append(helper.make_node(kind, names, [f"step{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def by_head(name: str, order: list[int], *shape: int) -> str:
        return add("Reshape", add("Transpose", name, perm=order), [batch * heads, *shape])

    grids, each, samples = add("Sub", add("Mul", "locations", "two"), "one"), points // len(shapes), []
    for level, ((height, width), end) in enumerate(zip(shapes, shapes.prod(1).cumsum(), strict=True)):
        cells = by_head(
            add("Slice", "value", [end - height * width], [end], [1]), [0, 2, 3, 1], depth, height, width
        )
        grid = by_head(
            add("Slice", grids, [level * each], [(level + 1) * each], [3]), [0, 2, 1, 3, 4], queries, each, 2
        )
        samples.append(add("GridSample", cells, grid))
    weighted = add(
        "Mul", add("Concat", *samples, axis=3), by_head("weights", [0, 2, 1, 3], 1, queries, points)
    )
    sums = add("Reshape", add("ReduceSum", weighted, [3], keepdims=0), [batch, heads * depth, queries])
    return [*nodes, helper.make_node("Transpose", [sums], ["y"], perm=[0, 2, 1])], feeds, constants


def attention(
    label: str,
    finest: tuple[int, int],
    levels: int,
    queries: int | None,
    target: float | None = None,
    group: Any = None,
    batch: int = 1,
    heads: int = 8,
    depth: int = 32,
    points: int = 4,
) -> Workload:
    """Without `queries` each cell is one and samples near itself, as in an encoder."""
    shapes = np.array([[-(-side // 2**level) for side in finest] for level in range(levels)])
    cells = int(shapes.prod(1).sum())

    def make_inputs(rng: np.random.Generator) -> Arrays:
        own = [(np.indices(shape).reshape(2, -1).T + 0.5)[:, ::-1] / shape[::-1] for shape in shapes]
        centres = rng.uniform(0, 1, (queries, 2)) if queries else np.concatenate(own)
        spread = 0.1 if queries else 2 / shapes[:, ::-1].repeat(points, 0)
        weights = rng.random((batch, len(centres), heads, levels * points), np.float32)
        locations = centres[:, None, None] + normal(rng, *weights.shape, 2) * spread
        value = normal(rng, batch, cells, heads, depth)
        return {
            "value": value,
            "level_shapes": shapes,
            "locations": locations.astype(np.float32),
            "weights": weights,
        }

    name = f"DeformableAttention {label} {batch}×{cells}×{heads}×{depth}, {queries or cells} queries"
    group = group or ("headline" if target else "other")
    return Workload(
        name, "DeformableAttention", make_inputs, {}, standard_peers(_spell_attention), group, target
    )


def _sweep(seed: int) -> Workload:
    rng = np.random.default_rng(seed)
    height, width, queries, depth = (
        np.geomspace([4, 4, 5, 4], [120, 160, 2000, 96], 99)[rng.integers(0, 99, 4), range(4)]
        .astype(int)
        .tolist()
    )
    levels, batch, heads, points = rng.integers(1, [6, 3, 17, 9]).tolist()
    return attention("sweep", (height, width), levels, queries, None, "sweep", batch, heads, depth, points)


WORKLOADS = [
    attention("encoder", (64, 84), 4, None, 5),
    attention("decoder", (80, 80), 3, 300, 5),
    attention("D-FINE", (40, 40), 2, 300, depth=16, points=6),
    attention("odd", (23, 37), 3, 77, batch=3, heads=5, depth=21, points=3),
    *map(_sweep, SWEEP_SEEDS),
]
