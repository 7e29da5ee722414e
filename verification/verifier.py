"""Runs a source and a target side by side, and reaches a verdict."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from graphferry.formats.format import Format, Source
from graphferry.formats.options import Reading
from graphferry.formats.runtime import Rejected
from graphferry.formats.summary import Ports
from graphferry.ir.errors import BadArgument, Error
from graphferry.ir.graph import Graph
from graphferry.verification.check import Check
from graphferry.verification.locating.divergence import Finding
from graphferry.verification.locating.repro import check_folder, write_repro
from graphferry.verification.model_pair import ModelPair
from graphferry.verification.reporting.report import Report, TensorError
from graphferry.verification.running.binding import BoundTarget
from graphferry.verification.running.calls import successive_calls
from graphferry.verification.running.loading import SourceSide, TargetSide, runtime_for, target_runtime_for
from graphferry.verification.running.ports import Port, interface_of
from graphferry.verification.running.process import RuntimeLost, RuntimeProcess
from graphferry.verification.running.runners import Runner
from graphferry.verification.sampling.data import read_samples
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.sampling.trials import TrialFinder
from graphferry.verification.settings import Settings, TargetFile


class Evidence(NamedTuple):
    """What a verification learns for the page, beside its report."""

    trace: Sequence[TensorError] = ()
    target_names: Ports | None = None  # as the target's runtime lists them


class Verifier:
    """Both runtimes start up as soon as this is entered, so that they do it during the conversion."""

    def __init__(
        self, settings: Settings, source_format: Format, target_format: Format, excerpt_format: Format
    ) -> None:
        self._excerpt_format = excerpt_format
        self._settings = settings
        self._source_format, self._target_format = source_format, target_format
        self._stack = contextlib.ExitStack()
        if settings.repro is not None:
            check_folder(Path(settings.repro))
        self.evidence = Evidence()

    def __enter__(self) -> Self:
        target = self._stack.enter_context(target_runtime_for(self._target_format, self._settings))
        source = self._stack.enter_context(runtime_for(self._source_format, self._settings))
        self._source_side = SourceSide(source, self._settings)
        self._target_side = TargetSide(target, self._settings)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def load_source(self, source: Source, graph: Graph, reading: Reading) -> None:
        """`graph` was imported from `source` with the arguments `reading`."""
        self._source, self._graph, self._reading = source, graph, reading
        self._samples = None if self._settings.data is None else read_samples(self._settings.data, graph)
        self._source_side.load(source, graph, reading)

    def check(self, source_label: str, target: TargetFile) -> Report:
        interface, wanted = interface_of(self._graph), self._reading.signature
        if wanted and any(wanted in names for names in target.model.format.signatures(target.model).values()):
            target = replace(target, signature=wanted)
        bound = self._target_side.open(target, interface)
        self.evidence = Evidence(target_names=Ports(*(dict.fromkeys(names, "") for names in bound.own_names)))
        compare, side = partial(self._compare, source_label, target, bound, interface.outputs), self._source_side
        source, report = side.runner(may_fall_back=True), None
        if not side.is_on_fallback:
            report = compare(source)
            if report.verdict != "unchecked" or (other := side.fallback()) is None:
                return report
            source = other
        # The fallback has faults of its own, so only its agreement counts.
        with contextlib.suppress(BadArgument):
            second = compare(source)
            if second.verdict not in ("differs", "unchecked"):
                return second
        return report if report is not None else compare(side.executor())

    def _compare(
        self, source_label: str, target: TargetFile, bound: BoundTarget, ports: list[Port], source: Runner
    ) -> Report:
        finder = TrialFinder(self._graph, source)
        trials = self._source_side.trials(source, self._samples, finder)
        notes = [*self._target_side.notes, *self._source_side.notes]
        if not trials:
            return Report(source_label, target.label, "unchecked", notes=notes)
        with contextlib.suppress(Rejected):
            trials += map(finder.run, successive_calls(self._graph, source, trials[0].feeds))
        models = ModelPair(self._graph, self._source.format, source, target, bound)
        check = Check(models, ports, finder, self._settings)
        try:
            with np.errstate(all="ignore"):
                judgement = check.run(trials)
                trace = check.trace() if self._settings.traces else []
        except RuntimeLost as error:
            error.locate(file=target.label)
            raise
        self.evidence = self.evidence._replace(trace=trace)
        coverage, finding = check.coverage(), check.finding
        gaps = coverage.gaps if coverage else []
        is_proof = all(isinstance(runner, RuntimeProcess) for runner in (source, bound.runner))
        notes += [*_caveats(models, trials[0].feeds), *models.notes, *check.notes, *self._repro(finding, source)]
        notes = list(dict.fromkeys([*notes, *judgement.notes, *gaps]))
        verdict = judgement.verdict(is_proof=is_proof, has_gaps=bool(gaps))
        evidence = len(check.trials), judgement.outputs, notes, finding and finding.divergence, coverage
        return Report(source_label, target.label, verdict, source.runtime, bound.runtime, *evidence)

    def _repro(self, finding: Finding | None, source: Runner) -> list[str]:
        """Write it, if that is asked for. Gives the notes on that."""
        if finding is None or (folder := self._settings.repro) is None:
            return []
        try:
            write_repro(Path(folder), finding, source, self._source, self._reading, self._excerpt_format)
        except (Error, OSError) as error:
            return [f"The node could not be written to {folder}: {error}"]
        return [f"That node, with its inputs, is in {folder}."]


def _caveats(models: ModelPair, feeds: Feeds) -> Iterator[str]:
    for runner, own in ((models.source, feeds), (models.target.runner, models.target.feeds_for(feeds))):
        if isinstance(runner, RuntimeProcess):
            with contextlib.suppress(Error):
                yield from runner.probe.caveats(own)
