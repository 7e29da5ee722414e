"""Gradients of the ops that work element by element. At a kink or a tie they are TensorFlow's."""

import math
from collections.abc import Callable
from functools import partial

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import is_complex
from graphferry.ir.ops.gradients.parts import sum_to
from graphferry.ir.registry import Gradients, gradient
from graphferry.ir.value import Value

_ERF_SLOPE = 2 / math.sqrt(math.pi)

# The derivative, from the input and the output.
_SLOPES: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "Abs": lambda b, x, y: b.Sign(x),
    "Acos": lambda b, x, y: -1 / b.Sqrt((1 - x) * (1 + x)),
    "Acosh": lambda b, x, y: 1 / b.Sinh(y),
    "Asin": lambda b, x, y: 1 / b.Sqrt((1 - x) * (1 + x)),
    "Asinh": lambda b, x, y: 1 / b.Cosh(y),
    "Atan": lambda b, x, y: 1 / (1 + x * x),
    "Atanh": lambda b, x, y: 1 / ((1 - x) * (1 + x)),
    "Cos": lambda b, x, y: -b.Sin(x),
    "Cosh": lambda b, x, y: b.Sinh(x),
    "Erf": lambda b, x, y: b.Exp(-(x * x)) * _ERF_SLOPE,
    "Exp": lambda b, x, y: y,
    "Expm1": lambda b, x, y: b.Exp(x),
    "Reciprocal": lambda b, x, y: -(y * y),
    "Sigmoid": lambda b, x, y: y * (1 - y),
    "Sin": lambda b, x, y: b.Cos(x),
    "Sinh": lambda b, x, y: b.Cosh(x),
    "Tan": lambda b, x, y: 1 + y * y,
    "Tanh": lambda b, x, y: 1 - y * y,
    # The decompositions of special functions are piecewise fits, whose derivatives fail where the pieces meet.
    "BesselI0": lambda b, x, y: b.BesselI1(x),
    "BesselI0e": lambda b, x, y: b.BesselI1e(x) - b.Sign(x) * y,
    "BesselI1": lambda b, x, y: b.BesselI0(x) - _ratio(b, y, x, 0.5),
    "BesselI1e": lambda b, x, y: b.BesselI0e(x) - b.Sign(x) * y - _ratio(b, y, x, 0.5),
    "BesselJ0": lambda b, x, y: -b.BesselJ1(x),
    "BesselJ1": lambda b, x, y: b.BesselJ0(x) - _ratio(b, y, x, 0.5),
    "BesselK0": lambda b, x, y: -b.BesselK1(x),
    "BesselK0e": lambda b, x, y: y - b.BesselK1e(x),
    "BesselK1": lambda b, x, y: -b.BesselK0(x) - y / x,
    "BesselK1e": lambda b, x, y: y - y / x - b.BesselK0e(x),
    "BesselY0": lambda b, x, y: -b.BesselY1(x),
    "BesselY1": lambda b, x, y: b.BesselY0(x) - y / x,
    "Dawsn": lambda b, x, y: 1 - 2 * x * y,
    "Digamma": lambda b, x, y: b.Polygamma(b.constant(1, x.dtype), x),
    "Erfc": lambda b, x, y: b.Exp(-(x * x)) * -_ERF_SLOPE,
    "Erfinv": lambda b, x, y: b.Exp(y * y) / _ERF_SLOPE,
    "Expint": lambda b, x, y: b.Exp(x) / x,
    "FresnelCos": lambda b, x, y: b.Cos(x * x * (math.pi / 2)),
    "FresnelSin": lambda b, x, y: b.Sin(x * x * (math.pi / 2)),
    "Lgamma": lambda b, x, y: b.Digamma(x),
    "Ndtri": lambda b, x, y: b.Exp(y * y * 0.5) * math.sqrt(2 * math.pi),
    "Spence": lambda b, x, y: _ratio(b, b.Log(x), 1 - x, -1),
}


def _ratio(b: Builder, top: Value, bottom: Value, limit: float) -> Value:
    is_zero = b.Equal(bottom, 0)
    return b.Where(is_zero, limit, top / b.Where(is_zero, 1, bottom))


def _chained(slope: Callable[[Builder, Value, Value], Value]) -> Callable[..., Value]:
    return lambda b, dy, y, x: dy * slope(b, x, y)


for _name, _slope in _SLOPES.items():
    gradient(_name)(_chained(_slope))
gradient("Neg")(lambda b, dy, y, x: -dy)
gradient("Log")(lambda b, dy, y, x: dy / x)
gradient("Log1p")(lambda b, dy, y, x: dy / (x + 1))
gradient("Sqrt")(lambda b, dy, y, x: dy * 0.5 / y)


@gradient("Add", "Sum")
def add(b: Builder, dy: Value, y: Value, *inputs: Value) -> Gradients:
    return [partial(sum_to, b, dy, x) for x in inputs]


@gradient("Sub")
def subtract(b: Builder, dy: Value, y: Value, left: Value, right: Value) -> Gradients:
    return [lambda: sum_to(b, dy, left), lambda: -sum_to(b, dy, right)]


