"""Finds, among another model's tensors, those that may hold the same values, perhaps in another layout."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import FLOAT64, INT8, UINT8, Array, DType
from graphferry.verification.judging.comparison import is_inexact, widened
from graphferry.verification.judging.rounding import working
from graphferry.verification.reporting.names import without_calls

_WRITTEN = re.compile(r"(.+?)(?:__\d+)?_output")
_HIGHEST_PERMUTED_RANK = 6
_MOST_CANDIDATES = 4
_SPOTS = np.random.default_rng(0).random(256)


class Layout(NamedTuple):
    """How the other model holds a tensor."""

    shape: tuple[int, ...]
    perm: tuple[int, ...]  # that brings its elements into our order
    dtype: DType

    def outward(self, array: Array) -> Array:
        shape = [self.shape[axis] for axis in self.perm] if array.size == math.prod(self.shape) else array.shape
        theirs = array.reshape(shape).transpose(np.argsort(self.perm))
        return np.array(_as(theirs, self.dtype), order="C")

    def inward(self, theirs: Array, like: Array) -> Array:
        """As it is, if its size has changed."""
        if theirs.size != like.size or theirs.ndim != len(self.perm):
            return _as(theirs, like.dtype)
        return _as(theirs.transpose(self.perm).reshape(like.shape), like.dtype)


class Counterpart(NamedTuple):
    name: str
    array: Array  # in the layout and dtype of the tensor that it stands for, if it can be
    layout: Layout

    @classmethod
    def plain(cls, name: str, array: Array) -> "Counterpart":
        return cls(name, array, Layout(array.shape, tuple(range(array.ndim)), array.dtype))


def _as(array: Array, dtype: DType) -> Array:
    """Signed and unsigned quantisation differ by 128."""
    if {array.dtype, dtype} == {INT8, UINT8}:
        return np.asarray(array.view(UINT8) ^ np.uint8(128)).view(dtype)
    return array.astype(dtype, copy=False) if _kind(array.dtype) == _kind(dtype) else array


def _kind(dtype: DType) -> str:
    return "f" if dtypes.is_float(dtype) else "i" if dtypes.is_integer(dtype) else dtype.kind


def weight_of(array: Array) -> float:
    """A sum that no layout changes."""
    if array.dtype == dtypes.STRING:
        return float(sum(map(len, array.flat)))
    if array.dtype == UINT8:
        array = _as(array, INT8)
    sizes = np.abs(working(array))
    total = float(sizes.sum(dtype=FLOAT64))
    return total if math.isfinite(total) else float(sizes[np.isfinite(sizes)].sum(dtype=FLOAT64))


class Counterparts:
    """Each is handed out once, so that a wrong reshape is not taken for its own input."""

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self.tensors = {name: array for name, array in tensors.items() if isinstance(array, np.ndarray)}
        self.claimed: set[str] = set()
        self._by_key = {name_key(node): name for name in self.tensors for node in _nodes_named_in(name)}
        self._by_key |= {name_key(name): name for name in self.tensors}
        self._by_size: dict[tuple[int, str], list[str]] = {}
        for name, array in self.tensors.items():
            self._by_size.setdefault((array.size, _kind(array.dtype)), []).append(name)
        self._weights: dict[str, float] = {}

    def weight(self, name: str) -> float:
        if name not in self._weights:
            self._weights[name] = weight_of(self.tensors[name])
        return self._weights[name]

    def is_free(self, name: str | None) -> bool:
        return name in self.tensors and name not in self.claimed

    def named(self, name: str, own: Array) -> Counterpart | None:
        """The tensor of the same name, whether it matches or not."""
        theirs = name if name in self.tensors else self._by_key.get(name_key(name), "")
        return self.nearest(theirs, own, freely=False) if self.is_free(theirs) else None

    def similar(self, own: Array) -> Iterator[Counterpart]:
        """The likeliest first; of equals, the earliest."""
        names = [name for name in self._by_size.get((own.size, _kind(own.dtype)), ()) if name not in self.claimed]
        weight = weight_of(own) if names else 0
        distances = {name: round(abs(self.weight(name) - weight) / (weight or 1e-30), 9) for name in names}
        near = [name for name in names if distances[name] < 0.02 or not is_inexact(own.dtype)]
        found = (self.nearest(name, own) for name in sorted(near, key=distances.__getitem__)[:_MOST_CANDIDATES])
        return (other for other in found if not _is_unrelated(own, other.array))

    def nearest(self, name: str, own: Array, *, freely: bool = True) -> Counterpart:
        """The tensor `name` in the layout that suits `own` best. Unless `freely`, only channels may have moved."""
        other = self.tensors[name]
        perms = list(dict.fromkeys(_perms(other.shape, own.shape, freely)))
        if not perms:
            return Counterpart.plain(name, other)
        if len(perms) > 1 and own.dtype != dtypes.STRING != other.dtype:
            spots = (_SPOTS * own.size).astype(int)
            sample = widened(own.flat[spots])

            def distance(perm: tuple[int, ...]) -> float:
                theirs = widened(_as(other.transpose(perm).flat[spots], own.dtype))
                return float(np.nan_to_num(np.abs(theirs - sample), posinf=1e30).sum())

            perms.sort(key=distance)
        layout = Layout(other.shape, perms[0], other.dtype)
        return Counterpart(name, layout.inward(other, own), layout)


def _is_unrelated(own: Array, other: Array) -> bool:
    """Told from a few elements, which saves comparing them all."""
    if own.size <= _SPOTS.size or not is_inexact(own.dtype) or not is_inexact(other.dtype):
        return False
    ours, theirs = (widened(x.flat[(_SPOTS * own.size).astype(int)]) for x in (own, other))
    return bool(np.mean(np.abs(ours - theirs) > 0.1 * np.abs(ours)) > 0.6)


def name_key(name: str) -> str:
    """What is left of a name that a converter has made fit another format."""
    return re.sub(r"\W", "_", without_calls(name).removesuffix(":0"))


def _nodes_named_in(name: str) -> list[str]:
    """graphferry names a tensor in another layout NODE_output or NODE/OP_output, after the source's node."""
    found = _WRITTEN.fullmatch(name)
    return [found[1].rpartition("/")[0], found[1]] if found else []


def _perms(theirs: tuple[int, ...], ours: tuple[int, ...], freely: bool) -> Iterator[tuple[int, ...]]:
    if math.prod(theirs) != math.prod(ours):
        return
    rank = len(theirs)
    yield tuple(range(rank))
    long = [axis for axis in range(rank) if theirs[axis] != 1]
    if len(long) < 2 or 0 in theirs:
        return
    moves = [(0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))]
    if (freely or theirs != ours) and len(long) <= _HIGHEST_PERMUTED_RANK:
        units = [axis for axis in range(rank) if axis not in long]
        moves = [(*units, *perm) for perm in itertools.permutations(long)]
    wanted = [size for size in ours if size != 1]
    yield from (perm for perm in moves if [theirs[axis] for axis in perm if theirs[axis] != 1] == wanted)
