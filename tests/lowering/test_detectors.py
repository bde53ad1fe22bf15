"""Whole detectors find the same boxes without the library, on a blank image too."""

import numpy as np
import onnx
import pytest

import ortops
from ortops.graph.protos import all_nodes
from ortops.models import rfcn
from support.calls import Backend, assert_same
from support.runtimes import RUNTIMES, beyond_tensorrt
from support.shared_data import SHARED, needs_shared


def check(model, runtime, *all_feeds):
    """Gives the model's own outputs for each of the feeds."""
    assert any(node.domain == ortops.ops.DOMAIN for node in all_nodes(model))
    standard = ortops.optimize(model, "standard")
    # The model's own standard nodes stay, except for its lists.
    assert beyond_tensorrt(standard) <= {op for op in beyond_tensorrt(model) if "Sequence" not in op}
    run, session = runtime(standard), Backend().session(model)
    results = [session.run(None, feeds) for feeds in all_feeds]
    for feeds, expected in zip(all_feeds, results, strict=True):
        assert_same(run(feeds), expected, 1e-3, 1e-3)
    return results


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_r_fcn(runtime):
    images = np.vstack([rfcn.scenes.generate(seed).pixels for seed in range(2)])
    (_, counts), (_, on_blank) = check(rfcn.build(), runtime, {"image": images}, {"image": 0 * images})
    assert counts.all() and not on_blank.any()


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("form", ["json", "pdmodel"])
@pytest.mark.parametrize("name", ["faster_rcnn_fpn", "ppyolo", "ppyoloe"])
def test_paddles_detectors(name, form, runtime):
    folder = SHARED / "detectors" / f"{name}_{form}"
    with np.load(folder / "io.npz") as arrays:
        feeds = {key.removeprefix("in:"): arrays[key] for key in arrays if key.startswith("in:")}
    model = ortops.exporters.paddle.export(folder)
    (_, counts), _ = check(model, runtime, feeds, feeds | {"image": 0 * feeds["image"]})
    assert counts.min() > 20


@pytest.fixture(scope="module", params=["mask_rcnn", "ssd", "retinanet"])
def from_torchvision(request):
    """An exported detector, and its feeds for a picture and for a blank image."""
    pytest.importorskip("torchvision")
    from torch_export import test_detectors

    from ortops.exporters.torch import export
    from support.torch_models import blank, picture, randomised

    image = picture(96, 128)
    detector = randomised(getattr(test_detectors, f"small_{request.param}")(), [image])
    model = export(detector, [image])
    return model, [{model.graph.input[0].name: each.numpy()} for each in (image, blank(detector, 96, 128))]


@pytest.mark.slow
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_torchvisions_detectors(from_torchvision, runtime):
    model, feeds = from_torchvision
    (boxes, *_), (on_blank, *_) = check(model, runtime, *feeds)
    assert len(boxes) > 20 and not len(on_blank)


@pytest.mark.slow
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_transformer_with_deformable_attention(runtime, tmp_path):
    pytest.importorskip("transformers")
    from support import real_detectors

    original = onnx.load(real_detectors.rt_detr(tmp_path))
    model = ortops.optimize(original)
    assert "DeformableAttention" in {node.op_type for node in model.graph.node}
    image = real_detectors.pixels()[:1].numpy()
    # Against the original in the same runtime, because nearly equal scores decide the order of the queries.
    before, after = runtime(original), runtime(ortops.optimize(model, "standard"))
    for feeds in ({"pixel_values": image}, {"pixel_values": 0 * image}):
        assert_same(after(feeds), before(feeds), 1e-3, 1e-3)
