"""Convolutions, and their transposes with respect to the input and to the filter."""

from collections.abc import Sequence

from graphferry.ir.builder import Builder
from graphferry.ir.errors import ShapeMismatch, Unsupported
from graphferry.ir.graph import Attributes
from graphferry.ir.ops.nn.windows import Size, at_least_zero, quotient, sizes_of
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.nn.windows import DataFormat, SpatialWindow, fixed_size, ranked
from graphferry.mappings.from_tf.registry import from_tf

_UNDILATED = "a depthwise gradient cannot be dilated"


@from_tf("Conv3D", limits="where a stride exceeds the kernel by 2 or more, SAME pads as TensorFlow does with oneDNN")
@from_tf("Conv2D", "DepthwiseConv2dNative")
def convolution(
    b: Builder,
    x: Value,
    filter: Value,
    *,
    op: str,
    strides: Ints,
    padding: str,
    data_format: str,
    dilations: Ints = (),
    explicit_paddings: Ints = (),
) -> Value:
    layout = DataFormat.parse(data_format)
    x, filter = layout.to_channels_first(b, x), ranked(b, filter, layout.rank)
    window = layout.window(sizes_of(b, filter)[:-2], strides, padding, dilations, explicit_paddings)
    if "Depthwise" in op and not any(isinstance(dim, int) for dim in (x.shape[1], filter.shape[2])):
        return _depthwise_on_any_channels(b, x, filter, window, layout)
    return layout.from_channels_first(b, convolve(b, x, *_weights(b, op, filter, x.shape[1]), window))


def _depthwise_on_any_channels(b: Builder, x: Value, filter: Value, window: SpatialWindow, layout: DataFormat) -> Value:
    """Conv has a fixed number of groups, so each channel's patches are multiplied with its filters instead."""
    patches = window.patches(b, x)
    (batch, channels, height, width, rows, columns), multiplier = sizes_of(b, patches), sizes_of(b, filter)[3]
    filters = b.reshape(b.Transpose(filter, perm=[2, 3, 0, 1]), [channels, multiplier, rows * columns])
    y = filters @ b.move_axis(b.reshape(patches, [batch, channels, height * width, rows * columns]), 2, 3)
    return layout.from_channels_first(b, b.reshape(y, [batch, channels * multiplier, height, width]))


@from_tf("Conv", ignores=("groups",), limits="in 3D, as Conv3D")  # the filter's shape gives the groups
def convolution_of_any_rank(
    b: Builder,
    x: Value,
    filter: Value,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints,
    data_format: str,
    dilations: Ints,
    batch_dims: int,
) -> Value:
    layout = DataFormat(len(strides), data_format == "CHANNELS_FIRST")
    x, filter = ranked(b, x, layout.rank + batch_dims - 1), ranked(b, filter, layout.rank)
    sizes = sizes_of(b, x)
    x = layout.to_channels_first(b, x if batch_dims == 1 else b.reshape(x, [-1, *sizes[batch_dims:]]))
    window = layout.window(sizes_of(b, filter)[:-2], strides, padding, dilations, explicit_paddings)
    y = layout.from_channels_first(b, convolve(b, x, *_weights(b, "Conv", filter, x.shape[1]), window))
    return y if batch_dims == 1 else b.reshape(y, [*sizes[:batch_dims], *sizes_of(b, y)[1:]])


@from_tf(
    "Conv2DBackpropInput",
    "Conv3DBackpropInput",
    "Conv3DBackpropInputV2",
    "DepthwiseConv2dNativeBackpropInput",
    limits=_UNDILATED,
)
def transposed_convolution(
    b: Builder,
    target: Value,
    filter: Value,
    x: Value,
    *,
    op: str,
    strides: Ints,
    padding: str,
    dilations: Ints,
    data_format: str = "NDHWC",
    explicit_paddings: Ints = (),
) -> Value:
    layout = _gradient_layout(op, data_format, dilations)
    x, filter = layout.to_channels_first(b, x), ranked(b, filter, layout.rank)
    shape = b.Shape(target) if op == "Conv3DBackpropInput" else target
    if shape.static_shape == (2,):  # the height and width alone
        sizes, channels = elements_of(b, shape, 2), None
    else:
        every = elements_of(b, shape, layout.rank)
        sizes, channels = layout.spatial(every), every[layout.channel_axis]
    window = layout.window(sizes_of(b, filter)[:-2], strides, padding, dilations, explicit_paddings)
    return layout.from_channels_first(b, spread(b, x, *_weights(b, op, filter, channels), window, sizes))


