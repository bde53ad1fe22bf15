"""A trained detector made by others: facebook/detr-resnet-50 (Carion et al., Apache 2.0)."""

import pytest
from PIL import Image

import ortops
from ortops.models.region_classifier import EXAMPLE_PHOTO
from ortops.validation import Kind, Preprocessing, Tolerances

pytestmark = pytest.mark.slow

SIZE = (480, 640)
IMAGENET = Preprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    data = pytest.importorskip("skimage.data")
    folder = tmp_path_factory.mktemp("photos")
    for name, pixels in {
        "astronaut": data.astronaut(),
        "coffee": data.coffee(),
        "motorcycle": data.stereo_motorcycle()[0],
    }.items():
        Image.fromarray(pixels).save(folder / f"{name}.png")
    return [EXAMPLE_PHOTO, folder]


@pytest.fixture(scope="module")
def module():
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("timm")
    return transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", use_kernels=False
    ).eval()


@pytest.fixture(scope="module")
def exported(module, tmp_path_factory):
    import torch

    class Heads(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.detr = module

        def forward(self, pixel_values):
            outputs = self.detr(pixel_values)
            return outputs.logits, outputs.pred_boxes

    path = tmp_path_factory.mktemp("detr") / "detr.onnx"
    example = (torch.zeros(1, 3, *SIZE),)
    torch.onnx.export(Heads().eval(), example, path, output_names=["logits", "pred_boxes"], verbose=False)
    return path


def test_export_passes_against_pytorch(exported, module, photos):
    report = ortops.validate(exported, module, photos, preprocessing=IMAGENET)
    print(report)
    report.assert_passed()
    assert report.counts[Kind.MATCHED] + report.other_rows["agreeing"] == 400
    assert "logits (softmax)" in report.readings[0]
    cat = next(each for each in report.worst if each.name == str(EXAMPLE_PHOTO)).images[0].candidate
    assert module.config.id2label[int(cat.labels[cat.scores.argmax()])] == "cat"


def test_int8_version_gets_a_sensible_account(exported, photos):
    import torch
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from torchvision.ops import box_iou

    int8 = exported.with_name("detr-int8.onnx")
    quantize_dynamic(
        exported, int8, ["MatMul"], weight_type=QuantType.QInt8, per_channel=True, reduce_range=True
    )

    strict = ortops.validate(
        int8, exported, photos, preprocessing=IMAGENET, tolerances=Tolerances(min_score=0.7)
    )
    print(strict)
    assert strict.verdict == "fail"
    assert strict.counts[Kind.MOVED] > 3 * (strict.counts[Kind.LOST] + strict.counts[Kind.EXTRA])
    assert "quant" in strict.trace.first.node
    left_in_float = [layer.own_error for layer in strict.trace.layers if layer.op_type == "Conv"]
    assert len(left_in_float) == 54 and max(left_in_float) == 0

    loose = Tolerances(score=0.15, iou=0.8, min_score=0.7)
    report = ortops.validate(int8, exported, photos, preprocessing=IMAGENET, tolerances=loose)
    print(report)
    assert report.counts[Kind.MATCHED] > report.counts[Kind.MOVED] > 0
    assert not report.counts[Kind.LOST] and not report.counts[Kind.EXTRA]
    # Each of DETR's queries keeps its row, which the matching does not know.
    for image in (result.images[0] for result in report.worst):
        for match in image.matches:
            if match.kind in (Kind.MATCHED, Kind.MOVED):
                ours, theirs = image.candidate[[match.candidate]], image.reference[[match.reference]]
                assert ours.rows == theirs.rows
                overlap = box_iou(torch.tensor(ours.boxes), torch.tensor(theirs.boxes)).item()
                assert (overlap >= loose.iou) == (match.kind == Kind.MATCHED)
