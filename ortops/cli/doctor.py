"""`ortops doctor`."""

import platform

import typer


def doctor() -> None:
    """Show the versions, the library's path, the instruction set in use and whether CUDA is usable."""
    from importlib.metadata import version

    import onnx
    import onnxruntime

    from ortops.runtime import cuda, library
    from ortops.runtime.flavours import installed_flavours

    flavours = installed_flavours()
    facts = {
        "ortops": version("ortops"),
        "python": platform.python_version(),
        "onnxruntime": f"{onnxruntime.__version__} ({', '.join(flavours) or 'not from a package'})",
        "onnx": onnx.__version__,
        "library": library.get_library_path(),
        "instruction set": library.instruction_set(),
        "cuda kernels": cuda.build() or "not built",
        "cuda": f"not usable: {problem}" if (problem := cuda.problem()) else "usable",
    }
    if len(flavours) > 1:
        command = f"pip uninstall {' '.join(flavours)}"
        facts["clash"] = f"these packages overwrite one another: run `{command}`, and install one again"
    for name, value in facts.items():
        typer.echo(f"{name:<16} {value}")
