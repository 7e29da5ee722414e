"""Feeds both models directly at inner tensors, where no sample of their inputs shows enough.

The executor tries contents on both graphs, as that is cheap. What it finds, the runtimes then have to confirm.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphferry.formats.runtime import Rejected
from graphferry.ir import dtypes
from graphferry.ir.deadline import time_limit
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import Error
from graphferry.ir.value import Value
from graphferry.verification import dataflow
from graphferry.verification.coverage.intervals import Intervals
from graphferry.verification.coverage.outlines import bends, outline
from graphferry.verification.coverage.regions import Cut, SharedPart, SharedParts
from graphferry.verification.judging.bounds import floor_used
from graphferry.verification.judging.counterparts import Counterpart
from graphferry.verification.judging.lanes import Lanes, leaves_order_open
from graphferry.verification.judging.replay import Replay, Shown
from graphferry.verification.judging.rounding import working
from graphferry.verification.judging.twins import is_varied
from graphferry.verification.locating.divergence import Finding, Search
from graphferry.verification.model_pair import ModelPair
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.sampling.usage import Usage, Usages
from graphferry.verification.sampling.variations import INNER_VARIATIONS, varied

Contents = dict[Value, Array]  # for some inputs of a region

_MARGIN = 10  # no output has shown this difference, so it has to be plain
_RUNS = 8
_MOST_DRAWS = 16
_LIKELY_TURNS = 20
_LONGEST = 10  # seconds for the executor


class Trouble(NamedTuple):
    region: SharedPart
    finding: Finding | None  # None if the runtimes could not be fed there


class Feeder:
    def __init__(self, models: ModelPair, theirs: Lanes, replay: Replay, feeds: Feeds) -> None:
        """`replay` is that of `feeds`. Its pairs of tensors are the places that can be fed."""
        self._models, self._ours, self._theirs, self._replay, self._feeds = (
            models,
            models.program,
            theirs,
            replay,
            feeds,
        )
        self.regions = SharedParts(models, theirs, replay, feeds)
        self._usages = [Usages(program.graph) for program in (self._ours, theirs)]
        self._intervals = [Intervals(program.nodes) for program in (self._ours, theirs)]
        self._rng = np.random.default_rng(2)
        self.spent = 0.0  # seconds, as estimated

    def search(self, seconds: float) -> Iterator[Trouble]:
        """Try the regions that are not written alike: first those that bend differently."""
        cost = self._models.costs.of(self._models.costs.sizes_of(self._feeds)) / max(len(self._ours.nodes), 1)
        regions = [x for x in self.regions if x.nodes and outline(x.nodes) != outline(x.their_nodes)]
        ranked = [(bends(x.nodes) == bends(x.their_nodes), len(x.nodes), at) for at, x in enumerate(regions)]
        for bends_alike, _, at in sorted(ranked):
            count, nodes = 2 if bends_alike else _MOST_DRAWS, list(dataflow.with_inner(regions[at].nodes))
            size = len(regions[at].nodes) + _LIKELY_TURNS * (len(nodes) - len(regions[at].nodes))
            # Quantised values seldom agree at once, and then noisy runs have to tell.
            runs = 2 + 4 * _RUNS * any(map(self._ours.is_quantiser, nodes))
            if self.spent + (estimate := count * (runs * size * (2 * cost + 3e-5) + 5e-4)) <= seconds:
                self.spent += estimate
                if trouble := self.tried(regions[at], itertools.islice(self._draws(regions[at]), count)):
                    yield trouble

    def usage(self, cut: Cut) -> Usage:
        """Without the edges of roundings: the ops before this place may never hit one exactly."""
        return replace(self._usages[0].of(cut.step.value).joined(self._usages[1].of(cut.theirs)), roundings=[])

    def _draws(self, region: SharedPart) -> Iterator[Contents]:
        free = [(cut, self.usage(cut)) for cut in region.inputs if is_varied(cut.content)]
        kinds, quantises = [], any(map(self._ours.is_quantiser, region.nodes))
        for variation in INNER_VARIATIONS:
            each = [
                [(cut, x) for x in varied(variation, self._rng, cut.content, usage)]
                for cut, usage in free
                if _is_free(cut, usage)
            ]
            kinds.append([filter(None, turn) for turn in itertools.zip_longest(*each)])
        for turn in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*kinds))):
            yield {cut.step.value: self._reachable(cut, _off_edges(x) if quantises else x) for cut, x in turn}

    def _reachable(self, cut: Cut, x: Array) -> Array:
        """A target is right to rely on what the ops before this place ensure."""
        if not dtypes.is_float(x.dtype) or not cut.step.nodes:
            return x
        lows, highs = zip(self._intervals[0].of(cut.step.value), self._intervals[1].of(cut.theirs), strict=True)
        wide = np.abs(working(x)) if (cut.content >= 0).all() else working(x)
        return np.asarray(np.clip(wide, max(lows), min(highs))).astype(x.dtype)

    def tried(self, region: SharedPart, draws: Iterable[Contents], *, in_runtimes: bool = False) -> Trouble | None:
        """Without `in_runtimes`, they are asked only about what the executor finds."""
        for contents in draws:
            try:
                with time_limit(_LONGEST):
                    if not in_runtimes and not self._differ(region, contents, *self._in_executor(region, contents)):
                        continue
            except Error:  # the contents are not valid here
                continue
            try:
                expected, got = self._in_runtimes(region, contents)
            except Error:
                if self._is_rejected(region, contents):
                    continue
                return Trouble(region, None)
            if self._differ(region, contents, expected, got):
                return Trouble(region, self._finding(region, contents, expected, got))
        return None

    def _is_rejected(self, region: SharedPart, contents: Contents) -> bool:
        """Whether the contents are for the source's own inputs, and it does not accept them."""
        fed = {str(x.name): array for x, array in contents.items()}
        if any(cut.step.nodes for cut in region.inputs):
            return False
        try:
            self._models.source.run(self._feeds | fed, [str(x.name) for x in self._models.graph.outputs])
        except Rejected:
            return True
        return False

    def _known(self, region: SharedPart, contents: Contents) -> dict[Value, Array]:
        return {x: array for x, array in self.regions.contents.items() if x.producer not in region.nodes} | contents

    def _in_executor(self, region: SharedPart, contents: Contents) -> tuple[Array, Array]:
        theirs = {x: array for x, array in self.regions.their_contents.items() if x.producer not in region.their_nodes}
        theirs |= {
            cut.theirs: cut.layout.outward(contents[x]) for cut in region.inputs if (x := cut.step.value) in contents
        }
        (expected,) = self._ours.evaluate([region.result.step.value], self._known(region, contents))
        (got,) = self._theirs.evaluate([region.result.theirs], theirs)
        return expected, region.result.layout.inward(got, expected)

    def _in_runtimes(self, region: SharedPart, contents: Contents) -> tuple[Array, Array]:
        given = [(cut, contents.get(cut.step.value, cut.content)) for cut in region.inputs]
        feeds = self._feeds | {str(cut.step.value.name): x for cut, x in given if not cut.step.nodes}
        inner = [(cut, x) for cut, x in given if cut.step.nodes]
        name, their_name = region.result.step.tensor, str(region.result.theirs.origin)
        expected = self._models.of_source(feeds, [name], {cut.step.tensor: x for cut, x in inner})
        got = self._models.of_target(
            feeds, [their_name], {str(cut.theirs.origin): cut.layout.outward(x) for cut, x in inner}
        )
        if name not in expected or their_name not in got:
            raise Error("a runtime does not show the result")
        return expected[name], region.result.layout.inward(got[their_name], expected[name])

    def _differ(self, region: SharedPart, contents: Contents, expected: Array, got: Array) -> bool:
        if floor_used(expected, got) <= _MARGIN:
            return False
        is_float = dtypes.is_float(expected.dtype)
        if is_float and not (
            np.isfinite(working(expected)).all() and (expected.itemsize > 2 or np.isfinite(working(got)).all())
        ):
            return False
        replay, goal = Replay(self._ours, Shown({}, {}, {}, {})), region.result.step.value
        for value, content in self._known(region, contents).items():
            replay.know(value, content, content)
        replay.run([goal], _RUNS)
        spread = replay.bounds[goal].source
        if not is_float and any(map(leaves_order_open, region.nodes)) and (spread.is_unsteady or np.any(spread.reach)):
            return False  # a few runs cannot show every order of equal scores
        with np.errstate(all="ignore"):
            return bool(replay.bounds[goal].used(expected, got).max(initial=0) > (_MARGIN if is_float else 1))

    def _finding(self, region: SharedPart, contents: Contents, expected: Array, got: Array) -> Finding:
        step = region.result.step
        step.expected, step.counterpart = expected, Counterpart.plain(str(region.result.theirs.origin), got)
        step.used = floor_used(expected, got)
        for cut in region.inputs:
            cut.step.expected, cut.step.counterpart = contents.get(cut.step.value, cut.content), None
        return Search(self._models, self._replay, self._feeds).at("jump", step, [cut.step for cut in region.inputs])


def _off_edges(x: Array) -> Array:
    """Round numbers lie halfway between two steps of quantisation, where either is right."""
    return (working(x) * 1.0137).astype(x.dtype) if dtypes.is_float(x.dtype) else x


def _is_free(cut: Cut, usage: Usage) -> bool:
    return (
        not usage.limits and not usage.sets_sizes and (dtypes.is_float(cut.content.dtype) or cut.content.itemsize == 1)
    )
