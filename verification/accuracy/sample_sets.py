"""Samples that can be gone through again and again, with one in memory at a time."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator

import numpy as np

from graphferry.ir.dtypes import is_complex, is_float
from graphferry.ir.errors import BadArgument, Error
from graphferry.ir.graph import Graph
from graphferry.ir.passes.interface import InterfaceEdits
from graphferry.ir.progress import stage
from graphferry.verification.sampling.data import entries, samples_in
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.settings import Data

_HELD_OUT = 6  # one sample in so many
_MOST_HELD_OUT = 32


class SampleSet:
    def __init__(self, data: Data, graph: Graph, flag: str, edits: InterfaceEdits | None = None) -> None:
        """Checks every sample against `graph`. It then gives them as the graph with `edits` takes them."""
        self._data, self._graph, self._edits = data, graph, edits or InterfaceEdits()
        self._flag = flag
        self.latest = flag  # where the sample that was given last is from
        self._counts: list[int] = []  # by entry
        stage("Reading samples")
        for number, entry in enumerate(entries(data), 1):
            try:
                self._counts.append(sum(map(_checked, samples_in(entry, graph, parts_batches=True))))
            except Error as error:
                error.locate(file=self._label(entry, number))
                raise
        self._chosen = list(range(sum(self._counts)))
        if not self._chosen:
            raise BadArgument(f"{flag} holds no samples", remedy="Give some dozens of real inputs.")

    def __len__(self) -> int:
        return len(self._chosen)

    def __iter__(self) -> Iterator[Feeds]:
        chosen, first = set(self._chosen), 0
        for number, (entry, count) in enumerate(zip(entries(self._data), self._counts, strict=False), 1):
            if not chosen.isdisjoint(range(first, first + count)):
                self.latest = self._label(entry, number)
                for index, feeds in enumerate(samples_in(entry, self._graph, parts_batches=True), first):
                    if index in chosen:
                        yield edited(feeds, self._edits)
            first += count

    def __contains__(self, feeds: object) -> bool:
        return False  # each pass gives new ones

    def _label(self, entry: object, number: int) -> str:
        return os.fspath(entry) if isinstance(entry, str | os.PathLike) else f"sample {number} of {self._flag}"

    def spread(self, count: int) -> SampleSet:
        """At most `count`, from all over the set."""
        count = min(count, len(self))
        return self._only([self._chosen[(2 * at + 1) * len(self) // (2 * count)] for at in range(count)])

    def parted(self) -> tuple[SampleSet, SampleSet]:
        """Those to calibrate on, and those to hold out: none, if there is but one."""
        held = self.spread(min(max(len(self) // _HELD_OUT, len(self) > 1), _MOST_HELD_OUT))
        return self._only(sorted(set(self._chosen) - set(held._chosen))), held

    def _only(self, chosen: list[int]) -> SampleSet:
        part = copy.copy(self)
        part._chosen = chosen
        return part


def _checked(feeds: Feeds) -> bool:
    for name, x in feeds.items():
        if isinstance(x, np.ndarray) and (is_float(x.dtype) or is_complex(x.dtype)) and not np.isfinite(x).all():
            raise BadArgument(f"the input {name!r} holds NaN or infinity", remedy="Mend that sample, or leave it out.")
    return True


def edited(feeds: Feeds, edits: InterfaceEdits) -> Feeds:
    def moved(name: str, x: object) -> object:
        perm = edits.permutation(name, x.ndim) if isinstance(x, np.ndarray) else None
        return x if perm is None else np.ascontiguousarray(np.transpose(np.asarray(x), perm))

    return {edits.name_of(name): moved(name, x) for name, x in feeds.items()}
