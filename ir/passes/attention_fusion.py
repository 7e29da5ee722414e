"""Recovers Attention from softmax(scale * Q K^T, masked) V, in whichever order of axes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, FLOAT32
from graphferry.ir.graph import Node
from graphferry.ir.ops.linalg.einsum import parse_equation
from graphferry.ir.passes.matching import either_order, permutation, scalar_of
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.registry import producer_with
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

ATTENTION_FUSION = Rules("recover attention")
_LOWEST = np.finfo(FLOAT32).min
_HIDING = -1e9  # a key whose score this replaces gets no weight beside any other
_ABSORBING = -1e30  # adding this to a score gives just what putting it in the score's place does
_MOST_STEPS = 12  # between the two products


class _Labelled(NamedTuple):
    """A value with a name for each axis. An axis of size 1 may have the empty name."""

    value: Value
    labels: Sequence[str]

    def size(self, label: str) -> object:
        return self.value.shape[self.labels.index(label)] if label in self.labels else 1

    def beside(self, other: Value) -> "_Labelled":
        """`other`, which broadcasts against this."""
        return _Labelled(other, self.labels[len(self.labels) - other.rank :])

    def arranged(self, b: Builder, order: Sequence[str]) -> Value:
        """With an axis of size 1 for each label that it lacks."""
        dropped = [axis for axis, label in enumerate(self.labels) if not label or label not in order]
        kept = [label for axis, label in enumerate(self.labels) if axis not in dropped]
        x = b.Squeeze(self.value, dropped) if dropped else self.value
        x = b.Transpose(x, perm=[kept.index(label) for label in order if label in kept]) if len(kept) > 1 else x
        added = [axis for axis, label in enumerate(order) if label not in kept]
        return b.Unsqueeze(x, added) if added else x


class _Mask(NamedTuple):
    """A bias that is added, or else a condition under which `fill` replaces the scores."""

    operand: _Labelled
    fill: float | None = None
    hides_if: bool = False


class _Logits(NamedTuple):
    product: Node
    labels: Sequence[str]
    scale: float = 1
    softcap: float = 0
    masks: tuple[_Mask, ...] = ()  # in the order in which they are applied


def _is_private(x: Value) -> bool:
    """Whether one node uses its elements. Otherwise fusing would compute it twice."""
    return sum(user.op not in ("IsNaN", "Shape") for user in x.users) == 1


def _unmoved(x: _Labelled) -> _Labelled:
    """What `x` was before it was transposed, or had axes of size 1 added or dropped."""
    while _is_private(x.value):
        if transpose := x.value.produced_by("Transpose"):
            perm = permutation(transpose)
            x = _Labelled(transpose.input(0), [x.labels[perm.index(axis)] for axis in range(len(perm))])
            continue
        reshape = producer_with(x.value, Trait.RESHAPES)
        long = [(size, label) for size, label in zip(x.value.shape, x.labels, strict=True) if size != 1]
        if reshape is None or [size for size, _ in long] != [size for size in reshape.input(0).shape if size != 1]:
            break
        x = _Labelled(reshape.input(0), ["" if size == 1 else long.pop(0)[1] for size in reshape.input(0).shape])
    return x


def _factors(product: Node, result: Sequence[str], inner: str) -> list[_Labelled] | None:
    """The two operands, given labels for the result's axes and for the one that is summed."""
    ranks = [x.rank for x in product.inputs if x is not None]
    if len(ranks) != 2 or min(ranks) < 2:
        return None
    terms, output = parse_equation(product.attrs.get("equation", "...ik,...kj->...ij"), ranks)
    summed = {*terms[0], *terms[1]} - set(output)
    if len(summed) != 1 or any(len(set(term)) < len(term) or not summed <= set(term) for term in terms):
        return None
    names = dict(zip(output, result, strict=True))
    return [_Labelled(product.input(at), [names.get(label, inner) for label in term]) for at, term in enumerate(terms)]


