"""Batch normalisation and local response normalisation."""

from graphferry.ir.builder import Builder
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.nn.windows import DataFormat
from graphferry.mappings.from_tf.registry import from_tf


@from_tf("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    op: str,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> list[Value]:
    layout = DataFormat.parse(data_format)
    data = b.cast(layout.to_channels_first(b, x), scale.dtype)
    used = running = [mean, variance]
    if is_training:
        used, count = _moments(b, data), _count(b, data)
        running = [used[0], used[1] * (count / b.Max(count - 1, 1))]
        if exponential_avg_factor != 1:
            pairs = zip((mean, variance), running, strict=True)
            running = [old * (1 - exponential_avg_factor) + new * exponential_avg_factor for old, new in pairs]
    y = b.BatchNormalization(data, scale, offset, *used, epsilon=epsilon)
    scratch = [b.constant(0, scale.dtype)] if op == "FusedBatchNormV3" else []
    return [layout.from_channels_first(b, b.cast(y, x.dtype)), *running, *used, *scratch]


@from_tf("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm_gradient(
    b: Builder,
    gradient: Value,
    x: Value,
    scale: Value,
    mean: Value,
    variance: Value,
    *_: Value,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> list[Value]:
    layout = DataFormat.parse(data_format)
    data, gradient = (b.cast(layout.to_channels_first(b, value), scale.dtype) for value in (x, gradient))
    deviation = b.Sqrt(_per_channel(b, variance, data) + epsilon)
    normalized = (data - _per_channel(b, mean, data)) / deviation
    for_scale, for_offset = (b.ReduceSum(y, _pooled_axes(data), keepdims=0) for y in (gradient * normalized, gradient))
    if is_training:
        shared = _per_channel(b, for_offset, data) + normalized * _per_channel(b, for_scale, data)
        gradient = gradient - shared / _count(b, data)
    for_x = b.cast(gradient * (_per_channel(b, scale, data) / deviation), x.dtype)
    unused = b.constant([], scale.dtype)
    return [layout.from_channels_first(b, for_x), for_scale, for_offset, unused, unused]


@from_tf("BatchNormWithGlobalNormalization")
def global_batch_norm(
    b: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    layout = DataFormat(4)
    scale = scale if scale_after_normalization else b.full_like(scale, 1)
    y = b.BatchNormalization(layout.to_channels_first(b, x), scale, offset, mean, variance, epsilon=variance_epsilon)
    return layout.from_channels_first(b, y)


@from_tf("LRN")
def local_response_norm(b: Builder, x: Value, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Value:
    size, layout = 2 * depth_radius + 1, DataFormat(4)
    y = b.LRN(layout.to_channels_first(b, x), size=size, bias=bias, alpha=alpha * size, beta=beta)
    return layout.from_channels_first(b, y)


def _pooled_axes(x: Value) -> list[int]:
    return [0, *range(2, x.rank)]


def _count(b: Builder, x: Value) -> Value:
    return b.cast(b.ReduceProd(b.Gather(b.Shape(x), _pooled_axes(x)), keepdims=0), x.dtype)


def _per_channel(b: Builder, vector: Value, x: Value) -> Value:
    return b.Unsqueeze(vector, list(range(1, x.rank - 1)))


def _moments(b: Builder, x: Value) -> list[Value]:
    mean = b.ReduceSum(x, _pooled_axes(x), keepdims=0) / _count(b, x)
    centred = x - _per_channel(b, mean, x)
    return [mean, b.ReduceSum(centred * centred, _pooled_axes(x), keepdims=0) / _count(b, x)]
