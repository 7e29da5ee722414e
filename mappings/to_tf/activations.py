"""Activations that TensorFlow has an op for."""

import math

from graphferry.ir.graph import Node
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.builder import TfBuilder
from graphferry.mappings.to_tf.kernels import WIDE_FLOATS
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import to_tf

_SELU = {"alpha": 1.6732632, "gamma": 1.050701}


@to_tf("LeakyRelu", when=lambda node: 0 < node.attrs["alpha"] <= 1)  # the fused kernels take the larger of two
def leaky_relu(t: TfBuilder, x: Value, *, alpha: float) -> TfTensor:
    return t.LeakyRelu(x, alpha=alpha)


@to_tf("Elu", when=lambda node: node.attrs["alpha"] == 1)
def elu(t: TfBuilder, x: Value) -> TfTensor:
    return t.Elu(x)


@to_tf("Selu", when=lambda node: all(math.isclose(node.attrs[name], x, rel_tol=1e-7) for name, x in _SELU.items()))
def selu(t: TfBuilder, x: Value) -> TfTensor:
    return t.Selu(x)


@to_tf("Gelu", when=lambda node: node.attrs["approximate"] == "none" and node.output.dtype in WIDE_FLOATS)
def gelu(t: TfBuilder, x: Value) -> TfTensor:
    """In the form that TensorFlow fuses."""
    return t.Mul(t.Mul(x, 0.5), t.AddV2(t.Erf(t.Mul(x, math.sqrt(0.5))), 1))


def _is_along_last_axis(node: Node) -> bool:
    shape, axis = node.input(0).maybe_shape, node.attrs["axis"]
    return bool(axis == -1 or (shape is not None and axis == len(shape) - 1))


@to_tf("Softmax", "LogSoftmax", when=_is_along_last_axis)
def softmax(t: TfBuilder, x: Value, *, node: Node) -> TfTensor:
    return t.many(node.op, x)[0]
