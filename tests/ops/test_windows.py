"""Convolutions, pools and the ops that move blocks."""

import math

import numpy as np
import pytest

from graphferry.ir.builder import Builder
from graphferry.ir.errors import InvalidModel
from harness.single_op import Draw, Fixed, drawn, runtime


def window(draw, rank, *, auto_pads=("VALID", "SAME_UPPER", "SAME_LOWER")):
    """Attributes, and spatial sizes that they fit. ONNX Runtime pads SAME only for dense windows that touch."""
    kernel = draw.integers(1, 3, rank)
    attrs = {"kernel_shape": kernel, "auto_pad": draw.choice(None, None, None, *auto_pads)}
    if (attrs["auto_pad"] or "").startswith("SAME"):
        return attrs | {"strides": [draw.integer(1, size) for size in kernel]}, draw.integers(1, 7, rank)
    attrs |= {"strides": draw.maybe(draw.integers(1, 3, rank)), "dilations": draw.maybe(draw.integers(1, 2, rank))}
    if not attrs["auto_pad"]:
        attrs["pads"] = [draw.integer(0, size - 1) for size in kernel * 2]
    return attrs, draw.integers(5, 8, rank)


@drawn("Conv", "ConvTranspose")
def test_convolution(draw):
    attrs, sizes = window(draw, draw.integer(1, 3))
    group, depth, filters, batch = *draw.integers(1, 3, 3), draw.integer(1, 2)
    channels = (group * filters, depth) if draw.op == "Conv" else (group * depth, filters)
    w = draw.floats(*channels, *attrs["kernel_shape"])
    if draw.op == "ConvTranspose" and attrs["strides"] and draw.flag():
        attrs["output_padding"] = [draw.integer(0, stride - 1) for stride in attrs["strides"]]
    attrs["kernel_shape"] = draw.maybe(attrs["kernel_shape"])
    bias = draw.maybe(draw.floats(group * filters))
    draw.check(draw.floats(batch, group * depth, *sizes), draw.choice(w, Fixed(w)), bias, group=group, **attrs)


@drawn("Conv")
def test_depthwise_convolution(draw):
    attrs, sizes = window(draw, draw.integer(1, 3))
    w = draw.floats(5, 1, *attrs["kernel_shape"])
    draw.check(draw.floats(draw.integer(1, 2), 5, *sizes), w, draw.maybe(draw.floats(5)), group=5, **attrs)


@drawn("ConvTranspose")
def test_transposed_convolution_to_a_shape(draw):
    sizes, strides = draw.integers(3, 5, 2), draw.integers(1, 3, 2)
    shape = [(size - 1) * stride + draw.integer(1, 2 + stride) for size, stride in zip(sizes, strides, strict=True)]
    attrs = {"strides": strides, "output_shape": shape, "auto_pad": draw.choice(None, "SAME_UPPER", "SAME_LOWER")}
    draw.check(draw.floats(1, 2, *sizes), draw.floats(2, 3, 3, 3), draw.floats(3), **attrs)


@drawn("MaxPool", "AveragePool", "LpPool")
def test_pool(draw):
    attrs, sizes = window(draw, draw.integer(1, 3))
    attrs |= {
        "MaxPool": {"storage_order": draw.flag(), "outputs": draw.integer(1, 2)},
        "AveragePool": {"count_include_pad": draw.flag()},
        "LpPool": {"p": draw.integer(1, 3)},
    }[draw.op]
    # Here ONNX Runtime contradicts ONNX's node tests, which hold that case.
    is_disputed = attrs.get("count_include_pad") and attrs.get("dilations")
    attrs["ceil_mode"] = 0 if is_disputed else draw.flag()
    x = np.round(draw.floats(2, 2, *sizes) * 2)  # with ties
    draw.check(x.astype(draw.choice("f4", "i1")) if draw.op == "MaxPool" else x, **attrs)


@drawn("MaxPool", "AveragePool")
def test_pool_of_four_dims_is_two_pools_of_two(draw):
    x, attrs = draw.floats(1, 1, 4, 5, 4, 5), {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [1, 1, 1, 1]}
    (inner,) = runtime(draw.op, x.reshape(4, 5, 4, 5), **attrs)
    (outer,) = runtime(draw.op, inner.transpose(2, 3, 0, 1).copy(), **attrs)
    expected = [outer.transpose(2, 3, 0, 1)[None, None]]
    draw.check(x, expected=expected, **{name: attr * 2 for name, attr in attrs.items()})


