"""Counting the values in each row of a sparse or ragged tensor, or into a sparse one."""

from graphferry.ir.builder import Builder
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.arrays.rows import kept, longest, places
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import scalar
from graphferry.mappings.from_tf.math.segments import segment_sum
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.sparse.entries import distinct
from graphferry.mappings.from_tf.sparse.ragged import as_splits

_RANKED = "the rank of the sparse tensor must be known"


def _rows(b: Builder, op: str, inputs: tuple[Value, ...]) -> tuple[Value, Value, list[Value]]:
    """The row of each value, the values, and the number of rows as a list, which is empty for a vector."""
    if op.startswith("Ragged"):
        return places(b, as_splits(b, inputs[0])).rows, b.vector([inputs[1]]), [b.Size(inputs[0]) - 1]
    if op.startswith("Dense"):
        values = b.vector([inputs[0]])
        return b.arange(b.Size(values)) / b.Max(b.dim(inputs[0], -1), 1), values, b.dims(inputs[0])[:-1]
    indices, values, shape = inputs[:3]
    rank = b.Size(shape).ints() or b.dim(indices, 1).ints()
    if rank is None:
        raise Unsupported(_RANKED)
    rows = b.Gather(indices, 0, axis=1)
    return (rows * 0, b.vector([values]), []) if rank == [1] else (rows, b.vector([values]), [b.Gather(shape, 0)])


def _totals(b: Builder, groups: Value, count: Value, weights: Value, is_binary: bool) -> Value:
    """No weights means a weight of 1 each. A negative group is dropped."""
    ones = b.full(b.Shape(groups), 1, weights.dtype)
    if is_binary:
        return b.Min(segment_sum(b, ones, groups, count), 1)
    amounts = b.narrow(b.Concat(b.reshape(weights, [-1]), ones, axis=0), 0, 0, b.Size(groups))
    return segment_sum(b, amounts, groups, count)


@from_tf("SparseBincount", "RaggedBincount", limits=_RANKED)
def bincount(b: Builder, *inputs: Value, op: str, binary_output: bool) -> Value:
    (rows, values, leading), size = _rows(b, op, inputs), scalar(b, inputs[-2])
    groups = b.Where(values < size, rows * size + values, -1)
    totals = _totals(b, groups, leading[0] * size if leading else size, inputs[-1], binary_output)
    return b.reshape(totals, [*leading, size])


@from_tf("DenseCountSparseOutput", "SparseCountSparseOutput", "RaggedCountSparseOutput", limits=_RANKED)
def count_sparsely(
    b: Builder, *inputs: Value, op: str, binary_output: bool, minlength: int, maxlength: int
) -> list[Value]:
    rows, values, leading = _rows(b, op, inputs)
    indices, groups = distinct(b, b.stack([rows, values] if leading else [values], 1))
    totals = _totals(b, groups, b.dim(indices, 0), inputs[-1], binary_output)
    if maxlength < 0:
        return [indices, totals, b.vector([*leading, b.Max(longest(b, values) + 1, minlength)])]
    return [*kept(b, b.Gather(indices, -1, axis=1) < maxlength, indices, totals), b.vector([*leading, maxlength])]
