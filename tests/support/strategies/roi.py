"""Valid calls of the RoI operators."""

import numpy as np
from hypothesis import strategies as st

from support.calls import call
from support.strategies import generators, normal

# Around the vector widths, where the kernels change layout.
channel_counts = st.sampled_from([1, 2, 3, 4, 7, 8, 15, 16, 17, 33, 70])
box_counts = st.sampled_from([0, 1, 2, 5, 12])
sides = st.integers(1, 24)
bin_counts = st.integers(1, 5)
scales = st.sampled_from([1.0, 0.5, 0.0625, 0.3])


def random_boxes(rng, count, height, width):
    """Mostly on the image; some overhang it, are inverted, or sit on whole and half pixels."""
    size = np.array([width, height])
    corner = rng.uniform(-0.2, 1, (count, 2)) * size
    boxes = np.hstack([corner, corner + rng.uniform(-0.1, 1, (count, 2)) * size])
    snapped = rng.random(count) < 0.3
    boxes[snapped] = np.round(boxes[snapped] * 2) / 2
    return boxes.astype(np.float32)


@st.composite
def box_inputs(draw, rng, batch, height, width):
    count = draw(box_counts)
    boxes, images = random_boxes(rng, count, height, width), rng.integers(0, batch, count)
    form = draw(st.sampled_from(["indexed", "counted", "bare"] if batch == 1 else ["indexed", "counted"]))
    if form == "indexed":
        return {"rois": np.column_stack([images, boxes]).astype(np.float32)}
    counts = np.bincount(images, minlength=batch).astype(np.int32)
    return {"rois": boxes, "rois_num": counts if form == "counted" else None}


@st.composite
def pooling(draw, op, position_sensitive=False, groups=(1, 1), spare=0, channels=channel_counts):
    rng = draw(generators)
    rows, columns, scale = draw(bin_counts), draw(bin_counts), draw(scales)
    batch, height, width = draw(st.integers(1, 3)), draw(sides), draw(sides)
    per_output = rows * columns if position_sensitive else groups[0] * groups[1]
    return call(
        op,
        x=normal(rng, batch, draw(channels) * per_output + spare, height, width),
        **draw(box_inputs(rng, batch, height / scale, width / scale)),
        pooled_height=rows,
        pooled_width=columns,
        spatial_scale=scale,
    )


@st.composite
def roi_pool(draw):
    forward = draw(pooling("RoiPool"))
    with_ties = np.round(forward.inputs["x"] * draw(st.sampled_from([1, 1000])))
    return forward.but(x=with_ties / 1000, outputs=draw(st.sampled_from([["y"], ["y", "argmax"]])))


@st.composite
def ps_roi_pool(draw):
    return draw(pooling("PSRoiPool", True)).but(convention=draw(st.sampled_from(["paddle", "torchvision"])))


@st.composite
def deformable(draw):
    groups, classes = draw(st.tuples(st.integers(1, 3), st.integers(1, 3))), draw(st.integers(1, 2))
    channels, spare = draw(channel_counts) * classes, draw(st.sampled_from([0, 0, 3]))
    forward = draw(pooling("DeformablePSRoiPool", groups=groups, spare=spare, channels=st.just(channels)))
    parts = draw(st.none() | st.tuples(bin_counts, bin_counts))
    grid = parts or (forward.attributes["pooled_height"], forward.attributes["pooled_width"])
    trans = normal(draw(generators), len(forward.inputs["rois"]), 2 * classes, *grid)
    return forward.but(
        outputs=draw(st.sampled_from([["y"], ["y", "top_count"]])),
        trans=draw(st.sampled_from([trans, trans, None])),
        group_size=groups,
        part_size=parts,
        output_channels=channels if spare else None,
        sample_per_part=draw(st.integers(1, 4)),
        trans_std=draw(st.sampled_from([0.1, 0.5])),
    )


@st.composite
def multi_level_roi_align(draw):
    rng = draw(generators)
    batch, channels, height, width = draw(st.integers(1, 3)), draw(channel_counts), draw(sides), draw(sides)
    strides = [2**level for level in range(draw(st.integers(1, 3)))]
    return call(
        "MultiLevelRoiAlign",
        **draw(box_inputs(rng, batch, 4 * height, 4 * width)),
        x=[normal(rng, batch, channels, -(-height // stride), -(-width // stride)) for stride in strides],
        pooled_height=draw(bin_counts),
        pooled_width=draw(bin_counts),
        spatial_scales=[0.25 / stride for stride in strides],
        level_areas=[float(height * width * stride) for stride in strides[1:]],
        sampling_ratio=draw(st.integers(0, 3)),
        aligned=draw(st.booleans()),
        pixel_offset=draw(st.booleans()),
    )


def channels_last(aligning, y_layout):
    levels = [np.ascontiguousarray(level.transpose(0, 2, 3, 1)) for level in aligning.inputs["x"]]
    return call("NhwcRoiAlign", **aligning.inputs | aligning.attributes | {"x": levels, "y_layout": y_layout})


@st.composite
def ps_roi_align(draw):
    return draw(pooling("PSRoiAlign", True)).but(sampling_ratio=draw(st.integers(0, 3)))


def gradient_of(forward, rng):
    """The Grad call for `forward`, with a random `dy` and every output."""
    y, *saved = forward.reference()
    argmax = saved[0] if "argmax" in forward.outputs else None
    outputs = ["dx", "dtrans"] if "trans" in forward.inputs else ["dx"]
    arguments = forward.inputs | forward.attributes
    return call(forward.op + "Grad", outputs, dy=normal(rng, *y.shape), argmax=argmax, **arguments)


CALLS = {"RoiPool": roi_pool(), "PSRoiPool": ps_roi_pool(), "DeformablePSRoiPool": deformable()}
CALLS |= {f"{op}Grad": st.builds(gradient_of, forward, generators) for op, forward in CALLS.items()}
CALLS |= {"MultiLevelRoiAlign": multi_level_roi_align(), "PSRoiAlign": ps_roi_align()}
CALLS["NhwcRoiAlign"] = st.builds(channels_last, multi_level_roi_align(), st.sampled_from(["nhwc", "nchw"]))
