"""Ops that pick elements by index, or make indices."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, INT32, INT64, STRING, is_complex
from graphferry.ir.errors import InvalidModel
from graphferry.ir.types import axis_in
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import along, scalar
from graphferry.mappings.from_tf.arrays.scatters import address_rows
from graphferry.mappings.from_tf.arrays.shapes import strides_of, zero
from graphferry.mappings.from_tf.registry import from_tf


def _as_indices(b: Builder, indices: Value) -> Value:
    return indices if indices.dtype in (INT32, INT64) else b.cast(indices, INT64)


@from_tf("Gather", ignores=["validate_indices"])
def gather_rows(b: Builder, x: Value, indices: Value) -> Value:
    return b.Gather(x, _as_indices(b, indices))


@from_tf("GatherV2")
def gather(b: Builder, x: Value, indices: Value, axis: Value, *, batch_dims: int) -> Value:
    batch_dims += indices.rank if batch_dims < 0 else 0
    if not batch_dims:
        return along(b, x, axis, lambda axis: b.Gather(x, _as_indices(b, indices), axis=axis))
    return along(b, x, axis, lambda axis: _gather_by_batch(b, x, indices, axis, batch_dims), first=batch_dims)


def _gather_by_batch(b: Builder, x: Value, indices: Value, axis: int, batch_dims: int) -> Value:
    axis = axis_in(axis, x.rank)
    if axis < batch_dims:
        raise InvalidModel(f"axis {axis} is one of the {batch_dims} batch dims")
    coordinates = b.Unsqueeze(b.cast(indices, INT64), [-1])
    picked = b.GatherND(b.move_axis(x, axis, batch_dims), coordinates, batch_dims=batch_dims)
    passed = range(indices.rank, indices.rank + axis - batch_dims)  # the axes between the batch and `axis`
    perm = [*range(batch_dims), *passed, *range(batch_dims, indices.rank), *range(passed.stop, picked.rank)]
    return picked if perm == sorted(perm) else b.Transpose(picked, perm=perm)


@from_tf("GatherNd")
def gather_nd(b: Builder, x: Value, indices: Value, *, bad_indices_policy: str) -> Value:
    depth = None if indices.maybe_shape is None else indices.shape[-1]
    if isinstance(depth, int) and depth > 0 and bad_indices_policy != "IGNORE":
        return b.GatherND(x, b.cast(indices, INT64))
    rows, positions = address_rows(b, x, indices, bad_indices_policy)
    if bad_indices_policy == "IGNORE":
        rows = b.Pad(rows, [0, 1], zero(b, x.dtype), [0])
    return b.Gather(rows, positions)


@from_tf("OneHot")
def one_hot(b: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    """ONNX's OneHot would count a negative index from the back; here it marks nothing."""
    classes = b.arange(scalar(b, depth))
    if axis != -1 and axis < indices.rank:
        classes = b.Unsqueeze(classes, list(range(1, indices.rank - axis + 1)))
    return b.Where(b.Equal(b.Unsqueeze(b.cast(indices, INT64), [axis]), classes), on, off)


@from_tf("Where")
def true_positions(b: Builder, x: Value) -> Value:
    """The extra axis serves scalars, which have no coordinates."""
    is_set = ~b.Equal(x, zero(b, x.dtype)) if is_complex(x.dtype) or x.dtype == STRING else b.cast(x, BOOL)
    if x.maybe_shape:
        return b.Transpose(b.NonZero(is_set), perm=[1, 0])
    return b.Transpose(b.narrow(b.NonZero(b.Unsqueeze(is_set, [0])), 0, 1), perm=[1, 0])


@from_tf("UnravelIndex")
def unravel_index(b: Builder, offsets: Value, shape: Value) -> Value:
    sizes = b.vector([shape])
    coordinates = b.Mod(b.Unsqueeze(b.cast(offsets, INT64), [-1]) / strides_of(b, sizes), sizes)
    return b.cast(b.Transpose(coordinates), offsets.dtype)


@from_tf("DynamicPartition")
def partition(b: Builder, x: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    rows = b.reshape(x, [b.Size(partitions), b.narrow(b.Shape(x), 0, b.rank(partitions))])
    parts = b.reshape(partitions, [-1])
    return [b.Gather(rows, b.Gather(b.NonZero(b.Equal(parts, part)), 0)) for part in range(num_partitions)]
