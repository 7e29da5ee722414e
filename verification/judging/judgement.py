"""Runs the target on the source's trials, and judges each output."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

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
    failed: list[Trial]  # on which the values differ, unless something worse does

    def verdict(self, *, is_proof: bool, is_excused: bool = False) -> Verdict:
        if any(output.fault for output in self.outputs) and not is_excused:
            return "differs"
        if any(output.max_error is None for output in self.outputs):
            return "inconclusive"
        return "verified" if is_proof else "consistent"


def judge(ports: Sequence[Port], trials: Sequence[Trial], target: Runner, tolerance: Tolerance) -> Judgement:
    names = [port.name for port in ports]
    differences: dict[str, list[Difference]] = {name: [] for name in names}
    failed: list[Trial] = []
    is_beyond_excuse = False
    for trial in trials:
        try:
            results = target.run(trial.feeds, names)
        except Rejected as rejection:
            failure = f"{target.runtime} fails on inputs that the source accepts: {rejection.cause}"
            return Judgement([OutputCheck(port.name, port.type, None, failure) for port in ports], [], [])
        faults_before = _count_faults(differences)
        for name, port, got in zip(names, ports, results, strict=True):
            if name in trial.random:
                fault = _random_difference(port, trial.expected[name], got)
                differences[name] += [Difference(np.inf, fault)] if fault else []
                is_beyond_excuse |= fault is not None
            else:
                differences[name].append(compare(trial.expected[name], got, tolerance, port.precision))
        failed += [trial] if _count_faults(differences) > faults_before else []

    outputs, notes = [], []
    for name, port in zip(names, ports, strict=True):
        fault = next((x.fault for x in differences[name] if x.fault), None)
        answers = [trial.expected[name] for trial in trials if name not in trial.random]
        void = _why_void(name, answers)
        weak = None if void or port.is_constant else _why_weak(name, answers, tolerance)
        error = None if void and not fault else max(x.error for x in differences[name])
        outputs.append(OutputCheck(name, port.type, error, fault))
        notes += [note] if not fault and (note := void or weak) else []
    return Judgement(outputs, notes, [] if is_beyond_excuse else failed)


def _count_faults(differences: dict[str, list[Difference]]) -> int:
    return sum(difference.fault is not None for each in differences.values() for difference in each)


def _random_difference(port: Port, expected: Any, got: Any) -> str | None:
    if not isinstance(expected, np.ndarray) or not isinstance(got, np.ndarray):
        return None
    is_alike = (expected.dtype, expected.ndim) == (got.dtype, got.ndim)
    return None if is_alike and not port.is_shape_fixed else type_difference(expected, got)


def _numbers(answers: Sequence[Any]) -> Any:
    """All the elements of all the answers, or None if they are not numbers."""
    if not all(isinstance(answer, np.ndarray) and answer.dtype != object for answer in answers):
        return None
    return np.concatenate([widened(answer).ravel() for answer in answers])


def _why_void(name: str, answers: Sequence[Any]) -> str | None:
    if not answers:
        return f"{name!r} is random, so only its dtype and shape were compared."
    numbers = _numbers(answers)
    if numbers is not None and numbers.size and np.isnan(numbers).all():
        return f"{name!r} is NaN throughout in the source, which proves nothing. {_ASK_FOR_DATA}"
    return None


def _why_weak(name: str, answers: Sequence[Any], tolerance: Tolerance) -> str | None:
    numbers = _numbers(answers)
    if numbers is None:
        return None
    if not numbers.size:
        return f"The check of {name!r} is weak: it is empty in every sample. {_ASK_FOR_DATA}"
    finite = numbers[np.isfinite(numbers)]
    slack = tolerance.bounds(answers[0])[1] if is_inexact(answers[0].dtype) else 0
    if numbers.size > 1 and np.abs(finite - finite[:1]).max(initial=0) <= slack:
        return f"The check of {name!r} is weak: it is constant in the samples. {_ASK_FOR_DATA}"
    return None
