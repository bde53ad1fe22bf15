"""DeformableAttention."""

import numpy as np
import pytest

from support.calls import call
from support.strategies.detection import deformable_attention

GRID = np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1)


def sample_grid(points, value=GRID):
    """One query for each point, on a 4×4 level."""
    locations = np.float32(points).reshape(1, -1, 1, 1, 2)
    weights = np.ones(locations.shape[:-1], np.float32)
    shapes = np.array([[4, 4]])
    return call("DeformableAttention", value=value, level_shapes=shapes, locations=locations, weights=weights)


def outputs(*values):
    return [np.float32(values).reshape(1, -1, 1)]


def test_cell_centres_edges_and_corners(backend):
    points = np.array([[0.375, 0.625], [0.5, 0.5], [1, 0.125], [1, 1], [-0.125, 0.5]])
    backend.check(sample_grid(points), outputs(9, 7.5, 1.5, 3.75, 0))
    backend.check(sample_grid(2 * points - 1).but(coordinates="grid"), outputs(9, 7.5, 1.5, 3.75, 0))


def test_a_bad_location_spoils_only_its_own_query(backend):
    points = [[np.nan, 0.5], [0.5, np.inf], [-np.inf, 9], [3e38, 0.5], [-1e10, -3e38], [0.5, 0.5]]
    backend.check(sample_grid(points), outputs(np.nan, np.nan, np.nan, 0, 0, 7.5))


def test_an_infinite_cell_reaches_only_the_samples_that_touch_it(backend):
    value = np.where(GRID == 0, np.float32(np.inf), GRID)
    backend.check(sample_grid([[0, 0], [-1, -1], [2, 0], [0.5, 0.5]], value), outputs(np.inf, 0, 0, 7.5))


@pytest.mark.parametrize(("queries", "depth"), [(300, 32), (9, 136), (9, 37)])
def test_many_queries_or_channels(backend, queries, depth):
    backend.check(deformable_attention(np.random.default_rng(2), 2, queries, 4, depth, 4))


@pytest.mark.parametrize("depth", [3, 32])
@pytest.mark.parametrize("names", [["value", "weights"], ["value", "weights", "locations"]])
def test_float16(backend, depth, names):
    example = deformable_attention(np.random.default_rng(1), 2, 5, 2, depth, 3)
    backend.check(example.but(**{name: np.float16(example.inputs[name]) for name in names}), rtol=1e-3)


def test_level_sizes_may_change_between_runs(backend):
    example = sample_grid([[0.25, 0.75]])
    session = backend.session(example.model())
    for shape, expected in [([4, 4], 10.5), ([2, 8], 9.5), ([8, 2], 11)]:
        assert session.run(None, example.feeds | {"level_shapes": np.array([shape])})[0] == expected


@pytest.mark.parametrize("shape", [(0, 2, 2, 2), (2, 0, 2, 2), (2, 2, 0, 2), (2, 2, 2, 0)])
def test_empty_input(backend, shape):
    assert backend.check(deformable_attention(np.random.default_rng(0), *shape, 2))[0].size == 0


def test_no_samples_sum_to_zero(backend):
    nothing = np.zeros((1, 2, 1, 0, 2), np.float32)
    backend.check(sample_grid([[0, 0]]).but(locations=nothing, weights=nothing[..., 0]), outputs(0, 0))


@pytest.mark.parametrize(
    ("subject", "value"),
    [
        ("level_shapes", np.array([[4, 5]])),
        ("level_shapes", np.array([[-4, -4]])),
        ("level_shapes", np.array([[2**62 + 4, 4]])),
        ("level_shapes", np.zeros((0, 2), np.int64)),
        ("level_shapes", np.array([[4, 4, 1]])),
        ("points_per_level", [2]),
        ("points_per_level", [1, 0]),
        ("weights", np.ones((1, 1, 1, 2), np.float32)),
    ],
)
def test_bad_input_is_refused_by_name(backend, subject, value):
    with pytest.raises(Exception, match=f"DeformableAttention: {subject}: expected .*, got"):
        backend.run(sample_grid([[0.5, 0.5]]).but(**{subject: value}))
