"""Ops that work element by element, with NumPy's broadcasting."""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, FLOAT64, Array, DType, is_complex
from graphferry.ir.ops.gradient_parts import ERF_SLOPE, slope, sum_to
from graphferry.ir.registry import Gradients, declare, decomposition, gradient, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType, broadcast_shapes
from graphferry.ir.value import Value

declare(Trait.MOVES_DATA, "Where")
declare(Trait.ADDITIVE, "Add", "Neg", "Sub", "Sum")
declare(Trait.MODULAR, "Add", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Equal", "Mul", "Neg", "Sub")
declare(Trait.ORDERS, "Clip", "Max", "Min")
declare(Trait.HOMOGENEOUS, "Abs", "Neg")
declare(Trait.GENTLE, "Abs", "Add", "Erf", "Mul", "Neg", "Sigmoid", "Sub", "Tanh")
declare(Trait.EXACT, "Abs", "Neg")
declare(Trait.ABSOLUTE_ERROR, "Acos", "Acosh", "Asinh", "Atanh", "Cos", "Log", "Sigmoid", "Sin", "Sinh", "Tan")
declare(Trait.SATURATES, "Erf", "Exp", "Sigmoid", "Tanh")
declare(Trait.BOUND_TO_DTYPE, "BitShift")
declare(Trait.NO_GRADIENT, "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor")
# A minimax fit of erf(x) = tanh(x * P(x * x)) on [0, 4], highest power first; it is within float32's rounding.
ERF_POLYNOMIAL = (
    1.41897011e-07,
    -5.66907936e-06,
    8.76401377e-05,
    -6.19790151e-04,
    -1.91826435e-04,
    0.102769055,
    1.12837927,
)


def erf(x: Array) -> Array:
    if x.dtype != FLOAT32:
        return np.vectorize(math.erf, otypes=[FLOAT64])(x)
    x = np.asarray(np.clip(x, -4.2, 4.2))
    square, total = x * x, np.full_like(x, ERF_POLYNOMIAL[0])
    for coefficient in ERF_POLYNOMIAL[1:]:
        total *= square
        total += coefficient
    total *= x
    return np.tanh(total, out=total)


def _divide(a: Array, b: Array) -> Array:
    if not dtypes.is_integer(a.dtype):
        return a / b
    if a.size and not b.all():
        raise ZeroDivisionError("integer division by zero")
    return (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Array:
    if not dtypes.is_integer(base.dtype):
        return base * base if exponent.shape == () and exponent == 2 else np.power(base, exponent.astype(base.dtype))
    if not dtypes.is_integer(exponent.dtype):
        return np.power(base.astype(FLOAT64), exponent)
    whole = np.power(base, np.abs(exponent).astype(base.dtype))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)


UNARY: dict[str, Callable[[Array], Any]] = {
    "Abs": np.abs,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "BitwiseNot": np.invert,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Erf": erf,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Log": np.log,
    "Log1p": np.log1p,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": lambda x: 1 / x,
    "Round": np.rint,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Div": _divide,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Pow": _power,
    "Sub": np.subtract,
    "Sum": np.add,
    "Xor": np.logical_xor,
}
COMPARISONS: dict[str, Callable[[Array, Array], Any]] = {
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
}
ELEMENTWISE = frozenset({*UNARY, *BINARY, *COMPARISONS, "BitShift", "Clip", "IsInf", "IsNaN", "Mean", "Mod", "Where"})
declare(Trait.ELEMENTWISE, *ELEMENTWISE)
declare(Trait.PIECEWISE_CONSTANT, *COMPARISONS, "Ceil", "Floor", "Round", "Sign", "IsInf", "IsNaN")
declare(Trait.PIECEWISE_CONSTANT, "And", "Not", "Or", "Xor")


def _applied(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    return lambda x: function(x)


def _folded(function: Callable[[Array, Array], Any]) -> Callable[..., Any]:
    return lambda *inputs: functools.reduce(function, inputs)


for _name, _unary in UNARY.items():
    kernel(_name, widens=True)(_applied(_unary))
for _name, _binary in (BINARY | COMPARISONS).items():
    kernel(_name, widens=True)(_folded(_binary))


def broadcast_type(dtype: DType, *inputs: Value) -> TensorType:
    is_ranked = all(x.maybe_shape is not None for x in inputs)
    return TensorType(dtype, broadcast_shapes(*(x.shape for x in inputs)) if is_ranked else None)


@infer(*UNARY, "Clip")
def same_type(x: Value, *_: Value | None) -> TensorType:
    return TensorType(x.dtype, x.maybe_shape)


@infer(*BINARY, "BitShift", "Mean", "Mod")
def arithmetic_type(*inputs: Value) -> TensorType:
    return broadcast_type(inputs[0].dtype, *inputs)


@infer(*COMPARISONS, "IsInf", "IsNaN")
def predicate_type(*inputs: Value) -> TensorType:
    return broadcast_type(BOOL, *inputs)


@infer("Where")
def where_type(condition: Value, x: Value, y: Value) -> TensorType:
    return broadcast_type(x.dtype, condition, x, y)


@kernel("Where")
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@kernel("Clip", widens=True)
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    if low is None and high is None:
        return x
    low, high = (None if bound is None else bound.reshape(()) for bound in (low, high))
    return np.clip(x, low, high)


@decomposition("Clip")
def clip_by_bounds(b: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = x if low is None else b.Max(x, b.reshape(low, []))
    return x if high is None else b.Min(x, b.reshape(high, []))


@kernel("Mod", widens=True)
def mod(a: Array, b: Array, *, fmod: int) -> Array:
    return np.fmod(a, b) if fmod else np.mod(a, b)


@kernel("BitShift")
def bit_shift(x: Array, amount: Array, *, direction: str) -> Array:
    return np.left_shift(x, amount) if direction == "LEFT" else np.right_shift(x, amount)


@kernel("IsNaN", widens=True)
def is_nan(x: Array) -> Array:
    return np.isnan(x)


@decomposition("IsNaN")
def differs_from_itself(b: Builder, x: Value) -> Value:
    return ~b.Equal(x, x)


@kernel("IsInf", widens=True)
def is_inf(x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    return np.isinf(x) & np.where(x > 0, bool(detect_positive), bool(detect_negative))


@decomposition("IsInf")
def equals_infinity(b: Builder, x: Value, *, detect_negative: int, detect_positive: int) -> Value:
    x = x if x.dtype == FLOAT64 else b.cast(x, FLOAT32)
    return (b.Equal(x, -np.inf) & bool(detect_negative)) | (b.Equal(x, np.inf) & bool(detect_positive))


@decomposition("Sum")
def add_all(b: Builder, *inputs: Value) -> Value:
    return functools.reduce(b.Add, inputs)


@decomposition("Mean")
def mean(b: Builder, *inputs: Value) -> Value:
    return add_all(b, *inputs) / len(inputs)


@decomposition("Log1p")
def log1p(b: Builder, x: Value) -> Value:
    """Scaling by x / ((1 + x) - 1) cancels the rounding of 1 + x."""
    shifted = x + 1
    is_plain = b.Equal(shifted, 1) | b.Equal(x, np.inf)
    return b.Where(is_plain, x, b.Log(shifted) * (x / b.Where(is_plain, 1, shifted - 1)))


@decomposition("Expm1")
def expm1(b: Builder, x: Value) -> Value:
    """Near zero, tanh(x / 2) * (exp(x) + 1) avoids the cancellation."""
    power = b.Exp(x)
    return b.Where(b.Abs(x) < 0.5, b.Tanh(x * 0.5) * (power + 1), power - 1)


gradient("Neg")(lambda b, dy, y, x: -dy)


gradient("Log")(lambda b, dy, y, x: dy / x)


gradient("Log1p")(lambda b, dy, y, x: dy / (x + 1))


gradient("Sqrt")(lambda b, dy, y, x: dy * 0.5 / y)


@gradient("Add", "Sum")
def add_gradient(b: Builder, dy: Value, y: Value, *inputs: Value) -> Gradients:
    return [partial(sum_to, b, dy, x) for x in inputs]


@gradient("Sub")
def subtract_gradient(b: Builder, dy: Value, y: Value, left: Value, right: Value) -> Gradients:
    return [lambda: sum_to(b, dy, left), lambda: -sum_to(b, dy, right)]


@gradient("Mul")
def multiply_gradient(b: Builder, dy: Value, y: Value, left: Value, right: Value) -> Gradients:
    return [lambda: sum_to(b, dy * right, left), lambda: sum_to(b, dy * left, right)]


@gradient("Div")
def divide_gradient(b: Builder, dy: Value, y: Value, top: Value, bottom: Value) -> Gradients:
    return [lambda: sum_to(b, dy / bottom, top), lambda: -sum_to(b, dy * (y / bottom), bottom)]


@gradient("Mod")
def remainder_gradient(b: Builder, dy: Value, y: Value, top: Value, bottom: Value) -> Gradients:
    return [lambda: sum_to(b, dy, top), lambda: sum_to(b, dy * b.Round((y - top) / bottom), bottom)]


@gradient("Pow")
def power_gradient(b: Builder, dy: Value, y: Value, base: Value, exponent: Value) -> Gradients:
    def of_base() -> Value:
        n = b.cast(exponent, base.dtype)
        is_constant = b.Equal(n, 0) & b.Equal(base, 0) if n.tensor is None else b.Equal(n, 0)
        return sum_to(b, dy * n * b.Pow(base, b.Where(is_constant, 1, n - 1)), base)

    def of_exponent() -> Value:
        has_logarithm = ~b.Equal(base, 0) if is_complex(base.dtype) else base > 0
        return b.cast(sum_to(b, dy * y * b.Log(b.Where(has_logarithm, base, 1)), exponent), exponent.dtype)

    return [of_base, of_exponent]


@gradient("Max", "Min")
def extreme_gradient(b: Builder, dy: Value, y: Value, *inputs: Value) -> Gradients:
    """Of the inputs that tie, the first takes it."""
    shares = []
    for x in inputs[:-1]:
        wins = b.Equal(x, y)
        shares.append(b.Where(wins, dy, 0))
        dy = b.Where(wins, 0, dy)
    return [partial(sum_to, b, share, x) for share, x in zip([*shares, dy], inputs, strict=True)]


@gradient("Where")
def where_gradient(b: Builder, dy: Value, y: Value, condition: Value, then: Value, otherwise: Value) -> Gradients:
    return [
        None,
        lambda: sum_to(b, b.Where(condition, dy, 0), then),
        lambda: sum_to(b, b.Where(condition, 0, dy), otherwise),
    ]


@gradient("Clip")
def clip_gradient(
    b: Builder, dy: Value, y: Value, x: Value, low: Value | None = None, high: Value | None = None
) -> Gradients:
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


slope("Abs", lambda b, x, y: b.Sign(x))
slope("Acos", lambda b, x, y: -1 / b.Sqrt((1 - x) * (1 + x)))
slope("Acosh", lambda b, x, y: 1 / b.Sinh(y))
slope("Asin", lambda b, x, y: 1 / b.Sqrt((1 - x) * (1 + x)))
slope("Asinh", lambda b, x, y: 1 / b.Cosh(y))
slope("Atan", lambda b, x, y: 1 / (1 + x * x))
slope("Atanh", lambda b, x, y: 1 / ((1 - x) * (1 + x)))
slope("Cos", lambda b, x, y: -b.Sin(x))
slope("Cosh", lambda b, x, y: b.Sinh(x))
slope("Erf", lambda b, x, y: b.Exp(-(x * x)) * ERF_SLOPE)
slope("Exp", lambda b, x, y: y)
slope("Expm1", lambda b, x, y: b.Exp(x))
slope("Reciprocal", lambda b, x, y: -(y * y))
slope("Sigmoid", lambda b, x, y: y * (1 - y))
slope("Sin", lambda b, x, y: b.Cos(x))
slope("Sinh", lambda b, x, y: b.Cosh(x))
slope("Tan", lambda b, x, y: 1 + y * y)
slope("Tanh", lambda b, x, y: 1 - y * y)
