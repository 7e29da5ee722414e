"""Activation functions and the Softmax family."""

import math

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import Array, is_float
from graphferry.ir.errors import InvalidModel
from graphferry.ir.ops.math.widening import widened
from graphferry.ir.registry import Gradients, declare, decomposition, gradient, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import Type, axis_in, broadcast_shapes
from graphferry.ir.value import Value

declare(Trait.ELEMENTWISE, "Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu")
declare(Trait.ELEMENTWISE, "Relu", "Selu", "Shrink", "Softplus", "Softsign", "Swish", "ThresholdedRelu")
declare(Trait.HOMOGENEOUS, "LeakyRelu", "PRelu", "Relu")
declare(Trait.GENTLE, "Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu", "Relu", "Selu", "Swish")
declare(Trait.PIECEWISE_CONSTANT, "Hardmax")
declare(Trait.EXACT, "Relu")
declare(Trait.ABSOLUTE_ERROR, "Elu", "Softplus")
declare(Trait.SATURATES, "Softmax", "Softplus")


@infer("Relu", "LeakyRelu", "ThresholdedRelu", "Elu", "Selu", "Celu", "Shrink", "Softplus", "Softsign")
@infer("HardSigmoid", "HardSwish", "Swish", "Mish", "Gelu")
def like_input(x: Value, *_: Value | None) -> Type:
    return x.type


@kernel("Relu")
def relu_kernel(x: Array) -> Array:
    return np.maximum(x, x.dtype.type(0))


@decomposition("Relu")
def relu(b: Builder, x: Value) -> Value:
    return b.Where(x <= 0, 0, x)


@decomposition("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.Where(x > 0, x, x * alpha)


@infer("PRelu")
def prelu_type(x: Value, slope: Value) -> Type:
    return x.typed(broadcast_shapes(x.shape, slope.shape))


@decomposition("PRelu")
def prelu(b: Builder, x: Value, slope: Value) -> Value:
    return b.Where(x > 0, x, x * slope)


@decomposition("ThresholdedRelu")
def thresholded_relu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.Where(x > alpha, x, 0)


@kernel("Elu", widens=True)
def elu_kernel(x: Array, *, alpha: float) -> Array:
    return np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0))


@decomposition("Elu")
def elu(b: Builder, x: Value, *, alpha: float) -> Value:
    is_positive = x > 0
    # The branch that is not taken must not overflow, or its gradient would be NaN.
    return b.Where(is_positive, x, (b.Exp(b.Where(is_positive, 0, x)) - 1) * alpha)


@decomposition("Selu")
def selu(b: Builder, x: Value, *, alpha: float, gamma: float) -> Value:
    return b.Elu(x, alpha=alpha) * gamma


@decomposition("Celu")
def celu(b: Builder, x: Value, *, alpha: float) -> Value:
    if alpha > 0:
        return b.Elu(x / alpha) * alpha
    return b.Where(x > 0, x, (b.Exp(x / alpha) - 1) * alpha)


@decomposition("Shrink")
def shrink(b: Builder, x: Value, *, bias: float, lambd: float) -> Value:
    real = x if is_float(x.dtype) else b.cast(x, np.dtype(np.float64))
    return b.cast(b.Where(real < -lambd, real + bias, b.Where(real > lambd, real - bias, 0)), x.dtype)


