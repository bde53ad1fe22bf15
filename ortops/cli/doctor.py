"""`ortops doctor`."""

import platform

import typer


def doctor() -> None:
    """Show the versions, the library's path and the instruction set in use."""
    from importlib.metadata import version

    import onnx
    import onnxruntime

    from ortops import library

    facts = {
        "ortops": version("ortops"),
        "python": platform.python_version(),
        "onnxruntime": onnxruntime.__version__,
        "onnx": onnx.__version__,
        "library": library.get_library_path(),
        "instruction set": library.instruction_set(),
    }
    for name, value in facts.items():
        typer.echo(f"{name:<16} {value}")
