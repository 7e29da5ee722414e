"""Ops on the bits of numbers."""

import functools

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, UINT8, UINT64, DType, is_complex
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf


def _unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def _part_of(complex_dtype: DType) -> DType:
    return np.dtype(f"f{complex_dtype.itemsize // 2}")


@from_tf("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(b: Builder, x: Value, y: Value, *, op: str) -> Value:
    return b.emit(op, [x, y])[0]


@from_tf("Invert")
def invert(b: Builder, x: Value) -> Value:
    return b.BitwiseNot(x)


@from_tf("LeftShift", "RightShift")
def shift(b: Builder, x: Value, amount: Value, *, op: str) -> Value:
    """The amount is clamped to the width. Signed numbers shift as unsigned ones, which every opset takes."""
    unsigned = _unsigned(x.dtype)
    amount = b.cast(b.Clip(amount, 0, 8 * x.dtype.itemsize - 1), unsigned)

    def shifted(bits: Value) -> Value:
        direction = "LEFT" if op == "LeftShift" else "RIGHT"
        return b.cast(b.BitShift(b.cast(bits, unsigned), amount, direction=direction), x.dtype)

    if op == "LeftShift" or x.dtype == unsigned:
        return shifted(x)
    sign = -b.cast(x < 0, x.dtype)
    return b.BitwiseXor(shifted(b.BitwiseXor(x, sign)), sign)


@from_tf("PopulationCount")
def population_count(b: Builder, x: Value) -> Value:
    """Neighbouring fields are added in pairs until one is left."""
    counts = b.cast(b.cast(x, _unsigned(x.dtype)), UINT64)
    for width in (1 << step for step in range((8 * x.dtype.itemsize - 1).bit_length())):
        mask = np.uint64((2**64 - 1) // (2**width + 1))
        counts = b.BitwiseAnd(counts, mask) + b.BitwiseAnd(b.BitShift(counts, width, direction="RIGHT"), mask)
    return b.cast(counts, UINT8)


@from_tf("Bitcast")
def bitcast(b: Builder, x: Value, *, type: DType) -> Value:
    """A wider type consumes the last axis, and a narrower one adds it; the low bytes come first."""
    if x.dtype == type:
        return x
    if is_complex(x.dtype) or is_complex(type):
        return _bitcast_complex(b, x, type)
    source, target = _unsigned(x.dtype), _unsigned(type)
    bits = _reinterpret(b, x, source)
    narrow, wide = sorted([8 * source.itemsize, 8 * target.itemsize])
    offsets = list(range(0, wide, narrow))
    if source.itemsize > target.itemsize:
        bits = b.cast(b.BitShift(b.Unsqueeze(bits, [-1]), offsets, direction="RIGHT"), target)
    elif source.itemsize < target.itemsize:
        placed = b.BitShift(b.cast(bits, target), offsets, direction="LEFT")
        bits = functools.reduce(b.BitwiseOr, (b.Gather(placed, index, axis=-1) for index in range(len(offsets))))
    return _reinterpret(b, bits, type)


def _reinterpret(b: Builder, x: Value, dtype: DType) -> Value:
    are_whole = all(each.kind in "iu" or each == BOOL for each in (x.dtype, dtype))
    return b.cast(x, dtype) if are_whole else b.BitCast(x, to=dtype)


def _bitcast_complex(b: Builder, x: Value, type: DType) -> Value:
    shape = b.Shape(x, end=-1) if type.itemsize > x.dtype.itemsize else b.Shape(x)
    added = [x.dtype.itemsize // type.itemsize] if type.itemsize < x.dtype.itemsize else []
    parts = b.stack([b.Real(x), b.Imag(x)], -1) if is_complex(x.dtype) else x
    unit = _part_of(type) if is_complex(type) else type
    flat = b.reshape(parts, [-1, max(unit.itemsize // parts.dtype.itemsize, 1)])
    units = bitcast(b, flat, type=unit)
    if is_complex(type):
        pairs = b.reshape(units, [-1, 2])
        units = b.Complex(b.Gather(pairs, 0, axis=1), b.Gather(pairs, 1, axis=1))
    return b.reshape(units, [shape, *added])


@from_tf("NextAfter")
def next_after(b: Builder, x: Value, towards: Value) -> Value:
    """Floats of one sign are ordered as their bits are."""
    integers = np.dtype(f"i{x.dtype.itemsize}")
    grows = b.Equal(towards > x, x > 0)
    neighbour = b.BitCast(b.BitCast(x, to=integers) + (b.cast(grows, integers) * 2 - 1), to=x.dtype)
    moved = b.Where(b.Equal(x, 0), b.Sign(towards) * np.finfo(x.dtype).smallest_subnormal, neighbour)
    return b.Where(b.IsNaN(x), x, b.Where((x < towards) | (x > towards), moved, towards))
