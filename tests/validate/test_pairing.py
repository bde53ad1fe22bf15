"""The search for pairs, against trying each box with each."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from ortops.validation.geometry import iou
from ortops.validation.pairing import assign, neighbours


@given(st.integers(0, 2**32), st.floats(0.01, 1), st.sampled_from([0, 0.1, 3]), st.sampled_from([2, 40]))
def test_no_neighbour_is_missed(seed, least_iou, tolerance, size):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, size, (2, 60, 2)).round()
    a, b = np.concatenate([corners, corners + rng.uniform(-1, size, corners.shape).round()], axis=2)
    overlap = np.maximum(iou(a[:, None], b), iou(a[:, None], b, offset=1))
    missed = (overlap >= least_iou) | (np.abs(a[:, None] - b) <= tolerance).all(axis=2)
    missed[tuple(neighbours(a, b, least_iou, tolerance))] = False
    assert not missed.any()


def test_huge_boxes_find_their_twins():
    boxes = np.array([[-1.7e308, 0, 1.7e308, 1], [0, 0, 1, 1]])
    assert neighbours(boxes, boxes, 1).tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize("size", [1, 5, 40, 1500])
@pytest.mark.parametrize("rivals", [0.8, 1.5, 4])
def test_assignment_is_the_dense_solvers(size, rivals):
    rng = np.random.default_rng(size)
    allowed, cost = rng.random((size, size + 3)) < rivals / size, rng.random((size, size + 3)).round(2)
    ours, theirs = np.nonzero(allowed)
    chosen = assign(ours, theirs, np.ones(len(ours), bool), cost[allowed])
    best = linear_sum_assignment(np.where(allowed, cost, 2 * size))
    assert len(set(ours[chosen])) == len(set(theirs[chosen])) == len(chosen) == allowed[best].sum()
    assert cost[allowed][chosen].sum() == pytest.approx((cost * allowed)[best].sum())
