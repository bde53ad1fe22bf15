import numpy as np
import pytest

from support.calls import call
from support.gradients import check_gradient
from support.strategies import normal

REDUCTIONS = ["sum", "mean", "max", "min"]


def floats(*values):
    return np.array(values, np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def size_for(backend, full):
    """The emulated device is far slower than a real one."""
    return full // 50 if backend.emulated else full


@pytest.mark.parametrize(
    ("reduction", "value"), [("sum", 0), ("max", -np.inf), ("min", np.inf), ("mean", np.nan)]
)
def test_no_elements(backend, reduction, value):
    empty = call("Reduce", x=ones(0, 4), reduction=reduction, axes=[0])
    backend.check(empty, [floats(*[value] * 4)])
    backend.check(empty.but(keepdims=1), [floats([value] * 4)])
    backend.check(empty.but(axes=[1]), [ones(0)])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_at_their_limits(backend, dtype):
    lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max

    def check(reduction, values, expected):
        backend.check(
            call("Reduce", x=np.array(values, dtype), reduction=reduction), [np.array(expected, dtype)]
        )

    check("max", [], lowest)
    check("min", [], highest)
    check("max", [highest - 1, highest, lowest], highest)
    check("sum", [highest, 1], lowest)
    check("mean", [-3, -4], -3)
    check("mean", [2**31 - 1] * 1000 + [2**31 - 2], 2**31 - 2)


@pytest.mark.parametrize("reduction", ["max", "min"])
def test_a_nan_is_never_lost(backend, reduction):
    for axis in (0, 1):
        session = backend.session(call("Reduce", x=ones(1), reduction=reduction, axes=[axis]).model())
        for length in [*range(1, 71), 600]:
            x = np.where(np.eye(length), np.nan, normal(np.random.default_rng(length), length, length))
            assert np.isnan(session.run(None, {"x": x})[0]).all()
    backend.check(
        call("Reduce", x=floats(np.nan, np.nan, np.nan, 5), reduction=reduction), [np.float32(np.nan)]
    )


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_special_values_stay_in_their_slice(backend, reduction):
    x = np.tile(floats([1, np.nan, 2], [3, 4, 5], [np.inf, 0, 1], [-np.inf, -np.inf, -np.inf]), (5, 1))
    backend.check(call("Reduce", x=x, reduction=reduction, axes=[1]))
    backend.check(call("Reduce", x=x.T.copy(), reduction=reduction, axes=[0]))


@pytest.mark.parametrize(
    ("shape", "axes"), [([-1], [0]), ([-1, 3], [0]), ([2, -1], [1]), ([1000, 2, -1], [0, 2])]
)
def test_long_sums_are_accurate(backend, shape, axes):
    count, outputs = size_for(backend, 10**7), np.delete(shape, axes)
    x = np.full(count * outputs.prod(), 0.1, np.float32).reshape(shape)
    np.testing.assert_allclose(backend.run(call("Reduce", x=x, axes=axes))[0], count / 10, rtol=1e-6)


@pytest.mark.parametrize("columns", [1, 3, 20])
def test_long_sums_of_any_constant_are_accurate(backend, columns):
    values, count = np.linspace(1, 2, 23, dtype=np.float32), size_for(backend, 200_000) // columns
    x = np.tile(values[:, None, None], (1, count, columns))
    [y] = backend.run(call("Reduce", x=x, axes=[1]))
    np.testing.assert_allclose(y[:, -1], values.astype(float) * count, rtol=1e-6)


def test_sums_do_not_depend_on_threads(backend):
    ramp = call("Reduce", x=np.linspace(-1e6, 1e6, size_for(backend, 10**7), dtype=np.float32))
    assert len({backend.run(ramp, threads)[0].tobytes() for threads in (1, 2, 3, 16)}) == 1


def test_sums_do_not_depend_on_the_address(backend):
    x = normal(np.random.default_rng(0), 5, 3001)
    session = backend.session(call("Reduce", x=x, axes=[1]).model())
    moved = (np.concatenate([ones(shift), x.ravel()])[shift:].reshape(x.shape) for shift in range(16))
    assert len({session.run(None, {"x": copy})[0].tobytes() for copy in moved}) == 1


def test_float16_is_summed_in_float32(backend):
    backend.check(call("Reduce", x=np.ones(100_000, np.float16), reduction="mean"), [np.float16(1)], 0, 0)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((70, 1031), [1]),
        ((23001, 3), [1]),
        ((2, 70, 4101), [1]),
        ((4200, 17), [0]),
        ((300, 67, 5), [1]),
        ((9, 10, 33, 35), [0, 2]),
        ((9, 10, 33, 35), [1, 3]),
        ((2,) * 16, range(0, 16, 2)),
        ((70001, 1), [1]),
    ],
)
def test_work_that_takes_several_tasks_and_passes(backend, shape, axes):
    rng = np.random.default_rng(0)
    x = rng.integers(-50, 50, shape)
    backend.check(call("Reduce", x=x.astype(np.int32), reduction="mean", axes=list(axes)))
    forward = call("Reduce", x=x.astype(np.float32), axes=list(axes))
    dy = normal(rng, *backend.check(forward, rtol=0, atol=0)[0].shape)
    backward = call(
        "ReduceGrad", dy=dy, reduction="min", ties="split", **forward.inputs, **forward.attributes
    )
    backend.check(backward, atol=0)


@pytest.mark.parametrize(("ties", "dx"), [("all", [0, 6, 6, 6]), ("split", [0, 2, 2, 2])])
def test_ties(backend, ties, dx):
    tied = call("ReduceGrad", dy=floats(6), x=floats(1, 3, 3, 3), reduction="max", keepdims=1, ties=ties)
    backend.check(tied, [floats(*dx)])


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_gradient_is_the_slope(backend, reduction):
    x = np.random.default_rng(0).permutation(24).reshape(2, 3, 4).astype(np.float32) / 8
    check_gradient(backend, call("Reduce", x=x, reduction=reduction, axes=[0, -1]))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (call("Reduce", x=ones(2, 3), axes=[2]), r"Reduce: axes: .* rank 2, got \[2\]"),
        (call("Reduce", x=ones(2, 3), axes=[-3]), r"Reduce: axes: .* rank 2, got \[-3\]"),
        (call("Reduce", x=ones(2, 3), axes=[1, -1]), "Reduce: axes: expected each axis at most once"),
        (call("Reduce", x=ones(2, 3), reduction="prod"), "Reduce: reduction: expected one of"),
        (call("Reduce", x=np.ones((0, 2), np.int32), reduction="mean"), "Reduce: x: .* integer mean"),
        (
            call("ReduceGrad", dy=ones(2, 1), x=ones(2, 3), axes=[1]),
            r"ReduceGrad: dy: .*\[2\], got shape \[2, 1\]",
        ),
    ],
)
def test_bad_input(backend, bad, message):
    with pytest.raises(Exception, match=message):
        backend.run(bad)
