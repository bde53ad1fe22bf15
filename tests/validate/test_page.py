"""The HTML report."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import ortops
from support.command import run_command
from support.small_detector import passing_through

MARKUP = '<img src=x onerror="alert(1)"> & {{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_page_shows_both_sets_of_boxes_worst_first(workplace):
    report = ortops.validate("wrong.onnx", "right.onnx", "my photos")
    report.save_html("report.html")
    page = Page(workplace / "report.html")
    cards = page.text[page.text.index("Images, worst first") :]
    positions = [cards.index(result.name) for result in report.worst]
    assert positions == sorted(positions)

    [worst] = report.worst[0].images
    assert len(page.all("path")) == sum(
        len(i.candidate) + len(i.reference) for r in report.worst for i in r.images
    )
    starts = [
        path["d"][1:].split()[0].split(",") for path in page.all("path") if path["class"] == "reference box"
    ]
    assert np.abs(np.array(starts, float) - worst.reference.boxes[0, :2]).max(axis=1).min() < 0.01
    assert {group["transform"] for group in page.all("g") if "transform" in group} == {"matrix(4 0 0 2 0 0)"}
    assert len(page.all("circle")) == len(report.trace.layers) + 1
    links = [
        value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")
    ]
    assert len(links) == 4 and all(link.startswith("data:image/jpeg") for link in links)


def test_names_stay_text(workplace):
    shutil.copy("my photos/0.png", f"{MARKUP}.png")
    shutil.copy("wrong.onnx", f"{MARKUP}.onnx")
    report = ortops.validate(f"{MARKUP}.onnx", "right.onnx", f"{MARKUP}.png")
    report.save_html("report.html", class_names=[f"class {MARKUP}"] * 4)
    page = Page(workplace / "report.html")
    assert not page.all("img") and not page.all("script")
    assert f"{MARKUP}.png" in page.text and f"class {MARKUP} at" in page.text


def test_page_without_pictures(tmp_path):
    rows = np.array([[0, 0.9, 10, 10, 50, 50], [1, 0.8, np.nan, 0, 9, 9]], np.float32)
    model, feeds = passing_through({"rows": rows, "y": np.ones(3)})
    ortops.validate(model, {"rows": rows[:1], "y": np.zeros(3)}, feeds).save_html(tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert "output 'y'" in page.text and "1 NaN or infinite" in page.text and len(page.all("path")) == 2


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_page_renders_in_chromium(workplace):
    run_command(
        "validate", "wrong.onnx", "--against", "right.onnx", "--inputs", "my photos", "--report", "r.html"
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    flags += "--disable-component-update --disable-sync --window-size=1280,1200 --screenshot=shot.png"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={workplace / 'profile'}",
        (workplace / "r.html").as_uri(),
    ]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
    below_the_plot = np.asarray(Image.open("shot.png").convert("RGB"))[750:]
    for colour in ((0xFF, 0x8C, 0x1A), (0x1A, 0xA3, 0xFF)):
        assert (below_the_plot == colour).all(axis=-1).sum() > 1000
