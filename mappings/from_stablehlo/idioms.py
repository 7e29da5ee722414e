"""Longer formulas that JAX writes in place of one op, or of one attribute."""

import math
from collections.abc import Sequence
from typing import Any

from graphferry.ir import dims
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.passes.matching import either_order, scalar_of
from graphferry.ir.types import Ints
from graphferry.ir.value import Value

Pattern = Any  # "x", a number, or an op followed by patterns for its operands

_TRIAL_SIZES = (*range(1, 130), *range(10**6, 10**6 + 130))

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
    *higher, last = coefficients
    return ("Add", ("Mul", _horner(tuple(higher), x), x), last) if higher else last


def _erfc() -> list[Pattern]:
    square, size = ("Mul", "x", "x"), ("Abs", "x")
    series = ("Where", ("Less", size, 2), *(_horner(each, ("Div", 1, square)) for each in (_MIDDLE, _FAR)))
    tail: Pattern = ("Mul", ("Mul", ("Exp", ("Neg", square)), ("Div", 1, size)), series)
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


def floored_sizes(condition: Value, lowered: Value, quotient: Value) -> tuple[Value, Value] | None:
    """n and k, if this is `n // k` of a size: JAX subtracts 1 if the signs differ and a remainder is left."""
    division, both, step = quotient.produced_by("Div"), condition.produced_by("And"), lowered.produced_by("Sub")
    if division is None or both is None or step is None or quotient.shape != ():
        return None
    n, k = division.input(0), division.input(1)
    if n.symbolic is None or (k.ints() or [0])[0] < 1 or step.input(0) is not quotient or step.input(1).ints() != [1]:
        return None
    signs = ("Not", ("Equal", ("Sign", "x"), 1))
    remainder = ("Not", ("Equal", ("Sub", "x", ("Mul", ("Div", "x", scalar_of(k)), scalar_of(k))), 0))
    return (n, k) if any(_fits(a, signs, n) and _fits(c, remainder, n) for a, c in either_order(both)) else None


def is_same_padding(sizes: Sequence[Dim], kernel: Ints, strides: Ints, pads: Sequence[Dim | None]) -> bool:
    """Whether these amounts, which JAX computes from dynamic sizes, are those of SAME_UPPER. They are tried out."""
    for size, span, stride, low, high in zip(sizes, kernel, strides, pads, pads[len(sizes) :], strict=False):
        if low is None or high is None or len(names := {*dims.symbols(size), *dims.symbols(low + high)}) > 1:
            return False
        for trial in _TRIAL_SIZES if names else [0]:
            length, *amounts = (dims.evaluate(each, dict.fromkeys(names, trial)) for each in (size, low, high))
            total = max((-(length or 0) % stride) + span - stride, 0)
            if length is None or (length > 0 and amounts != [total // 2, total - total // 2]):
                return False
    return True
