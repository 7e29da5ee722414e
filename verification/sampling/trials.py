"""Finds inputs that the source accepts and that tell something, and records its answers."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir.errors import BadArgument
from graphferry.ir.graph import Graph, Node
from graphferry.ir.registry import may_be_random
from graphferry.ir.value import Value
from graphferry.verification.judging.comparison import Tolerance, compare, is_inexact, widened
from graphferry.verification.running.process import Rejected
from graphferry.verification.running.runners import ExecutorRunner, Runner
from graphferry.verification.sampling.branches import Branches
from graphferry.verification.sampling.samples import Feeds, Sampler, Style
from graphferry.verification.sampling.sizes import SizeChooser, Sizes, with_ranks

_BATCHES_BY_ROUND = ((3, 2, 1), (1, 2))
_MOST_SIZES_TRIED = 24
_MOST_KNOBS = 4  # numbers that may scale the noise, such as a temperature
_REPEATS = 3  # runs in which a random output must show itself


class Trial(NamedTuple):
    feeds: Feeds
    expected: dict[str, Any]
    random: frozenset[str]  # the outputs that change from run to run

    @property
    def flaws(self) -> int:
        return sum(name in self.random or not _is_finite(result) for name, result in self.expected.items())


class TrialFinder:
    def __init__(self, graph: Graph, source: Runner) -> None:
        self._graph, self._source = graph, source
        self._names = [str(value.name) for value in graph.outputs]
        self._suspects = _downstream_of_randomness(graph)
        self.rejection: Rejected | None = None  # the source's first complaint
        self.branches = Branches(graph)
        self.silencers: list[str] = []  # the inputs that were set so as to turn randomness off

    def given(self, samples: Iterable[Feeds]) -> list[Trial]:
        try:
            trials = [self._run(feeds) for feeds in samples]
        except Rejected as error:
            raise BadArgument(f"{self._source.runtime} rejects the given data: {error.cause}") from None
        for trial in trials:
            self.branches.follow(trial.feeds)
        return trials

    def generated(self) -> list[Trial]:
        """Two, which differ in each dynamic dim where the source allows; fewer if it rejects what is tried."""
        variants = [(SizeChooser(graph), Sampler(graph)) for graph in with_ranks(self._graph)]
        trials: list[Trial] = []
        earlier: Sizes = {}
        for batches in _BATCHES_BY_ROUND[: 2 if self._graph.inputs else 1]:
            plans = [
                (not chooser.fits(sizes), place, chooser, sampler, sizes)
                for chooser, sampler in variants
                for place, sizes in enumerate(chooser.candidates(batches, avoid=earlier)[:_MOST_SIZES_TRIED])
            ]
            ordered = [plan[2:] for plan in sorted(plans, key=lambda plan: plan[:2])]
            for chooser, sampler, sizes in [*ordered, *([(*variants[0], earlier)] if trials else [])]:
                if trial := self._best_at(sampler, sizes):
                    trials.append(trial)
                    variants, earlier = [(chooser, sampler)], sizes
                    break
            if not trials:
                return []
            self.branches.follow(trials[-1].feeds)
        return trials + list(self._for_branches(variants[0][1], earlier))

    def _for_branches(self, sampler: Sampler, sizes: Sizes) -> Iterator[Trial]:
        for style in (*Style, Style.WILD, Style.WILD):
            if not self.branches.one_sided or not self._graph.inputs:
                return
            with contextlib.suppress(Rejected):
                trial = self._run(sampler.draw(sizes, style))
                if self.branches.follow(trial.feeds):
                    yield trial

    def _best_at(self, sampler: Sampler, sizes: Sizes) -> Trial | None:
        """Tamer values are used only where wilder ones are rejected, or give NaN or noise."""
        best: Trial | None = None
        for style in (Style.WILD, Style.TAME, Style.PLAIN):
            try:
                trial = self._run(sampler.draw(sizes, style))
            except Rejected as error:
                self.rejection = self.rejection or error
                continue
            if best is None or trial.flaws < best.flaws:
                best = trial
            if not best.flaws:
                break
        return self._without_noise(best) if best is not None and best.random else best

    def _without_noise(self, trial: Trial) -> Trial:
        """A model that draws random numbers often has a small input that turns them off when it is 0."""
        floats = {name: x for name, x in trial.feeds.items() if isinstance(x, np.ndarray) and x.dtype.kind == "f"}
        knobs = {name: x for name, x in floats.items() if x.size <= _MOST_KNOBS}
        count = sum(x.size for x in knobs.values())
        if (
            isinstance(self._source, ExecutorRunner)
            or not 0 < count <= _MOST_KNOBS
            or knobs.keys() == trial.feeds.keys()
        ):
            return trial
        for setting in sorted(itertools.product((1, 0), repeat=count), key=sum, reverse=True)[1:]:
            numbers = iter(setting)
            turned = {name: np.fromiter(numbers, x.dtype, x.size).reshape(x.shape) for name, x in knobs.items()}
            with contextlib.suppress(Rejected):
                if not (quiet := self._run(trial.feeds | turned)).flaws:
                    self.silencers = list(knobs)
                    return quiet
        return trial

    def _run(self, feeds: Feeds) -> Trial:
        expected = dict(zip(self._names, self._source.run(feeds, self._names), strict=True))
        if isinstance(self._source, ExecutorRunner):  # a seeded op repeats itself here, but not in another runtime
            return Trial(feeds, expected, frozenset(self._suspects))
        random: set[str] = set()
        for _ in range(_REPEATS):
            if steady := [name for name in self._suspects if name not in random]:
                pairs = zip(steady, self._source.run(feeds, steady), strict=True)
                random.update(name for name, again in pairs if compare(expected[name], again, Tolerance()).fault)
        return Trial(feeds, expected, frozenset(random))


def _is_finite(result: Any) -> bool:
    return (
        not isinstance(result, np.ndarray) or not is_inexact(result.dtype) or bool(np.isfinite(widened(result)).all())
    )


def _downstream_of_randomness(graph: Graph) -> list[str]:
    def draws(node: Node) -> bool:
        return any(map(may_be_random, [node.op, *(each.op for body in node.subgraphs for each in body.walk())]))

    tainted: set[Value | None] = set()
    for node in graph.nodes:
        if draws(node) or not tainted.isdisjoint(node.inputs):
            tainted.update(node.outputs)
    return [str(x.name) for x, result in zip(graph.outputs, graph.results, strict=True) if result in tainted]
