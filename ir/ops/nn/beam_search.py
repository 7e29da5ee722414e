"""Extension op: beam search for connectionist temporal classification. It executes, and has no form in ONNX."""

from __future__ import annotations

import heapq
import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from graphferry.ir.dtypes import INT64, Array
from graphferry.ir.errors import InvalidModel
from graphferry.ir.registry import declare, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType, tensor_type
from graphferry.ir.value import Value

declare(Trait.NO_GRADIENT, "CtcBeamSearch")
_NEVER = -math.inf


@dataclass(eq=False)
class _Prefix:
    """A node in the tree of label sequences. Its scores are log probabilities."""

    parent: _Prefix | None = None
    label: int = -1
    total: float = _NEVER  # _NEVER while it is outside the beam
    by_blank: float = _NEVER
    by_label: float = _NEVER
    earlier: tuple[float, float] = (_NEVER, _NEVER)  # `total` and `by_blank` one step ago
    children: dict[int, _Prefix] = field(default_factory=dict)

    def before(self, label: int) -> float:
        """The score on which `label` builds: a repeat needs a blank in between."""
        return self.earlier[label == self.label]

    def labels(self) -> list[int]:
        labels, prefix = [], self
        while prefix.parent is not None:
            labels.append(prefix.label)
            prefix = prefix.parent
        return labels[::-1]


@infer("CtcBeamSearch")
def search_types(logits: Value, lengths: Value, *, paths: int) -> list[TensorType]:
    """The labels of each path, padded with -1, and the paths' scores."""
    steps, batch, _ = logits.shape
    return [tensor_type(INT64, [paths, batch, steps]), logits.typed([batch, paths])]


@kernel("CtcBeamSearch")
def search(logits: Array, lengths: Array, *, width: int, paths: int, merges: bool) -> tuple[Array, Array]:
    steps, batch, _ = logits.shape
    labels, scores = np.full((paths, batch, steps), -1), np.empty((batch, paths))
    normalized = logits - np.logaddexp.reduce(logits.astype(np.float64), axis=2, keepdims=True)
    for row, length in enumerate(lengths.tolist()):
        beam = [_Prefix(total=0, by_blank=0)]
        for step in normalized[:length, row].tolist():
            beam = _advance(beam, step, width)
        if len(beam) < paths:
            raise InvalidModel(f"the beam holds {len(beam)} paths, but {paths} are asked for")
        for path, prefix in enumerate(beam[:paths]):
            found = [label for label, _ in itertools.groupby(prefix.labels())] if merges else prefix.labels()
            labels[path, row, : len(found)], scores[row, path] = found, prefix.total
    return labels, scores


def _advance(beam: list[_Prefix], step: list[float], width: int) -> list[_Prefix]:
    """The next beam, best first. The blank is the last class. Prefixes are pruned in TensorFlow's order."""
    for prefix in beam:
        prefix.earlier = prefix.total, prefix.by_blank
    for prefix in beam:
        if prefix.parent is not None:
            entering = prefix.parent.before(prefix.label) if prefix.parent.total > _NEVER else _NEVER
            prefix.by_label = np.logaddexp(prefix.by_label, entering) + step[prefix.label]
        prefix.by_blank = prefix.earlier[0] + step[-1]
        prefix.total = np.logaddexp(prefix.by_blank, prefix.by_label)
    arrival = itertools.count()
    heap = sorted((prefix.total, next(arrival), prefix) for prefix in beam)

    def has_room(score: float) -> bool:
        return score > (heap[0][0] if len(heap) == width else _NEVER)

    for prefix in beam:
        for label in range(len(step) - 1) if has_room(prefix.earlier[0]) else ():
            child, score = prefix.children.get(label), prefix.before(label) + step[label]
            if child is not None and child.total > _NEVER:
                continue
            if has_room(score):
                child = prefix.children.setdefault(label, _Prefix(prefix, label))
                child.total, child.by_label, child.by_blank = score, score, _NEVER
                if len(heap) == width:
                    heapq.heappop(heap)[2].total = _NEVER
                heapq.heappush(heap, (score, next(arrival), child))
            elif child is not None:
                child.earlier = _NEVER, _NEVER
    return [prefix for _, _, prefix in sorted(heap, reverse=True)]
