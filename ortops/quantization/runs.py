"""The steps of quantization that run a model, and so need our library."""

import copy
import itertools
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from onnxruntime import GraphOptimizationLevel
from onnxruntime.quantization.calibrate import MinMaxCalibrater, TensorsData

from ortops.errors import OrtopsError
from ortops.files import save_model
from ortops.inputs import Feeds
from ortops.session import InferenceSession


def open_session(
    model: Path | onnx.ModelProto, title: str, level: GraphOptimizationLevel, save_to: Path | None = None
) -> InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.log_severity_level = 4
    if save_to:
        options.optimized_model_filepath = str(save_to)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    try:
        return InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
        raise OrtopsError(f"ONNX Runtime cannot load {title}: {error}") from error


def calibrate(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], samples: Iterator[Feeds], folder: Path
) -> TensorsData:
    """The range of each tensor at `nodes`, from ONNX Runtime's calibrator given a session of ours."""
    first = next(samples, None)
    if first is None:
        raise OrtopsError("quantization needs at least one input to calibrate on")
    plain, probed = folder / "plain.onnx", folder / "probed.onnx"
    save_model(copy.deepcopy(model), plain, external_weights=True)
    op_types = [node.op_type for node in nodes]
    calibrator = MinMaxCalibrater(plain, op_types, str(probed), use_external_data_format=True)
    calibrator.augment_graph()
    calibrator.infer_session = open_session(probed, "the model", GraphOptimizationLevel.ORT_DISABLE_ALL)
    for index, feeds in enumerate(itertools.chain([first], samples)):
        try:
            calibrator.collect_data(SimpleNamespace(get_next=iter([feeds, None]).__next__))
        except Exception as error:
            raise OrtopsError(f"the model failed on calibration input {index + 1}: {error}") from error
    ranges = calibrator.compute_data()
    for node in nodes:
        for name in (*node.input, *node.output):
            if name in ranges and not np.isfinite(ranges[name].range_value).all():
                raise OrtopsError(
                    f"node '{node.name}': '{name}' is empty for all inputs, or not finite for some; "
                    "calibrate on other inputs or exclude the node"
                )
    return ranges
