"""Runs the source graph op by op on another model's tensors, so that errors cannot add up.

Whenever the executor has computed a tensor that the other model holds too, it goes on with the other's copy.
What then still differs was caused right there.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphferry.executor.feeds import arrange_feeds
from graphferry.executor.numpy_backend import compile_graph
from graphferry.ir.dtypes import Array, DType
from graphferry.ir.graph import Graph, Node, Origin
from graphferry.ir.value import Value
from graphferry.verification.judging import ties
from graphferry.verification.judging.comparison import precisions
from graphferry.verification.locating.counterparts import Counterpart, Counterparts, measure
from graphferry.verification.sampling.samples import Feeds


@dataclass(eq=False)
class Step:
    """One tensor of the source."""

    tensor: str
    origin: Origin
    nodes: list[Node]  # that compute it from `parents`
    parents: list[Step]
    own: Array
    precision: DType | None = None
    counterpart: Counterpart | None = None
    is_matched: bool = False
    outputs: list[str] = field(default_factory=list)  # of the graph, that return it

    def ancestry(self, *, unmatched_only: bool = False) -> set[Step]:
        """Itself and what it is computed from."""
        return ancestry([self], unmatched_only=unmatched_only)


def ancestry(steps: Iterable[Step], *, unmatched_only: bool = False) -> set[Step]:
    seen: set[Step] = set()
    pending = list(steps)
    while pending:
        step = pending.pop()
        if step not in seen and not (unmatched_only and step.is_matched):
            seen.add(step)
            pending += step.parents
    return seen


def traced(graph: Graph) -> list[Value]:
    """The computed tensors that have a name in the file that `graph` was read from."""
    return [x for node in graph.nodes for x in node.outputs if x.origin is not None and x.tensor is None]


class Replay:
    def __init__(self, graph: Graph, feeds: Feeds, tensors: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        """`tensors` and `outputs` are the other model's, by its own names and by those of `graph`."""
        self.others = Counterparts(tensors)
        self._outputs = outputs
        program = compile_graph(graph, self._observe)
        self._graph = program.graph
        self._precisions = precisions(self._graph)
        self._returned: dict[Value, list[str]] = {}
        for output, result in zip(self._graph.outputs, self._graph.results, strict=True):
            self._returned.setdefault(result, []).append(str(output.name))
        self._choices: dict[Node, ties.Choice] = {}
        arguments = arrange_feeds(graph, feeds)
        self._steps = {
            value: Step(value.origin or str(value.name), Origin(str(value.name), "input"), [], [], x, is_matched=True)
            for value, x in zip(self._graph.inputs, arguments, strict=True)
            if isinstance(x, np.ndarray)
        }
        program(*arguments)
        self.steps = list(self._steps.values())

    def suspects(self, outputs: Iterable[str]) -> list[Step]:
        """The tensors from which nothing but unmatched ones lead to `outputs`, in order."""
        names = set(outputs)
        found = ancestry((step for step in self.steps if names.intersection(step.outputs)), unmatched_only=True)
        return [step for step in self.steps if step in found]

    def _observe(self, node: Node, inputs: Any, results: Any) -> None:
        if node.graph is not self._graph:
            return
        if node.op in ties.CHOOSERS:
            self._choices[node] = ties.Choice(node, list(inputs), results[-1])
        for index, (value, own) in enumerate(zip(node.outputs, results, strict=True)):
            is_named = value in self._returned or (value.origin is not None and value.tensor is None)
            if is_named and isinstance(own, np.ndarray):
                step = self._steps[value] = self._step(value, node, own)
                self._match(step)
                if step.is_matched and step.counterpart is not None:
                    results[index] = np.array(step.counterpart.array, order="C")

    def _step(self, value: Value, node: Node, own: Array) -> Step:
        nodes, pending = {node: None}, list(node.inputs)
        parents: dict[Step, None] = {}
        while pending:
            operand = pending.pop()
            if operand in self._steps:
                parents[self._steps[operand]] = None
            elif operand is not None and operand.tensor is None and operand.producer not in (None, *nodes):
                assert operand.producer is not None
                nodes[operand.producer] = None
                pending += operand.producer.inputs
        outputs = self._returned.get(value, [])
        name = value.origin or outputs[0]
        origin = node.origin or Origin(name, node.op)
        return Step(name, origin, [*nodes], [*parents], own, self._precisions.get(value), outputs=outputs)

    def _match(self, step: Step) -> None:
        given = [(name, self._outputs.get(name)) for name in step.outputs]
        if returned := [measure(step.own, name, x, step.precision) for name, x in given if isinstance(x, np.ndarray)]:
            step.counterpart = max(returned, key=lambda each: each.error)
        else:
            step.counterpart = self.others.named(step.tensor, step.own, step.precision)
        step.is_matched = step.counterpart is not None and self._accepts(step, step.counterpart)
        if not step.is_matched and not returned and (found := self._by_value(step)):
            step.counterpart, step.is_matched = found, True
        if step.is_matched and step.counterpart is not None:
            self.others.unclaimed.pop(step.counterpart.name, None)

    def _by_value(self, step: Step) -> Counterpart | None:
        found = self.others.matching(step.own, step.precision)
        if found is not None or not any(node in self._choices or ties.quantises(node) for node in step.nodes):
            return found
        alike = [name for name in self.others.unclaimed if self.others.has_size(name, step.own.size)]
        candidates = (self.others.nearest(name, step.own, step.precision) for name in alike)
        return next((each for each in candidates if self._accepts(step, each)), None)

    def _accepts(self, step: Step, other: Counterpart) -> bool:
        if other.fault is None:
            return True
        if (other.array.dtype, other.array.shape) != (step.own.dtype, step.own.shape):
            return False
        nodes = [node for each in step.ancestry(unmatched_only=True) for node in each.nodes]
        if any(map(ties.quantises, nodes)) and ties.is_one_step_off(step.own, other.array):
            return True
        return any(ties.chooses_equals(self._choices[node], other.array) for node in nodes if node in self._choices)