@pytest.mark.parametrize(
    ("mode", "size", "expected"),
    [
        ("max", 1, [-1]),
        ("max", 3, [-1, -2, -4]),
        ("average", 3, [-1, -3, -4]),
        ("average_no_padding", 3, [-1.5, -3, -4]),
    ],
)
def test_pool_with_an_explicit_output_size(mode, size, expected):
    x, attrs = np.float32([[[-1, -2, -3, -4]]]), {"kernel_shape": [3], "strides": [2], "pads": [1, 0]}
    Draw("SizedPool", 0).check(x, expected=[np.float32([[expected]])], mode=mode, output_size=[size], **attrs)


@drawn("SizedPool")
def test_pool_told_the_size_that_ceil_mode_gives(draw):
    attrs, sizes = window(draw, draw.integer(1, 3), auto_pads=())
    x, mode = draw.floats(2, 2, *sizes), draw.choice("max", "average", "average_no_padding")
    op, counting = ("MaxPool", {}) if mode == "max" else ("AveragePool", {"count_include_pad": mode == "average"})
    (y,) = runtime(op, x, ceil_mode=1, **attrs, **counting)
    draw.check(x, expected=[y], mode=mode, output_size=y.shape[2:], **attrs)


@drawn("MaxPool", "AveragePool", "LpPool", "Conv")
def test_window_over_an_empty_batch(draw):
    attrs, sizes = window(draw, draw.integer(1, 3))
    x, weights = draw.floats(1, 2, *sizes), [draw.floats(2, 1, *attrs["kernel_shape"])] * (draw.op == "Conv")
    attrs |= {"group": 2} if weights else {}
    draw.check(x[:0], *weights, expected=[runtime(draw.op, x, *weights, **attrs)[0][:0]], **attrs)


@drawn("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def test_global_pool(draw):
    p = draw.integer(1, 3) if draw.op == "GlobalLpPool" else None
    draw.check(draw.floats(*draw.integers(1, 4, draw.integer(3, 5))), p=p)


@drawn("DepthToSpace", "SpaceToDepth")
def test_depth_and_space(draw):
    size = draw.integer(1, 3)
    draw.check(draw.floats(2, 2 * size * size, size, 2 * size), blocksize=size, mode=draw.choice("DCR", "CRD"))


@drawn("Col2Im")
def test_col2im(draw):
    """Held against a ConvTranspose with one filter for each tap, which is the same sum."""
    rank = draw.integer(2, 3)
    attrs, _ = window(draw, rank, auto_pads=())
    block = attrs.pop("kernel_shape")
    taps = math.prod(block)
    x, one_hots = draw.floats(2, 2 * taps, *draw.integers(4, 5, rank)), np.tile(np.eye(taps, dtype="f4"), (2, 1))
    (image,) = runtime("ConvTranspose", x, one_hots.reshape(-1, 1, *block), group=2, **attrs)
    draw.check(x.reshape(2, 2 * taps, -1), Fixed(image.shape[2:]), Fixed(block), expected=[image], **attrs)


@drawn("MaxUnpool")
def test_max_unpool(draw):
    rank = draw.integer(1, 3)
    attrs = {"kernel_shape": draw.integers(2, 3, rank), "strides": draw.integers(1, 2, rank)}
    x = draw.floats(2, 2, *draw.integers(4, 7, rank))
    draw.check(*runtime("MaxPool", x, outputs=2, **attrs), Fixed(x.shape), **attrs)


@drawn("CenterCropPad")
def test_center_crop_pad(draw):
    axes = draw.choice(None, [0], [-1, 0])
    draw.check(draw.floats(*draw.integers(1, 6, 3)), Fixed(draw.integers(1, 6, len(axes or "all"))), axes=axes)


@pytest.mark.parametrize(
    ("weights", "attrs", "message"),
    [
        ((4, 2, 3), {}, "channels"),
        ((4, 3, 9), {}, "does not fit"),
        ((4, 3, 3), {"strides": [0]}, "strides"),
        ((4, 3, 3), {"pads": [1]}, "pads"),
        ((4, 3, 3), {"auto_pad": "SAME"}, "auto_pad"),
        ((4, 1, 3), {"group": 3}, "groups"),
    ],
)
def test_ill_formed_convolution_is_refused(weights, attrs, message):
    with Builder() as b, pytest.raises(InvalidModel, match=message):
        b.Conv(b.input("x", "float32", [1, 3, 5]), np.ones(weights, "float32"), **attrs)
