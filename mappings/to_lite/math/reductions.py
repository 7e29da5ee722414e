"""Ops that reduce, accumulate or search along axes."""

import math
from collections.abc import Callable

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from graphferry.ir.graph import Node
from graphferry.ir.ops.arrays.scattering import positions_along
from graphferry.ir.ops.arrays.shapes import count_of
from graphferry.ir.ops.math.reductions import reduced_axes
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.axes import top_k_along_last_axis
from graphferry.mappings.to_lite.calls import BuiltinCall, builtin_like, builtins, call, int32, ints
from graphferry.mappings.to_lite.kernels import MOST_DELEGATED_AXES
from graphferry.mappings.to_lite.registry import restatement, to_lite

_REDUCTIONS = {"ReduceSum": "SUM", "ReduceMean": "MEAN"} | {
    f"Reduce{x}": f"REDUCE_{x.upper()}" for x in ("Max", "Min", "Prod")
}
_LOGICAL = {"ReduceMax": "REDUCE_ANY", "ReduceMin": "REDUCE_ALL", "ReduceSum": "REDUCE_ANY", "ReduceProd": "REDUCE_ALL"}


def _reduction(node: Node) -> str:
    return (_LOGICAL if node.output.dtype == BOOL else _REDUCTIONS).get(node.op, "MEAN")


def _known_axes(x: Value, axes: Value | None, noop_with_empty_axes: int) -> list[int] | None:
    if x.maybe_shape is not None:
        return reduced_axes(x, axes, noop_with_empty_axes)
    return (axes and axes.ints()) or ([] if noop_with_empty_axes and (axes is None or count_of(axes) == 0) else None)


@to_lite(*_REDUCTIONS)
def reduce(
    x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int, node: Node
) -> BuiltinCall | None:
    known = _known_axes(x, axes, noop_with_empty_axes)
    return call(_reduction(node), x, ints(known), keep_dims=bool(keepdims)) if known else None


@restatement(*_REDUCTIONS)
def reduce_given_axes(
    b: Builder, x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int, node: Node
) -> Value | None:
    known = _known_axes(x, axes, noop_with_empty_axes)
    if known == []:
        return x
    if node.op == "ReduceMean" and dtypes.is_integer(x.dtype):
        total = b.emit("ReduceSum", [b.cast(x, INT64), axes], node.attrs)[0]
        return b.cast(total / b.Max(b.Size(x) / b.Max(b.Size(total), 1), 1), x.dtype)
    if known is not None:
        return None
    if len(x.maybe_shape or ()) > MOST_DELEGATED_AXES:
        return None
    listed = b.constant([], INT64) if axes is None else b.vector([axes])
    if not noop_with_empty_axes and not count_of(listed):
        listed = b.vector([listed, b.arange(b.Where(b.Equal(b.Size(listed), 0), b.rank(x), 0))])
    y = builtin_like(b, _reduction(node), [x, int32(b, listed)], node.output, keep_dims=bool(keepdims))
    if x.dtype != FLOAT32 or node.op not in ("ReduceMax", "ReduceMin") or all(x.static_shape or [0]):
        return y
    # Of no elements, the kernel gives the last finite number.
    return b.Where(b.Size(x) > 0, y, -math.inf if node.op == "ReduceMax" else math.inf)


@to_lite("ArgMax", "ArgMin")
def arg_extreme(x: Value, *, axis: int, keepdims: int, select_last_index: int, node: Node) -> BuiltinCall | None:
    op = "ARG_MAX" if node.op == "ArgMax" else "ARG_MIN"
    return None if keepdims or select_last_index else call(op, x, ints(axis), output_type=INT64)


@restatement("ArgMax", "ArgMin")
def arg_extreme_plainly(
    b: Builder, x: Value, *, axis: int, keepdims: int, select_last_index: int, node: Node
) -> Value | None:
    if keepdims:
        return b.Unsqueeze(b.emit(node.op, [x], node.attrs | {"keepdims": 0})[0], [axis])
    if select_last_index:
        return b.dim(x, axis) - 1 - b.many(node.op, b.flip(x, [axis]), axis=axis, keepdims=0)[0]
    if x.dtype != INT64:
        return None
    wins = b.Equal(x, (b.ReduceMax if node.op == "ArgMax" else b.ReduceMin)(x, [axis]))
    return b.ArgMax(b.cast(wins, INT32), axis=axis, keepdims=0)


