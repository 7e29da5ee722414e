"""Arithmetic, comparisons and logic, element by element."""

import functools
from collections.abc import Callable

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, STRING, DType, is_complex, is_float, is_integer
from graphferry.ir.errors import ShapeMismatch, Unsupported
from graphferry.ir.types import broadcast_shapes
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf

SAME_NAME = (
    *("Abs", "Neg", "Sign", "Ceil", "Floor", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Erf", "Sigmoid", "IsInf"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    *("Sub", "Mul", "Pow", "Less", "Greater"),
    *("Atan2", "Erfc", "Erfinv", "Ndtri", "Dawsn", "Expint", "Spence", "FresnelSin", "FresnelCos"),
    *("Lgamma", "Digamma", "Polygamma", "Zeta", "Igamma", "Igammac", "Betainc"),
    *(f"Bessel{kind}" for kind in ("I0", "I0e", "I1", "I1e", "J0", "J1", "K0", "K0e", "K1", "K1e", "Y0", "Y1")),
)
RENAMED = {
    "GreaterEqual": "GreaterOrEqual",
    "IsNan": "IsNaN",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "SelectV2": "Where",
}
FORMULAS: dict[str, Callable[..., Value]] = {
    "DivNoNan": lambda b, x, y: _divide_unless_by_zero(b, x, y),
    "IsFinite": lambda b, x: b.Abs(x) < np.inf,
    "MulNoNan": lambda b, x, y: _zero_with(b, y, x, lambda y, x: x * y),
    "Rsqrt": lambda b, x: b.Reciprocal(b.Sqrt(x)),
    "Square": lambda b, x: x * x,
    "Xdivy": lambda b, x, y: _zero_with(b, x, y, b.Div),
    "Xlog1py": lambda b, x, y: _zero_with(b, x, y, lambda x, y: x * b.Log1p(y)),
    "Xlogy": lambda b, x, y: _zero_with(b, x, y, lambda x, y: x * b.Log(y)),
}
GRADIENTS: dict[str, Callable[[Value], Value]] = {  # the derivative, in terms of the function's result
    "InvGrad": lambda y: -(y * y),
    "ReciprocalGrad": lambda y: -(y * y),
    "RsqrtGrad": lambda y: y * y * y * -0.5,
    "SigmoidGrad": lambda y: y * (1 - y),
    "SqrtGrad": lambda y: 0.5 / y,
    "TanhGrad": lambda y: 1 - y * y,
}


def _divide_unless_by_zero(b: Builder, x: Value, y: Value) -> Value:
    is_zero = b.Equal(y, 0)
    return b.Where(is_zero, 0, x / b.Where(is_zero, 1, y))  # even unused, a division by zero gives NaN gradients


def _zero_with(b: Builder, factor: Value, other: Value, formula: Callable[[Value, Value], Value]) -> Value:
    """0 where `factor` is, whatever `other` is. The gradient is the formula's wherever that gives a number."""
    is_zero, plain = b.Equal(factor, 0), formula(factor, other)
    result = b.Where(is_zero, 0, plain)
    if not is_float(factor.dtype):
        return result
    is_void = is_zero & b.IsNaN(plain)
    return b.WithGradientOf(result, formula(b.Where(is_void, 0, factor), b.Where(is_void, 1, other)))


def conjugate(b: Builder, x: Value) -> Value:
    return b.Conj(x) if is_complex(x.dtype) else x


@from_tf(*SAME_NAME, *RENAMED)
def one_to_one(b: Builder, *inputs: Value, op: str) -> Value:
    return b.emit(RENAMED.get(op, op), inputs)[0]


@from_tf(*FORMULAS)
def formula(b: Builder, *inputs: Value, op: str) -> Value:
    return FORMULAS[op](b, *inputs)


@from_tf(*GRADIENTS)
def gradient(b: Builder, y: Value, upstream: Value, *, op: str) -> Value:
    return upstream * GRADIENTS[op](conjugate(b, y))


@from_tf("Add", "AddV2")
def add(b: Builder, x: Value, y: Value) -> Value:
    return b.StringConcat(x, y) if x.dtype == STRING else x + y


@from_tf("Div", "RealDiv")
def divide(b: Builder, x: Value, y: Value) -> Value:
    """TensorFlow multiplies by a constant's reciprocal. The last bit counts where a size is rounded from the result."""
    by_number = x.tensor is None and y.tensor is not None and y.tensor.size == 1
    return x * b.Reciprocal(y) if by_number and x.dtype in (FLOAT32, FLOAT64) else x / y


@from_tf("AddN", "AccumulateNV2", ignores=["shape"])
def add_all(b: Builder, inputs: list[Value]) -> Value:
    return functools.reduce(b.Add, inputs)


@from_tf("SquaredDifference")
def squared_difference(b: Builder, x: Value, y: Value) -> Value:
    difference = x - y
    return conjugate(b, difference) * difference


@from_tf("Reciprocal", "Inv")
def reciprocal(b: Builder, x: Value) -> Value:
    return b.Reciprocal(x) if is_float(x.dtype) else 1 / x


@from_tf("Round", "Rint")
def round_to_even(b: Builder, x: Value) -> Value:
    return x if is_integer(x.dtype) else b.Round(x)


@from_tf("FloorDiv")
def floor_divide(b: Builder, x: Value, y: Value) -> Value:
    if x.dtype.kind == "u" or (_is_nonnegative(x) and _is_nonnegative(y)):
        return x / y
    if not is_integer(x.dtype) or _holds_sizes(x):
        return b.floor_divide(x, y)
    quotient = x / y  # corrected afterwards, as subtracting the remainder first can overflow
    return quotient - b.cast(~b.Equal(quotient * y + b.Mod(x, y), x), x.dtype)


def _is_nonnegative(x: Value) -> bool:
    return all(size is not None and dims.is_nonnegative(size) for size in x.sizes() or [None])


def _holds_sizes(x: Value) -> bool:
    return x.symbolic is not None and None not in (x.sizes() or [None])


@from_tf("TruncateDiv")
def truncate_divide(b: Builder, x: Value, y: Value) -> Value:
    quotient = x / y
    return quotient if is_integer(x.dtype) else b.Where(quotient < 0, b.Ceil(quotient), b.Floor(quotient))


@from_tf("FloorMod")
def floor_mod(b: Builder, x: Value, y: Value) -> Value:
    if is_integer(x.dtype):
        return b.Mod(x, y)
    remainder = b.Mod(x, y, fmod=1)
    return b.Where(b.Sign(remainder) * b.Sign(y) < 0, remainder + y, remainder)


@from_tf("Mod", "TruncateMod")
def truncate_mod(b: Builder, x: Value, y: Value) -> Value:
    return x - x / y * y if is_integer(x.dtype) else b.Mod(x, y, fmod=1)


@from_tf("Equal", "NotEqual", limits="dynamic shapes that do not broadcast are an error, whatever the attribute says")
def equal(b: Builder, x: Value, y: Value, *, op: str, incompatible_shape_error: bool) -> Value:
    if not incompatible_shape_error:
        try:
            broadcast_shapes(x.maybe_shape or (), y.maybe_shape or ())
        except ShapeMismatch:
            return b.constant(op == "NotEqual")
    return b.Equal(x, y) if op == "Equal" else ~b.Equal(x, y)


@from_tf("ApproximateEqual")
def approximately_equal(b: Builder, x: Value, y: Value, *, tolerance: float) -> Value:
    return b.Abs(x - y) < tolerance


@from_tf("Select")
def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """A vector condition picks whole rows."""
    if condition.maybe_shape is None or (condition.rank == 1 and x.maybe_shape is None):
        ones = b.Expand(1, [b.rank(x) - b.rank(condition)])
        condition = b.reshape(condition, [b.Shape(condition), ones])
    elif condition.rank == 1 and x.rank > 1:
        condition = b.Unsqueeze(condition, list(range(1, x.rank)))
    return b.Where(condition, x, y)


@from_tf("ClipByValue")
def clip(b: Builder, x: Value, low: Value, high: Value) -> Value:
    least, most = (bound.constant() if bound.maybe_shape == () else None for bound in (low, high))
    is_like_relu6 = (least, most) == (0, 6)  # as a Clip, it would lose its gradient on the bounds
    if least is not None and most is not None and least <= most and not is_like_relu6:
        return b.Clip(x, low, high)
    return b.Max(b.Min(x, high), low)  # where the bounds cross, ONNX's Clip gives the other one


@from_tf("Cast", limits="Truncate is refused where it would change a float")
def cast(b: Builder, x: Value, *, DstT: DType, Truncate: bool) -> Value:
    if Truncate and is_float(x.dtype) and is_float(DstT) and DstT.itemsize <= x.dtype.itemsize and x.dtype != DstT:
        raise Unsupported("Cast with Truncate=True is not supported", remedy="Export the model with a rounding cast.")
    return b.cast(x, DstT)


@from_tf("Cross")
def cross(b: Builder, x: Value, y: Value) -> Value:
    def rotated(vectors: Value) -> Value:
        return b.Gather(vectors, [1, 2, 0], axis=-1)

    return rotated(x * rotated(y) - rotated(x) * y)
