"""The ops that a gradient tape leaves in a graph."""

import numpy as np

from harness.differential import case
from harness.draw import INDICES, WIDE_FLOATS
from harness.tensorflow import tf


@case("BroadcastGradientArgs")
def test_broadcast_axes(draw):
    shape, dtype = draw.shape(), draw.choice(INDICES)
    return draw.call(*(draw.operand(draw.broadcastable(shape), dtype, static=()) for _ in range(2)))


@case("MirrorPadGrad")
def test_mirror_pad(draw):
    shape, mode = draw.shape((1, 3), empty=False), draw.choice(["REFLECT", "SYMMETRIC"])
    paddings = np.array([draw.integers(0, size - (mode == "REFLECT"), 2) for size in shape], "int32")
    return draw.call(draw.tensor(shape + paddings.sum(1), draw.choice(WIDE_FLOATS)), draw.operand(paddings), mode)


@case("ResizeBilinearGrad", "ResizeBicubicGrad", "ResizeNearestNeighborGrad")
def test_resize(draw):
    batch, *sizes, channels = shape = draw.shape(4, high=7, empty=False)
    original = draw.operand(sizes) if "Nearest" in draw.op else draw.tensor(shape)
    attrs = draw.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    return draw.call(draw.tensor([batch, *draw.integers(1, 9, 2), channels]), original, **attrs)


@case("LRNGrad")
def test_local_response_norm(draw):
    shape = draw.shape(4, high=6, empty=False)
    attrs = {"depth_radius": draw.integer(0, 3), "bias": 1.5, "alpha": draw.real(0.1, 1), "beta": draw.real(0.3, 1)}
    x = draw.tensor(shape)
    return draw.call(draw.tensor(shape), x, tf.nn.lrn(x, **attrs), **attrs)


@case("FakeQuantWithMinMaxArgsGradient", "FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient")
def test_fake_quantization(draw):
    shape, attrs = draw.shape((1, 4), empty=False), {"num_bits": draw.choice([2, 8]), "narrow_range": draw.flag()}
    low = draw.array(shape[-1:] if "Channel" in draw.op else [], low=-2, high=0.5)
    ends = [float(end) if "Args" in draw.op else draw.operand(end) for end in (low, low + 2)]
    return draw.call(draw.tensor(shape), draw.tensor(shape), *ends, **attrs)
