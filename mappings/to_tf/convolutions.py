"""Conv and ConvTranspose, channels last. Only forms that have a gradient on a CPU are used."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from graphferry.ir.builder import END, Builder
from graphferry.ir.dtypes import INT32, is_float
from graphferry.ir.graph import Node
from graphferry.ir.ops.nn.convolutions import transposed_crops
from graphferry.ir.ops.nn.windows import Size, Window, size_of, sizes_of, windows_of
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.windows import (
    MOST_SPATIAL_AXES,
    Sliding,
    is_cropped_as_same,
    pad,
    to_channels_first,
    to_channels_last,
    to_channels_last_weights,
)
from graphferry.mappings.to_tf.native import native
from graphferry.mappings.to_tf.registry import lowering

_MOST_GROUPS = 64  # each is an op of its own


def _has_kernel(x: Value, w: Value) -> bool:
    return is_float(x.dtype) and x.rank - 2 <= MOST_SPATIAL_AXES and all(isinstance(n, int) for n in w.shape[2:])


def _by_group(b: Builder, apply: Callable[[Value, Value], Value], x: Value, w: Value, group: int) -> Value:
    """TensorFlow's grouped convolution has no gradient on a CPU."""
    if group == 1:
        return apply(x, w)
    parts = (b.many("Split", whole, axis=-1, num_outputs=group, outputs=group) for whole in (x, w))
    return b.Concat(*map(apply, *parts), axis=-1)


def _finished(b: Builder, y: Value, bias: Value | None, rank: int) -> Value:
    if bias is not None:
        y = native(b, "BiasAdd", [y, bias if bias.rank == 1 else b.Reshape(bias, [-1])], y.dtype, y.shape)
    return to_channels_first(b, y, rank)


@lowering("Conv")
def conv(b: Builder, x: Value, w: Value, bias: Value | None = None, *, group: int, node: Node, **attrs: Any) -> Any:
    is_depthwise = group > 1 and w.shape[1] == 1 and x.rank <= 4
    if not _has_kernel(x, w) or (group > _MOST_GROUPS and not is_depthwise):
        return None
    sliding = Sliding.of(b, x, windows_of(attrs, w.shape[2:]), node.output)
    data, weights = to_channels_last(b, x), to_channels_last_weights(b, w)
    if is_depthwise:
        weights = b.reshape(weights, [*sizes_of(b, weights)[:2], group, -1])
        return _finished(b, _slide(b, "DepthwiseConv2dNative", data, weights, sliding), bias, x.rank)
    op = "Conv3D" if x.rank == 5 else "Conv2D"
    y = _by_group(b, lambda part, filters: _slide(b, op, part, filters, sliding), data, weights, group)
    return _finished(b, y, bias, x.rank)


def _slide(b: Builder, op: str, x: Value, w: Value, sliding: Sliding) -> Value:
    strides, dilations = sliding.each("stride"), sliding.each("dilation")
    is_depthwise = op == "DepthwiseConv2dNative"
    filters = w.shape[-1] * (w.shape[-2] if is_depthwise else 1)
    if max(dilations) == 1 and not (is_depthwise and strides[1] != strides[2]):
        x, padding = sliding.padded(b, x)
        return native(b, op, [x, w], x.dtype, [x.shape[0], *sliding.places, filters], strides=strides, padding=padding)

    def dense(part: Value) -> Value:
        places = [length - window.size + 1 for length, window in zip(part.shape[1:], sliding.windows, strict=False)]
        return native(
            b, op, [part, w], x.dtype, [part.shape[0], *places, filters], strides=[1] * x.rank, padding="VALID"
        )

    x = pad(b, x, sliding.pads)
    y = dense(x) if max(dilations) == 1 else _dilated(b, dense, x, sliding.windows)
    return y if max(strides) == 1 else b.Slice(y, [0] * y.rank, [END] * y.rank, None, strides)


def _dilated(b: Builder, dense: Callable[[Value], Value], x: Value, windows: list[Window]) -> Value:
    """Elements that lie a dilation apart form an image of their own in a larger batch."""
    blocks = [window.dilation for window in windows]
    extras = [b.Mod(-b.dim(x, axis), block) for axis, block in enumerate(blocks, 1)]
    margins = b.Reshape(b.vector([amount for extra in extras for amount in (0, extra)]), [-1, 2])
    lengths = list(zip(x.shape[1:], windows, strict=False))
    parts = [(length + window.dilation - 1) // window.dilation for length, window in lengths]
    y = dense(
        native(
            b, "SpaceToBatchND", [x, blocks, margins], x.dtype, [x.shape[0] * math.prod(blocks), *parts, x.shape[-1]]
        )
    )
    places = [length - window.span + 1 for length, window in lengths]
    return native(b, "BatchToSpaceND", [y, blocks, margins], x.dtype, [x.shape[0], *places, y.shape[-1]])


@lowering("ConvTranspose")
def conv_transpose(
    b: Builder, x: Value, w: Value, bias: Value | None = None, *, group: int, node: Node, **attrs: Any
) -> Value | None:
    """The gradient of a convolution, cropped. Dilated and depthwise ones are left to the decomposition."""
    if (
        not _has_kernel(x, w)
        or max(attrs.get("dilations") or [1]) > 1
        or group > _MOST_GROUPS
        or 1 < group == w.shape[0]
    ):
        return None
    windows = windows_of(attrs, w.shape[2:])
    crops = transposed_crops(sizes_of(b, x)[2:], windows, attrs)
    if x.rank == 3:
        windows, crops = [Window(1), *windows], [(0, 0), *crops]
    is_same = all(map(is_cropped_as_same, windows, crops))
    op = "Conv3DBackpropInputV2" if x.rank == 5 else "Conv2DBackpropInput"
    strides = [1, *(window.stride for window in windows), 1]

    def grown(shape: Sequence[Size], filters: Size) -> list[Size]:
        overhangs = [0 if is_same else window.span - window.stride for window in windows]
        return [
            shape[0],
            *(n * s + rest for n, s, rest in zip(shape[1:], strides[1:], overhangs, strict=False)),
            filters,
        ]

    def spread(part: Value, filters: Value) -> Value:
        sizes = b.cast(b.vector(grown(sizes_of(b, part), size_of(b, filters, -2))), INT32)
        shape = grown(part.shape, filters.shape[-2])
        return native(
            b, op, [sizes, filters, part], x.dtype, shape, strides=strides, padding="SAME" if is_same else "VALID"
        )

    y = _by_group(b, spread, to_channels_last(b, x), to_channels_last_weights(b, w), group)
    return _finished(b, y if is_same else pad(b, y, [(-before, -after) for before, after in crops]), bias, x.rank)
