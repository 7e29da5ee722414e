"""Ops that read an image between its pixels or inside boxes."""

import numpy as np

from harness.single_op import Fixed, drawn

TRANSFORMATIONS = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")


def target(draw):
    """Resize's scales and sizes for two axes, one of them None."""
    if draw.flag():
        return None, Fixed(draw.integers(1, 12, 2))
    # Just above 1, a scale keeps the size, and ONNX Runtime may then copy the axis.
    scales = [draw.choice(0.5, 1, 2, 3, draw.choice(draw.real(0.4, 1), draw.real(1.34, 3))) for _ in range(2)]
    return Fixed(np.float32(scales)), None


@drawn("Resize")
def test_resize_to_nearest(draw):
    x = (draw.floats(1, 2, *draw.integers(3, 9, 2)) * 9).astype(draw.choice("f4", "i4"))
    attrs = {
        "coordinate_transformation_mode": draw.choice(*TRANSFORMATIONS),
        "nearest_mode": draw.choice("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    }
    draw.check(x, None, *target(draw), axes=draw.choice([2, 3], [-1, 2]), **attrs)


@drawn("Resize")
def test_resize_breaks_ties_as_onnxruntime(draw):
    attrs = {"coordinate_transformation_mode": draw.choice("asymmetric", "half_pixel", "align_corners")}
    attrs["nearest_mode"] = draw.choice("round_prefer_floor", "round_prefer_ceil")
    draw.check(np.arange(draw.integer(2, 40), dtype="f4"), None, None, Fixed([2 * draw.integer(1, 20)]), **attrs)


@drawn("Resize")
def test_resize_by_interpolation(draw):
    mode = draw.choice("linear", "cubic")
    attrs = {"coordinate_transformation_mode": draw.choice(*TRANSFORMATIONS), "antialias": draw.flag()}
    if mode == "cubic":
        attrs |= {"exclude_outside": draw.flag(), "cubic_coeff_a": draw.maybe(-0.5)}
    draw.check(draw.floats(2, 2, *draw.integers(3, 9, 2)), None, *target(draw), axes=[2, 3], mode=mode, **attrs)


@drawn("Resize")
def test_resize_keeping_the_aspect(draw):
    x, policy = draw.floats(1, 2, *draw.integers(4, 9, 2)), draw.choice("not_larger", "not_smaller")
    sizes = Fixed(draw.integers(3, 12, 2))
    draw.check(x, None, None, sizes, axes=[2, 3], mode="linear", keep_aspect_ratio_policy=policy)


@drawn("Resize")
def test_crop_and_resize(draw):
    roi = np.float32([0, 0, *draw.floats(2, low=-0.3, high=0.5), 1, 1, *draw.floats(2, low=0.5, high=1.3)])
    attrs = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    sizes = Fixed([1, 2, *draw.integers(1, 5, 2)])
    draw.check(
        draw.floats(1, 2, 6, 7), Fixed(roi), None, sizes, mode=draw.choice("nearest", "linear", "cubic"), **attrs
    )


@drawn("GridSample")
def test_grid_sample(draw):
    mode = draw.choice("nearest", "linear", "cubic")
    rank = 2 if mode == "cubic" else draw.integer(2, 3)
    grid = draw.floats(2, *draw.integers(1, 4, rank), rank) * draw.choice(0.6, 3)
    attrs = {"padding_mode": draw.choice("zeros", "border", "reflection"), "align_corners": draw.flag()}
    draw.check(draw.floats(2, 3, *draw.integers(2, 5, rank)), grid, mode=mode, **attrs)


@drawn("AffineGrid")
def test_affine_grid(draw):
    rank = draw.integer(2, 3)
    draw.check(draw.floats(2, rank, rank + 1), Fixed([2, 3, *draw.integers(2, 4, rank)]), align_corners=draw.flag())


@drawn("DeformConv")
def test_deformable_convolution(draw):
    group, offset_group = draw.integers(1, 2, 2)
    attrs = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1], "group": group, "offset_group": offset_group}
    x, w, offsets = draw.floats(2, 4, 5, 6), draw.floats(6, 4 // group, 2, 3), draw.floats(2, offset_group * 12, 3, 3)
    draw.check(x, w, offsets, draw.maybe(draw.floats(6)), draw.maybe(draw.floats(2, offset_group * 6, 3, 3)), **attrs)


def boxes(draw, count):
    corners = draw.floats(count, 2, low=-3, high=8)
    return np.hstack([corners, corners + draw.floats(count, 2, low=0, high=8)])


@drawn("RoiAlign")
def test_roi_align(draw):
    count = draw.integer(1, 4)
    attrs = {
        "coordinate_transformation_mode": draw.choice("half_pixel", "output_half_pixel"),
        "mode": draw.choice("avg", "max"),
        "output_height": draw.integer(1, 3),
        "output_width": draw.integer(1, 3),
        "sampling_ratio": draw.integer(0, 2),
        "spatial_scale": draw.maybe(0.5),
    }
    draw.check(draw.floats(2, 3, 7, 8), boxes(draw, count), draw.rng.integers(0, 2, count), **attrs)


@drawn("MaxRoiPool")
def test_max_roi_pool(draw):
    rois = np.hstack([draw.rng.integers(0, 2, (4, 1)).astype("f4"), np.round(boxes(draw, 4))])
    draw.check(draw.floats(2, 3, 7, 8), rois, pooled_shape=draw.integers(1, 4, 2), spatial_scale=draw.maybe(0.5))


@drawn("NonMaxSuppression")
def test_non_max_suppression(draw):
    limits = [np.int64([draw.integer(0, 9)]), np.float32([draw.real(0, 0.5)]), draw.maybe(np.float32([0]))]
    scores = np.round(draw.floats(2, 3, 12) * 2)  # with ties
    draw.check(boxes(draw, 24).reshape(2, 12, 4), scores, *limits, center_point_box=draw.flag())
