"""The builders, and what else derives from a declaration."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.capi._pybind_state import get_all_operator_schema

import ortops
from ortops import OrtopsError, ops
from support.calls import call
from support.strategies import all_calls

DOCS = Path(__file__).parents[2] / "docs"


def test_builder_writes_typed_attributes_and_skips_absent_tensors():
    [node] = ops.DeformablePSRoiPool(
        x="a", rois="b", trans="c", y="d", spatial_scale=1, group_size=(2, 3)
    ).nodes("n")
    assert (node.name, node.domain, node.input, node.output) == ("n", "ai.ortops", ["a", "b", "", "c"], ["d"])
    attributes = {attribute.name: attribute for attribute in node.attribute}
    assert attributes["spatial_scale"].type == onnx.AttributeProto.FLOAT
    assert attributes["group_size"].ints == [2, 3]
    assert "output_channels" not in attributes


@pytest.mark.parametrize(
    "attributes",
    [
        {"pooled_height": 0},
        {"pooled_height": 2.5},
        {"pooled_height": [2]},
        {"spatial_scale": 0.0},
        {"spatial_scale": 1e-60},
        {"spatial_scale": float("inf")},
        {"spatial_scale": None},
        {"convention": "caffe"},
    ],
)
def test_builder_refuses_bad_attributes(attributes):
    with pytest.raises(OrtopsError, match=f"PSRoiPool: {next(iter(attributes))}: expected .*, got"):
        ops.PSRoiPool(x="x", rois="rois", y="y", **attributes)


@pytest.mark.parametrize("op", ops.OPERATORS)
@settings(max_examples=5)
@given(data=st.data())
def test_nodes_survive_reading_and_building(op, data):
    [built] = ops.parse(data.draw(all_calls()[op]).node()).nodes()
    assert ops.parse(built).nodes() == [built]


def test_session_refuses_a_misspelt_attribute():
    misspelt = call("RoiPool", x=np.zeros((1, 1, 2, 2), "f"), rois=np.zeros((1, 4), "f"), pooled_heigth=7)
    with pytest.raises(OrtopsError, match=r"node 'node': RoiPool: .*pooled_height.*got 'pooled_heigth'"):
        ortops.InferenceSession(misspelt.model())


def test_no_operator_shares_a_name_with_one_of_onnx_runtime():
    assert not {schema.name for schema in get_all_operator_schema() if schema.domain != ops.DOMAIN} & set(
        ops.OPERATORS
    )


@pytest.mark.parametrize("op", ops.OPERATORS.values())
def test_an_operator_with_a_score_or_iou_threshold_describes_its_suppression(op):
    inputs, attributes = ({spec.name for spec in specs} for specs in (op.input_specs, op.attribute_specs))
    thresholds = {name for name in inputs | attributes if name.endswith("_threshold")}
    described = ops.suppression_of(ops.DOMAIN, op.__name__)
    assert bool(described) == bool(thresholds)
    if described:
        assert {*described.score_thresholds, described.iou_threshold} - {None} == thresholds
        assert {described.boxes, described.scores} <= inputs
        assert set(described.limits) <= inputs | attributes
        plain = ops.OPERATORS[op.__name__.removeprefix("Padded")]
        assert set(described.kept) == {spec.name for spec in plain.output_specs if spec.dims[:1] == ["K"]}


def test_the_standard_suppression_is_described_as_its_schema_has_it():
    described, schema = ops.suppression_of("", "NonMaxSuppression"), onnx.defs.get_schema("NonMaxSuppression")
    assert described.inputs == tuple(each.name for each in schema.inputs)
    assert described.kept == tuple(each.name for each in schema.outputs)
    assert described.input_index(described.iou_threshold) == 3
    assert ops.suppression_of("com.example", "NonMaxSuppression") is None


def test_operator_pages_are_current():
    pages = runpy.run_path(str(DOCS / "generate_operator_pages.py"))["pages"]()
    written = {path.name: path.read_text() for path in (DOCS / "operators").iterdir()}
    assert written == pages, "run docs/generate_operator_pages.py"
