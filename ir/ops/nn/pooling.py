"""Pools, at any number of spatial dims. Each is separable, so it is computed one axis after another."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.ir.builder import END, Builder
from graphferry.ir.dtypes import INT64, Array, is_float, lowest
from graphferry.ir.errors import InvalidModel
from graphferry.ir.ops.gradient_parts import added_along, listed
from graphferry.ir.ops.math.widening import widened
from graphferry.ir.ops.nn.windows import (
    Size,
    Window,
    explicit_pads,
    gather_taps,
    output_sizes,
    pad_array,
    pad_spatially,
    per_axis,
    size_of,
    sizes_of,
    tap_positions,
    tap_slices,
    trailing,
    windows_of,
)
from graphferry.ir.registry import Gradients, declare, decomposition, gradient, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import Type, tensor_type
from graphferry.ir.value import Value

declare(Trait.HOMOGENEOUS, "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool")
declare(Trait.GENTLE, "AveragePool")
declare(Trait.ORDERS, "GlobalMaxPool", "MaxPool")


@infer("MaxPool", "AveragePool", "LpPool")
def pool_types(x: Value, **attrs: Any) -> list[Type]:
    windows = windows_of(attrs)
    shape = x.maybe_shape
    pooled = [None] * (len(windows) + 2) if shape is None else [*shape[:2], *output_sizes(shape, windows)]
    values = x.typed(pooled)
    return [values, tensor_type(INT64, values.shape)]


def _reaches(x: Array, windows: Sequence[Window]) -> list[tuple[int, int]]:
    return [window.reach(length) for window, length in zip(windows, x.shape[-len(windows) :], strict=True)]


def _slide(combine: np.ufunc, padded: Array, windows: Sequence[Window], places: Sequence[int]) -> Array:
    for axis, (window, count) in enumerate(zip(windows, places, strict=True), padded.ndim - len(windows)):
        taps = [padded[(slice(None),) * axis + visited] for visited in tap_slices([window], [count])]
        padded = functools.reduce(combine, taps)
    return padded


@kernel("MaxPool", widens=True)
def max_pool_kernel(x: Array, *, outputs: int, storage_order: int, **attrs: Any) -> tuple[Array, ...]:
    windows = windows_of(attrs)
    places, reaches = output_sizes(x.shape, windows), _reaches(x, windows)
    padded = pad_array(x, reaches, lowest(x.dtype))
    y = _slide(np.maximum, padded, windows, places)
    if outputs == 1:
        return (y,)
    order = [0, 1, *(range(x.ndim - 1, 1, -1) if storage_order else range(2, x.ndim))]
    numbers = pad_array(np.arange(x.size).reshape(x.transpose(order).shape).transpose(order), reaches, -1)
    indices = np.full(y.shape, -1)
    for visited in tap_slices(windows, places):
        tap = trailing(padded, visited)
        np.copyto(indices, trailing(numbers, visited), where=(indices < 0) & ((tap == y) | (tap != tap)))
    return y, indices


@decomposition("MaxPool")
def max_pool(b: Builder, x: Value, *, outputs: int, storage_order: int, **attrs: Any) -> list[Value]:
    windows = windows_of(attrs)
    pads = explicit_pads(b, x, windows)
    y = pad_spatially(b, x, pads, lowest(x.dtype))
    indices = pad_spatially(b, b.reshape(b.arange(b.Size(x)), b.Shape(x)), pads, END)
    for axis, window in enumerate(windows, 2):
        taps = gather_taps(b, y, axis, window)
        y = b.ReduceMax(taps, [axis], keepdims=0)
        if outputs > 1:
            wins = b.Equal(taps, b.Unsqueeze(y, [axis]))
            wins = wins | b.IsNaN(taps) if is_float(x.dtype) else wins
            indices = b.ReduceMin(b.Where(wins, gather_taps(b, indices, axis, window), END), [axis], keepdims=0)
    return [y, _column_major(b, indices, sizes_of(b, x)[2:]) if storage_order else indices]


def _column_major(b: Builder, indices: Value, lengths: Sequence[Size]) -> Value:
    planes, offset = indices, 0
    for length in reversed(lengths):
        planes, offset = planes / length, offset * length + b.Mod(planes, length)
    return planes * math.prod(lengths) + offset


@kernel("AveragePool", widens=True)
def average_pool_kernel(x: Array, *, count_include_pad: int, **attrs: Any) -> Array:
    windows = windows_of(attrs)
    places = output_sizes(x.shape, windows)
    sums = _slide(np.add, pad_array(x, _reaches(x, windows)), windows, places)
    if counts_every_tap(windows, count_include_pad):
        return sums / math.prod(window.size for window in windows)
    counts = []
    for window, length, count in zip(windows, x.shape[2:], places, strict=True):
        first, last = _counted(window, length, count_include_pad)
        positions = np.add.outer(np.arange(0, window.span, window.dilation), np.arange(count) * window.stride)
        counts.append(((positions >= first) & (positions < last)).sum(0).clip(1))
    return sums / functools.reduce(np.multiply.outer, counts).astype(x.dtype)


def counts_every_tap(windows: Sequence[Window], count_include_pad: int) -> bool:
    """Whether each mean divides by the size of the whole window.

    The specification leaves open whether what `ceil_mode` adds is padding. Dense windows do not count it, like
    PyTorch, which exports them, and ONNX Runtime. Dilated ones do, as ONNX's conformance tests require.
    """
    return bool(count_include_pad) and (not windows[0].ceil_mode or any(window.dilation > 1 for window in windows))


def _counted(window: Window, length: Size, count_include_pad: int) -> tuple[Size, Size]:
    """The range of the padded axis that counts towards a mean, without what `ceil_mode` adds."""
    before, after = window.pads(length)
    return (0, before + length + after) if count_include_pad else (before, before + length)


def counted_taps(b: Builder, x: Value, axis: int, window: Window, places: Size, count_include_pad: int) -> Value:
    """How many taps count at each place along an axis of `x`, shaped to broadcast against the pooled result."""
    first, last = _counted(window, size_of(b, x, axis), count_include_pad)
    positions = tap_positions(b, window, places)
    counts = b.ReduceSum(b.cast((positions >= first) & (positions < last), x.dtype), [0], keepdims=0)
    return b.reshape(b.Max(counts, 1), [places] + [1] * (x.rank - 1 - axis))


@decomposition("AveragePool")
def average_pool(b: Builder, x: Value, *, count_include_pad: int, **attrs: Any) -> Value:
    windows, wide = windows_of(attrs), widened(b, x)
    y = pad_spatially(b, wide, explicit_pads(b, x, windows))
    for axis, window in enumerate(windows, 2):
        y = b.ReduceSum(gather_taps(b, y, axis, window), [axis], keepdims=0)
        if counts_every_tap(windows, count_include_pad):
            y = y / window.size
        else:
            y = y / counted_taps(b, wide, axis, window, size_of(b, y, axis), count_include_pad)
    return b.cast(y, x.dtype)


def _without_padding(attrs: dict[str, Any]) -> dict[str, Any]:
    return {name: attrs.get(name) for name in ("kernel_shape", "strides", "dilations")}


@decomposition("LpPool")
def lp_pool(b: Builder, x: Value, *, p: int, **attrs: Any) -> Value:
    powers = pad_spatially(b, b.Pow(b.Abs(widened(b, x)), float(p)), explicit_pads(b, x, windows_of(attrs)))
    sums = b.AveragePool(powers, **_without_padding(attrs)) * math.prod(attrs["kernel_shape"])
    return b.cast(b.Pow(sums, b.constant(1 / p, sums.dtype)), x.dtype)


@decomposition("SizedPool")
def sized_pool(b: Builder, x: Value, *, output_size: Sequence[int], mode: str = "max", **attrs: Any) -> Value:
    """A pool that is told its spatial `output_size`, and takes that many windows from the padded input's start.

    `mode` is "max", "average" (`pads` count towards the mean) or "average_no_padding". What a window covers beyond
    the padding never counts. The other attributes are `kernel_shape`, `strides`, `dilations` and `pads`.
    """
    if mode not in ("max", "average", "average_no_padding"):
        raise InvalidModel(f"SizedPool has no mode {mode!r}", remedy="Use max, average or average_no_padding.")
    windows = windows_of(attrs)
    places = per_axis({"output_size": output_size}, "output_size", len(windows), 1)
    axes = list(zip(range(2, x.rank), windows, places, strict=True))
    pads = [(w.before, (n - 1) * w.stride + w.span - w.before - size_of(b, x, axis)) for axis, w, n in axes]
    if mode == "max":
        y = b.MaxPool(pad_spatially(b, x, pads, lowest(x.dtype)), **_without_padding(attrs))
    else:
        y = b.AveragePool(pad_spatially(b, x, pads), **_without_padding(attrs))
        for axis, window, count in axes:
            y = y * (window.size / counted_taps(b, x, axis, window, count, mode == "average"))
    y.refine([None, None, *places])
    return y


@infer("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool_type(x: Value) -> Type:
    return x.typed([*x.shape[:2], *[1] * (x.rank - 2)])


def spatial_axes(b: Builder, x: Value) -> Value:
    return b.Range(2, b.rank(x), 1)


@decomposition("GlobalAveragePool")
def global_average_pool(b: Builder, x: Value) -> Value:
    return b.ReduceMean(x, spatial_axes(b, x), noop_with_empty_axes=x.maybe_shape is not None and x.rank < 3)


@decomposition("GlobalMaxPool")
def global_max_pool(b: Builder, x: Value) -> Value:
    return b.ReduceMax(x, spatial_axes(b, x), noop_with_empty_axes=x.maybe_shape is not None and x.rank < 3)


@decomposition("GlobalLpPool")
def global_lp_pool(b: Builder, x: Value, *, p: int) -> Value:
    sums = b.ReduceSum(b.Pow(b.Abs(widened(b, x)), float(p)), spatial_axes(b, x))
    return b.cast(b.Pow(sums, b.constant(1 / p, sums.dtype)), x.dtype)


@gradient("MaxPool")
def max_pool_gradient(b: Builder, dys: Any, ys: Any, x: Value, **attrs: Any) -> Gradients:
    """Of the elements that tie in a window, the first takes it."""
    winners = b.emit("MaxPool", [x], attrs | {"storage_order": 0}, 2)[1]
    return b.reshape(added_along(b, b.Reshape(listed(dys)[0], [-1]), winners, 0, b.Size(x)), b.Shape(x))
