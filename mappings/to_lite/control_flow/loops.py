"""Loop. WHILE only carries state, so the turn, the limit and what is stacked become state too."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT32, INT64
from graphferry.ir.graph import Body, Node
from graphferry.ir.ops.control_flow.if_and_loop import runs_every_turn
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import LARGEST_INT32, BuiltinCall, builtin_like, call
from graphferry.mappings.to_lite.kernels import KERNELS
from graphferry.mappings.to_lite.registry import restatement, to_lite


def _is_plain(node: Node) -> bool:
    graph, (trips, condition, *initial) = node.subgraphs[0], node.operands
    is_scalar = condition is not None and condition.maybe_shape == graph.results[0].maybe_shape == ()
    return trips is None and is_scalar and len(node.outputs) == len(initial) and not graph.inputs[0].users


@to_lite("Loop")
def repeat(trips: Value | None, condition: Value | None, *initial: Value, body: Body, node: Node) -> BuiltinCall | None:
    return call("WHILE", condition, *initial, *body.captured, body_subgraph_index=body) if _is_plain(node) else None


def unrolled(b: Builder, node: Node, most_nodes: int) -> list[Value] | None:
    """If its turns are counted beforehand, and few enough."""
    (trips, condition, *initial), body = node.operands, node.bodies()["body"]
    count = (trips.ints() or [0])[0] if trips is not None and runs_every_turn(condition, body.graph) else 0
    if not 0 < count * (sum(1 for _ in body.graph.walk()) + 1) <= most_nodes:
        return None
    state, turns = [x for x in initial if x is not None], []
    for turn in range(count):
        _, *results = b.inline(body, [b.constant(turn), b.constant(True), *state])
        state = results[: len(state)]
        turns.append(results[len(state) :])
    return [*state, *(b.stack(items) for items in zip(*turns, strict=True))]


class _Stacking(NamedTuple):
    """Rows that are all there from the start, or else the elements so far and the shape of the latest as one row."""

    parts: list[Value]

    @classmethod
    def before(cls, b: Builder, item: Value, count: Value | None, outer: Sequence[Value]) -> "_Stacking":
        held = {size: (x, axis) for x in outer for axis, size in enumerate(x.maybe_shape or ())}
        shape = item.maybe_shape
        is_known = shape is not None and all(size != 0 if isinstance(size, int) else size in held for size in shape)
        if count is not None and is_known and item.dtype.name in KERNELS["DYNAMIC_UPDATE_SLICE"].versions:
            sizes = [size if isinstance(size, int) else b.dim(*held[size]) for size in item.shape]
            return cls([b.full([b.Max(count, 1), *sizes], 0, item.dtype)])
        empty = [size if isinstance(size, int) else 0 for size in shape or ()]
        return cls([b.constant(np.empty(0, item.dtype)), b.constant([1, *empty], INT64)])

    def with_item(self, b: Builder, item: Value, turn: Value) -> list[Value]:
        rows = self.parts[0]
        if len(self.parts) == 2:
            return [b.Concat(rows, b.Reshape(item, [-1]), axis=0), b.vector([1, b.Shape(item)])]
        place = b.Unsqueeze(turn, [0])
        place = b.Concat(place, np.zeros(item.rank, INT32), axis=0) if item.rank else place
        return [builtin_like(b, "DYNAMIC_UPDATE_SLICE", [rows, b.Unsqueeze(item, [0]), place], rows)]

    def after(self, b: Builder, turns: Value, count: Value | None) -> Value:
        if len(self.parts) == 2:
            return b.reshape(self.parts[0], [turns, b.narrow(self.parts[1], 0, 1)])
        assert count is not None
        size = (count.sizes() or [None])[0]
        is_full = size is not None and dims.is_nonnegative(size - 1)
        return self.parts[0] if is_full else b.narrow(self.parts[0], 0, 0, count)


@restatement("Loop")
def as_state(
    b: Builder, trips: Value | None, condition: Value | None, *initial: Value, body: Body, node: Node
) -> list[Value] | None:
    if _is_plain(node):
        return None
    graph, carried = body.graph, len(initial)
    count = None if trips is None else b.Max(b.reshape(b.cast(trips, INT64), []), 0)
    limit = count and b.cast(b.Min(count, LARGEST_INT32), INT32)
    is_counted = count is not None and runs_every_turn(condition, graph)
    known = count if is_counted and (count is None or (count.ints() or [0])[0] < LARGEST_INT32) else None
    stacks = [_Stacking.before(b, item, known, [*body.captured, *initial]) for item in graph.results[1 + carried :]]

    def goes_on(again: Value | None, turn: Value) -> Value:
        tests = [] if again is None or is_counted else [b.reshape(again, [])]
        tests += [] if limit is None else [turn < limit]
        return tests[0] & tests[1] if len(tests) == 2 else tests[0] if tests else b.constant(True)

    def regrouped(parts: Sequence[Value]) -> list[_Stacking]:
        rest = iter(parts)
        return [_Stacking([next(rest) for _ in stack.parts]) for stack in stacks]

    def step(_: Value, __: Value, turn: Value, *state: Value) -> list[Value]:
        # Abs tells a Gather that the turn is not negative.
        again, *results = b.inline(body, [b.cast(b.Abs(turn), INT64), b.constant(True), *state[:carried]])
        pairs = zip(regrouped(state[carried:]), results[carried:], strict=True)
        grown = [part for stack, item in pairs for part in stack.with_item(b, item, turn)]
        return [goes_on(again, turn + 1), turn + 1, *results[:carried], *grown]

    start = [b.constant(0, INT32), *initial, *(part for stack in stacks for part in stack.parts)]
    turns, *final = b.loop(None, goes_on(condition, start[0]), start, step)
    return [*final[:carried], *(stack.after(b, turns, known) for stack in regrouped(final[carried:]))]
