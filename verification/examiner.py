"""Judges one sample: the outputs, and on the way to them the inner tensors."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir.deadline import time_limit
from graphferry.ir.errors import Error
from graphferry.verification import dataflow
from graphferry.verification.judging.bounds import Allowance, flattened, floor_used
from graphferry.verification.judging.comparison import Tolerance, compare, described, is_alike_in_form
from graphferry.verification.judging.replay import Replay, Shown, Step, ancestry
from graphferry.verification.judging.twins import Twins, is_far, is_guilty
from graphferry.verification.locating.divergence import Finding, Search
from graphferry.verification.model_pair import ModelPair
from graphferry.verification.reporting.names import without_calls
from graphferry.verification.running.ports import Port
from graphferry.verification.running.process import TIMEOUT
from graphferry.verification.sampling.costs import Costs
from graphferry.verification.sampling.trials import Trial

_COUNTS = (2, 8, 32)  # of noisy runs. More are made only while something seems wrong
_PLAIN = 30  # times the tolerance: more runs will not explain that, unless something can jump
_LARGE = 0.03  # seconds for one run
_MOST_SECONDS = 6  # that the noisy runs of one sample may cost
_ROOM, _ROOM_FOR_FAULTS = 3_000_000, 40_000_000  # elements of inner tensors


class Examination(NamedTuple):
    faults: dict[str, str]  # by output
    finding: Finding | None = None  # of a fault, a tie or a step of quantisation
    replay: Replay | None = None
    is_hidden: bool = False  # the fault is in an inner tensor, and no output shows it


class Examiner:
    def __init__(self, models: ModelPair, ports: list[Port], tolerance: Tolerance, timeout: float | None) -> None:
        self._models, self._tolerance, self._timeout = models, tolerance, timeout or TIMEOUT
        self._ports = {port.name: port for port in ports}
        self.spent = 0.0  # seconds, as estimated

    @cached_property
    def _twins(self) -> Twins | None:
        """None if the user's tolerance is to decide, which is about the outputs."""
        target = self._models.target_graph
        return (
            None
            if target is None or self._tolerance.is_given
            else Twins(self._models.graph, target, self._models.target.outputs)
        )

    @cached_property
    def _nodes(self) -> int:
        """That one run takes, with loops."""
        return Costs(self._models.program.graph).nodes

    def apart(self, trial: Trial, got: Mapping[str, Any]) -> list[str]:
        """The outputs whose difference needs explaining."""
        if self._tolerance.is_given:
            return list(self._fixed_faults(trial, got, got))
        return [name for name, x in got.items() if not _is_near(trial.expected[name], x)]

    def _fixed_faults(self, trial: Trial, got: Mapping[str, Any], names: Iterable[str]) -> dict[str, str]:
        found = {x: compare(trial.expected[x], got[x], self._tolerance, self._ports[x].precision) for x in names}
        return {name: difference.fault for name, difference in found.items() if difference.fault}

    def examine(self, trial: Trial, got: Mapping[str, Any], *, is_thorough: bool = False) -> Examination:
        """`got` has the target's outputs that are not random. With `is_thorough`, every tensor gets its tolerance."""
        apart = self.apart(trial, got)
        self._cost = self._models.costs.of(self._models.costs.sizes_of(trial.feeds))
        try:
            with time_limit(self._timeout):
                room = _ROOM if self._models.is_own and not is_thorough else _ROOM_FOR_FAULTS
                found = self._examine(trial, got, apart, room, is_thorough=is_thorough)
                if found.faults and room < _ROOM_FOR_FAULTS and self._cost > _ROOM * 1e-9:
                    return self._examine(trial, got, apart, _ROOM_FOR_FAULTS, is_thorough=False)
                return found
        except Error as error:
            if apart:
                self._models.notes.append(
                    f"Outputs were held to a fixed tolerance, as graphferry cannot run the source: {error.cause}"
                )
            return Examination(self._fixed_faults(trial, got, apart))

    def _counts(self) -> list[int]:
        return [count for count in _COUNTS if count <= _COUNTS[1] or self._seconds(count) <= _MOST_SECONDS]

    def _seconds(self, count: int, share: float = 1) -> float:
        return share * (self._cost * 4 + self._nodes * 1e-4) * (1 + count / 2)

    def _examine(
        self, trial: Trial, got: Mapping[str, Any], apart: list[str], room: int, *, is_thorough: bool
    ) -> Examination:
        shown = self._models.shown(trial, got, room)
        self.spent += 2 * self._cost + len(shown.source) * 2e-4
        replay = Replay(self._models.program, shown)
        replay.settle(is_loose=self._cost > _LARGE)
        if is_thorough and self._seconds(_COUNTS[0]) <= _MOST_SECONDS:
            replay.run([value for value, step in replay.steps.items() if not step.is_paired], _COUNTS[0])
        faults, inner = self._follow(replay, shown, apart)
        if faults and shown.target and not self._models.is_quantised and self._may_jump(replay, faults):
            # a tensor may have been taken for one that is only nearly equal
            by_name = Replay(self._models.program, shown, by_value=False)
            by_name.settle(is_loose=False)
            if not any(self._follow(by_name, shown, list(faults))):
                faults = {}
        faults = {name: fault for name, fault in faults.items() if not self._passes_alone(replay, shown, name)}
        search = Search(self._models, replay, trial.feeds)
        if inner is not None:
            fault = f"it follows from the inner tensor {without_calls(inner.tensor)!r}, which differs"
            return Examination(
                dict.fromkeys(replay.outputs_of(inner), fault), search.at("jump", inner), replay, not apart
            )
        faults = faults or self._as_run(trial, got, shown, replay, apart)
        if faults:  # of the run that users get, unless that one passes
            faults = {name: self._described(name, trial, got, replay) or fault for name, fault in faults.items()}
            return Examination(faults, search.jump(list(faults)), replay)
        plain = self._fixed_faults(trial, got, apart)
        finding = search.parting(list(plain), self._tolerance) if plain else None
        is_excused = finding is not None and finding.divergence.is_harmless and not self._tolerance.is_zero
        if self._tolerance.is_given and not is_excused:
            return Examination(plain, finding, replay)
        if finding is not None and not is_excused and _is_swamped(trial, got, plain):
            place = without_calls(finding.divergence.node)
            self._models.notes.append(f"The model amplifies rounding, from {place!r} on.")
        return Examination({}, finding if is_excused else None, replay)

    def _passes_alone(self, replay: Replay, shown: Shown, output: str) -> bool:
        """Whether it passes without the pairs that may be wrong: guesses, and what only other outputs depend on.

        A target may fuse a formula, and keep its steps as well because one of them is an output.
        """
        graph = self._models.target_graph
        if graph is None or (result := self._models.target_results(graph).get(output)) is None:
            return False
        used = {x.origin for node in dataflow.upstream([result], ()) for x in node.outputs}
        ends = [step for step in replay.steps.values() if output in step.outputs]
        inner = [step for step in ancestry(ends) if not step.outputs]
        if not any(step.counterpart and (step.counterpart.name not in used or step.is_guessed) for step in inner):
            return False
        shown = shown._replace(target={name: x for name, x in shown.target.items() if name in used})
        alone = Replay(self._models.program, shown, is_wary=True)
        alone.settle(is_loose=False)
        return not any(self._follow(alone, shown, [output]))

    def _is_source_in_fixed_point(self, replay: Replay, shown: Shown, faults: Iterable[str]) -> bool:
        """Whether the source's runtime has turned quantised layers into integer kernels that round more coarsely.

        That shows as a tensor that the target computes as the source's file says, and the source's runtime does not.
        """
        program = self._models.program
        if not self._models.is_quantised or program.liberties.has_fixed_point:
            return False
        outputs = {name: shown.outputs[name] for name in faults}
        cases = [(self._bounds(replay, name), flattened(x), flattened(y)) for name, (x, y) in outputs.items()]
        for step in replay.steps.values():
            if not step.is_paired and step.expected is not None and any(map(program.is_quantiser, step.nodes)):
                replay.run([step.value], _COUNTS[0])
                bounds = replay.bounds[step.value]
                others = [*filter(None, [step.counterpart]), *replay.others.similar(bounds.target.exact)]
                cases += [(bounds, step.expected, other.array) for other in others]
                break
        with np.errstate(all="ignore"):
            return any(
                x.target.used_by(got, None).max(initial=0) <= 1 < x.source.used_by(expected, None).max(initial=0)
                for x, expected, got in cases
            )

    def _bounds(self, replay: Replay, name: str) -> Allowance:
        graph = self._models.program.graph
        return replay.bounds[graph.results[[x.name for x in graph.outputs].index(name)]]

    def _run(self, replay: Replay, names: list[str], count: int) -> None:
        graph = self._models.program.graph
        share = replay.run([y for x, y in zip(graph.outputs, graph.results, strict=True) if x.name in names], count)
        self.spent += self._seconds(count, share)

    def _follow(self, replay: Replay, shown: Shown, apart: list[str]) -> tuple[dict[str, str], Step | None]:
        """The faults of the runs that showed inner tensors: in outputs, and else in an inner tensor."""
        faults: dict[str, str] = {}
        inner = None
        for count in self._counts():
            if apart:
                self._run(replay, apart, count)
            faults = {x: fault for x in apart if (fault := _fault(self._bounds(replay, x), *shown.outputs[x]))}
            inner = None if faults else self._inner_fault(replay, apart, count)
            if (not faults and inner is None) or self._is_plain(replay, shown, faults, count):
                break
            if self._is_source_in_fixed_point(replay, shown, faults):
                program = self._models.program
                program.liberties = program.liberties._replace(has_fixed_point=True)
                return self._follow(replay, shown, apart)
        return faults, inner

    def _may_jump(self, replay: Replay, outputs: Iterable[str]) -> bool:
        """Whether a tie or an edge lies between these outputs and the last tensors that were paired."""
        ends = [step for step in replay.steps.values() if set(step.outputs) & set(outputs)]
        steps = {*ends, *ancestry((x for end in ends for x in end.parents), unpaired_only=True)}
        nodes = dataflow.with_inner(node for step in steps for node in step.nodes)
        return not ends or any(dataflow.decides(x) and x.output in self._models.program.varying for x in nodes)

    def _is_plain(self, replay: Replay, shown: Shown, faults: Collection[str], count: int) -> bool:
        """Whether more than `count` noisy runs could not explain `faults`."""
        if not faults or self._may_jump(replay, faults):
            return False
        used = (self._bounds(replay, x).used(*map(flattened, shown.outputs[x])) for x in faults)
        return any(np.mean(x > _PLAIN) > 0.01 or (count > _COUNTS[0] and x.max(initial=0) > _PLAIN / 10) for x in used)

    def _inner_fault(self, replay: Replay, apart: list[str], count: int) -> Step | None:
        if (twins := self._twins) is None:
            return None
        if suspects := [x for x in twins.suspects(replay) if self._cost <= _LARGE or is_far(x, replay)]:
            self.spent += self._seconds(count, replay.run([x.step.value for x in suspects], count))
        guilty = (x.step for x in suspects if is_guilty(x, replay))
        excused = [step for step in replay.steps.values() if set(step.outputs) & set(apart)]
        lost = (twins.lost_quantiser(replay, step) for step in excused if self._models.is_quantised)
        return next(guilty, None) or next(filter(None, lost), None)

    def _as_run(
        self, trial: Trial, got: Mapping[str, Any], shown: Shown, replay: Replay, apart: list[str]
    ) -> dict[str, str]:
        """A runtime fuses less while it shows inner tensors, and the verdict is on the run that users get."""
        names = [
            name
            for name in apart
            # If only the source's runtime does not agree with itself, that is no fault of the target.
            if not _is_near(shown.outputs[name][1], got[name])
            and _fault(self._bounds(replay, name), trial.expected[name], got[name])
        ]
        program, faults = self._models.program, {}
        usual, program.liberties = program.liberties, program.liberties._replace(has_fixed_point=True)
        try:
            whole = Replay(program, self._models.plainly(trial, {}))
            for count in self._counts() if names else ():
                self._run(whole, names, count)
                faults = {
                    x: fault for x in names if (fault := _fault(self._bounds(whole, x), trial.expected[x], got[x]))
                }
                if not faults:
                    break
        finally:
            program.liberties = usual
        return faults

    def _described(self, name: str, trial: Trial, got: Mapping[str, Any], replay: Replay) -> str | None:
        return _fault(self._bounds(replay, name), trial.expected[name], got[name])


def _is_swamped(trial: Trial, got: Mapping[str, Any], names: Iterable[str]) -> bool:
    return any(compare(trial.expected[name], got[name], Tolerance(0.05)).fault for name in names)


def _is_near(expected: Any, got: Any) -> bool:
    return is_alike_in_form(expected, got) and floor_used(flattened(expected), flattened(got)) <= 1


def _fault(bounds: Allowance, expected: Any, got: Any) -> str | None:
    are_tensors = isinstance(expected, np.ndarray) and isinstance(got, np.ndarray)
    if not are_tensors and not is_alike_in_form(expected, got):
        return compare(expected, got, Tolerance()).fault
    expected, got = flattened(expected), flattened(got)
    with np.errstate(all="ignore"):
        used = bounds.used(expected, got)
    return described(expected, got, np.where(used > 1, used, 0)) if used.max(initial=0) > 1 else None
