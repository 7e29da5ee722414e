"""Average and maximum pooling, with their gradients."""

from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, DType
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.nn.windows import quotient, size_of, sizes_of
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.nn.convolutions import elements_of, spread
from graphferry.mappings.from_tf.nn.windows import DataFormat, SpatialWindow, ranked
from graphferry.mappings.from_tf.registry import from_tf

CONSTANT_WINDOW = "ksize and strides must be constants"


@from_tf("AvgPool", "AvgPool3D")
def average_pool(b: Builder, x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str) -> Value:
    layout, window = _parse(data_format, ksize, strides, padding)
    x = layout.to_channels_first(b, x)
    if pads := window.padding_attrs(b, x):
        y = b.AveragePool(x, count_include_pad=0, **_shape_attrs(window), **pads)
    else:
        ones = b.full([1, 1, *sizes_of(b, x)[2:]], 1, x.dtype)
        y = _padded_average(b, x, window) / _padded_average(b, ones, window)
    return layout.from_channels_first(b, y)


@from_tf("MaxPool", "MaxPool3D")
def max_pool(
    b: Builder, x: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str, explicit_paddings: Ints = ()
) -> Value:
    if data_format == "NHWC" and tuple(ksize) == tuple(strides) == (1, 1, 1, ksize[-1]) and ksize[-1] > 1:
        *outer, channels = sizes_of(b, ranked(b, x, 4))
        return b.ReduceMax(b.reshape(x, [*outer, quotient(channels, ksize[-1]), ksize[-1]]), [4], keepdims=0)
    layout, window = _parse(data_format, ksize, strides, padding, explicit_paddings)
    x = layout.to_channels_first(b, x)
    pads = window.padding_attrs(b, x)
    y = b.MaxPool(x if pads else window.pad(b, x, mode="edge"), **_shape_attrs(window), **pads or {})
    return layout.from_channels_first(b, y)


@from_tf("MaxPoolV2", limits=CONSTANT_WINDOW)
def max_pool_v2(b: Builder, x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str) -> Value:
    return max_pool(b, x, **_constant_window(ksize, strides), padding=padding, data_format=data_format)


@from_tf("MaxPoolWithArgmax")
def max_pool_with_argmax(
    b: Builder, x: Value, *, ksize: Ints, strides: Ints, padding: str, include_batch_in_index: bool, Targmax: DType
) -> tuple[Value, Value]:
    layout, window = _parse("NHWC", ksize, strides, padding)
    x = layout.to_channels_first(b, x)
    y, positions = (layout.from_channels_first(b, value) for value in _maxima(b, x, window))
    _, channels, height, width = sizes_of(b, x)
    if include_batch_in_index:
        positions = positions + b.Unsqueeze(b.arange(size_of(b, x, 0)), [1, 2, 3]) * (height * width)
    return y, b.cast(positions * channels + b.arange(channels), Targmax)


@from_tf("AvgPoolGrad", "AvgPool3DGrad")
def average_pool_gradient(
    b: Builder, shape: Value, gradient: Value, *, ksize: Ints, strides: Ints, padding: str, data_format: str
) -> Value:
    layout, window = _parse(data_format, ksize, strides, padding)
    sizes = layout.spatial(elements_of(b, shape, layout.rank))
    gradient = layout.to_channels_first(b, gradient)
    batch, channels, *positions = sizes_of(b, gradient)
    coverage = _padded_average(b, b.full([1, 1, *sizes], 1, gradient.dtype), window)
    shares = b.reshape(gradient / coverage, [batch * channels, 1, *positions])
    ones = b.full([1, 1, *window.kernel], 1, gradient.dtype)
    y = spread(b, shares, ones / b.ReduceSum(ones), 1, window, sizes)
    return layout.from_channels_first(b, b.reshape(y, [batch, channels, *sizes]))


@from_tf("MaxPoolGrad", "MaxPool3DGrad")
def max_pool_gradient(
    b: Builder,
    x: Value,
    _: Value,
    gradient: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    data_format: str,
    explicit_paddings: Ints = (),
) -> Value:
    layout, window = _parse(data_format, ksize, strides, padding, explicit_paddings)
    x, gradient = layout.to_channels_first(b, x), layout.to_channels_first(b, gradient)
    return layout.from_channels_first(b, _unpool(b, x, _maxima(b, x, window)[1], gradient, axis=2))


@from_tf("MaxPoolGradV2", limits=CONSTANT_WINDOW)
def max_pool_gradient_v2(
    b: Builder, x: Value, y: Value, gradient: Value, ksize: Value, strides: Value, *, padding: str, data_format: str
) -> Value:
    window = _constant_window(ksize, strides)
    return max_pool_gradient(b, x, y, gradient, **window, padding=padding, data_format=data_format)


@from_tf("MaxPoolGradWithArgmax", ignores=("ksize", "strides", "padding"))
def max_unpool(b: Builder, x: Value, gradient: Value, argmax: Value, *, include_batch_in_index: bool) -> Value:
    return _unpool(b, x, b.cast(argmax, INT64), gradient, axis=0 if include_batch_in_index else 1)


def _parse(
    data_format: str, ksize: Ints, strides: Ints, padding: str, explicit_paddings: Ints = ()
) -> tuple[DataFormat, SpatialWindow]:
    layout = DataFormat.parse(data_format)
    kernel = layout.spatial_only(ksize, "a window")
    window = layout.window(kernel, strides, padding, explicit_paddings=explicit_paddings)
    if any(pad >= size for pad, size in zip(window.fixed_pads or (), kernel * 2, strict=False)):
        raise Unsupported("padding must be smaller than the window")
    return layout, window


def _constant_window(ksize: Value, strides: Value) -> dict[str, Any]:
    return {"ksize": ksize.require_constant("ksize").tolist(), "strides": strides.require_constant("strides").tolist()}


def _shape_attrs(window: SpatialWindow) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.strides}


def _padded_average(b: Builder, x: Value, window: SpatialWindow) -> Value:
    return b.AveragePool(window.pad(b, x), **_shape_attrs(window))


def _maxima(b: Builder, x: Value, window: SpatialWindow) -> tuple[Value, Value]:
    """Each window's maximum, and where it first occurs in the flattened spatial axes."""
    pads = window.padding_attrs(b, x)
    padded = x if pads else window.pad(b, x, mode="edge")
    y, indices = b.many("MaxPool", padded, outputs=2, **_shape_attrs(window), **pads or {})
    positions = b.Mod(indices, _area(b, padded))
    if pads:
        return y, positions
    unpadded = b.reshape(b.arange(_area(b, x)), [1, 1, *sizes_of(b, x)[2:]])
    return y, b.Gather(b.reshape(window.pad(b, unpadded, mode="edge"), [-1]), positions)


def _area(b: Builder, x: Value) -> Value:
    return b.ReduceProd(b.Shape(x, start=2), keepdims=0)


def _unpool(b: Builder, x: Value, indices: Value, updates: Value, axis: int) -> Value:
    """Zeros like `x`, plus `updates` at `indices`, which count through the axes from `axis` on."""
    zeros = b.Flatten(b.full(b.Shape(x), 0, updates.dtype), axis=axis)
    sums = b.ScatterElements(
        zeros, b.Flatten(indices, axis=axis), b.Flatten(updates, axis=axis), axis=1, reduction="add"
    )
    return b.reshape(sums, b.Shape(x))
