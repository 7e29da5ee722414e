"""ScatterND. The only kernel that scatters adds to zeros, so segment reductions and gathers do the work."""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT32, INT64
from graphferry.ir.ops.arrays.shapes import count_of
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.indices import as_rows, depth_of, scatter_mean
from graphferry.mappings.to_lite.calls import builtin, builtin_like, int32
from graphferry.mappings.to_lite.registry import restatement

_SEGMENTS = {"add": "SUM", "mul": "PROD", "max": "MAX", "min": "MIN"}
_COMBINATIONS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


def by_segment(b: Builder, reduction: str, items: Value, segments: Value, count: Value) -> Value:
    """Combine the rows of `items` that have the same segment."""
    inputs = [items, b.cast(segments, INT32), b.cast(count, INT32)]
    shape = [(count.sizes() or [None])[0], *items.shape[1:]]
    return builtin(b, f"UNSORTED_SEGMENT_{_SEGMENTS[reduction]}", inputs, items.dtype, shape)


@restatement("ScatterND")
def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, *, reduction: str) -> Value | None:
    if reduction == "mean":
        return scatter_mean(b, x, indices, updates)
    if depth_of(indices) is None:
        return None
    rows, positions = as_rows(b, x, indices)
    items = b.reshape(updates, [b.Size(positions), b.Shape(rows, start=1)])
    positions = b.Reshape(positions, [-1])
    if reduction == "none":
        y = _replaced(b, rows, positions, items)
    elif x.dtype in (FLOAT32, INT32):
        y = _combined(b, rows, positions, items, reduction)
    else:
        y = _combined_one_by_one(b, rows, positions, items, reduction)
    return b.reshape(y, b.Shape(x))


def _replaced(b: Builder, rows: Value, positions: Value, items: Value) -> Value:
    """Of the items for one row, the last stays. Nothing is computed on them, so infinities survive."""
    count = b.dim(rows, 0)
    if count_of(positions) == 1 and positions.tensor is None and rows.dtype.kind in "fib" and rows.static_shape:
        return builtin_like(b, "DYNAMIC_UPDATE_SLICE", [rows, items, int32(b, positions, *[0] * (rows.rank - 1))], rows)
    own, numbers = b.arange(count), b.arange(b.Size(positions)) + count
    if positions.tensor is not None and own.tensor is not None:
        sources = b.ScatterND(own, b.Unsqueeze(positions, [1]), numbers)
    else:
        sources = b.Max(by_segment(b, "max", b.cast(numbers, INT32), positions, count), b.cast(own, INT32))
    return b.Gather(b.Concat(rows, items, axis=0), b.Abs(sources))


def _combined(b: Builder, rows: Value, positions: Value, items: Value, reduction: str) -> Value:
    count = b.dim(rows, 0)
    everything, segments = b.Concat(rows, items, axis=0), b.Concat(b.arange(count), positions, axis=0)
    y = by_segment(b, reduction, everything, segments, count)
    if rows.dtype != FLOAT32 or reduction in ("add", "mul"):
        return y
    # The kernels start from the last finite number, and pass over NaN.
    end = -np.inf if reduction == "max" else np.inf
    kinds = b.cast(~b.Equal(everything, end), INT32) + b.cast(b.IsNaN(everything), INT32)
    kind = by_segment(b, "max", kinds, segments, count)
    return b.Where(b.Equal(kind, 1), y, b.Where(b.Equal(kind, 0), b.constant(end), b.constant(np.nan)))


def _combined_one_by_one(b: Builder, rows: Value, positions: Value, items: Value, reduction: str) -> Value:
    if reduction == "add" and rows.dtype == INT64:
        coordinates = b.cast(b.Unsqueeze(positions, [1]), INT32)
        return rows + builtin_like(b, "SCATTER_ND", [coordinates, items, int32(b, b.Shape(rows))], rows)

    def step(turn: Value, again: Value, current: Value) -> list[Value]:
        at = b.Gather(positions, [turn])
        item = b.many(_COMBINATIONS[reduction], b.Gather(current, at), b.Gather(items, [turn]))[0]
        return [again, _replaced(b, current, at, item)]

    return b.loop(b.Size(positions), None, [rows], step)[0]
