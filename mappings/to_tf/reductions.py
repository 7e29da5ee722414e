"""Ops that reduce, accumulate or search along axes."""

import math

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, INT32, INT64, STRING, is_float
from graphferry.ir.graph import Node
from graphferry.ir.ops.arrays.shapes import count_of
from graphferry.ir.ops.math.reductions import reduced_axes
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.axes import top_k_along_last_axis
from graphferry.mappings.to_tf.builder import Operand, TfBuilder
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import lowering, to_tf

_REDUCTIONS = {"ReduceSum": "Sum", "ReduceMean": "Mean", "ReduceProd": "Prod", "ReduceMax": "Max", "ReduceMin": "Min"}
_LOGICAL_REDUCTIONS = {"ReduceMax": "Any", "ReduceMin": "All", "ReduceSum": "Any", "ReduceProd": "All"}
_MOST_SEARCHED_AXES = 7


def _axes(t: TfBuilder, x: Value, axes: Value | None, noop_with_empty_axes: int) -> TfTensor:
    if x.maybe_shape is not None and (known := reduced_axes(x, axes, noop_with_empty_axes)) is not None:
        return t.constant(known, INT32)
    listed = t.constant([], INT32) if axes is None else t.flat(axes)
    count = 0 if axes is None else count_of(axes)
    if count == 1:
        return listed
    listed = t.cast(listed, INT32)
    distinct = t.Unique(t.FloorMod(listed, t.Maximum(t.Rank(x), 1)))
    if noop_with_empty_axes or count:
        return distinct
    return t.ConcatV2([distinct, t.Range(0, t.SelectV2(t.Equal(t.Size(listed), 0), t.Rank(x), 0), 1)], 0)


@to_tf(*_REDUCTIONS)
def reduce(
    t: TfBuilder, x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int, node: Node
) -> TfTensor:
    op = (_LOGICAL_REDUCTIONS if x.dtype == BOOL else _REDUCTIONS)[node.op]
    return t.many(op, x, _axes(t, x, axes, noop_with_empty_axes), keep_dims=bool(keepdims))[0]


@to_tf("ArgMax", "ArgMin", when=lambda node: len(node.input(0).maybe_shape or ()) <= _MOST_SEARCHED_AXES)
def arg_extreme(t: TfBuilder, x: Value, *, axis: int, keepdims: int, select_last_index: int, node: Node) -> TfTensor:
    found = t.many(node.op, t.ReverseV2(x, [axis]) if select_last_index else x, axis, output_type=INT64)[0]
    found = t.Sub(t.Sub(t.dim(x, axis), 1), found) if select_last_index else found
    return t.ExpandDims(found, axis) if keepdims else found


@lowering("ArgMax", "ArgMin")
def arg_extreme_of_three_axes(b: Builder, x: Value, *, axis: int, select_last_index: int, node: Node) -> Value:
    sizes, axis = b.dims(x), axis % x.rank
    merged = b.reshape(
        x, [b.ReduceProd(b.vector(sizes[:axis])), sizes[axis], b.ReduceProd(b.vector(sizes[axis + 1 :]))]
    )
    found = b.many(node.op, merged, axis=1, select_last_index=select_last_index)[0]
    return b.reshape(found, [*sizes[:axis], *[1] * bool(node.attrs["keepdims"]), *sizes[axis + 1 :]])


@to_tf("CumSum", "CumProd")
def accumulate(t: TfBuilder, x: Value, axis: Value, *, exclusive: int, reverse: int, node: Node) -> TfTensor:
    return t.many(node.op.capitalize(), x, t.scalar(axis), exclusive=bool(exclusive), reverse=bool(reverse))[0]


@to_tf("LogCumSumExp")
def log_cum_sum_exp(t: TfBuilder, x: Value, *, axis: int) -> TfTensor:
    follows_nan = t.Greater(t.Cumsum(t.cast(t.IsNan(x), INT32), axis), 0)  # TensorFlow's kernel loses a NaN
    return t.SelectV2(follows_nan, math.nan, t.CumulativeLogsumexp(x, axis))


def _is_along_last_axis(node: Node) -> bool:
    return bool(node.attrs["axis"] == -1 or node.attrs["axis"] == node.input(0).rank - 1)


@to_tf("TopK", when=_is_along_last_axis)
def top_k(t: TfBuilder, x: Value, k: Value, *, largest: int) -> list[Operand]:
    def oriented(y: Operand) -> Operand:
        return y if largest else t.Neg(y) if is_float(x.dtype) else t.Invert(y)

    count = t.cast(t.scalar(k), INT32) if k.tensor is None else (k.ints() or [0])[0]
    values, indices = t.many("TopKV2", oriented(x), count)
    return [oriented(values), t.cast(indices, INT64)]


lowering("TopK")(top_k_along_last_axis)


@to_tf("NonZero")
def non_zero(t: TfBuilder, x: Value) -> TfTensor:
    return t.Transpose(t.Where(x if x.dtype == BOOL else t.NotEqual(x, "" if x.dtype == STRING else 0)), [1, 0])
