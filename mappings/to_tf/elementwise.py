"""Arithmetic, comparisons and logic."""

import functools
from collections.abc import Callable

import numpy as np

from graphferry.ir.dtypes import FLOAT32, FLOAT64, INT64, is_integer
from graphferry.ir.graph import Node
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.broadcasting import MOST_SELECTED_AXES, aligned, stretched
from graphferry.mappings.to_tf.builder import Operand, TfBuilder
from graphferry.mappings.to_tf.kernels import HALVES, SPECIAL_FUNCTIONS, UNSIGNED
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import to_tf

_SAME_NAME = "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Neg Reciprocal Round"
_SAME_NAME += " Sigmoid Sin Sinh Sqrt Tan Tanh Relu Softplus Softsign"
UNARY = {op: op for op in _SAME_NAME.split()} | {"BitwiseNot": "Invert", "Not": "LogicalNot"}
BINARY = {
    "Add": "AddV2",
    "And": "LogicalAnd",
    "BitwiseAnd": "BitwiseAnd",
    "BitwiseOr": "BitwiseOr",
    "BitwiseXor": "BitwiseXor",
    "Equal": "Equal",
    "Greater": "Greater",
    "GreaterOrEqual": "GreaterEqual",
    "Less": "Less",
    "LessOrEqual": "LessEqual",
    "Max": "Maximum",
    "Min": "Minimum",
    "Mul": "Mul",
    "Or": "LogicalOr",
    "Sub": "Sub",
    "Sum": "AddV2",
    "Xor": "NotEqual",
}
_ROUNDINGS = {"Ceil", "Floor", "Round", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_STEPS = {"Add", "Sub", "Mul", "Div", "Neg", "Min", "Max", "Clip", "Cast", "Concat", "Reshape", "Unsqueeze"}


def _unary(op: str) -> Callable[..., TfTensor]:
    return lambda t, x: t.many(op, x)[0]


def _binary(op: str) -> Callable[..., Operand]:
    return lambda t, *inputs: functools.reduce(getattr(t, op), aligned(t, *inputs))


for _op, _tf_op in UNARY.items():
    to_tf(_op)(_unary(_tf_op))
for _op, _tf_op in BINARY.items():
    to_tf(_op)(_binary(_tf_op))


def single_number(x: Value | None) -> float | None:
    """The content of a constant scalar."""
    content = x.constant() if x is not None and x.maybe_shape == () else None
    return None if content is None else content.item()


@to_tf(*SPECIAL_FUNCTIONS.split())
def special_function(t: TfBuilder, *inputs: Value, node: Node) -> TfTensor:
    return t.many(node.op, *aligned(t, *inputs))[0]


@to_tf("Identity")
def identity(t: TfBuilder, x: Value) -> Value:
    return x


@to_tf("Abs")
def absolute(t: TfBuilder, x: Value) -> Operand:
    return x if x.dtype in UNSIGNED else t.Abs(x)


@to_tf("Sign")
def sign(t: TfBuilder, x: Value) -> TfTensor:
    return t.Minimum(x, 1) if x.dtype in UNSIGNED else t.Sign(x)


@to_tf("IsNaN")
def is_nan(t: TfBuilder, x: Value) -> TfTensor:
    return t.IsNan(x)


@to_tf("IsInf", when=lambda node: bool(node.attrs["detect_negative"] and node.attrs["detect_positive"]))
def is_inf(t: TfBuilder, x: Value) -> TfTensor:
    return t.IsInf(x)


@to_tf("Div")
def divide(t: TfBuilder, x: Value, y: Value, *, node: Node) -> TfTensor:
    """TensorFlow turns RealDiv by a constant into a product with its reciprocal, which makes floor(41 / 41) zero."""
    if is_integer(x.dtype):
        return t.TruncateDiv(*aligned(t, x, y))
    divisor = y.constant() if _is_rounded(node.output) else None
    is_at_risk = divisor is not None and divisor.all() and (abs(np.frexp(divisor)[0]) != 0.5).any()
    return (t.DivNoNan if is_at_risk else t.RealDiv)(*aligned(t, x, y))


def _is_rounded(x: Value, steps: int = 5) -> bool:
    """Whether a few steps of arithmetic lead from `x` to an op in which its last bit can change the result."""
    return any(
        user.op in _ROUNDINGS
        or (user.op == "Cast" and is_integer(user.output.dtype))
        or (steps > 1 and user.op in _STEPS and _is_rounded(user.output, steps - 1))
        for user in x.users
    )


@to_tf("Mod")
def modulo(t: TfBuilder, x: Value, y: Value, *, fmod: int) -> TfTensor:
    return (t.TruncateMod if fmod and x.dtype not in UNSIGNED else t.FloorMod)(*aligned(t, x, y))


@to_tf("Pow")
def power(t: TfBuilder, x: Value, exponent: Value) -> TfTensor:
    if single_number(exponent) == 2:
        return t.Square(x)
    base, times = aligned(t, x, exponent)
    if not is_integer(x.dtype):
        is_coarse = x.dtype in HALVES and exponent.dtype != x.dtype
        return t.cast(t.Pow(t.cast(base, FLOAT32) if is_coarse else base, times), x.dtype)
    if not is_integer(exponent.dtype):
        return t.cast(t.Pow(t.cast(base, FLOAT64), times), x.dtype)
    # TensorFlow refuses negative exponents. They truncate to zero, except on 1 and -1.
    times = t.cast(times, INT64)
    vanishes = t.LogicalAnd(t.Less(times, 0), t.NotEqual(t.Abs(t.cast(base, INT64)), 1))
    return t.SelectV2(vanishes, 0, t.cast(t.Pow(t.cast(base, INT64), t.Abs(times)), x.dtype))


@to_tf("BitShift")
def bit_shift(t: TfBuilder, x: Value, amount: Value, *, direction: str) -> TfTensor:
    """TensorFlow clamps the amount to the width; in ONNX all the bits leave."""
    operand, by = aligned(t, x, amount)
    width = 8 * x.dtype.itemsize
    shifted = (t.LeftShift if direction == "LEFT" else t.RightShift)(operand, by)
    is_signed_fill = direction == "RIGHT" and x.dtype not in UNSIGNED
    emptied = t.RightShift(operand, width - 1) if is_signed_fill else 0
    return t.SelectV2(t.LogicalAnd(t.GreaterEqual(by, 0), t.Less(by, width)), shifted, emptied)


@to_tf("Where")
def where(t: TfBuilder, *inputs: Value, node: Node) -> TfTensor:
    if len(node.output.maybe_shape or ()) <= MOST_SELECTED_AXES:
        return t.SelectV2(*aligned(t, *inputs))
    whole = stretched(t, *inputs)
    return t.Reshape(t.SelectV2(*(t.Reshape(each, [-1]) for each in whole)), t.shape(whole[0]))


@to_tf("Clip")
def clip(t: TfBuilder, x: Value, low: Value | None = None, high: Value | None = None) -> Operand:
    if single_number(low) == 0 and single_number(high) == 6:
        return t.Relu6(x)
    y = x if low is None else t.Maximum(x, t.scalar(low))
    return y if high is None else t.Minimum(y, t.scalar(high))
