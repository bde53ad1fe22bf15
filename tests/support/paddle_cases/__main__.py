import multiprocessing
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import paddle

from support.paddle_cases import drawing, functions, operators, whole_models, written  # noqa: F401
from support.paddle_cases.drawing import FAMILIES, VERSION, Draw, without_callstacks

static = paddle.static if VERSION >= (2, 0) else drawing.fluid


def flattened(results):
    if not isinstance(results, (list, tuple)):
        return [results]
    return [tensor for result in results for tensor in flattened(result)]


def save(draw, outputs, executor):
    executor.run(static.default_startup_program())
    if VERSION >= (2, 0):
        static.save_inference_model(str(draw.folder / "model"), draw.variables, outputs, executor)
    else:
        weights = draw.choice([None, "__params__"])
        static.io.save_inference_model(
            str(draw.folder), list(draw.feeds), outputs, executor, None, None, weights
        )


def load(folder, executor):
    if VERSION >= (2, 0):
        return static.load_inference_model(str(folder / "model"), executor)
    weights = "__params__" if (folder / "__params__").exists() else None
    return static.io.load_inference_model(str(folder), executor, None, weights)


def run(draw, executor):
    """What this Paddle makes of the saved files."""
    program, names, outputs = load(draw.folder, executor)
    arrays = {f"in:{name}": draw.feeds[name] for name in names}
    feeds = {name: draw.feeds[name] for name in names}
    results = executor.run(program, feeds, outputs, return_numpy=False)
    for column, result in enumerate(results):
        arrays[f"out:{column}"] = np.array(result)
        if VERSION < (3, 0) and result.lod():
            arrays[f"lod:{column}"] = np.diff(result.lod()[0]).astype(np.int32)
    np.savez(str(draw.folder / "io.npz"), **arrays)


def write(name, seed, folder):
    warnings.simplefilter("ignore")
    draw = Draw(f"{name} {seed}").start(folder)
    if VERSION >= (2, 0):
        paddle.seed(seed)
        paddle.enable_static()
    else:
        static.default_startup_program().random_seed = seed + 1
    try:
        outputs = FAMILIES[name](draw)
        executor = static.Executor(static.CPUPlace() if VERSION < (2, 0) else paddle.CPUPlace())
        if outputs is not None:
            save(draw, flattened(outputs), executor)
        run(draw, executor)
        for graph in (*folder.glob("*.pdmodel"), *folder.glob("__model__")):
            graph.write_bytes(without_callstacks(graph))
    except Exception as error:
        (folder / "error.txt").write_text(f"{type(error).__name__}: {error}")


def main(root, seeds, *patterns):
    for name in filter(re.compile("|".join(patterns) or ".*").fullmatch, FAMILIES):
        for seed in range(int(seeds)):
            folder = Path(root, f"{name}-{seed}")
            folder.mkdir(parents=True)
            # A process for each case, since Paddle crashes on some and keeps state between programs.
            process = multiprocessing.get_context("fork").Process(target=write, args=(name, seed, folder))
            process.start()
            process.join()
            if process.exitcode:
                (folder / "error.txt").write_text(f"Paddle crashed with status {process.exitcode}")


main(*sys.argv[1:])
