"""Patterns that `optimize` rewrites, in ONNX's text format."""

# Two images, heads, queries, levels and points, so that most wrong transposes still fit.
ATTENTION = """(float[2,16,2,3] value, float[2,2,2,2,2,2] at, float[2,2,2,2,2] weights) => (float[2,2,6] y)
<int64[2] cells = {12,4}, int64[3] flat = {2,-1,6}, int64[4] large = {4,3,3,4}, int64[4] small = {4,3,2,2},
 int64 first = {0}, int64 second = {1}, int64[4] grid = {4,2,2,2},
 int64[4] points = {4,3,2,4}, int64[4] shares = {4,1,2,4}, int64[3] wide = {2,6,2},
 int64[1] stack = {-2}, int64[1] last = {-1}, float one = {1}, float two = {2}>
{
    doubled = Mul(at, two)
    grids = Sub(doubled, one)
    v0, v1 = Split<axis=1>(value, cells)
    f0 = Reshape(v0, flat)  t0 = Transpose<perm=[0,2,1]>(f0)  map0 = Reshape(t0, large)
    f1 = Reshape(v1, flat)  t1 = Transpose<perm=[0,2,1]>(f1)  map1 = Reshape(t1, small)
    g0 = Gather<axis=3>(grids, first)  h0 = Transpose<perm=[0,2,1,3,4]>(g0)  grid0 = Reshape(h0, grid)
    g1 = Gather<axis=3>(grids, second)  h1 = Transpose<perm=[0,2,1,3,4]>(g1)  grid1 = Reshape(h1, grid)
    s0 = GridSample(map0, grid0)  u0 = Unsqueeze(s0, stack)
    s1 = GridSample(map1, grid1)  u1 = Unsqueeze(s1, stack)
    stacked = Concat<axis=-2>(u0, u1)
    samples = Reshape(stacked, points)
    by_head = Transpose<perm=[0,2,1,3,4]>(weights)
    w = Reshape(by_head, shares)
    weighted = Mul(samples, w)
    sums = ReduceSum<keepdims=0>(weighted, last)
    merged = Reshape(sums, wide)
    y = Transpose<perm=[0,2,1]>(merged)
}"""

POOLED_LRN = """(float[2,6,6,6] x, float[2,6,6,6] other) => (float[2,6,6,6] y)
<int64[5] deep = {2,1,6,6,-1}, int64[10] pads = {0,0,2,0,0, 0,0,1,0,0}, int64[4] back = {2,6,6,6},
 float alpha = {0.7}, float k = {2}, float beta = {0.6}>
{
    squares = Mul(x, x)
    view = Reshape(squares, deep)
    padded = Pad(view, pads)
    pooled = AveragePool<kernel_shape=[4,1,1]>(padded)
    means = Reshape(pooled, back)
    scaled = Mul(means, alpha)
    base = Add(scaled, k)
    divisor = Pow(base, beta)
    y = Div(x, divisor)
}"""

RAMP = """(float[N] x, float[N] other) => (float[N] y)
<float[1] three = {3}, float zero = {0}, float six = {6}, float sixth = {0.16666667}>
{
    shifted = Add(x, three)
    ramp = Clip(shifted, zero, six)
    TAIL
}"""
SWISH = RAMP.replace("TAIL", "part = Mul(x, ramp)  y = Div(part, six)")

FIRST_BOXES = """(float[2,50,4] boxes, float[2,2,50] scores, float[50,6] rows) => (float[?,6] y)
<int64[1] all = {9223372036854775807}, float[1] iou = {0.5}, int64[1] zero = {0}, int64[1] one = {1},
 int64[1] two = {2}, int64[1] k = {5}, int64[1] back = {-5}>
{
    selected = NonMaxSuppression(boxes, scores, all, iou)
    column = Gather<axis=1>(selected, two)
    index = Squeeze(column, one)
    kept = Gather(rows, index)
    y = Slice(kept, zero, k, zero)
}"""

AFFINE = """(float[N,2,H,4] x, float[2,2,1,1] w) => (float[N,2,H,4] y)
<float[1] a = {-1.7}, float b = {0.3}>
{
    features = Conv(x, w)
    active = Relu(features)
    scaled = Mul(a, active)
    y = Add(scaled, b)
}"""
