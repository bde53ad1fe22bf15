"""Valid calls of the tensor operators, with lengths on both sides of each vector width."""

import math

import numpy as np
from hypothesis import strategies as st

from support.calls import call
from support.strategies import generators, normal

_LENGTHS = st.integers(1, 5) | st.sampled_from([0, 1, 7, 8, 9, 12, 15, 16, 17, 31, 33, 64, 67, 130, 515])


@st.composite
def shapes(draw, least_rank=0, most_rank=5, most_elements=6000):
    shape = []
    for length in draw(st.lists(_LENGTHS, min_size=least_rank, max_size=most_rank)):
        fits = math.prod(max(size, 1) for size in shape) * length <= most_elements
        shape.append(length if fits else 1)
    return tuple(draw(st.permutations(shape)))


def floats(rng, shape):
    return np.asarray(normal(rng, *shape))


@st.composite
def cross_map_norm(draw):
    size = draw(st.sampled_from([5, 1, 2, 3, 4, 9, 1000]))
    return call(
        "CrossMapNorm",
        x=floats(draw(generators), draw(shapes(least_rank=2))),
        size=size,
        before=draw(st.none() | st.integers(0, size - 1)),
        alpha=draw(st.sampled_from([None, 0.1, 1.0])),
        beta=draw(st.sampled_from([None, 0.5, 0.6, 1.0, 0.0, -0.25])),
        k=draw(st.sampled_from([None, 1.0])),
    )


@st.composite
def reduce(draw, dtypes=(np.float32, np.float32, np.int32, np.int64)):
    shape, dtype = draw(shapes(most_rank=8)), draw(st.sampled_from(dtypes))
    axes = draw(st.permutations([axis for axis in range(len(shape)) if draw(st.booleans())]))
    axes = [axis - len(shape) * draw(st.booleans()) for axis in axes]
    reduction = draw(st.sampled_from(["sum", "mean", "max", "min"]))
    rng = draw(generators)
    if dtype == np.float32:
        # Eighths add up exactly in any order, and they tie.
        x = np.asarray(np.round(floats(rng, shape) * 8) / 8, dtype)
    else:
        shape = tuple(max(size, int(reduction == "mean")) for size in shape)
        x = np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
    return call("Reduce", x=x, reduction=reduction, axes=axes or None, keepdims=draw(st.integers(0, 1)))


@st.composite
def crop(draw):
    shape = draw(shapes(most_rank=6))
    dtype = draw(st.sampled_from([np.float32, np.uint8, np.float16, np.int64, np.bool_]))
    offsets = [draw(st.just(0) | st.integers(0, size // 2) | st.integers(0, size)) for size in shape]
    rooms = np.subtract(shape, offsets).tolist()
    sizes = [draw(st.just(-1) | st.integers(min(room, 1), room)) for room in rooms]
    window = {}
    for name, values in (("shape", sizes), ("offsets", offsets)):
        window |= {f"{name}_tensor": np.array(values, np.int64)} if draw(st.booleans()) else {name: values}
    return call("CropTensor", x=np.asarray(draw(generators).integers(0, 100, shape)).astype(dtype), **window)


@st.composite
def gumbel_softmax(draw):
    shape, rng = draw(shapes(least_rank=1)), draw(generators)
    return call(
        "GumbelSoftmax",
        draw(st.sampled_from([["y"], ["y", "soft"]])),
        x=floats(rng, shape),
        uniform=rng.random(shape, np.float32),
        axis=draw(st.integers(-len(shape), len(shape) - 1)),
        temperature=draw(st.sampled_from([None, 0.5, 3.0])),
        hard=draw(st.integers(0, 1)),
    )


@st.composite
def _gradient(draw, forward_calls):
    forward = draw(forward_calls)
    y = forward.reference()[-1]
    rng = draw(generators)
    dy = np.asarray(floats(rng, y.shape) if y.dtype.kind == "f" else rng.integers(0, 100, y.shape), y.dtype)
    inputs = {"soft": y} if forward.op == "GumbelSoftmax" else forward.inputs
    ties = draw(st.sampled_from(["all", "split"])) if forward.op == "Reduce" else None
    return call(forward.op + "Grad", dy=dy, **inputs, **forward.attributes, ties=ties)


CALLS = {
    "CrossMapNorm": cross_map_norm(),
    "CrossMapNormGrad": _gradient(cross_map_norm()),
    "Reduce": reduce(),
    "ReduceGrad": _gradient(reduce([np.float32])),
    "CropTensor": crop(),
    "CropTensorGrad": _gradient(crop()),
    "GumbelSoftmax": gumbel_softmax(),
    "GumbelSoftmaxGrad": _gradient(gumbel_softmax()),
}
