"""Finds the first node at which a target leaves its source, and tells a fault from rounding."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import Error
from graphferry.ir.graph import Graph
from graphferry.ir.printer import format_attribute
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.verification import dataflow
from graphferry.verification.judging.bounds import are_alike, floor_of, floor_used, gaps
from graphferry.verification.judging.comparison import Tolerance, compare, described, is_inexact, scale_of
from graphferry.verification.judging.counterparts import Counterpart
from graphferry.verification.judging.replay import Replay, Step, ancestry
from graphferry.verification.model_pair import ModelPair
from graphferry.verification.reporting.report import Divergence, DivergenceKind, TensorError
from graphferry.verification.running.process import RuntimeProcess
from graphferry.verification.sampling.samples import Feeds

_MOST_PAIRED = 40  # suspects that are tried against a tensor of the target that has no name to go by
_UNRELATED = 0.25  # past this mean relative error no tensor is nearer than another, and the earliest is taken
_LONGEST_ATTRIBUTE = 80


class Finding(NamedTuple):
    divergence: Divergence
    step: Step
    frontier: list[Step]  # from these, the target computes `step` in one go
    feeds: Feeds


class Search:
    def __init__(self, models: ModelPair, replay: Replay, feeds: Feeds) -> None:
        self._models, self._replay, self._feeds = models, replay, feeds
        self._steps = [step for step in replay.steps.values() if step.nodes]

    def trace(self) -> list[TensorError]:
        return [
            TensorError(x.tensor, *x.origin, [parent.tensor for parent in x.parents], _errors(x)[1], x.used)
            for x in self._steps
        ]

    def jump(self, outputs: Sequence[str]) -> Finding | None:
        """None if the `outputs` that differ are no tensors that a node computes."""
        ends = [step for step in self._steps if set(step.outputs) & set(outputs)]
        unpaired = {*ends, *ancestry((x for end in ends for x in end.parents), unpaired_only=True)}
        suspects = [step for step in self._steps if step in unpaired and step.expected is not None]
        return self.at("jump", self._culprit(suspects)) if suspects else None

    def _culprit(self, suspects: list[Step]) -> Step:
        """The first suspect that the target has a tensor for: by name, or else the nearest by value."""
        if named := [x for x in suspects if x.counterpart and not x.outputs and not all(map(dataflow.copies, x.nodes))]:
            return named[0]
        others = self._replay.others
        floats = [
            (x, x.expected) for x in suspects[:_MOST_PAIRED] if x.expected is not None and is_inexact(x.expected.dtype)
        ]
        for name in self._target_suspects():
            pairs = [(x, own, others.nearest(name, own)) for x, own in floats if others.tensors[name].size == own.size]
            if pairs:
                step, own, nearest = min(pairs, key=lambda pair: min(_distance(*pair[1:]), _UNRELATED))
                step.counterpart, step.used = nearest, max(floor_used(own, nearest.array), 2)
                return step
        return next((step for step, _ in floats if not all(map(dataflow.copies, step.nodes))), suspects[-1])

    def _target_suspects(self) -> list[str]:
        """The target's tensors that match nothing and lead to an output through such alone, less mere copies."""
        graph, others = self._models.target_graph, self._replay.others
        if graph is None:
            return []
        claimed = {x for x in dataflow.traced(graph) if x.origin in others.claimed}
        open_nodes = dataflow.upstream(graph.results, claimed)
        computing = [
            x for node in graph.nodes if node in open_nodes and not dataflow.copies(node) for x in node.outputs
        ]
        return [str(x.origin) for x in computing if others.is_free(x.origin)]

    def parting(self, outputs: Sequence[str], tolerance: Tolerance) -> Finding | None:
        """Every op is right on its own inputs. Then the place is where the two runs first part for the eye."""
        ends = [step for step in self._steps if set(step.outputs) & set(outputs)]
        if not set(outputs) <= {name for step in ends for name in step.outputs}:
            return None  # a sequence, a constant or an input that is returned: no tie explains that
        before, parted, firsts = ancestry(ends), set(), []
        for step in self._steps:
            if any(parent in parted for parent in step.parents):
                parted.add(step)
            elif step in before and (step in ends or _has_parted(step, tolerance)):
                parted.add(step)
                firsts.append((self._kind_at(step, tolerance), step))
        if not tolerance.is_given:  # rounding is then within its bounds, and a later tie says more
            later = ((self._kind_at(x, tolerance), x) for x in self._steps if x in before and _has_parted(x, tolerance))
            return self.at(*next((x for x in (*firsts, *later) if x[0] != "rounding"), firsts[0]))
        return self.at(*min(firsts, key=lambda first: first[0] != "rounding"))

    def _kind_at(self, step: Step, tolerance: Tolerance) -> DivergenceKind:
        # If it has not parted here, a runtime has fused the ops before it only while it showed nothing.
        steps = _merged(step) if _has_parted(step, tolerance) else ancestry([step])
        nodes = list(dataflow.with_inner(node for each in steps for node in each.nodes))
        if any(map(self._models.program.is_quantiser, nodes)):
            return "quantisation"
        return "tie" if any(map(dataflow.decides, nodes)) else "rounding"

    def at(self, kind: DivergenceKind, step: Step, frontier: list[Step] | None = None) -> Finding:
        """`step`'s counterpart is what differs from it."""
        merged = _merged(step) if frontier is None else ancestry([step]) - ancestry(frontier)
        fused = [x for x in self._steps if x in merged and (x is step or dataflow.is_float_tensor(x.value))]
        layers = [x for x in fused if kind == "jump" and any(has_trait(node.op, Trait.LAYER) for node in x.nodes)]
        main = next(iter(layers), step)  # a convolution says more than the bias that was folded into it
        error, relative_error = _errors(step)
        divergence = Divergence(
            kind=kind,
            node=main.origin.name,
            op=main.origin.op,
            attributes={name: text[:_LONGEST_ATTRIBUTE] for name, text in self._attributes(main).items()},
            tensor=step.tensor,
            target_tensor=step.counterpart and step.counterpart.name,
            max_error=error,
            relative_error=relative_error,
            detail=_detail(step),
            merged=list(dict.fromkeys(str(x.origin) for x in fused if x.origin != main.origin)),
            trace=self.trace(),
        )
        inputs = frontier or [*{parent: None for each in merged for parent in each.parents if parent not in merged}]
        return Finding(divergence, step, inputs, self._feeds)

    def _attributes(self, step: Step) -> dict[str, str]:
        if isinstance(self._models.source, RuntimeProcess):
            with contextlib.suppress(Error):
                return self._models.source.probe.attributes(step.tensor)
        node = max(step.nodes, key=lambda node: (not dataflow.copies(node), len(node.attrs)))
        return {name: format_attribute(name, x) for name, x in node.attrs.items() if not isinstance(x, Graph)}


