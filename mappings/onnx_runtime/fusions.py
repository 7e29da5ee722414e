"""Activations, normalisations and products that ONNX Runtime's optimisers fuse."""

from collections.abc import Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT32
from graphferry.ir.errors import Unsupported
from graphferry.ir.types import axis_in
from graphferry.ir.value import Value
from graphferry.mappings.onnx_runtime.registry import runtime_op

_ACTIVATION_PARAMETERS = {
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


def plus(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + bias


@runtime_op("Gelu", "BiasGelu")
def gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    return b.Gelu(plus(x, bias))


@runtime_op("FastGelu")
def fast_gelu(b: Builder, x: Value, bias: Value | None = None) -> Value:
    return b.Gelu(plus(x, bias), approximate="tanh")


@runtime_op("QuickGelu")
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return x * b.Sigmoid(x if alpha == 1 else x * alpha)


def _inverse_root_mean_square(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    wide = b.cast(x, FLOAT32)
    return b.Reciprocal(b.Sqrt(b.ReduceMean(wide * wide, axes) + epsilon))


@runtime_op("SimplifiedLayerNormalization", domain="")
def simplified_layer_norm(
    b: Builder, x: Value, scale: Value, *, outputs: int, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    y = b.RMSNormalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    if outputs < 2:
        return [y]
    return [y, _inverse_root_mean_square(b, x, list(range(axis_in(axis, x.rank), x.rank)), epsilon)]


@runtime_op("SkipLayerNormalization")
def skip_layer_norm(
    b: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = plus(x + skip, bias)
    _, *statistics = b.many("LayerNormalization", total, gamma, epsilon=epsilon, outputs=3)
    return [b.LayerNormalization(total, gamma, beta, epsilon=epsilon), *statistics, total]


@runtime_op("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_norm(
    b: Builder, x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = plus(x + skip, bias)
    inverse = _inverse_root_mean_square(b, total, [-1], epsilon)
    return [b.RMSNormalization(total, gamma, epsilon=epsilon), b.full_like(inverse, 0), inverse, total]


@runtime_op("EmbedLayerNormalization", mask_index_type=...)
def embed_layer_norm(
    b: Builder,
    ids: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = b.Gather(word_table, ids) + b.Gather(position_table, positions or b.arange(b.dim(ids, 1)))
    total = plus(total, segments and segment_table and b.Gather(segment_table, segments))
    return [b.LayerNormalization(total, gamma, beta, epsilon=epsilon), mask_lengths(b, ids, mask), total]


def mask_lengths(b: Builder, ids: Value, mask: Value | None) -> Value:
    if mask is None:
        return b.full([b.dim(ids, 0)], 0, INT32)
    return b.ReduceSum(b.cast(b.Equal(mask, 1), INT32), [1], keepdims=0)


@runtime_op("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    b: Builder,
    x: Value,
    y: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(operand: Value, batch: int, matrix: int) -> Value:
        operand = b.move_axis(operand, 0, -2) if batch else operand
        return b.move_axis(operand, -1, -2) if matrix and operand.rank > 1 else operand

    product = arranged(x, transBatchA, transA) @ arranged(y, transBatchB, transB)
    return product if alpha == 1 else product * alpha


def _parameters_of(activation: str) -> tuple[str, ...]:
    if activation not in _ACTIVATION_PARAMETERS:
        raise Unsupported(f"the fused activation {activation!r} is not supported")
    return _ACTIVATION_PARAMETERS[activation]


@runtime_op("FusedConv")
def fused_conv(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attrs: Any,
) -> Value:
    y = plus(b.Conv(x, w, bias, **attrs), addend)
    if activation == "Clip":
        return b.Clip(y, *activation_params)
    if not activation:
        return y
    return b.emit(activation, [y], dict(zip(_parameters_of(activation), activation_params, strict=False)))[0]


@runtime_op("FusedGemm")
def fused_gemm(b: Builder, x: Value, w: Value, bias: Value | None = None, *, activation: str, **attrs: Any) -> Value:
    given = {name: attrs.pop(f"activation_{name}", None) for name in ("alpha", "beta", "gamma")}
    parameters = {name: given[name] for name in _parameters_of(activation)}
    return b.many(activation, b.Gemm(x, w, bias, **attrs), **parameters)[0]
