"""Convolutions, at any number of spatial dims."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.graph import Attributes
from graphferry.ir.ops.gradient_parts import transposed
from graphferry.ir.ops.math.widening import widened
from graphferry.ir.ops.nn.windows import (
    Size,
    Window,
    at_least_zero,
    explicit_pads,
    gather_taps,
    output_sizes,
    pad_array,
    pad_spatially,
    per_axis,
    quotient,
    size_of,
    sizes_of,
    tap_positions,
    tap_slices,
    trailing,
    windows_of,
)
from graphferry.ir.registry import Gradients, declare, decomposition, gradient, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import Shape, Type
from graphferry.ir.value import Value

declare(Trait.LAYER, "Conv", "ConvTranspose")
_CACHED_ELEMENTS = 1 << 16


def _shapes(x: Value, w: Value, group: int, attrs: Attributes) -> tuple[Shape, Shape]:
    """The shapes of the data and the weights. Either one's rank tells the other's."""
    rank = w.rank if x.maybe_shape is None else x.rank
    data, weights = (v.typed([None] * rank).shape if v.maybe_shape is None else v.shape for v in (x, w))
    assert data is not None and weights is not None
    if group < 1:
        raise InvalidModel(f"group must be 1 or more, but is {group}")
    if rank < 3 or len(weights) != rank:
        raise ShapeMismatch(f"data and weights need one rank of 3 or more, but have {rank} and {len(weights)}")
    if isinstance(weights[0], int) and weights[0] % group:
        raise ShapeMismatch(f"{weights[0]} channels cannot form {group} groups")
    declared = per_axis(attrs, "kernel_shape", rank - 2, 1) if attrs.get("kernel_shape") else weights[2:]
    sizes = [
        dims.agree(*pair, "kernel_shape and the weights' dims") for pair in zip(declared, weights[2:], strict=True)
    ]
    return data, (*weights[:2], *sizes)


def _with_bias(filters: dims.Dim, bias: Value | None) -> dims.Dim:
    if bias is None or bias.maybe_shape is None:
        return filters
    return dims.agree(filters, dims.product(bias.shape), "the numbers of filters and of biases")


def add_channel_bias(b: Builder, y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + b.reshape(bias, [-1] + [1] * (y.rank - 2))


@infer("Conv")
def conv_type(x: Value, w: Value, bias: Value | None = None, *, group: int, **attrs: Any) -> Type:
    data, (filters, depth, *kernel_shape) = _shapes(x, w, group, attrs)
    dims.agree(data[1], depth * group, "the channels of the data and of the weights")
    return x.typed([data[0], _with_bias(filters, bias), *output_sizes(data, windows_of(attrs, kernel_shape))])


@kernel("Conv", widens=True)
def conv_kernel(x: Array, w: Array, bias: Array | None = None, *, group: int, **attrs: Any) -> Array:
    windows = windows_of(attrs, w.shape[2:])
    places = output_sizes(x.shape, windows)
    pads = [window.pads(length) for window, length in zip(windows, x.shape[2:], strict=True)]
    depth = math.prod(w.shape[1:])
    if group > 1 and x.size and all(window.stride == 1 for window in windows) and all(places):
        y = _convolve_rows_as_one(x, w.reshape(group, -1, depth), windows, pads, places)
    else:
        y = _multiply(w.reshape(group, len(w) // group, depth), _patches(pad_array(x, pads), windows, places), places)
    return y if bias is None else np.add(y, bias.reshape(-1, *[1] * len(places)), out=y if y.flags.contiguous else None)


def _multiply(filters: Array, patches: Array, places: Sequence[int]) -> Array:
    """`filters` is `[groups, filters, depth]`. Groups go a few at a time, so that their columns stay in the cache."""
    (groups, count, depth), batch, size = filters.shape, len(patches), math.prod(places)
    grouped = patches.reshape(batch, groups, patches.shape[1] // groups, *patches.shape[2:])
    y = np.empty((batch, groups, count, size), filters.dtype)
    step = _CACHED_ELEMENTS // max(depth * size, 1) + 1
    samples = step // groups + 1
    for first, start in itertools.product(range(0, batch, samples), range(0, groups, step)):
        part = np.s_[first : first + samples, start : start + step]
        columns = grouped[part].reshape(*y[part].shape[:2], depth, size)
        np.matmul(filters[part[1]], columns, out=y[part])
    return y.reshape(batch, groups * count, *places)


def _convolve_rows_as_one(
    x: Array, filters: Array, windows: Sequence[Window], pads: Sequence[tuple[int, int]], places: Sequence[int]
) -> Array:
    """Slides over the padding between rows too, and drops those places afterwards.

    Each tap is then one long run of memory. That pays for grouped filters, where copying costs more than multiplying.
    """
    (before, after), *others = pads
    padded = np.ascontiguousarray(pad_array(x, [(before, after + 1), *others]))  # the last run ends in the spare row
    covered = [places[0], *padded.shape[3:]]
    return trailing(_multiply(filters, _patches(padded, windows, covered), covered), map(slice, places))


def _patches(padded: Array, windows: Sequence[Window], places: Sequence[int]) -> Array:
    """A view `[batch, channels, *taps, *places]`. For a 1x1 window it reshapes without a copy."""
    axes = list(zip(windows, padded.strides[2:], strict=True))
    shape = (*padded.shape[:2], *(window.size for window in windows), *places)
    strides = (*padded.strides[:2], *(w.dilation * step for w, step in axes), *(w.stride * step for w, step in axes))
    return as_strided(padded, shape, strides, writeable=False)


@decomposition("Conv")
def conv(b: Builder, x: Value, w: Value, bias: Value | None = None, *, group: int, **attrs: Any) -> Value:
    filters, *depths = sizes_of(b, w)
    windows = windows_of(attrs, depths[1:])
    batch, *_ = shape = sizes_of(b, x)
    places = output_sizes(shape, windows)
    patches = pad_spatially(b, x, explicit_pads(b, x, windows))
    for index, window in enumerate(windows):
        patches = gather_taps(b, patches, 2 + 2 * index, window)
    patches = b.Transpose(patches, perm=[0, 1, *range(2, patches.rank, 2), *range(3, patches.rank, 2)])
    depth = math.prod(depths)
    columns = b.reshape(patches, [batch, group, depth, math.prod(places)])
    y = b.reshape(w, [group, quotient(filters, group), depth]) @ columns
    return add_channel_bias(b, b.reshape(y, [batch, filters, *places]), bias)


@decomposition("CausalConvWithState")
def causal_conv(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    dilation: int,
    activation: str,
) -> list[Value]:
    if activation not in ("none", "silu", "swish"):
        raise InvalidModel(f"CausalConvWithState has no activation {activation!r}")
    window, length = Window(size_of(b, w, 2), dilation=dilation), size_of(b, x, 2)
    history = pad_spatially(b, x, [(window.span - 1, 0)]) if past is None else b.Concat(past, x, axis=2)
    # Unlike Conv, this takes an empty chunk and a dynamic number of channels.
    taps = b.Gather(widened(b, history), tap_positions(b, window, length), axis=2)
    y = b.Squeeze(widened(b, w) @ taps, [2])
    y = add_channel_bias(b, y, bias and widened(b, bias))
    return [b.cast(y if activation == "none" else b.Swish(y), x.dtype), b.narrow(history, 2, length)]


def transposed_crops(lengths: Sequence[Size], windows: Sequence[Window], attrs: Attributes) -> list[tuple[Size, Size]]:
    """What ConvTranspose cuts off each end of each axis of its full result. A negative amount appends zeros."""
    extras = per_axis(attrs, "output_padding", len(windows), 0)
    wanted = attrs.get("output_shape")
    if wanted and len(wanted) not in (len(windows), len(windows) + 2):
        raise InvalidModel(f"output_shape must hold {len(windows)} numbers, but is {list(wanted)}")
    crops = []
    for axis, (window, length, extra) in enumerate(zip(windows, lengths, extras, strict=True), -len(windows)):
        if wanted:
            total = _full_length(window, length) - wanted[axis]
            before = window.split(at_least_zero(total + extra))[0]
            crops.append((before, total - before))
        else:
            same = at_least_zero(window.span + (extra - window.stride))
            before, after = window.split(same) if window.is_same else (window.before, window.after)
            crops.append((before, after - extra))
    return crops


def _full_length(window: Window, length: Size) -> Size:
    return (length - 1) * window.stride + window.span


@infer("ConvTranspose")
def conv_transpose_type(x: Value, w: Value, bias: Value | None = None, *, group: int, **attrs: Any) -> Type:
    (batch, channels, *lengths), (depth, filters, *kernel_shape) = _shapes(x, w, group, attrs)
    dims.agree(channels, depth, "the channels of the data and of the weights")
    windows = windows_of(attrs, kernel_shape)
    axes = zip(windows, lengths, transposed_crops(lengths, windows, attrs), strict=True)
    sizes = [_full_length(window, length) - sum(crop) for window, length, crop in axes]
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ShapeMismatch(f"the pads leave the output with sizes {sizes}")
    return x.typed([batch, _with_bias(filters * group, bias), *sizes])


@kernel("ConvTranspose", widens=True)
def conv_transpose_kernel(x: Array, w: Array, bias: Array | None = None, *, group: int, **attrs: Any) -> Array:
    batch, channels, *lengths = x.shape
    windows = windows_of(attrs, w.shape[2:])
    filters, taps, depth = w.shape[1] * group, math.prod(w.shape[2:]), channels // group
    weights = w.reshape(group, depth, math.prod(w.shape[1:])).swapaxes(1, 2)
    multiply = np.multiply if depth == 1 else np.matmul  # the same for depthwise filters, and faster
    products = multiply(weights, x.reshape(batch, group, depth, math.prod(lengths)))
    products = products.reshape(batch, filters, taps, *lengths)
    crops = transposed_crops(lengths, windows, attrs)
    ends = [_full_length(w, n) - after for w, n, (_, after) in zip(windows, lengths, crops, strict=True)]
    room = [max(end, _full_length(w, n)) for w, n, end in zip(windows, lengths, ends, strict=True)]
    y = np.zeros((batch, filters, *room), products.dtype)
    for tap, visited in enumerate(tap_slices(windows, lengths)):
        trailing(y, visited)[...] += products[:, :, tap]
    y = trailing(y, (slice(before, end) for (before, _), end in zip(crops, ends, strict=True)))
    return y if bias is None else y + bias.reshape(-1, *[1] * len(windows))


@decomposition("ConvTranspose")
def conv_transpose(b: Builder, x: Value, w: Value, bias: Value | None = None, *, group: int, **attrs: Any) -> Value:
    """A Conv with mirrored weights, over the input with zeros between its elements."""
    channels, filters, *kernel_shape = sizes_of(b, w)
    windows = windows_of(attrs, kernel_shape)
    crops = transposed_crops(sizes_of(b, x)[2:], windows, attrs)
    depth = quotient(channels, group)
    mirrored = b.reshape(b.flip(w, range(2, w.rank)), [group, depth, filters, *kernel_shape])
    weights = b.reshape(b.move_axis(mirrored, 1, 2), [filters * group, depth, *kernel_shape])
    pads = [
        (window.span - 1 - before, window.span - window.stride - after)
        for window, (before, after) in zip(windows, crops, strict=True)
    ]
    spread = pad_spatially(b, _spread(b, x, [window.stride for window in windows]), pads)
    return b.Conv(spread, weights, bias, group=group, dilations=attrs.get("dilations"))


def _spread(b: Builder, x: Value, strides: Sequence[int]) -> Value:
    """Follow each element with `stride - 1` zeros along each spatial axis."""
    for axis, stride in enumerate(strides, 2):
        if stride > 1:
            shape = sizes_of(b, x)
            rows = b.reshape(x, [math.prod(shape[: axis + 1]), 1, math.prod(shape[axis + 1 :])])
            shape[axis] *= stride
            x = b.reshape(b.Pad(rows, [0, 0, 0, 0, stride - 1, 0]), shape)
    return x


def _sliding(attrs: Attributes) -> dict[str, Any]:
    return {name: attrs.get(name) for name in ("dilations", "group", "strides")}


def _of_bias(b: Builder, dy: Value, bias: Value | None) -> Value:
    assert bias is not None
    return b.reshape(b.ReduceSum(dy, [0, *range(2, dy.rank)], keepdims=0), b.Shape(bias))


def _of_filters(b: Builder, padded: Value, dy: Value, w: Value, windows: Sequence[Window], group: int) -> Value:
    """The patches of all samples, times the gradient at the place of each."""
    patches = padded
    for index, window in enumerate(windows):
        axis, is_single = 2 + 2 * index, window.size == 1 and window.stride == 1
        patches = b.Unsqueeze(patches, [axis]) if is_single else gather_taps(b, patches, axis, window)
    (filters, *depths), (batch, _, *places) = sizes_of(b, w), sizes_of(b, dy)
    count = batch * math.prod(places)
    patches = b.Transpose(patches, perm=[1, *range(2, patches.rank, 2), 0, *range(3, patches.rank, 2)])
    slopes = b.reshape(b.move_axis(dy, 1, 0), [group, quotient(filters, group), count])
    return b.reshape(slopes @ transposed(b, b.reshape(patches, [group, math.prod(depths), count])), b.Shape(w))


@gradient("Conv")
def conv_gradient(
    b: Builder, dy: Value, y: Value, x: Value, w: Value, bias: Value | None = None, **attrs: Any
) -> Gradients:
    windows = windows_of(attrs, sizes_of(b, w)[2:])
    pads = explicit_pads(b, x, windows)

    def of_data() -> Value:
        befores, afters = [before for before, _ in pads], []
        for window, (before, after), length, places in zip(
            windows, pads, sizes_of(b, x)[2:], sizes_of(b, y)[2:], strict=True
        ):
            # A stride may stop short of the end.
            afters.append(after if window.stride == 1 else (places - 1) * window.stride + window.span - before - length)
        if all(isinstance(crop, int) for crop in (*befores, *afters)):
            crops, extras = [*befores, *(max(crop, 0) for crop in afters)], [max(-crop, 0) for crop in afters]
            return b.ConvTranspose(dy, w, pads=crops, output_padding=extras, **_sliding(attrs))
        whole = b.ConvTranspose(dy, w, **_sliding(attrs))
        return pad_spatially(b, whole, [(-before, -after) for before, after in zip(befores, afters, strict=True)])

    return [
        of_data,
        lambda: _of_filters(b, pad_spatially(b, x, pads), dy, w, windows, attrs["group"]),
        lambda: _of_bias(b, dy, bias),
    ]


@gradient("ConvTranspose")
def conv_transpose_gradient(
    b: Builder, dy: Value, y: Value, x: Value, w: Value, bias: Value | None = None, **attrs: Any
) -> Gradients:
    windows = windows_of(attrs, sizes_of(b, w)[2:])
    whole = pad_spatially(b, dy, transposed_crops(sizes_of(b, x)[2:], windows, attrs))
    return [
        lambda: b.Conv(whole, w, **_sliding(attrs)),
        lambda: _of_filters(b, whole, x, w, windows, attrs["group"]),
        lambda: _of_bias(b, dy, bias),
    ]
