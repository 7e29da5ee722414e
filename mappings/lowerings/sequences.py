"""Sequences that are built an item at a time."""

from collections.abc import Callable

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.value import Value


def collect(b: Builder, start: Value, count: Value, item: Callable[[Value], Value]) -> Value:
    """`start` followed by `item(0)`, `item(1)` and so on."""
    return b.loop(count, None, [start], lambda turn, again, items: [again, b.SequenceInsert(items, item(turn))])[0]


def split_to_sequence(b: Builder, x: Value, sizes: Value | None = None, *, axis: int, keepdims: int) -> Value:
    start, size = b.SequenceEmpty(dtype=x.dtype), b.dim(x, axis)
    if sizes is None:
        return collect(b, start, size, lambda at: b.Gather(x, [at] if keepdims else at, axis=axis))
    sizes = b.cast(sizes, INT64)
    if sizes.rank == 0:
        return collect(b, start, (size + sizes - 1) / sizes, lambda at: b.narrow(x, axis, at * sizes, (at + 1) * sizes))
    ends = b.CumSum(sizes, 0)
    starts = ends - sizes
    return collect(b, start, b.Size(sizes), lambda at: b.narrow(x, axis, b.Gather(starts, at), b.Gather(ends, at)))
