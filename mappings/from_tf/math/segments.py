"""Reductions over segments, and counting."""

from typing import Any

import ml_dtypes

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT64, INT64, DType, is_float, is_integer
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import scalar
from graphferry.mappings.from_tf.arrays.scatters import scatter_rows
from graphferry.mappings.from_tf.registry import from_tf

_REDUCTIONS = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}
_COUNTED = {name: kind for kind in _REDUCTIONS for name in (f"UnsortedSegment{kind}", f"Segment{kind}V2")}


def _reduce_segments(b: Builder, x: Value, ids: Value, count: Value, kind: str, initial: float) -> Value:
    """Negative ids are dropped: they go to a spare last row."""
    row_shape = b.narrow(b.Shape(x), 0, b.rank(ids))
    start = b.full([count + 1, row_shape], initial, x.dtype)
    return b.narrow(scatter_rows(b, start, b.Max(b.cast(ids, INT64), -1), x, _REDUCTIONS[kind]), 0, 0, count)


def segment_sum(b: Builder, x: Value, ids: Value, count: Value) -> Value:
    """`count` is an int64 scalar."""
    return _reduce_segments(b, x, ids, count, "Sum", 0)


def _finite_identity(kind: str, dtype: DType) -> Any:
    if kind in ("Sum", "Prod"):
        return int(kind == "Prod")
    limits = ml_dtypes.finfo(dtype) if is_float(dtype) else ml_dtypes.iinfo(dtype)
    return limits.min if kind == "Max" else limits.max


@from_tf(*_COUNTED)
def counted_segments(b: Builder, x: Value, ids: Value, count: Value, *, op: str) -> Value:
    return _reduce_segments(b, x, ids, scalar(b, count), _COUNTED[op], _finite_identity(_COUNTED[op], x.dtype))


@from_tf("SegmentSum", "SegmentProd", "SegmentMax", "SegmentMin", "SegmentMean")
def sorted_segments(b: Builder, x: Value, ids: Value, *, op: str) -> Value:
    """The last id tells how many segments there are. An empty one gives 0, or 1 as a product."""
    kind, count = op.removeprefix("Segment"), b.Gather(b.vector([-1, ids]), -1) + 1
    start = b.full([count, b.Shape(x, start=1)], int(kind == "Prod"), x.dtype)
    if kind in ("Max", "Min"):  # each segment starts from one of its own rows
        y = scatter_rows(b, scatter_rows(b, start, ids, x), ids, x, _REDUCTIONS[kind])
        if not is_float(x.dtype):
            return y
        # That row would count twice in a tie.
        return b.WithGradientOf(y, _reduce_segments(b, x, ids, count, kind, _finite_identity(kind, x.dtype)))
    if kind != "Mean":
        return scatter_rows(b, start, ids, x, _REDUCTIONS[kind])
    sizes = b.Max(segment_sum(b, b.full(b.Shape(ids), 1, INT64), ids, count), 1)
    return scatter_rows(b, start, ids, x, "add") / b.reshape(
        b.cast(sizes, x.dtype), [count, b.Expand(1, [b.rank(x) - 1])]
    )


@from_tf("Bincount", "DenseBincount")
def bincount(b: Builder, x: Value, size: Value, weights: Value, *, op: str, binary_output: bool = False) -> Value:
    """DenseBincount counts each row of a matrix apart. Values from `size` up are dropped."""
    values, size = b.cast(x, INT64), scalar(b, size)
    ids, total, shape = values, size, [size]
    if op == "DenseBincount" and x.rank == 2:
        rows = b.dim(x, 0)
        ids, total, shape = values + b.Unsqueeze(b.arange(rows) * size, [1]), rows * size, [rows, size]
    ids = b.reshape(b.Where(values < size, ids, -1), [-1])
    ones = b.full(b.Shape(ids), 1, weights.dtype)
    if binary_output:
        return b.reshape(_reduce_segments(b, ones, ids, total, "Max", 0), shape)
    # No weights means a weight of 1 each.
    amounts = b.narrow(b.Concat(b.reshape(weights, [-1]), ones, axis=0), 0, 0, b.Size(ids))
    return b.reshape(segment_sum(b, amounts, ids, total), shape)


@from_tf("HistogramFixedWidth")
def histogram(b: Builder, x: Value, bounds: Value, bins: Value, *, dtype: DType) -> Value:
    """Values outside the bounds count in the outer bins."""
    low, high, count = b.Gather(bounds, 0), b.Gather(bounds, 1), scalar(b, bins)
    wide = b.cast(count, FLOAT64)
    if is_integer(x.dtype):
        x, low, high = (b.cast(each, FLOAT64) for each in (x, low, high))
    step = b.cast(high, FLOAT64) / wide - b.cast(low, FLOAT64) / wide
    positions = (b.cast(b.Max(x, low), FLOAT64) - b.cast(low, FLOAT64)) / step
    ids = b.reshape(b.cast(b.Min(positions, wide - 1), INT64), [-1])
    return segment_sum(b, b.full(b.Shape(ids), 1, dtype), ids, count)
