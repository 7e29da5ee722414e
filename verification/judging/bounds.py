"""The tolerance of each element of one tensor."""

from functools import reduce
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import FLOAT64, Array
from graphferry.verification.judging.comparison import is_inexact
from graphferry.verification.judging.lanes import Runs
from graphferry.verification.judging.rounding import unit_of, working

_FLOOR, _DOUBLE_FLOOR = 3e-5, 1e-11  # of an element and its neighbours: this much needs no explaining
_LOOSE_FLOOR = 5e-4
_DENSE = 0.5
_MARGIN = 2  # on the farthest that a noisy run went


def flattened(result: Any) -> Array:
    """A tensor as it is; the elements of a sequence or a map in a row."""
    if isinstance(result, dict):
        result = [result[key] for key in sorted(result)]
    if isinstance(result, list):
        return np.concatenate([flattened(item).ravel() for item in result]) if result else np.zeros(0)
    if isinstance(result, str):
        return np.array(result, dtypes.STRING)
    return np.zeros(0) if result is None else np.asarray(result, np.float32 if isinstance(result, float) else None)


def gaps(a: Array, b: Array) -> Array:
    """Infinite where strings, NaNs or infinities disagree."""
    is_same = np.asarray(a == b)
    if a.dtype == dtypes.STRING:
        return np.where(is_same, 0, np.inf)
    if not is_inexact(a.dtype):
        return np.where(is_same, 0, np.maximum(np.abs(a.astype(FLOAT64) - b.astype(FLOAT64)), 1))
    largest, a, b = float(ml_dtypes.finfo(a.dtype).max), working(a), working(b)
    found = np.asarray(np.abs(a - b))
    if np.isfinite(found).all():
        return found
    if a.dtype.kind == "f":  # the largest number is one rounding from infinity, and masks use either
        is_same = np.clip(a, -largest, largest) == np.clip(b, -largest, largest)
    return np.where(is_same | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(found), np.inf, found))


def _magnitudes(array: Array) -> Array:
    sizes = np.asarray(np.abs(working(array)))
    return sizes if np.isfinite(sizes).all() else np.where(np.isfinite(sizes), sizes, 0)


def _typical(sizes: Array) -> Array | float:
    """For each element, the mean of the smallest of the rows, columns and channels that it lies in, less zeros."""
    axes = [axis for axis, size in enumerate(sizes.shape) if size > 1]
    if len(axes) < 2:
        return _small(sizes)
    rests, is_set = [tuple(x for x in axes if x != axis) for axis in axes], sizes > 0
    means = (sizes.sum(x, keepdims=True) / is_set.sum(x, sizes.dtype, keepdims=True).clip(1) for x in rests)
    return reduce(np.minimum, means)


def floor_of(array: Array) -> Array | float:
    """The least tolerance."""
    if not is_inexact(array.dtype) or not array.size:
        return 0.0
    sizes, unit = _magnitudes(array), unit_of(array.dtype)
    scale = sizes + _typical(sizes)
    if array.dtype.kind != "c" and (spread := np.ptp(working(array))) > 0:  # a common offset earns nothing
        scale = np.minimum(scale, spread)
    is_narrow, limits = unit > 1e-6, ml_dtypes.finfo(array.dtype)
    least = float(limits.smallest_subnormal) if is_narrow else 1e3 * float(np.finfo(np.float32).tiny)
    return (2 if is_narrow else 8) * unit * sizes + (_FLOOR if unit > 1e-9 else _DOUBLE_FLOOR) * scale + least


def loose_floor_of(array: Array) -> Array | float:
    """For the inner tensors of a model that is too large to run again: that much adds up over its layers."""
    if not is_inexact(array.dtype) or not array.size:
        return 0.0
    sizes = _magnitudes(array)
    return max(_LOOSE_FLOOR, 2 * unit_of(array.dtype)) * (sizes + _small(sizes))


def _small(sizes: Array) -> float:
    """The lower quartile of those that are not 0."""
    some = sizes.flat[:: sizes.size // 1024 | 1]
    some = np.sort(some[some > 0])
    return float(some[some.size // 4]) if some.size else 0.0


def _used(errors: Array, tolerance: Array | float) -> Array:
    with np.errstate(all="ignore"):
        return np.where((errors == 0) | np.isinf(tolerance), 0, errors / tolerance)


def are_alike(a: Array, b: Array) -> bool:
    return (a.dtype, a.shape) == (b.dtype, b.shape)


class Spread(NamedTuple):
    """What the executor expects on one side."""

    exact: Array
    reach: Array | float
    sizes: range  # that the noisy runs gave it; if there are several, its elements have no fixed places

    @classmethod
    def of(cls, runs: Runs) -> "Spread":
        exact, *noisy = map(flattened, runs)
        reach: Any = 0.0
        for run in noisy:
            if are_alike(run, exact):
                reach = np.maximum(reach, gaps(run, exact))
        if is_inexact(exact.dtype) and np.size(reach) > 1 and np.mean(reach > 0) > _DENSE:
            # In a few runs, the noise cancels at some elements by chance.
            reach = np.maximum(reach, _typical(_magnitudes(reach)))
            if np.mean(reach > _magnitudes(exact)) > _DENSE:  # ties decide most elements, and any may go furthest
                reach = np.maximum(reach, _magnitudes(reach).max())
        sizes = [x.size for x in (exact, *noisy)]
        spare = max(sizes) - min(sizes)
        return cls(exact, _MARGIN * reach, range(min(sizes) - spare, max(sizes) + spare + 1))

    @property
    def is_unsteady(self) -> bool:
        return len(self.sizes) > 1

    def used_by(self, array: Array, floor: Array | float | None) -> Array:
        if self.is_unsteady and (array.dtype, array.ndim) == (self.exact.dtype, self.exact.ndim):
            return np.array(0.0 if array.size in self.sizes else np.inf)
        if not are_alike(array, self.exact):
            return np.array(np.inf)
        return _used(gaps(array, self.exact), self.reach + (floor_of(array) if floor is None else floor))


class Allowance(NamedTuple):
    """Each side is computed from its own runtime's tensors, as far as those are paired."""

    source: Spread
    target: Spread

    def used(self, expected: Array, got: Array) -> Array:
        """Each element's error over its tolerance.

        An element passes if rounding can move it that far. It also passes if both runtimes give what follows from
        their own inputs, as those have passed before.
        """
        if not are_alike(expected, got):
            if expected.dtype != got.dtype:
                return np.array(np.inf)
            return np.array(
                max(self.source.used_by(expected, None).max(initial=0), self.target.used_by(got, None).max(initial=0))
            )
        floor = floor_of(expected)
        reach = sum(side.reach for side in self if side.exact.shape == expected.shape)
        direct = _used(gaps(expected, got), floor + reach)
        if direct.max(initial=0) <= 1:
            return direct
        return np.minimum(direct, np.maximum(self.source.used_by(expected, floor), self.target.used_by(got, floor)))


def floor_used(expected: Array, got: Array, *, is_loose: bool = False) -> float:
    """The largest error over the least tolerance."""
    if not are_alike(expected, got):
        return np.inf
    with np.errstate(all="ignore"):
        errors = gaps(expected, got)
        if not errors.any():
            return 0.0
        return float(_used(errors, (loose_floor_of if is_loose else floor_of)(expected)).max())
