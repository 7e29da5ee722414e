"""Extension op: beam search for connectionist temporal classification."""

from __future__ import annotations

import heapq
import itertools
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT32, INT64, Array
from graphferry.ir.errors import InvalidModel
from graphferry.ir.registry import declare, decomposition, infer, kernel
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


@decomposition("CtcBeamSearch")
def search_in_a_loop(b: Builder, logits: Value, lengths: Value, *, width: int, paths: int, merges: bool) -> list[Value]:
    """All rows and prefixes advance at once. Past its length a row sees only blanks, which change nothing."""
    steps, batch, classes = b.dims(logits)
    only_blank = b.Where(b.Equal(b.arange(classes), classes - 1), b.constant(0, logits.dtype), _NEVER)
    is_inside = b.Unsqueeze(b.Unsqueeze(b.arange(steps), [1]) < b.cast(lengths, INT64), [2])
    chances = b.Where(is_inside, b.LogSoftmax(logits), only_blank)
    root = b.Expand(b.constant([0] + [_NEVER] * (width - 1), logits.dtype), [batch, width])
    last, labels = b.full([batch, width], -1, INT64), b.full([batch, width, steps], -1, INT64)
    start = _Beam(root, root, b.full_like(root, _NEVER), last, labels, b.full([batch, width, width], 0, INT64))

    def step(turn: Value, again: Value, *beam: Value) -> list[Value]:
        return [again, *_next_beam(b, _Beam(*beam), b.Gather(chances, turn), width)]

    beam = _Beam(*b.loop(steps, None, start, step))
    labels = b.move_axis(b.narrow(beam.labels, 1, 0, paths), 1, 0)
    if merges:
        is_kept = (labels >= 0) & ~b.Equal(labels, b.narrow(b.Pad(labels, [1, 0], -1, [2]), 2, 0, steps))
        places = b.Where(is_kept, b.CumSum(b.cast(is_kept, INT64), 2) - 1, steps)
        labels = b.ScatterElements(b.full([paths, batch, steps + 1], -1, INT64), places, labels, axis=2)
        labels = b.narrow(labels, 2, 0, steps)
    return [labels, b.narrow(beam.total, 1, 0, paths)]


class _Beam(NamedTuple):
    """Each starts with the axes [batch, width], the best prefix first. An empty place has a total of _NEVER."""

    total: Value
    by_blank: Value
    by_label: Value
    last: Value  # label
    labels: Value  # padded with -1
    common: Value  # the number of labels that each two prefixes begin with alike


def _next_beam(b: Builder, beam: _Beam, step: Value, width: int) -> _Beam:
    classes, places = b.dim(step, 1), b.arange(width)
    each_class, is_live = b.arange(classes), beam.total > _NEVER
    sizes = b.ReduceMax(beam.common, [2], keepdims=0)  # a prefix has all in common with itself
    is_parent = b.Equal(beam.common, _across(b, sizes)) & b.Equal(_down(b, sizes), beam.common + 1)
    is_parent = is_parent & _across(b, is_live) & _down(b, is_live)
    parent = b.ReduceMax(b.Where(is_parent, places, -1), [2], keepdims=0)
    has_parent, last = parent >= 0, b.Max(beam.last, 0)

    # [batch, width * classes]: each prefix with one more label. A repeat needs a blank in between.
    before = b.Where(b.Equal(_down(b, beam.last), each_class), _down(b, beam.by_blank), _down(b, beam.total))
    grown = b.Flatten(b.Where(each_class < classes - 1, before + _across(b, step), _NEVER))
    as_child = b.Where(has_parent, parent * classes + last, classes - 1)  # else a blank's place, which is unused
    by_label = _log_add(b, beam.by_label + _at(b, step, last), _at(b, grown, as_child))
    by_blank = beam.total + b.narrow(step, 1, -1)
    total = _log_add(b, by_blank, by_label)
    grown = b.ScatterElements(grown, as_child, b.full_like(total, _NEVER), axis=1)
    grown = b.reshape(grown, b.Shape(before))
    grown = b.Where(_down(b, _cut_off(b, total, grown, parent, last, width)), _NEVER, grown)

    best, chosen = b.many("TopK", b.Concat(total, b.Flatten(grown), axis=1), [width], axis=1, outputs=2)
    is_new, child = chosen >= width, b.Max(chosen - width, 0)
    source = b.Where(is_new, child / classes, chosen)
    last = b.Where(is_new, b.Mod(child, classes), _at(b, beam.last, source))
    labels = _rows(b, beam.labels, source)
    is_added = _down(b, is_new) & b.Equal(b.arange(b.dim(labels, 2)), _down(b, _at(b, sizes, source)))
    labels = b.Where(is_added, _down(b, last), labels)
    common = _rows(b, b.Transpose(_rows(b, beam.common, source), perm=[0, 2, 1]), source)
    following = b.GatherElements(labels, common, axis=2)
    common = common + b.cast(b.Equal(following, b.Transpose(following, perm=[0, 2, 1])) & (following >= 0), INT64)
    by_blank = b.Where(is_new, _NEVER, _at(b, by_blank, source))
    return _Beam(best, by_blank, b.Where(is_new, best, _at(b, by_label, source)), last, labels, common)


def _cut_off(b: Builder, total: Value, grown: Value, parent: Value, last: Value, width: int) -> Value:
    """TensorFlow grows the prefixes one by one. It does not grow one that has been pushed out of the beam by the time
    that its parent, which comes earlier, is grown by its label. Tells which those are."""
    places, own, at = b.arange(width), _down(b, total), b.Max(parent, 0)
    tops = b.many("TopK", grown, [b.Min(b.dim(grown, 2), width)], axis=2, outputs=2)[0]  # more cannot count

    def count(is_better: Value) -> Value:
        return b.ReduceSum(b.cast(is_better, INT32), [-1], keepdims=0)

    by_prefix = count((b.Unsqueeze(tops, [1]) > b.Unsqueeze(own, [3])) & b.Unsqueeze(places < _down(b, parent), [3]))
    by_siblings = count((_rows(b, grown, at) > own) & (b.arange(b.dim(grown, 2)) < _down(b, last)))
    certain, is_at_risk = count(_across(b, total) > own) + by_siblings, (parent >= 0) & (parent < places)

    def refine(_turn: Value, _: Value, is_cut: Value) -> list[Value]:
        ahead = certain + b.ReduceSum(by_prefix * _across(b, 1 - is_cut), [2], keepdims=0)
        now = b.cast(is_at_risk & (ahead >= width), INT32) * (1 - _at(b, is_cut, at))
        return [b.ReduceSum(b.Abs(now - is_cut), keepdims=0) > 0, now]

    return b.loop(width, b.constant(True), [b.full_like(certain, 0)], refine)[0] > 0


def _log_add(b: Builder, x: Value, y: Value) -> Value:
    high = b.Max(x, y)
    return high + b.Log(1 + b.Exp(b.Min(x, y) - b.Where(high > _NEVER, high, 0)))


def _down(b: Builder, x: Value) -> Value:
    return b.Unsqueeze(x, [2])


def _across(b: Builder, x: Value) -> Value:
    return b.Unsqueeze(x, [1])


def _at(b: Builder, x: Value, places: Value) -> Value:
    return b.GatherElements(x, places, axis=1)


def _rows(b: Builder, x: Value, places: Value) -> Value:
    return b.GatherND(x, _down(b, places), batch_dims=1)
