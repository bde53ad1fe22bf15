import copy
import multiprocessing
import sys
from pathlib import Path

import numpy as np
import paddle
from paddle import inference, nn
from ppdet.core.workspace import create, merge_config
from ppdet.engine.export_utils import _prune_input_spec

from support.paddle_recipes import FAMILIES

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


def save(model, recipe, path):
    """As PaddleDetection's `Trainer.export`, which Paddle 2.6 no longer runs for want of `full_graph`."""
    for layer in model.sublayers():
        if hasattr(layer, "convert_to_deploy"):
            layer.convert_to_deploy()
    shapes = {"image": [3, *recipe.get("image_shape", [-1, -1])], "im_shape": [2], "scale_factor": [2]}
    specs = {name: paddle.static.InputSpec([-1, *shape], name=name) for name, shape in shapes.items()}
    static = paddle.jit.to_static(model, [specs], full_graph=True)
    used = _prune_input_spec([specs], static.forward.main_program, static.forward.outputs)
    paddle.jit.save(static, str(path), used)


def run(path, inputs):
    config = inference.Config(f"{path}.pdmodel", f"{path}.pdiparams")
    config.switch_ir_optim(False)
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    inputs = {name: inputs[name] for name in predictor.get_input_names()}
    for name, array in inputs.items():
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    outputs = [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]
    arrays = {f"in:{name}": array for name, array in inputs.items()}
    return arrays | {f"out:{column}": array for column, array in enumerate(outputs)}


def write(recipe, folder):
    paddle.seed(0)
    paddle.set_flags({"FLAGS_set_to_1d": True})  # PaddleDetection 2.6 expects x[0] of a vector to be a vector
    merge_config({"num_classes": 5, **copy.deepcopy(recipe)})
    model, inputs = create(recipe["architecture"]), inputs_of(recipe)
    model.eval()
    randomize(model, inputs)
    save(model, recipe, folder / "model")
    np.savez(folder / "io.npz", **run(folder / "model", inputs))


def main(root, *names):
    failed = []
    for name in names or FAMILIES:
        # A process for each family, since PaddleDetection keeps its configuration in a global.
        process = multiprocessing.get_context("fork").Process(
            target=write, args=(FAMILIES[name], Path(root, name))
        )
        process.start()
        process.join()
        failed += [name] * bool(process.exitcode)
    sys.exit(f"could not save {', '.join(failed)}" if failed else 0)


main(*sys.argv[1:])
