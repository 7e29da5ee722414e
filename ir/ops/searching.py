"""Ops that pick elements by their content."""

import numpy as np

from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import INT64, Array
from graphferry.ir.errors import ShapeMismatch
from graphferry.ir.registry import infer, kernel
from graphferry.ir.types import TensorType, axis_in, tensor_type
from graphferry.ir.value import Value


def _resized(x: Value, axis: int, size: Dim | None) -> TensorType:
    shape: list[Dim | None] = list(x.shape)
    shape[axis_in(axis, x.rank)] = size
    return x.typed(shape)


@infer("TopK")
def infer_top_k(x: Value, k: Value, *, axis: int) -> list[TensorType]:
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
def infer_non_zero(x: Value) -> TensorType:
    return tensor_type(INT64, [None if x.maybe_shape is None else x.rank, None])


@kernel("NonZero")
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T
