"""A Paddle inference model, run by Paddle."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ortops.errors import OrtopsError
from ortops.inputs import Sample
from ortops.paddle_format.loading import load, own_file
from ortops.paddle_format.locating import locate
from ortops.paddle_format.program import labelled
from ortops.validation.onnx_model import OnnxModel
from ortops.validation.references.base import Reference, rename_inputs


class Paddle(Reference):
    def __init__(self, candidate: OnnxModel, source: Path) -> None:
        super().__init__(candidate)
        self.files, self.name = locate(source.absolute()), f"{locate(source).graph} in Paddle"
        # On a damaged file Paddle may crash, where this names the cause.
        self.parameters = sorted(load(self.files)[0].parameters)

    @cached_property
    def predictor(self) -> Any:
        return self._new_predictor()

    def run(self, sample: Sample, index: int) -> list[Any]:
        outputs = _predict(self.predictor, sample)
        # Where Paddle tells the rows of each image only by LoD, the export has one more output.
        ours = [output.name for output in self.candidate.proto.graph.output[len(outputs) :]]
        for name in self.predictor.get_output_names():
            if f"{name}.rois_num" in ours:
                outputs.append(_rows_per_image(self.predictor.get_output_handle(name), sample))
        return outputs

    def values(self, sample: Sample, index: int, names: set[str]) -> Mapping[str, np.ndarray]:
        """Pairs the n-th result of each type of operator with the n-th group of nodes made for that type.

        A type is left out unless both sides have equally many.
        """
        groups: dict[str, dict[int, str]] = defaultdict(dict)
        for node in self.candidate.proto.graph.node:
            if named := labelled(node.name):
                groups[named[0]][named[1]] = node.output[0]
        results = defaultdict(list)

        def record(operator: str, variable: str, tensor: Any) -> None:
            op_type = re.sub(r"^\w+\.|_?:\d+$", "", operator)  # As in `pd_op.relu_:12`.
            # What has fewer axes is a running mean, a shape or a count.
            if op_type in groups and len(tensor.shape) > 1 and min(tensor.shape) > 0:
                results[op_type].append(np.array(tensor.numpy()))

        predictor = self._new_predictor()
        predictor.register_output_hook(record)
        _predict(predictor, sample)
        return {
            name: array
            for op_type, arrays in results.items()
            if len(arrays) == len(groups[op_type])
            for name, array in zip(groups[op_type].values(), arrays, strict=True)
        }

    def _new_predictor(self) -> Any:
        try:
            from paddle import inference
        except ImportError as error:
            raise OrtopsError(
                "a Paddle reference needs Paddle: install ortops with its `paddle` extra"
            ) from error
        graph, weights = self.files.graph, self.files.weights
        if weights == graph.parent and self.parameters:  # Paddle 3 no longer reads a file for each weight
            joined = b"".join(own_file(self.files, name).read_bytes() for name in self.parameters)
            config = inference.Config()
            config.set_model_buffer(graph.read_bytes(), graph.stat().st_size, joined, len(joined))
        else:
            config = inference.Config(str(graph), str(weights) if self.parameters else "")
        # Paddle's optimised paths crash on many detectors.
        config.switch_ir_optim(False)
        config.disable_mkldnn()
        config.disable_gpu()
        config.disable_glog_info()
        return inference.create_predictor(config)


def _predict(predictor: Any, sample: Sample) -> list[np.ndarray]:
    for name, array in rename_inputs(sample.feeds, predictor.get_input_names()).items():
        tensor = predictor.get_input_handle(name)
        tensor.copy_from_cpu(np.ascontiguousarray(array))
        if (counts := sample.feeds.get(f"{name}.rois_num")) is not None:
            tensor.set_lod([[0, *np.cumsum(counts).tolist()]])
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def _rows_per_image(tensor: Any, sample: Sample) -> np.ndarray:
    """Without any detection, Paddle gives one placeholder and forgets the number of images."""
    if tensor.shape()[1:] == [1]:
        return np.zeros(len(next(iter(sample.feeds.values()))), np.int32)
    return np.diff(tensor.lod()[0]).astype(np.int32)
