"""Ragged tensors, which reach an op as their values and the partitions of those into rows."""

from collections.abc import Sequence

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, DType, is_float
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.arrays.rows import Places, lengths_of, longest, places, runs, splits_of, spread, tally
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import scalar
from graphferry.mappings.from_tf.arrays.scatters import scatter_rows
from graphferry.mappings.from_tf.registry import from_tf


def as_splits(b: Builder, x: Value) -> Value:
    return b.vector([x])


@from_tf("RaggedRange")
def ranges(b: Builder, *bounds: Value, Tsplits: DType) -> list[Value]:
    starts, limits, steps = (b.reshape(x, [-1]) for x in bounds)
    if is_float(starts.dtype):
        counts = b.cast(b.Ceil((limits - starts) / steps), INT64)
    else:
        counts = -b.floor_divide(b.cast(starts, INT64) - b.cast(limits, INT64), b.cast(steps, INT64))
    at = spread(b, b.Max(counts, 0))
    starts, steps = (b.Gather(b.Expand(x, b.Shape(counts)), at.rows) for x in (starts, steps))
    return [b.cast(at.splits, Tsplits), starts + b.cast(at.columns, starts.dtype) * steps]


@from_tf("RaggedGather", ignores=["OUTPUT_RAGGED_RANK"])
def gather(b: Builder, nested: list[Value], values: Value, indices: Value, *, Tsplits: DType) -> list[Value]:
    sizes, results = b.dims(indices), []
    for axis in range(1, indices.rank):
        results.append(b.arange(b.ReduceProd(b.vector(sizes[:axis]), keepdims=0) + 1) * sizes[axis])
    rows = b.vector([indices])
    for splits in (as_splits(b, x) for x in nested):
        rows, new_splits = runs(b, b.Gather(splits, rows), b.Gather(lengths_of(b, splits), rows))
        results.append(new_splits)
    return [*(b.cast(x, Tsplits) for x in results[indices.rank == 0 :]), b.Gather(values, rows)]


@from_tf("RaggedTensorToSparse")
def to_sparse(b: Builder, nested: list[Value], values: Value) -> list[Value]:
    levels = [places(b, as_splits(b, x)) for x in nested]
    shape = [b.Size(nested[0]) - 1, *(longest(b, lengths_of(b, at.splits)) for at in levels)]
    for size in b.dims(values)[1:]:
        levels.append(spread(b, b.Expand(size, b.Shape(levels[-1].rows))))
        shape.append(size)
    columns = [b.arange(shape[0])]
    for at in levels:
        columns = [*(b.Gather(column, at.rows) for column in columns), at.columns]
    return [b.stack(columns, 1), b.reshape(values, [-1]), b.vector(shape)]


@from_tf("RaggedTensorToTensor")
def to_dense(
    b: Builder,
    shape: Value,
    values: Value,
    default: Value,
    partitions: list[Value],
    *,
    row_partition_types: Sequence[str],
) -> Value:
    """A size of -1 in `shape`, or a scalar for all of it, stands for the size that holds every element."""

    def size_at(axis: int, natural: Value) -> Value:
        wanted = b.constant(-1) if shape.rank == 0 else b.cast(b.Gather(shape, axis), INT64)
        known = wanted.ints()
        return b.Where(wanted < 0, natural, wanted) if known is None else natural if known[0] < 0 else wanted

    count, levels = _levels(b, partitions, row_partition_types)
    sizes = [size_at(0, count)]
    positions, total = b.arange(count), sizes[0]
    fits = positions < total
    for at in levels:
        sizes.append(size_at(len(sizes), longest(b, lengths_of(b, at.splits))))
        positions, total = b.Gather(positions, at.rows) * sizes[-1] + at.columns, total * sizes[-1]
        fits = b.Gather(fits, at.rows) & (at.columns < sizes[-1])
    element = b.Shape(values, start=1)
    with_spare_row = scatter_rows(b, b.Expand(default, [total + 1, element]), b.Where(fits, positions, -1), values)
    return b.reshape(b.narrow(with_spare_row, 0, 0, -1), [*sizes, element])


def _levels(b: Builder, partitions: list[Value], kinds: Sequence[str]) -> tuple[Value, list[Places]]:
    """The number of outermost rows, and the places at each depth."""
    is_counted = kinds[0] == "FIRST_DIM_SIZE"
    count = scalar(b, partitions[0]) if is_counted else b.Size(partitions[0]) - 1
    levels: list[Places] = []
    for kind, partition in list(zip(kinds, partitions, strict=True))[is_counted:]:
        splits = as_splits(b, partition)
        if kind == "VALUE_ROWIDS":
            splits = splits_of(b, tally(b, splits, b.Size(levels[-1].rows) if levels else count))
        elif kind != "ROW_SPLITS":
            raise Unsupported(f"a partition into rows by {kind} is not supported")
        levels.append(places(b, splits))
    return count, levels
