"""Ops on quantised tensors, as ONNX Runtime's quantiser writes them."""

from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, DType
from graphferry.ir.value import Value
from graphferry.mappings.onnx_runtime.fusions import mask_lengths, plus
from graphferry.mappings.onnx_runtime.registry import runtime_op
from graphferry.mappings.onnx_versions.upgrades import softmax


def _quantized(b: Builder, x: Value, scale: Value, zero: Value | None, dtype: DType) -> Value:
    return b.QuantizeLinear(x, scale, zero or b.constant(0, dtype))


@runtime_op("QLinearAdd", "QLinearMul")
def binary(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y: Value,
    y_scale: Value,
    y_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    op: str,
) -> Value:
    operands = b.DequantizeLinear(x, x_scale, x_zero), b.DequantizeLinear(y, y_scale, y_zero)
    return _quantized(b, b.many(op.removeprefix("QLinear"), *operands)[0], scale, zero, x.dtype)


@runtime_op("QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool", "QLinearGlobalAveragePool")
def unary(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    op: str,
    channels_last: int = 0,
    **attrs: Any,
) -> Value:
    real = b.DequantizeLinear(b.move_axis(x, -1, 1) if channels_last else x, x_scale, x_zero)
    y = _quantized(b, b.many(op.removeprefix("QLinear"), real, **attrs)[0], scale, zero, x.dtype)
    return b.move_axis(y, 1, -1) if channels_last else y


@runtime_op("QLinearConv")
def conv(b: Builder, x: Value, *operands: Value | None, channels_last: int = 0, **attrs: Any) -> Value:
    y = b.many("QLinearConv", b.move_axis(x, -1, 1) if channels_last else x, *operands, **attrs)[0]
    return b.move_axis(y, 1, -1) if channels_last else y


@runtime_op("NhwcMaxPool")
def max_pool(b: Builder, x: Value, **attrs: Any) -> Value:
    return b.move_axis(b.MaxPool(b.move_axis(x, -1, 1), **attrs), 1, -1)


@runtime_op("QLinearSoftmax")
def quantized_softmax(
    b: Builder, x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value, *, opset: int, axis: int = -1
) -> Value:
    real = b.DequantizeLinear(x, x_scale, x_zero)
    y = b.Softmax(real, axis=axis) if opset >= 13 else softmax(b, real, op="Softmax", axis=axis)
    return b.QuantizeLinear(y, scale, zero)


def _each_dequantized(b: Builder, triples: tuple[Value, ...]) -> list[Value]:
    return [b.DequantizeLinear(*triples[at : at + 3]) for at in range(0, len(triples), 3)]


@runtime_op("QLinearConcat")
def concat(b: Builder, scale: Value, zero: Value, *triples: Value, axis: int) -> Value:
    return b.QuantizeLinear(b.Concat(*_each_dequantized(b, triples), axis=axis), scale, zero)


@runtime_op("QLinearWhere")
def where(b: Builder, condition: Value, *operands: Value) -> Value:
    return b.QuantizeLinear(b.Where(condition, *_each_dequantized(b, operands[:6])), *operands[6:])


@runtime_op("QGemm")
def gemm(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    sums = b.MatMulInteger(b.Transpose(x) if transA else x, b.Transpose(w) if transB else w, x_zero, w_zero)
    y = b.cast(plus(sums, bias), FLOAT32) * (x_scale * w_scale * alpha)
    return y if scale is None else _quantized(b, y, scale, zero, x.dtype)


@runtime_op("MatMulIntegerToFloat")
def matmul_to_float(
    b: Builder,
    x: Value,
    w: Value,
    x_scale: Value,
    w_scale: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = b.cast(b.MatMulInteger(x, w, x_zero, w_zero), FLOAT32)  # too large for float16
    return plus(b.cast(sums * (b.cast(x_scale, FLOAT32) * b.cast(w_scale, FLOAT32)), x_scale.dtype), bias)


@runtime_op("DynamicQuantizeMatMul")
def dynamic_matmul(
    b: Builder, x: Value, w: Value, w_scale: Value, w_zero: Value | None = None, bias: Value | None = None
) -> Value:
    quantized, x_scale, x_zero = b.many("DynamicQuantizeLinear", x)
    return matmul_to_float(b, quantized, w, x_scale, w_scale, x_zero, w_zero, bias)


@runtime_op("QEmbedLayerNormalization", mask_index_type=...)
def embed_layer_norm(
    b: Builder,
    ids: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    *parameters: Value | None,
    epsilon: float = 1e-12,
) -> list[Value]:
    """`parameters` are the scales of the five weights, then their zero points."""
    positions = b.arange(b.dim(ids, 1))
    rows = (
        b.Gather(word_table, ids),
        b.Gather(position_table, positions),
        segments and segment_table and b.Gather(segment_table, segments),
    )
    triples = zip((*rows, gamma, beta), parameters[:5], parameters[5:], strict=True)
    *embeddings, scale, bias = (b.many("DequantizeLinear", *triple)[0] for triple in triples if triple[0] is not None)
    return [b.LayerNormalization(b.Sum(*embeddings), scale, bias, epsilon=epsilon), mask_lengths(b, ids, mask)]