def _unscaled(x: Value) -> tuple[Value, float]:
    node = x.produced_by("Mul", "Div") if _is_private(x) else None
    if node is not None:
        for value, other in either_order(node) if node.op == "Mul" else [(node.input(0), node.input(1))]:
            if (factor := scalar_of(other)) is not None and 0 < factor < math.inf and value.shape == x.shape:
                return value, factor if node.op == "Mul" else 1 / factor
    return x, 1.0


def _read_logits(x: _Labelled, steps: int = _MOST_STEPS) -> _Logits | None:
    x = _unmoved(x)
    node = x.value.producer
    if node is None or not steps or not _is_private(x.value):
        return None
    if node.op in ("Einsum", "MatMul"):
        return _Logits(node, x.labels)
    inner, factor = _unscaled(x.value)
    if inner is not x.value:
        tanh = inner.produced_by("Tanh") if _is_private(inner) else None
        found = _read_logits(x.beside(tanh.input(0) if tanh else inner), steps - 1)
        if found is None or found.masks or found.softcap:
            return None
        return found._replace(scale=found.scale * factor, softcap=factor if tanh else 0)
    readings = [(scores, _Mask(x.beside(bias))) for scores, bias in either_order(node)] if node.op == "Add" else []
    for at in (1, 2) if node.op == "Where" else ():
        if (fill := scalar_of(node.input(at))) is not None and fill <= _HIDING:
            readings = [(node.input(3 - at), _Mask(x.beside(node.input(0)), fill, hides_if=at == 1))]
    for scores, mask in readings:
        if scores.rank == x.value.rank and (found := _read_logits(x.beside(scores), steps - 1)):
            return found._replace(masks=(*found.masks, mask))
    return None


def _read_weights(x: _Labelled) -> tuple[_Labelled, Value | None]:
    """Keras zeroes the hidden keys' weights, and PyTorch those of a query that sees none, as Attention does.

    Gives what was zeroed, and the mask by which.
    """
    x = _unmoved(x)
    node = x.value.produced_by("Mul", "Where") if _is_private(x.value) else None
    if node is not None and node.op == "Mul":
        for weights, other in either_order(node):
            if weights.produced_by("Softmax") and (cast := other.produced_by("Cast")) and cast.input(0).dtype == BOOL:
                return x.beside(weights), cast.input(0)
    elif node is not None:
        condition, then, otherwise = map(node.input, range(3))
        if (test := condition.produced_by("IsNaN")) and test.input(0) is otherwise and scalar_of(then) == 0:
            return x.beside(otherwise), None
        if scalar_of(otherwise) == 0:
            return x.beside(then), condition
    return x, None


def _is_same(x: Value, y: Value) -> bool:
    """Duplicates that earlier rules made are not merged yet."""
    first, second = x.producer, y.producer
    if x is y or first is None or second is None or first.op != "Cast":
        return x is y
    return (first.op, first.attrs, first.inputs) == (second.op, second.attrs, second.inputs)


@ATTENTION_FUSION.rule("Einsum", "MatMul")
def recover_attention(b: Builder, node: Node) -> Replacement:
    result = _Labelled(node.output, [str(axis) for axis in range(node.output.rank)])
    factors = _factors(node, result.labels, "key") if node.output.dtype == FLOAT32 else None
    for weights, values in (factors, factors[::-1]) if factors else ():
        probabilities, zeroing = _read_weights(weights)
        softmax = probabilities.value.produced_by("Softmax")
        if softmax is None or not _is_private(softmax.output) or probabilities.labels[softmax.attrs["axis"]] != "key":
            continue
        logits = _read_logits(probabilities.beside(softmax.input(0)))
        if logits is not None and zeroing is not None:
            *earlier, last = logits.masks or [None]
            is_masked_alike = last and last.fill and not last.hides_if and _is_same(last.operand.value, zeroing)
            if not (last and is_masked_alike and last.operand.labels == probabilities.beside(zeroing).labels):
                return None
            logits = logits._replace(masks=(*filter(None, earlier), last._replace(fill=-math.inf)))
        return logits and _attention(b, logits, weights, values, result)
    return None


