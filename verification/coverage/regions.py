"""Cuts both graphs at the tensors that they share, into parts that must compute the same."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from graphferry.ir.dtypes import Array
from graphferry.ir.graph import Node
from graphferry.ir.value import Value
from graphferry.verification import dataflow
from graphferry.verification.judging.counterparts import Counterparts, Layout, weight_of
from graphferry.verification.judging.lanes import Lanes
from graphferry.verification.judging.replay import Replay, Step
from graphferry.verification.judging.twins import is_varied
from graphferry.verification.model_pair import ModelPair
from graphferry.verification.sampling.samples import Feeds

_MOST_NODES = 400


class Cut(NamedTuple):
    """A tensor of the source, and the target's that equals it."""

    step: Step
    content: Array  # in the sample
    theirs: Value
    layout: Layout


class SharedPart(NamedTuple):
    inputs: list[Cut]
    result: Cut
    nodes: set[Node]
    their_nodes: set[Node]


class SharedParts:
    def __init__(self, models: ModelPair, theirs: Lanes, replay: Replay, feeds: Feeds) -> None:
        """`replay` is that of `feeds`."""
        self._ours, self._theirs = models.program, theirs
        named = {x.origin: x for x in dataflow.traced(theirs.graph)}
        inputs, results = models.target_inputs(theirs.graph), models.target_results(theirs.graph)
        fed = models.target.feeds_for(feeds)
        self.contents = {x: step.expected for x, step in replay.steps.items() if step.expected is not None}
        self.their_contents = {
            x: replay.others.tensors[name] for name, x in named.items() if name in replay.others.tensors
        }
        self.their_contents |= {x: fed[models.target.inputs[name]] for name, x in inputs.items()}
        groups = [*_idle(self.contents), *_idle(self.their_contents)]
        doubtful, later = ({x for group in groups for x in group[start:]} for start in (0, 1))
        self._entries: set[Value] = set()  # such tensors can still be fed, if they come before the idle op
        self.pairs: dict[Value, Cut] = {}
        self.cuts: dict[Value, Cut] = {}
        for value, step in replay.steps.items():
            is_port = bool(step.outputs) or not step.nodes
            if is_port:
                other = results.get(step.outputs[0]) if step.nodes else inputs.get(str(value.name))
            else:
                other = named.get(step.counterpart.name) if step.counterpart else None
            content = self.their_contents.get(other) if other and step.is_paired else None
            if (
                other is None
                or step.expected is None
                or not isinstance(content, np.ndarray)
                or content.size != step.expected.size
            ):
                continue
            layout = (
                step.counterpart.layout
                if step.counterpart and not is_port
                else Counterparts({"": content}).nearest("", step.expected).layout
            )
            self.pairs[value] = Cut(step, step.expected, other, layout)
            # What is dequantised lies on a grid, which the target may rely on.
            is_on_grid = dataflow.is_float_tensor(value) and value in self._ours.requantised
            is_computed = value in self._ours.varying and not all(map(dataflow.copies, step.nodes))
            is_telling = (
                is_computed
                and not is_on_grid
                and (step.expected.size > 3 or step.is_named_alike)
                and is_varied(step.expected)
            )
            if is_port or (is_telling and doubtful.isdisjoint((value, other))):
                self.cuts[value] = self.pairs[value]
            elif is_telling and later.isdisjoint((value, other)):
                self._entries.add(value)

    def __iter__(self) -> Iterator[SharedPart]:
        for cut in (cut for cut in self.cuts.values() if cut.step.nodes):
            whole, short = self.ending_in(cut), self.ending_in(cut, self._entries) if self._entries else None
            yield from filter(None, [whole, short if short and (not whole or short.nodes != whole.nodes) else None])

    def ending_in(self, result: Cut, entries: Collection[Value] = ()) -> SharedPart | None:
        """It starts at cuts, or at the pairs `entries`. None if the target does not compute it from the same."""
        stops = {*self.cuts, *entries} - {result.step.value}
        while (part := _part(result.step.value, stops, self._ours)) is not None:
            nodes, inputs = part
            # An input that follows from another one cannot be chosen freely.
            if not (dependent := [x for x in inputs if len(inputs) > 1 and _follows(x, inputs - {x})]):
                cuts = sorted((self.pairs[x] for x in inputs), key=lambda cut: cut.step.tensor)
                theirs = _part(result.theirs, {cut.theirs for cut in cuts}, self._theirs)
                if not theirs or not cuts:
                    return None
                # The target may get such a one from the others, as a variance from the deviations.
                if not (dependent := [x.step.value for x in cuts if x.step.nodes and x.theirs not in theirs[1]]):
                    return SharedPart(cuts, result, nodes, theirs[0])
            stops -= set(dependent)
        return None


def _part(goal: Value, stops: Collection[Value], program: Lanes) -> tuple[set[Node], set[Value]] | None:
    """The nodes before `goal`, and the `stops` at which they start. None if elements come from elsewhere."""
    nodes: set[Node] = set()
    inputs: set[Value] = set()
    pending = [goal]
    while pending:
        value = pending.pop()
        node = value.producer
        if value in stops:
            inputs.add(value)
        elif value in program.random or len(nodes) > _MOST_NODES or (node is None and not value.is_literal):
            return None
        elif node is not None and node not in nodes:
            nodes.add(node)
            pending += [] if dataflow.reads_shape_only(node) else filter(None, node.inputs)
    return nodes, inputs


def _follows(value: Value, others: set[Value]) -> bool:
    return any(x in others for node in dataflow.upstream([value], others) for x in node.inputs)


def _idle(contents: dict[Value, Array]) -> list[list[Value]]:
    """The tensors around each op that changed nothing in this sample, such as a clip that was not reached.

    Which of them a tensor of the other model stands for cannot be told. The earliest of each group comes first.
    """
    groups: dict[tuple[int, float], list[Value]] = {}
    for value, content in sorted(contents.items(), key=lambda item: item[0].producer is not None):
        if isinstance(content, np.ndarray):
            groups.setdefault((content.size, float(f"{weight_of(content):.6g}")), []).append(value)
    return [group for group in groups.values() if len({dataflow.behind(value)[-1] for value in group}) > 1]
