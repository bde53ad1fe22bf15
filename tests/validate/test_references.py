"""Each kind of reference."""

import weakref

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper, parser

import ortops
from ortops import OrtopsError
from ortops.exporters.paddle import export
from ortops.validation import Kind
from ortops.validation.report import KEPT_INPUTS
from support.shared_data import SHARED, needs_shared
from support.small_detector import detector, passing_through, scenes


def difference(first="a", second="b", output="y"):
    return parser.parse_model(f"""<ir_version: 9, opset_import: ["": 18]>
        g (float[N] {first}, float[N] {second}) => (float[N] {output})
        {{ {output} = Sub ({first}, {second}) }}""")


PAIR = {"a": np.array([5, 7], np.float32), "b": np.array([1, 2], np.float32)}


def test_numpy():
    report = ortops.validate(detector(), "numpy", scenes(2))
    assert report.passed and report.counts[Kind.MATCHED] > 10


@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [2, 1], "pads": [1, 0, 2, 1]},
        {},
        {"ceil_mode": 1, "strides": [2, 2]},
        {"dilations": [2, 1]},
    ],
)
def test_numpy_max_pool_agrees_with_the_runtime(attributes):
    model, feeds = passing_through(
        {"y": np.random.default_rng(0).normal(-3, 1, (2, 2, 8, 7)).astype(np.float32)}
    )
    model.graph.node[0].CopyFrom(
        helper.make_node("MaxPool", ["given_y"], ["y"], kernel_shape=[3, 2], **attributes)
    )
    assert ortops.validate(model, "numpy", feeds).tensor_errors == {"y": 0}


def test_another_model_pairs_by_name_or_else_by_position():
    assert ortops.validate(difference(), difference("p", "q", "r"), PAIR).passed
    assert not ortops.validate(difference(), difference("b", "a"), PAIR).passed
    with pytest.raises(OrtopsError, match="cannot pair the model's outputs"):
        ortops.validate(difference(), detector(), PAIR)


def test_functions():
    assert ortops.validate(difference(), lambda b, a: a - b, PAIR).passed
    assert ortops.validate(difference(), lambda p, q: {"other": p - q}, PAIR).passed
    assert ortops.validate(difference(), lambda p, q: np.subtract(p, q, out=p), PAIR).passed
    assert ortops.validate(difference(), np.subtract, PAIR).passed
    assert not ortops.validate(difference(), np.add, PAIR).passed
    with pytest.raises(OrtopsError, match="the reference failed on input 0: division by zero"):
        ortops.validate(difference(), lambda a, b: 1 / 0, PAIR)


@pytest.mark.parametrize("key", ["out:0", "out:y", "y", "arr_0"])
def test_saved_outputs(tmp_path, key):
    np.savez(tmp_path / "io.npz", **PAIR, **{key: [4.0, 5.0]})
    assert ortops.validate(difference(), tmp_path / "io.npz", tmp_path / "io.npz").passed
    with np.load(tmp_path / "io.npz") as opened:
        assert ortops.validate(difference(), opened, opened).passed
    with pytest.raises(OrtopsError, match="belong to one input"):
        ortops.validate(difference(), tmp_path / "io.npz", [PAIR, PAIR])


def test_a_folder_of_saved_outputs(tmp_path):
    for name, answer in (("right", [4.0, 5.0]), ("wrong", [4.0, 6.0])):
        np.savez(tmp_path / f"{name}.npz", **PAIR, y=answer)
    report = ortops.validate(difference(), tmp_path, tmp_path)
    assert (report.inputs, report.failed_inputs, report.worst[0].name) == (2, 1, str(tmp_path / "wrong.npz"))


def test_two_inputs_of_one_name_cannot_share_saved_outputs(tmp_path):
    np.savez(tmp_path / "a.npz", y=[4.0, 5.0])
    for folder in ("day", "night"):
        (tmp_path / folder).mkdir()
        np.savez(tmp_path / folder / "a.npz", **PAIR)
    with pytest.raises(OrtopsError, match=r"a\.npz cannot hold the outputs for both"):
        ortops.validate(difference(), tmp_path, [tmp_path / "day", tmp_path / "night"])


def test_an_output_that_the_model_lacks_is_not_passed_over():
    with pytest.raises(OrtopsError, match="'out:1'"):
        ortops.validate(difference(), {"out:0": PAIR["a"] - PAIR["b"], "out:1": np.ones(1)}, PAIR)


def test_a_provider_is_never_compared_with_itself():
    with pytest.raises(OrtopsError, match="both sides would be the same"):
        ortops.validate(difference(), "cpu", PAIR, provider="cpu")
    with pytest.raises(OrtopsError, match="has no QNNExecutionProvider"):
        ortops.validate(difference(), "cpu", PAIR, provider="qnn")


