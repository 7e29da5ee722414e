"""Judges a file of any tool by what it loses, against its source or a record of that."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from graphferry.formats.format import Source
from graphferry.formats.options import Reading
from graphferry.formats.runtime import Rejected
from graphferry.ir.errors import BadArgument, Error
from graphferry.ir.graph import Graph
from graphferry.verification.accuracy.bench import Bench, latencies, needs_exact_run, ports_in, size_of
from graphferry.verification.accuracy.figures import Accuracy, Change
from graphferry.verification.accuracy.measuring import answered, judged, measure
from graphferry.verification.accuracy.narrow_ports import FloatPorts
from graphferry.verification.accuracy.sample_sets import SampleSet
from graphferry.verification.reporting.report import Report
from graphferry.verification.running.loading import SourceSide, runtime_for
from graphferry.verification.running.ports import Interface
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.sampling.trials import Trial
from graphferry.verification.settings import Settings, TargetFile

FLOOR = 6  # dB, where no budget is named: the noise is then half as large as the signal


class LossCheck:
    def __init__(
        self, stack: ExitStack, file: TargetFile, interface: Interface, settings: Settings, min_snr: float | None
    ) -> None:
        self._stack, self._file, self._interface = stack, file, interface
        self._settings, self._min_snr = settings, min_snr
        self._target: FloatPorts | None = None
        ports = ports_in(file.model)
        if ports or min_snr is not None:
            self._bench = Bench(stack, file.model.format, settings)
            self._target = self._bench.open(file, interface, ports)

    @property
    def has_narrow_ports(self) -> bool:
        """Where the source's are wider. Such a file is not meant to be equivalent."""
        return self._target is not None and bool(self._target.ports)

    def against_source(self, label: str, source: Source, graph: Graph, reading: Reading) -> Report:
        settings, target = replace(self._settings, exact=needs_exact_run(graph)), self._target
        assert target is not None
        side = SourceSide(self._stack.enter_context(runtime_for(source.format, settings)), settings)
        side.load(source, graph, reading)
        original, rng = side.runner(), np.random.default_rng(0)
        samples: SampleSet | list[Feeds]
        if settings.data is None:
            samples = [target.within_range(trial.feeds, rng) for trial in side.trials(original, None)]
        else:
            samples = SampleSet(settings.data, graph, "--data")
        report = Report(label, self._file.label, "unchecked", original.runtime, notes=side.notes)
        if not samples:
            return report
        measured_on = "generated" if settings.data is None else "given"
        report = self.against(report, answered(original, graph, samples), measured_on)
        assert report.accuracy is not None
        times = latencies(original, target, next(iter(samples)), [port.name for port in self._interface.outputs])
        sizes = Change(size_of(source), size_of(self._file.model)) if source.path else None
        return replace(report, accuracy=replace(report.accuracy, size_bytes=sizes, latency_seconds=times))

    def against(self, report: Report, trials: Iterable[Trial], measured_on: str) -> Report:
        """`report` names the source and its runtime."""
        target = self._target
        assert target is not None
        try:
            meters = measure(self._interface.outputs, trials, target)
        except Rejected as error:
            cause = f"{target.runtime} cannot run it on the source's inputs: {error.cause}"
            remedy = "If its inputs have other shapes, say so with --shape, --channels-first or --channels-last."
            raise BadArgument(cause, remedy=remedy, file=self._file.label) from None
        except Error as error:
            error.locate(file=self._file.label)
            raise
        notes = list(dict.fromkeys([*report.notes, *self._bench.notes]))
        report = replace(report, verdict="approximate", target_runtime=target.runtime, notes=notes)
        return judged(report, meters, Accuracy(None, self._min_snr, measured_on, ports=target.ports), FLOOR)
