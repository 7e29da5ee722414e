"""Ops that move blocks of an image."""

import math
from collections.abc import Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.errors import InvalidModel, ShapeMismatch, Unsupported
from graphferry.ir.ops.nn.windows import Size, pad_spatially, quotient, size_of, sizes_of, tap_grids, windows_of
from graphferry.ir.registry import declare, decomposition, infer
from graphferry.ir.traits import Trait
from graphferry.ir.types import Type, axis_in
from graphferry.ir.value import Value

declare(Trait.REARRANGES, "DepthToSpace", "SpaceToDepth")
declare(Trait.MODULAR, "Col2Im")


def _divided(size: Size, divisor: Size) -> Size:
    if isinstance(size, int) and isinstance(divisor, int) and size % divisor:
        raise ShapeMismatch(f"a size of {size} is not a multiple of {divisor}")
    return quotient(size, divisor)


def _image_shape(x: Value, blocksize: int, mode: str) -> tuple[Size, ...]:
    if blocksize < 1 or mode not in ("DCR", "CRD"):
        raise InvalidModel(f"blocksize must be positive and mode DCR or CRD, but they are {blocksize} and {mode!r}")
    if x.rank != 4:
        raise ShapeMismatch(f"the input needs rank 4, but has {x.rank}")
    return x.shape


@infer("DepthToSpace")
def depth_to_space_type(x: Value, *, blocksize: int, mode: str) -> Type:
    batch, channels, height, width = _image_shape(x, blocksize, mode)
    return x.typed([batch, _divided(channels, blocksize**2), height * blocksize, width * blocksize])


@decomposition("DepthToSpace")
def depth_to_space(b: Builder, x: Value, *, blocksize: int, mode: str) -> Value:
    batch, channels, height, width = (size_of(b, x, axis) for axis in range(4))
    depth = _divided(channels, blocksize**2)
    parts = [blocksize, blocksize, depth] if mode == "DCR" else [depth, blocksize, blocksize]
    perm = [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3]
    moved = b.Transpose(b.reshape(x, [batch, *parts, height, width]), perm=perm)
    return b.reshape(moved, [batch, depth, height * blocksize, width * blocksize])


@infer("SpaceToDepth")
def space_to_depth_type(x: Value, *, blocksize: int, mode: str) -> Type:
    batch, channels, height, width = _image_shape(x, blocksize, mode)
    return x.typed([batch, channels * blocksize**2, _divided(height, blocksize), _divided(width, blocksize)])


@decomposition("SpaceToDepth")
def space_to_depth(b: Builder, x: Value, *, blocksize: int, mode: str) -> Value:
    batch, channels = size_of(b, x, 0), size_of(b, x, 1)
    rows, columns = (_divided(size_of(b, x, axis), blocksize) for axis in (2, 3))
    perm = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    moved = b.Transpose(b.reshape(x, [batch, channels, rows, blocksize, columns, blocksize]), perm=perm)
    return b.reshape(moved, [batch, channels * blocksize**2, rows, columns])


def _count(vector: Value, what: str) -> int:
    if vector.static_shape is None:
        raise Unsupported(f"the length of {what} must be known")
    return math.prod(vector.static_shape)


def entries(b: Builder, vector: Value, what: str) -> list[Size]:
    """The elements of a vector of sizes: ints if it is constant, else int64 scalars."""
    return vector.ints() or [b.Gather(b.cast(vector, INT64), index) for index in range(_count(vector, what))]


@decomposition("Col2Im")
def col2im(b: Builder, x: Value, image_shape: Value, block_shape: Value, **attrs: Any) -> Value:
    lengths, block = entries(b, image_shape, "image_shape"), entries(b, block_shape, "block_shape")
    windows = windows_of(attrs, block)
    padded = [length + window.before + window.after for window, length in zip(windows, lengths, strict=True)]
    places = [window.places(length) for window, length in zip(windows, lengths, strict=True)]
    targets: Size = 0
    for length, positions in zip(padded, tap_grids(b, windows, places), strict=True):
        targets = targets * length + positions
    batch, channels = size_of(b, x, 0), size_of(b, x, 1)
    channels = _divided(channels, math.prod(block))
    updates = b.reshape(x, [batch * channels, b.Size(targets)])
    canvas = b.full([batch * channels, math.prod(padded)], 0, x.dtype)
    indices = b.Expand(b.reshape(targets, [-1]), b.Shape(updates))
    image = b.reshape(b.ScatterElements(canvas, indices, updates, axis=1, reduction="add"), [batch, channels, *padded])
    return pad_spatially(b, image, [(-window.before, -window.after) for window in windows])


@decomposition("MaxUnpool")
def max_unpool(b: Builder, x: Value, indices: Value, output_shape: Value | None = None, **attrs: Any) -> Value:
    batch, channels, *places = sizes_of(b, x)
    lengths = [(n - 1) * w.stride + w.span - w.before - w.after for w, n in zip(windows_of(attrs), places, strict=True)]
    shape = [batch, channels, *lengths] if output_shape is None else entries(b, output_shape, "output_shape")
    canvas = b.full([math.prod(shape)], 0, x.dtype)
    return b.reshape(b.ScatterND(canvas, b.reshape(indices, [-1, 1]), b.reshape(x, [-1])), shape)


@decomposition("CenterCropPad")
def center_crop_pad(b: Builder, x: Value, shape: Value, *, axes: Sequence[int] | None = None) -> Value:
    axes = [axis_in(axis, x.rank) for axis in axes or range(x.rank)]
    wanted = b.cast(shape, INT64)
    growth = wanted - b.Gather(b.Shape(x), axes)
    before = growth / 2  # rounds towards zero, as both the crop and the padding do
    y = b.Pad(x, [before, growth - before], None, axes)
    sizes = dict(zip(axes, wanted.sizes() or [None] * len(axes), strict=True))
    y.type = x.typed(sizes.get(axis, size) for axis, size in enumerate(x.shape))
    return y
