"""Ranking, searching and finding duplicates."""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, is_float
from graphferry.ir.ops.special.approximation import is_any
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import scalar
from graphferry.mappings.from_tf.registry import from_tf

_NAN_LIMIT = "the result is unspecified where a NaN is among the elements"


def _count(b: Builder, flags: Value, dtype: DType = INT64) -> Value:
    return b.cast(b.ReduceSum(b.cast(flags, INT32), [-1], keepdims=0), dtype)


@from_tf("TopKV2", ignores=["sorted"], limits=_NAN_LIMIT)
def top_k(b: Builder, x: Value, k: Value, *, index_type: DType) -> list[Value]:
    values, indices = b.many("TopK", x, b.vector([k]), axis=-1, outputs=2)
    return [values, b.cast(indices, index_type)]


@from_tf("ApproxTopK", ignores=["recall_target", "reduction_input_size_override"], limits="the result is exact")
def approximate_top_k(b: Builder, x: Value, *, k: int, reduction_dimension: int, is_max_k: bool) -> list[Value]:
    values, indices = b.many("TopK", x, [k], axis=reduction_dimension, largest=is_max_k, outputs=2)
    return [values, b.cast(indices, INT32)]


@from_tf("NthElement", limits=_NAN_LIMIT)
def nth_element(b: Builder, x: Value, n: Value, *, reverse: bool) -> Value:
    ranked = b.many("TopK", x, b.vector([n]) + 1, axis=-1, largest=reverse, outputs=2)[0]
    return b.Gather(ranked, -1, axis=-1)


@from_tf("InTopK", "InTopKV2")
def in_top_k(b: Builder, scores: Value, targets: Value, *given: Value, k: int = 0) -> Value:
    """Ties count as inside. A target that is out of range, or a row with a score that is not finite, does not."""
    is_target = b.Equal(b.Unsqueeze(b.cast(targets, INT64), [1]), b.arange(b.dim(scores, 1)))
    own = b.ReduceSum(b.Where(is_target, scores, 0), [1])
    is_valid = b.cast(_count(b, is_target), BOOL) & b.Equal(_count(b, ~(b.Abs(scores) < np.inf)), 0)
    return is_valid & (_count(b, scores > own) < (scalar(b, given[0]) if given else k))


@from_tf("Bucketize")
def bucketize(b: Builder, x: Value, *, boundaries: tuple[float, ...]) -> Value:
    """Counting the boundaries that lie above sends NaN to the last bucket."""
    dtype = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    return len(boundaries) - _count(b, b.Unsqueeze(b.cast(x, dtype), [-1]) < np.array(boundaries, dtype), INT32)


@from_tf("LowerBound", "UpperBound")
def search_sorted(b: Builder, rows: Value, values: Value, *, op: str, out_type: DType) -> Value:
    """A binary search of each row for all its values at once. It probes as TensorFlow does, so unsorted rows agree."""
    size, shape = b.dim(rows, 1), b.Shape(values)

    def halve(_turn: Value, _goes_on: Value, low: Value, high: Value) -> list[Value]:
        middle = (low + high) / 2
        probe = b.GatherElements(rows, b.Min(middle, size - 1), axis=1)
        is_before = (low < high) & (probe < values if op == "LowerBound" else ~(values < probe))
        low, high = b.Where(is_before, middle + 1, low), b.Where(is_before, high, middle)
        return [is_any(b, low < high), low, high]

    passed = b.loop(None, size > 0, [b.full(shape, 0, INT64), b.Expand(size, shape)], halve)[0]
    return b.cast(b.reshape(passed, shape), out_type)


@from_tf("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2", limits="the axis must be a constant")
def unique(b: Builder, x: Value, axis: Value | None = None, *, op: str, out_idx: DType) -> list[Value]:
    axes = [] if axis is None else axis.require_constant("the axis").ravel().tolist()
    keys, along = x, axes[0] if axes else 0
    if is_float(x.dtype):
        keys, along = _keys_without_nan(b, x, along), 0
    by_slice = along if axes or keys is not x else None
    _, firsts, inverse, counts = b.many("Unique", keys, axis=by_slice, sorted=0, outputs=4)
    results = [b.Gather(x, firsts, axis=axes[0] if axes else 0), b.cast(inverse, out_idx), b.cast(counts, out_idx)]
    return results if "Counts" in op else results[:2]


def _keys_without_nan(b: Builder, x: Value, axis: int) -> Value:
    """A row for each slice. No NaN equals another, so a slice that holds one is marked with its own position."""
    slices = x if axis == 0 else b.move_axis(x, axis, 0)
    rows = b.cast(b.Flatten(b.Unsqueeze(slices, [-1])), FLOAT64)
    is_nan = b.IsNaN(rows)
    marks = b.Where(_count(b, is_nan) > 0, b.arange(b.dim(rows, 0)), -1)
    plain = b.Where(is_nan | b.Equal(rows, 0), 0, rows)  # -0.0 and 0.0 are one key
    return b.Concat(plain, b.Unsqueeze(b.cast(marks, FLOAT64), [1]), axis=1)


@from_tf("ListDiff")
def list_difference(b: Builder, x: Value, removed: Value, *, out_idx: DType) -> list[Value]:
    """With `removed` in front, an element stays if its first occurrence lies past them."""
    joined, skipped = b.Concat(removed, x, axis=0), b.Size(removed)
    keys, axis = (_keys_without_nan(b, joined, 0), 0) if is_float(x.dtype) else (joined, None)
    _, firsts, inverse = b.many("Unique", keys, axis=axis, outputs=3)
    kept = b.Gather(b.NonZero(b.Gather(firsts, b.narrow(inverse, 0, skipped)) >= skipped), 0)
    return [b.Gather(x, kept), b.cast(kept, out_idx)]
