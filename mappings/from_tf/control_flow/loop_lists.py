"""Keep a list out of a loop's state: one that is only read stays outside, one that is only written is stacked."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import INT64
from graphferry.ir.types import Shape
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.control_flow.list_elements import Elements, PartialShape, Size
from graphferry.mappings.from_tf.control_flow.list_forms import Listed, Pooled, TensorList


class Write(NamedTuple):
    at: Value | None  # None for a push
    item: Value
    grows: bool


@dataclass(eq=False)
class Watch:
    """One list in one trace of a loop."""

    start: TensorList
    was_read: bool = False


@dataclass(frozen=True, eq=False)
class Watched(TensorList):
    """The list as the first turn finds it. It notes one write; for all else it counts as read."""

    watch: Watch
    write: Write | None = None

    @staticmethod
    def of(start: TensorList) -> Watched:
        return Watched(start.elements, start.has_gaps, Watch(start))

    def _read(self, b: Builder) -> TensorList:
        self.watch.was_read = True
        start = self.watch.start.told(self.elements)
        if self.write is None:
            return start
        index, item, grows = self.write
        return start.push(b, item) if index is None else start.set(b, index, item, grows=grows)

    def pooled(self, b: Builder) -> Pooled:
        return self._read(b).pooled(b)

    def length(self, b: Builder) -> Value:
        return self._read(b).length(b)

    def get(self, b: Builder, index: Value) -> Value:
        return self._read(b).get(b, index)

    def stack(self, b: Builder) -> Value:
        return self._read(b).stack(b)

    def gather(self, b: Builder, indices: Value) -> Value:
        return self._read(b).gather(b, indices)

    def set(self, b: Builder, index: Value, item: Value, *, grows: bool) -> TensorList:
        if self.write is not None:
            return self._read(b).set(b, index, item, grows=grows)
        return replace(self, has_gaps=self.has_gaps or grows, write=Write(index, item, grows))

    def push(self, b: Builder, item: Value) -> TensorList:
        return self._read(b).push(b, item) if self.write else replace(self, write=Write(None, item, True))


def overwrites(start: TensorList, write: Write) -> bool:
    """Whether every turn writes the one element of a new list, as Keras does to return the last output only."""
    is_new = isinstance(start, Listed) and not start.items and start.size.ints() == [1]
    return is_new and write.at is not None and write.at.ints() == [0]


def shape_outside(b: Builder, shape: Shape | None, outer: Iterable[Value]) -> PartialShape:
    """A shape from inside a loop, as far as the loop's `outer` values tell it."""
    if shape is None:
        return None
    values = list(outer)

    def size(dim: Dim) -> Size:
        if isinstance(dim, int):
            return dim
        for value in values:
            if dim in (value.maybe_shape or ()):
                return b.dim(value, value.shape.index(dim))
        for value in values:
            if value.symbolic is not None and dim in (elements := [*value.symbolic.flat]):
                return b.cast(b.Gather(b.reshape(value, [-1]), elements.index(dim)), INT64)
        sizes = [size(x) for x in dim.atom.arguments] if dim.atom and dim.atom.function == "broadcast" else [None]
        if None in sizes:
            return None
        return b.dim(functools.reduce(lambda x, each: b.Expand(x, [each]), sizes, b.constant(False)), 0)

    return tuple(map(size, shape))


def after_loop(
    b: Builder, start: TensorList, write: Write, each: Elements, indices: Value | None, items: Value, count: Value
) -> TensorList:
    """`start` with the writes of all turns. `indices` is None if they count from 0, or from the end for pushes."""
    items = each.conform(b, items, leading=1)
    if write.at is None and start.length(b).ints() != [0]:
        indices = b.arange(b.dim(items, 0)) + b.cast(start.length(b), INT64)
    if indices is None:
        return start.fill(b, items, count, grows=write.grows)
    return start.scatter(b, indices, items, grows=write.grows)
