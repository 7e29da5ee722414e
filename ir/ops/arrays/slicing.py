"""Ops that take parts of a tensor along its axes."""

from typing import Any

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import ShapeMismatch
from graphferry.ir.ops.arrays.shapes import axes_in, count_of, moves_elements
from graphferry.ir.ops.gradient_parts import (
    added_along,
    listed,
    through_positions,
    zeros_like,
)
from graphferry.ir.registry import Gradients, declare, gradient, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType, axis_in
from graphferry.ir.value import Value

declare(Trait.REARRANGES, "Gather", "Slice", "Split")
FAR = 2**31 - 1  # exporters write the largest int32 or int64 for "to the end"

moves_elements("Slice")
moves_elements("Gather")


@infer("Slice")
def slice_type(
    x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> TensorType:
    count = count_of(starts)
    chosen = axes.ints() if axes is not None else None if count is None else list(range(count))
    if chosen is None:
        return x.typed([None] * x.rank)
    unknown = [None] * len(chosen)
    strides = [1] * len(chosen) if steps is None else steps.sizes() or unknown
    bounds = (starts.sizes() or unknown, ends.sizes() or unknown, strides)
    if any(len(bound) != len(chosen) for bound in bounds):
        raise ShapeMismatch("a slice needs as many starts, ends and steps as axes")
    shape: list[Dim | None] = list(x.shape)
    for axis, start, end, step in zip(axes_in(chosen, x.rank), *bounds, strict=True):
        shape[axis] = _slice_length(x.shape[axis], start, end, step)
    return x.typed(shape)


def _slice_length(size: Dim, start: Dim | None, end: Dim | None, step: Dim | None) -> Dim | None:
    if start is None or end is None or not isinstance(step, int):
        return None
    if step == 0:
        raise ShapeMismatch("a slice cannot have a step of 0")
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(range(size)[_python_slice(size, start, end, step)])
    if step < 0:
        is_whole = (start == -1 or (isinstance(start, int) and start >= FAR)) and isinstance(end, int) and end <= -FAR
        return dims.ceil_divide(size, -step) if is_whole else None
    first, last = _position(size, start), _position(size, end)
    if first is None or last is None:
        return None
    return dims.ceil_divide(last if first == 0 else dims.maximum(last - first, 0), step)


def _position(size: Dim, index: Dim) -> Dim | None:
    if isinstance(index, int) and abs(index) >= FAR:
        return size if index > 0 else 0
    if index == size or dims.is_nonnegative(index):
        return dims.minimum(index, size)
    return dims.maximum(size + index, 0) if isinstance(index, int) else None


def _python_slice(size: int, start: int, end: int, step: int) -> slice:
    """Going backwards, ONNX clamps a start before the first element to it, where Python gives nothing."""
    return slice(max(start, -size) if step < 0 else start, end, step)


@kernel("Slice")
def slice_of(x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Array:
    index = [slice(None)] * x.ndim
    chosen = range(starts.size) if axes is None else axes.ravel().tolist()
    strides = [1] * starts.size if steps is None else steps.ravel().tolist()
    for axis, start, end, step in zip(chosen, starts.ravel().tolist(), ends.ravel().tolist(), strides, strict=True):
        index[axis] = _python_slice(x.shape[axis], start, end, step)
    return x[tuple(index)]


@infer("Gather")
def gather_type(x: Value, indices: Value, *, axis: int) -> TensorType:
    axis = axis_in(axis, x.rank)
    return x.typed((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@kernel("Gather")
def gather(x: Array, indices: Array, *, axis: int) -> Array:
    if indices.ndim == 0:  # a view, where take would first copy a strided `x` whole
        return x[(slice(None),) * (axis % x.ndim) + (int(indices), ...)]
    return np.take(x, indices, axis)


@infer("Split")
def split_type(x: Value, split: Value | None = None, *, axis: int, outputs: int) -> list[TensorType]:
    axis = axis_in(axis, x.rank)
    size = x.shape[axis]
    sizes = _even_parts(size, outputs) if split is None else split.sizes() or [None] * outputs
    known = [part for part in sizes if isinstance(part, int)]
    if len(sizes) != outputs or min(known, default=0) < 0 or (len(known) == outputs and dims.differ(sum(known), size)):
        raise ShapeMismatch(f"cannot split axis {axis} of {x.type} into {outputs} parts of sizes {sizes}")
    return [x.typed((*x.shape[:axis], part, *x.shape[axis + 1 :])) for part in sizes]


def _even_parts(size: Dim, count: int) -> list[Dim]:
    part = dims.ceil_divide(size, count)
    return [*[part] * (count - 1), size - part * (count - 1)]


@kernel("Split")
def split_of(x: Array, split: Array | None = None, *, axis: int, outputs: int) -> tuple[Array, ...]:
    sizes = np.array(_even_parts(x.shape[axis], outputs)) if split is None else split.ravel()
    if sizes.sum() != x.shape[axis] or sizes.min() < 0 or sizes.size != outputs:
        raise ShapeMismatch(f"cannot split a size of {x.shape[axis]} into {sizes.tolist()}")
    return tuple(np.split(x, np.cumsum(sizes)[:-1], axis))


@gradient("Slice")
def slice_gradient(
    b: Builder, dy: Value, y: Value, x: Value, starts: Value, ends: Value, *optional: Value | None
) -> Gradients:
    axes, steps = (*optional, None, None)[:2]
    count = count_of(starts)
    chosen = axes.ints() if axes is not None else None if count is None else list(range(count))
    strides = [1] * (count or 0) if steps is None else steps.ints()
    if chosen is None or strides is None or len(strides) != len(chosen) or x.maybe_shape is None:
        return through_positions(b, dy, x, lambda positions: b.Slice(positions, starts, ends, axes, steps))
    pads: list[Value | int] = [0] * (2 * x.rank)
    for index, (axis, step) in enumerate(zip(axes_in(chosen, x.rank), strides, strict=True)):
        size, bounds = b.dim(x, axis), [b.vector([b.Gather(bound, index)]) for bound in (starts, ends)]
        positions = b.Slice(b.arange(size), bounds[0], bounds[1], [0], [step])
        if abs(step) > 1:
            dy = added_along(b, dy, positions, axis, size, are_distinct=True)
            continue
        dy = b.flip(dy, [axis]) if step < 0 else dy
        if y.shape[axis] != x.shape[axis]:
            spare = size - b.dim(y, axis)
            before = b.ReduceMin(b.vector([positions, spare]), keepdims=0)
            pads[axis], pads[axis + x.rank] = before, spare - before
    return dy if all(amount == 0 for amount in pads) else b.Pad(dy, pads)


@gradient("Gather")
def gather_gradient(b: Builder, dy: Value, y: Value, x: Value, indices: Value, *, axis: int) -> Gradients:
    if x.maybe_shape is None:
        return through_positions(b, dy, x, lambda positions: b.Gather(positions, indices, axis=axis))
    axis, sizes = axis_in(axis, x.rank), b.dims(x)
    rows = b.reshape(dy, [*sizes[:axis], b.Size(indices), *sizes[axis + 1 :]])
    return added_along(b, rows, indices, axis, sizes[axis], are_distinct=indices.maybe_shape == ())


@gradient("Split")
def split_gradient(b: Builder, dys: Any, ys: Any, *_: Value | None, axis: int) -> Gradients:
    return b.Concat(*(dy or zeros_like(b, y) for dy, y in zip(listed(dys), listed(ys), strict=True)), axis=axis)
