import numpy as np
import pytest

from support.calls import call
from support.strategies import normal

OPS = ["AbsMaxQuantize", "AbsMaxDequantize"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("round_type", "y"),
    [(0, [127, 0, 2, 2, -2, 1, 127, -128, np.nan]), (1, [127, 1, 2, 3, -3, 1, 127, -127, np.nan])],
)
def test_halves_and_limits(backend, dtype, round_type, y):
    x = np.array([127, 0.5, 1.5, 2.5, -2.5, 0.75, np.inf, -np.inf, np.nan], dtype)
    backend.check(
        call("AbsMaxQuantize", x=x, scale=np.array(127, dtype), round_type=round_type),
        [np.array(y, dtype)],
        0,
        0,
    )


@pytest.mark.parametrize("round_type", [0, 1])
def test_values_next_to_every_half(backend, round_type):
    halves = np.arange(-130, 130, dtype=np.float32) + np.float32(0.5)
    x = np.stack([np.nextafter(halves, np.float32(toward)) for toward in (-200, 200)] + [halves])
    for scale in np.float32([127, 0.37, 1e-30, 5e20]):
        scaled = call("AbsMaxQuantize", x=x * (scale / 127), scale=np.array(scale), round_type=round_type)
        backend.check(scaled, rtol=0, atol=0)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("round_type", [0, 1])
def test_a_pruned_channel_gives_zeros(backend, op, round_type):
    x = np.float32([[0, 0, np.nan], [127, 1, 0]])
    backend.check(call(op, x=x, scale=np.float32([0, 127]), quant_axis=0, round_type=round_type), [x], 0, 0)
    backend.check(call(op, x=x[0], scale=np.float32([0]), round_type=round_type), [x[0]], 0, 0)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3, 7, 3301), 1), ((23001, 3), 1), ((8001, 9), 0), ((90, 200, 4), 1), ((2, 40_001), 1)],
)
def test_work_that_takes_several_tasks(backend, op, shape, axis):
    rng = np.random.default_rng(0)
    scale = rng.uniform(0.5, 3, shape[axis]).astype(np.float32)
    backend.check(call(op, x=normal(rng, *shape), scale=scale, quant_axis=axis), rtol=0, atol=0)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("fault", [-1, np.nan])
def test_a_scale_below_zero(backend, op, fault):
    bad = call(op, x=np.float32([127, 127]), scale=np.float32([127, fault]), quant_axis=0)
    if backend.device == "cuda":
        backend.check(bad, [np.float32([127, np.nan])])
    else:
        with pytest.raises(Exception, match=f"{op}: scale: expected values >= 0, got {fault} at index 1"):
            backend.run(bad)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"quant_axis": 2}, "quant_axis: expected -1 or an axis of x"),
        ({"quant_axis": 1}, "scale: expected one element for each index"),
        ({"quant_axis": -1}, "scale: expected one element"),
        ({"bit_length": 17}, "bit_length: expected an integer >= 2 and <= 16"),
        ({"qmax": 448}, "qmax: expected neither 448 nor 57344"),
    ],
)
def test_bad_input(backend, changes, message):
    valid = call("AbsMaxQuantize", x=np.ones((2, 3), np.float32), scale=np.ones(2, np.float32), quant_axis=0)
    with pytest.raises(Exception, match="AbsMaxQuantize: " + message):
        backend.run(valid.but(**changes))
