"""Extension ops: relatives of the error function, and other functions defined by an integral."""

import math
from statistics import NormalDist

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import Array
from graphferry.ir.ops.gradient_parts import ERF_SLOPE, safe_ratio, slope, sum_to
from graphferry.ir.ops.special.approximation import fitted, gauss_integral, polynomial, series_sum, special
from graphferry.ir.registry import Gradients, gradient, kernel
from graphferry.ir.value import Value

_LAST_ERFC = 26.0  # float64 underflows soon after
_TAIL = 6.0  # of -log(1 - x²), where erfinv changes from one fit to the other
_DEEPEST_TAIL = 745.0


@kernel("Atan2", widens=True)
def atan2_of(y: Array, x: Array) -> Array:
    return np.arctan2(y, x)


@special("Atan2", is_stable=True)
def atan2(b: Builder, y: Value, x: Value) -> Value:
    """The reciprocal tells the sign of a zero."""
    sign_x, sign_y = (b.Sign(each + 1 / each) for each in (x, y))
    slope = b.Where(b.Equal(y, 0), y * sign_x, b.Where(b.IsInf(x) & b.IsInf(y), sign_x * sign_y, y / x))
    angle = b.Atan(slope)
    return b.Where(sign_x < 0, angle + sign_y * math.pi, angle)


def _erfc_exponent(t: Array) -> Array:
    x = 2 / t - 2
    return np.log(np.vectorize(math.erfc)(x) * np.exp(x * x) / t)


@special("Erfc", is_stable=True)
def erfc(b: Builder, x: Value) -> Value:
    """Unlike 1 - erf(x), this keeps its digits in the tail."""
    t = 2 / (b.Min(b.Abs(x), _LAST_ERFC) + 2)
    tail = t * b.Exp(fitted(_erfc_exponent, t, 2 / (_LAST_ERFC + 2), 1.0) - x * x)
    return b.Where(x < 0, 2 - tail, tail)


def _erfinv_over_x(depth: Array) -> Array:
    """erfinv(x) / x, where `depth` is -log(1 - x²)."""
    x = np.sqrt(-np.expm1(-depth))
    return -np.vectorize(NormalDist().inv_cdf)(np.exp(-depth) / (2 + 2 * x)) / math.sqrt(2) / x


def _erfinv_tail(log_depth: Array) -> Array:
    return _erfinv_over_x(np.exp(log_depth)) / np.exp(log_depth / 2)


def _erfinv(b: Builder, x: Value, one_less_square: Value) -> Value:
    depth = -b.Log(one_less_square)
    centre = fitted(_erfinv_over_x, b.Min(depth, _TAIL), 0.0, _TAIL)
    log_depth = b.Log(b.Clip(depth, _TAIL, _DEEPEST_TAIL))
    tail = fitted(_erfinv_tail, log_depth, math.log(_TAIL), math.log(700)) * b.Sqrt(b.Max(depth, _TAIL))
    return x * b.Where(depth < _TAIL, centre, tail)


@special("Erfinv")
def erfinv(b: Builder, x: Value) -> Value:
    return b.Where(b.Abs(x) <= 1, _erfinv(b, x, (1 - x) * (1 + x)), np.nan)


@special("Ndtri")
def normal_quantile(b: Builder, p: Value) -> Value:
    return b.Where((p >= 0) & (p <= 1), _erfinv(b, p * 2 - 1, p * (1 - p) * 4) * math.sqrt(2), np.nan)


@special("Dawsn")
def dawson(b: Builder, x: Value) -> Value:
    """Rybicki's sum over the odd multiples of a step that lie near x."""
    step, offsets = 0.25, np.arange(-27.0, 28.0, 2)
    column = b.Unsqueeze(x, [-1])
    multiples = b.Round(column / (2 * step)) * 2 + offsets
    distances = column - multiples * step
    total = b.ReduceSum(b.Exp(-(distances * distances)) / multiples, [-1], keepdims=0) / math.sqrt(math.pi)
    return b.Where(b.Abs(x) < 1e-3, x * (1 - x * x * (2 / 3)), b.Where(b.Abs(x) > 1e8, 0.5 / x, total))


