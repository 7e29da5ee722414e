"""Find the counters of a loop, and the part of its condition that is no more than a number of turns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT32, INT64
from graphferry.ir.graph import Body, Graph
from graphferry.ir.passes.matching import either_order
from graphferry.ir.registry import may_be_random
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.control_flow.list_elements import are_equal

_COMPARISONS = {"Less": (0, 0), "Greater": (1, 0), "LessOrEqual": (0, 1), "GreaterOrEqual": (1, 1)}


class Bounds(NamedTuple):
    trips: Value | None
    rest: Body | None  # gives the terms of the condition that are still to be tested


def counters_of(body: Graph) -> set[int]:
    """The positions in the state that go up by 1 each turn."""
    return {
        position
        for position, (parameter, result) in enumerate(zip(body.inputs, body.results, strict=False))
        if parameter.maybe_shape == () == result.maybe_shape
        and parameter.dtype in (INT32, INT64)
        and (add := result.produced_by("Add"))
        and any(x is parameter and step.ints() == [1] for x, step in either_order(add))
    }


def giving(body: Body, results: Sequence[Value]) -> Body:
    """A view of `body` with other results."""
    view = Graph()
    view.inputs, view.captures, view.sink.inputs = body.graph.inputs, body.graph.captures, list(results)
    return Body(view, body.captured)


def bounds_of(b: Builder, condition: Body, counters: set[int], initial: Sequence[Value]) -> Bounds:
    varying = _varying(condition.graph)
    starts = {condition.graph.inputs[position]: initial[position] for position in counters}
    limits: list[Value] = []
    rest = []
    for term in _flattened(condition.graph.results[0], "And"):
        comparison = term.produced_by(*_COMPARISONS)
        side, extra = _COMPARISONS[comparison.op] if comparison else (0, 0)
        start = starts.get(comparison.input(side)) if comparison else None
        if comparison is None or start is None or comparison.input(1 - side) in varying or _may_wrap(start, extra):
            rest.append(term)
            continue
        (limit,) = b.inline(giving(condition, [comparison.input(1 - side)]), initial)
        if extra or start.ints() != [0]:
            limit = b.Max(b.cast(limit, INT64) + extra, b.cast(start, INT64)) - b.cast(start, INT64)
        limits += _flattened(limit, "Min")
    return Bounds(_least(b, limits), giving(condition, rest) if rest else None)


def _may_wrap(start: Value, extra: int) -> bool:
    return start.dtype == INT64 and (extra > 0 or (start.ints() or [-1])[0] < 0)


def _varying(graph: Graph) -> set[Value]:
    varying = set(graph.inputs)
    for node in graph.nodes:
        if node.subgraphs or may_be_random(node.op) or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    return varying


def _flattened(value: Value, op: str) -> Iterator[Value]:
    pending, seen = [value], {value}
    while pending:
        node = (value := pending.pop()).produced_by(op)
        if node is None or any(x is None or x.maybe_shape != () for x in node.inputs):
            yield value
            continue
        fresh = [x for x in dict.fromkeys(node.inputs) if x is not None and x not in seen]
        seen.update(fresh)
        pending += reversed(fresh)


def _least(b: Builder, limits: Sequence[Value]) -> Value | None:
    """TF1's dynamic_rnn counts both to `steps` and to `min(steps, max(1, steps))`."""
    kept: list[Value] = []
    for limit in sorted(limits, key=lambda x: x.produced_by("Max") is not None):
        if not any(are_equal(floor, other) for floor in _flattened(limit, "Max") for other in kept):
            kept.append(limit)
    return None if not kept else kept[0] if len(kept) == 1 else b.Min(*(b.cast(x, INT64) for x in kept))
