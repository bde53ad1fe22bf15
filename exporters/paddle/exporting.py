"""From the files of a Paddle model to a finished ONNX model."""

from pathlib import Path

import numpy as np
import onnx

from ortops.errors import OrtopsError
from ortops.exporters.finishing import finish
from ortops.exporters.paddle.convert import Converter
from ortops.exporters.paddle.graph import Graph
from ortops.graph.collector import collector_paused
from ortops.graph.files import PathLike, save_model
from ortops.optimizer.options import InputShapes, Options, Precision, Target
from ortops.paddle_format.loading import bytes_of, load, own_file
from ortops.paddle_format.locating import is_model_file, locate
from ortops.paddle_format.program import Program
from ortops.runtime.opening import check_loading


@collector_paused()
def export(
    source: PathLike,
    output: PathLike | None = None,
    *,
    target: Target = "any",
    precision: Precision = "float32",
    input_shapes: InputShapes | None = None,
    opset: int | None = None,
    strip_nms: bool = False,
    prefer_standard: bool = False,
) -> onnx.ModelProto:
    """Converts a Paddle inference model, given as its folder or its .pdmodel or .json file.

    The model is also saved if `output` is given. The options are those of `ortops.optimize`, and
    `prefer_standard` is the same as `target="standard"`. Raises `OrtopsError`, with every operator that
    cannot be converted.
    """
    if prefer_standard and target not in ("any", "standard"):
        raise OrtopsError(f"the standard target was asked for, and so was the target {target!r}")
    options = Options("standard" if prefer_standard else target, input_shapes, opset, strip_nms, precision)
    if output is not None and (is_model_file(Path(output)) or Path(output).suffix.lower() == ".json"):
        raise OrtopsError(
            f"{output} is named like a file of a Paddle model; choose a name such as model.onnx"
        )
    files = locate(source)
    program, weights = load(files)
    if output is not None and files.weights == files.graph.parent:
        _check_that_it_is_no_weight(Path(output), [own_file(files, name) for name in weights])
    try:
        model = convert(program, weights, options)
    except OrtopsError as error:
        raise OrtopsError(f"cannot export {source}: {error}") from None
    if output is not None:
        save_model(model, output)
    return model


def _check_that_it_is_no_weight(output: Path, weights: list[Path]) -> None:
    if output.exists() and any(map(output.samefile, weights)):
        raise OrtopsError(f"{output} is one of the model's weights; choose a name such as model.onnx")


def convert(program: Program, weights: dict[str, np.ndarray], options: Options) -> onnx.ModelProto:
    g = Graph(program.version)
    model = Converter(program, g).convert(weights, options.input_shapes or {})
    result = finish(model, options, read=lambda tensor: bytes_of(tensor.numpy()))
    check_loading(result)  # Paddle has kernels for types that ONNX Runtime lacks.
    return result
