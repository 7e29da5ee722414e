"""Sparse tensors, which reach an op as their indices, values and shape: those ops that move their entries."""

import itertools

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.ops.arrays.rows import ascending, chosen, kept, tally
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import scalar
from graphferry.mappings.from_tf.arrays.scatters import invert_permutation, scatter_rows
from graphferry.mappings.from_tf.arrays.shapes import strides_of
from graphferry.mappings.from_tf.registry import from_tf

UNCHECKED = "indices are not validated"


def flat_positions(b: Builder, indices: Value, shape: Value) -> Value:
    return b.ReduceSum(b.cast(indices, INT64) * strides_of(b, shape), [1], keepdims=0)


def distinct(b: Builder, indices: Value) -> tuple[Value, Value]:
    """The distinct rows of a matrix in lexicographic order, and which of them each row is.

    Flat positions would not do: the size of a sparse tensor may be beyond int64.
    """
    rows, _, groups = b.many("Unique", indices, axis=0, outputs=3)
    return rows, groups


def at_axis(b: Builder, shape: Value, axis: Value | int) -> Value:
    """A mask over the axes."""
    rank = b.Size(shape)
    return b.Equal(b.arange(rank), b.Mod(axis, rank))


@from_tf("SparseToDense", ignores=["validate_indices"], limits=UNCHECKED)
def to_dense(b: Builder, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    shape = b.vector([shape])
    positions = flat_positions(b, b.reshape(indices, [-1, b.Size(shape)]), shape)
    background = b.Expand(default, b.ReduceProd(shape))
    return b.reshape(scatter_rows(b, background, positions, b.Expand(values, b.Shape(positions))), shape)


@from_tf("SparseReshape")
def reshape(b: Builder, indices: Value, shape: Value, wanted: Value) -> list[Value]:
    rest = b.ReduceProd(shape) / b.Max(b.ReduceProd(b.Abs(wanted)), 1)
    new_shape = b.Where(wanted < 0, rest, wanted)
    positions, divisors = b.Unsqueeze(flat_positions(b, indices, shape), [1]), b.Max(new_shape, 1)
    return [b.Mod(positions / strides_of(b, divisors), divisors), new_shape]


@from_tf("SparseReorder")
def reorder(b: Builder, indices: Value, values: Value, shape: Value) -> list[Value]:
    order = ascending(b, distinct(b, indices)[1])
    return [b.Gather(indices, order), b.Gather(values, order)]


@from_tf("SparseConcat")
def concat(
    b: Builder, indices: list[Value], values: list[Value], shapes: list[Value], *, concat_dim: int
) -> list[Value]:
    step = b.cast(at_axis(b, shapes[0], concat_dim), INT64)
    offset, shifted = step * 0, []
    for part, shape in zip(indices, shapes, strict=True):
        shifted.append(part + offset)
        offset = offset + shape * step
    shape = shapes[0] * (1 - step) + offset
    return [*reorder(b, b.Concat(*shifted, axis=0), b.Concat(*values, axis=0), shape), shape]


@from_tf("SparseSlice")
def slice_entries(b: Builder, indices: Value, values: Value, shape: Value, start: Value, size: Value) -> list[Value]:
    indices, new_shape = indices - start, b.Max(b.Min(shape - start, size), 0)
    strays = b.ReduceSum(b.cast((indices < 0) | (indices >= new_shape), INT64), [1], keepdims=0)
    return [*kept(b, b.Equal(strays, 0), indices, values), new_shape]


@from_tf("SparseSplit")
def split(b: Builder, axis: Value, indices: Value, values: Value, shape: Value, *, num_split: int) -> list[Value]:
    """The first parts are one longer, where the size does not divide."""
    is_split = at_axis(b, shape, scalar(b, axis))
    edges = [shape / num_split * part + b.Min(b.Mod(shape, num_split), part) for part in range(num_split + 1)]
    parts = [
        slice_entries(b, indices, values, shape, b.Where(is_split, start, 0), b.Where(is_split, stop - start, shape))
        for start, stop in itertools.pairwise(edges)
    ]
    return [part[output] for output in range(3) for part in parts]


@from_tf("SparseFillEmptyRows")
def fill_empty_rows(b: Builder, indices: Value, values: Value, shape: Value, default: Value) -> list[Value]:
    is_empty = b.Equal(tally(b, b.Gather(indices, 0, axis=1), b.Gather(shape, 0)), 0)
    empty_rows = chosen(b, is_empty)
    added = b.Unsqueeze(empty_rows, [1]) * b.cast(at_axis(b, shape, 0), INT64)
    all_indices = b.Concat(indices, added, axis=0)
    all_values = b.Concat(values, b.Expand(default, b.Shape(empty_rows)), axis=0)
    order = ascending(b, b.Gather(all_indices, 0, axis=1))
    moved_to = b.narrow(invert_permutation(b, order), 0, 0, b.Size(values))
    return [b.Gather(all_indices, order), b.Gather(all_values, order), is_empty, moved_to]


@from_tf("RaggedFillEmptyRows")
def fill_empty_ragged_rows(b: Builder, rows: Value, values: Value, count: Value, default: Value) -> list[Value]:
    indices, *rest = fill_empty_rows(b, b.Unsqueeze(rows, [1]), values, b.vector([count]), default)
    return [b.Squeeze(indices, [1]), *rest]
