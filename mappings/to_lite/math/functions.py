"""Functions that have no builtin op, in terms of those that do."""

import math

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64
from graphferry.ir.graph import Node
from graphferry.ir.ops.math.elementwise import ERF_POLYNOMIAL
from graphferry.ir.ops.special.approximation import polynomial
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import BuiltinCall, builtin, builtin_like, call, int32
from graphferry.mappings.to_lite.registry import restatement, to_lite

_NEAR_ZERO = 0.5  # below this, a difference of exponentials cancels and a series is used
_SINH_SERIES = [1 / math.factorial(2 * n + 1) for n in range(5)]
_LOG_SERIES = [2 / (2 * n + 1) for n in range(7)]
_ERF_IS_ONE = 4.2
_SQUARE_DROWNS_ONE = 1e4


@restatement("Erf")
def erf(b: Builder, x: Value) -> Value:
    near = b.Clip(b.cast(x, FLOAT32), -_ERF_IS_ONE, _ERF_IS_ONE)
    return b.cast(b.Tanh(near * polynomial(near * near, ERF_POLYNOMIAL[::-1])), x.dtype)


def _half_exponential(b: Builder, x: Value) -> Value:
    """It does not overflow before its result does."""
    root = b.Exp(x * 0.5)
    return root * 0.5 * root


@restatement("Sinh")
def sinh(b: Builder, x: Value) -> Value:
    far = _half_exponential(b, x) - _half_exponential(b, -x)
    return b.Where(b.Abs(x) < _NEAR_ZERO, x * polynomial(x * x, _SINH_SERIES), far)


@restatement("Cosh")
def cosh(b: Builder, x: Value) -> Value:
    return _half_exponential(b, x) + _half_exponential(b, -x)


@restatement("Tan")
def tan(b: Builder, x: Value) -> Value:
    return b.Sin(x) / b.Cos(x)


@to_lite("Atan2")
def angle(rise: Value, run: Value) -> BuiltinCall | None:
    is_aligned = rise.maybe_shape is not None and rise.maybe_shape == run.maybe_shape  # the kernel does not broadcast
    return call("ATAN2", rise, run) if is_aligned else None


def _angle(b: Builder, rise: Value, run: Value) -> Value:
    return builtin(b, "ATAN2", [rise, run], rise.dtype, rise.maybe_shape)


@restatement("Atan")
def atan(b: Builder, x: Value) -> Value:
    return _angle(b, x, b.full_like(x, 1))


@restatement("Asin")
def asin(b: Builder, x: Value) -> Value:
    return _angle(b, x, b.Sqrt((1 - x) * (1 + x)))


@restatement("Acos")
def acos(b: Builder, x: Value) -> Value:
    return _angle(b, b.Sqrt((1 - x) * (1 + x)), x)


@restatement("Log1p")
def log1p(b: Builder, x: Value) -> Value:
    """The decomposition relies on (x + 1) - 1 not being x, and XNNPACK simplifies that."""
    # In float32, a float64 just above -1 would be -1.
    is_wide = x.dtype == FLOAT64
    ratio, shifted = x / (x + 2), builtin_like(b, "STABLEHLO_ADD", [x, b.full_like(x, 1)], x) if is_wide else x + 1
    return b.Where(b.Abs(x) < _NEAR_ZERO, ratio * polynomial(ratio * ratio, _LOG_SERIES), b.Log(shifted))


@restatement("Asinh")
def asinh(b: Builder, x: Value) -> Value:
    size = b.Abs(x)
    near = b.Log1p(size + size * size / (b.Sqrt(size * size + 1) + 1))
    y = b.Where(size > _SQUARE_DROWNS_ONE, b.Log(size) + math.log(2), near)
    return b.Where(x < 0, -y, y)


@restatement("Acosh")
def acosh(b: Builder, x: Value) -> Value:
    near = b.Log1p(x - 1 + b.Sqrt(x - 1) * b.Sqrt(x + 1))
    return b.Where(x > _SQUARE_DROWNS_ONE, b.Log(x) + math.log(2), near)


@restatement("Atanh")
def atanh(b: Builder, x: Value) -> Value:
    return (b.Log1p(x) - b.Log1p(-x)) * 0.5


@restatement("RandomUniformLike", "RandomNormalLike")
def draw(b: Builder, x: Value, *, node: Node) -> Value:
    """From the op's distribution; no two runtimes draw the same numbers from a seed."""
    attrs, is_uniform = node.attrs, node.op == "RandomUniformLike"
    seeds = (0, 0) if attrs.get("seed") is None else (1, int(np.float32(attrs["seed"]).view(np.int32)))
    op = "RANDOM_UNIFORM" if is_uniform else "RANDOM_STANDARD_NORMAL"
    drawn = builtin(b, op, [int32(b, b.Shape(x))], FLOAT32, x.maybe_shape, seed=seeds[0], seed2=seeds[1])
    scale, offset = (attrs["high"] - attrs["low"], attrs["low"]) if is_uniform else (attrs["scale"], attrs["mean"])
    return b.cast(drawn * scale + offset, node.output.dtype)