def _merged(step: Step) -> set[Step]:
    return {step} | ancestry(step.parents, unpaired_only=True)


def _has_parted(step: Step, tolerance: Tolerance) -> bool:
    if step.expected is None or step.counterpart is None or not (step.is_paired or step.outputs):
        return False
    return compare(step.expected, step.counterpart.array, tolerance).fault is not None


def _errors(step: Step) -> tuple[float | None, float | None]:
    """The largest error, and that over the tensor's largest magnitude."""
    if step.expected is None or step.counterpart is None:
        return None, None
    if not are_alike(step.expected, step.counterpart.array):
        return np.inf, np.inf
    with np.errstate(all="ignore"):
        error = float(gaps(step.expected, step.counterpart.array).max(initial=0))
    scale = scale_of(step.expected) if error and step.expected.dtype != dtypes.STRING else 0
    return error, error / scale if scale else error


def _detail(step: Step) -> str | None:
    if step.expected is None or step.counterpart is None:
        return None
    expected, got = step.expected, step.counterpart.array
    with np.errstate(all="ignore"):
        errors = gaps(expected, got) if are_alike(expected, got) else np.array(np.inf)
        excess = np.where(errors > floor_of(expected), errors, 0)
    return described(expected, got, excess if excess.any() else errors) if errors.any() else None


def _distance(own: Array, other: Counterpart) -> float:
    """The mean error, which unlike the largest is small when a fault touches few elements."""
    if not are_alike(own, other.array) or not own.size:
        return float("inf")
    with np.errstate(all="ignore"):
        return float(gaps(own, other.array).mean() / (abs(own).mean() or 1))
