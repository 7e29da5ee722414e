"""Selections that end a longer formula, which JAX writes in place of one op."""

import functools
import math
from typing import Any

from graphferry.ir import dims
from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.passes.matching import either_order, scalar_of
from graphferry.ir.value import Value

Pattern = Any  # "x", a number, or an op followed by patterns for its operands

# The polynomials of Cephes's erfc in single precision, which CHLO expands to. The highest power comes first.
_NEAR = (7.85386146e-5, -8.0101937e-4, 0.00518832775, -0.0268538129, 0.112835854, -0.37612626, 1.12837911)
_MIDDLE = (
    0.0232682,
    -0.138703942,
    0.368742466,
    -0.582473278,
    0.621000468,
    -0.494451523,
    0.340488,
    -0.274112701,
    0.563825965,
)
_FAR = (-10.477664, 12.9772, -7.49551868, 2.92101908, -1.01526523, 0.42184633, -0.282076746, 0.564189494)


def _horner(coefficients: tuple[float, ...], x: Pattern) -> Pattern:
    return functools.reduce(lambda total, each: ("Add", ("Mul", total, x), each), coefficients[1:], coefficients[0])


def _erfc() -> list[Pattern]:
    square, size = ("Mul", "x", "x"), ("Abs", "x")
    series = ("Where", ("Less", size, 2), *(_horner(each, ("Div", 1, square)) for each in (_MIDDLE, _FAR)))
    tail = ("Mul", ("Mul", ("Exp", ("Neg", square)), ("Div", 1, size)), series)
    tail = ("Where", ("Less", ("Neg", square), -88.7228394), 0, tail)
    near = ("Sub", 1, ("Mul", "x", _horner(_NEAR, square)))
    return [("Less", size, 1), near, ("Where", ("Less", "x", 0), ("Sub", 2, tail), tail)]


_ERFC = _erfc()


def _fits(value: Value | None, pattern: Pattern, x: Value) -> bool:
    if not isinstance(pattern, tuple):
        number = None if pattern == "x" else scalar_of(value)
        return value is x if pattern == "x" else number is not None and math.isclose(number, pattern, rel_tol=1e-6)
    node = value and value.produced_by(pattern[0])
    return node is not None and all(_fits(*pair, x) for pair in zip(node.inputs, pattern[1:], strict=True))


def erfc_argument(*operands: Value) -> Value | None:
    """x, if a selection of these operands is erfc(x). The exact Gelu is written with it."""
    test = operands[0].produced_by("Less")
    size = test and test.input(0).produced_by("Abs")
    x = size and size.input(0)
    is_erfc = (
        x is not None and x.dtype == FLOAT32 and all(_fits(*pair, x) for pair in zip(operands, _ERFC, strict=True))
    )
    return x if is_erfc else None


def rounds_size_down(lowered: Value, quotient: Value, condition: Value) -> bool:
    """Whether this is `n // k` of a size. JAX subtracts 1 if the signs differ and a remainder is left, so never."""
    division, both = quotient.produced_by("Div"), condition.produced_by("And")
    if division is None or both is None or lowered.symbolic is None:
        return False
    top, bottom = ((division.input(index).sizes() or [None])[0] for index in range(2))
    if quotient.shape != () or top is None or not dims.is_nonnegative(top) or not isinstance(bottom, int) or bottom < 1:
        return False

    def unequal(test: Value) -> list[Value]:
        equal = (negation := test.produced_by("Not")) and negation.input(0).produced_by("Equal")
        return [equal.input(0), equal.input(1)] if equal else []

    for signs, remainders in (map(unequal, pair) for pair in either_order(both)):
        sign = signs[0].produced_by("Sign") if signs and remainders else None
        if sign and sign.input(0).sizes() == [top] and signs[1].ints() == [1]:
            return [x.sizes() for x in remainders] == [[top % bottom], [0]]
    return False
