"""Inner tensors that must agree although the outputs do not show it.

Most tensors without a counterpart are no fault: the target has fused them away. But where both models have the same
op in the same place, and that op hides what it is given, its inputs are held to each other.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphferry.ir.dtypes import Array
from graphferry.ir.graph import Graph, Node
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value
from graphferry.verification import dataflow
from graphferry.verification.judging.bounds import are_alike, floor_used, gaps, loose_floor_of
from graphferry.verification.judging.counterparts import Counterpart
from graphferry.verification.judging.replay import Replay, Step, ancestry
from graphferry.verification.judging.rounding import working

_MARGIN = 10  # no output shows this difference, so it has to be plain
_FAR = 20  # times the tolerance of a large model's inner tensors
_KEEPING_SCALE = ("Clip", "Relu", "Where")  # they hide some elements, and pass the others on as they are
_MASKED = 1e3  # -1e9 and -inf say the same


class Hider(NamedTuple):
    op: str
    results: list[str]  # the names of its result, and of what is only cut or copied from that
    inputs: list[list[str]]  # for each float operand, its names: those of the tensors that it is a copy of too


class Suspect(NamedTuple):
    op: str  # that hides it
    step: Step
    twin: str  # the target's tensor


def _hides(node: Node) -> bool:
    return has_trait(node.op, Trait.SATURATES) or node.op in _KEEPING_SCALE or dataflow.decides(node)


def _rearranges(node: Node) -> bool:
    return dataflow.copies(node) or has_trait(node.op, Trait.REARRANGES)


def hiders_of(graph: Graph) -> list[Hider]:
    nodes, random = graph.nodes, dataflow.random_values(graph)
    makers: dict[Value, Node] = {}
    names: dict[Node, list[str]] = {}
    for node in nodes:
        maker = node if _hides(node) else makers.get(node.input(0)) if _rearranges(node) else None
        for value in node.outputs if maker is not None else ():
            assert maker is not None
            makers[value] = maker
            names.setdefault(maker, []).extend([value.origin] if value.origin else [])
    for output, result in zip(graph.outputs, graph.results, strict=True):
        if result in makers:
            names[makers[result]].append(str(output.name))
    return [
        Hider(
            node.op, results, [_names(x) for x in node.operands if x and dataflow.is_float_tensor(x) and not x.tensor]
        )
        for node, results in names.items()
        if node.output not in random
    ]


def _names(value: Value) -> list[str]:
    return [x.origin for x in dataflow.behind(value) if x.origin]


class Twins:
    def __init__(self, source: Graph, target: Graph, outputs: dict[str, str]) -> None:
        """`outputs` has the target's name for each of the source's."""
        self._ours, self._theirs, self._outputs = hiders_of(source), hiders_of(target), outputs
        self._by_result = {name: hider for hider in self._theirs for name in hider.results}
        made = [(x.origin, dataflow.behind(x)[-1].producer) for x in dataflow.traced(target)]
        self._quantised = {name for name, node in made if node is not None and dataflow.quantises(node)}

    def suspects(self, replay: Replay) -> Iterator[Suspect]:
        steps = {step.tensor: step for step in replay.steps.values()}
        steps |= {name: step for step in replay.steps.values() for name in step.outputs}
        for ours in self._ours:
            inputs = [[steps[name] for name in names if name in steps] for names in ours.inputs]
            is_open = [
                bool(own) and own[0].expected is not None and not any(x.is_paired for x in own) for own in inputs
            ]
            theirs = self._twin(ours, steps) if any(is_open) else None
            if theirs is not None and len(theirs.inputs) == len(inputs):
                for own, names, is_suspect in zip(inputs, theirs.inputs, is_open, strict=True):
                    # What a selection drops may be anything, unless both models call it by one name.
                    is_suspect = is_suspect and (ours.op != "Where" or own[0].is_named_alike)
                    if is_suspect and names and all(map(replay.others.is_free, names)):
                        yield Suspect(ours.op, own[0], names[0])

    def _twin(self, ours: Hider, steps: dict[str, Step]) -> Hider | None:
        paired = [step for name in ours.results if (step := steps.get(name)) and step.is_paired and step.counterpart]
        for step in paired:
            assert step.counterpart is not None
            name = self._outputs[step.outputs[0]] if step.outputs else step.counterpart.name
            twin = self._by_result.get(name)
            if twin and twin.op == ours.op and (step.is_named_alike or is_varied(step.counterpart.array)):
                return twin
        alike = [[hider for hider in side if hider.op == ours.op] for side in (self._ours, self._theirs)]
        is_only = paired and list(map(len, alike)) == [1, 1]
        return alike[1][0] if is_only and not has_trait(ours.op, Trait.ELEMENTWISE) else None

    def lost_quantiser(self, replay: Replay, output: Step) -> Step | None:
        """A quantised tensor before `output` that the target has too, and that differs.

        One step off makes many more further on. Without this, they would excuse the fault that they stem from.
        """
        unpaired = ancestry(output.parents, unpaired_only=True)
        for step in replay.steps.values():
            expected = step.expected if step in unpaired else None
            if expected is not None and expected.dtype.itemsize == 1 and not all(map(dataflow.copies, step.nodes)):
                others = [*filter(None, [step.counterpart]), *replay.others.similar(expected)]
                alike = [x for x in others if x.name in self._quantised and are_alike(x.array, expected)]
                # A tensor that has no name to go by must be much the same, or it is another one.
                if alike and (step.counterpart is alike[0] or gaps(alike[0].array, expected).mean() < 2):
                    step.counterpart = alike[0]
                    return step
        return None


def is_varied(array: Array) -> bool:
    """Whether it would hardly equal another tensor by chance."""
    return array.size > 0 and len(set(array.ravel()[:: array.size // 256 | 1].tolist())) >= min(array.size, 4)


def is_far(suspect: Suspect, replay: Replay) -> bool:
    """Whether it is off by a hundredth, which rounding hardly gives. That is cheap to tell."""
    expected = suspect.step.expected
    if expected is None:
        return False
    return _are_far(expected, replay.others.nearest(suspect.twin, expected).array)


def _are_far(expected: Array, other: Array) -> bool:
    return are_alike(expected, other) and floor_used(expected, other, is_loose=True) > _FAR


def is_plainly_apart(step: Step) -> bool:
    """Whether a tensor is that far from its counterpart, and both are finite floats."""
    if step.expected is None or step.counterpart is None or step.is_paired or step.outputs:
        return False
    pair = step.expected, step.counterpart.array
    return all(x.dtype.kind == "f" and np.isfinite(x).all() for x in pair) and _are_far(*pair)


def is_guilty(suspect: Suspect, replay: Replay) -> bool:
    """If so, its step is given the counterpart that it differs from."""
    op, step, name = suspect
    expected, bounds = step.expected, replay.bounds.get(step.value)
    if expected is None or bounds is None or not expected.size or step.is_paired:
        return False
    other: Counterpart = replay.others.nearest(name, expected)
    if not are_alike(expected, other.array):
        return False
    ours, theirs = (np.clip(working(x), -_MASKED, _MASKED) for x in (expected, other.array))
    slack = 2 * loose_floor_of(ours)
    used = np.where(gaps(ours, theirs) > slack, bounds.used(expected, other.array), 0)
    if not np.isfinite(ours).all() or used.max() <= _MARGIN:
        return False
    axes = [axis for axis, size in enumerate(ours.shape) if size > 1]
    if op == "Softmax":  # it ignores a shift
        is_blind = any(_is_shifted(working(expected), working(other.array), axis) for axis in axes)
    else:  # a choice or a threshold may be taken on any scale
        is_scale_free = not has_trait(op, Trait.SATURATES) and op not in _KEEPING_SCALE
        is_blind = is_scale_free and (not axes or any(_keeps_order(ours, theirs, axis) for axis in axes))
    if not is_blind:
        step.counterpart, step.used = other, float(used.max())
    return not is_blind


def _is_shifted(ours: Array, theirs: Array, axis: int) -> bool:
    a, b = (np.maximum(x - x.max(axis, keepdims=True), -_MASKED) for x in (ours, theirs))
    return bool((np.abs(a - b) <= 1e-3 * (np.abs(a) + np.abs(ours.max(axis, keepdims=True)) + 1)).all())


def _keeps_order(ours: Array, theirs: Array, axis: int) -> bool:
    in_order = np.take_along_axis(theirs, np.argsort(ours, axis), axis)
    return bool((np.diff(in_order, axis=axis) >= -1e-4 * np.abs(theirs).max(axis, keepdims=True)).all())
