"""The patterns as torch's exporters really write them."""

import io

import numpy as np
import onnx
import pytest

from support.rewriting import assert_equivalent, exposing, op_types, optimized, random_boxes, random_feeds

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")

pytestmark = pytest.mark.filterwarnings("ignore")


def export(function, examples, opset=17, **dynamic_axes):
    module = type("Module", (torch.nn.Module,), {"forward": lambda _, *inputs: function(*inputs)})()
    file = io.BytesIO()
    inputs = tuple(map(torch.from_numpy, examples.values()))
    options = {"input_names": list(examples), "dynamic_axes": dynamic_axes, "opset_version": opset}
    torch.onnx.export(module, inputs, file, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


def find(model, op_type):
    return [node for node in model.graph.node if node.op_type == op_type]


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "size", "opset"), [((2, 7, 5), 3, 11), ((2, 7, 5, 3), 4, 17), ((2, 7, 5, 3, 2), 5, 9)]
)
def test_local_response_norm(shape, size, opset, is_dynamic):
    axes = {0: "N", 2: "H"} if is_dynamic else {}
    model = export(
        torch.nn.LocalResponseNorm(size, 0.9, 0.6, 2), {"x": np.ones(shape, np.float32)}, opset, x=axes
    )
    result = optimized(model)
    assert op_types(result) == {"CrossMapNorm": 1}
    assert_equivalent(model, result, random_feeds(model, N=3, H=4))


def pyramid_model(images=1, filters=True, opset=17):
    pooler = torchvision.ops.MultiScaleRoIAlign(["0", "1", "2"], 3, 2, canonical_scale=56)

    def pool(fine, middle, coarse, *boxes):
        if filters:
            boxes = [each[torchvision.ops.remove_small_boxes(each, 1e-3)] for each in boxes]
        return pooler({"0": fine, "1": middle, "2": coarse}, list(boxes), [(256, 256)] * images)

    random = np.random.default_rng(0)
    feeds = {f"x{side}": random.standard_normal((images, 2, side, side), np.float32) for side in (32, 16, 8)}
    feeds |= {f"boxes{image}": random_boxes(random, 60, 256) for image in range(images)}
    return export(pool, feeds, opset, **{f"boxes{image}": {0: f"R{image}"} for image in range(images)}), feeds


def boxes_at_the_level_edges():
    """Widths within a few units of the last place of those at which the level changes, and inverted boxes."""
    near = [[0, 0, side * (1 + step * 2.0**-23), side] for side in (56, 112) for step in range(-40, 8)]
    return np.array([*near, [200, 10, 20, 100], [200, 200, 20, 20]], np.float32)


@pytest.mark.parametrize(("images", "opset"), [(1, 11), (1, 17), (2, 17)])
def test_pyramid(images, opset):
    model, feeds = pyramid_model(images, opset=opset)
    result = optimized(model)
    types = op_types(result)
    assert types["MultiLevelRoiAlign"] == 1
    assert not {"RoiAlign", "ScatterElements", "ScatterND", "Log"} & types.keys()
    others = [
        feeds | {"boxes0": boxes} for boxes in (boxes_at_the_level_edges(), np.zeros((0, 4), np.float32))
    ]
    assert_equivalent(model, result, feeds, *others)


def fill_one_level_twice(model):
    first, second, _ = (node for node in find(model, "Equal") if "Cast" in node.input[0])
    second.input[1] = first.input[1]


def sample_one_level_otherwise(model):
    [ratio] = [each for each in find(model, "RoiAlign")[1].attribute if each.name == "sampling_ratio"]
    ratio.i = 1


def pick_levels_by_width(model):
    [root] = find(model, "Sqrt")
    [areas] = [node for node in find(model, "Concat") if node.output == root.input]
    [product] = [node for node in find(model, "Mul") if node.output == areas.input]
    product.input[1] = product.input[0]


def let_the_level_fall(model):
    [root] = find(model, "Sqrt")
    root.op_type = "Reciprocal"


def use_one_levels_rows(model):
    exposing(model, find(model, "RoiAlign")[1].output[0])


@pytest.mark.parametrize(
    "change",
    [
        fill_one_level_twice,
        sample_one_level_otherwise,
        pick_levels_by_width,
        let_the_level_fall,
        use_one_levels_rows,
    ],
)
def test_pyramid_near_misses_get_one_operator_for_each_level(change):
    model, feeds = pyramid_model()
    change(model)
    result = optimized(model)
    assert op_types(result)["MultiLevelRoiAlign"] == 3
    assert_equivalent(model, result, feeds)


def test_pyramid_whose_boxes_may_be_inverted():
    model, feeds = pyramid_model(filters=False)
    result = optimized(model)
    types = op_types(result)
    assert (types["MultiLevelRoiAlign"], types["ScatterND"], types["ScatterElements"]) == (3, 3, 0)
    assert_equivalent(model, result, feeds, feeds | {"boxes0": boxes_at_the_level_edges()})