def test_a_provider_that_falls_back_to_the_cpu_is_refused(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(
        "ortops.runtime.opening.InferenceSession",
        lambda model, options, providers, **_: ortops.InferenceSession(
            model, options, ["CPUExecutionProvider"]
        ),
    )
    with pytest.raises(OrtopsError, match="CUDAExecutionProvider is not usable"):
        ortops.validate(difference(), "cpu", PAIR, provider="cuda")


def test_another_provider_is_compared_and_traced(monkeypatch):
    class OnFaultyDevice(ortops.InferenceSession):
        def __init__(self, model, options, providers, **_):
            self.chosen = ["CPUExecutionProvider"]
            if providers == ["CUDAExecutionProvider"]:
                self.chosen = ["CUDAExecutionProvider"]
                model = type(model).FromString(model.SerializeToString())
                next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Abs"
            super().__init__(model, options, ["CPUExecutionProvider"])

        def get_providers(self):
            return self.chosen

    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
    )
    monkeypatch.setattr("ortops.runtime.opening.InferenceSession", OnFaultyDevice)
    assert ortops.validate(detector(), "cpu", scenes(1), provider="cuda").trace.first.node == "relu1"


def test_a_stream_of_inputs_is_not_kept():
    alive = []

    def stream():
        for _ in range(3 * KEPT_INPUTS):
            array = np.ones(2, np.float32)
            alive.append(weakref.ref(array))
            assert sum(each() is not None for each in alive) <= 3
            yield {"a": array, "b": PAIR["b"]}

    report = ortops.validate(difference(), np.subtract, stream())
    assert (report.inputs, len(report.worst), len(report.sources)) == (
        3 * KEPT_INPUTS,
        KEPT_INPUTS,
        KEPT_INPUTS,
    )


def test_no_inputs_are_no_pass():
    assert ortops.validate(difference(), np.subtract, []).verdict == "nothing compared"


def test_torch_module_is_traced_through_its_submodules():
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)

    class Residual(nn.Sequential):
        def forward(self, x):
            return self[0](x) + self[1](x)

    def unit():
        norm = nn.BatchNorm2d(3)
        norm.running_mean.normal_()
        return [nn.Conv2d(3, 3, 3, padding=1), norm]

    branch = nn.Sequential(*unit(), nn.ReLU(inplace=True), nn.Conv2d(3, 3, 1))
    module = nn.Sequential(*unit(), nn.Dropout(), Residual(nn.Sequential(*unit()), branch), nn.Tanh()).eval()
    image = torch.rand(1, 3, 8, 8)
    model = torch.onnx.export(module, (image,), input_names=["image"], verbose=False).model_proto
    module.train()
    assert ortops.validate(model, module, {"image": image.numpy()}).passed
    assert all(each.training for each in module.modules())

    branch[3].weight.data += 0.1
    first = ortops.validate(model, module, {"image": image.numpy()}).trace.first
    assert "3.1.3.weight" in next(node for node in model.graph.node if node.name == first.node).input


def spoil_convolution(model, position):
    node = [node for node in model.graph.node if node.op_type == "Conv"][position]
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == node.input[1])
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(1.05), tensor.name))
    return node.name


def test_paddle_model_is_compared_and_traced(tmp_path):
    paddle = pytest.importorskip("paddle")
    paddle.seed(0)
    nn = paddle.nn
    network = nn.Sequential(
        nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.Conv2D(4, 4, 1), nn.Conv2D(4, 2, 1)
    )
    network.eval()
    paddle.jit.save(
        network, str(tmp_path / "net"), input_spec=[paddle.static.InputSpec([1, 3, 64, 64], name="image")]
    )
    model = export(tmp_path)
    assert ortops.validate(model, tmp_path, scenes(2)).passed
    spoilt = spoil_convolution(model, 1)
    assert ortops.validate(model, tmp_path / "net.json", scenes(1)).trace.first.node == spoilt

    (tmp_path / "net.pdiparams").write_bytes(b"")
    with pytest.raises(OrtopsError, match=r"net\.pdiparams"):
        ortops.validate(model, tmp_path, scenes(1))


@needs_shared
def test_paddle_detector_is_compared_and_traced():
    pytest.importorskip("paddle")
    folder = SHARED / "detectors" / "ppyoloe_pdmodel"
    model = export(folder)
    assert ortops.validate(model, folder, folder / "io.npz").counts == {Kind.MATCHED: 70}
    spoilt = spoil_convolution(model, 20)
    assert ortops.validate(model, folder, folder / "io.npz").trace.first.node == spoilt
