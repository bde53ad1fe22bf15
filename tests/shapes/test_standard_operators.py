"""Shapes of standard operators must hold in every run, also where the likely answer is wrong."""

import itertools
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import ortops
from support.graphs import RUN_ERRORS, assert_shapes_hold, parse, run_all, shapes_of

END = 2**63 - 1

# Each graph has the inputs x [A, B], v [C] and the scalar k, and the values below.
PRELUDE = f"""
    zero = Constant<value_ints=[0]>()  one = Constant<value_ints=[1]>()  two = Constant<value_ints=[2]>()
    minus = Constant<value_ints=[-1]>()  end = Constant<value_ints=[{END}]>()
    yes = Constant<value=bool{{1}}>()  taps = Constant<value=float[1, 1, 3, 1]{{1, 1, 1}}>()
    i0 = Constant<value_int=0>()  i1 = Constant<value_int=1>()  i3 = Constant<value_int=3>()
    a = Shape<end=1>(x)  b = Shape<start=1>(x)  c = Shape(v)  kv = Unsqueeze(k, zero)
    planes = Constant<value_ints=[0, 1]>()  image = Unsqueeze(x, planes)  positive = Greater(k, i0)
"""


def loop(controls, goes_on, step):
    return f"""y, z = Loop({controls}, x) <body = g (int64 i, bool go, float[A, B] s)
        => (bool on, float[A, B] t, float[A, B] u) {{ on = {goes_on}  t = {step}  u = Relu(x) }}>"""