@kernel("Softplus", widens=True)
def softplus_kernel(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@decomposition("Softplus")
def softplus(b: Builder, x: Value) -> Value:
    is_positive = x > 0
    return b.Where(is_positive, x, 0) + b.Log1p(b.Exp(b.Where(is_positive, -x, x)))


@decomposition("Softsign")
def softsign(b: Builder, x: Value) -> Value:
    return x / (b.Abs(x) + 1)


@decomposition("HardSigmoid")
def hard_sigmoid(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return b.Clip(x * alpha + beta, 0, 1)


@decomposition("HardSwish")
def hard_swish(b: Builder, x: Value) -> Value:
    return x * b.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@decomposition("Swish")
def swish(b: Builder, x: Value, *, alpha: float) -> Value:
    return x * b.Sigmoid(x if alpha == 1 else x * alpha)


@decomposition("Mish")
def mish(b: Builder, x: Value) -> Value:
    return x * b.Tanh(b.Softplus(x))


@decomposition("Gelu")
def gelu(b: Builder, x: Value, *, approximate: str) -> Value:
    wide = widened(b, x)
    if approximate == "none":
        step = b.Erf(wide * math.sqrt(0.5))
    elif approximate == "tanh":
        step = b.Tanh(wide * (wide * wide * (0.044715 * math.sqrt(2 / math.pi)) + math.sqrt(2 / math.pi)))
    else:
        raise InvalidModel(f"Gelu has no approximation {approximate!r}")
    return b.cast(wide * 0.5 * (step + 1), x.dtype)


@decomposition("GeGLU")
def geglu(b: Builder, gate: Value, x: Value, *, approximate: str) -> Value:
    return b.cast(b.Gelu(widened(b, gate), approximate=approximate) * widened(b, x), x.dtype)


@decomposition("SwiGLU")
def swiglu(b: Builder, gate: Value, x: Value, *, alpha: float) -> Value:
    return b.cast(b.Swish(widened(b, gate), alpha=alpha) * widened(b, x), x.dtype)


@infer("Softmax", "LogSoftmax", "Hardmax")
def softmax_type(x: Value, *, axis: int) -> Type:
    axis_in(axis, x.rank)
    return x.type


@kernel("Softmax", widens=True)
def softmax_kernel(x: Array, *, axis: int) -> Array:
    y = x - x.max(axis, keepdims=True, initial=-np.inf)
    np.exp(y, out=y)
    y /= y.sum(axis, keepdims=True)
    return y


@decomposition("Softmax")
def softmax(b: Builder, x: Value, *, axis: int) -> Value:
    powers = b.Exp(_below_maximum(b, x, axis))
    return b.cast(powers / b.ReduceSum(powers, [axis]), x.dtype)


@decomposition("LogSoftmax")
def log_softmax(b: Builder, x: Value, *, axis: int) -> Value:
    """The largest term is exactly 1. Taken off before the sum, it cannot swallow the small ones."""
    shifted = _below_maximum(b, x, axis)
    largest = b.cast(b.Equal(shifted, 0), shifted.dtype)
    excess = b.ReduceSum(b.Exp(shifted) - largest, [axis]) + (b.ReduceSum(largest, [axis]) - 1)
    return b.cast(shifted - b.Log1p(excess), x.dtype)


def _below_maximum(b: Builder, x: Value, axis: int) -> Value:
    wide = widened(b, x)
    return wide - b.ReduceMax(wide, [axis])


@decomposition("Hardmax")
def hardmax(b: Builder, x: Value, *, axis: int) -> Value:
    trailing = -1 - axis if axis < 0 else x.rank - 1 - axis
    positions = b.reshape(b.arange(b.dim(x, axis)), [-1] + [1] * trailing)
    return b.cast(b.Equal(positions, b.ArgMax(x, axis=axis)), x.dtype)


gradient("Relu")(lambda b, dy, y, x: b.Where(y > 0, dy, 0))
gradient("Softplus")(lambda b, dy, y, x: dy * b.Sigmoid(x))


@gradient("Elu")
def elu_gradient(b: Builder, dy: Value, y: Value, x: Value, *, alpha: float) -> Gradients:
    return b.Where(x < 0, dy * (y + alpha), dy)


@gradient("Softmax")
def softmax_gradient(b: Builder, dy: Value, y: Value, x: Value, *, axis: int) -> Gradients:
    return (dy - b.ReduceSum(dy * y, [axis])) * y


@gradient("LogSoftmax")
def log_softmax_gradient(b: Builder, dy: Value, y: Value, x: Value, *, axis: int) -> Gradients:
    return dy - b.Exp(y) * b.ReduceSum(dy, [axis])
