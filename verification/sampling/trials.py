"""Finds inputs that the source accepts and that tell something, and records its answers."""

import contextlib
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from graphferry.formats.runtime import Rejected
from graphferry.ir.errors import BadArgument
from graphferry.ir.graph import Graph
from graphferry.verification import dataflow
from graphferry.verification.judging.comparison import Tolerance, compare, is_inexact, widened
from graphferry.verification.running.runners import ExecutorRunner, Runner
from graphferry.verification.sampling.costs import Costs
from graphferry.verification.sampling.samples import Feeds, Sampler, Style
from graphferry.verification.sampling.sizes import SizeChooser, Sizes, with_ranks

_BATCHES_BY_ROUND = ((3, 2, 1), (1, 2))
_FEW_BATCHES_BY_ROUND = ((1, 2), (2, 1))
_DEAR = 0.1  # seconds for one run
_MOST_SIZES_TRIED = 24
_MOST_WASTED, _CHEAP = 2, 0.01  # estimated seconds: after that much on rejected sizes, only cheap ones are tried
_MOST_KNOBS = 4  # numbers that may scale the noise, such as a temperature
_REPEATS = 3  # runs in which a random output must show itself


class Trial(NamedTuple):
    feeds: Feeds
    expected: dict[str, Any]
    random: frozenset[str]  # the outputs that change from run to run

    @property
    def flaws(self) -> int:
        return sum(name in self.random or not _is_finite(result) for name, result in self.expected.items())


class Recipe(NamedTuple):
    """How a sample that the source accepts was made."""

    chooser: SizeChooser
    sampler: Sampler
    sizes: Sizes
    style: Style


class TrialFinder:
    def __init__(self, graph: Graph, source: Runner) -> None:
        self._graph, self._source = graph, source
        self._names = [str(value.name) for value in graph.outputs]
        random = dataflow.random_values(graph)
        self._suspects = [name for name, result in zip(self._names, graph.results, strict=True) if result in random]
        self.rejection: Rejected | None = None  # the source's first complaint
        self.silencers: Feeds = {}  # the inputs that were set so as to turn randomness off
        self.recipes: list[Recipe] = []  # of the trials that were generated

    def given(self, samples: Iterable[Feeds]) -> list[Trial]:
        try:
            return [self.run(feeds) for feeds in samples]
        except Rejected as error:
            raise BadArgument(f"{self._source.runtime} rejects the given data: {error.cause}") from None

    def generated(self) -> list[Trial]:
        """Two, which differ in each dynamic dim where the source allows; fewer if it rejects what is tried."""
        variants = [(SizeChooser(graph), Sampler(graph)) for graph in with_ranks(self._graph)]
        is_dear = Costs(self._graph).of(variants[0][0].candidates((1,), avoid={})[0]) > _DEAR
        costs, wasted = {chooser: Costs(chooser.graph) for chooser, _ in variants}, 0.0
        trials: list[Trial] = []
        earlier: Sizes = {}
        for batches in (_FEW_BATCHES_BY_ROUND if is_dear else _BATCHES_BY_ROUND)[: 2 if self._graph.inputs else 1]:
            plans = [
                (not chooser.fits(sizes), place, chooser, sampler, sizes)
                for chooser, sampler in variants
                for place, sizes in enumerate(chooser.candidates(batches, avoid=earlier)[:_MOST_SIZES_TRIED])
            ]
            ordered = [plan[1:] for plan in sorted(plans, key=lambda plan: plan[:2])]
            for place, chooser, sampler, sizes in [*ordered, *([(0, *variants[0], earlier)] if trials else [])]:
                cost = costs[chooser].of(sizes)
                if (wasted > _MOST_WASTED and cost > _CHEAP and sizes is not earlier) or not chooser.is_affordable(
                    sizes
                ):
                    continue
                recipe = Recipe(chooser, sampler, sizes, Style.WILD if trials else Style.SPANNING)
                if trial := self._best_at(recipe, is_likely=place == 0 or bool(trials)):
                    trials.append(trial)
                    variants, earlier = [(chooser, sampler)], sizes
                    break
                wasted += cost
            if not trials:
                return []
        return trials

    def _best_at(self, recipe: Recipe, *, is_likely: bool) -> Trial | None:
        """Tamer values are used only where wilder ones are rejected, or give NaN or noise."""
        best: Trial | None = None
        # The first sizes are the likeliest to be valid, so the last resorts are tried at those alone.
        resorts = (Style.ZERO, Style.RISING, Style.FALLING) if is_likely else ()
        for style in (recipe.style, Style.TAME, Style.PLAIN, *resorts):
            if best is not None and style in resorts:
                break
            try:
                trial = self.run(recipe.sampler.draw(recipe.sizes, style))
            except Rejected as error:
                self.rejection = self.rejection or error
                continue
            if best is None or trial.flaws < best.flaws:
                best, recipe = trial, recipe._replace(style=style)
            if not best.flaws:
                break
        self.recipes += [recipe] if best else []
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
                if not (quiet := self.run(trial.feeds | turned)).flaws:
                    self.silencers = turned
                    return quiet
        return trial

    def run(self, feeds: Feeds) -> Trial:
        expected = dict(zip(self._names, self._source.run(feeds, self._names), strict=True))
        if isinstance(self._source, ExecutorRunner):  # a seeded op repeats itself here, but not in another runtime
            return Trial(feeds, expected, frozenset(self._suspects))
        random: set[str] = set()
        for _ in range(_REPEATS):
            if steady := [name for name in self._suspects if name not in random]:
                pairs = zip(steady, self._source.run(feeds, steady), strict=True)
                random.update(name for name, again in pairs if compare(expected[name], again, Tolerance(1e-6, 0)).fault)
        return Trial(feeds, expected, frozenset(random))

    def knobs(self, trial: Trial) -> Feeds:
        """The small inputs of a model that draws random numbers. Others than these may let the noise in."""
        small = {name: x for name, x in trial.feeds.items() if isinstance(x, np.ndarray) and x.size <= _MOST_KNOBS}
        return small if self._suspects else {}

    def notes(self, trials: list[Trial]) -> list[str]:
        notes = []
        if not trials:
            names = ", ".join(repr(value.name) for value in self._graph.inputs)
            why = (
                f"{self._source.runtime} rejects every generated sample: {self.rejection.cause}"
                if self.rejection
                else "Every sample that fits the model would take too much memory."
            )
            notes += [why, f"Give data for {names} with --data samples.npz."]
        if self.silencers:
            listed = ", ".join(map(repr, self.silencers))
            notes.append(f"The model is random. It was checked with that turned off, by zeros in {listed}.")
        return notes


def _is_finite(result: Any) -> bool:
    return (
        not isinstance(result, np.ndarray) or not is_inexact(result.dtype) or bool(np.isfinite(widened(result)).all())
    )
