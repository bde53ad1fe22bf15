"""The `ortops` command. Each module here holds one subcommand and imports its work when called."""

import sys
import traceback

import typer

from ortops.cli.bench import bench
from ortops.cli.demo import demo
from ortops.cli.doctor import doctor
from ortops.cli.export import export
from ortops.cli.input_options import spread_inputs
from ortops.cli.optimize import optimize
from ortops.cli.quantize import quantize
from ortops.cli.shapes import shapes
from ortops.cli.terminal import text_only_streams
from ortops.cli.validate import validate
from ortops.errors import OrtopsError
from ortops.runtime.flavours import needing_a_runtime

app = typer.Typer(
    help="Export, speed up and validate detection models for ONNX Runtime.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo)
app.command()(export)
app.command()(shapes)
app.command()(optimize)
app.command()(quantize)
app.command()(validate)
app.command()(bench)
app.command()(doctor)


@text_only_streams()
def main() -> None:
    try:
        with needing_a_runtime():
            app(spread_inputs(sys.argv[1:]))
    except (OrtopsError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2)
    except Exception:  # Python's own status for this, 1, would say that two models differ.
        traceback.print_exc()
        sys.exit(2)
