"""Integer ops that have no kernel, computed exactly from those that do. Sums and products wrap around."""

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, INT32, INT64, UINT32, UINT64
from graphferry.ir.graph import Node
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.exact_integers import power_by_squaring
from graphferry.mappings.to_lite.calls import builtin, builtin_like
from graphferry.mappings.to_lite.registry import restatement

_POWERS_OF_TWO = (np.uint64(1) << np.arange(64, dtype=UINT64)).view(INT64)
_ESTIMATES = 3  # each gives 21 bits of a quotient
_A_LITTLE_LESS = 1 - 2**-22  # so that no estimate overflows


def _holds_sizes(x: Value) -> bool:
    """No tensor of LiteRT has 2**31 elements."""
    sizes = x.ints() if x.tensor is not None and x.tensor.size < 64 else x.sizes()
    return sizes is not None and all(
        size is not None and (not isinstance(size, int) or abs(size) < 2**31) for size in sizes
    )


def _quotient(b: Builder, x: Value, y: Value) -> Value:
    """int64 has a remainder but no quotient. What is left to divide is a multiple of `y`, and shrinks to nothing."""
    rest, divisor = b.Mod(x, y, fmod=1), b.cast(y, FLOAT32)
    left = x - rest
    quotient = b.cast(b.cast(left, FLOAT32) / divisor * _A_LITTLE_LESS, INT64)
    for _ in range(_ESTIMATES):
        quotient = quotient + b.cast(b.Round(b.cast(left - quotient * y, FLOAT32) / divisor), INT64)
    return quotient


@restatement("Div")
def divide(b: Builder, x: Value, y: Value) -> Value | None:
    if x.dtype == UINT64:
        # Half of any uint64 is an int64, and doubling its quotient misses by 1 at most.
        half, signed = b.cast(b.BitShift(x, 1, direction="RIGHT"), INT64), b.cast(y, INT64)
        low = b.cast(b.Where(signed < 0, 0, half / signed * 2), UINT64)
        return low + b.cast(x - low * y >= y, UINT64)
    if x.dtype != INT64:
        return None
    if _holds_sizes(x) and _holds_sizes(y):
        return b.cast(b.cast(x, INT32) / b.cast(y, INT32), INT64)
    return _quotient(b, x, y)


@restatement("Mod")
def unsigned_remainder(b: Builder, x: Value, y: Value) -> Value | None:
    return x - x / y * y if x.dtype == UINT64 else None


@restatement("Pow")
def power(b: Builder, x: Value, exponent: Value) -> Value | None:
    """The kernel goes through float64, and fails on a negative exponent."""
    are_whole = dtypes.is_integer(x.dtype) and dtypes.is_integer(exponent.dtype)
    return power_by_squaring(b, x, exponent) if are_whole else None


@restatement("BitwiseNot")
def invert(b: Builder, x: Value) -> Value:
    return ~x if x.dtype == BOOL else -1 - x


def _halves(b: Builder, x: Value) -> Value:
    return builtin(b, "BITCAST", [x], INT32, None if x.maybe_shape is None else [*x.shape, 2])


def _shifted_right(b: Builder, x: Value, amount: Value, like: Value) -> Value:
    return builtin(b, "RIGHT_SHIFT", [x, amount], INT32, like.maybe_shape)


@restatement("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def combine_bits(b: Builder, x: Value, y: Value, *, node: Node) -> Value | None:
    """A sum is the exclusive or plus twice the and. The lowest bits go apart, to make room for that doubling."""
    if x.dtype == INT64:
        return builtin_like(b, "BITCAST", b.many(node.op, _halves(b, x), _halves(b, y)), node.output)
    if x.dtype != INT32 or node.op == "BitwiseXor":
        return None
    high_x, high_y = (_shifted_right(b, each, b.constant(1, INT32), each) for each in (x, y))
    both = high_x + high_y - b.BitwiseXor(high_x, high_y) + (x - high_x * 2) * (y - high_y * 2)
    return both if node.op == "BitwiseAnd" else x + y - both


@restatement("BitShift")
def shift(b: Builder, x: Value, amount: Value, *, direction: str, node: Node) -> Value:
    """By the width or more, all the bits leave."""
    width, is_unsigned = 8 * x.dtype.itemsize, x.dtype.kind == "u"
    count = b.cast(amount, INT64)
    is_inside = (count >= 0) & (count < width)
    count = b.Where(is_inside, count, width - 1)
    if direction == "LEFT":
        factor = b.Where(is_inside, b.Gather(_POWERS_OF_TWO, b.Abs(count)), 0)
        return b.cast(b.cast(x, INT64) * factor, x.dtype)
    if width < 64 and x.dtype != UINT32:
        y = _shifted_right(b, b.cast(x, INT32), b.cast(count, INT32), node.output)
    else:
        wide, step = b.cast(x, INT64), b.Gather(_POWERS_OF_TWO, b.Abs(b.Min(count, 62)))
        y = b.Where(count > 62, -b.cast(wide < 0, INT64), (wide - b.Mod(wide, step)) / step)
        if x.dtype == UINT64:  # the sign bit was worth 2**64 more
            y = y + b.Where(wide < 0, b.Gather(_POWERS_OF_TWO, b.Abs(63 - count)) * 2, 0)
    return b.cast(b.Where(is_inside, y, 0) if is_unsigned else y, x.dtype)
