"""`ortops doctor`."""

import platform

import typer


def doctor() -> None:
    """Show the versions, the library's path, the instruction set in use and whether CUDA is usable."""
    from importlib.metadata import version

    import onnx
    import onnxruntime

    from ortops.runtime import cuda, library

    facts = {
        "ortops": version("ortops"),
        "python": platform.python_version(),
        "onnxruntime": onnxruntime.__version__,
        "onnx": onnx.__version__,
        "library": library.get_library_path(),
        "instruction set": library.instruction_set(),
        "cuda kernels": cuda.build() or "not built",
        "cuda": f"not usable: {problem}" if (problem := cuda.problem()) else "usable",
    }
    for name, value in facts.items():
        typer.echo(f"{name:<16} {value}")
