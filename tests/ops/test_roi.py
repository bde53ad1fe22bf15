"""The RoI operators on awkward boxes and bad input."""

import numpy as np
import pytest

from ortops import ops
from support.calls import assert_same, call
from support.gradients import check_gradient
from support.strategies import normal
from support.strategies.roi import gradient_of, random_boxes

G = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
FORWARD = ["RoiPool", "PSRoiPool", "DeformablePSRoiPool", "MultiLevelRoiAlign", "PSRoiAlign"]
GRADIENTS = ["RoiPoolGrad", "PSRoiPoolGrad", "DeformablePSRoiPoolGrad"]


def floats(*rows):
    return np.array(rows, np.float32)


def pool(op, x, rois, bins=1, **arguments):
    """The same request of any RoI operator. A gradient gets a `dy` of ones."""
    arguments |= {"rois": rois, "pooled_height": bins, "pooled_width": bins}
    if op == "MultiLevelRoiAlign":
        return call(op, x=[x], spatial_scales=[1.0], **arguments)
    if op in GRADIENTS:
        channels = x.shape[1] // bins**2 if op.startswith("PS") else x.shape[1]
        arguments["dy"] = np.ones((len(rois), channels, bins, bins), np.float32)
    return call(op, x=x, **arguments)


@pytest.mark.parametrize("op", FORWARD + GRADIENTS)
def test_no_boxes_then_some(backend, op):
    rng = np.random.default_rng(0)
    x = normal(rng, 2, 8 * 49 if op.startswith("PS") else 8, 16, 16)
    empty = pool(op, x, np.zeros((0, 5), np.float32), 7)
    session = backend.session(empty.model())
    assert_same(
        session.run(None, empty.feeds), [np.zeros(x.shape if op in GRADIENTS else (0, 8, 7, 7), np.float32)]
    )
    three = pool(op, x, floats([0, 1, 2, 9, 12], [1, 0, 0, 15, 15], [1, 4, 4, 6, 7]), 7)
    assert_same(session.run(None, three.feeds), three.reference(), 1e-5, 1e-5)


@pytest.mark.parametrize("op", FORWARD + GRADIENTS)
@pytest.mark.parametrize(("shape", "boxes"), [((0, 4, 4, 4), 0), ((2, 0, 4, 4), 3)])
def test_empty_maps(backend, op, shape, boxes):
    backend.check(pool(op, np.zeros(shape, np.float32), np.ones((boxes, 5), np.float32), 2))


@pytest.mark.parametrize("op", FORWARD + GRADIENTS)
@pytest.mark.parametrize("index", [2, -1, 0.5, np.nan, 1e30])
def test_bad_image_index(backend, op, index):
    x = np.concatenate([G, G + 1])
    good = pool(op, x, floats([0, 0, 0, 3, 3], [1, 0, 0, 3, 3], [1, 1, 1, 2, 2]))
    bad = good.but(rois=floats([0, 0, 0, 3, 3], [index, 0, 0, 3, 3], [1, 1, 1, 2, 2]))
    session = backend.session(good.model())
    if backend.device == "cpu":
        with pytest.raises(Exception, match=f"{op}: rois: row 1: expected a whole image index"):
            session.run(None, bad.feeds)
    else:
        unplaced = good.but(rois=floats([0, 0, 0, 3, 3], [1, np.nan, 0, 3, 3], [1, 1, 1, 2, 2]))
        assert_same(session.run(None, bad.feeds), unplaced.reference(), 1e-5, 1e-5)
    assert_same(session.run(None, good.feeds), good.reference(), 1e-5, 1e-5)


@pytest.mark.parametrize("op", FORWARD + GRADIENTS)
@pytest.mark.parametrize(
    ("counts", "message"), [([2, 2], "2 in row 1"), ([1, 1], "leaves row 2"), ([4, -1], "4 in row 0")]
)
def test_bad_counts(backend, op, counts, message):
    bad = pool(op, np.concatenate([G, G]), np.ones((3, 4), np.float32), rois_num=np.int32(counts))
    if backend.device == "cpu":
        with pytest.raises(Exception, match=f"{op}: rois_num: expected counts .* R = 3, got .*{message}"):
            backend.run(bad)
    elif op in FORWARD:
        assert np.isnan(backend.run(bad)[0][-1]).all()
    else:
        assert np.isfinite(backend.run(bad)[0]).all()
    backend.check(bad.but(rois_num=np.int32([0, 3])))


TWO_IMAGES = np.zeros((2, 10, 4, 4), np.float32)
VALID = {"x": TWO_IMAGES, "rois": np.zeros((3, 5), np.float32)}
FOUR_COLUMNS = np.zeros((3, 4), np.float32)


