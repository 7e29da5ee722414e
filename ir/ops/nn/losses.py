"""Losses and Dropout: the ops that training leaves in a model."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32, INT64
from graphferry.ir.errors import InvalidModel
from graphferry.ir.ops.math.widening import widened
from graphferry.ir.registry import decomposition, infer
from graphferry.ir.types import TensorType, Type
from graphferry.ir.value import Value


@decomposition("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    b: Builder,
    x: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> Value:
    if reduction not in ("none", "sum", "mean"):
        raise InvalidModel(f"reduction must be none, sum or mean, but is {reduction!r}")
    labels = b.cast(labels, INT64)
    is_ignored = None if ignore_index is None else b.Equal(labels, ignore_index)

    def masked(values: Value) -> Value:
        return values if is_ignored is None else b.Where(is_ignored, 0, values)

    classes = masked(labels)
    losses = -widened(b, b.Squeeze(b.GatherElements(x, b.Unsqueeze(classes, [1]), axis=1), [1]))
    shares = b.full_like(losses, 1) if weights is None else b.Gather(widened(b, weights), classes)
    losses = masked(losses if weights is None else losses * shares)
    if reduction != "none":
        losses = b.ReduceSum(losses, keepdims=0)
    return b.cast(losses / b.ReduceSum(masked(shares), keepdims=0) if reduction == "mean" else losses, x.dtype)


@decomposition("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    b: Builder,
    x: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    reduction: str,
    ignore_index: int | None = None,
) -> list[Value]:
    logs = b.LogSoftmax(x, axis=1)
    return [b.NegativeLogLikelihoodLoss(logs, labels, weights, reduction=reduction, ignore_index=ignore_index), logs]


@infer("Dropout")
def dropout_types(x: Value, *_: Value | None) -> list[Type]:
    return [x.type, TensorType(BOOL, x.maybe_shape)]


@decomposition("Dropout")
def dropout(
    b: Builder, x: Value, ratio: Value | None = None, training_mode: Value | None = None, *, seed: int | None = None
) -> list[Value]:
    def drop() -> list[Value]:
        wide = widened(b, x)
        share = b.constant(0.5) if ratio is None else b.cast(ratio, FLOAT32)
        mask = b.RandomUniformLike(wide, dtype=FLOAT32, seed=None if seed is None else float(seed)) >= share
        return [b.cast(wide * b.cast(mask, wide.dtype) / b.cast(1 - share, wide.dtype), x.dtype), mask]

    def keep() -> list[Value]:
        return [x, b.full(b.Shape(x), True, BOOL)]

    return keep() if training_mode is None else b.if_(training_mode, drop, keep)
