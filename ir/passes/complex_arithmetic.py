"""Arithmetic on complex numbers, in terms of their parts or of simpler complex arithmetic."""

import math
from collections.abc import Callable

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT64
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Rules
from graphferry.ir.value import Value

ARITHMETIC = Rules("complex arithmetic")
rule = ARITHMETIC.rule


def parts(b: Builder, x: Value) -> tuple[Value, Value]:
    return b.Real(x), b.Imag(x)


def _rotated(b: Builder, x: Value, turns: int) -> Value:
    """`x` times i, or with `turns=-1` over i. This keeps the signs of zeros, which choose a side of a branch cut."""
    real, imaginary = parts(b, x)
    return b.Complex(-imaginary, real) if turns == 1 else b.Complex(imaginary, -real)


def _polar(b: Builder, radius: Value, angle: Value) -> Value:
    return b.Complex(radius * b.Cos(angle), b.Where(b.Equal(angle, 0), angle, radius * b.Sin(angle)))


def _asinh(b: Builder, x: Value) -> Value:
    """The function is odd, and its formula does not cancel in the right half-plane."""
    is_left = b.Real(x) < 0
    x = b.Where(is_left, -x, x)
    result = b.Log1p(x + x * x / (b.Sqrt(x * x + 1) + 1))
    return b.Where(is_left, -result, result)


FORMULAS: dict[str, Callable[[Builder, Value], Value]] = {
    "Abs": lambda b, x: b.cast(b.ComplexAbs(x), x.dtype),
    "Acos": lambda b, x: math.pi / 2 - b.Asin(x),
    "Acosh": lambda b, x: b.Log(x + b.Sqrt(x + 1) * b.Sqrt(x - 1)),
    "Asin": lambda b, x: _rotated(b, b.Asinh(_rotated(b, x, 1)), -1),
    "Asinh": _asinh,
    "Atan": lambda b, x: _rotated(b, b.Atanh(_rotated(b, x, 1)), -1),
    "Atanh": lambda b, x: (b.Log1p(x) - b.Log1p(-x)) * 0.5,
    "Conj": lambda b, x: b.Complex(b.Real(x), -b.Imag(x)),
    "Cos": lambda b, x: b.Cosh(_rotated(b, x, 1)),
    "Cosh": lambda b, x: (b.Exp(x) + b.Exp(-x)) * 0.5,
    "Exp": lambda b, x: _polar(b, b.Exp(b.Real(x)), b.Imag(x)),
    "IsNaN": lambda b, x: b.IsNaN(b.Real(x)) | b.IsNaN(b.Imag(x)),
    "Log": lambda b, x: b.Complex(b.Log(b.ComplexAbs(x)), b.Atan2(b.Imag(x), b.Real(x))),
    "Reciprocal": lambda b, x: 1 / x,
    "Sigmoid": lambda b, x: (b.Tanh(x * 0.5) + 1) * 0.5,
    "Sign": lambda b, x: b.Where(b.Equal(x, 0), 0, x / b.Abs(x)),
    "Sin": lambda b, x: _rotated(b, b.Sinh(_rotated(b, x, 1)), -1),
    "Sinh": lambda b, x: (b.Expm1(x) - b.Expm1(-x)) * 0.5,
    "Tan": lambda b, x: _rotated(b, b.Tanh(_rotated(b, x, 1)), -1),
}


@rule(*FORMULAS)
def formula(b: Builder, node: Node) -> Value:
    return FORMULAS[node.op](b, node.input(0))


@rule("Mul", "MatMul")
def product(b: Builder, node: Node) -> Value:
    (p, q), (r, s), times = parts(b, node.input(0)), parts(b, node.input(1)), getattr(b, node.op)
    return b.Complex(times(p, r) - times(q, s), times(p, s) + times(q, r))


@rule("Div")
def quotient(b: Builder, node: Node) -> Value:
    """The divisor is scaled, so that its square neither overflows nor vanishes."""
    (p, q), (r, s) = parts(b, node.input(0)), parts(b, node.input(1))
    scale = b.Max(b.Abs(r), b.Abs(s))
    is_zero = b.Equal(scale, 0)
    r, s = b.Where(is_zero, 1, r / scale), b.Where(is_zero, 0, s / scale)
    divisor = (r * r + s * s) * scale
    return b.Complex((p * r + q * s) / divisor, (q * r - p * s) / divisor)


@rule("Pow")
def power(b: Builder, node: Node) -> Value:
    base, exponent = node.input(0), b.cast(node.input(1), node.output.dtype)
    at_zero = b.cast(b.Equal(exponent, 0), base.dtype)
    return b.Where(b.Equal(base, 0) & (b.Real(exponent) >= 0), at_zero, b.Exp(exponent * b.Log(base)))


@rule("Sqrt")
def square_root(b: Builder, node: Node) -> Value:
    real, imaginary = parts(b, node.input(0))
    larger = b.Sqrt((b.ComplexAbs(node.input(0)) + b.Abs(real)) * 0.5)
    smaller = b.Where(b.Equal(larger, 0), 0, b.Abs(imaginary) / (larger * 2))
    sign = b.Where(1 / imaginary < 0, b.constant(-1, real.dtype), 1)
    return b.Complex(b.Where(real < 0, smaller, larger), b.Where(real < 0, larger, smaller) * sign)


@rule("Expm1")
def expm1(b: Builder, node: Node) -> Value:
    real, angle = parts(b, node.input(0))
    half_sine = b.Sin(angle * 0.5)
    return b.Complex(b.Expm1(real) * b.Cos(angle) - half_sine * half_sine * 2, b.Exp(real) * b.Sin(angle))


@rule("Log1p")
def log1p(b: Builder, node: Node) -> Value:
    x = node.input(0)
    (real, imaginary), plain = parts(b, x), b.Log(x + 1)
    near_zero = b.Log1p(real * (real + 2) + imaginary * imaginary) * 0.5
    return b.Complex(b.Where(b.ComplexAbs(x) < 0.5, near_zero, b.Real(plain)), b.Imag(plain))


@rule("Tanh")
def tanh(b: Builder, node: Node) -> Value:
    """The addition theorem, whose terms stay finite for a large real part."""
    real, imaginary = parts(b, node.input(0))
    t, sine, cosine = b.Tanh(real), b.Sin(imaginary), b.Cos(imaginary)
    return b.Complex(t * cosine, sine) / b.Complex(cosine, t * sine)


@rule("Equal")
def equal(b: Builder, node: Node) -> Value:
    (p, q), (r, s) = parts(b, node.input(0)), parts(b, node.input(1))
    return b.Equal(p, r) & b.Equal(q, s)


@rule("ReduceProd", "CumProd", "ScatterElements", "ScatterND")
def running_product(b: Builder, node: Node) -> Value | None:
    """Magnitudes multiply and angles add."""
    if node.attrs.get("reduction", "mul") != "mul":
        return None

    def wide(x: Value) -> list[Value]:
        return [b.cast(part, FLOAT64) for part in parts(b, x)]

    def applied(op: str, measure: Callable[[Value], Value], **attrs: str) -> Value:
        inputs = [measure(x) if x and x.dtype == node.output.dtype else x for x in node.inputs]
        return b.emit(op, inputs, node.attrs | attrs)[0]

    radius = applied(node.op, lambda x: b.ComplexAbs(b.Complex(*wide(x))))
    adding = {"reduction": "add"} if "reduction" in node.attrs else {}
    angle = applied(node.op.replace("Prod", "Sum"), lambda x: b.Atan2(*wide(x)[::-1]), **adding)
    return b.cast(_polar(b, radius, angle), node.output.dtype)
