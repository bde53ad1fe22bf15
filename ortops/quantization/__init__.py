"""Static int8 quantization of a model's convolutions, which keeps the model's detections."""

import copy
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import onnx

from ortops.errors import OrtopsError
from ortops.graph.collector import collector_paused
from ortops.graph.files import PathLike, load_model
from ortops.inputs import Feeds, Preprocessing, Sources, find_sources, read_inputs
from ortops.quantization.drafts import Drafts
from ortops.quantization.judging import Judge, TooLossy
from ortops.quantization.preparation import folded, prepare
from ortops.quantization.search import fewest_that_pass, rank_layers
from ortops.runtime.opening import open_session
from ortops.runtime.session import CPU
from ortops.validation import Report

__all__ = ["Quantized", "TooLossy", "quantize", "quantize_with_report"]

_FEWEST_TO_SPLIT = 8
_RANKING_INPUTS = 2


@dataclass(frozen=True)
class Quantized:
    model: onnx.ModelProto = field(repr=False)
    layers: Sequence[str]
    """The convolutions that could be int8."""
    report: Report | None = None
    """The comparison with the float model."""
    is_held_out: bool = False
    """Whether the report is of inputs that were not calibrated on."""
    damage: dict[str, float] = field(default_factory=dict)
    """The error that each layer alone causes, the worst first. Empty if all could be int8."""
    in_float: Sequence[str] = ()


def quantize(model: onnx.ModelProto | PathLike, inputs: Sources, **options: Any) -> onnx.ModelProto:
    """A copy of `model` with int8 convolutions that detects the same. See `quantize_with_report`."""
    return quantize_with_report(model, inputs, **options).model


def quantize_with_report(
    model: onnx.ModelProto | PathLike,
    inputs: Sources,
    *,
    preprocessing: Preprocessing | None = None,
    exclude: Collection[str] = (),
    full_range: bool = False,
    libraries: Sequence[PathLike] = (),
    check: bool = True,
    **comparing: Any,
) -> Quantized:
    """Makes convolutions int8, and leaves the most harmful in float until the model passes validation.

    Args:
        model: A float32 model.
        inputs: Images, `.npz` files, folders of either, or dictionaries of arrays. Of 8 or more, every
            second one is kept out of the calibration, to measure the result.
        preprocessing: How images become tensors.
        exclude: Nodes to leave in float, by their name or their first output's.
        full_range: Use all 8 bits for weights. With 7, sums cannot saturate on x86 processors without VNNI.
        libraries: Other people's custom operators.
        check: False calibrates on all inputs, quantizes every layer and measures nothing.
        comparing: Options of `ortops.validate`, such as `tolerances`, `layout` and `annotations`.

    Raises:
        TooLossy: If no choice of layers passes.
    """
    if comparing and not check:
        raise OrtopsError(f"the option {next(iter(comparing))} has no effect without the check")
    sources = find_sources(inputs)
    if not isinstance(sources, list):  # A stream may fill the same arrays again for its next input.
        sources = list(map(copy.deepcopy, sources))
    is_split = check and len(sources) >= _FEWEST_TO_SPLIT
    calibration, held_out = (sources[::2], sources[1::2]) if is_split else (sources, [])
    with tempfile.TemporaryDirectory(prefix="ortops-") as name:
        with collector_paused():
            working = copy.deepcopy(model) if isinstance(model, onnx.ModelProto) else load_model(model)
            excluded = prepare(working, exclude, path := Path(name, "float.onnx"))
            del working  # From here on, the weights are in files.
            working = folded(path, libraries)
            read_inputs(working, sources, preprocessing)  # Refuses options that suit none of the inputs.
            samples = read_inputs(working, iter(calibration), preprocessing)
            drafts = Drafts(working, Path(name), samples, excluded, full_range, libraries)
        if not check:
            path = drafts.write(())
            open_session(path, "the quantized model", provider=CPU, libraries=libraries, optimize=False)
            return Quantized(load_model(path), drafts.layers)
        options = {"precision": "int8", "preprocessing": preprocessing, "libraries": libraries} | comparing
        few = list(islice(read_inputs(working, iter(calibration), preprocessing), _RANKING_INPUTS))
        return _search(drafts, Judge(model, calibration, held_out, options), few, libraries)


def _search(drafts: Drafts, judge: Judge, samples: list[Feeds], libraries: Sequence[PathLike]) -> Quantized:
    damage: dict[str, float] = {}
    in_float: list[str] = []
    if not (report := judge(path := drafts.write(()))):
        damage = rank_layers(drafts, samples, libraries)
        worst = list(damage)
        reports = {0: report}

        def passes(count: int) -> bool:
            reports[count] = judge(drafts.write(worst[:count]))
            return reports[count].passed

        if (count := fewest_that_pass(passes, len(worst) - 1)) is None:
            raise TooLossy(reports[len(worst) - 1])
        in_float, report = worst[:count], reports[count]
        path = drafts.write(in_float)
    report = judge.with_accuracy(path, report)
    return Quantized(load_model(path), drafts.layers, report, judge.is_held_out, damage, in_float)
