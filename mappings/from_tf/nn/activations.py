"""Activations and biases, with their gradients."""

from collections.abc import Callable

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT64
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf

SELU_SCALE = 1.0507009873554805
SELU_LIMIT = 1.7580993408473768

GRADIENTS: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "ReluGrad": lambda b, gradient, x: gradient * b.cast(x > 0, x.dtype),
    "Relu6Grad": lambda b, gradient, x: gradient * b.cast((x > 0) & (x < 6), x.dtype),
    "EluGrad": lambda b, gradient, y: b.Where(y < 0, gradient * (y + 1), gradient),
    "SeluGrad": lambda b, gradient, y: gradient * b.Where(y < 0, y + SELU_LIMIT, SELU_SCALE),
    "SoftplusGrad": lambda b, gradient, x: gradient / (b.Exp(-x) + 1),
    "SoftsignGrad": lambda b, gradient, x: gradient / (b.Abs(x) + 1) / (b.Abs(x) + 1),
}


@from_tf("Relu", "Elu", "Softplus", "Softsign", "Softmax", "LogSoftmax")
def same_name(b: Builder, x: Value, *, op: str) -> Value:
    return b.emit(op, [x])[0]


@from_tf("Relu6")
def relu6(b: Builder, x: Value) -> Value:
    return b.Clip(x, 0, 6)


@from_tf("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.LeakyRelu(x, alpha=alpha)


@from_tf("Selu")
def selu(b: Builder, x: Value) -> Value:
    if x.dtype == FLOAT64:  # ONNX's attributes have single precision
        return b.Where(x < 0, (b.Exp(x) - 1) * SELU_LIMIT, x * SELU_SCALE)
    return b.Selu(x)


@from_tf("BiasAdd", "BiasAddV1")
def bias_add(b: Builder, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    if data_format == "NCHW" and x.rank > 2:
        bias = b.Unsqueeze(bias, list(range(1, x.rank - 1)))
    return x + bias


@from_tf(*GRADIENTS)
def activation_gradient(b: Builder, gradient: Value, x: Value, *, op: str) -> Value:
    return GRADIENTS[op](b, gradient, x)


@from_tf("LeakyReluGrad")
def leaky_relu_gradient(b: Builder, gradient: Value, x: Value, *, alpha: float) -> Value:
    return b.Where(x > 0, gradient, gradient * alpha)


@from_tf("BiasAddGrad")
def bias_gradient(b: Builder, gradient: Value, *, data_format: str) -> Value:
    channel_axis = 1 if data_format == "NCHW" else gradient.rank - 1
    return b.ReduceSum(gradient, [axis for axis in range(gradient.rank) if axis != channel_axis], keepdims=0)
