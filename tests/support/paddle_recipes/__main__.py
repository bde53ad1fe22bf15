import copy
import multiprocessing
import sys
from pathlib import Path

import paddle
from paddle import inference
from ppdet.core.workspace import create, merge_config
from ppdet.engine.export_utils import _prune_input_spec

from support.paddle_recipes import FAMILIES
from support.paddle_recipes.steps import inputs_of, randomize, record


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


def run(graph, inputs):
    config = inference.Config(str(graph), str(graph.with_suffix(".pdiparams")))
    config.disable_mkldnn()
    config.switch_ir_optim(False)
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    inputs = {name: inputs[name] for name in predictor.get_input_names()}
    for name, array in inputs.items():
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    outputs = [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]
    return inputs, outputs


def write(recipe, folder):
    paddle.seed(0)
    paddle.set_flags({"FLAGS_set_to_1d": True})  # PaddleDetection 2.6 expects x[0] of a vector to be a vector
    merge_config({"num_classes": 5, **copy.deepcopy(recipe)})
    model, inputs = create(recipe["architecture"]), inputs_of(recipe)
    model.eval()
    randomize(model, inputs)
    save(model, recipe, folder / "model")
    record(folder, *run(folder / "model.pdmodel", inputs))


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
