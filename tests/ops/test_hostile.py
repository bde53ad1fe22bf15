"""Valid calls, spoiled at random. Each must end in a named error or in an honest result.

`scripts/sanitize` runs this on a build with AddressSanitizer and UBSan.
"""

import os

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from ortops import ops
from support.strategies import all_calls, generators

SPOILED_PER_CALL = 10
CASES = int(os.environ.get("ORTOPS_HOSTILE_CASES", "1200"))

NOT_FINITE = [np.nan, np.inf, -np.inf]
FLOATS = [*NOT_FINITE, 1e38, -1e38, 1e9, -1.0, 0.0, 1e-40]
INTEGERS = [-1, 0, 1, -2, 17, 4096, 2**31 - 1, -(2**31), 2**32, 2**63 - 1, -(2**63)]


def pick(rng, items):
    return items[rng.integers(len(items))]


def spoil_values(rng, array):
    spoiled = array.copy()
    for _ in range(rng.integers(1, 4)):
        value = np.array(pick(rng, FLOATS if array.dtype.kind == "f" else INTEGERS))
        with np.errstate(all="ignore"):
            spoiled[rng.random(array.shape) < pick(rng, [1 / max(array.size, 1), 0.1, 1])] = value.astype(
                array.dtype
            )
    return spoiled


def spoil_shape(rng, array):
    shape = list(array.shape)
    axis = rng.integers(len(shape) + 1)
    shape[axis : axis + pick(rng, [0, 1, 1, 1])] = pick(rng, [[], [0], [0], [1], [int(rng.integers(2, 9))]])
    return np.resize(array, shape)


def spoil_attribute(rng, spec, value):
    if spec.choices:
        return pick(rng, ["", "other", 1])
    number = pick(rng, FLOATS if spec.element is float else INTEGERS)
    if not spec.is_list:
        return number
    items = list(value or [])
    place = rng.integers(len(items) + 1)
    items[place : place + 1] = pick(rng, [[], [number], [number], [number] * 2])
    return items


def spoil(rng, call):
    if rng.random() < 0.3:
        spec = pick(rng, ops.OPERATORS[call.op].attribute_specs or [None])
        if spec:
            return call.but(**{spec.name: spoil_attribute(rng, spec, call.attributes.get(spec.name))})
    name, value = pick(rng, list(call.inputs.items()))
    change = spoil_shape if rng.random() < 0.3 else spoil_values
    return call.but(
        **{name: [change(rng, a) for a in value] if isinstance(value, list) else change(rng, value)}
    )


def is_extreme(call):
    """Whether float32 rounding or overflow may rightly part the kernel from the reference."""
    numbers = [np.ravel(value) for value in [*call.feeds.values(), *call.attributes.values()]]
    sizes = np.abs(np.concatenate([n.astype(np.float64) for n in numbers if n.dtype.kind in "fi"] + [[]]))
    return bool(((sizes > 4000) & np.isfinite(sizes)).any() or ((sizes > 0) & (sizes < 1e-37)).any())


def check(backend, call):
    try:
        outputs = backend.run(call)
    except Exception as error:
        assert f"{call.op}: " in str(error)
        assert ": expected " in str(error)
        return
    if backend.device != "cpu" or is_extreme(call):
        return
    for got, expected in zip(outputs, call.reference(), strict=True):
        assert got.shape == expected.shape
        # NaN or an infinity warns its reader. A plausible number must be the right one.
        if got.dtype.kind == "f":
            np.testing.assert_allclose(
                got[np.isfinite(got)], expected[np.isfinite(got)], rtol=1e-3, atol=1e-3
            )
        else:
            assert got.tobytes() == expected.tobytes()


@pytest.mark.parametrize("op", ops.OPERATORS)
@settings(max_examples=-(-CASES // (len(ops.OPERATORS) * SPOILED_PER_CALL)))
@given(data=st.data(), rng=generators)
def test_spoiled_calls(backend, op, data, rng):
    valid = data.draw(all_calls()[op])
    for _ in range(SPOILED_PER_CALL):
        spoiled = spoil(rng, valid)
        try:
            check(backend, spoiled)
        except Exception:
            note(spoiled)
            raise