def _attention(b: Builder, logits: _Logits, weights: _Labelled, v: _Labelled, result: _Labelled) -> Value | None:
    factors = _factors(logits.product, logits.labels, "depth")
    if factors is None or sum("key" in x.labels for x in factors) != 1:
        return None
    q, k = sorted(factors, key=lambda x: "key" in x.labels)
    (queries, query_scale), (keys, key_scale) = _unscaled(q.value), _unscaled(k.value)
    q, k = q.beside(queries), k.beside(keys)
    long = [x for x in weights.labels if x != "key" and weights.size(x) != 1]
    shared = [x for x in weights.labels if x != "key" and x in k.labels and x in v.labels and _agree(x, q, k, v)]
    rows = [x for x in long if x not in shared]
    lone = [x for x in weights.labels if x not in (*shared, "key")]
    columns = [x for x in v.labels if x not in weights.labels]
    is_plain = all(k.size(x) == v.size(x) == 1 != q.size(x) for x in rows) and all(q.size(x) != 1 for x in long)
    if not is_plain or len(columns) != 1 or len(shared) > 2 or len(rows) > 2 or not _agree("depth", q, k):
        return None  # a product would broadcast there, and Attention would not
    if not _agree("key", k, v) or (k.size("key") == 1 != weights.size("key")) or any(v.size(x) != 1 for x in lone):
        return None
    rows.sort(key=lambda x: size if isinstance(size := q.size(x), int) else math.inf)
    batch, head = [*shared, "", ""][:2]
    group, query = ["", "", *rows][-2:]
    outer = [batch, head, *[group] * bool(group), query]

    heads = q.arranged(b, [*outer, "depth"])
    sizes = b.dims(heads)
    bias = _bias(b, logits.masks, [*outer, "key"])
    keys, values = k.arranged(b, [batch, head, "key", "depth"]), v.arranged(b, [batch, head, "key", *columns])
    if group:  # several heads of queries share each head of keys
        heads = b.reshape(heads, [sizes[0], sizes[1] * sizes[2], *sizes[3:]])
        bias = bias and _merged_heads(b, bias, sizes[1], sizes[2])
    if bias is not None and bias.shape[-2:] != (heads.shape[2], keys.shape[2]):
        bias = b.Expand(bias, [b.dim(heads, 2), b.dim(keys, 2)])  # Attention pads a short mask rather than repeat it
    y = b.Attention(heads, keys, values, bias, scale=logits.scale * query_scale * key_scale, softcap=logits.softcap)
    y = b.reshape(y, [*sizes[:-1], b.dim(values, 3)]) if group else y
    return _Labelled(y, [*outer, *columns]).arranged(b, result.labels)


def _agree(label: str, *operands: _Labelled) -> bool:
    return len({x.size(label) for x in operands}) == 1


def _merged_heads(b: Builder, bias: Value, heads: Value, groups: Value) -> Value:
    if bias.shape[1:3] == (1, 1):
        return b.Squeeze(bias, [2])
    sizes = b.dims(bias)
    return b.reshape(b.Expand(bias, [heads, groups, 1, 1]), [sizes[0], heads * groups, *sizes[3:]])


def _bias(b: Builder, masks: Sequence[_Mask], order: Sequence[str]) -> Value | None:
    """Runtimes give zeros for a row that is all the lowest float, where Softmax gives the mean."""
    bias = None
    for mask in masks:
        operand = mask.operand.arranged(b, order)
        if mask.fill is None:
            bias = bias + operand if bias else operand
            continue
        if mask.fill == -math.inf and len(masks) == 1:
            return ~operand if mask.hides_if else operand
        sides = [
            bias or b.constant(0, FLOAT32),
            b.constant(mask.fill if mask.fill == -math.inf else _ABSORBING, FLOAT32),
        ]
        bias = b.Where(operand, *sides[:: -1 if mask.hides_if else 1])
    if bias is None or all(mask.fill for mask in masks):
        return bias
    return b.Where(b.Equal(bias, _LOWEST), np.nextafter(_LOWEST, np.float32(0)), bias)
