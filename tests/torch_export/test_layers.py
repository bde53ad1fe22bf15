import pickle
from functools import partial

import pytest

pytest.importorskip("torchvision")

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves, tree_map
from torchvision import ops as vision

from ortops import OrtopsError, ops
from ortops.exporters.torch import export
from ortops.torch import layers
from support.calls import assert_same
from support.strategies import all_calls
from support.torch_models import Function, assert_same_outputs, our_nodes

GRID = {"pooled_height": 2, "pooled_width": 2, "spatial_scale": 0.5}
ROIS = torch.tensor([[0, 1, 1, 6, 7], [1, 0, 2, 5, 5.0], [1, 2, 0, 7, 4]])


def spread(*shape):
    """No two values are so close that a finite difference would swap them."""
    count = np.prod(shape)
    return ((torch.randperm(count) - count / 2) * 0.05).view(shape).requires_grad_()


def differentiable_cases():
    torch.manual_seed(0)
    counts = torch.tensor([1, 2], dtype=torch.int32)
    deformable = GRID | {"group_size": [2, 2], "sample_per_part": 2}
    return [
        ("RoiPool", GRID, (spread(2, 2, 5, 5), ROIS)),
        ("PSRoiPool", GRID, (spread(2, 4, 5, 5), ROIS[:, 1:], counts)),
        ("DeformablePSRoiPool", deformable, (spread(2, 4, 5, 5), ROIS)),
        (
            "DeformablePSRoiPool",
            deformable,
            (spread(2, 4, 5, 5), ROIS, None, spread(3, 2, 2, 2) * 0.1 + 0.13),
        ),
        ("CrossMapNorm", {"size": 2, "alpha": 0.5}, (spread(2, 4, 3),)),
        ("Reduce", {"reduction": "max", "axes": [0, -1]}, (spread(2, 4, 3),)),
        ("Reduce", {"reduction": "mean"}, (spread(2, 3),)),
        ("CropTensor", {"shape": [2, -1], "offsets": [1, 2]}, (spread(3, 5),)),
        ("GumbelSoftmax", {"temperature": 0.7}, (spread(3, 4), torch.rand(3, 4))),
    ]


CASES = differentiable_cases()
each_case = pytest.mark.parametrize(("name", "attributes", "inputs"), CASES, ids=[case[0] for case in CASES])


def leaves_of(inputs):
    return tuple(t if t is None else t.detach().requires_grad_(t.requires_grad) for t in inputs)


def test_the_cases_cover_every_gradient():
    assert {f"{case[0]}Grad" for case in CASES} == {name for name in ops.OPERATORS if name.endswith("Grad")}


@each_case
def test_opcheck(name, attributes, inputs):
    results = torch.library.opcheck(getattr(torch.ops.ortops, name).default, leaves_of(inputs), attributes)
    assert set(results.values()) == {"SUCCESS"}


@each_case
@pytest.mark.filterwarnings("ignore:Input #.* is not a double precision")
def test_gradcheck(name, attributes, inputs):
    layer = getattr(layers, name)(**attributes)
    assert torch.autograd.gradcheck(layer, leaves_of(inputs), eps=1e-2, atol=1e-3, rtol=1e-3)


def test_export_gives_our_nodes():
    modules = [getattr(layers, name)(**attributes) for name, attributes, _ in CASES]

    def apply(tensors):
        given = iter(tensors)
        return [
            layer(*(t if t is None else next(given) for t in case[2]))
            for layer, case in zip(modules, CASES, strict=True)
        ]

    tensors = [t.detach().clone() for case in CASES for t in case[2] if t is not None]
    model = export(Function(apply), tensors)
    assert sorted(our_nodes(model)) == sorted(case[0] for case in CASES)
    assert_same_outputs(model, apply, tensors)


@pytest.mark.parametrize("name", sorted(set(all_calls()) & set(layers.__all__)))
@settings(max_examples=10)
@given(data=st.data())
def test_layers_and_their_fake_shapes_match_the_reference(name, data):
    call = data.draw(
        all_calls()[name].filter(lambda call: all(a.dtype.isbuiltin for a in call.feeds.values()))
    )
    layer = getattr(layers, name)(**call.attributes)
    absent = dict.fromkeys(spec.name for spec in layer.declaration.input_specs)
    inputs = tree_map(torch.tensor, call.inputs)
    got = tree_leaves(layer(**absent | inputs))
    assert_same([got[0].numpy()], call.reference()[:1], 1e-4, 1e-4)
    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        fakes = tree_leaves(layer(**absent | tree_map(partial(mode.from_tensor, static_shapes=True), inputs)))
    for fake, real in zip(fakes, got, strict=True):
        assert fake.dtype == real.dtype
        assert all(not isinstance(a, int) or a == b for a, b in zip(fake.shape, real.shape, strict=True))


