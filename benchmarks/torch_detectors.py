"""Times torchvision's detectors on one 480×640 image, exported and in PyTorch."""

import argparse
from functools import partial

import onnxruntime
import torch
from torchvision.models import detection

import ortops
from benchmarks.torch_layers import best_times
from tests.support.torch_models import picture, randomised


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="functions of torchvision.models.detection")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    image = picture(480, 640)
    for name in arguments.names:
        detector = randomised(getattr(detection, name)(weights_backbone=None), [image])
        model = ortops.exporters.torch.export(detector, [image])
        session = ortops.InferenceSession(model, options, ["CPUExecutionProvider"])
        with torch.inference_mode():
            ours, theirs = best_times(
                [partial(session.run, None, {"images_0": image.numpy()}), partial(detector, [image])]
            )
        print(f"{name}: {ours:.1f} ms against {theirs:.1f}, {theirs / ours:.1f}×", flush=True)


if __name__ == "__main__":
    main()
