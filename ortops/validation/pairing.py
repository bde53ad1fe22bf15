"""Finding the pairs of boxes that overlap, and choosing among them, without trying each against each."""

from itertools import chain

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from ortops.errors import OrtopsError

MOST_PAIRS = 25_000_000
_BOXES_AT_ONCE = 256
_BOXES_PER_GROUP = 1000
_HIGHEST_COST = 3
_COST_UNIT = 1e-6
# The tree cannot add up larger distances.
_FARTHEST = 1e300


def neighbours(a: np.ndarray, b: np.ndarray, least_iou: float, tolerance: float = 0) -> np.ndarray:
    """Positions in `a` and in `b`, as two rows, of pairs of boxes. A NaN counts as 0.

    They include all with this IoU, by either measure, and all whose coordinates are within the tolerance.
    """
    found, total = [np.empty((2, 0), int)], 0
    if not (len(a) and len(b)):
        return found[0]
    a, b = (np.nan_to_num(boxes).clip(-_FARTHEST, _FARTHEST) for boxes in (a, b))
    tree = KDTree(b)
    # Each edge that differs adds a strip to the union, which bounds the sum of the four differences.
    longer_side = np.abs(a[:, 2:] - a[:, :2]).max(axis=1) + 1
    reach = np.maximum(longer_side * (1 / least_iou - 1), 4 * tolerance) * (1 + 1e-9)
    # Boxes that lie together visit the same nodes of the tree, which then stay in the cache.
    for some in np.split(KDTree(a).indices, range(_BOXES_AT_ONCE, len(a), _BOXES_AT_ONCE)):
        near = tree.query_ball_point(a[some], reach[some], p=1)
        rows = np.repeat(some, list(map(len, near)))
        if (total := total + len(rows)) > MOST_PAIRS:
            raise OrtopsError(
                f"an image has more than {MOST_PAIRS:,} pairs of overlapping boxes, too many to match: "
                "set a minimum score, or compare the outputs as tensors"
            )
        found.append(np.stack([rows, np.fromiter(chain.from_iterable(near), int, len(rows))]))
    return np.hstack(found)


def assign(ours: np.ndarray, theirs: np.ndarray, allowed: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Chooses as many allowed pairs as there can be, each box in one at most, at the least cost."""
    pairs = np.flatnonzero(allowed)
    alone = (np.bincount(ours[pairs])[ours[pairs]] == 1) & (np.bincount(theirs[pairs])[theirs[pairs]] == 1)
    chosen, contested = [pairs[alone]], pairs[~alone]
    if len(contested):
        for group in _independent_groups(ours[contested], theirs[contested]):
            some = contested[group]
            chosen.append(some[_solve(ours[some], theirs[some], cost[some])])
    return np.concatenate(chosen)


def _independent_groups(ours: np.ndarray, theirs: np.ndarray) -> list[np.ndarray]:
    """Splits the pairs where they share no box, since the solver takes time in the square of its boxes."""
    theirs = theirs + ours.max() + 1
    links = sparse.coo_array((np.ones(len(ours), bool), (ours, theirs)), shape=(theirs.max() + 1,) * 2)
    components = connected_components(links, directed=False)[1]
    groups = (np.bincount(components).cumsum() // _BOXES_PER_GROUP)[components[ours]]
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)


def _solve(ours: np.ndarray, theirs: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Whether each pair belongs to the best assignment."""
    rows, columns = (np.unique(side, return_inverse=True)[1] for side in (ours, theirs))
    height, width = rows.max() + 1, columns.max() + 1
    # Whole numbers above 0: the solver takes 0 for no pair, and rounding errors can keep it from ending.
    costs = 1 + np.round(np.fmin(cost, _HIGHEST_COST) / _COST_UNIT)
    # Each row has a column of its own for staying unpaired, which costs more than all pairs together.
    unpaired = sparse.eye_array(height) * (costs.max() * height + 1)
    table = sparse.hstack([sparse.coo_array((costs, (rows, columns)), (height, width)), unpaired], "csr")
    return min_weight_full_bipartite_matching(table)[1][rows] == columns
