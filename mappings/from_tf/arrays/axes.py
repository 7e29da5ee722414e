"""Axes that TensorFlow takes as inputs, where ONNX wants attributes."""

from collections.abc import Callable

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.types import axis_in
from graphferry.ir.value import Value


def constant_axis(axis: Value) -> int:
    return int(axis.require_constant("the axis").item())


def scalar(b: Builder, x: Value) -> Value:
    """An int64 scalar from an integer tensor of one element."""
    return b.cast(x if x.maybe_shape == () else b.reshape(x, []), INT64)


def along(b: Builder, x: Value, axis: Value, build: Callable[[int], Value], first: int = 0) -> Value:
    """`build(axis)`. An axis that only a run can tell becomes a branch for each axis of `x` from `first` on."""
    if axis.constant() is not None:
        return build(constant_axis(axis))
    chosen = b.Mod(scalar(b, axis), x.rank)

    def branch(candidate: int) -> Value:
        if axis_in(candidate, x.rank) == x.rank - 1:
            return build(candidate)
        return b.if_(b.Equal(chosen, candidate), lambda: [build(candidate)], lambda: [branch(candidate + 1)])[0]

    return branch(first)
