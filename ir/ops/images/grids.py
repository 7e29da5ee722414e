"""Ops that read an image at computed coordinates."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.ops.arrays.blocks import entries
from graphferry.ir.ops.images.resizing import cubic_weights
from graphferry.ir.ops.math.widening import widened
from graphferry.ir.ops.nn.convolutions import add_channel_bias, conv_type
from graphferry.ir.ops.nn.windows import Size, pad_spatially, quotient, size_of, sizes_of, tap_grids, windows_of
from graphferry.ir.registry import decomposition, infer
from graphferry.ir.types import Type
from graphferry.ir.value import Value

_TAP_OFFSETS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}
_FARTHEST = 2.0**40  # keeps an infinite coordinate within int64


class _Taps(NamedTuple):
    """The neighbours of points along one axis; both are `[taps, batch, points]`."""

    indices: Value
    weights: Value | None


def _taps(b: Builder, coordinates: Value, mode: str) -> _Taps:
    coordinates = b.Clip(coordinates, -_FARTHEST, _FARTHEST)
    offsets = b.constant([[[offset]] for offset in _TAP_OFFSETS[mode]], coordinates.dtype)
    base = b.Round(coordinates) if mode == "nearest" else b.Floor(coordinates)
    indices = b.cast(base + offsets, INT64)
    if mode == "nearest":
        return _Taps(indices, None)
    # Abs would give a point that lies on a pixel a gradient that belongs to neither side.
    distances = (coordinates - base - offsets) * b.Sign(0.5 - offsets)
    return _Taps(indices, 1 - distances if mode == "linear" else cubic_weights(b, distances, -0.75))


def _inside(b: Builder, indices: Value, length: Size, padding_mode: str, align_corners: int) -> Value:
    """Bring indices into an axis. With "zeros", that axis has gained a zero at each end."""
    if padding_mode != "reflection":
        return b.Clip(indices + 1 if padding_mode == "zeros" else indices, 0, length - 1)
    period = b.Max(2 * length - 2, 1) if align_corners else 2 * length
    phase = b.Mod(indices, period)
    return b.Min(phase, (period if align_corners else period - 1) - phase)


def _sample(
    b: Builder, x: Value, coordinates: Sequence[Value], mode: str, padding_mode: str, align_corners: int = 0
) -> Value:
    """Read `x` at `[batch, points]` coordinates, one value for each spatial axis, into `[batch, channels, points]`."""
    if padding_mode == "zeros":
        x = pad_spatially(b, x, [(1, 1)] * len(coordinates))
    batch, channels, *lengths = sizes_of(b, x)
    pixels = b.reshape(b.move_axis(x, 1, -1), [batch * math.prod(lengths), channels])
    rows, weights = b.Unsqueeze(b.arange(batch), [1]), None
    for axis, (along, length) in enumerate(zip(coordinates, lengths, strict=True)):
        taps = _taps(b, along, mode)
        others = list(range(1, axis + 1))  # the taps of earlier axes
        indices = _inside(b, taps.indices, length, padding_mode, align_corners)
        rows = rows * length + (b.Unsqueeze(indices, others) if others else indices)
        if taps.weights is not None:
            weights = taps.weights if weights is None else weights * b.Unsqueeze(taps.weights, others)
    neighbours, tap_axes = b.Gather(pixels, rows), list(range(len(lengths)))
    if weights is None:
        return b.move_axis(b.Squeeze(neighbours, tap_axes), 2, 1)
    weighted = neighbours * b.Unsqueeze(b.cast(weights, x.dtype), [-1])
    return b.move_axis(b.ReduceSum(weighted, tap_axes, keepdims=0), 2, 1)


@infer("GridSample")
def grid_sample_type(x: Value, grid: Value, *, mode: str, padding_mode: str) -> Type:
    if mode not in _TAP_OFFSETS or padding_mode not in ("zeros", "border", "reflection"):
        raise InvalidModel(f"GridSample has no mode {mode!r} with padding_mode {padding_mode!r}")
    if x.rank != grid.rank or x.rank < 3 or (isinstance(grid.shape[-1], int) and grid.shape[-1] != x.rank - 2):
        raise ShapeMismatch(f"a grid of {grid.type} cannot sample {x.type}")
    return x.typed([*x.shape[:2], *grid.shape[1:-1]])


@decomposition("GridSample")
def grid_sample(b: Builder, x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: int) -> Value:
    batch, channels, *lengths = sizes_of(b, x)
    places = sizes_of(b, grid)[1:-1]
    points = b.reshape(widened(b, grid), [batch, math.prod(places), len(lengths)]) + 1
    coordinates = []
    for axis in range(2, x.rank):
        along, length = b.Gather(points, x.rank - 1 - axis, axis=2), b.cast(b.dim(x, axis), points.dtype)
        coordinates.append(along / 2 * (length - 1) if align_corners else (along * length - 1) / 2)
    y = _sample(b, x if mode == "nearest" else widened(b, x), coordinates, mode, padding_mode, align_corners)
    return b.cast(b.reshape(y, [batch, channels, *places]), x.dtype)


@decomposition("AffineGrid")
def affine_grid(b: Builder, theta: Value, size: Value, *, align_corners: int) -> Value:
    lengths = entries(b, size, "size")[2:]
    wide = widened(b, theta)

    def column(index: int) -> Value:
        return b.Unsqueeze(b.Gather(wide, index, axis=2), list(range(1, len(lengths) + 1)))

    grid = column(len(lengths))
    for index, length in enumerate(reversed(lengths)):
        steps = b.cast(b.arange(length), wide.dtype) * 2
        count = b.cast(b.sizes([length]), wide.dtype)
        along = steps / b.Max(count - 1, 1) - 1 if align_corners else (steps + 1) / count - 1
        grid = grid + column(index) * b.Unsqueeze(along, list(range(1, index + 2)))
    return b.cast(grid, theta.dtype)


@infer("DeformConv")
def deform_conv_type(
    x: Value, w: Value, offset: Value, bias: Value | None = None, mask: Value | None = None, **attrs: Any
) -> Type:
    return conv_type(x, w, bias, **attrs)


@decomposition("DeformConv")
def deform_conv(
    b: Builder,
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    **attrs: Any,
) -> Value:
    batch, channels, *lengths = sizes_of(b, x)
    filters, depth, *kernel_shape = sizes_of(b, w)
    windows, places = windows_of(attrs, kernel_shape), [size_of(b, offset, axis) for axis in range(2, x.rank)]
    images, taps, area = batch * offset_group, math.prod(kernel_shape), math.prod(places)
    shifts = b.reshape(widened(b, offset), [images, *kernel_shape, len(windows), *places])
    coordinates = []
    for axis, positions in enumerate(tap_grids(b, windows, places)):
        moved = b.Gather(shifts, axis, axis=1 + len(windows)) + b.cast(positions - windows[axis].before, shifts.dtype)
        coordinates.append(b.reshape(moved, [images, taps * area]))
    planes = b.reshape(widened(b, x), [images, quotient(channels, offset_group), *lengths])
    columns = _sample(b, planes, coordinates, "linear", "zeros")
    if mask is not None:
        columns = columns * b.reshape(widened(b, mask), [images, 1, taps * area])
    weights = b.reshape(widened(b, w), [group, quotient(filters, group), depth * taps])
    y = b.reshape(weights @ b.reshape(columns, [batch, group, depth * taps, area]), [batch, filters, *places])
    return b.cast(add_channel_bias(b, y, bias and widened(b, bias)), x.dtype)
