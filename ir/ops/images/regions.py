"""Ops on boxes, for object detection. The pools loop over their regions, as each needs its own number of samples."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, Array
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.ops.math.widening import widened
from graphferry.ir.ops.nn.windows import per_axis, size_of
from graphferry.ir.registry import declare, decomposition, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import Type, tensor_type
from graphferry.ir.value import Value

declare(Trait.PIECEWISE_CONSTANT, "NonMaxSuppression")
# Reads one image at rows `[taps, bins]` and columns `[taps, bins]`, into `[taps, bins, taps, bins, channels]`.
Reader = Callable[[Value, Value], Value]
_TAP_AXES = [0, 2]

_BLOCK = 48  # boxes


def _pooled_type(x: Value, rois: Value, bins: Sequence[int]) -> Type:
    per_axis({"the output's size": bins}, "the output's size", 2, 1)
    if x.rank != 4 or rois.rank != 2:
        raise ShapeMismatch(f"the image and the regions need ranks 4 and 2, but have {x.rank} and {rois.rank}")
    return x.typed([rois.shape[0], x.shape[1], *bins])


def _for_each_region(
    b: Builder, x: Value, images: Value, boxes: Value, bins: Sequence[int], pool: Callable[[Reader, Value], Value]
) -> Value:
    """`pool` gets a region's box, and gives `[*bins, channels]`."""
    batch, channels, height, width = (size_of(b, x, axis) for axis in range(4))
    pixels = b.reshape(b.Transpose(widened(b, x), perm=[0, 2, 3, 1]), [batch * height * width, channels])
    first_rows, count = b.cast(images, INT64) * height, size_of(b, boxes, 0)

    def step(turn: Value, condition: Value) -> list[Value]:
        def read(rows: Value, columns: Value) -> Value:
            return b.Gather(pixels, b.Unsqueeze(b.Gather(first_rows, turn) + rows, [2, 3]) * width + columns)

        return [condition, pool(read, b.Gather(boxes, turn))]

    pooled = b.reshape(b.loop(count, None, [], step)[0], [count, *bins, channels])
    return b.cast(b.Transpose(pooled, perm=[0, 3, 1, 2]), x.dtype)


@infer("RoiAlign")
def roi_align_type(x: Value, rois: Value, images: Value, **attrs: Any) -> Type:
    mode, transformation = attrs["mode"], attrs["coordinate_transformation_mode"]
    if mode not in ("avg", "max") or transformation not in ("half_pixel", "output_half_pixel"):
        raise InvalidModel(f"RoiAlign has no mode {mode!r} with coordinate_transformation_mode {transformation!r}")
    return _pooled_type(x, rois, [attrs["output_height"], attrs["output_width"]])


def _aligned_taps(b: Builder, start: Value, extent: Value, length: Value, bins: int, attrs: Any) -> tuple[Value, Value]:
    """The two neighbours of each sample of each bin along one axis, and their weights; both are `[taps, bins]`."""
    dtype, bin_size = start.dtype, extent / bins
    wanted = b.constant(attrs["sampling_ratio"], dtype) if attrs["sampling_ratio"] > 0 else b.Ceil(bin_size)
    samples, last = b.Max(wanted, 1), b.cast(length, dtype) - 1
    within = b.Unsqueeze((b.cast(b.arange(samples), dtype) + 0.5) * bin_size / samples, [1])
    coordinates = start + b.cast(b.arange(bins), dtype) * bin_size + within
    counts = b.cast((coordinates >= -1) & (coordinates <= last + 1) & (wanted > 0), dtype)
    if attrs["mode"] == "avg":
        counts = counts / samples
    clamped = b.Clip(coordinates, 0, last)
    below = b.Floor(clamped)
    indices = b.cast(b.Concat(below, b.Min(below + 1, last), axis=0), INT64)
    return indices, b.Concat((1 - (clamped - below)) * counts, (clamped - below) * counts, axis=0)


@decomposition("RoiAlign")
def roi_align(b: Builder, x: Value, rois: Value, images: Value, **attrs: Any) -> Value:
    bins = [attrs["output_height"], attrs["output_width"]]
    is_centered = attrs["coordinate_transformation_mode"] == "half_pixel"

    def pool(read: Reader, box: Value) -> Value:
        def taps(axis: int) -> tuple[Value, Value]:
            start, end = b.Gather(box, 3 - axis), b.Gather(box, 5 - axis)
            extent = end - start if is_centered else b.Max(end - start, 1)
            return _aligned_taps(b, start, extent, b.dim(x, axis), bins[axis - 2], attrs)

        (rows, row_weights), (columns, column_weights) = taps(2), taps(3)
        weighted = read(rows, columns) * b.Unsqueeze(b.Unsqueeze(row_weights, [2, 3]) * column_weights, [4])
        # ONNX's "max" is of the weighted neighbours, and not of the samples that they add up to.
        return (b.ReduceSum if attrs["mode"] == "avg" else b.ReduceMax)(weighted, _TAP_AXES, keepdims=0)

    boxes = widened(b, rois) * attrs["spatial_scale"]
    return _for_each_region(b, x, images, boxes - 0.5 if is_centered else boxes, bins, pool)


