"""Building graphs, and editing them."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import ortops
from ortops import ops
from ortops.errors import Unsupported
from ortops.graph.builder import Builder
from ortops.graph.editing import Editor, rewrite
from ortops.graph.matching import NoMatch
from ortops.graph.opsets import NeedsOpset
from support.calls import Backend
from support.rewriting import op_types, parse

X = np.arange(-5, 7, dtype=np.float32).reshape(3, 4)
OPSETS = [11, 13, 17, 19, 22]


def run(model, **feeds):
    proto = ir.to_proto(model) if isinstance(model, ir.Model) else model
    onnx.checker.check_model(proto)
    return Backend().session(proto).run(None, feeds)


@pytest.mark.parametrize("opset", OPSETS)
def test_one_spelling_serves_every_opset(opset):
    g = Builder(opset)
    x = g.input("x", np.float32, ["N", 4])
    left, right = g.ops("Split", x, results=2, axis=1, num_outputs=2)
    outputs = {
        "largest": g.op("ReduceMax", g.unsqueeze(x, [0]), [2], keepdims=0),
        "share": g.op("Softmax", g.unsqueeze(x, [2]), axis=0),
        "width": g.op("Shape", x, start=1),
        "chosen": g.where(left >= -1, left, 2 * right),
    }
    assert outputs["largest"].shape == (1, "N")
    largest, share, width, chosen = run(g.model(outputs), x=X)
    np.testing.assert_array_equal(largest, [X.max(1)])
    np.testing.assert_allclose(share[..., 0], np.exp(X) / np.exp(X).sum(0), rtol=1e-6)
    np.testing.assert_array_equal(chosen, np.where(X[:, :2] >= -1, X[:, :2], 2 * X[:, 2:]))
    assert width.tolist() == [4]


def test_what_an_opset_lacks_is_refused_with_the_one_that_has_it():
    g = Builder(13)
    x = g.input("x", np.float32, [1, 1, 2, 2])
    with pytest.raises(NeedsOpset, match="GridSample needs opset 16") as raised:
        g.op("GridSample", x, x)
    assert raised.value.opset == 16
    with pytest.raises(NeedsOpset, match="ReduceMax with the input axes needs opset 18"):
        g.op("ReduceMax", x, g.input("axes", np.int64, [1]))
    with pytest.raises(Unsupported, match="Add of opset 13 cannot take its operands"):
        g.op("Add", x, [1])


def test_constants_fold_repeats_merge_and_dead_nodes_go():
    g = Builder()
    x = g.input("x", np.float32, ["N", 4])
    g.op("Exp", x)
    factor = g.cast(g.size(x, 1) * 2, np.float32)
    assert factor.constant == 8
    model = ir.to_proto(g.model({"y": g.op("Neg", x) * factor + g.op("Neg", x)}))
    assert op_types(model) == {"Neg": 1, "Mul": 1, "Add": 1, "Identity": 1}
    assert len(model.graph.initializer) == 1
    np.testing.assert_array_equal(run(model, x=X)[0], -9 * X)


def test_our_operators_take_their_shapes_from_the_declaration():
    g = Builder()
    boxes, scores = g.input("boxes", np.float32, ["N", "M", 4]), g.input("scores", np.float32, ["N", 2, "M"])
    rows, counts, index = g.ours_with(
        ops.MultiClassNms, ["detections", "counts", "index"], boxes=boxes, scores=scores, score_threshold=0.5
    )
    assert (rows.shape[1], counts.shape, counts.dtype) == (6, ("N",), np.int32)
    assert rows.shape[0] == index.shape[0]
    with pytest.raises(Unsupported, match="RoiPool: x"):
        g.ours(ops.RoiPool, x=boxes, rois=np.zeros((1, 5), np.float32))
    feeds = {"boxes": np.float32([[[0, 0, 1, 1]]]), "scores": np.float32([[[0.1], [0.75]]])}
    assert run(g.model({"rows": rows}), **feeds)[0].tolist() == [[1, 0.75, 0, 0, 1, 1]]


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize("limit", [0, 3])
def test_branches_and_loops(opset, limit):
    g = Builder(opset)
    x, most = g.input("x", np.float32, [3, 4]), g.input("most", np.int64, [])

    def body(index, rows):
        [row] = g.branch(index.equals(1), lambda: [-g.take(x, index, 0)], lambda: [g.take(x, index, 0)])
        return [index + 1 < most, g.concat([rows, g.unsqueeze(row, [0])], 0), index * 10]

    rows, tens = g.loop(body, g.constant(np.zeros((0, 4), np.float32)), condition=most > 0)
    [total] = g.loop(lambda index, total: [total + index], g.constant(0), trips=most)
    assert rows.shape[1] == 4 and not isinstance(rows.shape[0], int)
    got = run(g.model({"rows": rows, "tens": tens, "total": total}), x=X, most=np.array(limit))
    np.testing.assert_array_equal(got[0], (X * [[1], [-1], [1]])[:limit])
    assert (got[1].ravel().tolist(), got[2]) == ([0, 10, 20][:limit], limit)


CHAIN = "(float[3,4] x) => (float[3,4] y) { a = Relu(x)  y = Neg(a) }"


@pytest.mark.parametrize("ir_version", [3, 9])
def test_a_value_is_replaced_by_one_computed_from_it(ir_version):
    model = ortops.infer_shapes(parse(CHAIN, 9 if ir_version == 3 else 18, ir_version))
    editor, outputs = Editor(model), []
    [relu] = editor.nodes("Relu")
    with editor.at(relu, outputs) as g:
        a = g.tensor(relu.outputs[0])
        g.replace(relu.outputs[0], (a + 1) * g.input("gain", np.float32, []))
        outputs.append(g.op("Abs", relu.inputs[0]))
    editor.write_back()
    y, extra = run(model, x=X, gain=np.array(2, np.float32))
    np.testing.assert_array_equal(y, -2 * (np.maximum(X, 0) + 1))
    np.testing.assert_array_equal(extra, np.abs(X))


@pytest.mark.parametrize("result", [lambda g, node: node.inputs[0], lambda g, node: g.constant(X)])
def test_an_output_keeps_its_name_whatever_replaces_it(result):
    model = ortops.infer_shapes(parse("(float[3,4] x) => (float[3,4] y) { y = Neg(x) }"))
    editor = Editor(model)
    assert editor.apply(rewrite("", "Neg")(lambda node, g: result(g, node))) == 1
    editor.write_back()
    assert [value.name for value in (*model.graph.input, *model.graph.output)] == ["x", "y"]
    np.testing.assert_array_equal(run(model, x=X)[0], X)


@pytest.mark.parametrize("error", [NoMatch, IndexError, TypeError, ValueError])
def test_only_a_failed_match_is_passed_over_and_neither_leaves_a_trace(error):
    model = ortops.infer_shapes(parse(CHAIN))
    editor = Editor(model)

    @rewrite("", "Neg")
    def failing(node, g):
        g.op("Abs", node.inputs[0])
        raise error

    if error is NoMatch:
        assert editor.apply(failing) == 0
    else:
        with pytest.raises(error):
            editor.apply(failing)
    [relu] = editor.nodes("Relu")
    assert [node.op_type for node in relu.outputs[0].consumers()] == ["Neg"]
