"""While.

The body is traced until it is clear what each loop variable needs; the Loop is then made from that trace.
"""

import copy
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import INT64
from graphferry.ir.errors import InvalidModel
from graphferry.ir.graph import Body
from graphferry.ir.ops.control_flow.if_and_loop import outer_symbols
from graphferry.ir.types import Shape, Type, join, symbols_in
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.control_flow.branches import to_bool
from graphferry.mappings.from_tf.control_flow.flattening import Flattener, as_read, layout_for
from graphferry.mappings.from_tf.control_flow.list_forms import TensorList
from graphferry.mappings.from_tf.control_flow.loop_counters import bounds_of, counters_of, giving
from graphferry.mappings.from_tf.control_flow.loop_lists import Watched, Write, after_loop, overwrites, shape_outside
from graphferry.mappings.from_tf.registry import from_tf

Function = Callable[..., list[Any]]


@from_tf("While", "StatelessWhile", ignores=["output_shapes", "parallel_iterations"])
def while_(b: Builder, inputs: list[Any], *, cond: Function, body: Function, unchanged: Collection[int]) -> list[Any]:
    """`unchanged` comes from the importer: the positions at which the body returns its argument."""
    trace = _Trace(b, inputs, cond, body, unchanged)
    while not trace.settles():
        pass
    return _Loop(b, trace).results()


class _Trace:
    """Tensors are carried. All else is taken to stay as it is, or to be written once a turn, until it does not."""

    condition: Body
    body: Body  # gives the next state
    initial: list[Value]
    item_shapes: dict[int, Shape]

    def __init__(
        self, b: Builder, inputs: list[Any], cond: Function, body: Function, unchanged: Collection[int]
    ) -> None:
        self.b = b
        self.inputs = [x if position in unchanged else as_read(x) for position, x in enumerate(inputs)]
        self.layouts = {
            at: Flattener() for at, x in enumerate(self.inputs) if isinstance(x, Value) and at not in unchanged
        }
        self.writes: dict[int, Write] = {}  # with values of the body
        self._functions = cond, body
        self._seen = {position: [x] for position, x in enumerate(self.inputs)}  # what each layout must fit
        self._is_outdated = False

    def settles(self) -> bool:
        """Trace with the present layouts. False if they had to change."""
        self._is_outdated = False
        self.initial = [part for at, x in self.layouts.items() for part in x.parts(self.b, self.inputs[at])]
        types = [value.type for value in self.initial]
        varying: set[Dim] = set()
        self._trace(types)
        first_shapes = self._fixed_shapes()
        second_types = [value.type for value in self.body.graph.results]
        while not self._is_outdated:
            joined = [
                join(type, value.type, varying) for type, value in zip(types, self.body.graph.results, strict=True)
            ]
            if joined == types:
                self._find_item_shapes(first_shapes, second_types)
                return not self._is_outdated
            self._trace(types := joined)
        return False

    def _fixed_shapes(self) -> dict[int, Shape]:
        """The shapes of the written items, where they follow from what is outside the loop."""
        fixed = outer_symbols(self.outer())
        items = {position: write.item for position, write in self.writes.items()}
        return {at: x.shape for at, x in items.items() if x.maybe_shape is not None and symbols_in(x.type) <= fixed}

    def _find_item_shapes(self, first: dict[int, Shape], second_types: list[Type]) -> None:
        """A list whose items may differ in shape has to be carried."""
        self.item_shapes = self._fixed_shapes()
        if first.keys() - self.item_shapes.keys():
            # A state that is broadcast against an input changes its shape in the first turn, and never again.
            later = copy.copy(self)
            later.layouts, later._seen = dict(self.layouts), {at: [*x] for at, x in self._seen.items()}
            later._trace(second_types)
            if [value.type for value in later.body.graph.results] == second_types and not later._is_outdated:
                self.item_shapes |= dict(first.items() & later._fixed_shapes().items())
        for position in sorted(self.writes.keys() - self.item_shapes.keys()):
            if not self.inputs[position].elements.is_static:
                self._widen(position, self._written[position])

    def outer(self) -> list[Value]:
        return [*self.initial, *self.body.captured]

    def _trace(self, types: Sequence[Type]) -> None:
        cond, body = self._functions
        given = [Watched.of(x) if isinstance(x, TensorList) else x for x in self.inputs]

        def arguments(state: Sequence[Value]) -> list[Any]:
            parts = iter(state)
            rebuilt = {position: layout.rebuild(parts) for position, layout in self.layouts.items()}
            return [rebuilt.get(position, x) for position, x in enumerate(given)]

        def test(*state: Value) -> list[Value]:
            results = cond(*arguments(state))
            if len(results) != 1:
                raise InvalidModel(f"its condition gives {len(results)} values, not 1")
            return [to_bool(self.b, as_read(results[0]))]

        def step(*state: Value) -> list[Value]:
            current = arguments(state)
            return self._next_state(current, body(*current))

        self.condition = self.b.subgraph(types, test)
        self.body = self.b.subgraph(types, step)

    def _next_state(self, current: list[Any], results: list[Any]) -> list[Value]:
        if len(results) != len(current):
            raise InvalidModel(f"its body takes {len(current)} values and gives {len(results)}")
        self._written: dict[int, Watched] = {}
        for position, (before, after) in enumerate(zip(current, results, strict=True)):
            if after is before:
                continue
            if isinstance(before, Watched) and isinstance(after, Watched) and after.watch is before.watch:
                self._written[position] = after
            else:
                self._widen(position, as_read(after))
        if self._is_outdated:
            return []
        state = [part for at, x in self.layouts.items() for part in x.parts(self.b, as_read(results[at]))]
        self.writes = {}
        for position, watched in self._written.items():
            if watched.write is not None and watched.watch.was_read:
                self._widen(position, watched)
            elif watched.write is not None:
                index, item, grows = watched.write
                self.writes[position] = Write(index and self.b.local(index), self.b.local(item), grows)
        return state

    def _widen(self, position: int, result: Any) -> None:
        self._seen[position].append(result)
        layout = layout_for(self._seen[position])
        if layout != self.layouts.get(position):
            self.layouts[position], self._is_outdated = layout, True


