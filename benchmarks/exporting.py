"""The CPU time and peak memory of an export, each in a process of its own.

    python -m benchmarks.exporting paddle FOLDER...    saved Paddle models, from Python and by the command
    python -m benchmarks.exporting torch NAME...       functions of torchvision.models.detection
    python -m benchmarks.exporting paddle|torch        ten times the operators, and ten times the weights

Python's figures leave out the imports, a first tiny export and, for PyTorch, the module itself.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.memory import in_fresh_process, peak_growth

# Blocks and channels of a network: two sizes of its graph, and then two of its weights. A block is a
# residual convolution and a softmax over the pixels, which reshapes by dynamic sizes.
_NETWORKS = {
    "paddle": [(50, 8), (500, 8), (16, 288), (16, 911)],
    "torch": [(8, 8), (80, 8), (4, 576), (4, 1822)],
}


def _measure(export: Callable[..., Any], *arguments: Any) -> str:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        start = time.process_time()
        model, growth = peak_growth(lambda: export(*arguments, file))
        seconds, memory = time.process_time() - start, growth >> 20
        return f"{len(model.graph.node)} | {file.stat().st_size / 2**20:.0f} | {seconds:.2f} | {memory}"


def _save_paddle_network(blocks: int, channels: int, folder: str) -> None:
    import paddle
    from paddle import nn

    paddle.enable_static()
    nn.initializer.set_global_initializer(nn.initializer.Constant(0.01))  # Random ones take a minute.
    x = image = paddle.static.data("image", [-1, channels, -1, -1])
    for _ in range(blocks):
        norm = nn.BatchNorm2D(channels, use_global_stats=True)
        x = x + nn.functional.relu(norm(nn.Conv2D(channels, channels, 3, padding=1)(x)))
        x = x * nn.functional.softmax(x.flatten(2), -1).reshape(paddle.shape(x))
    executor = paddle.static.Executor()
    executor.run(paddle.static.default_startup_program())
    paddle.static.save_inference_model(f"{folder}/model", [image], [x], executor)


def _export_paddle(folder: str) -> str:
    from ortops.exporters.paddle import export
    from tests.support.paddle_files import write_json

    with tempfile.TemporaryDirectory() as scratch:
        export(write_json(Path(scratch)))
    return _measure(export, folder)


def _run_command(folder: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        command = ["ortops", "export", folder, "-o", f"{scratch}/model.onnx"]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return f"{usage.ru_utime + usage.ru_stime:.1f} | {usage.ru_maxrss >> 10}"


def _export_torch_network(blocks: int, channels: int) -> str:
    import torch
    from torch import nn

    from ortops.exporters.torch import export

    class Block(nn.Sequential):
        def forward(self, x: Any) -> Any:
            x = x + super().forward(x).relu()
            return x * x.flatten(2).softmax(-1).reshape(x.shape)

    export(nn.ReLU(), torch.rand(2))
    layers = [Block(nn.Conv2d(channels, channels, 3, 1, 1), nn.BatchNorm2d(channels)) for _ in range(blocks)]
    return _measure(export, nn.Sequential(*layers), torch.rand(2, channels, 5, 6))


def _export_torchvision(name: str) -> str:
    import torch
    from torchvision.models import detection

    from ortops.exporters.torch import export

    export(torch.nn.ReLU(), torch.rand(2))
    return _measure(export, getattr(detection, name)(weights_backbone=None), [torch.rand(3, 480, 640)])


def _paddle_row(folder: str) -> str:
    return f"{in_fresh_process(_export_paddle, folder)} | {_run_command(folder)}"


def _network_row(framework: str, blocks: int, channels: int) -> str:
    if framework == "torch":
        return in_fresh_process(_export_torch_network, blocks, channels)
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(_save_paddle_network, blocks, channels, folder)
        return _paddle_row(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("framework", choices=_NETWORKS)
    parser.add_argument("models", nargs="*")
    arguments = parser.parse_args()
    is_paddle = arguments.framework == "paddle"
    print("model | nodes | file, MiB | s | memory, MiB" + " | command, s | its memory, MiB" * is_paddle)
    for model in arguments.models:
        row = _paddle_row(model) if is_paddle else in_fresh_process(_export_torchvision, model)
        print(f"{Path(model).name} | {row}", flush=True)
    for blocks, channels in [] if arguments.models else _NETWORKS[arguments.framework]:
        row = _network_row(arguments.framework, blocks, channels)
        print(f"{blocks} blocks of {channels} channels | {row}", flush=True)


if __name__ == "__main__":
    main()
