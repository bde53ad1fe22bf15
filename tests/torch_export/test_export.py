"""The call itself: its options, its names and its refusals."""

import pytest

pytest.importorskip("torchvision")

import onnx
import torch
from onnxscript import opset18
from torch import nn
from torchvision import ops as vision

from ortops import OrtopsError
from ortops.exporters.torch import export, exportable, translation_table
from support.torch_models import Function, assert_same_outputs, dims, input_sizes, our_nodes

X, ROIS = torch.arange(64.0).view(1, 4, 4, 4), torch.tensor([[0, 0, 0, 3, 3.0], [0, 1, 1, 2, 3]])


@torch.library.custom_op("ortops_tests::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


double.register_fake(torch.empty_like)


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout, self.linear = nn.Dropout(), nn.Linear(16, 300)

    def forward(self, x, rois):
        return {"rois": rois + 1, "logits": self.linear(self.dropout(vision.roi_pool(x, rois, 2).flatten(1)))}


def test_defaults_are_eval_mode_dynamic_sizes_and_readable_names(tmp_path):
    module, file = Head(), tmp_path / "my model.onnx"
    model = export(module, (X,), file, kwargs={"rois": ROIS}, external_data=True)
    assert module.training
    assert module.dropout.training
    assert [output.name for output in model.graph.output] == ["rois_out", "logits"]
    assert dims(model.graph.output[1]) == ["rois_dim0", 300]
    assert sorted(each.name for each in tmp_path.iterdir()) == ["my model.onnx", "my model.onnx.data"]
    onnx.checker.check_model(model, full_check=True)
    for each in (model, file):
        assert_same_outputs(each, module.eval(), torch.rand(2, 4, 5, 6), ROIS[:1])


@pytest.mark.parametrize("external_data", [False, True])
def test_tied_and_returned_weights_are_in_the_model_and_the_file(tmp_path, external_data):
    class Tied(nn.Linear):
        def forward(self, x):
            return super().forward(x) @ self.weight, self.weight

    module, file = Tied(64, 40), tmp_path / "model.onnx"
    model = export(module, torch.rand(2, 64), file, external_data=external_data)
    for each in (model, file):
        assert_same_outputs(each, module, torch.ones(3, 64))


def test_torchs_options_are_passed_on():
    model = export(
        Function(lambda x, rois: double(vision.roi_pool(x, rois, 2))),
        (X, ROIS),
        input_names=["map", "boxes"],
        output_names=["pooled"],
        dynamic_shapes=[({}, {0: "R"})],
        opset_version=21,
        custom_translation_table={torch.ops.ortops_tests.double.default: lambda x: opset18.Add(x, x)},
    )
    values = {value.name: dims(value) for value in [*model.graph.input, *model.graph.output]}
    assert values == {"map": [1, 4, 4, 4], "boxes": ["R", 5], "pooled": ["R", 4, 2, 2]}
    assert {opset.domain: opset.version for opset in model.opset_import} == {"": 21, "ai.ortops": 1}


@pytest.mark.parametrize(("asked", "written"), [(None, 18), (12, 12), (17, 17)])
def test_the_opset_is_the_one_asked_for(asked, written):
    module = nn.Sequential(nn.Conv2d(4, 2, 3), nn.Upsample(scale_factor=2))
    model = export(module, X, opset_version=asked)
    assert {opset.domain: opset.version for opset in model.opset_import}[""] == written
    assert_same_outputs(model, module, torch.rand(2, 4, 9, 7))


def test_the_standard_target_needs_no_library():
    module = Function(lambda x, rois: vision.roi_align(x, rois, 2))
    model = export(module, (X, ROIS), target="standard")
    assert {node.domain for node in model.graph.node} == {""}
    assert_same_outputs(model, module, torch.rand(1, 3, 5, 6), ROIS)


def test_dynamic_axes_reach_the_input_that_they_name():
    options = {"input_names": ["x", "rois"], "dynamic_axes": {"rois": {0: "R"}}}
    model = export(Function(lambda x, rois: vision.roi_pool(x, rois, 2)), (X, ROIS), **options)
    assert input_sizes(model) == [[1, 4, 4, 4], ["R", 5]]


def test_a_size_that_the_trace_fixed_is_fixed_in_the_model():
    module = Function(lambda two, one: [row + 1 for row in (*two, *one)])
    model = export(module, (ROIS, ROIS[:1]))
    assert input_sizes(model) == [[2, "inputs_0_dim1"], [1, "inputs_1_dim1"]]


def test_an_example_batch_of_one_stays_dynamic():
    module = nn.Sequential(
        nn.Conv2d(4, 2, 3), nn.BatchNorm2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    ).eval()
    assert_same_outputs(export(module, X), module, torch.rand(3, 4, 5, 6))


def test_one_tensor_given_twice_makes_two_inputs():
    module = Function(lambda first, second: first - 2 * second)
    assert_same_outputs(export(module, (X, X)), module, X, 3 * X)


def test_the_table_serves_torchs_own_call():
    module = Function(lambda x, rois: vision.ps_roi_pool(nn.functional.local_response_norm(x, 2), rois, 2))
    with exportable(module, (X, ROIS)):
        program = torch.onnx.export(
            module, (X, ROIS), custom_translation_table=translation_table(), verbose=False
        )
    assert our_nodes(program.model_proto) == ["CrossMapNorm", "PSRoiPool"]
    assert_same_outputs(program.model_proto, module, X, ROIS)


def test_a_branch_on_data_is_refused_with_its_line():
    def branch(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(OrtopsError, match=r"^[^\n]*data-dependent.*test_export.py, line \d+: return x if.*$"):
        export(Function(branch), X)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x, rois: double(x), {}, "the operator ortops_tests.double has no ONNX translation"),
        (
            lambda x, rois: vision.roi_pool(x.double(), rois.double(), 2),
            {},
            "RoiPool: x: .* got torch.float64",
        ),
        (
            lambda x, rois: vision.nms(rois[:, 1:], rois[:, 0], -1),
            {},
            "nms: iou_threshold: expected 0 or more",
        ),
        (
            lambda x, rois: vision.deform_conv2d(x, x[:, :2], x[:, :, :1, :1]),
            {"opset_version": 18},
            "DeformConv",
        ),
        (
            lambda x, rois: x,
            {"dynamic_axes": {"x": [0]}},
            r"keys from input_names or output_names, got \['x'",
        ),
        (lambda x, rois: x, {"dynamo": False}, "only with dynamo=True"),
    ],
)
def test_a_refusal_is_short_and_leaves_nothing_behind(tmp_path, capfd, function, options, message):
    module, code = Function(function), vision.batched_nms.__code__
    with pytest.raises(OrtopsError, match=message) as refusal:
        export(module, (X, ROIS), tmp_path / "model.onnx", **options)
    assert len(str(refusal.value).splitlines()) <= 2
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
    assert module.training
    assert vision.batched_nms.__code__ is code


def test_float16_is_applied_after_the_comparison():
    module = nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 2, 1))
    model = export(module, X, target="cpu", precision="float16")
    assert {each.data_type for each in model.graph.initializer if len(each.dims) == 4} == {
        onnx.TensorProto.FLOAT16
    }
    assert model.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
