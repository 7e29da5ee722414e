"""Functions that TensorFlow Lite has no builtin op for, in terms of those that it has."""

import math

from graphferry.ir.builder import Builder
from graphferry.ir.ops.special.approximation import polynomial
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.native import native
from graphferry.mappings.to_tf.registry import lowering

_NEAR_ZERO = 0.5  # below this, a difference of exponentials cancels and a series is used
_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(7)]
_SINH_SERIES = [1 / math.factorial(2 * n + 1) for n in range(5)]
# Abramowitz and Stegun's formula 7.1.26, good to 1.5e-7
_ERF_SCALE, _ERF_TAIL = 0.3275911, [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]


@lowering("Erf")
def erf(b: Builder, x: Value) -> Value:
    size, square = b.Abs(x), x * x
    far = 1 - polynomial(1 / (size * _ERF_SCALE + 1), _ERF_TAIL) * b.Exp(-square)
    return b.Where(size < _NEAR_ZERO, x * polynomial(square, _ERF_SERIES), b.Where(x < 0, -far, far))


@lowering("Sinh")
def sinh(b: Builder, x: Value) -> Value:
    return b.Where(b.Abs(x) < _NEAR_ZERO, x * polynomial(x * x, _SINH_SERIES), (b.Exp(x) - b.Exp(-x)) * 0.5)


@lowering("Cosh")
def cosh(b: Builder, x: Value) -> Value:
    return (b.Exp(x) + b.Exp(-x)) * 0.5


@lowering("Tan")
def tan(b: Builder, x: Value) -> Value:
    return b.Sin(x) / b.Cos(x)


def _angle(b: Builder, rise: Value, run: Value) -> Value:
    return native(b, "Atan2", [rise, run], rise.dtype, rise.shape)


@lowering("Atan")
def atan(b: Builder, x: Value) -> Value:
    return _angle(b, x, b.full_like(x, 1))


@lowering("Asin")
def asin(b: Builder, x: Value) -> Value:
    return _angle(b, x, b.Sqrt((1 - x) * (1 + x)))


@lowering("Acos")
def acos(b: Builder, x: Value) -> Value:
    return _angle(b, b.Sqrt((1 - x) * (1 + x)), x)
