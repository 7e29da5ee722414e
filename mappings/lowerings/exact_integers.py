"""Integer powers and products from multiplications, which runtimes compute exactly and wrap."""

import functools

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.value import Value

_MOST_UNROLLED = 8


def power_by_squaring(b: Builder, base: Value, exponent: Value) -> Value:
    known = exponent.ints() if exponent.maybe_shape == () else None
    if known and 0 < known[0] <= _MOST_UNROLLED:
        return functools.reduce(b.Mul, [base] * known[0])

    def step(turn: Value, again: Value, result: Value, square: Value, rest: Value) -> list[Value]:
        half = rest / 2
        is_even = b.Equal(half * 2, rest)
        has_more = b.ReduceSum(b.Abs(b.cast(half, FLOAT32)), keepdims=0) > 0
        return [has_more, b.Where(is_even, result, result * square), square * square, half]

    ones = b.Expand(b.full_like(base, 1), b.Shape(exponent))
    result, _, _ = b.loop(8 * exponent.dtype.itemsize, b.constant(True), [ones, base, exponent], step)
    if exponent.dtype.kind == "u":
        return result
    return b.Where((exponent < 0) & ~b.Equal(b.Abs(base), 1), 0, result)  # a fraction is truncated


def product_along(b: Builder, x: Value, axis: int) -> Value:
    """The axis stays, with size 1."""
    length = x.shape[axis]
    if isinstance(length, int) and 0 < length <= _MOST_UNROLLED:
        return functools.reduce(b.Mul, b.many("Split", x, [1] * length, axis=axis, outputs=length))

    def padded(y: Value, count: Value | int) -> Value:
        return b.Concat(
            y, b.full([count if at == axis else n for at, n in enumerate(b.dims(y))], 1, y.dtype), axis=axis
        )

    def halve(turn: Value, again: Value, y: Value) -> list[Value]:
        half = (b.dim(y, axis) + 1) / 2
        even = padded(y, 2 * half - b.dim(y, axis))
        return [half > 1, b.narrow(even, axis, 0, half) * b.narrow(even, axis, half)]

    (product,) = b.loop(None, b.constant(True), [padded(x, 1)], halve)
    return b.reshape(product, [1 if at == axis else n for at, n in enumerate(b.dims(x))])