@restatement("TopK")
def top_k(b: Builder, x: Value, k: Value, *, axis: int, largest: int, node: Node) -> list[Value] | None:
    if axis != -1 and axis != x.rank - 1:
        return top_k_along_last_axis(b, x, k, axis=axis, largest=largest)
    if x.dtype not in (FLOAT32, INT32, INT64):
        return None

    def oriented(y: Value) -> Value:
        return y if largest else -y if x.dtype == FLOAT32 else -1 - y

    shape, count = node.output.maybe_shape, b.cast(b.reshape(k, []), INT32)
    values, indices = builtins(
        b, "TOPK_V2", [oriented(x), count], [TensorType(x.dtype, shape), TensorType(INT32, shape)]
    )
    return [oriented(values), b.cast(indices, INT64)]


@to_lite("CumSum")
def running_sum(x: Value, axis: Value, *, exclusive: int, reverse: int) -> BuiltinCall | None:
    known = axis.ints()
    return call("CUMSUM", x, ints(known[0]), exclusive=bool(exclusive), reverse=bool(reverse)) if known else None


@restatement("CumSum")
def running_sum_along_given_axis(b: Builder, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value | None:
    if axis.tensor is not None:
        return None
    inputs = [x, b.cast(b.reshape(axis, []), INT32)]
    return builtin_like(b, "CUMSUM", inputs, x, exclusive=bool(exclusive), reverse=bool(reverse))


def _scan(b: Builder, combine: Callable[[Value, Value], Value], rows: Value) -> Value:
    """Along axis 1 of three. Each round doubles the span that an element has taken in."""
    positions, length = positions_along(b, rows, 1), rows.shape[1]

    def widened(y: Value, span: Value | int) -> Value:
        earlier = b.Gather(y, b.Max(b.Squeeze(positions, [1]) - span, 0), axis=1)
        return b.Where(positions >= span, combine(earlier, y), y)

    if isinstance(length, int):
        for doublings in range(max(length - 1, 0).bit_length()):
            rows = widened(rows, 1 << doublings)
        return rows
    size = b.dim(rows, 1)
    start = [b.constant(1), rows]
    return b.loop(None, size > 1, start, lambda _, __, span, y: [span * 2 < size, span * 2, widened(y, span)])[1]


def around_axis(b: Builder, x: Value, axis: Value | int) -> Value:
    """`x` with three axes: those before `axis`, that one, and those after it."""
    shape = b.Shape(x)
    at = b.Mod(b.reshape(b.cast(axis, INT64), []) if isinstance(axis, Value) else b.constant(axis), b.rank(x))
    before, after = b.ReduceProd(b.narrow(shape, 0, 0, at)), b.ReduceProd(b.narrow(shape, 0, at + 1))
    return b.reshape(x, [before, b.Gather(shape, at), after])


@restatement("CumProd")
def running_product(b: Builder, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    rows = b.flip(around_axis(b, x, axis), [1] if reverse else [])
    rows = b.narrow(b.Pad(rows, [0, 1, 0, 0, 0, 0], 1), 1, 0, -1) if exclusive else rows
    return b.reshape(b.flip(_scan(b, b.Mul, rows), [1] if reverse else []), b.Shape(x))


@restatement("LogCumSumExp")
def running_log_sum(b: Builder, x: Value, *, axis: int) -> Value:
    def log_add(first: Value, second: Value) -> Value:
        rest = b.Where(b.Equal(first, second), math.log(2), b.Log1p(b.Exp(-b.Abs(first - second))))
        return b.Max(first, second) + rest

    return b.reshape(_scan(b, log_add, around_axis(b, x, axis)), b.Shape(x))
