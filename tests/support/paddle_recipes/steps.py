"""What the recipes share: inputs, weights and the file of results."""

import numpy as np
import paddle
from paddle import nn

SIDES = (128, 160)


def inputs_of(recipe):
    """Coarse blocks of colour under noise, so that places differ at every scale."""
    random, batch = np.random.default_rng(0), recipe.get("batch", 2)
    height, width = recipe.get("image_shape", SIDES)
    blocks = random.normal(size=(batch, 3, 20, 20)).repeat(16, 2).repeat(16, 3)[..., :height, :width]
    return {
        "image": np.float32(blocks + random.normal(size=blocks.shape) / 2),
        "im_shape": np.float32([[height, width]] * batch),
        "scale_factor": np.float32([[2, 2]] * batch),
    }


def randomize(model, inputs):
    """Draws the weights, and scales each layer to results of unit size.

    PaddleDetection's own start values give every box the same score.
    """

    def rescale(layer, _, result):
        size = float(result.std()) if result.size > 1 else 0
        if size > 0 and layer in unscaled:
            unscaled.remove(layer)
            for parameter in layer.parameters():
                parameter.set_value(parameter / size)
            return result / size

    kinds = nn.Conv2D, nn.Conv2DTranspose, nn.Linear, paddle.vision.ops.DeformConv2D
    unscaled = {layer for layer in model.sublayers() if isinstance(layer, kinds)}
    for layer in unscaled:
        for parameter in layer.parameters():
            parameter.set_value(paddle.randn(parameter.shape) / 10)
    hooks = [layer.register_forward_post_hook(rescale) for layer in unscaled]
    with paddle.no_grad():
        model({name: paddle.to_tensor(array) for name, array in inputs.items()})
    for hook in hooks:
        hook.remove()


def record(folder, inputs, outputs):
    arrays = {f"in:{name}": array for name, array in inputs.items()}
    np.savez(folder / "io.npz", **arrays, **{f"out:{column}": array for column, array in enumerate(outputs)})
