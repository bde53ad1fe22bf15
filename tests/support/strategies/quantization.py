"""Valid calls of the quantization operators."""

import numpy as np
from hypothesis import strategies as st

from support.calls import call
from support.strategies import generators
from support.strategies.tensor import floats, shapes


@st.composite
def _calls(draw, op):
    shape, rng = draw(shapes()), draw(generators)
    axis = draw(st.integers(-1, len(shape) - 1))
    scale_shape = [shape[axis]] if axis >= 0 else draw(st.sampled_from([[], [1]]))
    return call(
        op,
        x=floats(rng, shape),
        scale=np.asarray(rng.uniform(0.1, 3, scale_shape) * (rng.random(scale_shape) > 0.1), np.float32),
        quant_axis=axis,
        bit_length=draw(st.none() | st.integers(2, 16)),
        qmax=draw(st.sampled_from([None, None, 1, 100, 65535])),
        round_type=draw(st.integers(0, 1)),
    )


CALLS = {op: _calls(op) for op in ("AbsMaxQuantize", "AbsMaxDequantize")}
