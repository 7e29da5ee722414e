"""Ops that rearrange blocks and windows of an image."""

import math

import ml_dtypes

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.ops.nn.windows import sizes_of
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.nn.windows import DataFormat, ranked
from graphferry.mappings.from_tf.registry import from_tf


@from_tf("DepthToSpace", "SpaceToDepth")
def move_blocks(b: Builder, x: Value, *, op: str, block_size: int, data_format: str) -> Value:
    layout = DataFormat.parse(data_format)
    return layout.from_channels_first(b, b.emit(op, [layout.to_channels_first(b, x)], {"blocksize": block_size})[0])


@from_tf("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(
    b: Builder, x: Value, *, op: str, ksizes: Ints, strides: Ints, padding: str, rates: Ints = ()
) -> Value:
    layout = DataFormat(4 if op == "ExtractImagePatches" else 5)
    kernel = layout.spatial_only(ksizes, "a window")
    window, x = layout.window(kernel, strides, padding, rates), layout.to_channels_first(b, x)
    if op == "ExtractVolumePatches" and padding == "SAME":
        x = _centred(b, x, kernel, window.strides)
    patches = b.move_axis(window.patches(b, x), 1, -1)
    sizes = sizes_of(b, patches)
    return b.reshape(patches, [*sizes[: layout.rank - 1], sizes[-1] * math.prod(kernel)])


def _centred(b: Builder, x: Value, kernel: Ints, strides: Ints) -> Value:
    """In a volume, windows that do not reach the end start later, by half of what they leave over."""
    for axis, (size, stride) in enumerate(zip(kernel, strides, strict=True), 2):
        if stride > size + 1:
            x = b.narrow(x, axis, b.Max(b.Mod(b.dim(x, axis) - 1, stride) + 1 - size, 0) / 2)
    return x


@from_tf("Dilation2D")
def dilate(b: Builder, x: Value, filter: Value, *, strides: Ints, rates: Ints, padding: str) -> Value:
    layout, filter = DataFormat(4), ranked(b, filter, 3)
    x, window = layout.to_channels_first(b, x), layout.window(sizes_of(b, filter)[:2], strides, padding, rates)
    sums = window.patches(b, x) + b.Unsqueeze(b.move_axis(filter, 2, 0), [1, 2])
    is_inside = window.patches(b, b.full([1, 1, *sizes_of(b, x)[2:]], True, dtypes.BOOL))
    y = b.ReduceMax(b.Where(is_inside, sums, _lowest_finite(x.dtype)), [4, 5], keepdims=0)
    return layout.from_channels_first(b, y)


def _lowest_finite(dtype: dtypes.DType) -> float:
    return float(ml_dtypes.finfo(dtype).min) if dtypes.is_float(dtype) else dtypes.lowest(dtype)
