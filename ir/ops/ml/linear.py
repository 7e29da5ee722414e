"""Linear models and support vector machines."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT32, Array
from graphferry.ir.errors import InvalidModel
from graphferry.ir.graph import Attributes
from graphferry.ir.ops.ml.scores import (
    best_label,
    binary_label,
    chosen,
    feature_rows,
    matrix,
    regressed,
    transformed,
    with_other_class,
    words_or_ints,
    zero_and_one,
)
from graphferry.ir.registry import decomposition
from graphferry.ir.types import Ints
from graphferry.ir.value import Value

Floats = Sequence[float]
_MOST_COUPLING_ROUNDS = 100


def _affine(b: Builder, x: Value, coefficients: Floats, count: int, offsets: Floats) -> Value:
    products = feature_rows(b, x) @ matrix(coefficients, count, "coefficients").T
    return products + offsets if offsets else products


def _labels(attrs: Attributes) -> Array:
    return words_or_ints(attrs.get("classlabels_strings"), attrs.get("classlabels_ints"), "class labels")


@decomposition("LinearRegressor")
def linear_regressor(
    b: Builder, x: Value, *, targets: int, post_transform: str, coefficients: Floats = (), intercepts: Floats = ()
) -> Value:
    offsets = intercepts if len(intercepts) == targets else ()
    return regressed(b, _affine(b, x, coefficients, targets, offsets), post_transform)


@decomposition("LinearClassifier")
def linear_classifier(
    b: Builder, x: Value, *, coefficients: Floats, post_transform: str, intercepts: Floats = (), **attrs: Any
) -> list[Value]:
    labels = _labels(attrs)
    count = len(intercepts) or len(labels)
    scores = _affine(b, x, coefficients, count, intercepts)
    if count == 1 and len(labels) == 2:
        return [binary_label(b, labels, scores > 0), with_other_class(b, scores, post_transform, is_chance=True)]
    if count > len(labels):
        raise InvalidModel(f"LinearClassifier has {count} intercepts, but {len(labels)} labels")
    label = binary_label(b, zero_and_one(labels.dtype), scores > 0) if count == 1 else best_label(b, labels, scores)
    return [label, transformed(b, scores, post_transform)]


def _similarities(b: Builder, x: Value, count: int, attrs: Attributes) -> Value:
    """The kernel function of each row with each support vector."""
    rows, vectors = feature_rows(b, x), matrix(attrs.get("support_vectors", ()), count, "support_vectors")
    gamma, offset, degree = attrs.get("kernel_params") or (0.0, 0.0, 0.0)
    match chosen(attrs["kernel_type"], ("LINEAR", "POLY", "RBF", "SIGMOID"), "kernel_type"):
        case "POLY":
            return b.Pow(rows @ vectors.T * gamma + offset, degree)
        case "SIGMOID":
            return b.Tanh(rows @ vectors.T * gamma + offset)
        case "RBF":  # expanding the square would cancel digits
            return b.Exp(b.ReduceSumSquare(b.Unsqueeze(rows, [1]) - vectors, [2], keepdims=0) * -gamma)
    return rows @ vectors.T


@decomposition("SVMRegressor")
def svm_regressor(
    b: Builder, x: Value, *, n_supports: int, one_class: int, coefficients: Floats = (), rho: Floats = (), **attrs: Any
) -> Value:
    y = _affine(b, _similarities(b, x, n_supports, attrs) if n_supports else x, coefficients, 1, rho[:1])
    return b.Where(y > 0, np.float32(1), np.float32(-1)) if one_class else y


@decomposition("SVMClassifier")
def svm_classifier(
    b: Builder,
    x: Value,
    *,
    post_transform: str,
    coefficients: Floats = (),
    rho: Floats = (),
    vectors_per_class: Ints = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    **attrs: Any,
) -> list[Value]:
    labels = _labels(attrs)
    if not sum(vectors_per_class):
        scores = _affine(b, x, coefficients, len(labels), rho[:1])
        label = best_label(b, labels, scores)
        if len(labels) == 2 and not prob_a:
            best = b.ReduceMax(scores, [1], keepdims=0)
            label = b.Where(best >= 0.5 if min(coefficients) >= 0 else best > 0, labels[1:], label)
        return [label, transformed(b, scores, post_transform)]

    pairs = np.array(list(itertools.combinations(range(len(labels)), 2)))
    if len(vectors_per_class) != len(labels) or len(rho) < len(pairs) or len(prob_a) != len(prob_b):
        raise InvalidModel(f"SVMClassifier's vectors_per_class, rho or prob_b do not fit its {len(labels)} classes")
    weights = _pair_weights(matrix(coefficients, len(labels) - 1, "coefficients"), vectors_per_class, pairs)
    margins = _similarities(b, x, sum(vectors_per_class), attrs) @ weights + rho[: len(pairs)]
    firsts, seconds = np.eye(len(labels), dtype=FLOAT32)[pairs.T]
    votes = b.cast(margins > 0, FLOAT32) @ (firsts - seconds) + seconds.sum(0)
    if prob_a:
        chances = b.Clip(b.Sigmoid(-(margins * prob_a[: len(pairs)] + prob_b[: len(pairs)])), 1e-7, 1 - 1e-7)
        scores = transformed(b, _coupled(b, chances, pairs, len(labels)), post_transform)
    elif len(labels) == 2:
        scores = with_other_class(b, margins, post_transform, is_chance=post_transform != "NONE")
    else:
        scores = transformed(b, margins, post_transform)
    return [best_label(b, labels, votes), scores]


def _pair_weights(coefficients: Array, vectors_per_class: Ints, pairs: Array) -> Array:
    """`[vectors, pairs]`. A vector has a coefficient for each class but its own."""
    owners = np.repeat(np.arange(len(vectors_per_class)), vectors_per_class)[:, None]
    first, second = pairs.T
    return np.where(owners == first, coefficients[second - 1].T, np.where(owners == second, coefficients[first].T, 0))


def _coupled(b: Builder, chances: Value, pairs: Array, count: int) -> Value:
    """Each class's probability, from the chance that it beats each other class.

    This is the second method of Wu, Lin and Weng: minimise p'Qp, one coordinate at a time. It stops as early as
    LIBSVM does, since the exact minimum differs from what runtimes give in the third digit.
    """
    columns = np.full((count, count), 2 * len(pairs))
    columns[tuple(pairs.T)], columns[tuple(pairs.T[::-1])] = np.arange(2 * len(pairs)).reshape(2, -1)
    beats = b.Gather(b.Pad(b.Concat(chances, 1 - chances, axis=1), [0, 0, 0, 1]), columns, axis=1)
    identity = np.eye(count, dtype=FLOAT32)
    diagonal = b.ReduceSumSquare(beats, [1], keepdims=0)
    q = b.Unsqueeze(diagonal, [1]) * identity - beats * b.Transpose(beats, perm=[0, 2, 1])

    def residuals(p: Value) -> Value:
        slopes = b.Squeeze(q @ b.Unsqueeze(p, [2]), [2])
        return b.ReduceSum(p * slopes, [1]) - slopes

    def improve(index: Value, again: Value, p: Value) -> list[Value]:
        p = p + b.Gather(identity, index) * residuals(p) / diagonal
        return [again, p / b.ReduceSum(p, [1])]

    def sweep(_turn: Value, _again: Value, p: Value) -> list[Value]:
        is_open = b.ReduceMax(b.Abs(residuals(p)), [1]) >= 0.005 / count
        (better,) = b.loop(count, None, [p], improve)
        return [b.ReduceSum(b.cast(is_open, INT32), keepdims=0) > 0, b.Where(is_open, better, p)]

    return b.loop(_MOST_COUPLING_ROUNDS, b.constant(True), [b.full_like(diagonal, 1 / count)], sweep)[0]
