"""A Paddle inference model, run by Paddle."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ortops.errors import OrtopsError
from ortops.exporters.paddle import loading
from ortops.inputs import Sample
from ortops.validation.onnx_model import OnnxModel
from ortops.validation.references.base import Reference, rename_inputs


class Paddle(Reference):
    def __init__(self, candidate: OnnxModel, source: Path) -> None:
        super().__init__(candidate)
        graph = loading.locate(source)
        loading.load(graph)  # On a damaged file Paddle may crash, where this names the cause.
        self.graph, self.name = graph.absolute(), f"{graph} in Paddle"

    @cached_property
    def predictor(self) -> Any:
        return self._new_predictor()

    def run(self, sample: Sample, index: int) -> list[Any]:
        return _predict(self.predictor, sample)

    def values(self, sample: Sample, index: int, names: set[str]) -> Mapping[str, np.ndarray]:
        """Pairs the n-th result of each type of operator with the n-th group of nodes made for that type.

        `ortops export` names its nodes `<Paddle's operator>_<number>/<ONNX's>`. A type is left out unless
        both sides have equally many.
        """
        groups: dict[str, dict[str, str]] = defaultdict(dict)
        for node in self.candidate.proto.graph.node:
            if named := re.match(r"(\w+?)_+(\d+)/", node.name):
                groups[named[1]][named[2]] = node.output[0]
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
        weights = self.graph.with_suffix(".pdiparams")
        config = inference.Config(str(self.graph), str(weights) if weights.exists() else "")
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
