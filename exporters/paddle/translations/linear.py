"""Matrix products."""

from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.registry import translates
from ortops.exporters.paddle.values import Value, made_by
from ortops.paddle_format.program import Unsupported


@translates(
    "matmul",
    "bmm",
    "mv",
    "mv(X, Vec)",
    "matmul_v2(X, Y, transpose_x=trans_x, transpose_y=trans_y)",
    "matmul(X, Y, transpose_x=transpose_X, transpose_y=transpose_Y)",
    "bmm(X, Y)",
)
def matmul(
    g: Graph,
    x: Value,
    y: Value,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    head_number: int = 1,
) -> Value:
    if head_number != 1:
        raise Unsupported(f"head_number = {head_number}")
    y = _exact_weights(g, x, y)
    if x.rank > 1 and y.rank == 1:  # ONNX Runtime is many times faster with a one-column matrix
        column = matmul(g, x, g.unsqueeze(y, [1]), transpose_x=transpose_x, alpha=alpha)
        return g.squeeze(column, [x.rank - 1])
    product = g.op("MatMul", _swapped(g, x, transpose_x), _swapped(g, y, transpose_y))
    return product if alpha == 1 else product * alpha


def _exact_weights(g: Graph, x: Value, y: Value) -> Value:
    """Quantized weights become floats unless `x` is quantized too, or ONNX Runtime would round `x` itself."""
    if y not in g.factors_of or made_by(x) == "DequantizeLinear":
        return y
    levels, steps = g.factors_of[y]
    return g.constant(levels * steps, y.dtype)


def _swapped(g: Graph, x: Value, swap: bool) -> Value:
    return g.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if swap and x.rank > 1 else x


@translates("linear_v2")
def linear(g: Graph, x: Value, weight: Value, bias: Value, *, transpose_weight: bool = False) -> Value:
    return matmul(g, x, weight, transpose_y=transpose_weight) + bias


@translates("mul(X, Y)")
def flattening_matmul(g: Graph, x: Value, y: Value, *, x_num_col_dims: int, y_num_col_dims: int) -> Value:
    rows = x if x.rank == 2 and x_num_col_dims == 1 else g.op("Flatten", x, axis=x_num_col_dims)
    product = g.op("MatMul", rows, g.op("Flatten", _exact_weights(g, rows, y), axis=y_num_col_dims))
    return g.reshape(product, [g.shape(x, 0, x_num_col_dims), g.shape(y, y_num_col_dims)])


@translates("einsum", "einsum(Operands*)")
def einsum(g: Graph, operands: list[Value], *, equation: str) -> Value:
    return g.op("Einsum", *operands, equation=equation)


@translates("dot", "dot(X, Y)")
def dot(g: Graph, x: Value, y: Value) -> Value:
    """Of two vectors, or of each pair of rows. Paddle's versions differ in whether the axis stays."""
    return g.op("ReduceSum", x * y, [-1], keepdims=int(len(g.declared[0].shape) == x.rank))


@translates("addmm", "addmm(Input, X, Y, alpha=Alpha, beta=Beta)")
def addmm(g: Graph, term: Value, x: Value, y: Value, *, alpha: float, beta: float) -> Value:
    return g.op("Gemm", x, y, term, alpha=float(alpha), beta=float(beta))
