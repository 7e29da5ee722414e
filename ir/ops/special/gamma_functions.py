"""Extension ops: the gamma function's family. Outside their domains they give what TensorFlow gives."""

import functools
import math

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.ops.gradient_parts import slope, sum_to
from graphferry.ir.ops.special.approximation import (
    broadcast,
    continued_fraction,
    is_any,
    polynomial,
    series_sum,
    special,
)
from graphferry.ir.registry import Gradients, gradient
from graphferry.ir.value import Value

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_ASYMPTOTIC = 10  # from here on, series in the Bernoulli numbers reach float64's precision


def _is_whole(b: Builder, x: Value) -> Value:
    return b.Equal(b.Floor(x), x)


def _steps_up(b: Builder, x: Value) -> tuple[Value, list[Value]]:
    """Whether a positive `x` is below the asymptotic range, and the steps by which it would get there."""
    small = b.Min(x, _ASYMPTOTIC)
    return x < _ASYMPTOTIC, [small + step for step in range(_ASYMPTOTIC)]


def _log_gamma_of_positive(b: Builder, x: Value) -> Value:
    is_small, steps = _steps_up(b, x)
    z = b.Where(is_small, x + _ASYMPTOTIC, x)
    correction = polynomial(1 / (z * z), [number / (n * (n - 1)) for n, number in _BERNOULLI.items()]) / z
    stirling = (z - 0.5) * (b.Log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + correction
    return stirling - b.Where(is_small, b.Log(functools.reduce(b.Mul, steps)), 0)


@special("Lgamma")
def log_gamma(b: Builder, x: Value) -> Value:
    direct = _log_gamma_of_positive(b, b.Where(x < 0, 1 - x, x))
    reflected = -b.Log(b.Abs(b.Sin((x - b.Round(x)) * math.pi)) / math.pi) - direct
    is_root = b.Equal(x, 1) | b.Equal(x, 2)
    return b.Where((x <= 0) & _is_whole(b, x), np.inf, b.Where(x < 0, reflected, b.Where(is_root, 0, direct)))


@special("Digamma")
def digamma(b: Builder, x: Value) -> Value:
    positive = b.Where(x < 0, 1 - x, x)
    is_small, steps = _steps_up(b, positive)
    z = b.Where(is_small, positive + _ASYMPTOTIC, positive)
    series = polynomial(1 / (z * z), [0, *(number / n for n, number in _BERNOULLI.items())])
    direct = b.Log(z) - 0.5 / z - series - b.Where(is_small, functools.reduce(b.Add, (1 / step for step in steps)), 0)
    angle = (x - b.Round(x)) * math.pi
    reflected = direct - b.Cos(angle) / b.Sin(angle) * math.pi
    return b.Where(x < 0, b.Where(_is_whole(b, x), np.nan, reflected), b.Where(b.Equal(x, 0), -np.inf, direct))


@special("Zeta")
def hurwitz_zeta(b: Builder, s: Value, q: Value) -> Value:
    """The first terms one by one, and the rest by the Euler-Maclaurin formula."""
    s, q = broadcast(b, s, q)
    is_pole = (q <= 0) & _is_whole(b, q)

    def add_term(turn: Value, _: Value, base: Value, total: Value) -> list[Value]:
        return [(turn < _ASYMPTOTIC) | is_any(b, base < _ASYMPTOTIC), base + 1, total + b.Pow(base, -s)]

    base, total = b.loop(None, b.constant(True), [b.Where(is_pole, 1, q), b.full_like(q, 0)], add_term)
    factor, rest = s / base, base / (s - 1) + 0.5
    for n, number in _BERNOULLI.items():
        rest = rest + factor * (number / math.factorial(n))
        factor = factor * (s + (n - 1)) / base * (s + n) / base
    at_pole = b.Where(_is_whole(b, s * 0.5), b.constant(np.inf, s.dtype), np.nan)
    regular = b.Where(is_pole, at_pole, total + b.Pow(base, -s) * rest)
    return b.Where(b.Equal(s, 1), np.inf, b.Where(s < 1, np.nan, regular))


@special("Polygamma")
def polygamma(b: Builder, n: Value, x: Value) -> Value:
    sign = b.Where(_is_whole(b, n * 0.5), b.constant(-1, n.dtype), 1)
    derivative = sign * b.Exp(_log_gamma_of_positive(b, n + 1)) * hurwitz_zeta(b, n + 1, x)
    is_digamma = b.Equal(n, 0) & ~b.Equal(x, 0)
    return b.Where(is_digamma, digamma(b, x), b.Where((n > 0) & _is_whole(b, n), derivative, np.nan))


def _incomplete_gamma(b: Builder, a: Value, x: Value) -> tuple[Value, Value]:
    """The lower and upper regularised parts. Each method gets harmless arguments where the other one applies."""
    a, x = broadcast(b, a, x)
    is_valid, is_low = (a > 0) & (x >= 0), x < a + 1
    scale = b.Exp(a * b.Log(x) - x - _log_gamma_of_positive(b, a))
    low_x = b.Where(is_valid & is_low, x, 0)
    lower = scale * series_sum(b, 1 / a, lambda n: low_x / (a + n))
    is_high = is_valid & ~is_low & (x < np.inf)
    high_a, start = b.Where(is_high, a, 1), b.Where(is_high, x + 1 - a, 1)
    upper = b.Where(is_high, scale / continued_fraction(b, start, lambda n: (n * (high_a - n), start + n * 2)), 0)
    lower, upper = b.Where(is_low, lower, 1 - upper), b.Where(is_low, 1 - lower, upper)
    return b.Where(is_valid, lower, np.nan), b.Where(is_valid, upper, np.nan)


special("Igamma")(lambda b, a, x: b.Where(b.Equal(x, 0), 0, _incomplete_gamma(b, a, x)[0]))
special("Igammac")(lambda b, a, x: _incomplete_gamma(b, a, x)[1])


@special("Betainc")
def incomplete_beta(b: Builder, p: Value, q: Value, x: Value) -> Value:
    """A parameter of zero puts all the weight at one end."""
    is_undefined = (p < 0) | (q < 0) | (x < 0) | (x > 1) | (b.Equal(p, 0) & b.Equal(q, 0))
    inside = b.Where(b.Equal(x, 0) | b.Equal(x, 1), x, _incomplete_beta(b, p, q, x))
    return b.Where(is_undefined, np.nan, b.Where(b.Equal(p, 0), 1, b.Where(b.Equal(q, 0), 0, inside)))


def _incomplete_beta(b: Builder, p: Value, q: Value, x: Value) -> Value:
    """The continued fraction converges quickly below the mean; above it, the roles of p and q are swapped."""
    p, q, x = broadcast(b, p, q, x)
    is_valid, is_swapped = (p > 0) & (q > 0) & (x >= 0) & (x <= 1), x > (p + 1) / (p + q + 2)
    p, q = b.Where(is_swapped, q, p), b.Where(is_swapped, p, q)
    x = b.Where(is_valid, b.Where(is_swapped, 1 - x, x), 0)

    def parts(n: Value) -> tuple[Value, Value]:
        m = b.Floor(n * 0.5)
        numerator = b.Where(b.Equal(m * 2, n), m * (q - m), -(p + m) * (p + q + m))
        return numerator * x / ((p + n - 1) * (p + n)), b.constant(1, x.dtype)

    log_beta = _log_gamma_of_positive(b, p) + _log_gamma_of_positive(b, q) - _log_gamma_of_positive(b, p + q)
    part = b.Exp(p * b.Log(x) + q * b.Log(1 - x) - log_beta) / p / continued_fraction(b, b.full_like(x, 1), parts)
    return b.Where(is_valid, b.Where(is_swapped, 1 - part, part), np.nan)


@gradient("Polygamma")
def polygamma_gradient(b: Builder, dy: Value, y: Value, n: Value, x: Value) -> Gradients:
    return [None, sum_to(b, dy * b.Polygamma(n + 1, x), x)]


@gradient("Zeta")
def zeta_gradient(b: Builder, dy: Value, y: Value, s: Value, q: Value) -> Gradients:
    return [None, sum_to(b, dy * -s * b.Zeta(s + 1, q), q)]


def _log_of_power(b: Builder, x: Value, exponent: Value) -> Value:
    return exponent * b.Log(b.Where(b.Equal(exponent, 0) & b.Equal(x, 0), 1, x))


@gradient("Igamma")
def lower_gamma_gradient(b: Builder, dy: Value, y: Value, a: Value, x: Value) -> Gradients:
    return [None, sum_to(b, dy * b.Exp(_log_of_power(b, x, a - 1) - x - b.Lgamma(a)), x)]


gradient("Igammac")(lambda b, dy, y, a, x: lower_gamma_gradient(b, -dy, y, a, x))


@gradient("Betainc")
def incomplete_beta_gradient(b: Builder, dy: Value, y: Value, p: Value, q: Value, x: Value) -> Gradients:
    log_beta = b.Lgamma(p) + b.Lgamma(q) - b.Lgamma(p + q)
    density = b.Exp(_log_of_power(b, x, p - 1) + _log_of_power(b, 1 - x, q - 1) - log_beta)
    return [None, None, sum_to(b, dy * density, x)]


# The decompositions are piecewise fits, whose own derivatives fail where the pieces meet.
slope("Digamma", lambda b, x, y: b.Polygamma(b.constant(1, x.dtype), x))
slope("Lgamma", lambda b, x, y: b.Digamma(x))
