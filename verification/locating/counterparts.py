"""Finds, among another model's tensors, the one that holds the same values, perhaps in another layout."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array, DType
from graphferry.verification.judging.comparison import Tolerance, compare, is_inexact, scale_of, widened

_CALL_SCOPES = re.compile(r"^((Stateful)?PartitionedCall(_\d+)?/)+")
_WRITTEN = re.compile(r"(.+?)(?:__\d+)?_output")
_HIGHEST_PERMUTED_RANK = 5


class Counterpart(NamedTuple):
    name: str
    array: Array  # in the layout and dtype of the tensor that it stands for, if it can be
    error: float  # the largest absolute one
    relative_error: float  # to the tensor's largest magnitude
    fault: str | None


def measure(own: Array, name: str, other: Array, precision: DType | None) -> Counterpart:
    error, fault = compare(own, other, Tolerance(), precision)
    scale = scale_of(own) if own.dtype != dtypes.STRING else 0
    return Counterpart(name, other, error, error / scale if scale else error, fault)


class Counterparts:
    """Each is handed out once, so that a wrong reshape is not taken for its own input."""

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self.unclaimed = {name: array for name, array in tensors.items() if isinstance(array, np.ndarray)}
        self._by_key = {name_key(node): name for name in self.unclaimed for node in _nodes_named_in(name)}
        self._by_key |= {name_key(name): name for name in self.unclaimed}
        self._by_size: dict[int, list[tuple[str, float]]] = {}
        for name, array in self.unclaimed.items():
            self._by_size.setdefault(array.size, []).append((name, _weight(array)))

    def named(self, name: str, own: Array, precision: DType | None) -> Counterpart | None:
        """The tensor of the same name, whether it matches or not."""
        theirs = name if name in self.unclaimed else self._by_key.get(name_key(name), "")
        return self.nearest(theirs, own, precision, freely=False) if theirs in self.unclaimed else None

    def matching(self, own: Array, precision: DType | None) -> Counterpart | None:
        weight = _weight(own)
        for name, other in self._by_size.get(own.size, ()):
            if name in self.unclaimed and abs(other - weight) <= 0.05 * weight:
                found = self.nearest(name, own, precision)
                # The absolute tolerance alone would pair any two tiny tensors, such as scales of quantisation.
                if found.fault is None and (not found.error or found.relative_error <= _rtol(own, precision)):
                    return found
        return None

    def nearest(self, name: str, own: Array, precision: DType | None, *, freely: bool = True) -> Counterpart:
        """The tensor `name` in the layout that suits `own` best. Unless `freely`, only channels may have moved."""
        other = self.unclaimed[name]
        if own.dtype != dtypes.STRING != other.dtype and is_inexact(own.dtype) >= is_inexact(other.dtype):
            other = other if dtypes.is_complex(other.dtype) else other.astype(own.dtype)
        layouts = list(_layouts(other, own.shape, freely)) or [other]
        if len(layouts) > 1 and own.dtype != dtypes.STRING != other.dtype:
            spots = np.unravel_index(np.random.default_rng(0).integers(0, own.size, 512), own.shape)
            sample = widened(own[spots])
            layouts.sort(key=lambda layout: float(np.nan_to_num(np.abs(widened(layout[spots]) - sample)).sum()))
        return measure(own, name, layouts[0], precision)

    def has_size(self, name: str, size: int) -> bool:
        return name in self.unclaimed and self.unclaimed[name].size == size


def _rtol(own: Array, precision: DType | None) -> float:
    return Tolerance().bounds(own, precision)[0]


def name_key(name: str) -> str:
    """What is left of a name that a converter has made fit another format."""
    return re.sub(r"\W", "_", _CALL_SCOPES.sub("", name).removesuffix(":0"))


def _nodes_named_in(name: str) -> list[str]:
    """graphferry names a tensor in another layout NODE_output or NODE/OP_output, after the source's node."""
    found = _WRITTEN.fullmatch(name)
    return [found[1].rpartition("/")[0], found[1]] if found else []


def _weight(array: Array) -> float:
    """A sum that no layout changes."""
    return 0.0 if array.dtype == dtypes.STRING else float(np.nan_to_num(np.abs(widened(array)), posinf=0).sum())


def _layouts(array: Array, shape: tuple[int, ...], freely: bool) -> Iterator[Array]:
    if array.size != np.prod(shape):
        return
    yield array.reshape(shape)
    rank = array.ndim
    if rank < 2 or not array.size:
        return
    moves = [(0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))]
    is_free = (freely or array.shape != shape) and rank <= _HIGHEST_PERMUTED_RANK
    wanted = [size for size in shape if size != 1]
    for perm in itertools.permutations(range(rank)) if is_free else moves:
        if [array.shape[axis] for axis in perm if array.shape[axis] != 1] == wanted:
            yield array.transpose(perm).reshape(shape)
