"""torchvision's loop that pastes masks, against the two products that replace it."""

import copy
import io

import numpy as np
import onnx
import pytest

import ortops
from support.rewriting import assert_equivalent, op_types, optimized, random_boxes

torch = pytest.importorskip("torch")
roi_heads = pytest.importorskip("torchvision.models.detection.roi_heads")

pytestmark = pytest.mark.filterwarnings("ignore")


class Pasting(torch.nn.Module):
    def forward(self, masks, boxes):
        return roi_heads.paste_masks_in_image(masks, boxes, (torch.tensor(30), torch.tensor(40)))


@pytest.fixture(scope="module")
def model():
    example, names = (torch.rand(2, 1, 6, 6), torch.tensor([[1.0, 2, 9, 20]] * 2)), ["masks", "boxes"]
    counts = {name: {0: "count"} for name in names}
    file = io.BytesIO()
    torch.onnx.export(
        Pasting(), example, file, dynamo=False, opset_version=17, input_names=names, dynamic_axes=counts
    )
    return onnx.load_from_string(file.getvalue())


def test_boxes_of_every_size_and_at_the_edges(model):
    result, random = optimized(model, "cuda"), np.random.default_rng(0)
    assert not op_types(result)["Loop"]
    special = np.array([[0, 0, 40, 30], [5, 5, 5, 5], [39, 29, 40, 30], [3.9, 0, 4.1, 30]], np.float32)
    boxes = np.concatenate([special, random_boxes(random, 40, extent=30)])
    masks = random.random((len(boxes), 1, 6, 6), np.float32)
    assert_equivalent(model, result, *({"masks": masks[:count], "boxes": boxes[:count]} for count in (0, 44)))


@pytest.mark.parametrize(("old", "new"), [("Add", "Sub"), ("Sub", "Add"), ("ReduceMax", "ReduceMin")])
@pytest.mark.parametrize("index", [0, -1])
def test_a_loop_with_other_arithmetic_stays(model, old, new, index):
    other = copy.deepcopy(model)
    [loop] = [node for node in other.graph.node if node.op_type == "Loop"]
    [node for node in loop.attribute[0].g.node if node.op_type == old][index].op_type = new
    assert op_types(ortops.optimize(other, "cuda"))["Loop"]