@pytest.mark.parametrize(
    ("layer", "peer", "extra"),
    [
        (layers.RoiPool(**GRID), partial(vision.roi_pool, output_size=2, spatial_scale=0.5), [ROIS]),
        (
            layers.PSRoiPool(convention="torchvision", **GRID),
            partial(vision.ps_roi_pool, output_size=2, spatial_scale=0.5),
            [ROIS],
        ),
        (layers.CrossMapNorm(size=4, alpha=0.25, k=1, before=2), nn.LocalResponseNorm(4, alpha=1), []),
        (layers.Reduce(reduction="max", axes=[1]), partial(torch.amax, dim=1), []),
    ],
)
def test_gradients_match_torchs_on_strided_inputs_with_ties(layer, peer, extra):
    torch.manual_seed(0)
    x = torch.randn(2, 7, 9, 8).round().permute(0, 3, 1, 2).requires_grad_()
    got, expected = layer(x, *extra), peer(x, *extra)
    dy = torch.randn(expected.shape[::-1]).permute(*reversed(range(expected.ndim)))
    torch.testing.assert_close(
        [got, torch.autograd.grad(got, x, dy)], [expected, torch.autograd.grad(expected, x, dy)]
    )


def test_no_tensor_is_copied():
    x = torch.rand(2, 64, 32, 32, requires_grad=True)
    layer = layers.RoiPool(**GRID)
    dy = torch.ones_like(layer(x, ROIS))
    with torch.profiler.profile(profile_memory=True) as profile:
        torch.autograd.grad(layer(x, ROIS), x, dy)
    names = {event.name for event in profile.events()}
    assert {"ortops::RoiPool", "ortops::RoiPoolGrad"} <= names
    assert not names & {"aten::copy_", "aten::clone", "aten::empty", "[memory]"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("boxes", [0, 3])
def test_large_gradients_are_those_of_small_ones(boxes, dtype):
    """The first image is the same in both batches, and only it has boxes."""
    torch.manual_seed(0)
    layer, rois = layers.DeformablePSRoiPool(**GRID), ROIS[:boxes] * torch.tensor([0, 1, 1, 1, 1])
    x, trans = torch.randn(64, 8, 64, 64, dtype=dtype), torch.randn(boxes, 2, 2, 2, dtype=dtype)

    def gradients(*leaves):
        leaves = [leaf.detach().requires_grad_() for leaf in leaves]
        layer(leaves[0], rois, trans=leaves[1]).square().sum().backward()
        return [leaf.grad for leaf in leaves]

    (dx, dtrans), expected = gradients(x, trans), gradients(x[:1], trans)
    torch.testing.assert_close([dx[:1], dtrans], expected)
    assert not dx[1:].any()


def test_results_outlive_later_calls_and_take_writes():
    layer, x = layers.RoiPool(**GRID), spread(2, 2, 5, 5)
    first = layer(x, ROIS)
    kept = first.detach().clone()
    layer(-x, ROIS).relu_().sum().backward()
    assert torch.equal(first, kept)


def test_zero_boxes_give_a_zero_gradient():
    x = spread(2, 2, 5, 5)
    layers.RoiPool(**GRID)(x, ROIS[:0]).sum().backward()
    assert torch.equal(x.grad, torch.zeros_like(x))


def test_autocast_computes_in_float32():
    convolution = nn.Conv2d(2, 2, 1)
    with torch.autocast("cpu"):
        pooled = layers.RoiPool(**GRID)(convolution(spread(2, 2, 5, 5)), ROIS)
    pooled.sum().backward()
    assert pooled.dtype == torch.float32
    assert convolution.bias.grad.tolist() == [12, 12]


def test_gumbel_noise_follows_torchs_seed_and_the_temperature_can_change():
    layer, logits = layers.GumbelSoftmax(), torch.zeros(4, 5)
    torch.manual_seed(0)
    first, second = layer(logits), layer(logits)
    torch.manual_seed(0)
    layer.temperature = 0.5
    assert not torch.equal(first, second)
    torch.testing.assert_close(layer(logits), (2 * first.log()).softmax(1))


def test_a_layer_survives_pickling():
    layer = pickle.loads(pickle.dumps(layers.RoiPool(**GRID)))
    assert repr(layer) == "RoiPool(pooled_height=2, pooled_width=2, spatial_scale=0.5)"


def test_bad_input_is_named_and_the_layer_still_works():
    layer, x = layers.RoiPool(**GRID), spread(2, 2, 5, 5)
    for inputs, message in [
        ((x.double(), ROIS), "^RoiPool: x: expected torch.float32 or torch.float16, got torch.float64"),
        ((x[0], ROIS), r"^RoiPool: x: expected shape \[N, C, H, W\]"),
        ((x[:1], ROIS), "^RoiPool: rois: row 1"),
        ((x, ROIS[:, 1:], torch.tensor([1, 2])), "^RoiPool: rois_num: expected torch.int32"),
    ]:
        with pytest.raises(OrtopsError, match=message):
            layer(*inputs)
    assert layer(x, ROIS).shape == (3, 2, 2, 2)
    with pytest.raises(OrtopsError, match="RoiPool: pooled_height: expected an integer >= 1"):
        layers.RoiPool(pooled_height=0)


def test_an_operator_without_a_gradient_says_so():
    pooled = layers.PSRoiAlign(**GRID)(spread(2, 4, 5, 5), ROIS)
    with pytest.raises(RuntimeError, match=r"PSRoiAlign.* no autograd formula"):
        pooled.sum().backward()
