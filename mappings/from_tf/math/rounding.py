"""The roundings of ties that TensorFlow's kernels use and ONNX's Round does not."""

from graphferry.ir.builder import Builder
from graphferry.ir.value import Value


def round_half_up(b: Builder, x: Value) -> Value:
    whole = b.Floor(x)
    return whole + b.cast(x - whole >= 0.5, x.dtype)


def round_half_away(b: Builder, x: Value) -> Value:
    return b.Sign(x) * round_half_up(b, b.Abs(x))
