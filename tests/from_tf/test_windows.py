"""Convolutions, pools and patches against TensorFlow."""

import numpy as np

from harness.differential import case
from harness.draw import FLOATS, NUMBERS, WIDE_FLOATS
from harness.images import arranged, as_old_graph
from harness.tensorflow import tf


class Geometry:
    """An input's sizes, and a window that fits it."""

    def __init__(self, draw, count=None, *, explicit=False, dilated=False, any_format=True):
        count = count or (3 if "3D" in draw.op or "Volume" in draw.op else 2)
        spatial = "DHW"[-count:]
        self.format = f"NC{spatial}" if any_format and draw.flag(0.3) else f"N{spatial}C"
        self.batch = 0 if draw.flag(0.05) else draw.integer(1, 2)
        self.kernel, self.strides = draw.integers(1, 3, count), draw.integers(1, draw.choice([1, 2, 4]), count)
        self.dilations = draw.integers(1, 3 if dilated and draw.flag() else 1, count)
        self.padding = draw.choice(["SAME", "SAME", "VALID", "EXPLICIT"][: 3 + explicit])
        self.pads = [draw.integers(0, size - 1 if self.padding == "EXPLICIT" else 0, 2) for size in self.kernel]
        spans = (np.array(self.kernel) - 1) * self.dilations + 1
        self.sizes = [draw.integer(1 if self.padding == "SAME" else span, span + 5) for span in spans]
        reach = np.array(self.sizes) + (0 if self.padding == "SAME" else np.sum(self.pads, 1) - spans + 1)
        self.places = (-(-reach // self.strides)).tolist()
        self.attrs = {"strides": self.per_axis(self.strides), "padding": self.padding}
        if any_format:
            self.attrs["data_format"] = self.format
        if self.padding == "EXPLICIT":
            self.attrs["explicit_paddings"] = np.ravel(self.per_axis(self.pads, [0, 0])).tolist()

    def per_axis(self, spatial, neutral=1):
        return arranged(self.format, neutral, spatial, neutral)

    def input_shape(self, channels):
        return arranged(self.format, self.batch, self.sizes, channels)

    def output_shape(self, channels):
        return arranged(self.format, self.batch, self.places, channels)


def convolution(draw, count=None):
    """The geometry, and the shapes of the input, the filter and the output."""
    is_retired = draw.op in ("Conv3DBackpropInput", "Conv3DBackpropFilter")
    if is_retired:
        as_old_graph()
    geometry = Geometry(draw, count, explicit="3D" not in draw.op, dilated=True, any_format=not is_retired)
    geometry.batch = max(geometry.batch, 1)  # for an empty one, many of TensorFlow's kernels give the input's shape
    geometry.attrs["dilations"] = geometry.per_axis(geometry.dilations)
    depth, count, groups = draw.integer(1, 3), draw.integer(1, 3), draw.choice([1, 1, 2])
    if "Depthwise" in draw.op:
        return (
            geometry,
            geometry.input_shape(depth),
            [*geometry.kernel, depth, count],
            geometry.output_shape(depth * count),
        )
    filter = [*geometry.kernel, depth, count * groups]
    return geometry, geometry.input_shape(depth * groups), filter, geometry.output_shape(count * groups)


def activations(draw, geometry, shape, dtype):
    return draw.input(draw.array(shape, dtype), static=[geometry.format.index("C")])


@case("Conv2D", "Conv3D", "DepthwiseConv2dNative", narrows="Conv2D Conv3D DepthwiseConv2dNative")
def test_convolution(draw):
    (geometry, x, filter, _), dtype = convolution(draw), draw.choice(FLOATS)
    if draw.op == "Conv3D" and max(np.subtract(geometry.strides, geometry.kernel)) > 1:
        dtype = "float32"  # TensorFlow's kernel for the other dtypes then pads by a negative amount
    weights = draw.operand(draw.array(filter, dtype), static=[-2])
    return draw.call(activations(draw, geometry, x, dtype), weights, **geometry.attrs)


@case("DepthwiseConv2dNative")
def test_depthwise_convolution_on_any_number_of_channels(draw):
    geometry, x, filter, _ = convolution(draw)
    return draw.call(draw.tensor(x), draw.tensor(filter), **geometry.attrs)


@case("Conv")
def test_convolution_of_any_rank(draw):
    geometry, x, filter, _ = convolution(draw, draw.integer(2, 3))
    if len(geometry.kernel) == 3 and max(np.subtract(geometry.strides, geometry.kernel)) > 1:
        geometry.attrs["strides"] = [1] * 5  # TensorFlow would pad by a negative amount
    extra, channel_axis = draw.shape((0, 1), empty=False), geometry.format.index("C")
    attrs = geometry.attrs | {"data_format": "CHANNELS_FIRST" if channel_axis == 1 else "CHANNELS_LAST"}
    data = draw.input(draw.array([*extra, *x]), static=[len(extra) + channel_axis])
    groups = x[channel_axis] // filter[-2]
    return draw.call(data, draw.operand(draw.array(filter)), batch_dims=1 + len(extra), groups=groups, **attrs)


@case(
    "Conv2DBackpropInput",
    "Conv3DBackpropInput",
    "Conv3DBackpropInputV2",
    "DepthwiseConv2dNativeBackpropInput",
    refuses="Depthwise.* with dilations",
    narrows="Conv2DBackpropInput Conv3DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
)
def test_transposed_convolution(draw):
    (geometry, x, filter, y), dtype = convolution(draw), draw.choice(WIDE_FLOATS)
    if draw.op == "Conv3DBackpropInput":
        target = activations(draw, geometry, x, dtype)
    elif draw.op == "Conv2DBackpropInput" and draw.flag(0.2) and x[geometry.format.index("C")] == filter[-2]:
        target = draw.operand(geometry.sizes)
    else:
        target = tf.shape(activations(draw, geometry, x, dtype))
    return draw.call(target, draw.operand(draw.array(filter, dtype)), draw.tensor(y, dtype), **geometry.attrs)


@case(
    "Conv2DBackpropFilter",
    "Conv3DBackpropFilter",
    "Conv3DBackpropFilterV2",
    "DepthwiseConv2dNativeBackpropFilter",
    refuses="Depthwise.* with dilations",
)
def test_filter_gradient(draw):
    geometry, x, filter, y = convolution(draw)
    target = draw.operand(draw.array(filter)) if draw.op == "Conv3DBackpropFilter" else filter
    return draw.call(activations(draw, geometry, x, "float32"), target, draw.tensor(y), **geometry.attrs)


@case("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D", "MaxPoolV2", unranked=True)
def test_pool(draw):
    geometry = Geometry(draw, explicit=draw.op == "MaxPool")
    dtype = draw.choice((*FLOATS, "int32", "uint8") if draw.op in ("MaxPool", "MaxPoolV2") else FLOATS)
    x = draw.tensor(geometry.input_shape(draw.integer(1, 3)), dtype)
    return draw.call(x, ksize=geometry.per_axis(geometry.kernel), **geometry.attrs)


@case("MaxPool", unranked=True)
def test_pool_over_depth(draw):
    window = [1, 1, 1, draw.integer(2, 3)]
    x = draw.tensor((np.array(draw.shape(4, empty=False)) * window).tolist(), "float64")
    return draw.call(x, ksize=window, strides=window, padding=draw.choice(["SAME", "VALID"]))


@case("MaxPoolWithArgmax", "MaxPoolGradWithArgmax")
def test_pool_with_argmax(draw):
    geometry, channels = Geometry(draw, any_format=False), draw.integer(1, 3)
    x = draw.input(draw.array(geometry.input_shape(channels), draw.choice(WIDE_FLOATS)).round())  # with ties
    attrs = geometry.attrs | {"ksize": geometry.per_axis(geometry.kernel), "include_batch_in_index": draw.flag()}
    y, argmax = tf.raw_ops.MaxPoolWithArgmax(input=x, **attrs)
    return (y, argmax) if draw.op == "MaxPoolWithArgmax" else draw.call(x, y, argmax, **attrs)


@case("AvgPoolGrad", "AvgPool3DGrad", "MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad")
def test_pool_gradient(draw):
    geometry, channels = Geometry(draw, explicit=draw.op == "MaxPoolGrad", any_format=False), draw.integer(1, 3)
    geometry.batch = max(geometry.batch, 1)  # TensorFlow aborts on an empty one
    x, gradient = draw.tensor(geometry.input_shape(channels)), draw.tensor(geometry.output_shape(channels))
    attrs = geometry.attrs | {"ksize": geometry.per_axis(geometry.kernel)}
    if draw.op.startswith("Avg"):
        return draw.call(tf.shape(x), gradient, **attrs)
    return draw.call(x, getattr(tf.raw_ops, draw.op.replace("Grad", ""))(input=x, **attrs), gradient, **attrs)


@case("ExtractImagePatches", "ExtractVolumePatches", unranked=True)
def test_patches(draw):
    geometry = Geometry(draw, dilated="Image" in draw.op, any_format=False)
    rates = {"rates": geometry.per_axis(geometry.dilations)} if "Image" in draw.op else {}
    x = draw.tensor(geometry.input_shape(draw.integer(1, 3)), draw.choice(NUMBERS))
    return draw.call(x, ksizes=geometry.per_axis(geometry.kernel), **rates, **geometry.attrs)


@case("Dilation2D", unranked=True)
def test_dilation(draw):
    geometry, channels = Geometry(draw, dilated=True, any_format=False), draw.integer(1, 3)
    dtype = draw.choice((*FLOATS, "int32"))
    x, filter = draw.tensor(geometry.input_shape(channels), dtype), draw.tensor([*geometry.kernel, channels], dtype)
    return draw.call(x, filter, rates=geometry.per_axis(geometry.dilations), **geometry.attrs)


@case("DepthToSpace", "SpaceToDepth", unranked=True)
def test_blocks(draw):
    size = draw.integer(2, 3)
    factors = [1, 1, 1, size * size] if draw.op == "DepthToSpace" else [1, size, size, 1]
    shape = (np.array(draw.shape(4, high=3)) * factors).tolist()
    return draw.call(draw.tensor(shape, draw.choice(NUMBERS)), block_size=size)
