"""`ortops quantize`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ortops.cli.check_options import EXIT_STATUS, Check, with_check
from ortops.cli.input_options import Inputs, with_preprocessing
from ortops.cli.model_options import Libraries, libraries_needed
from ortops.errors import OrtopsError, printable

if TYPE_CHECKING:
    from ortops.inputs import Preprocessing
    from ortops.quantization import Quantized

_LISTED_INT8_LAYERS = 5


@with_check
@with_preprocessing
def quantize(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A float32 ONNX file.")],
    inputs: Inputs,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="The file to write.")],
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Leave this node in float. May be repeated.")
    ] = None,
    full_range: Annotated[
        bool, typer.Option("--full-range", help="8-bit weights, not 7. Unsafe on x86 without VNNI.")
    ] = False,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Quantize every layer, whatever detections that loses.")
    ] = False,
    libraries: Libraries = None,
    *,
    preprocessing: "Preprocessing",
    check: Check,
) -> None:
    """Quantize the convolutions to int8, and leave in float those that would change the detections.

    Of 8 or more inputs, half calibrate, and the other half measure the result as `validate --precision int8`
    does. If no choice of layers passes, nothing is written and the exit status is 1.
    """
    from ortops.cli.output_check import check_output
    from ortops.graph.files import load_model, saving
    from ortops.graph.weights import weight_files
    from ortops.inputs import read_inputs
    from ortops.quantization import TooLossy, quantize_with_report
    from ortops.runtime.timing import Timed, run_times
    from ortops.validation import Tolerances

    proto = load_model(model, weights=False)
    check_output(output, model, weight_files(proto), inputs)
    comparing = dict(check.arguments)
    if check.precision or check.tolerances:
        comparing["precision"] = check.precision or "int8"
        comparing["tolerances"] = Tolerances.of(comparing["precision"], **check.tolerances)
    if no_check and (comparing or check.page or check.as_json):
        raise OrtopsError("the options for comparing have no effect with --no-check")
    try:
        result = quantize_with_report(
            model,
            inputs,
            preprocessing=preprocessing,
            exclude=exclude or (),
            full_range=full_range,
            libraries=libraries or (),
            check=not no_check,
            **comparing,
        )
    except TooLossy as error:
        check.show(error.report)
        typer.echo(f"nothing was written: {error.reason}", err=True)
        raise typer.Exit(EXIT_STATUS["fail"]) from None
    facts, needs = dict(_facts(result)), libraries_needed(result.model)
    with saving(result.model, output) as draft:
        facts["size"] = f"{_megabytes(model):.2f} MB before, {_megabytes(draft):.2f} MB after"
        if result.report is not None:
            timed = [Timed(path, libraries=libraries or ()) for path in (model, draft)]
            before, after = run_times(timed, next(read_inputs(proto, inputs, preprocessing)), seconds=0.3)
            facts["time"] = f"{before * 1e3:.2f} ms before, {after * 1e3:.2f} ms after"
            facts["time"] += ": int8 is slower on this machine" if after > before else ""
            result.report.candidate = result.report.candidate.replace("int8", str(output), 1)
            check.show(result.report)
    lines = ["Quantized:", *(f"  {title:<16} {text}" for title, text in facts.items()), *_ranking(result)]
    check.tell(printable("\n".join(lines)) + f"\nwrote {output}\n{needs}")


def _facts(result: "Quantized") -> Iterator[tuple[str, str]]:
    from ortops.validation import Kind

    total, report = len(result.layers), result.report
    yield "convolutions", f"{total - len(result.in_float)} of {total} in int8"
    if report is None:
        yield "measured on", "nothing, so detections may be lost"
        return
    calibrated = "not calibrated on" if result.is_held_out else "calibrated on too, so others may fare worse"
    yield "measured on", f"{report.inputs} input{'s' * (report.inputs != 1)}, {calibrated}"
    if report.readings:
        kept, lost = report.counts[Kind.MATCHED], report.counts[Kind.LOST]
        added = report.counts[Kind.EXTRA] + report.counts[Kind.DUPLICATED]
        changed = report.differing - lost - added
        yield "detections", f"{kept} kept, {lost} lost, {added} added, {changed} changed"


def _ranking(result: "Quantized") -> Iterator[str]:
    if result.damage:
        yield "The error in the model's heads with one layer in int8, the worst first:"
    for name in list(result.damage)[: len(result.in_float) + _LISTED_INT8_LAYERS]:
        yield f"  {result.damage[name]:7.2%}  {'float' if name in result.in_float else 'int8 '}  {name}"


def _megabytes(path: Path) -> float:
    from ortops.graph.files import load_model
    from ortops.graph.weights import weight_files

    files = [path, *(path.parent / name for name in weight_files(load_model(path, weights=False)))]
    return sum(file.stat().st_size for file in files) / 1e6
