"""What a trace assumes holds for all sizes, fixes a size, or is checked by the model."""

import math

import pytest

pytest.importorskip("torchvision")

import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torchvision.transforms.v2.functional import resize

import ortops
from ortops import OrtopsError
from ortops.exporters.torch import export, functions, private
from support.torch_models import Function, assert_same_outputs, input_sizes, run


def letterbox(x):
    height, width = x.shape[2:]
    scale = min(64 / height, 64 / width)
    size = int(height * scale), int(round(width * scale))  # noqa: RUF046
    return functional.pad(functional.interpolate(x, size), (0, 64 - size[1], 0, 64 - size[0]))


def from_sizes(x):
    pooled = functional.max_pool2d(x, 3, 2, 1)
    height, width = x.shape[2:]
    return [
        pooled.flatten(2) + torch.arange(int(pooled.shape[2])).repeat_interleave(int(pooled.shape[3])),
        x / len(x) * float(width),
        x / torch._shape_as_tensor(x)[2:].max().to(x.dtype),
        x.new_ones(-(-height // 8), math.ceil(width / 3), int(height * (640 / height))),
        torch.as_tensor([x.shape[2:]]) + x.new_tensor([height, width]),
        pooled / (pooled[:, :, -1:] + pooled[..., :1]),
        torch.linspace(0.5, height - 0.5, height)[:, None] * torch.linspace(-1, 1, width),
        functional.interpolate(x, scale_factor=1.3),
        letterbox(x),
    ]


@pytest.fixture(scope="module")
def model_of_sizes():
    return export(Function(from_sizes), torch.rand(2, 3, 8, 16))


@settings(max_examples=40)
@example(1, 4, 26)  # ONNX's Resize would take another pixel than PyTorch.
@given(st.integers(1, 3), st.integers(4, 100), st.integers(4, 100))
def test_pythons_arithmetic_on_sizes_holds_for_all_sizes(model_of_sizes, batch, height, width):
    assert_same_outputs(model_of_sizes, from_sizes, torch.rand(batch, 3, height, width))


def test_doubling_stays_one_resize():
    module = Function(lambda x: functional.interpolate(functional.max_pool2d(x, 1, 2), x.shape[2:]))
    model = export(module, torch.rand(2, 3, 8, 16))
    assert "Resize" in [node.op_type for node in model.graph.node]
    assert_same_outputs(model, module, torch.rand(1, 3, 27, 50))


@pytest.mark.parametrize(("mode", "factor"), [("nearest", 2.05), ("bilinear", 1.05)])
def test_a_size_at_which_pytorch_ignores_the_factor_is_refused(mode, factor):
    module = Function(lambda x: functional.interpolate(x, scale_factor=factor, mode=mode))
    model = export(module, torch.rand(2, 3, 48, 64))
    assert_same_outputs(model, module, torch.rand(1, 3, 20, 33))
    with pytest.raises(Exception, match="only where inputs_0_dim2 >= 20"):
        run(model, torch.rand(1, 3, 19, 33))


def test_a_flat_index_is_split_by_a_dynamic_width():
    def peaks(x):
        index = x.flatten(1).argmax(1)
        column = index.int() - 50
        column %= x.shape[2]
        return [index // x.shape[2], index % x.shape[2], column]

    assert_same_outputs(export(Function(peaks), torch.rand(2, 6, 8)), peaks, torch.rand(5, 11, 3))


def test_dynamic_axes_are_cut_and_rolled():
    def rearranged(x):
        height, width = x.shape[1:]
        rolled = x.roll((height // 2, -5), (1, 2)), torch.roll(x, -width)
        return [*x.chunk(2), *torch.chunk(x, 3, -1), *x.split((height + 1) // 2, dim=1), *rolled]

    model = export(Function(rearranged), torch.rand(4, 12, 18))
    for shape in [(2, 2, 3), (5, 7, 10)]:
        assert_same_outputs(model, rearranged, torch.rand(shape))
    with pytest.raises(Exception, match="only where"):
        run(model, torch.rand(2, 5, 4))  # Four columns make only two chunks.


def branching(x):
    if x.shape[0] > 5 and x.shape[1] % 4 == 0:
        return x + 1
    return x - 1


@pytest.fixture(scope="module")
def model_of_a_branch():
    return export(Function(branching), torch.rand(9, 8))


@pytest.mark.parametrize("target", [None, "cpu", "standard"])
def test_an_if_on_a_size_becomes_a_check(model_of_a_branch, target):
    model = ortops.optimize(model_of_a_branch, target) if target else model_of_a_branch
    assert_same_outputs(model, branching, torch.rand(6, 12))
    for shape, condition in [((5, 8), "inputs_0_dim0 > 5"), ((9, 6), "inputs_0_dim1 % 4 == 0")]:
        with pytest.raises(Exception, match=rf"only where {condition} \(test_assumptions.py, line \d+\)"):
            run(model, torch.rand(shape))


def test_a_check_outlives_the_fixing_of_sizes(model_of_a_branch):
    fixed = ortops.optimize(model_of_a_branch, input_shapes={"inputs_0": [6, 4]})
    assert_same_outputs(fixed, branching, torch.rand(6, 4))
    with pytest.raises(Exception, match="only where inputs_0_dim0 > 5"):
        run(ortops.optimize(model_of_a_branch, input_shapes={"inputs_0": [5, 4]}), torch.rand(5, 4))


def test_an_input_of_which_only_the_size_is_read_is_checked_too():
    model = export(Function(lambda x: torch.full((2,), 1.0 if len(x) > 5 else 0.0)), torch.rand(9))
    with pytest.raises(Exception, match="only where inputs_0_dim0 > 5"):
        run(model, torch.rand(5))


def test_sizes_that_the_trace_took_for_equal_are_checked():
    module = Function(lambda a, b: torch.cat([a, b]) * (2 if a.shape == b.shape else 3))
    model = export(module, (torch.rand(4), torch.rand(4)))
    assert_same_outputs(model, module, torch.rand(7), torch.rand(7))
    with pytest.raises(Exception, match=r"only where inputs_._dim0 == inputs_._dim0"):
        run(model, torch.rand(7), torch.rand(3))


def test_squeeze_is_checked_since_it_would_change_the_rank():
    model = export(Function(lambda x: x.squeeze() + 1), torch.rand(3, 1))
    assert input_sizes(model) == [["inputs_0_dim0", 1]]
    with pytest.raises(Exception, match="only where inputs_0_dim0 != 1"):
        run(model, torch.rand(1, 1))


def test_assertions_on_values_stay_in_the_model():
    def checked(x):
        torch._check_tensor_all(x == x)
        positive = x[x > 0]
        torch._check(positive.shape[0] < 5)
        return positive + 1

    model = export(Function(checked), torch.tensor([1.0, -1, 2]))
    assert_same_outputs(model, checked, -torch.ones(9))
    for x in (torch.tensor([1, math.nan]), torch.ones(5)):
        with pytest.raises(Exception, match="an assertion has failed"):
            run(model, x)


def test_a_resize_of_a_picture_with_channels_last():
    module = Function(lambda x: resize(x.permute(2, 0, 1), [32, 32]))
    model = export(module, torch.rand(100, 150, 3))
    for size in [(90, 70), (32, 32), (32, 50)]:
        assert_same_outputs(model, module, torch.rand(*size, 3), tolerance=1e-4)


@given(
    st.integers(1, 2000), st.integers(1, 2000), st.sampled_from([([800], None), ([800], 1333), (None, 640)])
)
def test_the_size_of_a_resized_picture_is_torchvisions(height, width, limits):
    stand_in = functions.STAND_INS[private.resized_size]
    assert stand_in((height, width), *limits) == private.resized_size((height, width), *limits, True)


def test_cumulative_extremes():
    module = Function(lambda x: [*x.cummax(1), *x.cummin(0)])
    model = export(module, torch.rand(3, 5))
    for shape in [(1, 1), (4, 9), (17, 2)]:
        assert_same_outputs(model, module, torch.randint(4, shape).float())


@pytest.mark.parametrize(
    "options",
    [
        {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch"}}},
        {"input_names": ["images"], "dynamic_shapes": [({0: torch.export.Dim.DYNAMIC},)]},
    ],
)
def test_a_dynamic_axis_that_the_module_fixes_is_refused(options):
    module = Function(lambda images: torch.stack([image.relu() for image in images]))
    with pytest.raises(
        OrtopsError,
        match=r"axis 0 of images cannot be dynamic: .* fixes it at 1 \(test_assumptions.py, line",
    ):
        export(module, torch.rand(1, 3, 4, 4), **options)


def test_a_batch_of_one_stays_dynamic_where_an_operator_would_fix_it():
    def windows(x):
        tokens = torch.cat([x, x], 1)[:, 1:]
        return tokens.view(len(x), x.shape[1] * 2 - 1, x.shape[2] // 2, -1).view(len(x), -1, 2) + 1

    model = export(Function(windows), torch.rand(1, 5, 6))
    assert_same_outputs(model, windows, torch.rand(3, 4, 6))


def test_a_size_of_one_may_broadcast():
    model = export(Function(torch.add), (torch.rand(2, 3), torch.rand(1, 3)))
    assert_same_outputs(model, torch.add, torch.rand(5, 4), torch.rand(1, 4))


def test_torchs_choice_of_a_kernel_does_not_limit_the_batch():
    module = torch.nn.Conv2d(3, 4, 1)
    assert_same_outputs(export(module, torch.rand(2, 3, 5, 6)), module, torch.rand(40, 3, 2, 2))


def test_declared_bounds_are_checked():
    model = export(Function(torch.relu), torch.rand(4), dynamic_shapes=[({0: torch.export.Dim("n", max=6)},)])
    assert input_sizes(model) == [["n"]]
    with pytest.raises(Exception, match=r"only where \w+ <= 6 \(as declared\)"):
        run(model, torch.rand(7))
