"""Walks the source graph, and holds each tensor of the target to the source runtime's.

The executor only says how far the two may lie apart. It runs in two lanes, and wherever a pair of tensors has passed,
each lane goes on from its own runtime's. So errors do not add up, and what then differs was caused right there.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir.dtypes import Array
from graphferry.ir.graph import Node, Origin
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value
from graphferry.verification import dataflow
from graphferry.verification.judging.bounds import Allowance, Spread, floor_used
from graphferry.verification.judging.counterparts import Counterpart, Counterparts
from graphferry.verification.judging.lanes import Lanes, Runs

_TELLING = 4  # elements


@dataclass(eq=False)
class Step:
    """One tensor of the source."""

    value: Value
    tensor: str
    origin: Origin
    nodes: list[Node]  # that compute it from `parents`
    parents: list[Step]
    expected: Array | None  # as the source's runtime has it
    counterpart: Counterpart | None = None
    used: float | None = None  # of its tolerance, by the counterpart
    is_named_alike: bool = False
    outputs: list[str] = field(default_factory=list)  # of the graph, that return it

    @property
    def is_paired(self) -> bool:
        return not self.nodes or (self.used is not None and self.used <= 1)

    @property
    def is_guessed(self) -> bool:
        """Whether its counterpart has another name, and may agree by chance: it is tiny, or only roughly equal."""
        if self.counterpart is None or self.expected is None or self.is_named_alike:
            return False
        return self.expected.size < _TELLING or floor_used(self.expected, self.counterpart.array) > 1


def ancestry(steps: Iterable[Step], *, unpaired_only: bool = False) -> set[Step]:
    """`steps` and what they are computed from."""
    seen: set[Step] = set()
    pending = list(steps)
    while pending:
        step = pending.pop()
        if step not in seen and not (unpaired_only and step.is_paired):
            seen.add(step)
            pending += step.parents
    return seen


class Shown(NamedTuple):
    """What the runtimes have shown of one sample."""

    inputs: Mapping[Value, Any]  # of the program's graph
    source: Mapping[str, Any]  # inner tensors, by each model's own names
    target: Mapping[str, Any]
    outputs: Mapping[str, tuple[Any, Any]]  # the source's and the target's, of the runs that showed those tensors


class Replay:
    def __init__(self, program: Lanes, shown: Shown, *, by_value: bool = True, is_wary: bool = False) -> None:
        """Without `by_value`, only tensors of the same name are paired. If `is_wary`, others must be all but equal."""
        self._program, self._shown, self._by_value, self._is_wary = program, shown, by_value, is_wary
        self.others = Counterparts(shown.target)
        self.bounds: dict[Value, Allowance] = {}
        self.steps: dict[Value, Step] = {}
        self._known: dict[Value, tuple[Any, Any]] = {value: (x, x) for value, x in shown.inputs.items()}
        returned: dict[Value, list[str]] = {}
        for output, result in zip(program.graph.outputs, program.graph.results, strict=True):
            returned.setdefault(result, []).append(str(output.name))
        for value, x in shown.inputs.items():
            name = value.origin or str(value.name)
            self.steps[value] = Step(value, name, Origin(str(value.name), "input"), [], [], _array(x))
        for node in program.nodes:
            for value in node.outputs:
                is_named = value in returned or (value.origin is not None and value.tensor is None)
                if is_named and isinstance(value.type, TensorType) and value not in self.steps:
                    self.steps[value] = self._step(value, node, returned.get(value, []))

    def _step(self, value: Value, node: Node, outputs: list[str]) -> Step:
        nodes, pending = {node: None}, list(node.inputs)
        parents: dict[Step, None] = {}
        while pending:
            operand = pending.pop()
            if operand in self.steps:
                parents[self.steps[operand]] = None
            elif operand is not None and operand.tensor is None and operand.producer and operand.producer not in nodes:
                nodes[operand.producer] = None
                pending += operand.producer.inputs
        name = value.origin or outputs[0]
        outputs = [output for output in outputs if output in self._shown.outputs]
        expected = self._shown.outputs[outputs[0]][0] if outputs else self._shown.source.get(name)
        origin = node.origin or Origin(name, node.op)
        return Step(value, name, origin, [*nodes], [*parents], _array(expected), outputs=outputs)

    def settle(self, *, is_loose: bool) -> None:
        """Pair what is so close that the executor need not be asked. `run` then starts from there."""
        for step in self.steps.values():
            if step.nodes and step.expected is not None:
                self._pair(step, None, is_loose=is_loose and not step.outputs)

    def outputs_of(self, step: Step) -> list[str]:
        """The outputs that depend on it."""
        graph = self._program.graph
        ends = zip(graph.outputs, graph.results, strict=True)
        return [str(x.name) for x, result in ends if step.nodes[0] in dataflow.upstream([result], ())]

    def know(self, value: Value, expected: Any, got: Any) -> None:
        self._known[value] = expected, got

    def run(self, goals: Iterable[Value], count: int) -> float:
        """Find the bounds of `goals` in `count` noisy runs, and pair the tensors on the way there.

        Gives the share of the nodes that it took.
        """
        wanted = set(goals)
        needed = dataflow.upstream(wanted, self._known)
        nodes = [node for node in self._program.nodes if node in needed]
        readers = Counter(value for node in nodes for value in node.inputs)
        memory = {value: _lanes(*pair) for value, pair in self._known.items()}
        for value in wanted - self.bounds.keys():
            if value in memory or value.is_literal:
                self.bounds[value] = _bounds(memory.get(value) or _lanes(*[value.constant()] * 2))
        with np.errstate(all="ignore"):
            for node in nodes:
                inputs = [
                    memory.get(x) or _lanes(*[x.constant()] * 2) if x else _lanes(None, None) for x in node.inputs
                ]
                ours = theirs = self._program.step(node, [x[0] for x in inputs], count)
                if any(x[0] is not x[1] for x in inputs):
                    theirs = self._program.step(node, [x[1] for x in inputs], count)
                for value, lanes in zip(node.outputs, zip(ours, theirs, strict=True), strict=True):
                    if value not in memory:
                        memory[value] = self._passed(value, lanes, value in wanted)
                readers.subtract(node.inputs)
                for spent in filter(None, (*node.inputs, *node.outputs)):
                    if readers[spent] <= 0:
                        memory.pop(spent, None)
        return len(nodes) / max(len(self._program.nodes), 1)

    def _passed(self, value: Value, lanes: tuple[Runs, Runs], is_wanted: bool) -> tuple[Runs, Runs]:
        """What the lanes go on with."""
        if is_wanted or value in self.bounds:
            self.bounds[value] = _bounds(lanes)
        step = self.steps.get(value)
        if step is None or step.expected is None or not self._pair(step, lanes):
            return lanes
        assert step.counterpart is not None
        return _lanes(step.expected, step.counterpart.array)

    def _pair(self, step: Step, lanes: tuple[Runs, Runs] | None, *, is_loose: bool = False) -> bool:
        assert step.expected is not None
        bounds = self.bounds.get(step.value)
        step.counterpart = step.used = None
        for other, is_named_alike in self._candidates(step, step.expected if lanes is None else lanes[1][0]):
            used = floor_used(step.expected, other.array, is_loose=is_loose)
            if used > 1 and lanes is not None:
                bounds = bounds or _bounds(lanes)
                if is_named_alike or not (self._is_wary or bounds.target.is_unsteady):
                    used = float(bounds.used(step.expected, other.array).max(initial=0))
            if used <= 1 or is_named_alike:
                step.counterpart, step.used, step.is_named_alike = other, used, is_named_alike
            if used <= 1:
                if not step.outputs:
                    self.others.claimed.add(other.name)
                    self.know(step.value, step.expected, other.array)
                return True
        return False

    def _candidates(self, step: Step, like: Array) -> Iterator[tuple[Counterpart, bool]]:
        if step.outputs:
            if (got := _array(self._shown.outputs[step.outputs[0]][1])) is not None:
                yield Counterpart.plain(step.outputs[0], got), True
            return
        if named := self.others.named(step.tensor, like):
            yield named, True
        if self._by_value and not (self._is_wary and like.size < _TELLING):
            yield from ((other, False) for other in self.others.similar(like))


def _array(x: Any) -> Array | None:
    return x if isinstance(x, np.ndarray) else None


def _lanes(ours: Any, theirs: Any) -> tuple[Runs, Runs]:
    """The same list twice if both go on alike, which saves half the work."""
    runs = [ours]
    if ours is theirs or (ours.shape == theirs.shape and ours.dtype != object and ours.tobytes() == theirs.tobytes()):
        return runs, runs
    return runs, [theirs]


def _bounds(lanes: tuple[Runs, Runs]) -> Allowance:
    ours = Spread.of(lanes[0])
    return Allowance(ours, ours if lanes[1] is lanes[0] else Spread.of(lanes[1]))
