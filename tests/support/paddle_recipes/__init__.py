"""Builds PaddleDetection's model families, narrow and with random weights, and saves them for inference.

    python -m support.paddle_recipes FOLDER [FAMILY...]

Run it in tests/, with a Python that has paddlepaddle 2.6.2, numpy<2, setuptools<80 and paddledet 2.6.0. Each
family of families.yml becomes a folder with the model and an io.npz, which holds inputs and Paddle's results.
"""

from pathlib import Path

import yaml

FAMILIES = {
    name: recipe
    for name, recipe in yaml.safe_load(Path(__file__).with_name("families.yml").read_text()).items()
    if not name.startswith("_")
}
