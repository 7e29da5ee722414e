"""Ops that pick elements by their content."""

from typing import Any

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import INT64, Array
from graphferry.ir.errors import ShapeMismatch
from graphferry.ir.ops.gradient_parts import (
    listed,
    through_positions,
    zeros_like,
)
from graphferry.ir.registry import Gradients, declare, decomposition, gradient, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType, axis_in, tensor_type
from graphferry.ir.value import Value

declare(Trait.REARRANGES, "Compress")
declare(Trait.MODULAR, "NonZero")
declare(Trait.ORDERS, "TopK", "Unique")
declare(Trait.PIECEWISE_CONSTANT, "NonZero")


def _resized(x: Value, axis: int, size: Dim | None) -> TensorType:
    shape: list[Dim | None] = list(x.shape)
    shape[axis_in(axis, x.rank)] = size
    return x.typed(shape)


@infer("TopK")
def top_k_type(x: Value, k: Value, *, axis: int) -> list[TensorType]:
    count = (k.sizes() or [None])[0]
    values = _resized(x, axis, count)
    if isinstance(count, int) and isinstance(size := x.shape[axis], int) and not 0 <= count <= size:
        raise ShapeMismatch(f"TopK cannot take {count} of {size} elements")
    return [values, TensorType(INT64, values.shape)]


@kernel("TopK", widens=True)
def top_k(x: Array, k: Array, *, axis: int, largest: int) -> tuple[Array, Array]:
    """NaN ranks above everything, and of equal elements the earlier comes first."""
    count, size = k.item(), x.shape[axis]
    if not 0 <= count <= size:
        raise ValueError(f"it cannot take {count} of {size} elements")
    if largest:
        order = size - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
    else:
        order = np.argsort(x, axis, stable=True)
    indices = order.take(np.arange(count), axis)
    return np.take_along_axis(x, indices, axis), indices


@infer("NonZero")
def non_zero_type(x: Value) -> TensorType:
    return tensor_type(INT64, [None if x.maybe_shape is None else x.rank, None])


@kernel("NonZero")
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T


@decomposition("Compress")
def compress(b: Builder, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    chosen = b.Gather(b.NonZero(condition), 0)
    return b.Gather(b.Reshape(x, [-1]), chosen) if axis is None else b.Gather(x, chosen, axis=axis)


@infer("Unique")
def unique_type(x: Value, *, axis: int | None = None) -> list[TensorType]:
    count = dims.unknown()
    if axis is None:
        values, total = x.typed([count]), None if x.maybe_shape is None else dims.product(x.shape)
    else:
        values, total = _resized(x, axis, count), x.shape[axis]
    return [values, *(tensor_type(INT64, [size]) for size in (count, total, count))]


@kernel("Unique", widens=True)
def unique(x: Array, *, sorted: int, axis: int | None = None) -> tuple[Array, ...]:
    # NumPy compares slices of numbers only, so there each element gives way to its rank.
    keys = x.ravel() if axis is None else np.unique(x.ravel(), return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(keys, True, True, True, axis if keys.ndim > 1 else None)
    order = np.arange(first.size) if sorted else np.argsort(first)
    return x.take(first[order], axis), first[order], np.argsort(order)[inverse.ravel()], counts[order]


@gradient("TopK")
def top_k_gradient(b: Builder, dys: list[Value], ys: list[Value], x: Value, k: Value, *, axis: int) -> Gradients:
    return b.ScatterElements(zeros_like(b, x), ys[1], dys[0], axis=axis)


@gradient("Unique")
def unique_gradient(b: Builder, dys: Any, ys: Any, x: Value, *, sorted: int, axis: int | None = None) -> Gradients:
    """Of equal elements, the first takes it."""
    first = b.many("Unique", x, sorted=sorted, axis=axis, outputs=2)[1]
    return through_positions(
        b, listed(dys)[0], x, lambda positions: first if axis is None else b.Gather(positions, first, axis=axis)
    )