@gradient("Mul")
def multiply(b: Builder, dy: Value, y: Value, left: Value, right: Value) -> Gradients:
    return [lambda: sum_to(b, dy * right, left), lambda: sum_to(b, dy * left, right)]


@gradient("Div")
def divide(b: Builder, dy: Value, y: Value, top: Value, bottom: Value) -> Gradients:
    return [lambda: sum_to(b, dy / bottom, top), lambda: -sum_to(b, dy * (y / bottom), bottom)]


@gradient("Mod")
def remainder(b: Builder, dy: Value, y: Value, top: Value, bottom: Value) -> Gradients:
    return [lambda: sum_to(b, dy, top), lambda: sum_to(b, dy * b.Round((y - top) / bottom), bottom)]


@gradient("Pow")
def power(b: Builder, dy: Value, y: Value, base: Value, exponent: Value) -> Gradients:
    def of_base() -> Value:
        n = b.cast(exponent, base.dtype)
        is_constant = b.Equal(n, 0) & b.Equal(base, 0) if n.tensor is None else b.Equal(n, 0)
        return sum_to(b, dy * n * b.Pow(base, b.Where(is_constant, 1, n - 1)), base)

    def of_exponent() -> Value:
        has_logarithm = ~b.Equal(base, 0) if is_complex(base.dtype) else base > 0
        return b.cast(sum_to(b, dy * y * b.Log(b.Where(has_logarithm, base, 1)), exponent), exponent.dtype)

    return [of_base, of_exponent]


@gradient("Max", "Min")
def extreme(b: Builder, dy: Value, y: Value, *inputs: Value) -> Gradients:
    """Of the inputs that tie, the first takes it."""
    shares = []
    for x in inputs[:-1]:
        wins = b.Equal(x, y)
        shares.append(b.Where(wins, dy, 0))
        dy = b.Where(wins, 0, dy)
    return [partial(sum_to, b, share, x) for share, x in zip([*shares, dy], inputs, strict=True)]


@gradient("Where")
def where(b: Builder, dy: Value, y: Value, condition: Value, then: Value, otherwise: Value) -> Gradients:
    return [
        None,
        lambda: sum_to(b, b.Where(condition, dy, 0), then),
        lambda: sum_to(b, b.Where(condition, 0, dy), otherwise),
    ]


@gradient("Clip")
def clip(b: Builder, dy: Value, y: Value, x: Value, low: Value | None = None, high: Value | None = None) -> Gradients:
    """An element on a bound keeps its gradient, except between the constants 0 and 6: that is Relu6."""
    if [bound and bound.constant() for bound in (low, high)] == [0, 6]:
        return b.Where((y > 0) & (y < 6), dy, 0)
    never = b.constant(False)
    raised = x if low is None else b.Max(x, b.reshape(low, []))
    is_above = never if high is None else raised > b.reshape(high, [])
    is_below = never if low is None else (x < b.reshape(low, [])) & ~is_above

    def of_bound(bound: Value | None, is_taken: Value) -> Value:
        assert bound is not None
        return b.reshape(b.ReduceSum(b.Where(is_taken, dy, 0)), b.Shape(bound))

    return [b.Where(is_below | is_above, 0, dy), partial(of_bound, low, is_below), partial(of_bound, high, is_above)]


@gradient("Atan2")
def atan2(b: Builder, dy: Value, y: Value, rise: Value, run: Value) -> Gradients:
    scaled = dy / (rise * rise + run * run)
    return [sum_to(b, scaled * run, rise), sum_to(b, -scaled * rise, run)]


@gradient("Polygamma")
def polygamma(b: Builder, dy: Value, y: Value, n: Value, x: Value) -> Gradients:
    return [None, sum_to(b, dy * b.Polygamma(n + 1, x), x)]


@gradient("Zeta")
def zeta(b: Builder, dy: Value, y: Value, s: Value, q: Value) -> Gradients:
    return [None, sum_to(b, dy * -s * b.Zeta(s + 1, q), q)]


def _log_of_power(b: Builder, x: Value, exponent: Value) -> Value:
    return exponent * b.Log(b.Where(b.Equal(exponent, 0) & b.Equal(x, 0), 1, x))


@gradient("Igamma")
def lower_gamma(b: Builder, dy: Value, y: Value, a: Value, x: Value) -> Gradients:
    return [None, sum_to(b, dy * b.Exp(_log_of_power(b, x, a - 1) - x - b.Lgamma(a)), x)]


gradient("Igammac")(lambda b, dy, y, a, x: lower_gamma(b, -dy, y, a, x))


@gradient("Betainc")
def incomplete_beta(b: Builder, dy: Value, y: Value, p: Value, q: Value, x: Value) -> Gradients:
    log_beta = b.Lgamma(p) + b.Lgamma(q) - b.Lgamma(p + q)
    density = b.Exp(_log_of_power(b, x, p - 1) + _log_of_power(b, 1 - x, q - 1) - log_beta)
    return [None, None, sum_to(b, dy * density, x)]