def ssd_model(thresholds=(0.5, 0.5, 0.5), sizes=(8, 8, 8), opset=17):
    def detect(boxes, scores):
        found = []
        for label, (threshold, size) in enumerate(zip(thresholds, sizes, strict=True), 1):
            score = scores[:, label]
            keep = score > threshold
            score, box = score[keep], boxes[keep]
            score, order = score.topk(torchvision.models.detection._utils._topk_min(score, size, 0))
            found.append((box[order], score, torch.full_like(score, 10 * label, dtype=torch.int64)))
        boxes, scores, labels = map(torch.cat, zip(*found, strict=True))
        keep = torchvision.ops.batched_nms(boxes, scores, labels, 0.4)[:12]
        return boxes[keep], scores[keep], labels[keep]

    random = np.random.default_rng(0)
    feeds = {"boxes": random_boxes(random, 40), "scores": random.random((40, 4), np.float32)}
    return export(detect, feeds, opset, boxes={0: "M"}, scores={0: "M"}), feeds


@pytest.mark.parametrize("opset", [11, 17])
def test_per_class_nms(opset):
    model, feeds = ssd_model(opset=opset)
    result = optimized(model)
    types = op_types(result)
    assert types["GreedyNms"] == 2
    assert not {"TopK", "NonZero", "NonMaxSuppression"} & types.keys()
    scores = feeds["scores"]
    variants = [scores.round(1), scores * 0.55, scores * 0, np.where(scores > 0.9, np.float32("nan"), scores)]
    same_boxes = feeds | {"boxes": feeds["boxes"][[0, 1] * 20]}
    cases = [*(feeds | {"scores": each} for each in variants), same_boxes, feeds]
    assert len(assert_equivalent(model, result, *cases, tolerance=0)[0]) == 12


@pytest.mark.parametrize("change", [{"thresholds": (0.5, 0.6, 0.5)}, {"sizes": (8, 8, 3)}, {}])
def test_per_class_near_misses(change):
    model, feeds = ssd_model(**change)
    if not change:
        exposing(model, find(model, "TopK")[1].output[1])
    result = optimized(model)
    assert op_types(result)["TopK"] == 3
    assert_equivalent(model, result, feeds, tolerance=0)


def attention_as_in_deformable_detr(fine, coarse, at, weights):
    sizes = [level.shape[2:] for level in (fine, coarse)]
    images, queries, heads, levels, points, _ = at.shape
    value = torch.cat([level.flatten(2).transpose(1, 2) for level in (fine, coarse)], 1).reshape(
        images, -1, heads, 4
    )
    samples = []
    for level, part in enumerate(value.split([height * width for height, width in sizes], 1)):
        map_ = part.flatten(2).transpose(1, 2).reshape(images * heads, 4, *sizes[level])
        grid = (2 * at - 1)[:, :, :, level].transpose(1, 2).flatten(0, 1)
        samples.append(torch.nn.functional.grid_sample(map_, grid, align_corners=False))
    weights = weights.transpose(1, 2).reshape(images * heads, 1, queries, levels * points)
    sums = (torch.stack(samples, -2).flatten(-2) * weights).sum(-1)
    return sums.view(images, heads * 4, queries).transpose(1, 2)


def attention_as_in_d_fine(fine, coarse, at, weights):
    sizes = [level.shape[2:] for level in (fine, coarse)]
    images, queries, heads, *_ = at.shape
    value = torch.cat([level.flatten(2).transpose(1, 2) for level in (fine, coarse)], 1).reshape(
        images, -1, heads, 4
    )
    parts = value.permute(0, 2, 3, 1).flatten(0, 1).split([height * width for height, width in sizes], -1)
    grids = (2 * at.flatten(3, 4) - 1).permute(0, 2, 1, 3, 4).flatten(0, 1).split([4, 2], -2)
    samples = [
        torch.nn.functional.grid_sample(part.reshape(images * heads, 4, *size), grid, align_corners=False)
        for part, size, grid in zip(parts, sizes, grids, strict=True)
    ]
    weights = weights.flatten(3).permute(0, 2, 1, 3).reshape(images * heads, 1, queries, 6)
    return (torch.cat(samples, -1) * weights).sum(-1).view(images, heads * 4, queries).transpose(1, 2)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("attention", [attention_as_in_deformable_detr, attention_as_in_d_fine])
def test_attention(attention, is_dynamic):
    shapes = {
        "fine": (2, 8, 6, 7),
        "coarse": (2, 8, 3, 4),
        "at": (2, 5, 2, 2, 3, 2),
        "weights": (2, 5, 2, 2, 3),
    }
    axes = {"fine": {0: "N", 2: "H", 3: "W"}, "coarse": {0: "N", 2: "h", 3: "w"}}
    axes |= {name: {0: "N", 1: "Q"} for name in ("at", "weights")}
    examples = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    model = export(attention, examples, **(axes if is_dynamic else {}))
    result = optimized(model)
    types = op_types(result)
    assert (types["DeformableAttention"], types["GridSample"]) == (1, 0)
    assert types["Transpose"] == 2  # Those that make `value`.
    feeds = random_feeds(model, N=3, H=5, W=9, h=2, w=3, Q=7)
    assert_equivalent(model, result, feeds | {"at": feeds["at"] / 3 + 0.5})
