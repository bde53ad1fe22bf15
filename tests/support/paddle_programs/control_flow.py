"""Loops, branches and tensor arrays: functions of a tensor and a count, which Paddle has to trace."""

import paddle


def branches(x, n):
    if n[0] > 1:
        y, extra = x * 2, x[:1]
        if x.sum() > 0:
            y = y + 1
    else:
        y, extra = x - 1, x
    return y, extra


def swapping_loop(x, n):
    a, b = x, x * 0 + 1
    for _ in range(n[0]):
        a, b = b, a + b
    return a, b


def growing_loop(x, n):
    total = x[:1]
    while paddle.shape(total)[0] < n[0]:
        total = paddle.concat([total, total[-1:] * 2])
    return total


def nested_loops(x, n):
    total = paddle.zeros([1])
    for i in range(paddle.shape(x)[0]):
        for j in range(n[0]):
            if j > 1:
                break
            total = total + x[i, j].sum()
    return total


def lists(x, n):
    rows = [x[:1]]
    for i in range(n[0]):
        row = x[: i + 1] * 2 if x[i].sum() > 0 else x[:1] - 1
        rows.append(row)
    return paddle.concat(rows), rows[0], rows[-1]


def arrays(x, n):
    array = paddle.tensor.create_array("float32")
    for i in range(paddle.shape(x)[0]):
        array = paddle.tensor.array_write(x[i], paddle.full([1], i, "int64"), array)
    array = paddle.tensor.array_write(x[0] * 9, n, array)
    return (
        paddle.stack(array, 1),
        paddle.tensor.array_read(array, n * 0 + 1),
        paddle.full([1], paddle.tensor.array_length(array), "int64"),
    )


def pasting(x, n):
    """As Mask R-CNN pastes its masks."""
    canvas = paddle.zeros([paddle.shape(x)[0], 6, 7]) - 1
    for i in range(n[0]):
        canvas[i : i + 1, : i + 2, :5] = x[i : i + 1, : i + 2]
    return canvas


def counted_loop(x, n):
    for i in range(paddle.full([], 3, "int64")):
        x = x * 2 + paddle.full([1], i, "int64").cast("float32")
    for _ in range(paddle.full([], 70, "int64")):
        x = x + n.cast("float32")
    return x


CASES = {
    function.__name__: function
    for function in (
        branches,
        swapping_loop,
        growing_loop,
        nested_loops,
        lists,
        arrays,
        pasting,
        counted_loop,
    )
}
