"""From the files of a Paddle model to a finished ONNX model."""

from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from ortops import ops
from ortops.errors import OrtopsError, blaming
from ortops.exporters.finishing import LARGEST_SMALL_CONSTANT, PENDING, finish
from ortops.exporters.paddle.builder import OPSET, names_read
from ortops.exporters.paddle.convert import Converter
from ortops.exporters.paddle.graph import Graph
from ortops.exporters.paddle.values import onnx_type
from ortops.graph.collector import collector_paused
from ortops.graph.files import PathLike, save_model
from ortops.graph.protos import all_nodes
from ortops.paddle_format.loading import bytes_of, load, own_file
from ortops.paddle_format.locating import is_model_file, locate
from ortops.paddle_format.program import Program
from ortops.runtime.session import InferenceSession


@collector_paused()
def export(
    source: PathLike, output: PathLike | None = None, *, prefer_standard: bool = False
) -> onnx.ModelProto:
    """Converts a Paddle inference model, given as its folder or its .pdmodel or .json file.

    The model is also saved if `output` is given. With `prefer_standard`, an operator of ortops is used only
    where no standard one is exact. Raises `OrtopsError`, with every operator that cannot be converted.
    """
    if output is not None and (is_model_file(Path(output)) or Path(output).suffix.lower() == ".json"):
        raise OrtopsError(
            f"{output} is named like a file of a Paddle model; choose a name such as model.onnx"
        )
    files = locate(source)
    program, weights = load(files)
    if output is not None and files.weights == files.graph.parent:
        _check_that_it_is_no_weight(Path(output), [own_file(files, name) for name in weights])
    try:
        model = convert(program, weights, prefer_standard)
    except OrtopsError as error:
        raise OrtopsError(f"cannot export {source}: {error}") from None
    if output is not None:
        save_model(model, output)
    return model


def _check_that_it_is_no_weight(output: Path, weights: list[Path]) -> None:
    if output.exists() and any(map(output.samefile, weights)):
        raise OrtopsError(f"{output} is one of the model's weights; choose a name such as model.onnx")


def convert(program: Program, weights: dict[str, np.ndarray], prefer_standard: bool) -> onnx.ModelProto:
    g = Graph(prefer_standard, program.version)
    model = _model_of(Converter(program, g).convert(weights))
    used = {name for node in model.graph.node for name in names_read(node)}
    model.graph.initializer.extend(_initializer(*item) for item in g.constants.items() if item[0] in used)
    _check_that_it_loads(model)
    return finish(model, lambda name: bytes_of(g.constants[name]), optimizing=not prefer_standard)


def _initializer(name: str, array: np.ndarray) -> onnx.TensorProto:
    if array.size <= LARGEST_SMALL_CONSTANT:
        return numpy_helper.from_array(array, name)
    tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=onnx_type(array.dtype))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=PENDING)
    return tensor


def _model_of(graph: onnx.GraphProto) -> onnx.ModelProto:
    model = helper.make_model_gen_version(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="ortops",
        producer_version=version("ortops"),
    )
    if any(node.domain == ops.DOMAIN for node in all_nodes(model)):
        model.opset_import.append(helper.make_opsetid(ops.DOMAIN, ops.VERSION))
    return model


def _check_that_it_loads(model: onnx.ModelProto) -> None:
    """Paddle has kernels for types that ONNX Runtime lacks. The absent weights serve as inputs."""
    trial = onnx.ModelProto()
    trial.CopyFrom(model)
    del trial.graph.initializer[:]
    for tensor in model.graph.initializer:
        if uses_external_data(tensor):
            trial.graph.input.append(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
        else:
            trial.graph.initializer.append(tensor)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    with blaming(f"ONNX Runtime {onnxruntime.__version__} cannot run the result"):
        InferenceSession(trial, options, ["CPUExecutionProvider"], enable_fallback=False)
