"""What gradient rules are made of. Each rule stands beside its op; at a kink or a tie it is TensorFlow's."""

import math
from collections.abc import Callable
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, DType, is_complex, is_float
from graphferry.ir.errors import Unsupported
from graphferry.ir.registry import gradient
from graphferry.ir.types import MapType, OptionalType, SequenceType, TensorType
from graphferry.ir.value import Value

ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0


def carries_gradient(x: Value) -> bool:
    type = x.type.content if isinstance(x.type, OptionalType) else x.type
    if isinstance(type, OptionalType):
        return False
    dtype = type.item if isinstance(type, MapType) else type.dtype
    return is_float(dtype) or is_complex(dtype)


def listed(outputs: Any) -> list[Any]:
    """For an op whose nodes may have one output or more."""
    return outputs if isinstance(outputs, list) else [outputs]


def transposed(b: Builder, x: Value) -> Value:
    return b.move_axis(x, -1, -2)


def sequence_of(b: Builder, count: Value, dtype: DType, item: Callable[[Value], Value]) -> Value:
    empty = b.SequenceEmpty(dtype=dtype)
    return b.loop(count, None, [empty], lambda turn, again, grown: [again, b.SequenceInsert(grown, item(turn))])[0]


def zeros_like(b: Builder, x: Value) -> Value:
    if isinstance(x.type, SequenceType):
        return sequence_of(b, b.SequenceLength(x), x.dtype, lambda at: zeros_like(b, b.SequenceAt(x, at)))
    if not isinstance(x.type, TensorType):
        raise Unsupported(f"a gradient cannot pass through control flow as {x.type}")
    return b.full_like(x, 0)


def added(b: Builder, x: Value, y: Value) -> Value:
    if isinstance(x.type, SequenceType):
        return sequence_of(b, b.SequenceLength(x), x.dtype, lambda at: b.SequenceAt(x, at) + b.SequenceAt(y, at))
    return x + y


def sum_to(b: Builder, dy: Value, x: Value) -> Value:
    """Sum over the axes along which `x` was broadcast to the shape of `dy`."""
    if x.maybe_shape == ():
        return dy if dy.maybe_shape == () else b.ReduceSum(dy, keepdims=0)
    if x.maybe_shape is None or dy.maybe_shape is None:
        aligned = b.vector([b.full([b.rank(dy) - b.rank(x)], 1, INT64), b.Shape(x)])
        return b.reshape(_sum_where_one(b, dy, aligned), b.Shape(x))
    if dy.rank > x.rank:
        dy = b.ReduceSum(dy, list(range(dy.rank - x.rank)), keepdims=0)
    axes = [axis for axis, size in enumerate(x.shape) if size != dy.shape[axis]]
    if any(not isinstance(x.shape[axis], int) for axis in axes):  # only a run tells whether such a size is 1
        return b.reshape(_sum_where_one(b, dy, b.Shape(x)), b.Shape(x))
    axes = [axis for axis in axes if x.shape[axis] == 1]
    return b.ReduceSum(dy, axes) if axes else dy


def _sum_where_one(b: Builder, x: Value, sizes: Value) -> Value:
    return b.ReduceSum(x, b.Gather(b.NonZero(b.Equal(sizes, 1)), 0), noop_with_empty_axes=1)


def added_along(
    b: Builder, rows: Value, positions: Value, axis: int, size: Value, *, are_distinct: bool = False
) -> Value:
    """Zeros with `size` slices along `axis`, to which the slices of `rows` are added at `positions`."""
    rows = b.move_axis(rows, axis, 0)
    zeros = b.full([size, *b.dims(rows)[1:]], 0, rows.dtype)
    places = b.Reshape(b.cast(positions, INT64), [-1, 1])
    return b.move_axis(b.ScatterND(zeros, places, rows, reduction="none" if are_distinct else "add"), 0, axis)


def through_positions(b: Builder, dy: Value, x: Value, move: Callable[[Value], Value]) -> Value:
    """The gradient of any op that only moves elements. `move` does to their flat positions what it does to them."""
    sources = move(b.reshape(b.arange(b.Size(x)), b.Shape(x)))
    return b.reshape(added_along(b, b.Reshape(dy, [-1]), sources, 0, b.Size(x)), b.Shape(x))


def product_of_others(b: Builder, x: Value, combine: Callable[[str, Callable[[Value], Value]], Value]) -> Value:
    """For each element of `x`, the product of the other factors in its group, some of which may be zero.

    `combine("add" or "mul", term)` combines `term(factor)` over each group, in a shape that broadcasts against `x`.
    """

    def count(factor: Value) -> Value:
        return b.cast(b.Equal(factor, 0), x.dtype)

    def unless_zero(factor: Value) -> Value:
        return b.Where(b.Equal(factor, 0), 1, factor)

    def if_zero(factor: Value) -> Value:
        return b.Where(b.Equal(factor, 0), factor, 0)

    zeros = combine("add", count) - count(x)
    # A lone zero stays a factor, so that the result can be differentiated with respect to it.
    vanishing = b.Where(b.Equal(zeros, 1), combine("add", if_zero) - if_zero(x), b.cast(b.Equal(zeros, 0), x.dtype))
    return combine("mul", unless_zero) / unless_zero(x) * vanishing


def slope(op: str, derivative: Callable[[Builder, Value, Value], Value]) -> None:
    """Register the gradient of an op of one input by its derivative, from the input and the output."""
    gradient(op)(lambda b, dy, y, x: dy * derivative(b, x, y))


def safe_ratio(b: Builder, top: Value, bottom: Value, limit: float) -> Value:
    is_zero = b.Equal(bottom, 0)
    return b.Where(is_zero, limit, top / b.Where(is_zero, 1, bottom))


def mirrored(b: Builder, x: Value) -> Value:
    """The symmetric matrix that has the lower triangle of `x`."""
    return b.Trilu(x, upper=0) + transposed(b, b.Trilu(x, -1, upper=0))
