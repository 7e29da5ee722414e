"""Ops that reduce axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT64, INT64, Array
from graphferry.ir.ops.arrays.shapes import count_of, moves_elements
from graphferry.ir.ops.gradient_parts import product_of_others
from graphferry.ir.registry import Gradients, declare, decomposition, gradient, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType, axis_in, tensor_type
from graphferry.ir.value import Value

declare(Trait.ADDITIVE, "ReduceMean", "ReduceSum")
declare(Trait.HOMOGENEOUS, "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
declare(Trait.MODULAR, "ReduceProd", "ReduceSum")
declare(Trait.ORDERS, "ArgMax", "ArgMin", "ReduceMax", "ReduceMin")
declare(Trait.PIECEWISE_CONSTANT, "ArgMax", "ArgMin")
Axes = tuple[int, ...]
_MOST_PLAIN_ADDENDS = 2048


def _sum(x: Array, axes: Axes, keepdims: bool) -> Array:
    # NumPy adds pairwise only along a contiguous axis; elsewhere a long float32 sum drifts.
    is_long = x.dtype == np.float32 and math.prod(x.shape[axis] for axis in axes) > _MOST_PLAIN_ADDENDS
    return x.sum(axes, FLOAT64 if is_long else None, keepdims=keepdims)


def _mean(x: Array, axes: Axes, keepdims: bool) -> Array:
    total, count = _sum(x, axes, keepdims), math.prod(x.shape[axis] for axis in axes)
    if dtypes.is_integer(x.dtype):
        return (total - np.fmod(total, max(count, 1))) // max(count, 1)
    return total / count


_PRIMITIVES: dict[str, Callable[[Array, Axes, bool], Array]] = {
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceProd": lambda x, axes, keepdims: x.prod(axes, keepdims=keepdims),
    "ReduceMax": lambda x, axes, keepdims: x.max(axes, keepdims=keepdims, initial=dtypes.lowest(x.dtype)),
    "ReduceMin": lambda x, axes, keepdims: x.min(axes, keepdims=keepdims, initial=dtypes.highest(x.dtype)),
}
REDUCTIONS = (*_PRIMITIVES, "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
declare(Trait.REDUCES, *REDUCTIONS)


def reduced_axes(x: Value, axes: Value | None, noop_with_empty_axes: int) -> list[int] | None:
    """The axes that a reduction removes, counted from the front; None when only a run can tell."""
    if axes is None or count_of(axes) == 0:
        return [] if noop_with_empty_axes else list(range(x.rank))
    chosen = axes.ints()
    return None if chosen is None else sorted({axis_in(axis, x.rank) for axis in chosen})


@infer(*REDUCTIONS)
def reduction_type(x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int) -> TensorType:
    if (axes is None or count_of(axes) == 0) and not keepdims and not noop_with_empty_axes:
        return x.typed(())
    reduced = reduced_axes(x, axes, noop_with_empty_axes)
    if reduced is None:
        if keepdims:
            return x.typed(1 if size == 1 else None for size in x.shape)
        return x.typed([None] * (x.rank - 1) if axes is not None and count_of(axes) == 1 else None)
    return x.typed(
        1 if axis in reduced else size for axis, size in enumerate(x.shape) if keepdims or axis not in reduced
    )


def _as_kernel(reduce: Callable[[Array, Axes, bool], Array]) -> Callable[..., Array]:
    def call(x: Array, axes: Array | None = None, *, keepdims: int, noop_with_empty_axes: int) -> Array:
        chosen = [] if axes is None else axes.ravel().tolist()
        if not chosen and noop_with_empty_axes:
            return x
        return reduce(x, tuple({axis_in(axis, x.ndim) for axis in chosen or range(x.ndim)}), bool(keepdims))

    return call


for _name, _reduce in _PRIMITIVES.items():
    kernel(_name, widens=True)(_as_kernel(_reduce))
moves_elements("ReduceProd")


def _sum_of(b: Builder, x: Value, axes: Value | None, attrs: dict[str, Any]) -> Value:
    return b.ReduceSum(x, axes, keepdims=attrs["keepdims"], noop_with_empty_axes=attrs["noop_with_empty_axes"])


def _in_float(b: Builder, x: Value) -> Value:
    """Integers have no root or logarithm, and squares overflow narrow floats."""
    return b.cast(x, FLOAT64 if dtypes.is_integer(x.dtype) else np.promote_types(x.dtype, np.float32))


@decomposition("ReduceL1")
def reduce_l1(b: Builder, x: Value, axes: Value | None = None, **attrs: Any) -> Value:
    return _sum_of(b, b.Abs(x), axes, attrs)


@decomposition("ReduceSumSquare")
def reduce_sum_square(b: Builder, x: Value, axes: Value | None = None, **attrs: Any) -> Value:
    return _sum_of(b, x * x, axes, attrs)


@decomposition("ReduceL2")
def reduce_l2(b: Builder, x: Value, axes: Value | None = None, **attrs: Any) -> Value:
    wide = _in_float(b, x)
    return b.cast(b.Sqrt(_sum_of(b, wide * wide, axes, attrs)), x.dtype)


@decomposition("ReduceLogSum")
def reduce_log_sum(b: Builder, x: Value, axes: Value | None = None, **attrs: Any) -> Value:
    return b.cast(b.Log(_sum_of(b, _in_float(b, x), axes, attrs)), x.dtype)


@decomposition("ReduceLogSumExp")
def reduce_log_sum_exp(
    b: Builder, x: Value, axes: Value | None = None, *, keepdims: int, noop_with_empty_axes: int
) -> Value:
    wide = _in_float(b, x)
    peak = b.ReduceMax(wide, axes, noop_with_empty_axes=noop_with_empty_axes)
    shift = b.Where(b.IsInf(peak), 0, peak)
    total = b.Log(b.ReduceSum(b.Exp(wide - shift), axes, noop_with_empty_axes=noop_with_empty_axes)) + shift
    if not keepdims:  # the axes have size 1 by now, so this only drops them
        total = b.ReduceSum(total, axes, keepdims=0, noop_with_empty_axes=noop_with_empty_axes)
    return b.cast(total, x.dtype)


@infer("ArgMax", "ArgMin")
def arg_type(x: Value, *, axis: int, keepdims: int) -> TensorType:
    axis = axis_in(axis, x.rank)
    return tensor_type(INT64, (*x.shape[:axis], *[1] * bool(keepdims), *x.shape[axis + 1 :]))


def _as_arg_kernel(find: Callable[..., Array]) -> Callable[..., Array]:
    def call(x: Array, *, axis: int, keepdims: int, select_last_index: int) -> Array:
        if select_last_index:
            return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=bool(keepdims))
        return find(x, axis, keepdims=bool(keepdims))

    return call


kernel("ArgMax", widens=True)(_as_arg_kernel(np.argmax))
kernel("ArgMin", widens=True)(_as_arg_kernel(np.argmin))


def _with_kept_axes(b: Builder, reduced: Value, x: Value, axes: Value | None, attrs: dict[str, Any]) -> Value:
    """The result of a reduction, shaped to broadcast against `x`."""
    if attrs["keepdims"] or axes is None or count_of(axes) == 0:
        return reduced
    if x.maybe_shape is not None and (chosen := reduced_axes(x, axes, 0)) is not None:
        return b.Unsqueeze(reduced, chosen)
    return b.reshape(reduced, b.Shape(_kept_sum(b, x, axes, attrs)))


def _kept_sum(b: Builder, x: Value, axes: Value | None, attrs: dict[str, Any]) -> Value:
    return _sum_of(b, x, axes, attrs | {"keepdims": 1})


@gradient("ReduceSum")
def sum_gradient(b: Builder, dy: Value, y: Value, x: Value, axes: Value | None = None, **attrs: Any) -> Value:
    return b.Expand(_with_kept_axes(b, dy, x, axes, attrs), b.Shape(x))


@gradient("ReduceMean")
def mean_gradient(b: Builder, dy: Value, y: Value, x: Value, axes: Value | None = None, **attrs: Any) -> Gradients:
    wide = _in_float(b, dy)  # the count may be beyond a narrow float
    share = wide / b.cast(b.Size(x) / b.Max(b.Size(y), 1), wide.dtype)
    return sum_gradient(b, b.cast(share, x.dtype), y, x, axes, **attrs)


@gradient("ReduceMax", "ReduceMin")
def extreme_gradient(b: Builder, dy: Value, y: Value, x: Value, axes: Value | None = None, **attrs: Any) -> Gradients:
    """Elements that tie share it evenly."""
    wins = b.cast(b.Equal(x, _with_kept_axes(b, y, x, axes, attrs)), x.dtype)
    return wins * (_with_kept_axes(b, dy, x, axes, attrs) / _kept_sum(b, wins, axes, attrs))


@gradient("ReduceProd")
def product_gradient(b: Builder, dy: Value, y: Value, x: Value, axes: Value | None = None, **attrs: Any) -> Gradients:
    def combine(kind: str, term: Callable[[Value], Value]) -> Value:
        return b.emit("ReduceSum" if kind == "add" else "ReduceProd", [term(x), axes], attrs | {"keepdims": 1})[0]

    return _with_kept_axes(b, dy, x, axes, attrs) * product_of_others(b, x, combine)


@gradient("ReduceL2")
def norm_gradient(b: Builder, dy: Value, y: Value, x: Value, axes: Value | None = None, **attrs: Any) -> Gradients:
    """It is 0 for a norm of 0, where the root in the decomposition would give NaN."""
    return x * _with_kept_axes(b, dy / b.Where(b.Equal(y, 0), 1, y), x, axes, attrs)
