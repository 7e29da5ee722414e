"""Arithmetic, comparisons and conversions. Where StableHLO leaves a result open, it is XLA's."""

import math
from collections.abc import Callable

import numpy as np

from graphferry.ir import dims, dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, INT32, is_complex, is_float, is_integer
from graphferry.ir.passes.matching import scalar_of
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.idioms import erfc_argument, floored_sizes
from graphferry.mappings.from_stablehlo.registry import Result, Takes, from_stablehlo
from graphferry.mappings.from_stablehlo.turns import are_within
from graphferry.mappings.from_tf.math.bits import next_after
from graphferry.mappings.from_tf.math.rounding import round_half_away

RENAMED = {
    **{op: op.title() for op in ("atan2", "ceil", "complex", "floor", "log", "sqrt", "tan", "tanh")},
    **{f"chlo.{op}": op.title() for op in ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh", "tan")},
    **{f"chlo.{op}": op.title() for op in ("digamma", "erf", "erfc", "lgamma", "polygamma", "zeta")},
    **dict.fromkeys(["@mhlo.erf"], "Erf"),
    "@mhlo.tan": "Tan",
    "chlo.bessel_i1e": "BesselI1e",
    "chlo.erf_inv": "Erfinv",
    "cosine": "Cos",
    "exponential": "Exp",
    "exponential_minus_one": "Expm1",
    "log_plus_one": "Log1p",
    "logistic": "Sigmoid",
    "round_nearest_even": "Round",
    "sine": "Sin",
    "subtract": "Sub",
}
FORMULAS: dict[str, Callable[..., Value]] = {
    "abs": lambda b, x: b.ComplexAbs(x) if is_complex(x.dtype) else b.Abs(x),
    "add": lambda b, x, y: x | y if x.dtype == BOOL else x + y,
    "chlo.conj": lambda b, x: b.Conj(x) if is_complex(x.dtype) else x,
    "chlo.next_after": next_after,
    "chlo.square": lambda b, x: x * x,
    "imag": lambda b, x: b.Imag(x) if is_complex(x.dtype) else b.constant(0, x.dtype),
    "is_finite": lambda b, x: b.Abs(x) < np.inf,
    "multiply": lambda b, x, y: x & y if x.dtype == BOOL else x * y,
    "negate": lambda b, x: 0 - x if x.dtype.kind == "u" else -x,
    "real": lambda b, x: b.Real(x) if is_complex(x.dtype) else x,
    "round_nearest_afz": round_half_away,
    "rsqrt": lambda b, x: b.Reciprocal(b.Sqrt(x)),
    "sign": lambda b, x: b.Sign(x),
}
_ORDERINGS = {"LT": "Less", "LE": "LessOrEqual", "GT": "Greater", "GE": "GreaterOrEqual"}
_POWER_BITS = 6  # of an integer exponent, which is all that XLA reads: a higher power overflows anyway


@from_stablehlo(*RENAMED, takes=Takes.ELEMENTS)
def one_to_one(b: Builder, *inputs: Value, op: str) -> Value:
    return b.emit(RENAMED[op], inputs)[0]


@from_stablehlo(*FORMULAS, takes=Takes.ELEMENTS)
def formula(b: Builder, *inputs: Value, op: str) -> Value:
    return FORMULAS[op](b, *inputs)


@from_stablehlo("maximum", "minimum", takes=Takes.ELEMENTS)
def extreme(b: Builder, x: Value, y: Value, *, op: str) -> Value:
    is_max = op == "maximum"
    if x.dtype == BOOL:
        return x | y if is_max else x & y
    if is_complex(x.dtype):
        return b.Where(compare(b, x, y, comparison_direction="GE" if is_max else "LE"), x, y)
    for value, bound in ((x, y), (y, x)):
        if bound.shape == () and scalar_of(bound) == (dtypes.lowest if is_max else dtypes.highest)(x.dtype):
            return value
        if is_max and bound.shape == () and scalar_of(bound) == 0 and is_float(x.dtype):
            return b.Relu(value)
    return b.Max(x, y) if is_max else b.Min(x, y)


@from_stablehlo("clamp", takes=Takes.ELEMENTS)
def clamp(b: Builder, low: Value, x: Value, high: Value) -> Value:
    return x if are_within(b, x, low, high) else extreme(b, extreme(b, x, low, op="maximum"), high, op="minimum")


@from_stablehlo("divide", "remainder", takes=Takes.ELEMENTS)
def divide(b: Builder, x: Value, y: Value, *, op: str) -> Value:
    """Dividing by 0, or the lowest integer by -1, would end a runtime's process."""
    if not is_integer(x.dtype):
        return x / y if op == "divide" else b.Mod(x, y, fmod=1)
    known, sizes = y.constant(), y.sizes() or [None]
    is_size = y.symbolic is not None and all(size is not None and dims.is_nonnegative(size) for size in sizes)
    if is_size or (known is not None and ((known > 0) | (known < -1)).all()):
        return x / y if op == "divide" else x - x / y * y
    is_zero = b.Equal(y, 0)
    quotient = x / b.Where(is_zero, 1, y) if x.dtype.kind == "u" else _signed_quotient(b, x, y, is_zero)
    return b.Where(is_zero, np.array(-1).astype(x.dtype), quotient) if op == "divide" else x - quotient * y


def _signed_quotient(b: Builder, x: Value, y: Value, is_zero: Value) -> Value:
    negates = b.Equal(y, -1)
    return b.Where(negates, -x, x / b.Where(is_zero | negates, 1, y))


@from_stablehlo("power", takes=Takes.ELEMENTS)
def power(b: Builder, x: Value, y: Value) -> Value:
    if not is_integer(x.dtype):
        return b.Pow(x, y)
    result, square = b.constant(1, x.dtype), x
    for bit in range(_POWER_BITS):
        result, square = b.Where(b.Equal(b.BitwiseAnd(y, 1 << bit), 0), result, result * square), square * square
    result = b.Where(b.Equal(x, 0) & (y > 0), 0, result)
    return b.Where((y < 0) & ~b.Equal(b.Abs(x), 1), 0, result)


@from_stablehlo("cbrt", takes=Takes.ELEMENTS)
def cube_root(b: Builder, x: Value) -> Value:
    return b.Sign(x) * b.Pow(b.Abs(x), 1 / 3)


@from_stablehlo("compare", takes=Takes.ELEMENTS, limits="in total order, every NaN counts as positive")
def compare(b: Builder, x: Value, y: Value, *, comparison_direction: str, compare_type: str = "") -> Value:
    direction = comparison_direction
    if compare_type == "TOTALORDER" and is_float(x.dtype):
        less, more = _precedes(b, x, y), _precedes(b, y, x)
        return {"LT": less, "GT": more, "LE": ~more, "GE": ~less, "NE": less | more, "EQ": ~(less | more)}[direction]
    if direction == "NE" and x is y and is_float(x.dtype):
        return b.IsNaN(x)
    if direction in ("EQ", "NE"):
        return b.Equal(x, y) if direction == "EQ" else ~b.Equal(x, y)
    if is_complex(x.dtype):
        real, imaginary = (b.emit(_ORDERINGS[direction], [part(x), part(y)])[0] for part in (b.Real, b.Imag))
        return b.Where(b.Equal(b.Real(x), b.Real(y)), imaginary, real)
    return b.emit(_ORDERINGS[direction], [b.cast(each, INT32) if each.dtype == BOOL else each for each in (x, y)])[0]


def _precedes(b: Builder, x: Value, y: Value) -> Value:
    """Only the reciprocals tell -0 from 0."""
    return (x < y) | (b.IsNaN(y) & ~b.IsNaN(x)) | (b.Equal(x, y) & (b.Reciprocal(x) < b.Reciprocal(y)))


@from_stablehlo("select", takes=Takes.ELEMENTS)
def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    known = condition.constant()
    if known is not None and (known.all() or not known.any()):
        return x if known.all() else y
    if argument := erfc_argument(condition, x, y):
        return b.Erfc(argument)
    floored = floored_sizes(condition, x, y)
    return b.floor_divide(*floored) if floored else b.Where(condition, x, y)


@from_stablehlo("convert", takes=Takes.ELEMENTS)
def convert(b: Builder, x: Value, *, result: Result) -> Value:
    """A float saturates at the ends of an integer's range, and NaN becomes 0."""
    to = result.dtype
    if is_complex(x.dtype) and not is_complex(to):
        return ~b.Equal(x, 0) if to == BOOL else convert(b, b.Real(x), result=result)
    if is_float(to) and to.itemsize == 1 and x.dtype != to:
        return b.Cast(x, to=to, saturate=0)
    if not (is_float(x.dtype) and is_integer(to)):
        return b.cast(x, to)
    x = b.cast(x, FLOAT32) if x.dtype.itemsize < 4 else x
    low, high = dtypes.lowest(to), dtypes.highest(to)
    top = high if high < 2 ** np.finfo(x.dtype).nmant else np.nextafter(x.dtype.type(high + 1), x.dtype.type(0))
    whole = to if to.kind in "iu" else INT32  # ONNX rounds to a narrower type than a byte
    inside = b.cast(b.Clip(b.Where(b.IsNaN(x), 0, x), float(low), float(top)), whole)
    return b.cast(inside if top is high else b.Where(x > top, high, inside), to)


@from_stablehlo("reduce_precision", takes=Takes.ELEMENTS)
def reduce_precision(b: Builder, x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    """Rounds to even by adding and taking off a multiple of `x`, as Veltkamp does; what would be subnormal is 0."""
    y = b.cast(x, dtypes.FLOAT64)
    if mantissa_bits < 52:
        scaled = y * (2.0 ** (52 - mantissa_bits) + 1)
        y = b.Where(b.IsInf(scaled), y, scaled - (scaled - y))
    if exponent_bits < (11 if x.dtype.itemsize == 8 else 5 if x.dtype == dtypes.FLOAT16 else 8):
        bias = 2 ** (exponent_bits - 1) - 1
        y = b.Where(b.Abs(y) >= 2.0 ** (bias + 1), y * math.inf, b.Where(b.Abs(y) < 2.0 ** (1 - bias), y * 0, y))
    return b.cast(y, x.dtype)
