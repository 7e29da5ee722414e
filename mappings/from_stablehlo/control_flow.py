"""Calls, branches and loops."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.errors import ShapeMismatch
from graphferry.ir.graph import Body
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.broadcasts import Operand, spread
from graphferry.mappings.from_stablehlo.registry import HloRegion, Takes, from_stablehlo
from graphferry.mappings.from_stablehlo.turns import RowWrite, Turn
from graphferry.mappings.from_tf.control_flow.loop_counters import bounds_of, counters_of, giving


@from_stablehlo("func.call", "composite", takes=Takes.BROADCASTS)
def call(b: Builder, *arguments: Operand, regions: Sequence[HloRegion]) -> list[Operand]:
    return regions[0](*arguments)


@from_stablehlo("create_token", "after_all")
def token(b: Builder, *_: Value) -> Value:
    return b.constant(True)


@from_stablehlo("tuple", takes=Takes.BROADCASTS, limits="a tuple cannot pass through a loop or a branch")
def pack(b: Builder, *items: Operand) -> tuple[Operand, ...]:
    return items


@from_stablehlo("get_tuple_element", takes=Takes.BROADCASTS)
def unpack(b: Builder, items: Sequence[Operand], *, index: int) -> Operand:
    return items[index]


@from_stablehlo("@tf.call_tf_function")
def call_tensorflow(
    b: Builder,
    *arguments: Value,
    called_index: int,
    tf_functions: Sequence[Callable[..., list[Any]]],
    has_token_input_output: bool = False,
) -> list[Value]:
    tokens = int(has_token_input_output)
    return [*arguments[:tokens], *tf_functions[called_index](*arguments[tokens:])]


@from_stablehlo("@shape_assertion", limits="it is checked on conversion, and not when the model runs")
def assert_shape(b: Builder, holds: Value, *sizes: Value, error_message: str = "") -> list[Value]:
    known = holds.constant()
    if known is not None and not known.all() and not b.is_conditional:
        for index, size in enumerate(sizes):
            error_message = error_message.replace(f"{{{index}}}", str((size.sizes() or [None])[0]))
        raise ShapeMismatch(error_message.partition(" Please see")[0][:600])
    if equal := holds.produced_by("Equal"):
        pair = [(equal.input(index).sizes() or [None])[0] for index in range(2)]
        b.graph.metadata["equal_dims"] = [*b.graph.metadata.get("equal_dims", ()), pair]
    return []


def _branch(b: Builder, region: HloRegion) -> Callable[[], list[Value]]:
    return lambda: [spread(b, x) for x in region()]


@from_stablehlo("if")
def if_(b: Builder, condition: Value, *, regions: Sequence[HloRegion]) -> list[Value]:
    return b.if_(condition, _branch(b, regions[0]), _branch(b, regions[1]))


@from_stablehlo("case")
def case(b: Builder, index: Value, *, regions: Sequence[HloRegion]) -> list[Value]:
    """An index that is out of range picks the last branch."""
    cast = index.produced_by("Cast")
    if cast is not None and cast.input(0).dtype.kind == "b" and len(regions) == 2 and index.graph is b.graph:
        return if_(b, cast.input(0), regions=regions[::-1])

    def bisect(options: Sequence[HloRegion], first: int) -> list[Value]:
        half = len(options) // 2
        if not half:
            return _branch(b, options[0])()
        is_low = (index >= 0) & (index < first + half)
        return b.if_(is_low, lambda: bisect(options[:half], first), lambda: bisect(options[half:], first + half))

    return bisect(regions, 0)


@from_stablehlo("while", takes=Takes.BROADCASTS)
def while_(b: Builder, *operands: Operand, regions: Sequence[HloRegion]) -> list[Operand]:
    return _While(b, operands, *regions).results()


class _While:
    """The body is traced once to find the counter, and again to find what it reads and writes row by row."""

    def __init__(self, b: Builder, operands: Sequence[Operand], test: HloRegion, body: HloRegion) -> None:
        self.b, self.operands, self.body = b, operands, body
        self.carried = [at for at, formula in enumerate(body.formulas()) if formula != f"x{at}"]
        self.initial = [spread(b, operands[at]) for at in self.carried]
        types = [x.type for x in self.initial]
        self.counters = counters_of(b.subgraph(types, self._next).graph)
        condition = b.subgraph(types, lambda *state: [spread(b, test(*self._all(state))[0])])
        self.trips, self.rest = bounds_of(b, condition, self.counters, self.initial)
        self.writes: dict[int, RowWrite] = {}

    def _all(self, state: Sequence[Operand]) -> list[Operand]:
        return list((dict(enumerate(self.operands)) | dict(zip(self.carried, state, strict=True))).values())

    def _next(self, *state: Value) -> list[Value]:
        results = self.body(*self._all(state))
        return [spread(self.b, results[at]) for at in self.carried]

    def _trace(self) -> Body:
        """From the turn and the state to the next state, in which a row stands for each of `writes`."""
        b = self.b
        count = (self.trips.sizes() or [None])[0] if self.trips is not None and self.rest is None else None
        scanned = [x for x in self.operands if isinstance(x, Value) and x.shape[:1] == (count,)]
        flipped = {x: b.flip(x, [0]) for x in scanned}

        def step(index: Value, *state: Value) -> list[Value]:
            turn = Turn(index, 0 if count is None else count, flipped)
            if count is not None:
                turn.enter(b)
            counts = {at: self._counter(at, index) for at in self.counters}
            results = self._next(*(counts.get(at, x) for at, x in enumerate(state)))
            writes = {at: turn.writes[y] for at, y in enumerate(results) if y in turn.writes}
            rows = [b.local(writes[at].row) if at in writes else b.local(y) for at, y in enumerate(results)]
            read = _reached(rows)
            if all(write.target is state[at] and state[at] not in read for at, write in writes.items()):
                self.writes = writes
                return rows
            return results

        return b.subgraph([TensorType(INT64, ()), *(x.type for x in self.initial)], step)

    def _counter(self, at: int, turn: Value) -> Value:
        count = self.b.cast(turn, self.initial[at].dtype)
        return count if self.initial[at].ints() == [0] else count + self.initial[at]

    def results(self) -> list[Operand]:
        b, body = self.b, self._trace()
        kept = [at for at in range(len(self.initial)) if at not in self.writes]
        order = [*kept, *self.writes]
        body = giving(body, [body.graph.results[at] for at in order])

        def whole(state: Sequence[Value]) -> list[Value]:
            return list((dict(enumerate(self.initial)) | dict(zip(kept, state, strict=False))).values())

        def holds(state: Sequence[Value]) -> Value | None:
            return self.rest and functools.reduce(b.And, b.inline(self.rest, whole(state)))

        def step(turn: Value, again: Value, *state: Value) -> list[Value]:
            results = b.inline(body, [turn, *whole(state)])
            return [holds(results) or again, *map(self._like, results, state), *results[len(state) :]]

        initial = [self.initial[at] for at in kept]
        finals = dict(
            zip(order, b.loop(self.trips and b.cast(self.trips, INT64), holds(initial), initial, step), strict=True)
        )
        for at, write in self.writes.items():
            finals[at] = b.flip(self._like(finals[at], self.initial[at]), [0] * write.is_backwards)
        return self._all([finals[at] for at in range(len(self.initial))])

    def _like(self, x: Value, model: Value) -> Value:
        """No turn changes a shape, though inference may not see that."""
        return x if x.maybe_shape == model.shape else self.b.reshape(x, self.b.Shape(model))


def _reached(results: Sequence[Value]) -> set[Value]:
    """The values whose elements `results` depend on."""
    found, pending = set(), list(results)
    while pending:
        value = pending.pop()
        if value not in found:
            found.add(value)
            pending += filter(None, value.producer.inputs if value.producer and value.producer.op != "Shape" else ())
    return found
