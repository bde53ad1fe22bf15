import numpy as np
import pytest

from support.calls import call
from support.gradients import check_gradient
from support.strategies import normal

LAYOUTS = [
    ((37, 1000), 1),
    ((3000, 12), 1),
    ((9, 700, 3), 1),
    ((2, 21, 1100), 1),
    ((700, 5, 11), 1),
    ((9001, 2, 2), 1),
    ((40_000,), 0),
]


def splitmix64(counter):
    counter = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    counter = (counter ^ (counter >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return counter ^ (counter >> np.uint64(31))


def seeded_uniform(seed, run, shape):
    """Saved models rely on a seed giving these draws in every release."""
    step = np.array([0x9E3779B97F4A7C15], np.uint64)
    first = splitmix64(splitmix64(step + np.uint64(seed % 2**64)) + step * np.uint64(run))
    bits = splitmix64(first + step * np.arange(np.prod(shape), dtype=np.uint64)) >> np.uint64(40)
    return ((bits | np.uint64(1)) / 2**24).astype(np.float32).reshape(shape)


@pytest.mark.parametrize(("shape", "axis"), LAYOUTS)
def test_a_seed_gives_the_same_draws_everywhere(backend, shape, axis):
    x, dy = normal(np.random.default_rng(0), 2, *shape)
    seeded = call("GumbelSoftmax", ["y", "soft"], x=x, axis=axis, seed=-7, hard=1)
    _, soft = backend.check(seeded, seeded.but(uniform=seeded_uniform(-7, 0, shape)).reference(), atol=0)
    backend.check(call("GumbelSoftmaxGrad", dy=dy, soft=soft, axis=axis), atol=1e-6)


@pytest.mark.parametrize("seed", [0, None])
def test_each_run_draws_afresh(backend, seed):
    sample = call("GumbelSoftmax", x=np.zeros(50, np.float32), seed=seed)
    sessions = [backend.session(sample.model()) for _ in range(2)]
    first, second = ([session.run(None, sample.feeds)[0].tobytes() for _ in range(3)] for session in sessions)
    assert len(set(first + second)) == (6 if seed is None else 3)
    assert (first == second) == (seed is not None)


def test_hard_samples_follow_softmax_and_are_independent(backend):
    stats = pytest.importorskip("scipy.stats")
    logits = np.float32([0.5, -1, 2, 0, -2, 1])
    sample = call("GumbelSoftmax", x=np.tile(logits, (40_000, 1)), hard=1, temperature=0.3, seed=1)
    session = backend.session(sample.model())
    first, second = (session.run(None, sample.feeds)[0].argmax(1) for _ in range(2))
    chances = np.exp(logits, dtype=float) / np.exp(logits, dtype=float).sum()
    assert stats.chisquare(np.bincount(first), chances * len(first)).pvalue > 0.001
    for one, other in ((first[::2], first[1::2]), (first, second)):
        pairs = np.bincount(one * 6 + other, minlength=36)
        assert stats.chisquare(pairs, np.outer(chances, chances).ravel() * len(one)).pvalue > 0.001


def test_a_soft_sample_of_two_equal_logits_is_uniform(backend):
    stats = pytest.importorskip("scipy.stats")
    [y] = backend.run(call("GumbelSoftmax", x=np.zeros((2, 50_000), np.float32), axis=0, seed=2))
    assert stats.kstest(y[0], "uniform").pvalue > 0.001


@pytest.mark.parametrize(("rows", "seeds"), [(5000, 2), pytest.param(10**7, 10, marks=pytest.mark.slow)])
def test_cold_samples_of_extreme_logits_stay_finite(backend, rows, seeds):
    rng = np.random.default_rng(0)
    cold = call(
        "GumbelSoftmax",
        ["y", "soft"],
        x=rng.random((rows, 4), np.float32) * 400 - 200,
        temperature=0.1,
        hard=1,
    )
    ends = cold.but(uniform=rng.integers(0, 2, (rows, 4), np.uint8).astype(np.float32))
    for sample in [ends, *(cold.but(seed=seed) for seed in range(seeds))]:
        y, soft = backend.run(sample)
        assert np.abs(soft @ np.ones(4, np.float32) - 1).max() < 1e-6
        assert np.count_nonzero(y) == rows
        assert (y @ np.ones(4, np.float32) == 1).all()


@pytest.mark.parametrize("temperature", [1.0, 1e-44, 3e38])
@pytest.mark.parametrize("hard", [0, 1])
def test_minus_infinity_is_never_drawn(backend, hard, temperature):
    masked = call("GumbelSoftmax", x=np.float32([0, -np.inf]), hard=hard, temperature=temperature)
    backend.check(masked, [np.float32([1, 0])], 0, 0)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("classes", [3, 40])
def test_the_first_of_equal_classes_wins(backend, classes, axis):
    x = np.triu(np.ones((classes, classes), np.float32))
    tied = call(
        "GumbelSoftmax", x=x.T.copy() if axis == 0 else x, uniform=np.full_like(x, 0.5), hard=1, axis=axis
    )
    backend.check(tied, [np.eye(classes, dtype=np.float32)], 0, 0)


@pytest.mark.parametrize("outputs", [["y"], ["y", "soft"]])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_slice_without_a_distribution_is_nan_and_the_others_are_not(backend, axis, outputs):
    rng = np.random.default_rng(0)
    x, uniform = normal(rng, 20, 20), rng.random((20, 20), np.float32)
    x[1, 0], x[2, 19], x[3, 5], x[4], uniform[5, 7] = np.nan, np.nan, np.inf, -np.inf, np.nan
    x, uniform = (np.moveaxis(array, 1, axis).copy() for array in (x, uniform))
    y = backend.check(call("GumbelSoftmax", outputs, x=x, uniform=uniform, hard=1, axis=axis))[0]
    assert np.flatnonzero(np.isnan(y).all(axis)).tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("axis", [1, -1])
def test_gradient_is_the_slope_of_the_soft_sample(backend, axis):
    rng = np.random.default_rng(0)
    forward = call(
        "GumbelSoftmax",
        x=normal(rng, 2, 4, 3),
        uniform=rng.random((2, 4, 3), np.float32),
        temperature=0.6,
        axis=axis,
    )
    hard = forward.but(["y", "soft"], hard=1)
    backward = call("GumbelSoftmaxGrad", soft=backend.run(hard)[1], **hard.attributes)
    check_gradient(backend, forward, gradient=lambda dy: backend.run(backward.but(dy=dy))[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(
            ({"temperature": value}, "temperature: expected a finite float > 0")
            for value in (0.0, -1.0, np.nan)
        ),
        ({"axis": 2}, "axis: expected an axis of the input"),
        ({"x": np.array(1, np.float32)}, "axis: expected an axis of the input"),
        ({"x": np.ones((0, 2**30 + 1), np.float32)}, r"axis: expected at most 2\^30 classes, got"),
        ({"uniform": np.ones((2, 1), np.float32)}, r"uniform: .*, got shape \[2, 1\]"),
    ],
)
def test_bad_input(backend, changes, message):
    with pytest.raises(Exception, match="GumbelSoftmax: " + message):
        backend.run(call("GumbelSoftmax", x=np.ones((2, 3), np.float32)).but(**changes))
