"""Small models for testing validation: a two-stage detector, and one that passes its inputs through."""

import numpy as np
from onnx import helper, numpy_helper, parser

TO_CORNERS = [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]

_GRAPH = """
<ir_version: 9, opset_import: ["": 18, "ai.ortops": 1]>
small (float[1, 3, 64, 64] image) => (float[M, 4] boxes, float[M] scores, int64[M] labels) {{
    conv1 = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, w1)
    relu1 = Relu (conv1)
    pool = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (relu1)
    conv2 = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (pool, w2)
    features = Resize <mode = "linear", coordinate_transformation_mode = "{resize}"> (conv2, , twice)
    objectness = Conv (features, w3)
    flat = Reshape (objectness, minus_one)
    best, chosen = TopK (flat, k)
    proposals = Gather (anchors, chosen)
    corners = MatMul (proposals, to_corners)
    rois = Add (corners, shift)
    pooled = ai.ortops.RoiPool <pooled_height = 2, pooled_width = 2, spatial_scale = {scale}> (features, rois)
    vectors = Flatten (pooled)
    logits = MatMul (vectors, w4)
    chances = Softmax (logits)
    all_scores = ReduceMax <keepdims = 0> (chances, minus_one)
    all_labels = ArgMax <axis = 1, keepdims = 0> (chances)
    nms_boxes = Unsqueeze (rois, zero)
    nms_scores = Unsqueeze (all_scores, zero_one)
    selected = NonMaxSuppression (nms_boxes, nms_scores, most, overlap, threshold)
    kept = Gather <axis = 1> (selected, two)
    boxes = Gather (rois, kept)
    scores = Gather (all_scores, kept)
    labels = Gather (all_labels, kept)
}}
"""


def weights():
    rng = np.random.default_rng(0)
    shapes = {"w1": (8, 3, 3, 3), "w2": (8, 8, 3, 3), "w3": (1, 8, 1, 1), "w4": (32, 4)}
    values = {name: rng.normal(0, 0.2, shape) for name, shape in shapes.items()}
    values["w2"] -= values["w2"].mean(axis=(2, 3), keepdims=True)
    values["w4"] *= 5
    centres = np.stack(np.meshgrid(*[np.arange(2, 64, 4)] * 2), axis=-1).reshape(-1, 2)
    return values | {"anchors": np.hstack([centres, rng.uniform(10, 24, (256, 2))])}


def detector(resize="half_pixel", scale=0.25, **changed):
    model = parser.parse_model(_GRAPH.format(resize=resize, scale=scale))
    floats = {"twice": [1, 1, 2, 2], "to_corners": TO_CORNERS, "shift": 0, "overlap": 0.4, "threshold": 0.3}
    integers = {"minus_one": [-1], "k": [24], "zero": [0], "zero_one": [0, 1], "most": [20], "two": 2}
    for dtype, values in ((np.float32, weights() | floats), (np.int64, integers)):
        for name, value in values.items():
            model.graph.initializer.append(
                numpy_helper.from_array(np.array(changed.get(name, value), dtype), name)
            )
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def scenes(count):
    rng = np.random.default_rng(1)
    blocks = rng.integers(0, 256, (count, 1, 3, 8, 8)).repeat(8, axis=3).repeat(8, axis=4)
    return [{"image": (scene / 255).astype(np.float32)} for scene in blocks]


def passing_through(outputs):
    """A model and the inputs for which it gives `outputs`."""
    feeds = {f"given_{name}": np.asarray(array) for name, array in outputs.items()}

    def declare(name, array):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim
        )

    graph = helper.make_graph(
        [helper.make_node("Identity", [given], [name]) for given, name in zip(feeds, outputs, strict=True)],
        "through",
        list(map(declare, feeds, feeds.values())),
        list(map(declare, outputs, feeds.values())),
    )
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)]), feeds
