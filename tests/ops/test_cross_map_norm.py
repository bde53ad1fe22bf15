import numpy as np
import pytest

from support.calls import call
from support.gradients import check_gradient
from support.strategies import normal

RAMP = np.array([[1, 2, 3]], np.float32)


@pytest.mark.parametrize(
    ("attributes", "y"),
    [
        ({"size": 2, "alpha": 1.0}, [1 / 6, 1 / 7, 3 / 10]),
        ({"size": 2, "alpha": 1.0, "before": 1}, [1 / 2, 1 / 3, 3 / 14]),
        ({"size": 3, "alpha": 1.0}, [1 / 6, 2 / 15, 3 / 14]),
        ({"size": 3, "alpha": 3.0}, [1 / 16, 2 / 43, 3 / 40]),
        ({"size": 2**31 - 1, "alpha": 1.0}, [1 / 15, 2 / 15, 3 / 15]),
    ],
)
def test_windows(backend, attributes, y):
    backend.check(call("CrossMapNorm", x=RAMP, beta=1.0, k=1.0, **attributes), [np.float32([y])], 1e-6, 0)


def test_trailing_axes_are_only_positions(backend):
    x = normal(np.random.default_rng(0), 2, 6, 3, 4)
    results = [
        backend.run(call("CrossMapNorm", x=x.reshape(2, 6, *rest), alpha=0.5))[0]
        for rest in ([3, 4], [12], [2, 2, 3])
    ]
    assert len({y.tobytes() for y in results}) == 1


@pytest.mark.parametrize("beta", [0.75, 0.5, 0.6])
@pytest.mark.parametrize("outlier", [1e15, np.inf, np.nan])
def test_an_outlier_affects_only_its_own_windows(backend, outlier, beta):
    x = normal(np.random.default_rng(0), 1, 12, 5)
    plain = call("CrossMapNorm", x=x.copy(), size=3, alpha=1.0, beta=beta)
    x[0, 4, 2] = outlier
    changed = backend.check(plain.but(x=x), atol=0)[0] != backend.run(plain)[0]
    assert np.argwhere(changed).tolist() == [[0, 3, 2], [0, 4, 2], [0, 5, 2]]


@pytest.mark.parametrize("beta", [0.75, 0.5, 0.6, 1.0, 2.0, 0.0])
@pytest.mark.parametrize("k", [0.0, -1.5])
def test_divisors_that_are_not_positive(backend, k, beta):
    x = np.float32([[[0, 1, 2, -1, 0]]])
    backend.check(call("CrossMapNorm", x=x, alpha=1.0, beta=beta, k=k))


@pytest.mark.parametrize("beta", [0.75, 0.5, 0.6])
def test_powers_are_accurate_over_the_whole_range(backend, beta):
    x = np.geomspace(1e-18, 1e18, 5000, dtype=np.float32).reshape(1, 1, -1)
    backend.check(call("CrossMapNorm", x=x, alpha=1.0, beta=beta, k=0.0), rtol=1e-5, atol=0)


@pytest.mark.parametrize("shape", [(1, 70, 4099), (2, 37, 1001), (700, 7, 9), (1, 5000, 7)])
def test_work_that_takes_several_tasks(backend, shape):
    x, dy = normal(np.random.default_rng(0), 2, *shape)
    backend.check(call("CrossMapNorm", x=x, alpha=0.3))
    backend.check(call("CrossMapNormGrad", dy=dy, x=x, alpha=0.3, size=4))


@pytest.mark.parametrize(
    "attributes", [{}, {"size": 4, "beta": 0.6}, {"size": 4, "before": 2}, {"size": 3, "before": 0}]
)
def test_gradient_is_the_slope(backend, attributes):
    x = normal(np.random.default_rng(0), 2, 7, 2)
    check_gradient(backend, call("CrossMapNorm", x=x, alpha=0.5, **attributes))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (
            call("CrossMapNorm", x=RAMP, size=0),
            "CrossMapNorm: size: expected an integer >= 1.*, got the integer 0",
        ),
        (
            call("CrossMapNorm", x=RAMP[0]),
            r"CrossMapNorm: x: expected shape \[N, C, \*S\].*, got shape \[3\]",
        ),
        (call("CrossMapNorm", x=RAMP, size=3, before=3), "CrossMapNorm: before: expected less than size"),
        (call("CrossMapNormGrad", dy=RAMP.T, x=RAMP), r"CrossMapNormGrad: x: .*, got shape \[1, 3\]"),
    ],
)
def test_bad_input(backend, bad, message):
    with pytest.raises(Exception, match=message):
        backend.run(bad)
