"""How special functions, which ONNX lacks, are put together from arithmetic."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, INT32, Array
from graphferry.ir.ops.math.elementwise import arithmetic_type
from graphferry.ir.registry import declare, decomposition, infer
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

Formula = Callable[..., Value]

_FIT_POINTS = 64
_CONVERGED = 1e-14
_MOST_TURNS = 100_000
_NEARLY_ZERO = 1e-300


def special(name: str, *, is_stable: bool = False) -> Callable[[Formula], Formula]:
    """Register an elementwise op by its formula, which gets float64 unless it `is_stable` enough for float32."""

    def decorate(formula: Formula) -> Formula:
        def decompose(b: Builder, *inputs: Value) -> Value:
            dtype = FLOAT32 if is_stable and inputs[0].dtype != FLOAT64 else FLOAT64
            return b.cast(formula(b, *(b.cast(x, dtype) for x in inputs)), inputs[0].dtype)

        declare(Trait.ELEMENTWISE, name)
        infer(name)(arithmetic_type)
        decomposition(name)(decompose)
        return formula

    return decorate


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant comes first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def fitted(function: Callable[[Array], Array], x: Value, low: float, high: float) -> Value:
    """A smooth `function`, of magnitude near 1, from `low` to `high`: its Chebyshev series, cut to the dtype."""
    series = _chebyshev_series(function, low, high)
    needed = np.flatnonzero(np.abs(series) > (_CONVERGED if x.dtype == FLOAT64 else 1e-7))
    first, *middle, second_last, last = series[: needed[-1] + 1].tolist()
    twice = (x - (low + high) / 2) * (4 / (high - low))
    newer: Value = twice * last + second_last
    older: Value | float = last
    for coefficient in reversed(middle):
        newer, older = twice * newer - older + coefficient, newer
    return twice * newer * 0.5 - older + first


@functools.cache
def _chebyshev_series(function: Callable[[Array], Array], low: float, high: float) -> Array:
    angles = np.pi * (np.arange(_FIT_POINTS) + 0.5) / _FIT_POINTS
    values = function((low + high) / 2 + (high - low) / 2 * np.cos(angles))
    series = np.cos(np.outer(np.arange(_FIT_POINTS), angles)) @ values * (2 / _FIT_POINTS)
    series[0] /= 2
    return series


def gauss_integral(function: Callable[[Array], Array]) -> Array:
    """The integral of exp(-s²) function(s²) over all s. `function` gets a column, and gives one for each result."""
    step = 0.02
    squares = np.arange(-7, 7, step)[:, None] ** 2
    return (np.exp(-squares) * function(squares)).sum(0) * step


def is_any(b: Builder, flags: Value) -> Value:
    return b.ReduceMax(b.cast(flags, INT32), keepdims=0) > 0


def broadcast(b: Builder, *inputs: Value) -> list[Value]:
    shape = b.Shape(functools.reduce(b.Add, inputs))
    return [b.Expand(x, shape) for x in inputs]


def series_sum(b: Builder, first: Value, ratio: Callable[[Value], Value]) -> Value:
    """The sum of terms from `first`, where term n is the one before it times `ratio(n)`."""

    def add_term(turn: Value, _: Value, term: Value, total: Value) -> list[Value]:
        term = term * ratio(b.cast(turn + 1, FLOAT64))
        return [is_any(b, b.Abs(term) > b.Abs(total) * _CONVERGED), term, total + term]

    return b.loop(_MOST_TURNS, b.constant(True), [first, first], add_term)[1]


def continued_fraction(b: Builder, first: Value, parts: Callable[[Value], tuple[Value, Value]]) -> Value:
    """first + a1 / (b1 + a2 / (b2 + ...)), where `parts(n)` gives an and bn; by Lentz's method."""

    def not_zero(x: Value) -> Value:
        return b.Where(b.Equal(x, 0), _NEARLY_ZERO, x)

    def deepen(turn: Value, _: Value, total: Value, upper: Value, lower: Value) -> list[Value]:
        numerator, denominator = parts(b.cast(turn + 1, FLOAT64))
        upper, lower = not_zero(denominator + numerator / upper), 1 / not_zero(denominator + numerator * lower)
        return [is_any(b, b.Abs(upper * lower - 1) > _CONVERGED), total * upper * lower, upper, lower]

    return b.loop(_MOST_TURNS, b.constant(True), [first, first, b.full_like(first, 0)], deepen)[0]
