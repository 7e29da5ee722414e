"""The ops that TensorFlow's graph optimisers leave in a saved graph."""

from collections.abc import Callable, Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.errors import Unsupported
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.pads import mirror_pad
from graphferry.mappings.from_tf.images.resizing import resize_bilinear
from graphferry.mappings.from_tf.math.products import matmul
from graphferry.mappings.from_tf.nn.activations import bias_add
from graphferry.mappings.from_tf.nn.convolutions import convolution
from graphferry.mappings.from_tf.nn.windows import DataFormat
from graphferry.mappings.from_tf.registry import from_tf

ACTIVATIONS: dict[str, Callable[[Builder, Value], Value]] = {
    "Relu": lambda b, x: b.Relu(x),
    "Relu6": lambda b, x: b.Clip(x, 0, 6),
    "Elu": lambda b, x: b.Elu(x),
    "Tanh": lambda b, x: b.Tanh(x),
    "Sigmoid": lambda b, x: b.Sigmoid(x),
    "GeluExact": lambda b, x: b.Gelu(x),
    "GeluApproximate": lambda b, x: b.Gelu(x, approximate="tanh"),
}


@from_tf("_FusedMatMul", ignores=("num_args", "epsilon"))
def fused_matmul(
    b: Builder,
    x: Value,
    y: Value,
    args: list[Value],
    *,
    transpose_a: bool,
    transpose_b: bool,
    fused_ops: Sequence[str],
    leakyrelu_alpha: float,
) -> Value:
    product = matmul(b, x, y, transpose_a=transpose_a, transpose_b=transpose_b)
    return _apply(b, product, args, DataFormat(2), fused_ops, 0, leakyrelu_alpha)


@from_tf("_FusedConv2D", ignores=("num_args",))
def fused_convolution(
    b: Builder,
    x: Value,
    filter: Value,
    args: list[Value],
    _host_args: list[Value],
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints,
    data_format: str,
    dilations: Ints,
    fused_ops: Sequence[str],
    epsilon: float,
    leakyrelu_alpha: float,
) -> Value:
    window: dict[str, Any] = {"strides": strides, "dilations": dilations, "explicit_paddings": explicit_paddings}
    y = convolution(b, x, filter, op="Conv2D", padding=padding, data_format=data_format, **window)
    return _apply(b, y, args, DataFormat.parse(data_format), fused_ops, epsilon, leakyrelu_alpha)


@from_tf("FusedPadConv2D")
def padded_convolution(
    b: Builder, x: Value, paddings: Value, filter: Value, *, mode: str, strides: Ints, padding: str
) -> Value:
    padded = mirror_pad(b, x, paddings, mode=mode)
    return convolution(b, padded, filter, op="Conv2D", strides=strides, padding=padding, data_format="NHWC")


@from_tf("FusedResizeAndPadConv2D")
def resized_convolution(
    b: Builder,
    x: Value,
    size: Value,
    paddings: Value,
    filter: Value,
    *,
    resize_align_corners: bool,
    mode: str,
    strides: Ints,
    padding: str,
) -> Value:
    resized = b.cast(resize_bilinear(b, x, size, align_corners=resize_align_corners, half_pixel_centers=False), x.dtype)
    return padded_convolution(b, resized, paddings, filter, mode=mode, strides=strides, padding=padding)


def _apply(
    b: Builder, x: Value, args: list[Value], layout: DataFormat, fused_ops: Sequence[str], epsilon: float, alpha: float
) -> Value:
    remaining = iter(args)
    for op in fused_ops:
        if op == "BiasAdd":
            x = bias_add(b, x, next(remaining), data_format="NCHW" if layout.is_channels_first else "NHWC")
        elif op == "FusedBatchNorm":
            x = b.BatchNormalization(layout.to_channels_first(b, x), *remaining, epsilon=epsilon)
            x = layout.from_channels_first(b, x)
        elif op == "LeakyRelu":
            x = b.LeakyRelu(x, alpha=alpha)
        elif op in ACTIVATIONS:
            x = ACTIVATIONS[op](b, x)
        else:
            raise Unsupported(f"a fused {op} is not supported")
    return x
