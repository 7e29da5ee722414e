"""What the predictors share: rows of features in, transformed scores and labels out."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT64, STRING, Array, DType
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.value import Value

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")  # in the order of TreeEnsemble's codes
_ERF_SHAPE = 0.147  # of Winitzki's approximation to the inverse of erf, which is what runtimes mean by PROBIT


def feature_rows(b: Builder, x: Value, dtype: DType = FLOAT32) -> Value:
    """`x` as a matrix. A vector is one row."""
    if x.maybe_shape is None or x.rank == 1:
        x = b.Flatten(x, axis=-1)
    if x.rank != 2:
        raise ShapeMismatch(f"features must be a vector or a matrix, but are {x.type}")
    return b.cast(x, dtype)


def matrix(numbers: Sequence[float], rows: int, name: str) -> Array:
    if rows < 1 or not numbers or len(numbers) % rows:
        raise InvalidModel(f"the {len(numbers)} {name} cannot form {rows} rows")
    return np.array(numbers, FLOAT32).reshape(rows, -1)


def words_or_ints(words: Sequence[str] | None, ints: Sequence[int] | None, name: str) -> Array:
    if bool(words) == bool(ints):
        raise InvalidModel(f"the {name} must be given once, as strings or as integers")
    return np.array(words, STRING) if words else np.array(ints, INT64)


def chosen(code: Any, options: Sequence[str], name: str) -> str:
    """An attribute that gives one of `options`, by its name or by its position."""
    if code not in options and code not in range(len(options)):
        raise InvalidModel(f"{name} must be one of {', '.join(options)}, but is {code!r}")
    return code if isinstance(code, str) else str(options[code])


def transformed(b: Builder, scores: Value, post_transform: str | int) -> Value:
    match chosen(post_transform, TRANSFORMS, "post_transform"):
        case "SOFTMAX":
            return b.Softmax(scores, axis=1)
        case "SOFTMAX_ZERO":
            powers = b.Where(b.Abs(scores) > 1e-7, b.Exp(scores - b.ReduceMax(scores, [1])), 0)
            return powers / b.ReduceSum(powers, [1])
        case "LOGISTIC":
            return b.Sigmoid(scores)
        case "PROBIT":
            return _probit(b, scores)
    return scores


def regressed(b: Builder, scores: Value, post_transform: str) -> Value:
    """The regressors that predate TreeEnsemble apply only PROBIT to a single target."""
    is_ignored = scores.shape[1] == 1 and chosen(post_transform, TRANSFORMS, "post_transform") != "PROBIT"
    return scores if is_ignored else transformed(b, scores, post_transform)


def _probit(b: Builder, chance: Value) -> Value:
    centred = chance * 2 - 1
    log = b.Log((1 - centred) * (1 + centred))
    middle = log * 0.5 + 2 / (math.pi * _ERF_SHAPE)
    return b.Sign(centred) * b.Sqrt((b.Sqrt(middle * middle - log / _ERF_SHAPE) - middle) * 2)


def with_other_class(b: Builder, score: Value, post_transform: str, *, is_chance: bool) -> Value:
    """The two columns of a binary classifier that computes only the second."""
    if chosen(post_transform, TRANSFORMS, "post_transform") == "PROBIT":
        return _probit(b, b.Concat(1 - score, score, axis=1))
    if post_transform == "LOGISTIC":
        return b.Sigmoid(b.Concat(-score, score, axis=1))
    return b.Concat(1 - score if is_chance else -score, score, axis=1)


def best_label(b: Builder, labels: Array, scores: Value) -> Value:
    return b.Gather(labels, b.ArgMax(scores, axis=1, keepdims=0))


def binary_label(b: Builder, labels: Array, is_second: Value) -> Value:
    """`is_second` is a column."""
    return b.Gather(labels, b.cast(b.Squeeze(is_second, [1]), INT64))


def zero_and_one(dtype: DType) -> Array:
    """The labels of a binary classifier that does not use its own."""
    return np.array(["0", "1"] if dtype == STRING else [0, 1], dtype)
