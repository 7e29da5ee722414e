"""The two models of a check: each in its runtime, and each as a graph."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from graphferry.executor.feeds import arrange_feeds
from graphferry.formats.format import Format
from graphferry.formats.options import Reading
from graphferry.formats.runtime import Rejected
from graphferry.ir.dtypes import FLOAT64, Array
from graphferry.ir.errors import Error, Unsupported
from graphferry.ir.graph import Graph
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value
from graphferry.verification import dataflow
from graphferry.verification.judging.lanes import Lanes, rounds_input
from graphferry.verification.judging.replay import Shown
from graphferry.verification.judging.rounding import Liberties
from graphferry.verification.running.binding import BoundTarget
from graphferry.verification.running.probes import inner_tensors
from graphferry.verification.running.runners import Runner
from graphferry.verification.sampling.costs import Costs, elements_of, sizes_in
from graphferry.verification.sampling.samples import Feeds
from graphferry.verification.sampling.sizes import Sizes
from graphferry.verification.sampling.trials import Trial
from graphferry.verification.settings import TargetFile

_LAST = 8  # tensors that are shown even if they are large, as the outputs follow from them


class ModelPair:
    def __init__(self, graph: Graph, format: Format, source: Runner, target: TargetFile, bound: BoundTarget) -> None:
        self.graph, self.source, self.target = graph, source, bound
        self._format, self._file = format, target
        self.is_own = target.written is not None  # whether graphferry has just written the target
        self.costs = Costs(graph)
        self.notes: list[str] = []
        self._names: dict[int, tuple[list[str], list[str]]] = {}

    @cached_property
    def target_graph(self) -> Graph | None:
        model = self._file.model
        try:
            outputs = None if model.format.lists_outputs else [*dict.fromkeys(self.target.outputs.values())]
            return model.read(Reading(outputs=outputs, signature=self._file.signature))
        except Error as error:
            self.notes.append(f"No inner tensors were compared, as graphferry cannot read the target: {error.cause}")
            return None

    @cached_property
    def is_quantised(self) -> bool:
        return any(
            dataflow.quantises(x) for graph in filter(None, (self.graph, self.target_graph)) for x in graph.walk()
        )

    @cached_property
    def program(self) -> Lanes:
        theirs = list(self.target_graph.walk()) if self.target_graph else []
        liberties = Liberties(
            # The exporter does that where a runtime lacks a kernel, and says so in a note.
            narrows_doubles=self.is_own and any(_narrows(node.op, node.inputs, node.outputs) for node in theirs),
            has_fixed_point=self._format.has_fixed_point or self._file.model.format.has_fixed_point,
            fuses_recurrence=any(has_trait(node.op, Trait.RECURRENT) for node in theirs),
            rounds_inputs=any(map(rounds_input, theirs)),
        )
        return Lanes(self.graph, liberties)

    @cached_property
    def target_program(self) -> Lanes | None:
        with contextlib.suppress(Error):
            return Lanes(self.target_graph) if self.target_graph else None
        return None

    def target_inputs(self, graph: Graph) -> dict[str, Value]:
        """The inputs of `graph`, which is the target's, by the source's names."""
        theirs = {str(x.name).removesuffix(":0"): x for x in graph.inputs}
        found = {own: theirs.get(name.removesuffix(":0")) for own, name in self.target.inputs.items()}
        return {own: value for own, value in found.items() if value is not None}

    def target_results(self, graph: Graph) -> dict[str, Value]:
        theirs = {str(x.name).removesuffix(":0"): y for x, y in zip(graph.outputs, graph.results, strict=True)}
        found = {own: theirs.get(name.removesuffix(":0")) for own, name in self.target.outputs.items()}
        return {own: value for own, value in found.items() if value is not None}

    def of_source(self, feeds: Feeds, names: Sequence[str], fed: Mapping[str, Array] | None = None) -> dict[str, Array]:
        return inner_tensors(self.source, self.graph, feeds, names, fed)

    def of_target(self, feeds: Feeds, names: Sequence[str], fed: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """`feeds` are the source's."""
        if self.target_graph is None:
            raise Unsupported("graphferry cannot read the target")
        return inner_tensors(self.target.runner, self.target_graph, self.target.feeds_for(feeds), names, fed)

    def plainly(self, trial: Trial, got: Mapping[str, object]) -> Shown:
        inputs = dict(zip(self.program.graph.inputs, arrange_feeds(self.graph, trial.feeds), strict=True))
        return Shown(inputs, {}, {}, {name: (trial.expected[name], x) for name, x in got.items()})

    def shown(self, trial: Trial, got: Mapping[str, object], room: int) -> Shown:
        """With inner tensors of about `room` elements in all, where both runtimes show theirs."""
        plain = self.plainly(trial, got)
        if self.target_graph is None:
            return plain
        if room not in self._names:
            self._names[room] = self._chosen(trial.feeds, self.target_graph, room)
        ours, theirs = self._names[room]
        try:
            target, source = self.of_target(trial.feeds, theirs), self.of_source(trial.feeds, ours)
        except (Rejected, Unsupported) as error:
            self.notes.append(f"No inner tensors were compared: {error.cause}")
            return plain
        outputs = dict(plain.outputs)
        results = {str(x.name): y for x, y in zip(self.graph.outputs, self.graph.results, strict=True)}
        for name, theirs_result in self.target_results(self.target_graph).items():
            if name in outputs:
                expected, inner = source.get(results[name].origin or ""), target.get(theirs_result.origin or "")
                inner = None if inner is None else self.target.inward(name, inner)
                outputs[name] = _if_like(expected, outputs[name][0]), _if_like(inner, outputs[name][1])
        return Shown(plain.inputs, source, target, outputs)

    def _chosen(self, feeds: Feeds, target: Graph, room: int) -> tuple[list[str], list[str]]:
        """The smallest tensors and the last ones, so that both sides choose alike."""
        ours = _counted(self.graph, self.costs.sizes_of(feeds))
        theirs = _counted(target, sizes_in(target, self.target.feeds_for(feeds)))
        limit, total = 0, 0
        for count in sorted(count for _, count in ours):
            total += count
            limit = count if total <= room else min(limit, count - 1)
        if total <= room:
            return [name for name, _ in ours], [name for name, _ in theirs]
        first, second = (
            [name for at, (name, count) in enumerate(side) if count <= (room if at >= len(side) - _LAST else limit)]
            for side in (ours, theirs)
        )
        return first, second


def _counted(graph: Graph, sizes: Sizes) -> list[tuple[str, int]]:
    return [(str(x.origin), elements_of(x, sizes)) for x in dataflow.traced(graph)]


def _if_like(shown: Array | None, usual: object) -> object:
    """`shown` if it is a tensor of the same type as `usual`, and else `usual`."""
    if isinstance(shown, np.ndarray) and isinstance(usual, np.ndarray | np.generic):
        return shown if (shown.dtype, shown.ndim) == (usual.dtype, usual.ndim) else usual
    return usual


def _narrows(op: str, inputs: Sequence[Value | None], outputs: Sequence[Value]) -> bool:
    if op != "Cast" or not dataflow.is_float_tensor(outputs[0]) or inputs[0] is None:
        return False
    return inputs[0].dtype == FLOAT64 != outputs[0].dtype
