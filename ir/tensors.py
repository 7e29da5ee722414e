"""Constant tensors that stay on disk, or uncomputed, until someone needs their elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphferry.ir.dtypes import Array, DType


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
