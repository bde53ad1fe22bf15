"""The detectors of transformers and Ultralytics, on other sizes than those that the export itself tries."""

import pytest

pytest.importorskip("torchvision")

import torch

from ortops.exporters.torch import export
from support import torch_families as families
from support.torch_models import assert_same_outputs, input_sizes, our_nodes

pytestmark = pytest.mark.slow


def dynamic_axes(model):
    return [isinstance(size, str) for size in input_sizes(model)[0]]


@pytest.mark.parametrize(
    "name", ["RTDetr", "RTDetrV2", "DFine", "DeformableDetr", "RfDetr", "GroundingDino", "Mask2Former"]
)
def test_transformers(name):
    pytest.importorskip("transformers")
    module = families.from_transformers(name)
    model = export(module, families.inputs_for(name, 1, 256, 384))
    assert dynamic_axes(model) == [True, False, True, True]
    assert "DeformableAttention" in our_nodes(model)
    for shape in [(1, 384, 256), (3, 320, 320)]:
        assert_same_outputs(model, module, *families.inputs_for(name, *shape), tolerance=1e-3)


@pytest.mark.parametrize("name", ["yolo11n", "yolov8n-seg", "yolo11n-pose", "yolo11n-obb"])
def test_ultralytics_with_its_nms_wrapper(name):
    pytest.importorskip("ultralytics")
    module = families.from_ultralytics(name, batch=2)
    model = export(module, families.pictures(2, 160, 192))
    assert dynamic_axes(model) == [False, False, True, True]  # The wrapper loops over its images.
    for size in [(192, 128), (224, 224)]:
        assert_same_outputs(model, module, families.pictures(2, *size), tolerance=1e-3)


def test_swin_pads_every_size():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.SwinConfig(embed_dim=16, depths=[2], num_heads=[2], out_indices=[1])
    module = families.Heads(transformers.SwinBackbone(config), ["feature_maps"]).eval()
    model = export(module, torch.rand(2, 3, 64, 64))
    for shape in [(1, 3, 56, 84), (3, 3, 71, 45)]:
        assert_same_outputs(model, module, torch.rand(shape), tolerance=1e-4)
