"""Reading and writing elements at coordinates that a tensor holds."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphferry.ir import dims, dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT64, INT64, Array
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.ops.gradient_parts import (
    product_of_others,
    through_positions,
    zeros_like,
)
from graphferry.ir.registry import Gradients, declare, decomposition, gradient, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType, axis_in
from graphferry.ir.value import Value

declare(Trait.REARRANGES, "GatherElements", "GatherND", "ReverseSequence")
declare(Trait.MOVES_DATA, "OneHot")
declare(Trait.ADDITIVE, "ScatterElements", "ScatterND")
_REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def positions_along(b: Builder, x: Value, axis: int) -> Value:
    """0, 1, ... along one axis of `x`, shaped to broadcast against it."""
    positions, later = b.arange(b.dim(x, axis)), x.rank - 1 - axis_in(axis, x.rank)
    return b.Unsqueeze(positions, list(range(1, later + 1))) if later else positions


@infer("GatherND")
def gather_nd_type(x: Value, indices: Value, *, batch_dims: int) -> TensorType:
    if not indices.shape:
        raise ShapeMismatch("the indices of GatherND cannot be a scalar")
    *outer, depth = indices.shape
    if not isinstance(depth, int):
        return x.typed(None)
    if batch_dims + depth > x.rank:
        raise ShapeMismatch(f"GatherND cannot index {batch_dims + depth} axes of {x.type}")
    return x.typed([*outer, *x.shape[batch_dims + depth :]])


@kernel("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int) -> Array:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[None][(np.zeros(indices.shape[:-1], int), *batches, *np.moveaxis(indices, -1, 0), ...)]


@infer("GatherElements")
def gather_elements_type(x: Value, indices: Value, *, axis: int) -> TensorType:
    if x.maybe_shape is not None and indices.maybe_shape is not None:
        axis_in(axis, x.rank)
        dims.agree(x.rank, indices.rank, "the ranks of data and indices")
    return x.typed(indices.maybe_shape)


@kernel("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int) -> Array:
    return x[_element_index(indices, axis)]


@decomposition("GatherElements")
def gather_elements_by_coordinates(b: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    return b.GatherND(x, _coordinates(b, indices, axis))


def _element_index(indices: Array, axis: int) -> tuple[Array, ...]:
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


def _coordinates(b: Builder, indices: Value, axis: int) -> Value:
    """The full coordinates of each index, along a new last axis."""
    shape, axis = b.Shape(indices), axis_in(axis, indices.rank)
    parts = [
        b.cast(indices, INT64) if at == axis else b.Expand(positions_along(b, indices, at), shape)
        for at in range(indices.rank)
    ]
    return b.stack(parts, -1)


@infer("ScatterND", "ScatterElements")
def scatter_type(x: Value, indices: Value, updates: Value, *, reduction: str) -> TensorType:
    if reduction not in ("none", "mean", *_REDUCTIONS):
        raise InvalidModel(f"a scatter has no reduction {reduction!r}")
    return x.typed(x.maybe_shape)


@kernel("ScatterND", widens=True)
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str) -> Array:
    if updates.shape != (expected := indices.shape[:-1] + x.shape[indices.shape[-1] :]):
        raise ValueError(f"the updates must have shape {expected}, but have {updates.shape}")
    index = (np.zeros(indices.shape[:-1], int), *np.moveaxis(indices, -1, 0))  # the extra axis admits empty tuples
    return _scatter(x[None], index, updates, reduction)[0, ...]


@kernel("ScatterElements", widens=True)
def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int, reduction: str) -> Array:
    if updates.shape != indices.shape:
        raise ValueError(f"the updates must have shape {indices.shape}, but have {updates.shape}")
    return _scatter(x, _element_index(indices, axis), updates, reduction)


@decomposition("ScatterElements")
def scatter_elements_by_coordinates(
    b: Builder, x: Value, indices: Value, updates: Value, *, axis: int, reduction: str
) -> Value:
    return b.ScatterND(x, _coordinates(b, indices, axis), updates, reduction=reduction)


def _scatter(x: Array, index: Sequence[Array], updates: Array, reduction: str) -> Array:
    if reduction == "mean":
        is_exact = dtypes.is_integer(x.dtype)
        wide = np.dtype(object) if is_exact else FLOAT64  # the sum may overflow where the mean does not
        sums = _scatter(x.astype(wide), index, updates.astype(wide), "add")
        counts = _scatter(np.ones(x.shape, int), index, np.ones(updates.shape, int), "add")
        return sums // counts.astype(wide) if is_exact else sums / counts
    result = x.copy()
    if reduction == "none":
        result[tuple(index)] = updates[()]
    else:
        _REDUCTIONS[reduction].at(result, tuple(index), updates)
    return result


@decomposition("TensorScatter")
def tensor_scatter(
    b: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int, mode: str
) -> Value:
    axis = axis_in(axis, cache.rank)
    if axis == 0 or mode not in ("linear", "circular"):
        raise InvalidModel(f"TensorScatter cannot write in mode {mode!r} along axis {axis}")
    rows = b.arange(b.dim(update, axis))
    if starts is not None:
        rows = rows + b.Unsqueeze(starts, list(range(1, axis + 1)))
    if mode == "circular":
        rows = b.Mod(rows, b.dim(cache, axis))
    rows = b.Expand(rows, b.dims(update)[: axis + 1])
    return b.ScatterND(cache, _coordinates(b, rows, axis), update)


@infer("OneHot")
def one_hot_type(indices: Value, depth: Value, values: Value, *, axis: int) -> TensorType:
    shape: list[dims.Dim | None] = list(indices.shape)
    shape.insert(axis_in(axis, indices.rank + 1), (depth.ints() or depth.sizes() or [None])[0])
    return values.typed(shape)


@decomposition("OneHot")
def one_hot(b: Builder, indices: Value, depth: Value, values: Value, *, axis: int) -> Value:
    count = b.reshape(b.cast(depth, INT64), [])
    classes = b.arange(count)
    if later := -1 - axis if axis < 0 else indices.rank - axis:
        classes = b.Unsqueeze(classes, list(range(1, later + 1)))
    chosen = b.Unsqueeze(b.cast(indices, INT64), [axis])
    is_on = b.Equal(b.Where(chosen < 0, chosen + count, chosen), classes)
    return b.Where(is_on, b.Gather(values, 1), b.Gather(values, 0))


@infer("ReverseSequence")
def reverse_sequence_type(x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> TensorType:
    if {batch_axis, time_axis} != {0, 1}:
        raise InvalidModel("the batch and time axes of ReverseSequence must be 0 and 1, in either order")
    return x.typed(x.maybe_shape)


@decomposition("ReverseSequence")
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    times = b.Unsqueeze(b.arange(b.dim(x, time_axis)), [batch_axis])
    ends = b.Unsqueeze(lengths, [time_axis])
    return b.GatherND(x, _coordinates(b, b.Where(times < ends, ends - 1 - times, times), time_axis))


@gradient("GatherND")
def gather_nd_gradient(b: Builder, dy: Value, y: Value, x: Value, indices: Value, *, batch_dims: int) -> Gradients:
    if batch_dims:
        return through_positions(b, dy, x, lambda positions: b.GatherND(positions, indices, batch_dims=batch_dims))
    return b.ScatterND(zeros_like(b, x), indices, dy, reduction="add")


@gradient("GatherElements")
def gather_elements_gradient(b: Builder, dy: Value, y: Value, x: Value, indices: Value, *, axis: int) -> Gradients:
    return b.ScatterElements(zeros_like(b, x), indices, dy, axis=axis, reduction="add")


@gradient("ScatterND", "ScatterElements")
def scatter_gradient(
    b: Builder,
    dy: Value,
    y: Value,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    reduction: str,
    axis: int | None = None,
) -> Gradients:
    def gather(data: Value) -> Value:
        return b.GatherND(data, indices) if axis is None else b.GatherElements(data, indices, axis=axis)

    def scatter(data: Value, new: Value, kind: str) -> Value:
        return b.emit(
            "ScatterND" if axis is None else "ScatterElements", [data, indices, new], {"axis": axis, "reduction": kind}
        )[0]

    def combine(kind: str, term: Callable[[Value], Value]) -> Value:
        return scatter(term(x), term(updates), kind)

    def of_lasting_updates() -> Value:
        """Of the updates to one element, only the last has an effect."""
        if indices.static_shape is not None and math.prod(indices.static_shape[: -1 if axis is None else None]) == 1:
            return gather(dy)
        numbers = b.reshape(b.arange(b.Size(updates)), b.Shape(updates))
        last = gather(scatter(b.full(b.Shape(x), 0, INT64), numbers, "max"))
        return b.Where(b.Equal(last, numbers), gather(dy), 0)

    if reduction == "none":
        return [scatter(dy, zeros_like(b, updates), "none"), None, of_lasting_updates]
    if reduction == "add":
        return [dy, None, gather(dy)]
    if reduction == "mul":
        for_updates = product_of_others(b, updates, lambda kind, term: gather(combine(kind, term)))
        return [dy * product_of_others(b, x, combine), None, gather(dy) * for_updates]
    # What takes part in a mean, or ties for an extreme, shares the gradient evenly.
    own, given = (
        b.full_like(each, 1) if reduction == "mean" else b.cast(b.Equal(each, result), x.dtype)
        for each, result in ((x, y), (updates, gather(y)))
    )
    share = dy / scatter(own, given, "add")
    return [share * own, None, gather(share) * given]
