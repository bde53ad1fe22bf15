"""Calls of the detection operators. Boxes crowd together, and coarse ones tie in score and in overlap."""

import numpy as np
from hypothesis import strategies as st

from support.calls import call
from support.strategies import generators, normal


def crowded_boxes(rng, *shape, coarse=False):
    """Coarse boxes have whole corners; some of them repeat, touch, lack area or are inverted."""
    if coarse:
        corners, sides = rng.integers(0, 8, (*shape, 2)), rng.integers(-1, 7, (*shape, 2))
    else:
        corners, sides = rng.uniform(0, 30, (*shape, 2)), rng.uniform(4, 30, (*shape, 2))
    return np.concatenate([corners, corners + sides], -1).astype(np.float32)


def some_scores(rng, *shape, coarse=False):
    """From -0.25 to 1. Unless coarse, they all differ."""
    size = int(np.prod(shape))
    levels = (
        rng.integers(0, 10, shape) / 10 if coarse else rng.permutation(size).reshape(shape) / max(size, 1)
    )
    return (levels * 1.25 - 0.25).astype(np.float32)


def _choose(rng, **options):
    return {name: values[rng.integers(len(values))] for name, values in options.items()}


def _paddle_attributes(rng):
    return _choose(
        rng,
        score_threshold=[0.0, 0.05, 0.5, -1.0],
        nms_top_k=[-1, -1, 1, 5, 20, 1000],
        keep_top_k=[-1, -1, 1, 7, 30, 1000],
        normalized=[0, 1],
        background_label=[-1, -1, 0, 2, 80],
    )


def multi_class_nms(rng, batch, classes, count, coarse=False, own_boxes=False):
    attributes = _paddle_attributes(rng)
    attributes |= _choose(rng, nms_threshold=[0.0, 0.25, 0.5, 0.7, 1.0], nms_eta=[1.0, 1.0, 0.9])
    if own_boxes:
        attributes["rois_num"] = rng.multinomial(count, np.ones(batch) / batch).astype(np.int32)
    boxes = crowded_boxes(rng, *((count, classes) if own_boxes else (batch, count)), coarse=coarse)
    scores = some_scores(rng, *((count, classes) if own_boxes else (batch, classes, count)), coarse=coarse)
    return call("MultiClassNms", ["detections", "counts", "index"], boxes=boxes, scores=scores, **attributes)


def matrix_nms(rng, batch, classes, count, coarse=False):
    return call(
        "MatrixNms",
        ["detections", "counts", "index"],
        boxes=crowded_boxes(rng, batch, count, coarse=coarse),
        scores=some_scores(rng, batch, classes, count, coarse=coarse),
        **_paddle_attributes(rng),
        **_choose(rng, post_threshold=[0.0, 0.1, 0.4, -1.0], use_gaussian=[0, 1], gaussian_sigma=[2.0, 0.5]),
    )


def generate_proposals(rng, batch, kinds, height, width, coarse=False):
    rows = height * width * kinds
    return call(
        "GenerateProposals",
        scores=some_scores(rng, batch, kinds, height, width, coarse=coarse),
        deltas=normal(rng, batch, 4 * kinds, height, width) * np.float32(rng.choice([0, 0.3, 0.3, 3])),
        im_shape=rng.integers(20, 70, (batch, 2)).astype(np.float32),
        anchors=crowded_boxes(rng, rows, coarse=coarse),
        variances=rng.uniform(0.5, 1, (rows, 4)).astype(np.float32) if rng.integers(2) else None,
        **_choose(
            rng,
            pre_nms_top_n=[-1, 0, 9, 40, 6000],
            post_nms_top_n=[0, 3, 20, 1000],
            nms_threshold=[0.0, 0.3, 0.5, 0.7, 0.7],
            nms_eta=[1.0, 1.0, 0.9],
            min_size=[0.0, 3.0, 8.0],
            pixel_offset=[0, 1],
        ),
    )


def greedy_nms(rng, batch, classes, count, coarse=False):
    return call(
        "GreedyNms",
        boxes=crowded_boxes(rng, batch, count, coarse=coarse),
        scores=some_scores(rng, batch, classes, count, coarse=coarse),
        **_choose(
            rng,
            max_output=[None, np.int64([3]), np.array(20), np.int64([2**63 - 1])],
            iou_threshold=[None, np.float32([0.25]), np.array(0.5, np.float32), np.float32([0.7])],
            score_threshold=[None, np.float32([0.0]), np.array(0.5, np.float32)],
            groups=[None, rng.choice([-(2**40), 0, 7], (batch, count))],
            box_format=["corners", "center", "ordered"],
        ),
    )


def long_top_k(rng, leading, length, coarse=False):
    x = some_scores(rng, *leading, length, coarse=coarse)
    return call("LongTopK", x=x, k=rng.integers(0, length + 1, 1))


def padded(example, rows):
    """The padded form of a call, with the same inputs."""
    limit = {"GreedyNms": "rows", "GenerateProposals": "post_nms_top_n"}.get(example.op, "keep_top_k")
    outputs = None if example.op == "GreedyNms" else example.outputs
    return call(f"Padded{example.op}", outputs, **example.inputs, **example.attributes | {limit: rows})


def deformable_attention(rng, batch, queries, heads, depth, levels):
    shapes = rng.integers(1, 7, (levels, 2))
    uneven = rng.integers(0, 5, levels).tolist() if rng.integers(2) else None
    points = sum(uneven) if uneven else levels * rng.integers(1, 5)
    return call(
        "DeformableAttention",
        value=normal(rng, batch, shapes.prod(1).sum(), heads, depth),
        level_shapes=shapes,
        locations=normal(rng, batch, queries, heads, points, 2) * 0.5 + 0.3,
        weights=normal(rng, batch, queries, heads, points),
        points_per_level=uneven,
        **_choose(rng, coordinates=["unit", "grid"]),
    )


_few = st.integers(1, 3)
_lists = generators, _few, st.integers(1, 4), st.integers(0, 50), st.booleans()
_depths = st.sampled_from([1, 3, 8, 16, 20, 32, 55, 64])

CALLS = {
    "MultiClassNms": st.builds(multi_class_nms, *_lists, st.booleans()),
    "MatrixNms": st.builds(matrix_nms, *_lists),
    "GenerateProposals": st.builds(
        generate_proposals, generators, _few, _few, st.integers(0, 6), st.integers(1, 6), st.booleans()
    ),
    "GreedyNms": st.builds(greedy_nms, *_lists),
    "LongTopK": st.builds(
        long_top_k, generators, st.lists(_few, max_size=2), st.integers(1, 200), st.booleans()
    ),
    "DeformableAttention": st.builds(
        deformable_attention, generators, _few, st.integers(0, 9), _few, _depths, st.integers(1, 4)
    ),
}
CALLS |= {
    f"Padded{op}": st.builds(padded, CALLS[op], st.sampled_from([7, 1, 30, 70]))
    for op in ("MultiClassNms", "MatrixNms", "GenerateProposals", "GreedyNms")
}
