"""Saves PaddleX's RT-DETR, narrow and with random weights, as a .json model.

    python -m support.paddle_recipes.rt_detr FOLDER

Run it in tests/, with a Python that has Paddle 3 and paddlex 3.7.
"""

import sys
from importlib import import_module, util
from pathlib import Path
from types import ModuleType

import paddle

from support.paddle_recipes.steps import inputs_of, randomize, record

SHAPES = {"image": [3, 128, 128], "im_shape": [2], "scale_factor": [2]}
BACKBONE = {
    "stem_channels": [3, 8, 8],
    "stage_in_channels": [8, 16, 32, 48],
    "stage_mid_channels": [8, 8, 16, 16],
    "stage_out_channels": [16, 32, 48, 64],
    "stage_num_blocks": [1] * 4,
    "stage_numb_of_layers": [2] * 4,
}
SETTINGS = {
    "encoder_in_channels": [32, 48, 64],
    "encoder_hidden_dim": 32,
    "encoder_ffn_dim": 64,
    "decoder_in_channels": [32] * 3,
    "d_model": 32,
    "decoder_ffn_dim": 64,
    "decoder_layers": 2,
    "num_queries": 20,
    "num_labels": 5,
}


def import_model_code():
    """Without running the packages above it, which load all of PaddleX and look for its model servers."""
    root = Path(util.find_spec("paddlex").origin).parent.parent
    for name in ("object_detection.modeling", "image_classification.modeling", "common"):
        parts = f"paddlex.inference.models.{name}".split(".")
        for depth in range(1, len(parts) + 1):
            package = sys.modules.setdefault(".".join(parts[:depth]), ModuleType(".".join(parts[:depth])))
            package.__path__ = [str(root.joinpath(*parts[:depth]))]
    return import_module("paddlex.inference.models.object_detection.modeling.rt_detr")


class Detector(paddle.nn.Layer):
    """PaddleX's own `forward` takes arrays, and cannot be saved."""

    def __init__(self, code):
        super().__init__()
        backbone = import_module(code.RTDETRConfig.__module__).DEFAULT_BACKBONE_CONFIG | BACKBONE
        whole = code.RTDETR(code.RTDETRConfig(backbone_config=backbone, **SETTINGS))
        self.network, self.post_process = whole.model, whole.post_process

    def forward(self, inputs):
        results = self.network(inputs["image"])
        last = results["intermediate_reference_points"][:, -1], results["intermediate_logits"][:, -1]
        return self.post_process(last, inputs["im_shape"], inputs["scale_factor"], None)


def main(folder):
    paddle.seed(0)
    model, inputs = Detector(import_model_code()), inputs_of({"image_shape": SHAPES["image"][1:]})
    model.eval()
    randomize(model, inputs)
    # From the live model, since the inference engine of Paddle 3.3 fails on the saved one.
    outputs = [result.numpy() for result in model({name: paddle.to_tensor(inputs[name]) for name in inputs})]
    specs = {name: paddle.static.InputSpec([-1, *shape], name=name) for name, shape in SHAPES.items()}
    paddle.jit.save(paddle.jit.to_static(model, [specs], full_graph=True), str(folder / "model"))
    record(folder, inputs, outputs)


main(Path(sys.argv[1]))
