"""Checks a gradient operator against central finite differences of its forward operator."""

import numpy as np

from ortops import ops
from support.calls import call


def run_gradient(backend, forward, dy, output="dx"):
    """Runs the forward call's `...Grad` on those of its inputs and attributes that the Grad takes."""
    name = forward.op + "Grad"
    takes = {spec.name for spec in ops.OPERATORS[name].input_specs}
    inputs = {key: array for key, array in forward.inputs.items() if key in takes}
    outputs = list(dict.fromkeys(["dx", output]))
    return backend.run(call(name, outputs, dy=dy, **inputs, **forward.attributes))[-1]


def finite_differences(backend, forward, name, dy, step):
    """The slope of `sum(dy * first output)` along each element of the input `name`."""
    session = backend.session(forward.model())
    point = forward.inputs[name]

    def shifted(index, by):
        moved = point.copy()
        moved[index] += by
        return float(moved[index]), session.run(None, forward.feeds | {name: moved})[0].astype(np.float64)

    slopes = np.empty(point.shape)
    for index in np.ndindex(point.shape):
        (high, above), (low, below) = shifted(index, step), shifted(index, -step)
        slopes[index] = np.sum(dy * (above - below)) / (high - low)
    return slopes


def check_gradient(backend, forward, name="x", gradient=None, step=2**-7, tolerance=1e-3):
    """Asserts that the gradient for the input `name` is the forward call's slope. Keep that input small.

    `gradient(dy)` computes it, where `run_gradient` cannot. `tolerance` is relative to the largest slope.
    """
    dy = np.random.default_rng(0).standard_normal(backend.run(forward)[0].shape).astype(np.float32)
    got = gradient(dy) if gradient else run_gradient(backend, forward, dy, "d" + name)
    slopes = finite_differences(backend, forward, name, dy, step)
    assert slopes.any(), "the output does not depend on this input"
    np.testing.assert_allclose(got, slopes, rtol=0, atol=tolerance * np.abs(slopes).max())