@infer("MaxRoiPool")
def max_roi_pool_type(x: Value, rois: Value, *, pooled_shape: Sequence[int]) -> Type:
    return _pooled_type(x, rois, pooled_shape)


def _binned_taps(b: Builder, first: Value, last: Value, length: Value, bins: int) -> tuple[Value, Value]:
    """The pixels of each bin along one axis as `[taps, bins]`, where short bins repeat one; and which are empty."""
    edges = b.cast(b.arange(bins + 1), first.dtype) * (b.Max(last - first + 1, 1) / bins)
    starts = b.Clip(b.cast(b.Floor(b.narrow(edges, 0, 0, bins)) + first, INT64), 0, length)
    ends = b.Clip(b.cast(b.Ceil(b.narrow(edges, 0, 1)) + first, INT64), 0, length)
    taps = b.arange(b.Max(b.ReduceMax(ends - starts, keepdims=0), 1))
    return b.Max(b.Min(b.Unsqueeze(taps, [1]) + starts, ends - 1), 0), ends <= starts


@decomposition("MaxRoiPool")
def max_roi_pool(b: Builder, x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float) -> Value:
    def pool(read: Reader, box: Value) -> Value:
        (rows, no_rows), (columns, no_columns) = (
            _binned_taps(b, b.Gather(box, 3 - axis), b.Gather(box, 5 - axis), b.dim(x, axis), bins)
            for axis, bins in enumerate(pooled_shape, 2)
        )
        is_empty = b.Unsqueeze(b.Unsqueeze(no_rows, [1]) | no_columns, [2])
        return b.Where(is_empty, 0, b.ReduceMax(read(rows, columns), _TAP_AXES, keepdims=0))

    scaled = b.narrow(widened(b, rois), 1, 1) * spatial_scale
    boxes = b.Sign(scaled) * b.Floor(b.Abs(scaled) + 0.5)  # halves round away from zero
    return _for_each_region(b, x, b.Gather(rois, 0, axis=1), boxes, pooled_shape, pool)


@infer("NonMaxSuppression")
def suppression_type(*_: Value | None) -> Type:
    return tensor_type(INT64, [None, 3])


@kernel("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int,
) -> Array:
    if scores.shape[::2] != boxes.shape[:2] or boxes.shape[2:] != (4,):
        raise ShapeMismatch(f"scores of shape {scores.shape} do not fit boxes of shape {boxes.shape}")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        lows, highs = first - second / 2, first + second / 2
    else:
        lows, highs = np.minimum(first, second), np.maximum(first, second)
    limit, overlap = (0 if given is None else given.item() for given in (most, iou_threshold))
    selected = []
    for image, label in np.ndindex(scores.shape[:2]):
        order = np.argsort(-scores[image, label], kind="stable")
        if score_threshold is not None:
            order = order[scores[image, label, order] > score_threshold.item()]
        selected += [(image, label, box) for box in _survivors(lows[image], highs[image], order, limit, overlap)]
    return np.array(selected, INT64).reshape(-1, 3)


def _survivors(lows: Array, highs: Array, order: Array, limit: int, iou_threshold: float) -> list[int]:
    """Boxes are compared a block at a time, as few beyond the best are usually needed."""

    def overlapping(some: Array | list[int], others: Array) -> Array:
        sides = np.minimum(highs[some][:, None], highs[others]) - np.maximum(lows[some][:, None], lows[others])
        shared = np.maximum(sides[..., 0], 0) * np.maximum(sides[..., 1], 0)
        return shared / (areas[some][:, None] + areas[others] - shared) > iou_threshold  # 0 / 0 suppresses nothing

    areas = (highs[:, 0] - lows[:, 0]) * (highs[:, 1] - lows[:, 1])
    kept: list[int] = []
    while order.size and len(kept) < limit:
        block, order = order[:_BLOCK], order[_BLOCK:]
        block = block[~overlapping(kept, block).any(0)] if kept else block
        is_suppressed = np.zeros(block.size, bool)
        for place, row in enumerate(overlapping(block, block)):
            if not is_suppressed[place] and len(kept) < limit:
                kept.append(block[place])
                is_suppressed |= row
    return kept
