"""Runs a source and a target side by side, and reaches a verdict."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

from graphferry.formats.format import Format, Source
from graphferry.formats.options import Reading
from graphferry.formats.summary import Ports
from graphferry.ir.errors import Error
from graphferry.ir.graph import Graph
from graphferry.verification.judging.comparison import Tolerance
from graphferry.verification.judging.judgement import judge
from graphferry.verification.locating.divergence import Search
from graphferry.verification.locating.repro import check_folder, write_repro
from graphferry.verification.reporting.report import Divergence, Report, TensorError
from graphferry.verification.running.binding import BoundTarget
from graphferry.verification.running.loading import SourceSide, TargetSide, runtime_for, target_runtime_for
from graphferry.verification.running.ports import interface_of
from graphferry.verification.running.process import RuntimeLost, RuntimeProcess
from graphferry.verification.running.runners import Runner
from graphferry.verification.sampling.data import read_samples
from graphferry.verification.sampling.trials import Trial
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
        self._tolerance = Tolerance(settings.rtol, settings.atol)
        self._source_format, self._target_format = source_format, target_format
        self._stack = ExitStack()
        if settings.repro is not None:
            check_folder(Path(settings.repro))
        self._notes: list[str] = []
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
        interface = interface_of(self._graph)
        bound = self._target_side.open(target, interface)
        self.evidence = Evidence(target_names=Ports(*(dict.fromkeys(names, "") for names in bound.own_names)))
        source = self._source_side.runner()
        trials = self._source_side.trials(source, self._samples)
        notes = [*self._target_side.notes, *self._source_side.notes]
        if not trials:
            return Report(source_label, target.label, "unchecked", notes=notes)
        try:
            judgement = judge(interface.outputs, trials, bound, self._tolerance)
        except RuntimeLost as error:
            error.locate(file=target.label)
            raise
        divergence = self._divergence(judgement.failed, source, bound, target) if judgement.failed else None
        if divergence is None and self._settings.traces:
            self._trace((judgement.failed or trials)[0], source, bound, target)
        is_proof = all(isinstance(runner, RuntimeProcess) for runner in (source, bound.runner))
        verdict = judgement.verdict(is_proof=is_proof, is_excused=divergence is not None and divergence.is_harmless)
        notes += [*self._notes, *judgement.notes]
        runtimes = (source.runtime, bound.runtime)
        return Report(source_label, target.label, verdict, *runtimes, len(trials), judgement.outputs, notes, divergence)

    def _search(self, source: Runner, bound: BoundTarget, target: TargetFile) -> Search:
        outputs = None if target.model.format.lists_outputs else [*dict.fromkeys(bound.outputs.values())]
        return Search(self._graph, source, bound, target.model.read(Reading(outputs=outputs)))

    def _trace(self, trial: Trial, source: Runner, bound: BoundTarget, target: TargetFile) -> None:
        try:
            self.evidence = self.evidence._replace(trace=self._search(source, bound, target).trace(trial))
        except Error as error:
            self._notes.append(f"The error along the graph could not be measured: {error.cause}")

    def _divergence(
        self, failed: list[Trial], source: Runner, bound: BoundTarget, target: TargetFile
    ) -> Divergence | None:
        """The first that is a fault; or a harmless one, if all are."""
        try:
            search = self._search(source, bound, target)
            for trial in failed:
                finding = search.run(trial, self._tolerance)
                if finding is None or not finding.divergence.is_harmless:
                    break
        except Error as error:
            self._notes.append(f"The first divergence could not be located: {error.cause}")
            return None
        if finding is not None and self._settings.repro is not None:
            try:
                write_repro(
                    Path(self._settings.repro),
                    finding,
                    trial.feeds,
                    source,
                    self._source,
                    self._reading,
                    self._excerpt_format,
                )
                self._notes.append(f"That node, with its inputs, is in {self._settings.repro}.")
            except (Error, OSError) as error:
                self._notes.append(f"The node could not be written to {self._settings.repro}: {error}")
        return finding and finding.divergence
