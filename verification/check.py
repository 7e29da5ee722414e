"""Puts a target to the test: on ordinary samples, on samples drawn from both graphs, and last at inner tensors."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from graphferry.formats.runtime import Rejected, RuntimeLost
from graphferry.ir.errors import Error
from graphferry.verification.coverage.feeding import Feeder
from graphferry.verification.coverage.ledger import Ledger
from graphferry.verification.coverage.paths import Path
from graphferry.verification.examiner import Examination, Examiner
from graphferry.verification.judging.bounds import are_alike
from graphferry.verification.judging.comparison import Difference, Tolerance, compare, is_inexact
from graphferry.verification.judging.judgement import Judgement, failed, random_difference, summed_up, why_weak
from graphferry.verification.judging.replay import Replay
from graphferry.verification.judging.rounding import working
from graphferry.verification.judging.twins import is_plainly_apart
from graphferry.verification.locating.divergence import Finding, Search
from graphferry.verification.model_pair import ModelPair
from graphferry.verification.reporting.names import without_calls
from graphferry.verification.reporting.report import Coverage, TensorError
from graphferry.verification.running.ports import Port
from graphferry.verification.sampling.exploring import Explorer, Lead, named_sizes
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.sampling.trials import Trial, TrialFinder
from graphferry.verification.sampling.usage import Usages
from graphferry.verification.settings import Settings

# Estimated seconds for further samples, and again for feeding. `verify` is given a file that anyone may have written.
_SECONDS_FOR_OWN, _SECONDS_FOR_FOREIGN = 0.3, 3.0
_SECONDS_FOR_URGENT = 10.0
_MOST_SAMPLES = 300


class Check:
    def __init__(self, models: ModelPair, ports: list[Port], finder: TrialFinder, settings: Settings) -> None:
        self._models, self._ports, self._finder, self._settings = models, ports, finder, settings
        self._tolerance = Tolerance(settings.rtol, settings.atol)
        self._examiner = Examiner(models, ports, self._tolerance, settings.timeout)
        self._seconds = _SECONDS_FOR_OWN if models.is_own else _SECONDS_FOR_FOREIGN
        self._differences: dict[str, list[Difference]] = {port.name: [] for port in ports}
        self._failure: Judgement | None = None
        self._hidden: Examination | None = None  # a fault that no output has shown so far
        self._first: tuple[Replay, Feeds] | None = None
        self.trials: list[Trial] = []
        self.finding: Finding | None = None
        self.notes: list[str] = []

    @cached_property
    def _ledger(self) -> Ledger | None:
        with contextlib.suppress(Error):  # the executor lacks an op
            return Ledger(self._models)
        return None

    @property
    def _has_failed(self) -> bool:
        return self._failure is not None or any(x.fault for each in self._differences.values() for x in each)

    def run(self, trials: Sequence[Trial]) -> Judgement:
        """`trials` are the ordinary ones. Others are added unless the user gave these."""
        self._models.costs.learn(trials[0].feeds, trials[0].expected)
        for trial in trials:
            if not self._has_failed:
                self._judge(trial, None)
        if not self._has_failed and self._finder.recipes:
            self._explore(trials[0])
        if not self._has_failed and self._hidden is not None:
            self._record(self._hidden.faults, self._hidden.finding)
        if not self._has_failed:
            self._feed()
        if not self._has_failed:
            self._doubt_hidden()
        return self._failure or summed_up(self._ports, self.trials, self._differences)

    def _doubt_hidden(self) -> None:
        """Outputs that never vary cannot vouch for a tensor before them that the two models compute differently."""
        if self._first is None or self._ledger is None:
            return
        replay = self._first[0]
        answers = {x.name: [trial.expected[x.name] for trial in self.trials] for x in self._ports}
        idle = {name for name, each in answers.items() if why_weak(name, each)}
        for step in replay.steps.values() if idle else ():
            if step.is_named_alike and is_plainly_apart(step) and idle.issuperset(replay.outputs_of(step)):
                self._ledger.doubt_hidden(step)
                return

    def coverage(self) -> Coverage | None:
        """None after a fault, at which the check stops."""
        steps = self._first[0].steps.values() if self._first else ()
        inner = sum(bool(step.nodes) and step.is_paired and not step.outputs for step in steps)
        return None if self._has_failed or self._ledger is None else self._ledger.coverage(inner)

    def trace(self) -> list[TensorError]:
        return Search(self._models, *self._first).trace() if self._first else []

    def _follow(self, feeds: Feeds) -> Path | None:
        cost = self._models.costs.of(self._models.costs.sizes_of(feeds))
        self._examiner.spent += 3 * cost
        return self._ledger.follower.follow(feeds, 2 + 100 * cost) if self._ledger else None

    def _is_fair(self, trial: Trial, lead: Lead | None) -> bool:
        """A generated sample on which the source overflows proves nothing."""
        if not self._finder.recipes:
            return True
        path = self._follow(trial.feeds)
        return (lead is None or self._ledger is None) if path is None else path.is_fair

    def _judge(self, trial: Trial, lead: Lead | None) -> None:
        names = [port.name for port in self._ports]
        try:
            results = dict(zip(names, self._models.target.run(trial.feeds, names), strict=True))
        except (Rejected, RuntimeLost) as error:
            if lead is None and isinstance(error, RuntimeLost):
                raise
            if lead is None or (_has_elements(trial) and not trial.flaws and self._is_fair(trial, lead)):
                self.trials.append(trial)
                self._failure = failed(self._ports, self._models.target, error)
                self._note_sample(trial, lead)
            return
        got = {
            name: x if lead is None else _where_finite(trial.expected[name], x)
            for name, x in results.items()
            if name not in trial.random
        }
        found = Examination({})
        if lead is None or self._examiner.apart(trial, got):
            cost = 4 * self._models.costs.of(self._models.costs.sizes_of(trial.feeds))  # two runs that show tensors
            if self._first is None or self._examiner.spent + cost < self._seconds or self._examiner.apart(trial, got):
                found = self._examiner.examine(trial, got, is_thorough=self._settings.traces and self._first is None)
            if found.faults and not self._is_fair(trial, lead) and (lead is not None or not trial.flaws):
                return
        self.trials.append(trial)
        if self._ledger is not None and not self._ledger.is_complete and (path := self._follow(trial.feeds)):
            self._ledger.enter(path)
        if self._first is None and found.replay is not None:
            self._first = found.replay, trial.feeds
        for port in self._ports:
            if port.name in trial.random and (
                fault := random_difference(port, trial.expected[port.name], results[port.name])
            ):
                self._record({port.name: fault}, None)
            elif port.name in got and (lead is None or port.name in found.faults):
                largest = compare(trial.expected[port.name], got[port.name], self._tolerance).error
                self._differences[port.name].append(Difference(largest, None))
        if found.is_hidden:
            self._hidden = self._hidden or found
        elif found.faults:
            self._record(found.faults, found.finding)
            self._note_sample(trial, lead)
        elif lead is None:
            self.finding = self.finding or found.finding

    def _record(self, faults: dict[str, str], finding: Finding | None) -> None:
        for name, fault in faults.items():
            self._differences[name].append(Difference(0.0, fault))
        self.finding = finding

    def _note_sample(self, trial: Trial, lead: Lead | None) -> None:
        if lead is not None:
            shapes = ", ".join(
                f"{name} {list(x.shape)}" for name, x in trial.feeds.items() if isinstance(x, np.ndarray)
            )
            self.notes.append(f"Ordinary samples agree. The difference shows on one with {lead.label}: {shapes}.")

    def _leads(self, base: Trial) -> Iterator[Lead]:
        models, recipe = self._models, self._finder.recipes[0]
        ours, theirs = [models.graph], list(filter(None, [models.target_graph]))
        if self._ledger is not None and models.costs.of(recipe.sizes) < self._seconds:  # else few samples will run
            ours.append(models.program.graph)
            theirs += [models.target_program.graph] if models.target_program else []
        usage = dict(recipe.sampler.usage)
        for graph in ours[1:]:
            usages = Usages(graph)
            usage = {str(x.name): usage[str(x.name)].joined(usages.of(x)) for x in graph.inputs}
        for graph in theirs:
            usages = Usages(graph)
            usage |= {
                name: usage[name].joined(usages.of(x), is_other=True) for name, x in models.target_inputs(graph).items()
            }
        explorer = Explorer(recipe, base.feeds, usage, models.costs, fixed=self._finder.knobs(base))
        sizes = [named_sizes(graph) for graph in (models.graph, models.target_graph or models.graph)]
        keys, forests = (self._ledger.open_keys, bool(self._ledger.open_forests)) if self._ledger else ({}, False)
        return explorer.leads(sizes, keys, forests=forests)

    def _explore(self, base: Trial) -> None:
        costs, examiner, ledger = self._models.costs, self._examiner, self._ledger
        usual, examiner.spent = costs.of(self._finder.recipes[0].sizes), 0
        for lead in self._leads(base):
            is_wanted = lead.is_urgent or (ledger is not None and not ledger.is_complete)
            left = (_SECONDS_FOR_URGENT if is_wanted else self._seconds) - examiner.spent
            if self._has_failed or len(self.trials) >= _MOST_SAMPLES or (not is_wanted and left < 2 * usual):
                return
            for feeds in map(self._finder.recipes[0].sampler.feedable, lead.options):
                cost = costs.of(costs.sizes_of(feeds))
                # A loop that the source cannot leave would take until the timeout.
                if 2 * cost > left or (
                    ledger is not None and ledger.follower.has_open_loop and not self._follow(feeds)
                ):
                    continue
                examiner.spent += 2 * cost
                with contextlib.suppress(Rejected, RuntimeLost):
                    trial = self._finder.run(feeds)
                    trial = trial._replace(random=trial.random | base.random)  # it may repeat itself by chance
                    self._judge(trial, lead)
                    if ledger is not None and lead.forest in ledger.open_forests:
                        ledger.open_forests.remove(lead.forest)
                    if trial.flaws <= base.flaws:
                        break

    def _feed(self) -> None:
        models, ledger = self._models, self._ledger
        if self._first is None or ledger is None:
            return
        is_cheap = models.costs.of(models.costs.sizes_of(self._first[1])) < self._seconds / 6
        searches = not self._tolerance.is_given and (is_cheap or not models.is_own)
        if (not searches and ledger.is_complete and not ledger.open_forests) or models.target_program is None:
            return
        feeder = Feeder(models, models.target_program, *self._first)
        finding = ledger.close(feeder, *self._first)
        for trouble in feeder.search(self._seconds) if searches and finding is None else ():
            if finding := trouble.finding:
                break
            ledger.doubt(trouble.region)
        if finding is not None:
            fault = f"it follows from {without_calls(finding.step.tensor)!r}, which differs"
            self._record(dict.fromkeys(self._first[0].outputs_of(finding.step), fault), finding)
            self.notes.append("No sample of the inputs showed it, so both models were fed directly at inner tensors.")


def _has_elements(trial: Trial) -> bool:
    return all(x.size for x in trial.expected.values() if isinstance(x, np.ndarray))


def _where_finite(expected: Any, got: Any) -> Any:
    """`got`, but with the source's own NaNs and infinities."""
    if not (isinstance(expected, np.ndarray) and isinstance(got, np.ndarray) and is_inexact(expected.dtype)):
        return got
    is_finite = np.isfinite(working(expected))
    return np.where(is_finite, got, expected) if are_alike(expected, got) and not is_finite.all() else got