GRAPHS = {
    "broadcast": "y = Add(x, v) z = Mul(v, x) w = Max(v, x, v) e = Less(v, x) q = Where(e, v, v)",
    "expand": "y = Expand(x, c) z = Expand(v, b) w = Expand(v, kv)",
    "expand as torch does": "s = Concat<axis=0>(c, minus) n = Shape(s) "
    "o = ConstantOfShape<value=int64[1]{1}>(n) "
    "m = Mul(o, minus) e = Equal(s, m) t = Where(e, o, s) r = Slice(x, zero, one) q = ReduceSum(r, zero) "
    "y = Expand(q, t) f = Equal(a, b) u = Where(f, one, two) z = ConstantOfShape(u)",
    "einsum": 'y = Einsum<equation="j,ij->ij">(v, x)',
    "matmul": "s = Concat<axis=0>(one, two) p = Unsqueeze(x, two) q = Unsqueeze(v, s) y = MatMul(p, q)",
    "slice": "y = Slice(x, zero, two) z = Slice(x, one, minus) w = Slice(x, minus, end) q = Slice(x, one, c)",
    "slice by data": "y = Slice(x, kv, end) z = Slice(x, zero, kv) w = Slice(x, zero, one, kv)",
    "slice by sizes": "d = Sub(c, two) y = Slice(x, zero, d) z = Slice(x, d, end) w = Slice(x, c, b)",
    "slice steps": "y = Slice(x, one, end, one, two) z = Slice(x, zero, end, one, kv)",
    "slice backwards": "n = Neg(end) y = Slice(x, minus, n, one, minus) z = Slice(x, one, n, one, minus)",
    "squeeze all": "y = Squeeze(x)",
    "squeeze by data": "y = Squeeze(image, kv)",
    "split by data": "r = Sub(a, kv) s = Concat<axis=0>(kv, r) y, z = Split(x, s)",
    "split in two": "y, z = Split<num_outputs=2>(x)",
    "reshape by data": "s = Concat<axis=0>(kv, minus) y = Reshape(x, s)",
    "reshape to -1": "d = Sub(c, two) s = Concat<axis=0>(d, b) y = Reshape(x, s)",
    "reshape to 0": "s = Concat<axis=0>(minus, a) y = Reshape(x, s)",
    "reshape swapped": "s = Concat<axis=0>(b, a) y = Reshape(x, s)",
    "reshape flat": "y = Reshape(x, minus) s = Concat<axis=0>(one, a, b) z = Reshape(x, s)",
    "range": "n = Squeeze(a, zero) y = Range(i1, n, i1) z = Range(n, i1, i3) w = Range(i0, k, i3)",
    "float arithmetic": "f = Cast<to=1>(two) h = Cast<to=1>(one) q = Div(h, f) m = Mul(q, f) "
    "s = Cast<to=7>(m) y = ConstantOfShape(s)",
    "bool arithmetic": "f = Cast<to=9>(a) s = Cast<to=7>(f) y = ConstantOfShape(s)",
    "division": "d = Sub(a, two) h = Div(d, two) s = Add(h, two) y = ConstantOfShape(s) "
    "e = Div(b, two) z = ConstantOfShape(e)",
    "min": "m = Min(a, one) y = ConstantOfShape(m) z, w = TopK<axis=0>(x, m) q = Tile(v, m)",
    "pad": "p = Concat<axis=0>(one, two) y = Pad(x, p, , kv) q = Concat<axis=0>(c, kv) z = Pad(x, q, , one)",
    "resize": "s = Constant<value_floats=[1.0, 1.0, 1.5, 2.3333333]>() y = Resize(image, , s)",
    "resize to fit": "s = Constant<value_ints=[4, 5]>() "
    'y = Resize<axes=[2, 3], keep_aspect_ratio_policy="not_larger">(image, , , s)',
    "pool": "y = MaxPool<kernel_shape=[1, 3], strides=[2, 2], pads=[0, 1, 0, 1]>(image)",
    "pool ceil": "y = MaxPool<kernel_shape=[2, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1>(image)",
    "pool ceil plain": "y = AveragePool<kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1>(image)",
    "conv": "y = Conv<strides=[2, 3]>(image, taps)",
    "conv same": 'y = Conv<strides=[2, 3], auto_pad="SAME_UPPER">(image, taps)',
    "deconv": "y = ConvTranspose<strides=[2, 3], pads=[1, 0, 0, 0], output_padding=[1, 1]>(image, taps) "
    'z = ConvTranspose<strides=[2, 2], auto_pad="SAME_UPPER">(image, taps)',
    "pool same": "y = MaxPool<kernel_shape=[3, 2], strides=[2, 2], dilations=[2, 1], "
    'auto_pad="SAME_UPPER">(image)',
    "concat": "r = Unsqueeze(v, zero) y = Concat<axis=0>(r, x) z = Concat<axis=0>(x, r)",
    "nonzero": "y = NonZero(x) z = NonZero(positive)",
    "compress": "m = Constant<value=bool[3]{1, 0, 1}>() y = Compress(v, m) z = Compress<axis=1>(x, m)",
    "reduce": "y = ReduceSum(x, kv) z = ReduceMax<keepdims=0>(x, one) w = ArgMax<axis=1>(x)",
    "gather": "i = Cast<to=7>(v) y = Gather(x, i) s = Shape(x) g = Gather(s, kv) z = ConstantOfShape(g)",
    "tile": "s = Concat<axis=0>(kv, c) y = Tile(x, s)",
    "one hot": "i = Cast<to=7>(x) y = OneHot<axis=1>(i, k, planes) z = OneHot(i, c, planes)",
    "unique": "y, z, w, q = Unique<axis=0>(x)",
    "if": "y = If(positive) <then_branch = t () => (float[A, B] p) { p = Relu(x) }, "
    "else_branch = e () => (float[A, B] q) { q = Transpose(x) }>",
    "if of unknown rank": "y = If(positive) <then_branch = t () => (float[A, B] p) { p = Relu(x) }, "
    "else_branch = e () => (float[] q) { q = Squeeze(x) }>",
    "growing loop": loop("k, yes", "Identity(go)", "Concat<axis=0>(s, x)"),
    "turning loop": loop("i3, yes", "Identity(go)", "Transpose(s)"),
    "early exit": loop("i3, yes", "Less(i, k)", "Relu(s)"),
    "no trip": loop("i3, positive", "Identity(yes)", "Transpose(x)"),
    "sequence": "s = SequenceConstruct(x, x) t = Transpose(x) u = SequenceInsert(s, t) y = SequenceAt(u, k) "
    "z = SequenceAt(u, i0) w = ConcatFromSequence<axis=-1, new_axis=1>(s)",
    "sequence of parts": "s = SplitToSequence<axis=1, keepdims=0>(x) y = SequenceAt(s, k) "
    "t = SplitToSequence(x, i3) z = SequenceAt(t, k) w = SequenceAt(t, i0)",
    "sequence from a loop": """e = SequenceEmpty()
        all = Loop(i3, yes, e) <body = g (int64 i, bool go, seq(float[]) s) => (bool on, seq(float[]) t) {
            on = Identity(go)  n = Unsqueeze(i, zero)  part = Slice(x, zero, n)
            t = SequenceInsert(s, part) }>
        y = ConcatFromSequence<axis=0>(all)  z = SequenceAt(all, i1)  w = SequenceAt(all, k)""",
    "scan": """y, z = Scan(v, x) <num_scan_inputs = 1, scan_output_axes = [1],
        body = g (float[C] s, float[B] r) => (float[C] t, float[B] u) { t = Relu(s) u = Relu(r) }>""",
}


