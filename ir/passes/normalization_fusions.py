"""Recovers LayerNormalization from its formulas."""

from typing import NamedTuple

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.graph import Node
from graphferry.ir.ops.math.reductions import reduced_axes
from graphferry.ir.passes.matching import either_order, keeps_shape, scalar_of, sole_producer
from graphferry.ir.passes.polynomials import expand, producers_below, term
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.value import Value

NORMALIZATION_FUSIONS = Rules("recover layer normalisation")


class _Statistics(NamedTuple):
    x: Value
    mean: Value
    axis: int  # they are taken over this axis and all that follow


def _averaged(value: Value | None) -> tuple[Value, int] | None:
    """What `value` is the mean of, and the first of the trailing axes that it is taken over."""
    node = value and value.produced_by("ReduceMean")
    if node is None or not node.attrs["keepdims"]:
        return None
    x = node.input(0)
    axes = sorted(reduced_axes(x, node.optional_input(1), node.attrs["noop_with_empty_axes"]) or ())
    return (x, axes[0]) if axes and axes == list(range(axes[0], x.rank)) else None


def _squared(value: Value | None) -> Value | None:
    node = value and value.produced_by("Mul", "Pow")
    if node is None:
        return None
    is_square = node.input(0) is node.input(1) if node.op == "Mul" else scalar_of(node.input(1)) == 2
    return node.input(0) if is_square else None


def _centered(value: Value, axis: int) -> _Statistics | None:
    node = value.produced_by("Sub")
    is_centered = node is not None and _averaged(node.input(1)) == (node.input(0), axis)
    return _Statistics(node.input(0), node.input(1), axis) if node is not None and is_centered else None


def _variance(value: Value) -> _Statistics | None:
    """mean((x - mean(x))^2), or mean(v^2) - mean(v)^2 with v either x or x - mean(x); perhaps kept from below 0."""
    if floor := value.produced_by("Max"):
        value = next((x for x, bound in either_order(floor) if scalar_of(bound) == 0), value)
    elif floor := value.produced_by("Relu"):
        value = floor.input(0)
    difference = value.produced_by("Sub")
    squares, axis = _averaged(difference.input(0) if difference else value) or (None, 0)
    base = _squared(squares)
    if base is None or difference is None:
        return base and _centered(base, axis)
    mean = _squared(difference.input(1))
    if mean is None or _averaged(mean) != (base, axis):
        return None
    return _centered(base, axis) or _Statistics(base, mean, axis)


def _over(b: Builder, constant: Value, x: Value, axis: int) -> Value | None:
    """`constant` in the shape of the normalised axes, if it varies with no others."""
    shape = x.shape[axis:]
    if constant.tensor is None or any(size != 1 for size in constant.shape[: -len(shape)]):
        return None
    own = b.reshape(constant, constant.tensor.shape[-len(shape) :])
    return own if own.shape == shape else b.Expand(own, b.Shape(x, start=axis))


@NORMALIZATION_FUSIONS.rule("Add", "Div", "Mul", "Sub")
def recover_layer_norm(b: Builder, node: Node) -> Replacement:
    for root in producers_below(node, lambda each: each.op == "Sqrt") if node.output.dtype == FLOAT32 else ():
        total = root.input(0).produced_by("Add")
        for variance, constant in either_order(total) if total else ():
            epsilon, statistics = scalar_of(constant), _variance(variance)
            if epsilon is not None and statistics is not None and keeps_shape(node, statistics.x):
                return _layer_norm(b, node.output, statistics, root.output, epsilon)
    return None


def _layer_norm(b: Builder, y: Value, statistics: _Statistics, deviation: Value, epsilon: float) -> Value | None:
    """If y is gain * (x - mean) / deviation + bias, in whichever order."""
    x, mean, axis = statistics
    if not all(isinstance(size, int) and size for size in x.shape[axis:]):
        return None
    terms = expand(y, [x, mean, deviation])
    main = next((key for key in terms if term(x, over=deviation) <= key), None)
    if main is None:
        return None
    gains, factor = main - term(x, over=deviation), terms.pop(main)
    if terms.pop(term(mean, over=deviation) | gains, None) != -factor or len(terms) > 1:
        return None
    parts = []
    for monomial, coefficient in [(gains, factor), *terms.items()]:
        (value, power), *others = monomial or [(b.constant(np.float32(1)), 1)]
        part = _over(b, value, x, axis) if power == 1 and not others else None
        if part is None:
            return None
        parts.append(part if coefficient == 1 else part * coefficient)
    return b.LayerNormalization(x, *parts, axis=axis - x.rank, epsilon=epsilon)


@NORMALIZATION_FUSIONS.rule("Add", "Mul")
def fold_into_layer_norm(b: Builder, node: Node) -> Replacement:
    for y, constant in either_order(node):
        norm = sole_producer(y, "LayerNormalization")
        if norm is None or len(norm.outputs) > 1 or norm.optional_input(2) is not None or not keeps_shape(node, y):
            continue
        if y.dtype.itemsize < 4:  # in narrower floats, the product of two gains may overflow
            return None
        x, gain, axis = norm.input(0), norm.input(1), norm.attrs["axis"] % y.rank
        part = _over(b, constant, x, axis) if all(isinstance(size, int) for size in x.shape[axis:]) else None
        if part is not None and gain.tensor is not None:
            return b.LayerNormalization(x, *([gain, part] if node.op == "Add" else [gain * part]), **norm.attrs)
    return None
