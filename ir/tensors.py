"""Constant tensors that stay on disk, or uncomputed, until someone needs their elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphferry.ir.dtypes import Array, DType

_BANDED_FROM, _BAND, _NARROWEST = 1 << 16, 16, 128  # elements


class Tensor:
    """A dtype, a shape and a way to get the elements. Immutable: never write to what `numpy` returns."""

    __slots__ = ("_load", "cost", "dtype", "shape")

    def __init__(self, dtype: DType, shape: Sequence[int], load: Callable[[], Array], *, cost: int = 0) -> None:
        self.dtype = dtype
        self.shape = tuple(shape)
        self.cost = cost  # how many ops `load` evaluates
        self._load = load

    @classmethod
    def of(cls, array: Array) -> Tensor:
        return cls(array.dtype, array.shape, lambda: array)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def numpy(self) -> Array:
        """Read or compute the elements. Nothing is cached, so that weights can stream."""
        return self._load()

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"


class Repeated(Tensor):
    """One element that fills a whole shape."""

    __slots__ = ("element",)

    def __init__(self, element: Array, shape: Sequence[int]) -> None:
        super().__init__(element.dtype, shape, lambda: np.broadcast_to(element, shape))
        self.element = element


def row_major_bytes(array: Array) -> Array:
    """The elements in row-major order, copied only if they do not lie so already."""
    if not array.flags.c_contiguous and array.size >= _BANDED_FROM:
        array = _copied_in_bands(array)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _copied_in_bands(array: Array) -> Array:
    """NumPy transposes a whole row at a time, which overflows the cache and takes up to four times as long."""
    axes = sorted((axis for axis in range(array.ndim) if array.shape[axis] > 1), key=lambda axis: array.strides[axis])
    axis = max(axes[1:], key=lambda axis: array.shape[axis], default=None)
    if axis is None or axes[0] == max(axes) or array.size // array.shape[axis] < _NARROWEST:
        return array
    copy = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[axis], _BAND):
        band = (slice(None),) * axis + (slice(start, start + _BAND),)
        copy[band] = array[band]
    return copy
