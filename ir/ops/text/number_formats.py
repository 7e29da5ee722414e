"""Printf: each element as C's printf writes it, by one conversion such as %+08.3f."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT64, INT64, STRING, Array
from graphferry.ir.ops.arrays.rows import lengths_of, longest, spread
from graphferry.ir.ops.text.string_bytes import on_vector, pieces, to_bytes
from graphferry.ir.registry import declare, decomposition, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value

declare(Trait.NO_GRADIENT, "Printf")
_MOST_FACTORS = 12  # twos or fives that digits are multiplied by at once


class _Conversion(NamedTuple):
    flag: str
    width: int
    precision: int
    letter: str

    @classmethod
    def of(cls, format: str) -> "_Conversion":
        parts = re.fullmatch(r"%([ +\-0#]?)(\d*)(?:\.(\d+))?([sdefg])", format)
        assert parts is not None
        return cls(parts[1], int(parts[2] or 0), int(parts[3] or 6), parts[4])


@infer("Printf")
def printed_type(x: Value) -> TensorType:
    return TensorType(STRING, x.maybe_shape)


@kernel("Printf", widens=True)
def printf(x: Array, *, format: str) -> Array:
    def spelt(item: Any) -> str:
        if isinstance(item, str):  # the width counts bytes
            return dtypes.decode(format.encode() % dtypes.encode(item))
        return (format if math.isfinite(item) else format.replace("%0", "%")) % item  # C pads inf with spaces

    return np.array([spelt(item) for item in x.ravel().tolist()], STRING).reshape(x.shape)


@decomposition("Printf")
def printf_in_standard_ops(b: Builder, x: Value, *, format: str) -> Value:
    """Cast will not do for floats: ONNX leaves open how many digits it writes."""
    conversion = _Conversion.of(format)
    return on_vector(b, x, lambda items: (_floats if conversion.letter in "efg" else _words)(b, items, conversion))


def _words(b: Builder, x: Value, conversion: _Conversion) -> Value:
    if x.dtype == STRING:
        plain = conversion._replace(flag="-" * (conversion.flag == "-"))
        return _padded(b, x, lengths_of(b, to_bytes(b, x)[1]), b.constant(False), b.constant(False), plain)
    parts, splits = pieces(b, b.cast(x, STRING), "-")
    digits = b.Gather(parts, b.narrow(splits, 0, 1) - 1)
    length = lengths_of(b, to_bytes(b, digits)[1])
    return _padded(b, digits, length, lengths_of(b, splits) > 1, b.constant(True), conversion)


def _padded(b: Builder, text: Value, length: Value, is_negative: Value, takes_zeros: Value, how: _Conversion) -> Value:
    plus, which = how.flag * (how.flag in ("+", " ")), b.cast(is_negative, INT64)
    sign = b.Gather([plus, "-"], which)
    if not how.width:
        return b.StringConcat(sign, text)
    missing = b.Max(how.width - length - b.Gather([len(plus), 1], which), 0)
    zeros = b.Where(takes_zeros & (how.flag == "0"), missing, 0)
    blanks, zeros = (
        b.Gather([x * n for n in range(how.width + 1)], n) for x, n in ((" ", missing - zeros), ("0", zeros))
    )
    text = b.StringConcat(b.StringConcat(sign, zeros), text)
    return b.StringConcat(text, blanks) if how.flag == "-" else b.StringConcat(blanks, text)


def _floats(b: Builder, x: Value, how: _Conversion) -> Value:
    bits, x = 53 if x.dtype == FLOAT64 else 24, b.cast(x, FLOAT64)
    is_finite = b.Abs(x) < math.inf
    digits, point = _decimal_digits(b, b.Where(is_finite, b.Abs(x), 0), bits)
    places = max(how.precision - 1, 0) if how.letter == "g" else how.precision
    digits = _rounded(b, digits, (point if how.letter == "f" else _ends(b, digits, point)[1]) - places)
    lowest, highest = _ends(b, digits, point)
    power = highest - point
    has_power = ((power < -4) | (power > places)) if how.letter == "g" else b.constant(how.letter == "e")
    unit = b.Where(has_power, highest, point)
    after = b.full_like(unit, places)
    if how.letter == "g":
        after = unit - highest + places if how.flag == "#" else b.Max(unit - lowest, 0)
    before, has_point = b.Max(highest - unit, 0) + 1, b.cast((after > 0) | (how.flag == "#"), INT64)

    at = spread(b, before + has_point + after)  # a place for each character
    leading = b.Gather(before, at.rows)
    column = b.Gather(unit, at.rows) + leading - 1 - at.columns + b.cast(at.columns > leading, INT64)
    found = b.Where(column < 0, 0, b.GatherND(digits, b.stack([at.rows, b.Max(column, 0)], 1)))
    characters = b.Gather([*"0123456789."], b.Where(b.Equal(at.columns, leading), 10, found))
    text, length = b.JoinRows(characters, at.splits, separator=""), lengths_of(b, at.splits)
    if how.letter != "f":
        mark = b.Where(has_power, 1 + b.cast(b.Abs(power) < 10, INT64) + 2 * b.cast(power < 0, INT64), 0)
        ending = b.Where(has_power, b.cast(b.Abs(power), STRING), "")
        text = b.StringConcat(text, b.StringConcat(b.Gather(["", "e+", "e+0", "e-", "e-0"], mark), ending))
        length = length + b.Where(has_power, 4 + b.cast(b.Abs(power) > 99, INT64), 0)
    text = b.Where(is_finite, text, b.Gather(["nan", "inf"], b.cast(b.Equal(x, x), INT64)))
    return _padded(b, text, b.Where(is_finite, length, 3), (x < 0) | (1 / x < 0), is_finite, how)


def _decimal_digits(b: Builder, x: Value, bits: int) -> tuple[Value, Value]:
    """A row of all the digits of each number, the lowest first; and how many of them follow the point.

    A number is a whole one times 2 ** power, and 2 ** -n is 5 ** n with the point moved by n.
    """
    power = b.cast(b.Floor(b.Log(b.Where(x > 0, x, 1)) / math.log(2)), INT64) - bits  # the logarithm may be 1 too high
    two = b.constant(2, FLOAT64)
    whole = b.cast(x * b.Pow(two, b.cast(-power / 2, FLOAT64)) * b.Pow(two, b.cast(power / 2 - power, FLOAT64)), INT64)
    factors = np.array([base**count for base in (2, 5) for count in range(_MOST_FACTORS + 1)])

    def multiply(_turn: Value, _: Value, digits: Value, left: Value) -> list[Value]:
        count = b.Min(left, _MOST_FACTORS)
        factor = b.Gather(factors, count + b.Where(power < 0, _MOST_FACTORS + 1, 0))
        return [longest(b, left - count) > 0, _carried(b, digits * b.Unsqueeze(factor, [1])), left - count]

    digits = _carried(b, b.Pad(b.Unsqueeze(whole, [1]), [0, 0, 0, longest(b, b.Abs(power)) + 19]))
    return b.loop(None, b.constant(True), [digits, b.Abs(power)], multiply)[0], b.Max(-power, 0)


def _carried(b: Builder, digits: Value) -> Value:
    def carry(_turn: Value, _: Value, digits: Value) -> list[Value]:
        tens = digits / 10
        moved = b.narrow(b.Pad(tens, [0, 1, 0, 0]), 1, 0, b.dim(digits, 1))
        return [b.ReduceSum(b.cast(tens > 0, INT64), keepdims=0) > 0, digits - tens * 10 + moved]

    return b.loop(None, b.constant(True), [digits], carry)[0]


def _ends(b: Builder, digits: Value, point: Value) -> tuple[Value, Value]:
    """The columns of the lowest and the highest digit that is not 0. Of zero, both are that of the units."""
    columns, count = b.arange(b.dim(digits, 1)), b.dim(digits, 1)
    highest = b.ReduceMax(b.Where(digits > 0, columns, -1), [1], keepdims=0)
    lowest = b.ReduceMin(b.Where(digits > 0, columns, count), [1], keepdims=0)
    return b.Where(highest < 0, point, lowest), b.Where(highest < 0, point, highest)


def _rounded(b: Builder, digits: Value, last: Value) -> Value:
    """To the column `last`, and a tie to an even digit."""
    offset = b.arange(b.dim(digits, 1)) - b.Unsqueeze(last, [1])
    kept, first, rest = (
        b.ReduceSum(b.Where(is_taken, digits, 0), [1])
        for is_taken in (b.Equal(offset, 0), b.Equal(offset, -1), offset < -1)
    )
    is_up = (first > 5) | (b.Equal(first, 5) & (rest + b.Mod(kept, 2) > 0))
    return _carried(b, b.Where(offset < 0, 0, digits) + b.cast(is_up & b.Equal(offset, 0), INT64))
