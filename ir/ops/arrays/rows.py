"""Rows of different lengths, stored one after another. `splits` holds where each starts, and then the total."""

from typing import NamedTuple

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.value import Value


class Places(NamedTuple):
    """Where each element of the rows stands."""

    rows: Value
    columns: Value
    splits: Value


def splits_of(b: Builder, lengths: Value) -> Value:
    return b.CumSum(b.vector([0, lengths]), 0)


def starts_of(b: Builder, splits: Value) -> Value:
    return b.narrow(splits, 0, 0, -1)


def lengths_of(b: Builder, splits: Value) -> Value:
    return b.narrow(splits, 0, 1) - starts_of(b, splits)


def even_splits(b: Builder, count: Value, length: Value | int) -> Value:
    return b.arange(count + 1) * length


def tally(b: Builder, rows: Value, count: Value) -> Value:
    """How often each number below `count` is among `rows`."""
    return b.ScatterElements(b.full([count], 0, INT64), rows, b.full_like(rows, 1), reduction="add")


def places(b: Builder, splits: Value) -> Places:
    total = b.Gather(splits, -1)
    rows = b.narrow(b.CumSum(tally(b, b.narrow(splits, 0, 1), total + 1), 0), 0, 0, -1)
    return Places(rows, b.arange(b.Size(rows)) - b.Gather(splits, rows), splits)


def spread(b: Builder, lengths: Value) -> Places:
    return places(b, splits_of(b, lengths))


def runs(b: Builder, starts: Value, lengths: Value) -> tuple[Value, Value]:
    """The numbers from each start on, as rows of those lengths; and the splits."""
    at = spread(b, lengths)
    return b.Gather(starts, at.rows) + at.columns, at.splits


def kept_splits(b: Builder, splits: Value, is_kept: Value) -> Value:
    return b.Gather(splits_of(b, b.cast(is_kept, INT64)), splits)


def chosen(b: Builder, mask: Value) -> Value:
    """The positions of what is true in a vector."""
    return b.Gather(b.NonZero(mask), 0)


def kept(b: Builder, mask: Value, *values: Value) -> list[Value]:
    positions = chosen(b, mask)
    return [b.Gather(x, positions) for x in values]


def longest(b: Builder, lengths: Value) -> Value:
    """A scalar; 0 if there are no rows."""
    return b.ReduceMax(b.vector([0, lengths]), keepdims=0)


def ascending(b: Builder, keys: Value) -> Value:
    """The order that sorts a vector. Equal keys keep theirs."""
    return b.many("TopK", keys, b.Shape(keys), axis=0, largest=0, outputs=2)[1]


def as_sparse(b: Builder, at: Places) -> tuple[Value, Value]:
    """The indices and the shape of the sparse matrix that has the rows at its left."""
    lengths = lengths_of(b, at.splits)
    return b.stack([at.rows, at.columns], 1), b.vector([b.Size(lengths), longest(b, lengths)])
