"""Reductions and running totals."""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, INT32, INT64, DType, is_integer
from graphferry.ir.types import axis_in
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import along, scalar
from graphferry.mappings.from_tf.math.elementwise import conjugate
from graphferry.mappings.from_tf.registry import from_tf


def _reduce(b: Builder, op: str, x: Value, axes: Value, keep_dims: bool) -> Value:
    """No axes means no reduction."""
    chosen = axes.ints()
    if chosen == [] or x.maybe_shape == ():
        return x
    if chosen is None:
        return b.emit(op, [x, b.vector([axes])], {"keepdims": keep_dims, "noop_with_empty_axes": 1})[0]
    if x.maybe_shape is not None:
        chosen = sorted({axis_in(axis, x.rank) for axis in chosen})
    return b.emit(op, [x, chosen], {"keepdims": keep_dims})[0]


@from_tf("Sum", "Prod", "Max", "Min")
def reduce(b: Builder, x: Value, axes: Value, *, op: str, keep_dims: bool) -> Value:
    return _reduce(b, f"Reduce{op}", x, axes, keep_dims)


@from_tf("Mean")
def mean(b: Builder, x: Value, axes: Value, *, keep_dims: bool) -> Value:
    if is_integer(x.dtype):
        sums = _reduce(b, "ReduceSum", b.cast(x, INT64), axes, keep_dims)
        return b.cast(sums / b.Max(b.Size(x) / b.Max(b.Size(sums), 1), 1), x.dtype)
    return _reduce(b, "ReduceMean", x, axes, keep_dims)


@from_tf("All", "Any")
def all_or_any(b: Builder, x: Value, axes: Value, *, op: str, keep_dims: bool) -> Value:
    if op == "Any":
        return b.cast(_reduce(b, "ReduceSum", b.cast(x, INT32), axes, keep_dims), BOOL)
    return b.cast(_reduce(b, "ReduceMin", b.cast(x, INT32), axes, keep_dims), BOOL)


@from_tf("EuclideanNorm")
def euclidean_norm(b: Builder, x: Value, axes: Value, *, keep_dims: bool) -> Value:
    if x.dtype.kind == "c":
        return b.Sqrt(_reduce(b, "ReduceSum", x * conjugate(b, x), axes, keep_dims))
    norms = _reduce(b, "ReduceL2", x, axes, keep_dims)
    return b.Abs(x) if norms is x else norms


@from_tf("ArgMax", "ArgMin", limits="the result is unspecified where a NaN is among the elements")
def position_of_extreme(b: Builder, x: Value, axis: Value, *, op: str, output_type: DType) -> Value:
    x = b.cast(x, INT32) if x.dtype == BOOL else x
    return b.cast(along(b, x, axis, lambda axis: b.emit(op, [x], {"axis": axis, "keepdims": 0})[0]), output_type)


@from_tf("Cumsum", "Cumprod")
def cumulative(b: Builder, x: Value, axis: Value, *, op: str, exclusive: bool, reverse: bool) -> Value:
    name = "CumSum" if op == "Cumsum" else "CumProd"
    return b.emit(name, [x, scalar(b, axis)], {"exclusive": exclusive, "reverse": reverse})[0]


@from_tf("CumulativeLogsumexp")
def cumulative_log_sum_exp(b: Builder, x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    def accumulate(axis: int) -> Value:
        flipped = [axis] * reverse
        terms = b.flip(x, flipped)
        if exclusive:
            terms = b.narrow(b.Pad(terms, [1, 0], -np.inf, [axis]), axis, 0, -1)
        return b.flip(b.LogCumSumExp(terms, axis=axis_in(axis, x.rank)), flipped)

    return along(b, x, axis, accumulate)
