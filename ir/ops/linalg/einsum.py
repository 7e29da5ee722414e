"""Einsum, as a chain of batched matrix products."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.registry import declare, decomposition, infer
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value

declare(Trait.MODULAR, "Einsum")
Labels = list[str]  # a letter for each axis; those under an ellipsis are numbered from its end
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class _Operand(NamedTuple):
    value: Value
    labels: Labels

    def size(self, label: str) -> Dim:
        return self.value.shape[self.labels.index(label)]


def parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of each input's axes, and of the output's."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks) or not all(map(_TERM.fullmatch, [*terms, right])):
        raise InvalidModel(f"{equation!r} is no Einsum equation for {len(ranks)} inputs")
    widths = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    if any(width < 0 or (width and "..." not in term) for term, width in zip(terms, widths, strict=True)):
        raise ShapeMismatch(f"{equation!r} does not fit inputs of ranks {list(ranks)}")
    if not arrow:
        right = "..." + "".join(sorted(x for x, count in Counter(left).items() if count == 1 and x.isalpha()))
    inputs, output = list(map(_labels, terms, widths)), _labels(right, max(widths))
    if len(set(output)) < len(output) or set(output).difference(*inputs):
        raise InvalidModel(f"the output of {equation!r} repeats a label or has one that no input has")
    return inputs, output


def _labels(term: str, width: int) -> Labels:
    head, ellipsis, tail = term.partition("...")
    return [*head, *(map(str, range(width, 0, -1)) if ellipsis else ()), *tail]


@infer("Einsum")
def einsum_type(*inputs: Value, equation: str) -> TensorType:
    terms, output = parse_equation(equation, [x.rank for x in inputs])
    sizes: dict[str, Dim] = {}
    for x, labels in zip(inputs, terms, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            sizes[label] = dims.broadcast(sizes.get(label, 1), size)
    return inputs[0].typed(sizes[label] for label in output)


@decomposition("Einsum")
def einsum(b: Builder, *inputs: Value, equation: str) -> Value:
    terms, output = parse_equation(equation, [x.rank for x in inputs])
    result, *pending = (_diagonal(b, _Operand(x, labels)) for x, labels in zip(inputs, terms, strict=True))
    while pending:
        # Taking a factor that shares labels first avoids outer products.
        other = max(pending, key=lambda operand: len(set(operand.labels) & set(result.labels)))
        pending.remove(other)
        result = _contract(b, result, other, set(output).union(*(operand.labels for operand in pending)))
    return _arranged(b, _summed(b, result, output), output)


def _diagonal(b: Builder, operand: _Operand) -> _Operand:
    """The operand with each label once."""
    x, labels = operand
    while repeated := [label for label in labels if labels.count(label) > 1]:
        label = repeated[0]
        axes = [axis for axis, other in enumerate(labels) if other == label]
        rest = [axis for axis in range(x.rank) if axis not in axes]
        coordinates = b.stack([b.arange(b.dim(x, axes[0]))] * len(axes), 1)
        x, labels = b.GatherND(b.Transpose(x, perm=axes + rest), coordinates), [label, *(labels[at] for at in rest)]
    return _Operand(x, labels)


def _summed(b: Builder, operand: _Operand, kept: Collection[str]) -> _Operand:
    axes = [axis for axis, label in enumerate(operand.labels) if label not in kept]
    if not axes:
        return operand
    return _Operand(b.ReduceSum(operand.value, axes, keepdims=0), [x for x in operand.labels if x in kept])


def _arranged(b: Builder, operand: _Operand, order: Labels) -> Value:
    """The axes in `order`, with a 1 for each label that the operand lacks."""
    perm = [operand.labels.index(label) for label in order if label in operand.labels]
    x = operand.value if perm == sorted(perm) else b.Transpose(operand.value, perm=perm)
    missing = [axis for axis, label in enumerate(order) if label not in operand.labels]
    return b.Unsqueeze(x, missing) if missing else x


def _contract(b: Builder, left: _Operand, right: _Operand, needed: set[str]) -> _Operand:
    left, right = _summed(b, left, needed | set(right.labels)), _summed(b, right, needed | set(left.labels))
    batch = [label for label in left.labels if label in right.labels and label in needed]
    inner = [label for label in left.labels if label not in needed]
    rows = [label for label in left.labels if label not in right.labels]
    columns = [label for label in right.labels if label not in left.labels]
    labels = batch + rows + columns
    if not inner:
        return _Operand(_arranged(b, left, labels) * _arranged(b, right, labels), labels)
    if stretched := [label for label in inner if left.size(label) != right.size(label)]:
        left, right = _stretched(b, left, right, stretched), _stretched(b, right, left, stretched)
    x = _as_matrices(b, left, batch, rows, inner)
    product = x @ _as_matrices(b, right, batch, inner, columns)
    if len(rows) != 1 or len(columns) != 1:
        sizes = [*b.dims(product)[:-2], *_sizes(b, left, rows), *_sizes(b, right, columns)]
        product = b.reshape(product, sizes)
    return _Operand(product, labels)


def _sizes(b: Builder, operand: _Operand, labels: Labels) -> list[Value]:
    return [b.dim(operand.value, operand.labels.index(label)) for label in labels]


def _stretched(b: Builder, operand: _Operand, other: _Operand, labels: Labels) -> _Operand:
    """MatMul does not broadcast the dims that it sums over."""
    labels = [
        x for x in labels if (isinstance(operand.size(x), dims.Sym) or operand.size(x) == 1) and other.size(x) != 1
    ]
    if not labels:
        return operand
    sizes = dict(zip(labels, _sizes(b, other, labels), strict=True))
    return _Operand(b.Expand(operand.value, [sizes.get(label, 1) for label in operand.labels]), operand.labels)


def _as_matrices(b: Builder, operand: _Operand, batch: Labels, rows: Labels, columns: Labels) -> Value:
    x = _arranged(b, operand, batch + rows + columns)
    if len(rows) == len(columns) == 1:
        return x
    merged = [_product(b, _sizes(b, operand, group)) for group in (rows, columns)]
    return b.reshape(x, [*_sizes(b, operand, batch), *merged])


def _product(b: Builder, sizes: Sequence[Value]) -> Value | int:
    return functools.reduce(b.Mul, sizes) if sizes else 1
