"""Operators of other domains that ONNX's NumPy evaluator lacks, or runs too slowly for a real model."""

import io
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_max_pool
from PIL import Image


class DecodeImage(OpRun):
    op_domain = "com.microsoft.extensions"
    op_schema = None

    def _run(self, encoded: np.ndarray, color_space: str = "bgr") -> tuple[np.ndarray]:
        pixels = np.asarray(Image.open(io.BytesIO(encoded.tobytes())).convert("RGB"))
        return (pixels if color_space == "rgb" else pixels[..., ::-1],)


class MaxPool(op_max_pool.MaxPool):
    """The common case without a Python loop over the pixels."""

    op_domain = ""

    def _run(self, x: np.ndarray, **given: Any) -> Any:  # type: ignore[override]
        plain = (
            given["auto_pad"] == "NOTSET" and not given["ceil_mode"] and set(given["dilations"] or [1]) == {1}
        )
        if not (plain and x.ndim == 4 and x.dtype.kind == "f" and len(self.output) == 1):
            return super()._run(x, **given)
        top, left, bottom, right = given["pads"] or [0] * 4
        down, across = given["strides"] or [1, 1]
        padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=-np.inf)
        windows = sliding_window_view(padded, given["kernel_shape"], axis=(2, 3))[:, :, ::down, ::across]
        return (np.maximum.reduce([windows[..., i, j] for i, j in np.ndindex(*given["kernel_shape"])]),)


NEW_OPS: list[type[OpRun]] = [DecodeImage, MaxPool]