def assert_refused(backend, bad, message):
    """In a run, and already at a session's creation if the graph has the shapes."""
    with pytest.raises(Exception, match=f"{bad.op}: {message}"):
        backend.run(bad)
    with pytest.raises(Exception, match=f"{bad.op}: {message}"):
        backend.session(bad.model(static=True))


@pytest.mark.parametrize("op", FORWARD + GRADIENTS)
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rois": FOUR_COLUMNS, "rois_num": np.int32([3])}, r"(rois_num|x): expected shape .*, got shape"),
        ({"rois": FOUR_COLUMNS}, "rois_num: expected counts per image"),
        ({"rois_num": np.int32([1, 2])}, "rois: expected 4 columns"),
        ({"rois": np.zeros((3, 3), np.float32)}, r"rois: expected 4 or 5 columns, got .*\[3, 3\]"),
        ({"x": TWO_IMAGES[0]}, r"x: expected shape \[N, C, ., .\].*got shape \[10, 4, 4\]"),
    ],
)
def test_boxes_and_maps_of_the_wrong_shape(backend, op, changes, message):
    assert_refused(backend, pool(op, **VALID | changes), message)


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        ("RoiPool", {"rois": FOUR_COLUMNS, "rois_num": np.int32([3])}, r"rois_num: .*\[2\], got shape \[1\]"),
        ("RoiPool", {"x": TWO_IMAGES[:, :, :0]}, "x: expected a height and a width from 1"),
        ("RoiPool", {"pooled_height": 0}, "pooled_height: expected an integer >= 1 .*got the integer 0"),
        ("RoiPool", {"pooled_height": 2.0}, "pooled_height: expected an integer .*got the float 2"),
        ("RoiPool", {"spatial_scale": 2}, "spatial_scale: expected a finite float > 0, got the integer 2"),
        ("RoiPool", {"spatial_scale": float("nan")}, "spatial_scale: expected a finite float > 0"),
        ("PSRoiPool", {"pooled_height": 3, "pooled_width": 3}, "x: expected output_channels .*C = 10"),
        ("PSRoiPool", {"convention": "caffe"}, "convention: expected one of .*got the string caffe"),
        ("DeformablePSRoiPool", {"group_size": [2]}, r"group_size: expected 2 integers .*\[2\]"),
        ("DeformablePSRoiPool", {"group_size": [4, 4]}, "x: expected a channel for each group"),
        ("DeformablePSRoiPool", {"output_channels": 11}, "x: expected at least output_channels"),
        ("DeformablePSRoiPool", {"trans": np.zeros((2, 2, 1, 1), np.float32)}, r"trans: .*got shape \[2, 2"),
        (
            "DeformablePSRoiPool",
            {"trans": np.zeros((3, 6, 1, 1), np.float32)},
            "trans: expected two channels",
        ),
        (
            "DeformablePSRoiPool",
            {"trans": np.zeros((3, 2, 2, 1), np.float32)},
            "trans: expected size part_size",
        ),
        ("RoiPoolGrad", {"dy": np.zeros((3, 10, 2, 1), np.float32)}, "dy: expected size pooled_height = 1"),
    ],
)
def test_named_errors(backend, op, changes, message):
    assert_refused(backend, call(op, **VALID | changes), message)


@pytest.mark.parametrize("op", FORWARD + GRADIENTS)
def test_boxes_that_are_not_finite(backend, op):
    rois = floats([0, 0, 3, 3], [np.nan, 0, 2, 2], [0, 0, np.inf, 2])
    [got], [alone] = backend.check(pool(op, G, rois)), backend.run(pool(op, G, rois[:1]))
    assert_same([got[:1]], [alone])
    assert np.isnan(got[1:]).all()


@pytest.mark.parametrize("offset", [np.nan, np.inf, 1e30])
def test_wild_offset_affects_one_bin(backend, offset):
    trans = np.zeros((1, 2, 2, 2), np.float32)
    trans[0, 1, 0, 1] = offset
    forward = pool("DeformablePSRoiPool", G, floats([0, 0, 3, 3]), 2, trans=trans, sample_per_part=2)
    y, top_count = backend.check(forward.but(outputs=["y", "top_count"]))
    np.testing.assert_equal(y[0, 0, 0, 1], 0 if offset == 1e30 else np.nan)
    assert top_count.ravel().tolist() == [4, 0, 4, 4]
    dx, _ = backend.check(gradient_of(forward, np.random.default_rng(0)))
    assert np.isfinite(dx).all()


@pytest.mark.parametrize("op", FORWARD + GRADIENTS)
@pytest.mark.parametrize("bins", [1, 2])
def test_huge_boxes_end(backend, op, bins):
    rois = floats(
        [0, 0, 1e9, 1e9], [-3e38, -3e38, 3e38, 3e38], [3e38, 3e38, -3e38, -3e38], [-1e9, -1e9, 1e9, 1e9]
    )
    x = np.repeat(G, bins**2, 1)
    [result] = backend.run(pool(op, x, rois, bins))
    assert np.isfinite(result).all() and result.min() >= 0
    if op == "RoiPool":
        assert result[0, 0, 0, 0] == 15


