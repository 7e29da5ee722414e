"""Brings an op to the axes that a kernel works on: all of them, the last, or the middle one of three."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.value import Value


def pad_every_axis(
    b: Builder, x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None, *, mode: str
) -> Value | None:
    if axes is None:
        return None
    positions = b.Mod(b.cast(axes, INT64), b.rank(x))
    positions = b.Concat(positions, positions + b.rank(x), axis=0)
    return b.Pad(x, b.ScatterElements(b.full([b.rank(x) * 2], 0, INT64), positions, pads), fill, mode=mode)


def top_k_along_last_axis(b: Builder, x: Value, k: Value, *, axis: int, largest: int) -> list[Value]:
    results = b.many("TopK", b.move_axis(x, axis, -1), k, largest=largest, outputs=2)
    return [b.move_axis(result, -1, axis) for result in results]


def dft_along_given_axis(b: Builder, x: Value, length: Value | None, axis: Value, inverse: int, onesided: int) -> Value:
    """Where only a run tells the axis."""
    shape, at = b.Shape(x), b.Mod(b.reshape(axis, []), b.rank(x))
    before, after = b.narrow(shape, 0, 0, at), b.narrow(shape, 0, at + 1, -1)
    parts = x.shape[-1] if isinstance(x.shape[-1], int) else b.dim(x, -1)
    merged = b.reshape(x, [b.ReduceProd(before), b.Gather(shape, at), b.ReduceProd(after), parts])
    y = b.DFT(merged, length, 1, inverse=inverse, onesided=onesided)
    return b.reshape(y, [before, b.dim(y, 1), after, b.dim(y, 3)])


def _ascending(b: Builder, keys: Value) -> Value:
    """The order that sorts a vector, and keeps equal elements as they are."""
    return b.many("TopK", keys, b.Shape(keys), largest=0, outputs=2)[1]


def _row_order(b: Builder, rows: Value) -> Value:
    """Sorting by each column in turn, from the last, sorts the rows as a dictionary would."""

    def by_column(turn: Value, again: Value, order: Value) -> list[Value]:
        return [again, b.Gather(order, _ascending(b, b.Gather(b.Gather(rows, -1 - turn, axis=1), order)))]

    return b.loop(b.dim(rows, 1), None, [b.arange(b.dim(rows, 0))], by_column)[0]


def in_sorted_order(b: Builder, keys: Value, unique: list[Value], axis: int | None) -> list[Value]:
    """The four results of an unsorted Unique, reordered by `keys`, which stand for its values."""
    values, first, inverse, counts = unique
    order = (
        _ascending(b, keys)
        if keys.rank == 1
        else _row_order(b, b.Flatten(b.move_axis(keys, (axis or 0) % values.rank, 0)))
    )
    results = [b.Gather(values, order, axis=axis or 0), b.Gather(first, order)]
    return [*results, b.Gather(_ascending(b, order), inverse), b.Gather(counts, order)]
