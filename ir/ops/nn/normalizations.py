"""Normalisations. Statistics are computed in at least float32."""

from collections.abc import Sequence

from graphferry.ir import dims, dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT64, DType
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.ops.math.widening import widened
from graphferry.ir.ops.nn.activations import like_input
from graphferry.ir.ops.nn.windows import quotient, size_of
from graphferry.ir.registry import decomposition, infer
from graphferry.ir.types import Type, axis_in, tensor_type
from graphferry.ir.value import Value

infer("InstanceNormalization", "GroupNormalization", "LpNormalization", "MeanVarianceNormalization", "LRN")(like_input)


def _per_channel(b: Builder, vector: Value, x: Value) -> Value:
    """`vector` in the dtype of a channels-first `x`, shaped to broadcast against it."""
    ones = [1] * (x.rank - 2) if x.maybe_shape is not None else [b.full([b.rank(x) - 2], 1, dtypes.INT64)]
    vector = b.cast(vector, x.dtype)
    return b.reshape(vector, [-1, *ones]) if ones else vector


def _standardize(b: Builder, x: Value, axes: Value | Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """`x` with mean 0 and variance 1 over `axes`; the mean; and the reciprocal of the standard deviation."""
    mean = b.ReduceMean(x, axes)
    centered = x - mean
    inverse = b.Reciprocal(b.Sqrt(b.ReduceMean(centered * centered, axes) + epsilon))
    return centered * inverse, mean, inverse


@infer("BatchNormalization")
def batch_norm_types(x: Value, scale: Value, bias: Value, mean: Value, variance: Value) -> list[Type]:
    for vector in (scale, bias, mean, variance):
        if x.maybe_shape is not None and x.rank > 1 and vector.maybe_shape is not None:
            dims.agree(x.shape[1], dims.product(vector.shape), "the numbers of channels and of statistics")
    return [x.type, mean.type, variance.type]


@decomposition("BatchNormalization")
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> list[Value]:
    wide = widened(b, x)
    running = [mean, variance]
    scale, bias, mean, variance = (b.cast(vector, wide.dtype) for vector in (scale, bias, mean, variance))
    if training_mode:
        axes = [0, *range(2, x.rank)]
        batch_mean = b.ReduceMean(wide, axes)
        wide = wide - batch_mean
        current = [b.reshape(statistic, [-1]) for statistic in (batch_mean, b.ReduceMean(wide * wide, axes))]
        blended = [old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), current, strict=True)]
        running = [b.cast(statistic, running[0].dtype) for statistic in blended]
        variance = current[1]
    factor = scale / b.Sqrt(variance + epsilon)
    shift = bias if training_mode else bias - mean * factor
    return [b.cast(wide * _per_channel(b, factor, wide) + _per_channel(b, shift, wide), x.dtype), *running]


@decomposition("InstanceNormalization")
def instance_norm(b: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float) -> Value:
    y, _, _ = _standardize(b, widened(b, x), b.Range(2, b.rank(x), 1), epsilon)
    return b.cast(y * _per_channel(b, scale, y) + _per_channel(b, bias, y), x.dtype)


def _stashed(b: Builder, x: Value, stash_type: int) -> Value:
    """`stash_type` is a floor: like runtimes, we do not narrow float64."""
    return b.cast(x, FLOAT64) if dtypes.from_onnx(stash_type) == FLOAT64 else widened(b, x)


@decomposition("GroupNormalization")
def group_norm(
    b: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int, stash_type: int
) -> Value:
    channels = size_of(b, x, 1)
    if num_groups < 1 or (isinstance(channels, int) and channels % num_groups):
        raise ShapeMismatch(f"the channels cannot form {num_groups} groups")
    group_size = quotient(channels, num_groups) * b.ReduceProd(b.Shape(x, start=2))
    groups = b.reshape(_stashed(b, x, stash_type), [size_of(b, x, 0), num_groups, group_size])
    y = b.reshape(_standardize(b, groups, [2], epsilon)[0], b.Shape(x))
    return b.cast(y * _per_channel(b, scale, y) + _per_channel(b, bias, y), x.dtype)


def _trailing_axes(x: Value, axis: int) -> list[int]:
    return list(range(axis, 0) if axis < 0 else range(axis_in(axis, x.rank), x.rank))


@infer("LayerNormalization")
def layer_norm_types(x: Value, *_: Value | None, axis: int, stash_type: int) -> list[Type]:
    shape = None
    if x.maybe_shape is not None:
        first = axis_in(axis, x.rank)
        shape = [*x.shape[:first], *[1] * (x.rank - first)]
    return [x.type, *[tensor_type(dtypes.from_onnx(stash_type), shape)] * 2]


@decomposition("LayerNormalization")
def layer_norm(
    b: Builder, x: Value, scale: Value, bias: Value | None = None, *, axis: int, epsilon: float, stash_type: int
) -> list[Value]:
    y, *statistics = _standardize(b, _stashed(b, x, stash_type), _trailing_axes(x, axis), epsilon)
    y = y * b.cast(scale, y.dtype)
    y = y if bias is None else y + b.cast(bias, y.dtype)
    stash: DType = dtypes.from_onnx(stash_type)
    return [b.cast(y, x.dtype), *(b.cast(statistic, stash) for statistic in statistics)]


@infer("RMSNormalization")
def rms_norm_type(x: Value, scale: Value) -> Type:
    return scale.typed(x.maybe_shape)


@decomposition("RMSNormalization")
def rms_norm(b: Builder, x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: int) -> Value:
    wide = _stashed(b, x, stash_type)
    y = wide / b.Sqrt(b.ReduceMean(wide * wide, _trailing_axes(x, axis)) + epsilon)
    return b.cast(y * b.cast(scale, y.dtype), scale.dtype)


@decomposition("LpNormalization")
def lp_norm(b: Builder, x: Value, *, axis: int, p: int) -> Value:
    if p not in (1, 2):
        raise InvalidModel(f"LpNormalization takes a p of 1 or 2, but gets {p}")
    wide = widened(b, x)
    norm = (b.ReduceL1 if p == 1 else b.ReduceL2)(wide, [axis])
    return b.cast(wide / b.Where(b.Equal(norm, 0), 1, norm), x.dtype)


@decomposition("MeanVarianceNormalization")
def mean_variance_norm(b: Builder, x: Value, *, axes: Sequence[int], epsilon: float) -> Value:
    wide = widened(b, x)
    centered = wide - b.ReduceMean(wide, axes)
    return b.cast(centered / (b.Sqrt(b.ReduceMean(centered * centered, axes)) + epsilon), x.dtype)


@decomposition("LRN")
def local_response_norm(b: Builder, x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    wide = widened(b, x)
    planes = b.reshape(wide * wide, [b.dim(x, 0), 1, b.dim(x, 1), b.ReduceProd(b.Shape(x, start=2))])
    means = b.AveragePool(planes, kernel_shape=[size, 1], pads=[(size - 1) // 2, 0, size // 2, 0], count_include_pad=1)
    return b.cast(wide * b.Pow(b.reshape(means, b.Shape(x)) * alpha + bias, b.constant(-beta, wide.dtype)), x.dtype)
