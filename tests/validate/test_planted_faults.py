"""Faults planted in each layout. Where a user would see a change, the verdict is never PASS."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

import ortops
from ortops.validation import Tolerances
from support.output_layouts import LAYOUTS, SIZE, Rows
from support.small_detector import passing_through
from support.what_users_see import sees_a_change


def rounded_otherwise(outputs, rng):
    """A few of float32's roundings. Whole numbers, and so all padding, stay as they are."""
    return {
        name: np.where(each == np.round(each), each, each * rng.normal(1, 3e-7, each.shape)).astype(
            each.dtype
        )
        for name, each in outputs.items()
    }


def plant(outputs, rng):
    """Spoils one number, one row, one column or all of one output."""
    spoilt = {name: each.copy() for name, each in outputs.items()}
    name = rng.choice(list(spoilt))
    array = spoilt[name]
    place = tuple(rng.integers(0, array.shape))
    part = tuple(slice(None) if rng.random() < 0.4 else index for index in place)
    size = rng.choice([-1, 1]) * 10 ** rng.uniform(-3, 2)
    fault = rng.choice(["shift", "shift", "scale", "zero", "roll", "NaN", "copy"])
    if fault == "roll":
        spoilt[name] = np.roll(array, 1, axis=rng.integers(array.ndim))
    elif fault == "copy":
        array[part] = array[tuple(rng.integers(0, array.shape))]
    elif array.dtype.kind == "i":
        array[part] += rng.choice([-1, 1])
    else:
        array[part] = {
            "shift": array[part] + size,
            "scale": array[part] * 2 ** (size / 30),
            "zero": 0,
            "NaN": np.nan,
        }[fault]
    return spoilt


def validate(layout, got, want, has_metadata, precision):
    images = np.zeros((1, 3, SIZE, SIZE), np.float32)
    model, feeds = passing_through({"images": images} | got)
    del model.graph.output[0], model.graph.node[0]
    helper.set_model_props(model, layout.metadata if has_metadata else {})
    return ortops.validate(model, want, feeds, precision=precision)


def try_one(title, seed):
    """Gives what happened, for the tally."""
    rng, layout = np.random.default_rng([seed, list(LAYOUTS).index(title)]), LAYOUTS[title]
    images, has_metadata, precision = (
        rng.integers(1, 3),
        rng.random() < 0.5,
        rng.choice(["float32"] * 3 + ["int8"]),
    )
    want = {
        name: each.astype(np.float32 if each.dtype.kind == "f" else np.int64)
        for name, each in layout.draw(rng, images).items()
    }
    got = rounded_otherwise(
        layout.shuffled(want, rng) if layout.is_list and rng.random() < 0.5 else want, rng
    )
    if seed % 4 == 0:
        report = validate(layout, got, want, has_metadata, precision)
        assert report.passed and report.readings, (title, seed, report)
        return "harmless"

    tolerances, clean = Tolerances.of(precision), got
    # Most numbers belong to the background, so most faults are drawn again until one shows.
    for _ in range(rng.choice([1, 8, 8])):
        got = plant(clean, rng)
        if is_visible := sees_a_change(layout.see, got, want, images, tolerances):
            break
    report = validate(layout, got, want, has_metadata, precision)
    if is_visible:
        assert not report.passed, (title, seed, report)
        return f"visible, {report.verdict}"
    return f"not visible, {report.verdict}"


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    monkeypatch.setattr("ortops.validation._trace_worst", lambda *_: None)


@pytest.mark.parametrize("title", LAYOUTS)
def test_each_layout(title):
    tally = Counter(try_one(title, seed) for seed in range(12))
    assert tally["visible, fail"] >= 2


@pytest.mark.slow
def test_ten_thousand():
    titles = list(LAYOUTS)
    tally = Counter(try_one(titles[n % len(titles)], 12 + n // len(titles)) for n in range(10_000))
    print(dict(tally))
    assert tally["visible, fail"] > 3000


@pytest.mark.parametrize("title", LAYOUTS)
@pytest.mark.parametrize("has_metadata", [False, True])
def test_no_detection_is_nothing_compared(title, has_metadata, monkeypatch):
    draw = Rows.draw

    def without_objects(*arguments, **options):
        rows = draw(*arguments, **options)
        return replace(rows, classes=rows.classes.clip(max=0.02), is_object=rows.is_object & False)

    monkeypatch.setattr(Rows, "draw", without_objects)
    outputs = LAYOUTS[title].draw(np.random.default_rng(0), 2)
    assert validate(LAYOUTS[title], outputs, outputs, has_metadata, "float32").verdict == "nothing compared"