@from_tf(
    "Conv2DBackpropFilter",
    "Conv3DBackpropFilter",
    "Conv3DBackpropFilterV2",
    "DepthwiseConv2dNativeBackpropFilter",
    limits=_UNDILATED,
)
def filter_gradient(
    b: Builder,
    x: Value,
    target: Value,
    gradient: Value,
    *,
    op: str,
    strides: Ints,
    padding: str,
    dilations: Ints,
    data_format: str = "NDHWC",
    explicit_paddings: Ints = (),
) -> Value:
    """A convolution in which the batch plays the channels, and strides and dilations change places."""
    layout = _gradient_layout(op, data_format, dilations)
    shape = b.Shape(target) if op == "Conv3DBackpropFilter" else target
    *kernel, depth, count = elements_of(b, shape, layout.rank)
    window = layout.window(kernel, strides, padding, dilations, explicit_paddings)
    x = window.pad(b, layout.to_channels_first(b, x))
    groups = fixed_size(x, 1, "the number of channels") if "Depthwise" in op else groups_of(x.shape[1], depth)
    batch, channels, *sizes = sizes_of(b, x)
    per_group = quotient(channels, groups)
    x = b.Transpose(b.reshape(x, [batch, groups, per_group, *sizes]), perm=[2, 1, 0, *range(3, layout.rank + 1)])
    x = b.reshape(x, [per_group, groups * batch, *sizes])
    gradient = b.move_axis(layout.to_channels_first(b, gradient), 1, 0)
    y = b.Conv(x, gradient, group=groups, strides=window.dilations, dilations=window.strides)
    axes = list(range(2, layout.rank))
    y = b.Slice(y, [0] * len(axes), kernel, axes)
    return b.reshape(b.Transpose(y, perm=[*axes, 0, 1]), [*kernel, depth, count])


def _gradient_layout(op: str, data_format: str, dilations: Ints) -> DataFormat:
    if "Depthwise" in op and max(dilations) > 1:
        raise Unsupported(
            f"{op} with dilations is not supported, as TensorFlow does not compute that gradient on a CPU"
        )
    return DataFormat.parse(data_format)


def elements_of(b: Builder, vector: Value, count: int) -> list[Size]:
    """The elements of a vector of sizes: as ints where they are known."""
    vector = b.sizes(vector)
    if vector.static_shape not in (None, (count,)):
        raise ShapeMismatch(f"expected {count} sizes, but got {vector.shape[0]}")
    elements = [b.Gather(vector, index) for index in range(count)]
    return [element if (known := element.ints()) is None else known[0] for element in elements]


def spread(b: Builder, x: Value, weights: Value, groups: int, window: SpatialWindow, sizes: Sequence[Size]) -> Value:
    """The transpose of a convolution whose input has the spatial `sizes`."""
    attrs: Attributes = {"group": groups, "strides": window.strides, "dilations": window.dilations}
    steps = zip(sizes_of(b, x)[2:], window.strides, window.extents, strict=True)
    surplus = [(n - 1) * stride + extent - size for (n, stride, extent), size in zip(steps, sizes, strict=True)]
    count = len(sizes)
    if window.fixed_pads is None:
        starts = [quotient(at_least_zero(total), 2) for total in surplus]
    else:
        starts = list(window.fixed_pads[:count])
    known = b.vector([*starts, *(total - start for total, start in zip(surplus, starts, strict=True))]).ints()
    if known is not None:
        pads, extra = [max(pad, 0) for pad in known], [max(-pad, 0) for pad in known[count:]]
        return b.ConvTranspose(x, weights, pads=pads, output_padding=extra, **attrs)
    y = b.ConvTranspose(x, weights, output_padding=[stride - 1 for stride in window.strides], **attrs)
    stops = [start + size for start, size in zip(starts, sizes, strict=True)]
    y = b.Slice(y, starts, stops, list(range(2, 2 + count)))
    y.refine([None, None, *(size if isinstance(size, int) else None for size in sizes)])
    return y


def convolve(b: Builder, x: Value, weights: Value, groups: int, window: SpatialWindow) -> Value:
    padding = window.padding_attrs(b, x)
    return b.Conv(
        x if padding else window.pad(b, x),
        weights,
        group=groups,
        kernel_shape=window.kernel if all(isinstance(size, int) for size in window.kernel) else None,
        strides=window.strides,
        dilations=window.dilations,
        **padding or {},
    )


def _weights(b: Builder, op: str, filter: Value, channels: object) -> tuple[Value, int]:
    """A filter in ONNX's layout, and the number of groups."""
    if "Depthwise" in op:
        *kernel, _, multiplier = sizes_of(b, filter)
        groups = channels if isinstance(channels, int) else fixed_size(filter, -2, "the number of channels")
        filter = b.reshape(filter, [*kernel, 1, groups * multiplier])
    else:
        groups = groups_of(channels, filter.shape[-2])
    rank = filter.rank
    return b.Transpose(filter, perm=[rank - 1, rank - 2, *range(rank - 2)]), groups


def groups_of(channels: object, depth: object) -> int:
    """One group where either size is dynamic: the convolution fails when it runs if that does not hold."""
    if not isinstance(channels, int) or not isinstance(depth, int) or channels == depth:
        return 1
    if not depth or channels % depth:
        raise ShapeMismatch(f"the input has {channels} channels, which is no multiple of the filter's {depth}")
    return channels // depth
