"""Recovers Attention from softmax(scale * Q K^T, masked) V."""

import math
from typing import NamedTuple

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.graph import Node
from graphferry.ir.ops.linalg.einsum import parse_equation
from graphferry.ir.passes.matching import either_order, scalar_of, sole_producer
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.value import Value

ATTENTION_FUSION = Rules("recover attention")
_LOWEST = np.finfo(FLOAT32).min
_ABSORBING = -1e30  # adding this to a score gives just what putting it in the score's place does


class _Product(NamedTuple):
    """A product of matrices over two batch axes, with a label for each axis."""

    left: Value
    right: Value
    labels: tuple[list[str], list[str], list[str]]  # of `left`, of `right` and of the result


def _product(node: Node | None) -> _Product | None:
    if node is None or len(node.inputs) != 2 or {node.input(0).rank, node.input(1).rank, node.output.rank} != {4}:
        return None
    equation = node.attrs.get("equation", "abik,abkj->abij")
    (left, right), result = parse_equation(equation, [4, 4])
    is_plain = {len(set(each)) for each in (left, right, result)} == {4} and len({*left, *right}) == 5
    return _Product(node.input(0), node.input(1), (list(left), list(right), list(result))) if is_plain else None


def _arranged(b: Builder, x: Value, labels: list[str], order: list[str]) -> Value | None:
    return b.Transpose(x, perm=[labels.index(label) for label in order]) if set(order) == set(labels) else None


def _unscaled(x: Value) -> tuple[Value, float]:
    node = sole_producer(x, "Mul", "Div")
    if node is not None:
        for value, other in either_order(node) if node.op == "Mul" else [(node.input(0), node.input(1))]:
            if (factor := scalar_of(other)) is not None and 0 < factor < math.inf and value.shape == x.shape:
                return value, factor if node.op == "Mul" else 1 / factor
    return x, 1.0


def _readings(b: Builder, logits: Value) -> list[tuple[Value, Value | None]]:
    """The ways to read `logits` as scores plus a bias."""
    if node := sole_producer(logits, "Add"):
        return [*either_order(node)]
    if node := sole_producer(logits, "Where"):
        condition, then, otherwise = map(node.input, range(3))
        zero = b.constant(0, FLOAT32)
        if -math.inf < (scalar_of(otherwise) or 0) <= _ABSORBING:
            return [(then, b.Where(condition, zero, otherwise))]
        if -math.inf < (scalar_of(then) or 0) <= _ABSORBING:
            return [(otherwise, b.Where(condition, then, zero))]
    return [(logits, None)]


@ATTENTION_FUSION.rule("Einsum", "MatMul")
def recover_attention(b: Builder, node: Node) -> Replacement:
    softmax = sole_producer(node.input(0), "Softmax")
    mixing = softmax and _product(node)
    if softmax is None or mixing is None or softmax.attrs["axis"] % 4 != 3 or node.output.dtype != FLOAT32:
        return None
    for scaled, bias in _readings(b, softmax.input(0)):
        scores, scale = _unscaled(scaled)
        scoring = _product(sole_producer(scores, "Einsum", "MatMul"))
        if scoring is not None and scores.shape == softmax.output.shape:
            return _attention(b, scoring, mixing, bias, scale)
    return None


def _attention(b: Builder, scoring: _Product, mixing: _Product, bias: Value | None, scale: float) -> Value | None:
    left, right, (batch, head, query, key) = scoring.labels
    sides = [(scoring.left, left), (scoring.right, right)][:: 1 if query in left else -1]
    (width,) = {*left, *right} - {batch, head, query, key}
    (queries, query_scale), (keys, key_scale) = (_unscaled(x) for x, _ in sides)
    q = _arranged(b, queries, sides[0][1], [batch, head, query, width])
    k = _arranged(b, keys, sides[1][1], [batch, head, key, width])
    (batch, head, query, key), of_values, of_result = mixing.labels
    (width,) = set(of_values) - {batch, head, query, key}
    v = _arranged(b, mixing.right, of_values, [batch, head, key, width])
    if q is None or k is None or v is None or set(of_result) != {batch, head, query, width}:
        return None
    if not q.shape[:2] == k.shape[:2] == v.shape[:2] or k.shape[2] != v.shape[2] or q.shape[3] != k.shape[3]:
        return None  # a product would broadcast there, and Attention would not
    if bias is not None:  # runtimes give zeros for a row that is all the lowest float, where Softmax gives the mean
        bias = b.Where(b.Equal(bias, _LOWEST), np.nextafter(_LOWEST, np.float32(0)), bias)
    if bias is not None and (bias.rank < 2 or bias.shape[-2:] != (q.shape[2], k.shape[2])):
        bias = b.Expand(bias, [b.dim(q, 2), b.dim(k, 2)])  # Attention pads a short mask rather than repeat it
    y = b.Attention(q, k, v, bias, scale=scale * query_scale * key_scale)
    return _arranged(b, y, [batch, head, query, width], of_result)
