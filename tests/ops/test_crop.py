import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from ortops import ops
from ortops.errors import OrtopsError
from support.calls import call
from support.gradients import check_gradient

X = np.arange(15, dtype=np.float32).reshape(3, 5)
CROP = call("CropTensor", x=X, offsets=[1, 2], shape=[-1, 2])


def model_of(nodes, feeds, output):
    inputs = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for n, a in feeds.items()
    ]
    graph = helper.make_graph(
        nodes, "crop", inputs, [helper.make_tensor_value_info(output, TensorProto.FLOAT, [None, None])]
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 19), helper.make_opsetid(ops.DOMAIN, 1)], ir_version=9
    )


def test_minus_one_reaches_to_the_end(backend):
    [y] = backend.check(CROP, [np.float32([[7, 8], [12, 13]])])
    dx = np.float32([[0, 0, 0, 0, 0], [0, 0, 7, 8, 0], [0, 0, 12, 13, 0]])
    backend.check(call("CropTensorGrad", dy=y, x=X, **CROP.attributes), [dx])


def test_an_empty_window_has_a_zero_gradient(backend):
    backend.check(CROP.but(offsets=[3, 2]), [np.zeros((0, 2), np.float32)])
    backend.check(call("CropTensorGrad", dy=X[:, :0], x=X, shape=[3, 0]), [np.zeros_like(X)])


def test_rows_of_every_length(backend):
    x = np.random.default_rng(0).integers(1, 256, (3, 210), np.uint8)
    crop = call("CropTensor", x=x, shape_tensor=np.int64([2, 1]), offsets=[1, 3])
    session = backend.session(crop.model())
    for length in range(200):
        [y] = session.run(None, {"x": x, "shape_tensor": np.int64([2, length])})
        np.testing.assert_array_equal(y, x[1:, 3 : 3 + length], strict=True)


@pytest.mark.parametrize(
    ("dtype", "whole", "offsets", "shape"),
    [
        (np.float32, (3, 4, 90, 101), [1, 0, 5, 7], [2, 3, 80, 91]),
        (np.uint8, (300, 301, 4), [9, 2, 0], [280, 290, 3]),
        (np.uint8, (200_000, 2), [0, 1], [-1, 1]),
        (np.float64, (2, 40_000), [0, 11], [2, 39_000]),
        (np.int16, (50, 60, 70), [48, 30, 30], [1, 2, 2]),
    ],
)
def test_work_that_takes_several_tasks(backend, dtype, whole, offsets, shape):
    x = np.random.default_rng(0).integers(1, 256, whole).astype(dtype)
    [y] = backend.check(call("CropTensor", x=x, offsets=offsets, shape=shape), rtol=0, atol=0)
    backend.check(call("CropTensorGrad", dy=y, x=x, offsets=offsets, shape=shape), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ops.CropTensor.input_specs[0].types.members, ids=TensorProto.DataType.Name)
def test_every_element_type(backend, kind):
    nodes = [
        helper.make_node("Cast", ["x"], ["typed"], to=kind),
        *ops.CropTensor(x="typed", y="cropped", offsets=[1, 1], shape=[1, 3]).nodes(),
        helper.make_node("Cast", ["cropped"], ["y"], to=TensorProto.FLOAT),
    ]
    [y] = backend.session(model_of(nodes, {"x": X}, "y")).run(None, {"x": X})
    assert y.tolist() == [[1, 1, 1] if kind == TensorProto.BOOL else [6, 7, 8]]


def test_the_builder_mixes_numbers_with_tensors(backend):
    feeds = {"x": X, "width": np.array(2, np.int32), "top": np.array([1], np.int64)}
    window = {"shape": [-1, "width"], "offsets": ["top", "width"]}
    nodes = (
        ops.CropTensor(x="x", y="y", **window).nodes()
        + ops.CropTensorGrad(dy="y", x="x", dx="dx", **window).nodes()
    )
    model = model_of(nodes, feeds, "dx")
    onnx.checker.check_model(model)
    assert np.flatnonzero(backend.session(model).run(None, feeds)[0]).tolist() == [7, 8, 12, 13]


@pytest.mark.parametrize(
    "window",
    [{"shape": [-2, "w"]}, {"shape": "w"}, {"shape": [1, ""]}, {"shape": ["w"], "shape_tensor": "s"}],
)
def test_the_builder_refuses(window):
    with pytest.raises(OrtopsError, match="CropTensor: shape: expected"):
        ops.CropTensor(x="x", y="y", **window).nodes()


def test_gradient_is_the_slope(backend):
    check_gradient(backend, CROP)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (CROP.but(shape=[3, 2]), r"CropTensor: shape: expected -1 to 2 along axis 0 .*, got \[3, 2\]"),
        (CROP.but(shape=[-2, 2]), r"CropTensor: shape: .*, got the list \[-2, 2\]"),
        (CROP.but(shape=[2]), "CropTensor: shape: expected one value for each of x's 2 axes"),
        (CROP.but(shape_tensor=np.int64([-2, 2])), r"CropTensor: shape: .*, got \[-2, 2\]"),
        (CROP.but(shape_tensor=np.int64([1, 2**63 - 1])), "CropTensor: shape: expected -1 to 3 along axis 1"),
        (CROP.but(shape_tensor=np.int64([1, 1, 1])), "CropTensor: shape_tensor: expected size"),
        (CROP.but(offsets_tensor=np.int64([-1, 0])), "CropTensor: offsets: expected 0 to 3 along axis 0"),
        (CROP.but(offsets=[0, 6]), "CropTensor: offsets: expected 0 to 5 along axis 1"),
        (
            call("CropTensorGrad", dy=X, x=X, shape=[2, 2]),
            r"CropTensorGrad: dy: .*\[2, 2\], got shape \[3, 5\]",
        ),
    ],
)
def test_bad_input(backend, bad, message):
    with pytest.raises(Exception, match=message):
        backend.run(bad)
