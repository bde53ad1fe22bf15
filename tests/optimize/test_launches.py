"""What ONNX Runtime's own CUDA provider makes of the `cuda` target. No card is needed."""

import os
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

import ortops
from ortops.runtime import cuda
from support.launches import build_idle_driver, count_costs, forms
from support.rewriting import parse

LIBRARY = os.environ.get("ORTOPS_CUDA_LIBRARY") or (cuda.build() and ortops.get_library_path())

pytestmark = pytest.mark.skipif(
    not (LIBRARY and shutil.which("nvcc") and cuda.PROVIDER in onnxruntime.get_available_providers()),
    reason="needs onnxruntime-gpu, nvcc and a library with CUDA",
)

BACKBONE = """(float[1,8,H,W] x) => (float[1,?,8] y) <int64[1] one = {1}, int64[1] eight = {8}> {
    a = Conv<pads=[1,1,1,1]>(x, w, b)  r = Relu(a)
    p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)  q = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(p)
    c = Conv<pads=[1,1,1,1]>(q, w, b)  sum = Add(c, p)  s = Relu(sum)
    t = ConvTranspose<strides=[2,2]>(s, w, b)  last = Transpose<perm=[0,2,3,1]>(t)
    sizes = Shape<start=2>(t)  height, width = Split<num_outputs=2>(sizes)  pixels = Mul(height, width)
    target = Concat<axis=0>(one, pixels, eight)  y = Reshape(last, target)
}"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    build_idle_driver(folder := tmp_path_factory.mktemp("driver"))
    return folder


def test_a_backbone_has_one_transpose_and_no_wait(driver):
    model = parse(BACKBONE)
    for name, shape in (("w", (8, 8, 3, 3)), ("b", (8,))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, np.float32), name))
    costs = count_costs(forms(model)["cuda"], driver, LIBRARY)
    once = dict.fromkeys(["Transpose", "MaxPool", "AveragePool", "ConvTranspose"], 1)
    assert costs.launches == {"Conv": 2, "BiasActivation": 3, **once}
    assert not (costs.waits or costs.without_kernel or costs.uploads)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("name", ["MaskRCNN", "RetinaNet"])
def test_a_detector_waits_only_to_trim_its_results(driver, tmp_path, name, precision):
    torch = pytest.importorskip("torch")
    from support.torch_models import picture, tiny_detector

    image = picture(128, 160)
    torch.onnx.export(
        tiny_detector(name, image), ([image],), tmp_path / "model.onnx", dynamo=False, opset_version=17
    )
    models = forms(onnx.load(tmp_path / "model.onnx"), precision)
    before, after, replayed = (count_costs(each, driver, LIBRARY) for each in models.values())
    assert before.waits["NonZero"] and before.without_kernel
    assert after.waits == {"MemcpyToHost": 1} and not after.without_kernel
    assert not (replayed.waits or replayed.uploads)
