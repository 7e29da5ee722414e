"""Finds the first node at which a target leaves its source, and tells a fault from rounding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes

from graphferry.ir.graph import Graph, Node
from graphferry.ir.printer import format_attribute
from graphferry.verification.judging import ties
from graphferry.verification.judging.comparison import Tolerance, compare, is_inexact
from graphferry.verification.locating.counterparts import Counterpart, measure
from graphferry.verification.locating.replay import Replay, Step, ancestry, traced
from graphferry.verification.reporting.report import Divergence, DivergenceKind, TensorError
from graphferry.verification.running.binding import BoundTarget
from graphferry.verification.running.probes import inner_tensors
from graphferry.verification.running.process import RuntimeProcess
from graphferry.verification.running.runners import Runner
from graphferry.verification.sampling.trials import Trial

_ROUNDING: DivergenceKind = "rounding"
_LAYERS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
_JUMP = 256  # units in the last place that one op may lose before it counts as a fault
_MOST_PAIRED = 40  # suspects that are tried against a tensor of the target that has no name to go by
_UNRELATED = 0.25  # past this mean relative error no tensor is nearer than another, and the earliest is taken
_LONGEST_ATTRIBUTE = 80


class Finding(NamedTuple):
    divergence: Divergence
    step: Step
    merged: set[Step]  # with `step`, what the target computes in one go
    source_tensors: dict[str, Any]
    got: Counterpart | None


class Search:
    def __init__(self, graph: Graph, source: Runner, target: BoundTarget, target_graph: Graph) -> None:
        self._graph, self._source, self._target, self._target_graph = graph, source, target, target_graph

    def trace(self, trial: Trial) -> list[TensorError]:
        """The error of every tensor, for a target that does not differ."""
        self._start(trial)
        self._replay_on([str(x.origin) for x in traced(self._target_graph)], list(self._got))
        return _trace({step: self._direct(step) for step in self._steps})

    def run(self, trial: Trial, tolerance: Tolerance) -> Finding | None:
        """None if the outputs that differ are no tensors that a node computes."""
        self._start(trial)
        self._tolerance, names = tolerance, list(self._got)
        self._failed = [name for name in names if compare(trial.expected[name], self._got[name], tolerance).fault]
        # A runtime that shows its inner tensors fuses less, so they lead to the outputs of that same run only.
        origins = {
            str(x.name): result.origin for x, result in zip(self._graph.outputs, self._graph.results, strict=True)
        }
        self._unfused = {name: self._real.get(origins[name] or "", trial.expected[name]) for name in names}
        self._on_source = Replay(self._graph, trial.feeds, self._real, self._unfused)
        self._usual_errors = {x.tensor: x.counterpart.relative_error for x in self._on_source.steps if x.counterpart}
        values = traced(self._target_graph)
        # A runtime fuses quantised ops, and so rounds otherwise, only while the floats between them stay hidden.
        quantised = [x for x in values if x.producer is not None and x.producer.op.endswith("uantizeLinear")]
        if (
            quantised
            and (finding := self._among([str(x.origin) for x in quantised]))
            and finding.divergence.is_harmless
        ):
            return finding
        return self._among([str(x.origin) for x in values])

    def _start(self, trial: Trial) -> None:
        names = [name for name in trial.expected if name not in trial.random]
        self._trial = trial
        self._got = dict(zip(names, self._target.run(trial.feeds, names), strict=True))
        self._real = inner_tensors(self._source, self._graph, trial.feeds, [str(x.origin) for x in traced(self._graph)])

    def _replay_on(self, names: Sequence[str], outputs: Sequence[str]) -> Replay:
        """On the target's tensors of these `names`. The steps kept are those that lead to `outputs`."""
        feeds = self._target.feeds_for(self._trial.feeds)
        tensors = inner_tensors(self._target.runner, self._target_graph, feeds, names)
        replay = self._replay = Replay(self._graph, self._trial.feeds, tensors, self._got)
        upstream = ancestry(step for step in replay.steps if set(step.outputs) & set(outputs))
        self._steps = [step for step in replay.steps if step in upstream and step.nodes]
        return replay

    def _among(self, names: Sequence[str]) -> Finding | None:
        replay = self._replay_on(names, self._failed)
        if not self._steps:
            return None
        if suspects := replay.suspects(self._failed):
            return self._finding("jump", *self._culprit(suspects))
        by_tensor = {step.tensor: step for step in self._steps}
        if misread := [x for x in self._on_source.suspects(self._failed) if x.counterpart and x.tensor in by_tensor]:
            step = by_tensor[misread[0].tensor]  # the target agrees with the importer, and the framework does not
            return self._finding("jump", step, self._direct(step) or misread[0].counterpart)
        if not set(self._failed) <= {name for step in self._steps for name in step.outputs}:
            return None  # a sequence, a constant or an input that is returned: no tie explains that
        small = next(filter(self._is_small_jump, self._steps), None)
        return self._rounding() if small is None else self._finding("jump", small, small.counterpart)

    def _is_small_jump(self, step: Step) -> bool:
        """Whether its own error, though within the tolerance, is far above what rounding costs there."""
        other, usual = step.counterpart, self._usual_errors.get(step.tensor, 0)
        if other is None or other.fault is not None or not step.is_matched or not is_inexact(step.own.dtype):
            return False
        unit = float(ml_dtypes.finfo(step.precision or step.own.dtype).eps)
        return other.relative_error > max(_JUMP * unit, 10 * usual)

    def _culprit(self, suspects: list[Step]) -> tuple[Step, Counterpart | None]:
        """The first suspect that the target has a tensor for: by name, or else the nearest by value."""
        if named := [step for step in suspects if step.counterpart is not None and not step.outputs]:
            return named[0], named[0].counterpart
        others = self._replay.others
        for name in self._target_suspects():
            pairs = [
                (step, others.nearest(name, step.own, step.precision))
                for step in suspects[:_MOST_PAIRED]
                if others.has_size(name, step.own.size) and is_inexact(step.own.dtype)
            ]
            if pairs:
                return min(pairs, key=lambda pair: min(_distance(*pair), _UNRELATED))
        first = next((step for step in suspects if is_inexact(step.own.dtype)), suspects[0])
        return first, first.counterpart

    def _target_suspects(self) -> list[str]:
        """The target's tensors that match nothing and lead to an output through such alone, less mere copies."""
        unclaimed = self._replay.others.unclaimed
        nodes = self._target_graph.nodes
        reached = {x for x in self._target_graph.results if x.origin is None or x.origin in unclaimed}
        for node in reversed(nodes):
            if not reached.isdisjoint(node.outputs):
                reached.update(x for x in node.inputs if x and (x.origin is None or x.origin in unclaimed))
        computing = [x for node in nodes if not _moves_data(node) for x in node.outputs]
        return [x.origin for x in computing if x in reached and x.origin is not None and x.origin in unclaimed]

    def _rounding(self) -> Finding:
        """Every op is right on its own inputs. Then the place is where the two runs first part."""
        parted = {step: x for step in self._steps if (x := self._direct(step)) and self._exceeds(step, x)}
        below: set[Step] = set()
        for step in self._steps:
            if any(parent in parted or parent in below for parent in step.parents):
                below.add(step)
        firsts = [(self._kind_at(step), step) for step in parted if step not in below]
        kind, step = min(firsts, default=(_ROUNDING, self._steps[-1]), key=lambda first: first[0] != "rounding")
        return self._finding(kind, step, parted.get(step))

    def _exceeds(self, step: Step, other: Counterpart) -> bool:
        return compare(self._expected(step), other.array, self._tolerance, step.precision).fault is not None

    def _kind_at(self, step: Step) -> DivergenceKind:
        nodes = [node for each in _merged(step) for node in each.nodes]
        if step.outputs and not any(
            compare(self._unfused[x], self._got[x], self._tolerance).fault for x in step.outputs
        ):
            # The target agrees with the source when that runs unfused, so the step was taken inside a fused op.
            nodes += [node for each in step.ancestry() for node in each.nodes if ties.quantises(node)]
        return "quantisation" if any(map(ties.quantises, nodes)) else "tie" if ties.may_tie(nodes) else "rounding"

    def _expected(self, step: Step) -> Any:
        return self._trial.expected[step.outputs[0]] if step.outputs else self._real.get(step.tensor)

    def _direct(self, step: Step) -> Counterpart | None:
        """The target's tensor against the source framework's."""
        expected, other = self._expected(step), step.counterpart
        if expected is None or other is None or (not step.is_matched and other.array.shape != expected.shape):
            return None
        return measure(expected, other.name, other.array, step.precision)

    def _finding(self, kind: DivergenceKind, step: Step, other: Counterpart | None) -> Finding:
        merged = _merged(step)
        errors = {each: self._direct(each) for each in self._steps} | {step: other}
        fused = [x for x in self._steps if x in merged and (x is step or is_inexact(x.own.dtype))]
        layers = [x for x in fused if kind == "jump" and any(node.op in _LAYERS for node in x.nodes)]
        main = next(iter(layers), step)  # a convolution says more than the bias that was folded into it
        divergence = Divergence(
            kind=kind,
            node=main.origin.name,
            op=main.origin.op,
            attributes={name: text[:_LONGEST_ATTRIBUTE] for name, text in self._attributes(main).items()},
            tensor=step.tensor,
            target_tensor=other and other.name,
            max_error=other and other.error,
            relative_error=other and other.relative_error,
            detail=other and other.fault,
            merged=list(dict.fromkeys(str(x.origin) for x in fused if x.origin != main.origin)),
            trace=_trace(errors),
        )
        return Finding(divergence, step, merged, self._real, other)

    def _attributes(self, step: Step) -> dict[str, str]:
        if isinstance(self._source, RuntimeProcess):
            return self._source.probe.attributes(step.tensor)
        node = max(step.nodes, key=lambda node: (not _moves_data(node), len(node.attrs)))
        return {name: format_attribute(name, x) for name, x in node.attrs.items() if not isinstance(x, Graph)}


def _trace(errors: dict[Step, Counterpart | None]) -> list[TensorError]:
    return [
        TensorError(x.tensor, *x.origin, [parent.tensor for parent in x.parents], error and error.relative_error)
        for x, error in errors.items()
    ]


def _merged(step: Step) -> set[Step]:
    return {step} | ancestry(step.parents, unmatched_only=True)


def _moves_data(node: Node) -> bool:
    return node.op in ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def _distance(step: Step, other: Counterpart) -> float:
    """The mean error, which unlike the largest is small when a fault touches few elements."""
    if other.array.shape != step.own.shape or other.array.dtype != step.own.dtype:
        return float("inf")
    return float(abs(other.array - step.own).mean() / (abs(step.own).mean() or 1))
