"""Each translation against Paddle: in both formats, with dynamic and fixed sizes, and on constants."""

import numpy as np
import pytest

from ortops import ops
from ortops.exporters.paddle import export
from support.paddle_models import assert_same, numbered, op_types, predictor, run, session

pytest.importorskip("paddle.inference")
import paddle

from support.paddle_archive import RECORDED, extract, recorded
from support.paddle_programs import LEGACY_PROGRAMS, PROGRAMS, control_flow, images, tensors
from support.paddle_programs.common import X
from support.paddle_programs.legacy import SMALL_MAP
from support.paddle_saving import run_eagerly, save


def exported(name, form, folder, **options):
    return export(save(*PROGRAMS[name], folder) if form == "json" else extract(name, folder), **options)


@pytest.mark.parametrize("name", PROGRAMS)
def test_json_matches_paddle(name, tmp_path):
    function, inputs, _ = PROGRAMS[name]
    assert_same(run(exported(name, "json", tmp_path), inputs), run_eagerly(function, inputs))


@pytest.mark.parametrize("start", [-20, -4, -3])
def test_going_backwards_from_before_an_axis_gives_nothing(start, tmp_path):
    def function(x):
        return x[:, start::-2]

    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    [got] = run(export(save(function, [x], (), tmp_path)), [x])
    np.testing.assert_array_equal(got, function(x))


@pytest.mark.parametrize("name", LEGACY_PROGRAMS)
def test_pdmodel_matches_paddle(name, tmp_path):
    _, inputs, _ = LEGACY_PROGRAMS[name]
    got = run(exported(name, "pdmodel", tmp_path), inputs)
    assert_same(got, recorded(name) if name in RECORDED else predictor(tmp_path)(numbered(inputs)))


@pytest.mark.parametrize("name", [*images.CASES, "yolo_box", "prior_box", "reshaping", "creation"])
def test_fixed_sizes_give_the_same(name, tmp_path):
    function, inputs, _ = PROGRAMS[name]
    model = export(save(function, inputs, (), tmp_path))
    assert_same(run(model, inputs), run_eagerly(function, inputs))
    assert "Shape" not in op_types(model)


@pytest.mark.parametrize("name", tensors.CASES)
def test_folded_constants_give_the_same(name, tmp_path):
    function, constants = tensors.CASES[name]

    def of_constants(x):
        return x.abs(), function(*map(paddle.assign, constants))

    model = export(save(of_constants, [X], (), tmp_path))
    assert_same(run(model, [X]), run_eagerly(of_constants, [X]))


@pytest.mark.parametrize("form", ["json", "pdmodel"])
@pytest.mark.parametrize("name", control_flow.CASES)
def test_control_flow_takes_every_path(name, form, tmp_path):
    ours, theirs = session(exported(name, form, tmp_path)), predictor(tmp_path)
    for x, count in [(X, 0), (-X, 3), (X[:2], 1), (np.abs(X), 2)]:
        if (name, form, count) == ("pasting", "pdmodel", 0):
            continue  # Paddle 2.6 returns the scalar that stood in for the loop's result
        inputs = [x, np.int64([count])]
        # Paddle's PIR executor refuses an array of tensors that differ in length.
        expected = run_eagerly(control_flow.lists, inputs) if name == "lists" else theirs(numbered(inputs))
        assert_same(ours.run(None, numbered(inputs)), expected)


@pytest.mark.parametrize("name", ["roi_pooling", "pyramid", "reductions"])
def test_prefer_standard_needs_no_library(name, tmp_path):
    function, inputs, _ = PROGRAMS[name]
    model = exported(name, "json", tmp_path, prefer_standard=True)
    assert op_types(model, ops.DOMAIN) == []
    assert_same(run(model, inputs), run_eagerly(function, inputs))


@pytest.mark.parametrize("form", ["json", "pdmodel"])
def test_a_pyramid_becomes_one_node(form, tmp_path):
    kinds = op_types(exported("pyramid", form, tmp_path))
    assert kinds.count("MultiLevelRoiAlign") == 2  # the program pools twice
    assert not {"NonZero", "Gather", "Concat"} & set(kinds)


@pytest.mark.parametrize("form", ["json", "pdmodel"])
def test_slow_uses_of_grid_sample_are_replaced(form, tmp_path):
    assert "GridSample" not in op_types(exported("pasted_masks", form, tmp_path))
    kinds = op_types(exported("deformable_attention", form, tmp_path))
    assert "DeformableAttention" in kinds
    assert not {"GridSample", "Transpose"} & set(kinds)


def test_lrn_as_a_standard_operator(tmp_path):
    model = exported("legacy_only", "pdmodel", tmp_path, prefer_standard=True)
    assert op_types(model, ops.DOMAIN) == []
    assert_same(run(model, [SMALL_MAP]), recorded("legacy_only"))
