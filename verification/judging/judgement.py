"""Judges each output over all the trials."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir.errors import Error
from graphferry.verification.judging.comparison import (
    Difference,
    Tolerance,
    compare,
    is_inexact,
    type_difference,
    widened,
)
from graphferry.verification.reporting.report import OutputCheck, Verdict
from graphferry.verification.running.ports import Port
from graphferry.verification.running.process import Rejected
from graphferry.verification.running.runners import Runner
from graphferry.verification.sampling.trials import Trial

_ASK_FOR_DATA = "Give realistic inputs with --data."


class Judgement(NamedTuple):
    outputs: list[OutputCheck]
    notes: list[str]

    def verdict(self, *, is_proof: bool, has_gaps: bool = False) -> Verdict:
        if any(output.fault for output in self.outputs):
            return "differs"
        if has_gaps or any(output.max_error is None for output in self.outputs):
            return "inconclusive"
        return "verified" if is_proof else "consistent"


def judge(ports: Sequence[Port], trials: Sequence[Trial], target: Runner, tolerance: Tolerance) -> Judgement:
    """Within a fixed tolerance, as a record of results has no graph that could say more."""
    names = [port.name for port in ports]
    differences: dict[str, list[Difference]] = {name: [] for name in names}
    for trial in trials:
        try:
            results = target.run(trial.feeds, names)
        except Rejected as rejection:
            return failed(ports, target, rejection)
        for port, got in zip(ports, results, strict=True):
            if port.name not in trial.random:
                differences[port.name].append(compare(trial.expected[port.name], got, tolerance, port.precision))
            elif fault := random_difference(port, trial.expected[port.name], got):
                differences[port.name].append(Difference(np.inf, fault))
    return summed_up(ports, trials, differences)


def failed(ports: Sequence[Port], target: Runner, rejection: Error) -> Judgement:
    failure = f"{target.runtime} fails on inputs that the source accepts: {rejection.cause}"
    return Judgement([OutputCheck(port.name, port.type, None, failure) for port in ports], [])


def summed_up(ports: Sequence[Port], trials: Sequence[Trial], differences: dict[str, list[Difference]]) -> Judgement:
    outputs, notes = [], []
    for port in ports:
        fault = next((x.fault for x in differences[port.name] if x.fault), None)
        answers = [trial.expected[port.name] for trial in trials if port.name not in trial.random]
        void = _why_void(port.name, answers, len(trials))
        weak = None if void or port.is_constant else why_weak(port.name, answers)
        error = None if void and not fault else max((x.error for x in differences[port.name]), default=0.0)
        outputs.append(OutputCheck(port.name, port.type, error, fault))
        notes += [note] if not fault and (note := void or weak) else []
    return Judgement(outputs, notes)


def random_difference(port: Port, expected: Any, got: Any) -> str | None:
    if not isinstance(expected, np.ndarray) or not isinstance(got, np.ndarray):
        return None
    is_alike = (expected.dtype, expected.ndim) == (got.dtype, got.ndim)
    return None if is_alike and not port.is_shape_fixed else type_difference(expected, got)


def _numbers(answers: Sequence[Any]) -> Any:
    """All the elements of all the answers, or None if they are not numbers."""
    if not all(isinstance(answer, np.ndarray) and answer.dtype != object for answer in answers):
        return None
    return np.concatenate([widened(answer.ravel()[: 1 << 20]) for answer in answers])


def _why_void(name: str, answers: Sequence[Any], samples: int) -> str | None:
    """`answers` are those of the `samples` in which the output was not random."""
    if not answers:
        return f"{name!r} is random, so only its dtype and shape were compared."
    numbers = _numbers(answers)
    if numbers is None:
        return None
    if numbers.size and np.isnan(numbers).all():
        return f"{name!r} is NaN throughout in the source, which proves nothing. {_ASK_FOR_DATA}"
    # A rare sample that escapes may do so only because it turns the model off, as a dropout of everything does.
    telling = [x for x in answers if not x.size or not np.isnan(widened(x)).all()]
    if 2 * len(telling) < samples and len({np.unique(widened(x)).tobytes() for x in telling}) < 3:
        return f"{name!r} is NaN or random in nearly every sample, which proves nothing. {_ASK_FOR_DATA}"
    return None


def why_weak(name: str, answers: Sequence[Any]) -> str | None:
    numbers = _numbers(answers)
    if numbers is None:
        return None
    if not numbers.size:
        return f"The check of {name!r} is weak: it is empty in every sample. {_ASK_FOR_DATA}"
    finite = numbers[np.isfinite(numbers)]
    slack = 1e-6 * np.abs(finite).max(initial=0) if is_inexact(answers[0].dtype) else 0
    if numbers.size > 1 and np.abs(finite - finite[:1]).max(initial=0) <= slack:
        return f"The check of {name!r} is weak: it is constant in the samples. {_ASK_FOR_DATA}"
    return None
