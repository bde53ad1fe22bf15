"""Checking that a model gives the same detections as a reference, and finding where it does not."""

import copy
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from typing import get_args

import onnx
from rich.console import Console
from rich.progress import track

from ortops.errors import OrtopsError
from ortops.graph.files import PathLike
from ortops.inputs import InputReader, Preprocessing, Run, Sources
from ortops.inputs.metadata import Metadata, read_metadata
from ortops.optimizer.options import Precision
from ortops.validation.cluster import compare_on_ray
from ortops.validation.coco import Annotations
from ortops.validation.comparison import Comparison
from ortops.validation.cuts import find_selection
from ortops.validation.kinds import Kind
from ortops.validation.onnx_model import OnnxModel
from ortops.validation.reading.layout import Layout
from ortops.validation.reading.readings import LayoutChoice, OutputReader
from ortops.validation.references import ReferenceLike, open_reference
from ortops.validation.report import Report
from ortops.validation.reruns import Reruns
from ortops.validation.results import InputResult
from ortops.validation.settings import Cuts, Tolerances
from ortops.validation.tracing import Trace, Values, trace

__all__ = ["Cuts", "Kind", "Layout", "Preprocessing", "Report", "Tolerances", "validate"]


def validate(
    candidate: PathLike | onnx.ModelProto,
    reference: ReferenceLike,
    inputs: Sources,
    *,
    preprocessing: Preprocessing | None = None,
    precision: str | None = None,
    tolerances: Tolerances | None = None,
    layout: LayoutChoice = "auto",
    ignore: Collection[str] = (),
    cuts: Cuts | None = None,
    annotations: PathLike | None = None,
    provider: str | None = None,
    libraries: Sequence[PathLike] = (),
    ray_workers: int = 0,
    progress: bool = False,
    traces: bool = True,
) -> Report:
    """Runs both models on each input and compares what they detect.

    Args:
        candidate: The ONNX model to check.
        reference: Another ONNX model, a Paddle inference model, saved outputs, "numpy", a provider such as
            "cpu", a torch module, or a function that takes the inputs as arrays.
        inputs: Images, `.npz` or `.npy` files, folders of them, or dictionaries of arrays.
        preprocessing: How images become tensors.
        precision: The candidate's, which picks the tolerances: float32, tf32, float16, bfloat16 or int8.
            It runs as in an `InferenceSession` of that precision, where there is one.
        tolerances: What counts as equal. With `precision`, the fields that you set change its tolerances.
        layout: Which outputs hold the detections. "tensors" compares every output element by element.
        ignore: Outputs to leave out.
        cuts: Thresholds, besides those in the candidate's graph, at which a box is borderline.
        annotations: A COCO file, to measure the mAP of both models.
        provider: Where the candidate runs. By default where `ortops.InferenceSession` puts it.
        libraries: Other people's custom operators, for both models.
        ray_workers: Spreads the inputs over up to this many workers of the running Ray cluster.
        progress: Shows a progress bar if standard error is a terminal.
        traces: False saves the time of finding the node at which a model that fails starts to differ.
    """
    if not (isinstance(layout, Layout) or layout in ("auto", "tensors")):
        raise OrtopsError(f'layout must be a Layout, "auto" or "tensors", got {layout!r}')
    tolerances, cuts = tolerances or Tolerances(), cuts or Cuts()
    if precision:
        tolerances = Tolerances.of(precision, **tolerances.chosen)
    asked = precision or (tolerances.precision if tolerances.precision != "float32" else None)
    runs_in = next((each for each in get_args(Precision) if each == asked), None)
    model = OnnxModel(candidate, provider, libraries, precision=runs_in)
    other = open_reference(reference, model)
    # Converters often drop the metadata of the model that they started from.
    metadata = own if (own := read_metadata(model.proto)) != Metadata() else other.metadata
    reader = InputReader(model.proto, preprocessing, metadata)
    sources, ignored = reader.runs(inputs), _checked(ignore, model)
    truth = Annotations(annotations, metadata.class_names) if annotations else None
    outputs = OutputReader(layout, metadata, find_selection(model.proto))
    reruns = Reruns(model, tolerances)
    names = own.class_names, other.metadata.class_names
    comparison = Comparison(
        model, other, reader, outputs, tolerances, cuts, ignored, reruns, bool(truth), names
    )
    report = Report(model.description, other.name, tolerances, cuts, ignored, metadata.class_names, reader)

    console = Console(file=sys.__stderr__)  # The command's own stream lets no escape code through.
    for result, source in track(
        _compare(comparison, sources, ray_workers),
        "Comparing",
        total=len(sources) if isinstance(sources, Sized) else None,
        console=console,
        transient=True,
        disable=not (progress and console.is_terminal),
    ):
        if truth:
            truth.add(result)
        report.add(result, source)
    if truth and report.inputs:
        report.accuracy = truth.accuracy()
    if traces and report.verdict == "fail":
        report.trace = _trace_worst(comparison, report)
    return report


def _checked(ignore: Collection[str], model: OnnxModel) -> list[str]:
    names = [ignore] if isinstance(ignore, str) else list(ignore)
    if unknown := [name for name in names if name not in model.output_names]:
        raise OrtopsError(f"there is no output {unknown[0]!r} to ignore, only {model.output_names}")
    return names


def _compare(
    comparison: Comparison, sources: Iterable[Run], ray_workers: int
) -> Iterator[tuple[InputResult, Run]]:
    if ray_workers:
        listed = [copy.deepcopy(source) for source in sources]
        return ((result, listed[result.index]) for result in compare_on_ray(comparison, listed, ray_workers))
    return ((comparison(index, source), source) for index, source in enumerate(sources))


def _trace_worst(comparison: Comparison, report: Report) -> Trace | None:
    worst = report.worst[0]
    sample = comparison.input_reader.read(report.sources[worst.index])
    # One node rounds far less than a whole model does.
    tolerance = comparison.tolerances.tensor / 10
    reference = comparison.reference

    def shown(names: set[str]) -> Values:
        return {**reference.outputs(sample, worst.index), **reference.values(sample, worst.index, names)}

    try:
        return trace(comparison.candidate, sample.feeds, shown, worst.name, tolerance)
    except Exception as error:  # The verdict stands without a trace.
        return Trace(worst.name, tolerance, [], difference=str(error))