class _Loop:
    def __init__(self, b: Builder, trace: _Trace) -> None:
        self.b = b
        self.trace = trace
        self.counters = counters_of(trace.body.graph)
        self.each = {
            at: trace.inputs[at].elements.told(b, shape_outside(b, trace.item_shapes.get(at), trace.outer()))
            for at in trace.writes
        }
        self.overwritten = [
            at
            for at, write in trace.writes.items()
            if overwrites(trace.inputs[at], write) and self.each[at].may_be_complete
        ]
        self.stacked = [at for at in trace.writes if at not in self.overwritten]
        self.indexed = [at for at in self.stacked if not self._counts_from_zero(trace.writes[at].at)]

    def results(self) -> list[Any]:
        b, trace = self.b, self.trace
        trips, rest = bounds_of(b, trace.condition, self.counters, trace.initial)
        extra = [trace.writes[at].item for at in (*self.overwritten, *self.stacked)]
        extra += [index for at in self.indexed if (index := trace.writes[at].at) is not None]
        body, count = giving(trace.body, [*trace.body.graph.results, *extra]), len(trace.initial)

        def holds(state: Sequence[Value]) -> Value | None:
            return rest and functools.reduce(b.And, b.inline(rest, state))

        def step(turn: Value, again: Value, *state: Value) -> list[Value]:
            current = [self._counter(at, turn) if at in self.counters else x for at, x in enumerate(state[:count])]
            results = b.inline(body, current)
            return [holds(results[:count]) or again, *results]

        initial = [*trace.initial, *(self.each[at].zeros(b) for at in self.overwritten)]
        finals = iter(b.loop(trips and b.cast(trips, INT64), holds(trace.initial), initial, step))
        results = dict(enumerate(trace.inputs)) | {at: layout.rebuild(finals) for at, layout in trace.layouts.items()}
        for at in self.overwritten:
            results[at] = results[at].set(b, b.constant(0), next(finals), grows=False)
        items = {at: next(finals) for at in self.stacked}
        indices = {at: next(finals) for at in self.indexed}
        for at, rows in items.items():
            turns = trips if trips is not None and rest is None else b.dim(rows, 0)
            results[at] = after_loop(b, results[at], trace.writes[at], self.each[at], indices.get(at), rows, turns)
        return list(results.values())

    def _counter(self, position: int, turn: Value) -> Value:
        start = self.trace.initial[position]
        count = self.b.cast(turn, start.dtype)
        return count if start.ints() == [0] else count + start

    def _counts_from_zero(self, index: Value | None) -> bool:
        parameters = self.trace.body.graph.inputs
        return index is None or any(
            index is parameters[at] and self.trace.initial[at].ints() == [0] for at in self.counters
        )
