"""Checking that a model gives the same detections as a reference, and finding where it does not."""

import copy
import sys
from collections.abc import Iterable, Iterator, Sized

import onnx
from rich.console import Console
from rich.progress import track

from ortops.errors import OrtopsError
from ortops.graph.files import PathLike
from ortops.inputs import InputReader, Preprocessing, Source, Sources, find_sources
from ortops.validation.cluster import compare_on_ray
from ortops.validation.coco import Annotations
from ortops.validation.comparison import Comparison, InputResult, LayoutChoice
from ortops.validation.layouts import Layout
from ortops.validation.matching import Kind
from ortops.validation.onnx_model import OnnxModel
from ortops.validation.references import ReferenceLike, open_reference
from ortops.validation.report import Report
from ortops.validation.settings import Cuts, Tolerances, find_cuts
from ortops.validation.ties import TieBreaker
from ortops.validation.tracing import Trace, Values, trace

__all__ = ["Cuts", "Kind", "Layout", "Preprocessing", "Report", "Tolerances", "validate"]


def validate(
    candidate: PathLike | onnx.ModelProto,
    reference: ReferenceLike,
    inputs: Sources,
    *,
    preprocessing: Preprocessing | None = None,
    tolerances: Tolerances | None = None,
    layout: LayoutChoice = "auto",
    cuts: Cuts | None = None,
    annotations: PathLike | None = None,
    provider: str | None = None,
    ray_workers: int = 0,
    progress: bool = False,
) -> Report:
    """Runs both models on each input and compares what they detect.

    Args:
        candidate: The ONNX model to check.
        reference: Another ONNX model, a Paddle inference model, saved outputs, "numpy", a provider such as
            "cpu", a torch module, or a function that takes the inputs as arrays.
        inputs: Images, `.npz` files, folders of either, or dictionaries of arrays.
        preprocessing: How images become tensors.
        tolerances: What counts as equal.
        layout: Which outputs hold the detections. "tensors" compares every output element by element.
        cuts: Thresholds, besides those found in the graphs, at which a box is borderline.
        annotations: A COCO file, to measure the mAP of both models.
        provider: Where the candidate runs. By default where `ortops.InferenceSession` puts it.
        ray_workers: Spreads the inputs over up to this many workers of the running Ray cluster.
        progress: Shows a progress bar if standard error is a terminal.
    """
    if not (isinstance(layout, Layout) or layout in ("auto", "tensors")):
        raise OrtopsError(f'layout must be a Layout, "auto" or "tensors", got {layout!r}')
    sources = find_sources(inputs)
    truth = Annotations(annotations) if annotations else None
    model, tolerances = OnnxModel(candidate, provider), tolerances or Tolerances()
    reader, other = InputReader(model.proto, preprocessing), open_reference(reference, model)
    cuts = find_cuts(model.proto) | other.cuts | (cuts or Cuts())
    if tolerances.min_score:
        cuts |= Cuts(scores=[tolerances.min_score])
    comparison = Comparison(model, other, reader, layout, tolerances, cuts, TieBreaker(model, tolerances))
    report = Report(model.description, other.name, tolerances, cuts, reader)

    console = Console(file=sys.__stderr__)  # The command's own stream lets no escape code through.
    for result, source in track(
        _compare(comparison, sources, ray_workers),
        "Comparing",
        total=len(sources) if isinstance(sources, Sized) else None,
        console=console,
        transient=True,
        disable=not (progress and console.is_terminal),
    ):
        report.add(result, source)
        if truth:
            truth.add(result)
    if truth and report.inputs:
        report.accuracy = truth.accuracy()
    if report.failed_inputs:
        report.trace = _trace_worst(comparison, report)
    return report


def _compare(
    comparison: Comparison, sources: Iterable[Source], ray_workers: int
) -> Iterator[tuple[InputResult, Source]]:
    if ray_workers:
        listed = [copy.deepcopy(source) for source in sources]
        return ((result, listed[result.index]) for result in compare_on_ray(comparison, listed, ray_workers))
    return ((comparison(index, source), source) for index, source in enumerate(sources))


def _trace_worst(comparison: Comparison, report: Report) -> Trace | None:
    worst = report.worst[0]
    sample = comparison.reader.read(report.sources[worst.index])
    # One node rounds far less than a whole model does.
    tolerance = comparison.tolerances.tensor / 10
    reference = comparison.reference

    def shown(names: set[str]) -> Values:
        return {**reference.outputs(sample, worst.index), **reference.values(sample, worst.index, names)}

    try:
        return trace(comparison.candidate, sample.feeds, shown, worst.name, tolerance)
    except Exception as error:  # The verdict stands without a trace.
        return Trace(worst.name, tolerance, [], difference=str(error))
