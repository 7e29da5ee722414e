"""Logic, and ops on the bits of numbers."""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, INT64, UINT64
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.registry import Result, Takes, from_stablehlo
from graphferry.mappings.from_tf.math import bits


def _as(b: Builder, x: Value, kind: str) -> Value:
    return b.cast(x, np.dtype(f"{kind}{x.dtype.itemsize}"))


@from_stablehlo("and", "or", "xor", "not", takes=Takes.ELEMENTS)
def logic(b: Builder, *inputs: Value, op: str) -> Value:
    return b.emit(op.title() if inputs[0].dtype == BOOL else f"Bitwise{op.title()}", inputs)[0]


@from_stablehlo("shift_left", "shift_right_logical", takes=Takes.ELEMENTS)
def shift(b: Builder, x: Value, amount: Value, *, op: str) -> Value:
    """An amount is unsigned, and one of the width or more shifts all bits out."""
    width, amount = 8 * x.dtype.itemsize, _as(b, amount, "u")
    direction = "LEFT" if op == "shift_left" else "RIGHT"
    y = b.cast(b.BitShift(_as(b, x, "u"), b.Min(amount, width - 1), direction=direction), x.dtype)
    known = amount.constant()
    return y if known is not None and (known < width).all() else b.Where(amount < width, y, 0)


@from_stablehlo("shift_right_arithmetic", takes=Takes.ELEMENTS)
def shift_with_sign(b: Builder, x: Value, amount: Value) -> Value:
    amount = b.Min(_as(b, amount, "u"), 8 * x.dtype.itemsize - 1)
    return b.cast(bits.shift(b, _as(b, x, "i"), _as(b, amount, "i"), op="RightShift"), x.dtype)


@from_stablehlo("popcnt", takes=Takes.ELEMENTS)
def population_count(b: Builder, x: Value) -> Value:
    return b.cast(bits.population_count(b, x), x.dtype)


@from_stablehlo("count_leading_zeros", takes=Takes.ELEMENTS)
def count_leading_zeros(b: Builder, x: Value) -> Value:
    """The highest bit is smeared over all below it."""
    width, smeared = 8 * x.dtype.itemsize, _as(b, x, "u")
    for step in range((width - 1).bit_length()):
        smeared = b.BitwiseOr(smeared, b.BitShift(smeared, 1 << step, direction="RIGHT"))
    return width - b.cast(bits.population_count(b, smeared), x.dtype)


@from_stablehlo("chlo.mulhi", takes=Takes.ELEMENTS)
def high_half_of_product(b: Builder, x: Value, y: Value) -> Value:
    def high(z: Value, count: int = 32) -> Value:
        return b.BitShift(b.cast(z, UINT64), count, direction="RIGHT")

    def low(z: Value) -> Value:
        return b.BitwiseAnd(b.cast(z, UINT64), 0xFFFFFFFF)

    if x.dtype.itemsize < 8:
        return b.cast(high(b.cast(x, INT64) * b.cast(y, INT64), 8 * x.dtype.itemsize), x.dtype)
    middle = high(x) * low(y) + high(low(x) * low(y))
    top = b.cast(high(x) * high(y) + high(middle) + high(low(x) * high(y) + low(middle)), x.dtype)
    return top if x.dtype == UINT64 else top - b.Where(x < 0, y, 0) - b.Where(y < 0, x, 0)


@from_stablehlo("bitcast_convert")
def bitcast(b: Builder, x: Value, *, result: Result) -> Value:
    return bits.bitcast(b, x, type=result.dtype)
