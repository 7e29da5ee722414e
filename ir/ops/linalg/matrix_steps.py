"""What the decompositions of linear algebra are written with. All of it works on batches of matrices.

One number for each matrix is kept as a 1 by 1 matrix, and a part of a matrix is chosen by a mask, so that a loop's
state keeps its shape from turn to turn.
"""

from collections.abc import Callable, Sequence

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, is_complex
from graphferry.ir.errors import ShapeMismatch
from graphferry.ir.ops.nn.windows import Size, size_of
from graphferry.ir.types import Shape
from graphferry.ir.value import Value


def matrix_shape(x: Value, *, square: bool = False) -> Shape:
    if x.rank < 2 or (square and dims.differ(*x.shape[-2:])):
        raise ShapeMismatch(f"expected {'square ' if square else ''}matrices, but got {x.type}")
    return x.shape


def conjugate(b: Builder, x: Value) -> Value:
    return b.Conj(x) if is_complex(x.dtype) else x


def adjoint(b: Builder, x: Value) -> Value:
    return b.move_axis(conjugate(b, x), -1, -2)


def real_part(b: Builder, x: Value) -> Value:
    return b.cast(x, np.finfo(x.dtype).dtype) if is_complex(x.dtype) else x


def squared_magnitude(b: Builder, x: Value) -> Value:
    return real_part(b, x * conjugate(b, x))


def magnitude(b: Builder, x: Value) -> Value:
    return b.Sqrt(squared_magnitude(b, x)) if is_complex(x.dtype) else b.Abs(x)


def grid(b: Builder, x: Value) -> tuple[Value, Value]:
    """The numbers of the rows as a column, and those of the columns as a row."""
    return b.Unsqueeze(b.arange(size_of(b, x, -2)), [1]), b.arange(size_of(b, x, -1))


def row_at(b: Builder, x: Value, index: Value) -> Value:
    return b.Gather(x, [index], axis=-2)


def column_at(b: Builder, x: Value, index: Value) -> Value:
    return b.Gather(x, [index], axis=-1)


def element_at(b: Builder, x: Value, row: Value, column: Value) -> Value:
    return column_at(b, row_at(b, x, row), column)


def diagonal(b: Builder, x: Value) -> Value:
    """Of square matrices, as a row."""
    return b.ReduceSum(b.Where(b.Equal(*grid(b, x)), x, 0), [-2])


def for_each_matrix(b: Builder, x: Value, part: Value) -> Value:
    return b.Expand(part, [b.Shape(x, end=-2), 1, 1])


def identity(b: Builder, x: Value, rows: Size, columns: Size) -> Value:
    """With the batch and the dtype of `x`."""
    return for_each_matrix(b, x, b.cast(b.Equal(b.Unsqueeze(b.arange(rows), [1]), b.arange(columns)), x.dtype))


def any_of(b: Builder, mask: Value) -> Value:
    return b.ReduceSum(b.cast(mask, INT64), keepdims=0) > 0


def permuted(b: Builder, x: Value, order: Value, axis: int) -> Value:
    return b.GatherElements(x, b.Expand(order, b.Shape(x)), axis=axis)


def largest_first(b: Builder, sizes: Value, positions: Value, start: Value, axis: int) -> Value:
    """The order that swaps `start` with the first of the largest `sizes` from there on."""
    largest = b.Max(b.ArgMax(b.Where(positions >= start, sizes, -np.inf), axis=axis), start)
    return b.Where(b.Equal(positions, start), largest, b.Where(b.Equal(positions, largest), start, positions))


def repeat(b: Builder, count: Size, initial: Sequence[Value], step: Callable[..., Sequence[Value]]) -> list[Value]:
    """The state after `state = step(turn, *state)` for `count` turns."""

    def turn(index: Value, again: Value, *state: Value) -> list[Value]:
        return [again, *map(_typed_like, step(index, *state), state)]

    return list(map(_typed_like, b.loop(count, b.constant(True), initial, turn), initial))


def iterate(b: Builder, limit: Size, initial: Sequence[Value], step: Callable[..., Sequence[Value]]) -> list[Value]:
    """The state once `again, *state = step(*state)` gives false for `again`, or after `limit` turns."""

    def turn(_index: Value, _again: Value, *state: Value) -> list[Value]:
        again, *results = step(*state)
        return [again, *map(_typed_like, results, state)]

    return list(map(_typed_like, b.loop(limit, b.constant(True), initial, turn), initial))


def _typed_like(value: Value, model: Value) -> Value:
    """Inference loses track of dynamic dims through masks, though no step changes a shape."""
    value.type = model.type
    return value
