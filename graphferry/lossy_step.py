"""The part of `convert` that lowers precision, holds it to a budget, and has the loss measured."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from graphferry.detection import detect
from graphferry.executor import execute
from graphferry.exporter.staging import Staging
from graphferry.exporting import write
from graphferry.formats.format import Format
from graphferry.formats.options import Writing
from graphferry.formats.runtime import Rejected
from graphferry.ir.errors import Error, ExecutionFailed, Unsupported
from graphferry.ir.graph import Graph
from graphferry.ir.passes.interface import InterfaceEdits
from graphferry.ir.precision.layers import Layer
from graphferry.ir.precision.noise import decibels
from graphferry.ir.precision.options import Precision
from graphferry.ir.precision.reduction import Reduction
from graphferry.ir.precision.sensitivity import LayerCost
from graphferry.ir.progress import stage
from graphferry.verification.accuracy.bench import Bench, latencies, needs_exact_run, size_of
from graphferry.verification.accuracy.budget import by_benefit, fewest, meets
from graphferry.verification.accuracy.figures import Accuracy, Change, LayerLoss
from graphferry.verification.accuracy.measuring import Meter, answered, judged, measure
from graphferry.verification.accuracy.narrow_ports import FloatPorts, narrow_ports_of
from graphferry.verification.accuracy.sample_sets import SampleSet
from graphferry.verification.reporting.report import Report
from graphferry.verification.running.ports import interface_of
from graphferry.verification.sampling.data import repeatable
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.sampling.trials import TrialFinder
from graphferry.verification.settings import Settings, TargetFile

_MOST_TUNED = 64  # samples of the calibration data on which a budget must hold too
_MOST_RANGED = 16  # samples from which float16 learns what would overflow
_WEIGHED = 4  # samples on which the layers' costs are measured for the report; a budget takes four times as many


class LossyStep:
    def __init__(
        self, stack: ExitStack, precision: Precision, format: Format, writing: Writing, settings: Settings, verify: bool
    ) -> None:
        self._stack, self._precision, self._format, self._writing = stack, precision, format, writing
        self.settings = replace(settings, data=None if settings.data is None else repeatable(settings.data, stack))
        self.is_measured = verify or precision.min_snr is not None
        self._benches = [Bench(stack, format, settings) for _ in range(2 * self.is_measured)]

    def read_samples(self, graph: Graph, edits: InterfaceEdits) -> None:
        """Early, so that a fault in them costs no time."""
        self._calibration: SampleSet | None = None
        self._given: SampleSet | None = None
        self._measured_on = "generated"
        if (calibrate := self._precision.calibrate) is not None:
            self._calibration = SampleSet(repeatable(calibrate, self._stack), graph, "--calibrate", edits)
        if self.settings.data is not None:
            self._given, self._measured_on = SampleSet(self.settings.data, graph, "--data", edits), "given"
        elif self._calibration is not None:  # also where nothing is measured, so that the file is the same
            self._calibration, held = self._calibration.parted()
            self._given, self._measured_on = (held, "held-out") if held else (self._calibration, "calibration")

    @cached_property
    def _samples(self) -> Collection[Feeds]:
        """Those to measure on."""
        return self._given or [trial.feeds for trial in TrialFinder(self._graph, _InProcess(self._graph)).generated()]

    def _some_samples(self, count: int) -> Collection[Feeds]:
        known = self._calibration or self._given
        return known.spread(count) if known else list(self._samples)[:count]

    def lower(self, graph: Graph, original: TargetFile | None, path: Path, report: Report) -> tuple[TargetFile, Report]:
        """Write at `path`. `original` is `graph` as written in full precision, and `report` the verdict on that."""
        self._graph, self._label, precision = graph, report.target, self._precision
        self._reduction = reduction = self._study()
        wide, costs = reduction.cheap_wide_layers, list[LayerCost]()
        if is_measured := original is not None and report.verdict != "differs" and bool(self._samples):
            assert original is not None
            as_edited = replace(original, edits=InterfaceEdits())
            self._original = self._benches[0].open(as_edited, interface_of(graph), exact=needs_exact_run(graph))
            costs = reduction.costs(self._some_samples(_WEIGHED if precision.min_snr is None else 4 * _WEIGHED))
            wide = wide if precision.min_snr is None else self._within_budget(precision.min_snr, wide, costs)
        elif precision.min_snr is not None and report.verdict != "differs":
            raise Unsupported("no inputs could be generated to hold --min-snr on", remedy="Give some with --data.")
        file, lossy = self._written(wide, path)
        accuracy = Accuracy(
            precision.kind,
            precision.min_snr,
            ports=narrow_ports_of(lossy) if precision.io_dtype else [],
            layers=[_loss(cost, wide) for cost in costs],
            wide_layers=[layer.name for layer in wide],
            float_verdict=report.verdict,
        )
        notes = [*report.notes, *(file.written.notes if file.written else ()), *reduction.notes(wide)]
        report = replace(report, notes=list(dict.fromkeys(notes)), accuracy=accuracy)
        if not is_measured or original is None:
            return file, report if report.verdict == "differs" else replace(report, verdict="unchecked")
        return file, self._measured(report, accuracy, original, file, lossy)

    def _study(self) -> Reduction:
        kind, arithmetic = self._precision.kind, self._format.arithmetic(self._writing)
        samples: Collection[Feeds] = ()
        if kind == "int8" and self._calibration:
            samples = self._calibration
        elif kind == "float16" and arithmetic.computes_in_half:
            samples = self._some_samples(_MOST_RANGED)
        try:
            return Reduction(self._graph, self._precision, arithmetic, samples, _run, optimize=self._writing.optimize)
        except ExecutionFailed as error:
            if isinstance(samples, SampleSet):
                error.file, error.remedy = samples.latest, "Mend that sample, or leave it out."
            raise

    def _written(self, wide: Collection[Layer], path: Path) -> tuple[TargetFile, Graph]:
        lossy = self._reduction.applied(wide)
        stage("Writing")
        try:
            written = write(lossy, self._format, path, self._writing._replace(optimize=False))
        except Unsupported as error:
            if "int4" in error.cause:
                error.remedy = "Use --precision int8-weights, or leave --opset and --runtime out."
            raise
        return TargetFile(detect(path), self._label, InterfaceEdits(), written), lossy

    def _opened(self, file: TargetFile, lossy: Graph) -> FloatPorts:
        return self._benches[1].open(file, interface_of(self._graph), narrow_ports_of(lossy))

    def _meters(self, target: FloatPorts, samples: Iterable[Feeds]) -> list[Meter]:
        ports = interface_of(self._graph).outputs
        return measure(ports, answered(self._original, self._graph, samples), target)

    def _within_budget(self, min_snr: float, wide: list[Layer], costs: Sequence[LayerCost]) -> list[Layer]:
        """Each choice is written and run. If none is safely within the budget, one that is just within it will do."""
        order = [layer for layer in by_benefit(costs) if layer not in wide]
        sets = [self._samples, *([self._calibration.spread(_MOST_TUNED)] if self._calibration else [])]
        most = max(len(order) - (self._precision.kind == "float16"), 0)  # with none in float16, nothing is gained
        tried: dict[int, list[list[Meter]]] = {}

        def suffices(count: int, *, is_safe: bool) -> bool:
            if count not in tried:
                with Staging(self._label) as staging:
                    target = self._opened(*self._written([*wide, *order[:count]], staging.path))
                    tried[count] = [self._meters(target, samples) for samples in sets]
            reported, largest = tried[count][0], max(tried[count], key=lambda meters: meters[0].samples)
            return meets(reported, min_snr, is_safe=False) and (not is_safe or meets(largest, min_snr, is_safe=True))

        count = fewest(most, lambda count: suffices(count, is_safe=True))
        if count is None:
            count = fewest(most, lambda count: suffices(count, is_safe=False))
        return [*wide, *order[: most if count is None else count]]

    def _measured(
        self, report: Report, accuracy: Accuracy, original: TargetFile, file: TargetFile, lossy: Graph
    ) -> Report:
        stage("Measuring")
        target = self._opened(file, lossy)
        meters = self._meters(target, self._samples)
        accuracy = replace(
            accuracy,
            measured_on=self._measured_on,
            size_bytes=Change(size_of(original.model), size_of(file.model)),
            latency_seconds=latencies(self._original, target, next(iter(self._samples)), [x.port.name for x in meters]),
        )
        is_sound = report.verdict in ("verified", "consistent")
        report = replace(report, verdict="approximate" if is_sound else report.verdict, target_runtime=target.runtime)
        return judged(report, meters, accuracy)


def _loss(cost: LayerCost, wide: Collection[Layer]) -> LayerLoss:
    layer = cost.layer
    return LayerLoss(layer.name, layer.node.op, layer.size, decibels(cost.noise), layer in wide)


def _run(graph: Graph, feeds: Mapping[str, Any]) -> Mapping[str, Any]:
    """In ONNX Runtime for its speed, whatever the target is; on NumPy if ONNX cannot hold the graph."""
    if _run not in graph.cache:
        with suppress(Unsupported), warnings.catch_warnings(action="ignore"):
            return execute(graph, feeds, may_optimize=False, backend="onnxruntime")
        graph.cache[_run] = None
    return execute(graph, feeds, may_optimize=True)


class _InProcess:
    runtime = "graphferry's executor"

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        try:
            results = _run(self._graph, feeds)
        except Error as error:
            raise Rejected(error.cause) from error
        return [results[name] for name in outputs]