@special("Expint")
def exponential_integral(b: Builder, x: Value) -> Value:
    finite = b.Clip(x, 0, 720)  # the sum overflows before that, as the function does
    total = series_sum(b, finite, lambda n: finite * (n / (n + 1) / (n + 1)))
    return b.Where(x < np.inf, total + b.Log(x) + np.euler_gamma, np.nan)


@special("Spence")
def spence(b: Builder, x: Value) -> Value:
    """The dilogarithm of 1 - x. Inversion and reflection bring the series' argument below one half."""
    unit = b.Where(x > 1, 1 / x, x)
    near = b.Min(unit, 1 - unit)
    total = near * polynomial(near, [1 / n**2 for n in range(1, 42)])
    product = b.Where(b.Equal(unit, 0), 0, b.Log(unit) * b.Log(1 - unit))
    inside = b.Where(unit < 0.5, math.pi**2 / 6 - product - total, total)
    beyond = b.Where(x < np.inf, -inside - b.Log(x) * b.Log(x) * 0.5, np.nan)
    return b.Where(x > 1, beyond, inside)


def _fresnel_f(w: Array) -> Array:
    return gauss_integral(lambda u: 1 / (1 + (u * w) ** 2))


def _fresnel_g(w: Array) -> Array:
    return gauss_integral(lambda u: u / (1 + (u * w) ** 2))


def _fresnel(b: Builder, x: Value, is_sine: bool) -> Value:
    """A power series up to 2, and the auxiliary functions f and g beyond."""
    phase = b.Min(x * x, 1e30) * (math.pi / 2)
    powers = [2 * n + is_sine for n in range(20)]
    series = polynomial(phase * phase, [(-1) ** (k // 2) / math.factorial(k) / (2 * k + 1) for k in powers])
    w = 1 / b.Max(phase, 2 * math.pi)
    f, g = fitted(_fresnel_f, w, 0.0, 0.5 / math.pi), fitted(_fresnel_g, w, 0.0, 0.5 / math.pi) * w
    sine, cosine = b.Sin(phase), b.Cos(phase)
    ripple = -(f * cosine + g * sine) if is_sine else f * sine - g * cosine
    return b.Where(
        b.Abs(x) < 2, x * (series * phase if is_sine else series), b.Sign(x) * 0.5 + ripple / x / math.pi**1.5
    )


special("FresnelSin")(lambda b, x: _fresnel(b, x, is_sine=True))
special("FresnelCos")(lambda b, x: _fresnel(b, x, is_sine=False))


@gradient("Atan2")
def atan2_gradient(b: Builder, dy: Value, y: Value, rise: Value, run: Value) -> Gradients:
    scaled = dy / (rise * rise + run * run)
    return [sum_to(b, scaled * run, rise), sum_to(b, -scaled * rise, run)]


# The decompositions are piecewise fits, whose own derivatives fail where the pieces meet.
slope("Dawsn", lambda b, x, y: 1 - 2 * x * y)
slope("Erfc", lambda b, x, y: b.Exp(-(x * x)) * -ERF_SLOPE)
slope("Erfinv", lambda b, x, y: b.Exp(y * y) / ERF_SLOPE)
slope("Expint", lambda b, x, y: b.Exp(x) / x)
slope("FresnelCos", lambda b, x, y: b.Cos(x * x * (math.pi / 2)))
slope("FresnelSin", lambda b, x, y: b.Sin(x * x * (math.pi / 2)))
slope("Ndtri", lambda b, x, y: b.Exp(y * y * 0.5) * math.sqrt(2 * math.pi))
slope("Spence", lambda b, x, y: safe_ratio(b, b.Log(x), 1 - x, -1))
