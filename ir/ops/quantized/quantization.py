"""Quantised ops. None has a kernel, so none is folded: quantised weights stay small."""

from typing import Any

from graphferry.ir import dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8, DType
from graphferry.ir.errors import InvalidModel
from graphferry.ir.registry import declare, decomposition, infer
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType, axis_in
from graphferry.ir.value import Value

declare(Trait.BOUND_TO_DTYPE, "ConvInteger", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger")
declare(Trait.BOUND_TO_DTYPE, "QLinearConv", "QLinearMatMul", "QuantizeLinear")
declare(Trait.NO_GRADIENT, "DynamicQuantizeLinear", "QuantizeLinear")


def _is_single(parameter: Value) -> bool:
    return parameter.maybe_shape in ((), (1,))


def _spread(b: Builder, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or zero point, shaped to broadcast against `x`."""
    if _is_single(parameter):
        return b.reshape(parameter, []) if parameter.rank else parameter
    if block_size:
        return b.Gather(parameter, b.arange(b.dim(x, axis)) / block_size, axis=axis)
    if x.rank < 2:
        return parameter
    return b.Reshape(parameter, [-1] + [1] * (x.rank - 1 - axis_in(axis, x.rank)))


def _rounded(b: Builder, x: Value, zero: Value | None, dtype: DType, saturate: int = 1) -> Value:
    """`x + zero` as the nearest number of a quantised type."""
    x = b.Round(x) if dtypes.is_integer(dtype) else x
    if zero is not None:
        x = x + b.cast(zero, x.dtype)
    if dtypes.is_integer(dtype):
        x = b.Clip(x, dtypes.lowest(dtype), dtypes.highest(dtype))
    return b.Cast(x, to=dtype, saturate=saturate)


@infer("QuantizeLinear")
def quantized_type(x: Value, scale: Value, zero: Value | None = None, *, output_dtype: int) -> TensorType:
    dtype = dtypes.from_onnx(output_dtype) if output_dtype else UINT8 if zero is None else zero.dtype
    if zero is not None and zero.dtype != dtype:
        raise InvalidModel(f"QuantizeLinear gives {dtype}, but its zero point is {zero.dtype}")
    return TensorType(dtype, x.maybe_shape)


@decomposition("QuantizeLinear")
def quantize(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: int,
    precision: int,
    saturate: int,
) -> Value:
    working = dtypes.from_onnx(precision) if precision else scale.dtype
    if working.itemsize == 1 or not dtypes.is_float(working):  # a type that cannot hold a quotient
        working = FLOAT64 if x.dtype == INT32 else FLOAT32
    quotient = b.cast(x, working) / _spread(b, b.cast(scale, working), x, axis, block_size)
    wide = b.cast(quotient, FLOAT64 if working == FLOAT64 else FLOAT32)
    offset = zero and _spread(b, b.cast(zero, wide.dtype), x, axis, block_size)
    return _rounded(b, wide, offset, quantized_type(x, scale, zero, output_dtype=output_dtype).dtype, saturate)


@infer("DequantizeLinear")
def dequantized_type(x: Value, scale: Value, zero: Value | None = None, *, output_dtype: int) -> TensorType:
    default = scale.dtype if scale.dtype.itemsize > 1 else FLOAT32
    return TensorType(dtypes.from_onnx(output_dtype) if output_dtype else default, x.maybe_shape)


@decomposition("DequantizeLinear")
def dequantize(
    b: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int, block_size: int, output_dtype: int
) -> Value:
    steps = b.cast(x, FLOAT32)
    if zero is not None:
        steps = steps - _spread(b, b.cast(zero, FLOAT32), x, axis, block_size)
    result = steps * _spread(b, b.cast(scale, FLOAT32), x, axis, block_size)
    return b.cast(result, dequantized_type(x, scale, output_dtype=output_dtype).dtype)


@decomposition("DynamicQuantizeLinear")
def quantize_dynamically(b: Builder, x: Value) -> list[Value]:
    low, high = b.Min(b.ReduceMin(x, keepdims=0), 0), b.Max(b.ReduceMax(x, keepdims=0), 0)
    scale = b.Where(b.Equal(low, high), 1, (high - low) / 255)
    zero = _rounded(b, -low / scale, None, UINT8)
    return [b.QuantizeLinear(x, scale, zero), scale, zero]


def _centred(b: Builder, x: Value, zero: Value | None) -> Value:
    """In float64, which sums products of bytes exactly and, unlike integers, fast."""
    return b.cast(x, FLOAT64) if zero is None else b.cast(x, FLOAT64) - b.cast(zero, FLOAT64)


def _wrapped(b: Builder, sums: Value) -> Value:
    return b.cast(b.cast(sums, INT64), INT32)


def _by_row(b: Builder, parameter: Value) -> Value:
    if _is_single(parameter):
        return b.reshape(parameter, [])
    return b.Unsqueeze(parameter, [1]) if parameter.rank == 1 else parameter


def _by_column(b: Builder, parameter: Value) -> Value:
    return b.reshape(parameter, []) if _is_single(parameter) else parameter


def _product(b: Builder, x: Value, w: Value, x_zero: Value | None, w_zero: Value | None) -> Value:
    return _centred(b, x, x_zero and _by_row(b, x_zero)) @ _centred(b, w, w_zero and _by_column(b, w_zero))


@decomposition("MatMulInteger")
def matmul_integer(b: Builder, x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None) -> Value:
    return _wrapped(b, _product(b, x, w, x_zero, w_zero))


@decomposition("QLinearMatMul")
def quantized_matmul(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    factor = _by_row(b, b.cast(x_scale, FLOAT32)) * _by_column(b, b.cast(w_scale, FLOAT32))
    sums = b.cast(_product(b, x, w, x_zero, w_zero), FLOAT32)
    return _rounded(b, sums * (factor / _by_row(b, b.cast(scale, FLOAT32))), _by_row(b, zero), zero.dtype)


@decomposition("ConvInteger")
def conv_integer(
    b: Builder,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    outputs: int,
    **attrs: Any,
) -> Value:
    filters = _centred(b, w, w_zero and _spread(b, w_zero, w, 0))
    return _wrapped(b, b.Conv(_centred(b, x, x_zero), filters, **attrs))


@decomposition("QLinearConv")
def quantized_conv(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    *,
    outputs: int,
    **attrs: Any,
) -> Value:
    sums = b.ConvInteger(x, w, x_zero, w_zero, **attrs)
    if bias is not None:
        sums = sums + _spread(b, bias, w, 1)
    factor = _spread(b, x_scale * w_scale / scale, w, 1)
    return _rounded(b, b.cast(sums, FLOAT32) * factor, zero, zero.dtype)
