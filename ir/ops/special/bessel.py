"""Extension ops: Bessel functions of orders 0 and 1. Power series serve near zero, and fits in 1 / x beyond."""

import functools
import math
from collections.abc import Callable

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import Array
from graphferry.ir.ops.gradient_parts import safe_ratio, slope
from graphferry.ir.ops.special.approximation import fitted, gauss_integral, polynomial, special
from graphferry.ir.value import Value

_NEAR = 2.0  # the reach of the series that cancel
_NEAR_I = 8.0


def _series(x: Value, order: int, sign: int, terms: int, weight: Callable[[int], float] = lambda k: 1) -> Value:
    coefficients = [sign**k * weight(k) / math.factorial(k) / math.factorial(k + order) for k in range(terms)]
    total = polynomial(x * x * 0.25, coefficients)
    return total * x * 0.5 if order else total


def _singular_series(b: Builder, x: Value, order: int, sign: int) -> Value:
    """What Y and K share near zero."""

    def digammas(k: int) -> float:
        return sum(1 / n for last in (k, k + order) for n in range(1, last + 1)) - 2 * np.euler_gamma

    return b.Log(x * 0.5) * _series(x, order, sign, 13) - _series(x, order, sign, 13, digammas) * 0.5


@functools.cache
def _amplitude(order: int, turn: complex, part: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Hankel's integral as a function of 1 / x: the factor by which a function differs from its leading term."""

    def amplitude(w: Array) -> Array:
        integral = gauss_integral(lambda u: u**order * (1 + turn * u * w / 2) ** (order - 0.5))
        return part(integral) / math.gamma(order + 0.5)

    return amplitude


@functools.cache
def _scaled_i_amplitude(order: int) -> Callable[[Array], Array]:
    def amplitude(w: Array) -> Array:
        angles = np.pi * (np.arange(2048)[:, None] + 0.5) / 2048
        return (np.exp(-2 * np.sin(angles / 2) ** 2 / w) * np.cos(order * angles)).mean(0) / np.sqrt(w)

    return amplitude


def _scaled_i(b: Builder, x: Value, order: int) -> Value:
    size = b.Abs(x)
    w = 1 / b.Max(size, _NEAR_I)
    far = fitted(_scaled_i_amplitude(order), w, 0.0, 1 / _NEAR_I) * b.Sqrt(w)
    scaled = b.Where(size < _NEAR_I, _series(size, order, 1, 22) * b.Exp(-size), far)
    return scaled * b.Sign(x) if order else scaled


def _scaled_k(b: Builder, x: Value, order: int) -> Value:
    singular = _singular_series(b, x, order, 1)
    w = 1 / b.Max(x, _NEAR)
    far = fitted(_amplitude(order, 1, np.real), w, 0.0, 1 / _NEAR) * b.Sqrt(w * (math.pi / 2))
    return b.Where(x <= 0, np.inf, b.Where(x < _NEAR, (singular + 1 / x if order else -singular) * b.Exp(x), far))


def _waves(b: Builder, x: Value, order: int) -> tuple[Value, Value]:
    """J and Y, away from zero."""
    w = 1 / b.Max(x, _NEAR)
    real, imaginary = (fitted(_amplitude(order, 1j, part), w, 0.0, 1 / _NEAR) for part in (np.real, np.imag))
    phase, scale = x - (order + 0.5) * math.pi / 2, b.Sqrt(w * (2 / math.pi))
    sine, cosine = b.Sin(phase) * scale, b.Cos(phase) * scale
    return real * cosine - imaginary * sine, real * sine + imaginary * cosine


def _j(b: Builder, x: Value, order: int) -> Value:
    far = _waves(b, b.Abs(x), order)[0]
    return b.Where(b.Abs(x) < _NEAR, _series(x, order, -1, 13), far * b.Sign(x) if order else far)


def _y(b: Builder, x: Value, order: int) -> Value:
    singular = _singular_series(b, x, order, -1)
    near = (singular - 1 / x if order else singular) * (2 / math.pi)
    return b.Where(x <= 0, -np.inf, b.Where(x < _NEAR, near, _waves(b, x, order)[1]))


def _register(order: int) -> None:
    special(f"BesselI{order}e")(lambda b, x: _scaled_i(b, x, order))
    special(f"BesselI{order}")(lambda b, x: _scaled_i(b, x, order) * b.Exp(b.Abs(x)))
    special(f"BesselK{order}e")(lambda b, x: _scaled_k(b, x, order))
    special(f"BesselK{order}")(lambda b, x: _scaled_k(b, x, order) * b.Exp(-b.Max(x, 0)))
    special(f"BesselJ{order}")(lambda b, x: _j(b, x, order))
    special(f"BesselY{order}")(lambda b, x: _y(b, x, order))


_register(0)
_register(1)


# The decompositions are piecewise fits, whose own derivatives fail where the pieces meet.
slope("BesselI0", lambda b, x, y: b.BesselI1(x))
slope("BesselI0e", lambda b, x, y: b.BesselI1e(x) - b.Sign(x) * y)
slope("BesselI1", lambda b, x, y: b.BesselI0(x) - safe_ratio(b, y, x, 0.5))
slope("BesselI1e", lambda b, x, y: b.BesselI0e(x) - b.Sign(x) * y - safe_ratio(b, y, x, 0.5))
slope("BesselJ0", lambda b, x, y: -b.BesselJ1(x))
slope("BesselJ1", lambda b, x, y: b.BesselJ0(x) - safe_ratio(b, y, x, 0.5))
slope("BesselK0", lambda b, x, y: -b.BesselK1(x))
slope("BesselK0e", lambda b, x, y: y - b.BesselK1e(x))
slope("BesselK1", lambda b, x, y: -b.BesselK0(x) - y / x)
slope("BesselK1e", lambda b, x, y: y - y / x - b.BesselK0e(x))
slope("BesselY0", lambda b, x, y: -b.BesselY1(x))
slope("BesselY1", lambda b, x, y: b.BesselY0(x) - y / x)