def test_max_pool_rounds_halves_up_and_passes_over_nan(backend):
    box = call("RoiPool", ["y", "argmax"], x=G, rois=floats([0, 0, 5, 5]), spatial_scale=0.5)
    assert [output.item() for output in backend.check(box)] == [15, 15]
    assert [output.item() for output in backend.check(box.but(x=np.where(G == 15, np.nan, G)))] == [14, 14]


def test_roi_align_on_known_values(backend):
    whole = pool("MultiLevelRoiAlign", G, floats([0, 0, 4, 4]), 4, sampling_ratio=1)
    backend.check(whole, [G])
    assert backend.check(whole.but(aligned=0))[0].flat[0] == 2.5
    backend.check(whole.but(rois=floats([2, 2, 2, 2])), [np.full_like(G, 7.5)])


def test_roi_align_refuses_a_level_wider_than_float32_can_index(backend):
    wide = np.zeros((1, 1, 1, 2**24 + 4), np.float32)
    with pytest.raises(Exception, match=r"MultiLevelRoiAlign: x: expected sides of at most 2\^24"):
        backend.run(pool("MultiLevelRoiAlign", wide, floats([2**24 + 4, 0, 2**24 + 4, 1]), sampling_ratio=1))


def test_roi_align_on_an_empty_level(backend):
    backend.check(
        pool("MultiLevelRoiAlign", G[:, :, :0], floats([0, 0, 1, 1])), [np.zeros((1, 1, 1, 1), np.float32)]
    )


@pytest.mark.parametrize("op", ["PSRoiPool", "DeformablePSRoiPool", "MultiLevelRoiAlign"])
def test_infinite_cell_reaches_only_its_bins(backend, op):
    rng = np.random.default_rng(1)
    x = normal(rng, 1, 72, 12, 12)
    x[:, :, 5, 6] = np.inf
    [y] = backend.check(pool(op, x, random_boxes(rng, 40, 12, 12), 2))
    assert np.isinf(y).any() and np.isfinite(y).any()


@pytest.mark.parametrize("place", [16, -5])
def test_bad_argmax(backend, place):
    bad = pool("RoiPoolGrad", G, np.ones((2, 4), np.float32), argmax=np.int64([3, place]).reshape(2, 1, 1, 1))
    if backend.device == "cpu":
        with pytest.raises(Exception, match=f"RoiPoolGrad: argmax: row 1: expected .* -1 to 15, got {place}"):
            backend.run(bad)
    else:
        assert backend.run(bad)[0].flat[3] == 1


@pytest.mark.parametrize("op", GRADIENTS)
def test_gradients_of_overlapping_boxes_repeat(backend, op):
    rng = np.random.default_rng(2)
    forward = pool(op.removesuffix("Grad"), normal(rng, 1, 4, 8, 8), random_boxes(rng, 2000, 8, 8), 2)
    if op.startswith("Deformable"):
        forward = forward.but(trans=normal(rng, 2000, 2, 2, 2))
    dy = normal(rng, *backend.run(forward)[0].shape)
    gradient = call(
        op, ["dx", "dtrans"][: 1 + ("trans" in forward.inputs)], dy=dy, **forward.inputs | forward.attributes
    )
    assert "last bits vary between runs" in " ".join(ops.OPERATORS[op].__doc__.split())
    first = backend.run(gradient)
    assert_same(first, gradient.reference(), 1e-4, 1e-4)
    if backend.device == "cpu":
        for threads in (1, 2, 16):
            session = backend.session(gradient.model(), threads)
            for _ in range(20):
                assert_same(session.run(None, gradient.feeds), first)


@pytest.mark.parametrize(
    ("op", "name", "attributes"),
    [
        ("RoiPool", "x", {}),
        ("PSRoiPool", "x", {}),
        ("PSRoiPool", "x", {"convention": "torchvision"}),
        ("DeformablePSRoiPool", "x", {"sample_per_part": 2}),
        ("DeformablePSRoiPool", "trans", {"sample_per_part": 2, "group_size": [2, 2], "part_size": [1, 2]}),
    ],
)
def test_finite_differences(backend, op, name, attributes):
    rng = np.random.default_rng(3)
    # Values and samples stay further from a kink than the differences reach.
    x = rng.permutation(120).astype(np.float32).reshape(1, 4, 5, 6) / 16
    forward = pool(op, x, floats([0, 0, 5, 4], [1, 1, 3, 4]), 2, **attributes)
    if op.startswith("Deformable"):
        forward = forward.but(
            trans=rng.uniform(0.1, 0.4, (2, 2, *attributes.get("part_size", [2, 2]))).astype("f")
        )
    check_gradient(backend, forward, name)
