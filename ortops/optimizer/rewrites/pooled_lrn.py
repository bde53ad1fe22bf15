"""`local_response_norm` as torch and Paddle save it: x / (k + alpha * pool(pad(x * x))) ^ beta.

The squares are viewed as [N, 1, C, ...], so that an average pool can slide along the channels.
"""

import numpy as np
import onnx_ir as ir

from ortops import ops
from ortops.graph import matching as m
from ortops.graph.editing import Edit, rewrite
from ortops.graph.values import Value


@rewrite("LRN spelled as pad and pool -> CrossMapNorm", "Div")
def pooled_lrn(node: ir.Node, edit: Edit) -> Value:
    x = m.operand(node)
    base, beta = m.with_scalar(m.source(node, 1, "Pow"))
    scaled, k = m.with_scalar(m.producer(base, "Add"))
    means, alpha = m.with_scalar(m.producer(scaled, "Mul"))
    pool = m.producer(m.before_views(_unguarded(m.before_views(means))), "AveragePool")
    squares, size, before = _window(pool)
    square = m.producer(m.before_views(squares), "Mul", "Pow")
    m.expect(m.operands(square) == [x, x] if square.op_type == "Mul" else m.with_scalar(square) == (x, 2))
    images, one, *rest = m.shape(squares)
    m.expect(x.dtype in m.FLOATS and one == 1 and (images, rest[0]) == m.shape(x)[:2])
    is_squeezed = m.attempt(_squeezed, _unguarded(means)) is pool.outputs[0]
    m.expect(m.may_equal(m.shape(x), (images, *rest) if is_squeezed else m.shape(means)))
    edit.absorb(square)
    return edit.ours(ops.CrossMapNorm, x=x, size=size, alpha=alpha / size, beta=beta, k=k, before=before)


def _unguarded(value: ir.Value) -> ir.Value:
    """Sees through torch's `if v.shape[1] == 1: v.squeeze(1)`. The caller proves the condition."""
    if not m.made_by(value, "If"):
        return value
    guard = m.producer(value, "If")
    size, one = m.with_scalar(m.source(guard, 0, "Equal"))
    lookup = m.producer(size, "Gather")
    measure, result = m.source(lookup, 0, "Shape"), m.attribute(guard, "then_branch").outputs[value.index()]
    m.expect(one == m.scalar(m.operand(lookup, 1)) == 1 and not measure.attributes)
    m.expect(_squeezed(result) is m.operand(measure) and m.made_by(m.operand(measure), "AveragePool"))
    return result


def _squeezed(value: ir.Value) -> ir.Value:
    squeeze = m.producer(value, "Squeeze")
    m.expect(m.setting(squeeze, 1, "axes") == [1])
    return m.operand(squeeze)


def _window(pool: ir.Node) -> tuple[ir.Value, int, int]:
    """The input before padding, the window's size, and how many zeros precede axis 2."""
    size, *others = m.attribute(pool, "kernel_shape")
    steps = [*others, *m.attribute(pool, "strides", []), *m.attribute(pool, "dilations", [])]
    m.expect(set(steps) <= {1} and m.attribute(pool, "auto_pad", "NOTSET") in ("NOTSET", "VALID"))
    own = np.reshape(m.attribute(pool, "pads", [0, 0] * (len(others) + 1)), (2, -1))
    m.expect(not own.any() or m.attribute(pool, "count_include_pad"))
    value, pads = m.operand(pool), np.pad(own, [(0, 0), (2, 0)])
    while m.made_by(value, "Pad", "Squeeze"):
        value, more = _padding(value)
        m.expect(more.shape == pads.shape)
        pads += more
    m.expect(pads[:, 2].sum() == pads.sum() == size - 1)
    return value, size, int(pads[0, 2])


def _padding(value: ir.Value) -> tuple[ir.Value, np.ndarray]:
    """The tensor inside, and the zeros before and after each of its axes."""
    if m.made_by(value, "Squeeze"):  # Paddle pads in five dimensions only.
        squeeze = m.producer(value, "Squeeze")
        inside, pads = _padding(m.operand(squeeze))
        unsqueeze, axes = m.producer(inside, "Unsqueeze"), m.setting(squeeze, 1, "axes")
        m.expect(axes and m.setting(unsqueeze, 1, "axes") == axes and not pads[:, axes].any())
        return m.operand(unsqueeze), np.delete(pads, axes, axis=1)
    pad = m.producer(value, "Pad")
    m.expect(m.attribute(pad, "mode", "constant") == "constant" and m.setting(pad, 2, "value", 0) in (0, [0]))
    given = np.reshape(m.setting(pad, 1, "pads", [-1, -1]), (2, -1))
    m.expect((given >= 0).all())
    if m.optional(pad, 3) is None:
        return m.operand(pad), given
    pads = np.zeros((2, m.rank(value)), int)
    pads[:, m.setting(pad, 3, "axes")] = given
    return m.operand(pad), pads
