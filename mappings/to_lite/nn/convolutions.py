"""Conv and ConvTranspose, channels last."""

from collections.abc import Callable
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.graph import Node
from graphferry.ir.ops.nn.convolutions import transposed_crops
from graphferry.ir.ops.nn.windows import Window, size_of, sizes_of, windows_of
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
from graphferry.mappings.to_lite.calls import builtin, int32
from graphferry.mappings.to_lite.registry import restatement

_MOST_GROUPS = 16  # where each is an op of its own


def _has_kernel(x: Value, w: Value) -> bool:
    return x.dtype == FLOAT32 and x.rank - 2 <= MOST_SPATIAL_AXES and w.static_shape is not None and all(w.shape)


def _by_group(b: Builder, apply: Callable[..., Value], x: Value, w: Value, bias: Value, group: int) -> Value:
    """`x` is channels last, and `w` has its groups along the first axis."""
    if group == 1:
        return apply(x, w, bias)
    wholes = ((x, -1), (w, 0), (bias, 0))
    parts = (b.many("Split", whole, axis=axis, num_outputs=group, outputs=group) for whole, axis in wholes)
    return b.Concat(*map(apply, *parts), axis=-1)


def _bias(b: Builder, bias: Value | None, y: Value) -> Value:
    if bias is None:
        return b.full([size_of(b, y, 1)], 0, y.dtype)
    return bias if bias.rank == 1 else b.Reshape(bias, [-1])


def _options(windows: list[Window], padding: str) -> dict[str, Any]:
    options: dict[str, Any] = {"padding": padding}
    for letter, window in zip("whd", reversed(windows), strict=False):
        options |= {f"stride_{letter}": window.stride}
        options |= {f"dilation_{letter}_factor": window.dilation} if window.dilation > 1 else {}
    return options


def _with_known_channels(b: Builder, x: Value, channels: Dim) -> Value:
    """A kernel is prepared before the inputs are resized, and checks this size then."""
    x.refine([None, channels, *[None] * (x.rank - 2)])
    return x


@restatement("Conv")
def conv(b: Builder, x: Value, w: Value, bias: Value | None = None, *, group: int, node: Node, **attrs: Any) -> Any:
    if not _has_kernel(x, w) or (x.rank == 5 and group > _MOST_GROUPS):
        return None
    sliding = Sliding.of(b, x, windows_of(attrs, w.shape[2:]), node.output)
    data, padding = sliding.padded(b, to_channels_last(b, _with_known_channels(b, x, w.shape[1] * group)))
    options, bias = _options(sliding.windows, padding), _bias(b, bias, node.output)

    def slide(op: str, part: Value, filters: Value, offsets: Value, **more: Dim) -> Value:
        shape = [x.shape[0], *sliding.places, offsets.shape[0]]
        return builtin(b, op, [part, filters, offsets], x.dtype, shape, **options, **more)

    def in_volume(part: Value, filters: Value, offsets: Value) -> Value:
        return slide("CONV_3D", part, to_channels_last_weights(b, filters), offsets)

    if x.rank == 5:
        y = _by_group(b, in_volume, data, w, bias, group)
    elif group > 1 and w.shape[1] == 1:
        filters = b.Transpose(to_channels_last(b, w), perm=[3, 1, 2, 0])
        y = slide("DEPTHWISE_CONV_2D", data, filters, bias, depth_multiplier=w.shape[0] // group)
    else:
        y = slide("CONV_2D", data, to_channels_last(b, w), bias)
    return to_channels_first(b, y, x.rank)


@restatement("ConvTranspose")
def conv_transpose(
    b: Builder, x: Value, w: Value, bias: Value | None = None, *, group: int, node: Node, **attrs: Any
) -> Value | None:
    """Dilated, depthwise and 3-D ones are left to the decomposition, which is a plain convolution."""
    is_dilated = max(attrs.get("dilations") or [1]) > 1
    if not _has_kernel(x, w) or x.rank == 5 or is_dilated or group > _MOST_GROUPS or 1 < group == w.shape[0]:
        return None
    windows = windows_of(attrs, w.shape[2:])
    crops = transposed_crops(sizes_of(b, x)[2:], windows, attrs)
    if x.rank == 3:
        windows, crops = [Window(1), *windows], [(0, 0), *crops]
    is_same = all(
        is_cropped_as_same(window, crop) and crop[1] >= 0 for window, crop in zip(windows, crops, strict=True)
    )
    only_crops = all(isinstance(amount, int) and amount >= 0 for crop in crops for amount in crop)

    def grown(shape: Any, filters: Any) -> list[Any]:
        sizes = (
            n * each.stride + (0 if is_same else each.span - each.stride)
            for n, each in zip(shape[1:], windows, strict=False)
        )
        return [shape[0], *sizes, filters]

    def spread(part: Value, filters: Value, offsets: Value) -> Value:
        kernel, count = b.Transpose(to_channels_last(b, filters), perm=[3, 1, 2, 0]), filters.shape[1]
        inputs = [int32(b, *grown(sizes_of(b, part), count)), kernel, part, offsets]
        options = _options(windows, "SAME" if is_same else "VALID")
        return builtin(b, "TRANSPOSE_CONV", inputs, x.dtype, grown(part.shape, count), **options)

    data = to_channels_last(b, _with_known_channels(b, x, w.shape[0]))
    y = _by_group(b, spread, data, w, _bias(b, bias if only_crops else None, node.output), group)
    y = y if is_same else pad(b, y, [(-before, -after) for before, after in crops])
    return to_channels_first(b, y if only_crops or bias is None else y + _bias(b, bias, node.output), x.rank)
