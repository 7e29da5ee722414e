"""Lists of tensors. They reach mappers in place of values, never change, and take the cheapest form that is exact.

An element that was never set reads as zeros, shaped like the other elements or else as the list declares.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.types import SequenceType
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.control_flow.list_elements import Elements, are_equal, constant_of, zeros

MOST_UNROLLED = 256  # elements that are handled one by one


@dataclass(frozen=True, eq=False)
class TensorList:
    """Whatever a form has no short cut for, it does as a Pooled list. `grows` lets a write lengthen the list."""

    elements: Elements
    has_gaps: bool  # whether an element may be unset

    def pooled(self, b: Builder) -> Pooled:
        raise NotImplementedError

    def length(self, b: Builder) -> Value:
        return b.dim(self.pooled(b).slots, 0)

    def get(self, b: Builder, index: Value) -> Value:
        return self.pooled(b).get(b, index)

    def stack(self, b: Builder) -> Value:
        return self.pooled(b).stack(b)

    def gather(self, b: Builder, indices: Value) -> Value:
        return self.pooled(b).gather(b, indices)

    def concat(self, b: Builder) -> tuple[Value, Value]:
        """The elements joined along their first axis, and the size of each there."""
        return self.pooled(b).concat(b)

    def set(self, b: Builder, index: Value, item: Value, *, grows: bool) -> TensorList:
        return self.pooled(b).set(b, index, item, grows=grows)

    def push(self, b: Builder, item: Value) -> TensorList:
        return self.pooled(b).push(b, item)

    def resize(self, b: Builder, length: Value) -> TensorList:
        return self.pooled(b).resize(b, length)

    def scatter(self, b: Builder, indices: Value, items: Value, *, grows: bool) -> TensorList:
        """Of the items for one index, the last stays."""
        return self.pooled(b).scatter(b, indices, items, grows=grows)

    def fill(self, b: Builder, items: Value, count: Value, *, grows: bool) -> TensorList:
        """Set the first `count` elements."""
        return self.pooled(b).scatter(b, b.arange(count), items, grows=grows)

    def told(self, elements: Elements) -> TensorList:
        return replace(self, elements=elements)


@dataclass(frozen=True, eq=False)
class Pooled(TensorList):
    """Any list: a sequence of all that was ever written, and for each element its place there, or -1."""

    pool: Value
    slots: Value

    def pooled(self, b: Builder) -> Pooled:
        return self

    def get(self, b: Builder, index: Value) -> Value:
        slot = b.Gather(self.slots, index)

        def stored() -> list[Value]:
            return [self.elements.conform(b, b.SequenceAt(self.pool, slot), leading=0)]

        return (b.if_(slot < 0, lambda: [self._filler(b)], stored) if self.has_gaps else stored())[0]

    def stack(self, b: Builder) -> Value:
        return self.gather(b, b.arange(self.length(b)))

    def gather(self, b: Builder, indices: Value) -> Value:
        slots, pool = b.Gather(self.slots, indices), self._pool_with_filler(b)

        def step(turn: Value, again: Value) -> list[Value]:
            return [again, b.SequenceAt(pool, b.Gather(slots, turn))]

        return self.elements.conform(b, b.loop(b.dim(slots, 0), None, [], step)[0], leading=1)

    def concat(self, b: Builder) -> tuple[Value, Value]:
        pool, count = self._pool_with_filler(b), self.length(b)

        def step(turn: Value, again: Value, ordered: Value) -> list[Value]:
            item = b.SequenceAt(pool, b.Gather(self.slots, turn))
            return [again, b.SequenceInsert(ordered, item), b.dim(item, 0)]

        ordered, lengths = b.loop(count, None, [b.SequenceEmpty(dtype=self.elements.dtype)], step)
        rows = replace(self.elements, shape=self.elements.shape and self.elements.shape[1:])
        if not rows.may_be_complete:
            return b.ConcatFromSequence(ordered, axis=0), lengths
        joined = b.if_(count > 0, lambda: [b.ConcatFromSequence(ordered, axis=0)], lambda: [rows.zeros(b, 0)])[0]
        return rows.conform(b, joined, leading=1), lengths

    def set(self, b: Builder, index: Value, item: Value, *, grows: bool) -> Pooled:
        place = b.vector([index])
        base = self.resize(b, b.Max(self.length(b), b.cast(index, INT64) + 1)) if grows else self
        slots = b.ScatterElements(base.slots, place, b.vector([b.SequenceLength(self.pool)]))
        return replace(base, pool=b.SequenceInsert(self.pool, item), slots=slots)

    def push(self, b: Builder, item: Value) -> Pooled:
        slots = b.vector([self.slots, b.SequenceLength(self.pool)])
        return replace(self, pool=b.SequenceInsert(self.pool, item), slots=slots)

    def resize(self, b: Builder, length: Value) -> Pooled:
        slots = b.Pad(b.narrow(self.slots, 0, 0, length), [0, b.Max(b.cast(length, INT64) - self.length(b), 0)], -1)
        return replace(self, has_gaps=True, slots=slots)

    def scatter(self, b: Builder, indices: Value, items: Value, *, grows: bool) -> Pooled:
        base = self.resize(b, _length_for(b, indices, self.length(b))) if grows else self
        count = b.dim(indices, 0)
        places = b.arange(count) + b.SequenceLength(self.pool)
        slots = b.ScatterElements(base.slots, b.cast(indices, INT64), places, reduction="max")
        return replace(base, pool=appended(b, self.pool, count, lambda turn: b.Gather(items, turn)), slots=slots)

    def _pool_with_filler(self, b: Builder) -> Value:
        """Here the slot -1 names an element of zeros."""
        return b.SequenceInsert(self.pool, self._filler(b)) if self.has_gaps else self.pool

    def _filler(self, b: Builder) -> Value:
        if self.elements.is_static:
            return self.elements.zeros(b)
        assert isinstance(self.pool.type, SequenceType)
        seen = self.pool.type.shape
        hint = None if seen is None else tuple(dim if isinstance(dim, int) else None for dim in seen)
        declared = self.elements.told(b, hint)
        newest = b.ReduceMax(b.vector([self.slots, -1]), keepdims=0)

        def like_newest() -> list[Value]:
            item = declared.conform(b, b.SequenceAt(self.pool, newest), leading=0)
            return [zeros(b, b.Shape(item), item.dtype)]

        return b.if_(newest < 0, lambda: [declared.zeros(b)], like_newest)[0]


@dataclass(frozen=True, eq=False)
class Stacked(TensorList):
    """Elements of one shape, as the rows of a tensor."""

    rows: Value

    def pooled(self, b: Builder) -> Pooled:
        count = self.length(b)
        pool = appended(b, b.SequenceEmpty(dtype=self.elements.dtype), count, lambda turn: self.get(b, turn))
        return Pooled(self.elements, False, pool, b.arange(count))

    def length(self, b: Builder) -> Value:
        return b.dim(self.rows, 0)

    def get(self, b: Builder, index: Value) -> Value:
        return b.Gather(self.rows, index)

    def stack(self, b: Builder) -> Value:
        return self.elements.conform(b, self.rows, leading=1)

    def gather(self, b: Builder, indices: Value) -> Value:
        return b.Gather(self.stack(b), indices)

    def concat(self, b: Builder) -> tuple[Value, Value]:
        rows = self.stack(b)
        count, each = b.dim(rows, 0), b.dim(rows, 1)
        return b.reshape(rows, [count * each, b.Shape(rows, start=2)]), b.Expand(each, [count])

    def set(self, b: Builder, index: Value, item: Value, *, grows: bool) -> TensorList:
        if grows or not self._fits(item):
            return super().set(b, index, item, grows=grows)
        place = b.Unsqueeze(b.vector([index]), [0])
        return replace(self, rows=b.ScatterND(self.rows, place, b.Unsqueeze(item, [0])))

    def push(self, b: Builder, item: Value) -> TensorList:
        if not self._fits(item):
            return super().push(b, item)
        return replace(self, rows=b.Concat(self.rows, b.Unsqueeze(item, [0]), axis=0))

    def resize(self, b: Builder, length: Value) -> Stacked:
        missing = b.Max(b.cast(length, INT64) - self.length(b), 0)
        rows = _with_zeros(b, b.narrow(self.rows, 0, 0, length), missing)
        return Stacked(self.elements, self.has_gaps or missing.ints() != [0], rows)

    def _fits(self, item: Value) -> bool:
        return self.rows.maybe_shape is not None and self.rows.shape[1:] == item.maybe_shape


@dataclass(frozen=True, eq=False)
class Listed(TensorList):
    """A new list, with what has been set at constant indices."""

    size: Value
    items: Mapping[int, Value]

    def pooled(self, b: Builder) -> Pooled:
        slots = b.full([self.size], -1, INT64)
        if not self.items:
            return Pooled(self.elements, self.has_gaps, b.SequenceEmpty(dtype=self.elements.dtype), slots)
        slots = b.ScatterElements(slots, b.vector([*self.items]), b.arange(len(self.items)))
        return Pooled(self.elements, self.has_gaps, b.SequenceConstruct(*self.items.values()), slots)

    def length(self, b: Builder) -> Value:
        return self.size

    def get(self, b: Builder, index: Value) -> Value:
        at = constant_of(index)
        if at is not None and at in self.items:
            return self.items[at]
        if at is not None and self.items:
            return zeros(b, b.Shape(next(iter(self.items.values()))), self.elements.dtype)
        return self.elements.zeros(b) if not self.items and self.elements.may_be_complete else super().get(b, index)

    def stack(self, b: Builder) -> Value:
        return self.gather(b, b.arange(self.size))

    def gather(self, b: Builder, indices: Value) -> Value:
        if not self.items and self.elements.may_be_complete:
            return self.elements.zeros(b, b.dim(indices, 0))
        wanted = _few(indices)
        return b.stack([self.get(b, b.constant(at)) for at in wanted]) if wanted else super().gather(b, indices)

    def concat(self, b: Builder) -> tuple[Value, Value]:
        if not self.items or self.has_gaps:
            return super().concat(b)
        items = [self.items[at] for at in range(len(self.items))]
        return b.Concat(*items, axis=0), b.vector([b.dim(item, 0) for item in items])

    def set(self, b: Builder, index: Value, item: Value, *, grows: bool) -> TensorList:
        at = constant_of(index)
        if at is None or at < 0 or (not grows and at >= (constant_of(self.size) or at + 1)):
            return super().set(b, index, item, grows=grows)
        return listed(self.elements, b.Max(self.size, at + 1) if grows else self.size, {**self.items, at: item})

    def push(self, b: Builder, item: Value) -> TensorList:
        return super().push(b, item) if self.size.tensor is None else self.set(b, self.size, item, grows=True)

    def resize(self, b: Builder, length: Value) -> TensorList:
        limit = constant_of(length)
        if limit is None and self.items:
            return super().resize(b, length)
        return listed(self.elements, length, {at: x for at, x in self.items.items() if at < (limit or 0)})

    def scatter(self, b: Builder, indices: Value, items: Value, *, grows: bool) -> TensorList:
        if self.items:
            return super().scatter(b, indices, items, grows=grows)
        count = b.dim(indices, 0)
        size = _length_for(b, indices, self.size) if grows else self.size
        # The last row is zeros, for the indices that nothing is written to.
        places = b.ScatterElements(b.full([size], -1, INT64), b.cast(indices, INT64), b.arange(count), reduction="max")
        return Stacked(self.elements, True, b.Gather(_with_zeros(b, items, b.constant(1)), places))

    def fill(self, b: Builder, items: Value, count: Value, *, grows: bool) -> TensorList:
        if self.items:
            return super().fill(b, items, count, grows=grows)
        if are_equal(count, self.size) or (grows and self.size.ints() == [0]):
            return Stacked(self.elements, False, items)
        missing = b.Max(b.cast(self.size, INT64) - b.dim(items, 0), 0)
        return Stacked(self.elements, missing.ints() != [0], _with_zeros(b, items, missing))


def listed(elements: Elements, size: Value, items: Mapping[int, Value]) -> Listed:
    return Listed(elements, size.ints() != [len(items)], size, items)


def blank(elements: Elements, size: Value) -> Listed:
    return listed(elements, size, {})


def appended(b: Builder, pool: Value, count: Value, item: Callable[[Value], Value]) -> Value:
    return b.loop(count, None, [pool], lambda turn, again, grown: [again, b.SequenceInsert(grown, item(turn))])[0]


def counted(b: Builder, indices: Value) -> Value | None:
    """How many `indices` there are, if they are sure to be 0, 1, 2 and so on."""
    if (content := indices.constant()) is not None:
        return b.constant(content.size) if np.array_equal(content, np.arange(content.size)) else None
    counting = indices.produced_by("Range")
    is_plain = counting is not None and (counting.input(0).ints(), counting.input(2).ints()) == ([0], [1])
    return counting.input(1) if counting is not None and is_plain else None


def _few(indices: Value) -> list[int] | None:
    return indices.ints() if indices.tensor is not None and indices.tensor.size <= MOST_UNROLLED else None


def _length_for(b: Builder, indices: Value, least: Value) -> Value:
    return b.ReduceMax(b.vector([b.cast(indices, INT64) + 1, least]), keepdims=0)


def _with_zeros(b: Builder, rows: Value, count: Value) -> Value:
    if count.ints() == [0]:
        return rows
    return b.Concat(rows, zeros(b, [count, b.Shape(rows, start=1)], rows.dtype), axis=0)
