"""What `optimize` does with the rest of a model."""

import numpy as np
import onnx
import pytest

import ortops
from support import patterns
from support.calls import Backend
from support.rewriting import (
    assert_equivalent,
    assert_left_alone,
    changed,
    op_types,
    optimized,
    parse,
    random_feeds,
)

ROI_ALIGN = """(float[2,2,5,5] x, float[2,4] boxes) => (float[2,2,1,1] y) <int64[2] images = {1,0}> {
    y = RoiAlign<sampling_ratio=1>(x, boxes, images)
}"""
LRN = "(float[1,4,2,2] x) => (float[1,4,2,2] y) { y = LRN<size=3, alpha=0.5>(x) }"


def test_it_stays_a_function_once_its_package_is_loaded():
    import ortops.optimizer.rewrites

    assert op_types(ortops.optimize(parse(LRN))) == {"CrossMapNorm": 1}


def test_only_a_model_is_accepted():
    with pytest.raises(ortops.OrtopsError, match="ModelProto, got str"):
        ortops.optimize("model.onnx")


@pytest.mark.parametrize(
    ("body", "message"),
    [("a = Identity(b)  b = Identity(a)  y = LRN<size=1>(a)", "cycle"), ("y = Neg(x)  y = Abs(x)", "'y'")],
)
def test_broken_graphs_are_refused(body, message):
    with pytest.raises(ortops.OrtopsError, match=message):
        ortops.optimize(parse(f"(float[1,4,2,2] x) => (float[1,4,2,2] y) {{ {body} }}"))


def test_metadata_and_bystanders_are_kept():
    model = parse(changed(LRN, "y = LRN", "unused = Neg(x)  [kept] y = Abs(n)  n = LRN"))
    model.graph.node.append(model.graph.node.pop(1))
    model.graph.node[-1].ClearField("domain")
    model.graph.node[-1].doc_string = "a note"
    model.graph.node[-1].metadata_props.add(key="origin", value="line 7")
    model.doc_string, model.producer_name, model.model_version, model.graph.doc_string = (
        "doc",
        "maker",
        3,
        "graph",
    )
    model.metadata_props.add(key="classes", value="cat, 狗")
    model.graph.sparse_initializer.append(
        onnx.helper.make_sparse_tensor(
            onnx.numpy_helper.from_array(np.ones(1, np.float32), "sparse"),
            onnx.numpy_helper.from_array(np.zeros(1, np.int64)),
            [3],
        )
    )
    result = optimized(model)
    assert result.graph.node[-1] == model.graph.node[-1]
    assert op_types(result) == {"Neg": 1, "CrossMapNorm": 1, "Abs": 1}
    for each in (model, result):
        del each.graph.node[:], each.graph.value_info[:], each.opset_import[:]
    assert result == model


def test_rewrites_reach_into_branches_and_loops():
    model = parse("""(float[1,4,2,2] x, bool flag) => (float[1,4,2,2] y) <int64 trips = {2}> {
        y = Loop<body = body (int64 i, bool go, float[1,4,2,2] v) => (bool on, float[1,4,2,2] w) {
            on = Identity(go)
            w = If<then_branch = yes () => (float[1,4,2,2] a) { a = LRN<size=3, alpha=0.5>(v) },
                   else_branch = no () => (float[1,4,2,2] b) { b = LRN<size=1, alpha=0.5>(x) }>(flag)
        }>(trips, , x)
    }""")
    result = optimized(model)
    assert (op_types(result)["CrossMapNorm"], op_types(result)["LRN"]) == (2, 0)
    assert_equivalent(
        model, result, *(random_feeds(model) | {"flag": np.array(flag)} for flag in (True, False))
    )


def test_new_names_avoid_those_in_use():
    text = changed(ROI_ALIGN, "x, boxes,", 'x, "y/Concat",')
    model = parse(changed(text, "y = ", '"y/Concat" = Abs(boxes)  y = '))
    assert_equivalent(model, optimized(model))


def test_stale_shapes_are_not_believed():
    model = parse(
        changed(LRN, "y = LRN<size=3, alpha=0.5>(x)", "n = LRN<size=3>(x)  s = Shape(n)  y = Reshape(n, s)")
    )
    stale = onnx.ModelProto.FromString(model.SerializeToString())
    stale.graph.value_info.append(onnx.helper.make_tensor_value_info("n", 1, [4, 1, 2, 2]))
    assert_equivalent(model, optimized(stale))


def test_another_librarys_operator_of_the_same_name_stays():
    model = parse(changed(LRN, "LRN", "com.example.LRN"))
    model.opset_import.add(domain="com.example", version=1)
    assert_left_alone(model)


def test_weights_in_files_are_not_read(tmp_path):
    model = parse(
        "(float x) => (float y) { a = Add(x, three)  c = Clip<min=0.0, max=6.0>(a)  y = Div(c, six) }",
        9,
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.array(number, np.float32), name)
        for name, number in [("three", 3), ("six", 6)]
    )
    assert op_types(optimized(model)) == {"HardSigmoid": 1}
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert_left_alone(onnx.load(tmp_path / "model.onnx", load_external_data=False))


@pytest.mark.parametrize(
    ("text", "op_type"),
    [
        (patterns.SWISH, "HardSwish"),
        (patterns.ATTENTION, "DeformableAttention"),
        (ROI_ALIGN, "MultiLevelRoiAlign"),
    ],
    ids=["hard-swish", "attention", "RoiAlign"],
)
def test_float16_is_as_close_to_float32_as_its_rounding_allows(text, op_type):
    model, half = parse(text), parse(text)
    for value in (*half.graph.input, *half.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for tensor in half.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            array = onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    result, feeds = optimized(half), random_feeds(half, N=50)
    assert op_type in op_types(result)
    [got] = Backend().session(result).run(None, feeds)
    [expected] = Backend().session(model).run(None, {name: a.astype(np.float32) for name, a in feeds.items()})
    assert got.dtype == np.float16
    np.testing.assert_allclose(got, expected, rtol=5e-3, atol=5e-3)
