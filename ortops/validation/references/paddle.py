"""A Paddle inference model, run by Paddle."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ortops.errors import OrtopsError
from ortops.inputs import Sample
from ortops.validation.onnx_model import OnnxModel
from ortops.validation.references.base import Reference, rename_inputs


class Paddle(Reference):
    def __init__(self, candidate: OnnxModel, graph: Path) -> None:
        super().__init__(candidate)
        self.graph = graph.absolute()
        self.name = f"{graph} in Paddle"

    @cached_property
    def predictor(self) -> Any:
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
        config.disable_onednn()
        config.disable_gpu()
        config.disable_glog_info()
        return inference.create_predictor(config)

    def run(self, sample: Sample, index: int) -> list[Any]:
        predictor = self.predictor
        for name, array in rename_inputs(sample.feeds, predictor.get_input_names()).items():
            tensor = predictor.get_input_handle(name)
            tensor.copy_from_cpu(np.ascontiguousarray(array))
            if (counts := sample.feeds.get(f"{name}.rois_num")) is not None:
                tensor.set_lod([[0, *np.cumsum(counts).tolist()]])
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]
