"""An export runs its result beside the module. The faults here are planted through wrong translations."""

import pytest

pytest.importorskip("torchvision")

import numpy as np
import torch
from onnxscript import opset18 as op

from ortops import OrtopsError
from ortops.exporters.torch import export
from ortops.exporters.torch.comparison import differences
from support.torch_models import Function, run


def wrong_beyond(axis, size):
    """A `relu` that is right only up to the example's size."""

    def translate(x):
        is_larger = op.Greater(op.Gather(op.Shape(x), axis), size)
        return op.Add(op.Relu(x), op.CastLike(is_larger, x))

    return translate


@pytest.mark.parametrize(
    ("translation", "message"),
    [
        (lambda x: op.Abs(x), "differs from the module on the example: output: "),
        (wrong_beyond(0, 1), r"differs from the module on inputs_0 \[2, "),
        (wrong_beyond(1, 30), r"differs from the module on inputs_0 \[\d, 3\d, "),
        (wrong_beyond(2, 40), r"differs from the module on inputs_0 \[\d, \d+, 4\d\]"),
        (lambda x: op.Reshape(op.Relu(x), [1, 30, 40]), "the model fails on inputs_0"),
    ],
)
def test_a_wrong_model_is_not_written(tmp_path, translation, message):
    table = {torch.ops.aten.relu.default: translation}
    with pytest.raises(OrtopsError, match=message):
        export(
            Function(torch.relu), torch.randn(1, 30, 40), tmp_path / "m.onnx", custom_translation_table=table
        )
    assert not list(tmp_path.iterdir())


def test_verification_can_be_turned_off():
    table = {torch.ops.aten.relu.default: lambda x: op.Abs(x)}
    model = export(Function(torch.relu), torch.randn(3), verify=False, custom_translation_table=table)
    assert run(model, -torch.ones(1)) == [1]


def test_an_export_leaves_torchs_random_numbers_alone():
    module, example = Function(lambda x: x + torch.rand_like(x)), torch.ones(40, 50)
    state = torch.get_rng_state()
    export(module, example)
    assert torch.equal(torch.get_rng_state(), state)


def test_tied_rows_may_change_places_but_others_may_not():
    scores, rows = torch.tensor([0.9, 0.5, 0.5, 0.1]), torch.arange(16.0).view(4, 4)

    def module():
        return [rows[scores.argsort(descending=True)].numpy()]

    for order, is_wrong in [([0, 2, 1, 3], False), ([0, 1, 2, 3], False), ([3, 1, 2, 0], True)]:
        assert bool(differences([rows[order].numpy()], module(), module)) == is_wrong


@pytest.mark.parametrize("got", [[1, 2, np.nan], [1, 2, 3.01], [1, 2], [[1, 2, 3]]])
def test_one_wrong_element_is_a_difference(got):
    expected = [np.float32([1, 2, 3])]
    assert differences([np.float32(got)], expected, lambda: expected)
