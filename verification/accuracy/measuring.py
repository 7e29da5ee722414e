"""Runs a model in lower precision beside its original, and sums up what it loses."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphferry.ir.dtypes import is_complex, is_float
from graphferry.ir.errors import BadArgument
from graphferry.ir.graph import Graph
from graphferry.ir.precision.noise import Tally, decibels
from graphferry.ir.registry import may_be_random
from graphferry.verification.accuracy.figures import Accuracy, OutputLoss
from graphferry.verification.reporting.report import OutputCheck, Report
from graphferry.verification.running.ports import Port
from graphferry.verification.running.process import Rejected
from graphferry.verification.running.runners import Runner
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.sampling.trials import Trial

_SCORES, _NO_SCORES = re.compile("(?i)logit|prob|score"), re.compile("(?i)box|embed|feature|hidden|pool|state")
POOR = 10  # dB
GENERATED = "The inputs were generated, so the figures say little about real ones. Give some with --data."


class Meter(Tally):
    def __init__(self, port: Port) -> None:
        super().__init__()
        self.port = port
        self._is_exact_type = False
        self._rankings = self._agreements = 0

    def add(self, wanted: object, got: object) -> None:
        super().add(wanted, got)
        if isinstance(wanted, np.ndarray) and isinstance(got, np.ndarray):
            self._is_exact_type = not is_float(wanted.dtype) and not is_complex(wanted.dtype)
            if (axis := _class_axis(self.port, wanted)) is not None and wanted.shape == got.shape:
                best = np.take_along_axis(wanted, got.argmax(axis, keepdims=True), axis)
                self._rankings += best.size
                self._agreements += int(np.count_nonzero(best == wanted.max(axis, keepdims=True)))

    def loss(self) -> OutputLoss:
        if not self.samples:
            return OutputLoss(self.port.name, None, None)
        top1 = self._agreements / self._rankings if self._rankings else None
        equal = max(1 - self.ratio(), 0) if self._is_exact_type else None
        return OutputLoss(self.port.name, decibels(self.ratio()), self.max_error, top1, equal)

    def fault(self, min_snr: float | None) -> str | None:
        if math.isinf(self.noise):
            return "it has NaN or infinity where the original has not"
        if self.misshapen and self.port.is_shape_fixed:
            return "its shape is not the original's"
        if min_snr is not None and self.samples and decibels(self.ratio()) < min_snr:
            return f"its SNR of {decibels(self.ratio()):.1f} dB is below {min_snr:g} dB"
        return None


def _class_axis(port: Port, x: np.ndarray) -> int | None:
    """Scores are probabilities, or stand in a row for each item, or are called so."""
    if not is_float(x.dtype) or not x.ndim or not x.size:
        return None
    for axis in (x.ndim - 1, min(1, x.ndim - 1)):
        if x.shape[axis] > 1 and x.min() >= 0 and np.allclose(x.sum(axis, dtype=float), 1, atol=0.02):
            return axis
    is_row = x.ndim == 2 and port.is_shape_fixed and not _NO_SCORES.search(port.name)
    return -1 if x.shape[-1] > 1 and (is_row or (x.ndim in (2, 3) and _SCORES.search(port.name))) else None


def answered(original: Runner, graph: Graph, samples: Iterable[Feeds]) -> Iterator[Trial]:
    """A graph with a random op is run twice, to see which outputs that reaches."""
    names = [str(output.name) for output in graph.outputs]
    is_random = any(may_be_random(node.op) for node in graph.walk())
    for feeds in samples:
        try:
            expected = dict(zip(names, original.run(feeds, names), strict=True))
            again = dict(zip(names, original.run(feeds, names), strict=True)) if is_random else {}
        except Rejected as error:
            raise BadArgument(f"{original.runtime} rejects the given data: {error.cause}") from None
        yield Trial(feeds, expected, frozenset(name for name, y in again.items() if _differ(expected[name], y)))


def _differ(x: Any, y: Any) -> bool:
    tally = Tally()
    tally.add(x, y)
    return bool(tally.noise)


def measure(ports: Sequence[Port], trials: Iterable[Trial], target: Runner) -> list[Meter]:
    meters = [Meter(port) for port in ports]
    for trial in trials:
        for meter, got in zip(meters, target.run(trial.feeds, [port.name for port in ports]), strict=True):
            if meter.port.name not in trial.random:
                meter.add(trial.expected[meter.port.name], got)
    return meters


def judged(report: Report, meters: Sequence[Meter], accuracy: Accuracy, floor: float | None = None) -> Report:
    """`report` with the losses, and `differs` if one is too great: beyond the budget, or else beyond `floor`."""
    losses = [meter.loss() for meter in meters]
    least = floor if accuracy.min_snr_db is None else accuracy.min_snr_db
    checks = [
        OutputCheck(meter.port.name, meter.port.type, loss.max_error, meter.fault(least))
        for meter, loss in zip(meters, losses, strict=True)
    ]
    notes = [*report.notes, *[GENERATED] * (accuracy.measured_on == "generated")]
    for meter, loss in zip(meters, losses, strict=True):
        if meter.misshapen and not meter.port.is_shape_fixed:
            count = f"{meter.misshapen} of {meter.samples}"
            notes.append(f"{loss.name!r} has another shape in {count} samples, which count as all noise.")
        if accuracy.min_snr_db is None and loss.snr_db is not None and loss.snr_db < POOR:
            notes.append(f"Little is left of {loss.name!r}. Say how much you need with --min-snr.")
    verdict = report.verdict
    if any(check.fault for check in checks):
        verdict = "differs"
    elif verdict == "approximate" and not all(meter.samples for meter in meters):
        verdict = "inconclusive"
    samples = max(meter.samples for meter in meters)
    accuracy = replace(accuracy, outputs=losses)
    return replace(report, verdict=verdict, samples=samples, outputs=checks, notes=notes, accuracy=accuracy)
