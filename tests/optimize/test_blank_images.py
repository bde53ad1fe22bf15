"""Every tool keeps a detector working on an image in which it finds nothing."""

import io

import numpy as np
import onnx
import pytest

import ortops
from ortops.models.rfcn import graph as rfcn
from ortops.models.yolo import graph as yolo
from support import small_detector
from support.calls import assert_same
from support.rewriting import parse
from support.shared_data import SHARED, needs_shared

CPU = ["CPUExecutionProvider"]
TOOLS = {
    "shapes": ortops.infer_shapes,
    **{each: lambda model, target=each: ortops.optimize(model, target) for each in ("any", "cpu", "cuda")},
    "standard": lambda model: ortops.optimize(model, "standard"),
}

# As torchvision decodes boxes: `deltas.reshape(len(deltas), columns)`, with both sizes computed.
DECODING = """(float[N] image, float[N,C] deltas) => (float[?,?] y)
<float least = {0.5}, int64 first = {0}, int64[1] front = {0}, int64[1] one = {1}> {
    keep = Greater(image, least)  places = NonZero(keep)  rows = Squeeze(places, front)
    chosen = Gather(deltas, rows)  width = Shape<start=1>(deltas)  cut = Slice(chosen, front, width, one)
    sizes = Shape(cut)  count = Gather(sizes, first)  length = Unsqueeze(count, front)
    target = Concat<axis=0>(length, width)  y = Reshape(chosen, target)
}"""


def assert_tools_keep_the_results(model, feeds, tolerance=1e-4):
    """Each tool's result runs both as it is written and as a session rewrites it."""
    expected = ortops.InferenceSession(model, providers=CPU, optimize=False).run(None, feeds)
    for result in (model, *(tool(model) for tool in TOOLS.values())):
        for optimize in (False, True):
            got = ortops.InferenceSession(result, providers=CPU, optimize=optimize).run(None, feeds)
            assert_same(got, expected, tolerance, tolerance)
    return expected


def test_a_reshape_of_no_rows():
    feeds = {"image": np.zeros(5, np.float32), "deltas": np.ones((5, 4), np.float32)}
    assert assert_tools_keep_the_results(parse(DECODING), feeds)[0].shape == (0, 4)


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(small_detector.detector, id="two stages"),
        pytest.param(lambda: yolo.build(nms=True), id="YOLO"),
        pytest.param(rfcn.build, id="R-FCN"),
    ],
)
def test_our_own_detectors(build):
    model = build()
    [image] = model.graph.input
    channels = image.type.tensor_type.shape.dim[1].dim_value
    noise = np.random.default_rng(0).random((1, channels, 64, 64), np.float32)
    blank = {image.name: np.zeros_like(noise)}
    expected = assert_tools_keep_the_results(model, blank)
    assert len(expected[0]) == 0
    for calibration in ({image.name: noise}, blank):
        got = ortops.InferenceSession(ortops.quantize(model, [calibration], check=False)).run(None, blank)
        assert_same(got, expected)


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("name", ["faster_rcnn_fpn", "ppyolo", "ppyoloe"])
def test_paddles_detectors(name):
    folder = SHARED / "detectors" / f"{name}_json"
    with np.load(folder / "io.npz") as arrays:
        feeds = {key.removeprefix("in:"): arrays[key] for key in arrays if key.startswith("in:")}
    assert_tools_keep_the_results(
        ortops.exporters.paddle.export(folder), feeds | {"image": 0 * feeds["image"]}
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["RetinaNet", "FCOS", "FasterRCNN", "MaskRCNN"])
def test_detectors_from_torchs_older_exporter(name):
    torch = pytest.importorskip("torch")
    detection = pytest.importorskip("torchvision").models.detection
    from torchvision.ops.feature_pyramid_network import LastLevelP6P7

    torch.manual_seed(0)
    has_two_stages = name.endswith("RCNN")
    levels = {} if has_two_stages else {"returned_layers": [2, 3, 4], "extra_blocks": LastLevelP6P7(256, 256)}
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None, **levels)
    cut = (
        {"box_score_thresh": 0.99, "rpn_post_nms_top_n_test": 20} if has_two_stages else {"score_thresh": 0.9}
    )
    detector = getattr(detection, name)(backbone, 3, min_size=128, max_size=160, **cut).eval()
    torch.onnx.export(
        detector,
        ([torch.rand(3, 128, 160)],),
        file := io.BytesIO(),
        dynamo=False,
        input_names=["image"],
        opset_version=17,
    )
    model, blank = onnx.load_from_string(file.getvalue()), np.zeros((3, 128, 160), np.float32)
    assert assert_tools_keep_the_results(model, {"image": blank})[0].shape == (0, 4)