def model_of(nodes, a="A", b="B", c="C"):
    model = parse(f"(float[{a}, {b}] x, float[{c}] v, int64 k) => (float[] y) {{ {PRELUDE} {nodes} }}")
    model.graph.output[0].type.Clear()
    return model


@pytest.mark.parametrize("name", GRAPHS)
def test_shapes_hold_in_every_run(name):
    inferred = ortops.infer_shapes(model_of(GRAPHS[name]))
    run = run_all(inferred)
    runs = 0
    for a, b, c, k in itertools.product((0, 1, 2, 3, 5), (0, 1, 2, 3), (0, 1, 3), (-1, 0, 1, 2)):
        if name in ("einsum", "unique", "scan") and not a * b * c:
            continue  # ONNX Runtime divides by zero.
        feeds = {"x": np.ones((a, b), np.float32), "v": np.ones(c, np.float32), "k": np.array(k)}
        try:
            arrays = run(feeds)
        except RUN_ERRORS:
            continue
        assert_shapes_hold(inferred, arrays)
        runs += 1
        if runs % 17 == 1:
            static = ortops.infer_shapes(model_of(GRAPHS[name], a, b, c))
            assert_shapes_hold(static, run_all(static)(feeds))
    assert runs > 5


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("slice", {"y": ["Min(2, A)", "B"], "z": ["Max(0, A - 2)", "B"]}),
        ("expand as torch does", {"y": ["C", "B"]}),
        ("reshape flat", {"y": ["A*B"]}),
        ("conv", {"y": [1, 1, "floor(A/2 - 3/2) + 1", "floor(B/3 - 1/3) + 1"]}),
        ("turning loop", {"z": [3, "A", "B"]}),
        ("sequence from a loop", {"y": ["ConcatFromSequence_0", "B"], "z": ["SequenceAt_0", "B"]}),
        ("scan", {"y": ["C"], "z": ["B", "A"]}),
    ],
)
def test_sizes_that_are_certain_get_formulas(name, expected):
    assert expected.items() <= shapes_of(ortops.infer_shapes(model_of(GRAPHS[name])).graph).items()


def variants(case):
    """ONNX's test model with short inputs made constant, with symbolic sizes, and with both."""
    arrays = dict(zip([value.name for value in case.model.graph.input], case.data_sets[0][0], strict=False))
    for symbolic, constant in ((False, True), (True, True), (True, False)):
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        for value in model.graph.output:
            value.type.Clear()
        for value in list(model.graph.input):
            array = arrays.get(value.name)
            if constant and isinstance(array, np.ndarray) and array.ndim <= 1 and array.size <= 8:
                model.graph.input.remove(value)
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            elif symbolic:
                for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                    dim.dim_param = f"size_{list(arrays).index(value.name)}_{axis}"
        outputs = zip([value.name for value in model.graph.output], case.data_sets[0][1], strict=True)
        yield model, arrays | dict(outputs)


@pytest.mark.slow
def test_shapes_hold_for_all_of_onnxs_node_tests():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    wrong = {}
    for case in cases:
        try:
            for model, arrays in variants(case):
                assert_shapes_hold(ortops.infer_shapes(model), arrays)
        except (AssertionError, ortops.OrtopsError) as error:
            wrong[case.name] = str(error)[:200]
    assert len(cases) > 1000 and not wrong, "\n".join(map(str, wrong.items()))


@pytest.mark.slow
def test_no_node_test_of_onnx_becomes_unloadable():
    from onnx.backend.test.case.node import collect_testcases

    def loads(model):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            return bool(
                onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
            )
        except Exception:
            return False

    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases() if loads(case.model)]
    assert len(cases) > 1000
    assert [case.name for case in cases if not loads(ortops.infer_shapes(case.model))] == []
