"""Gradients of If and Loop. A subgraph is computed again on the way back, so a loop saves only its state."""

from collections.abc import Iterable, Iterator, Sequence

from graphferry.ir.builder import Builder
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Attributes, Body, Graph, Node
from graphferry.ir.ops.control_flow.if_and_loop import outer_symbols, runs_every_turn
from graphferry.ir.ops.gradient_parts import added, added_along, carries_gradient, sequence_of, zeros_like
from graphferry.ir.passes.tape import RECORDERS, Operands, Pullback, Row, Tape
from graphferry.ir.registry import has_trait, may_be_random
from graphferry.ir.traits import Trait
from graphferry.ir.types import SequenceType, TensorType, Type, restrict, symbols_in
from graphferry.ir.value import Value


def _refuse_random(node: Node) -> None:
    for inner in (each for subgraph in node.subgraphs for each in subgraph.walk()):
        is_training = inner.optional_input(2)
        is_idle = inner.op == "Dropout" and (is_training is None or is_training.ints() == [0])
        if may_be_random(inner.op) and not is_idle:
            raise Unsupported(
                f"{node.op} has no gradient, as its {inner.op} at node {inner} may not give the same numbers twice",
                remedy="Draw the random numbers outside of it, or export the model for inference.",
            )


def record_if(tape: Tape, node: Node, operands: Operands, attrs: Attributes) -> tuple[list[Value], Pullback]:
    b, (condition,) = tape.b, operands
    branches = attrs["then_branch"], attrs["else_branch"]
    watched = list(dict.fromkeys(x for body in branches for x in body.captured if x in tape.active))

    def through(body: Body, dys: Operands) -> list[Value]:
        inner = Tape(b, watched)
        totals = inner.gradients(zip(inner.trace(body, ()), dys, strict=True))
        return [totals.get(x) or zeros_like(b, x) for x in watched]

    def pull(dys: Operands) -> Iterable[tuple[Value, Value]]:
        assert condition is not None
        _refuse_random(node)
        shares = b.if_(condition, lambda: through(branches[0], dys), lambda: through(branches[1], dys))
        return zip(watched, shares, strict=True)

    return tape.copy(node, operands, attrs), pull


class _History:
    """One part of a loop's state, as each turn found it.

    A tensor of one shape is stacked. Other tensors go to a sequence, as do the items of a sequence.
    """

    kept: Value  # the sequence after the last turn
    stack: Value

    def __init__(self, parameter: Value, result: Value, known: set[str]) -> None:
        type = self.type = parameter.type
        is_uniform = isinstance(type, TensorType) and type.shape is not None and symbols_in(type) <= known
        while (insert := result.produced_by("SequenceInsert")) and insert.optional_input(2) is None:
            result = insert.input(0)
        self.only_grows = isinstance(type, SequenceType) and result is parameter  # then the last one holds them all
        self.carried: Type | None = None
        if not isinstance(type, TensorType | SequenceType):
            raise Unsupported(f"a loop that carries {type} has no gradient")
        if not is_uniform and not self.only_grows:
            self.carried = restrict(SequenceType(type.dtype, type.shape), known)

    def save(self, b: Builder, state: Value, kept: Value | None) -> tuple[Value | None, Value]:
        """The longer sequence, and what to stack."""
        if isinstance(self.type, TensorType):
            return (None, state) if kept is None else (b.SequenceInsert(kept, state), b.SequenceLength(kept))
        count = b.SequenceLength(state)
        if kept is None:
            return None, b.vector([0, count])
        (longer,) = b.loop(
            count, None, [kept], lambda at, again, grown: [again, b.SequenceInsert(grown, b.SequenceAt(state, at))]
        )
        return longer, b.vector([b.SequenceLength(kept), count])

    def restore(self, b: Builder, turn: Value) -> Value:
        saved = b.Gather(self.stack, turn)
        if isinstance(self.type, SequenceType):
            start, count = b.Gather(saved, 0), b.Gather(saved, 1)
            saved = sequence_of(b, count, self.type.dtype, lambda at: b.SequenceAt(self.kept, start + at))
        elif self.carried is not None:
            saved = b.SequenceAt(self.kept, saved)
        return b.add_node("Identity", [saved], {}, [self.type])[0]


class _LoopGradient:
    def __init__(self, tape: Tape, node: Node, operands: Operands, body: Body) -> None:
        self.b, self.node, self.body = tape.b, node, body
        self.trips, self.condition = (*operands, None, None)[:2]
        self.initial = [x for x in operands[2:] if x is not None]
        self.captured = list(dict.fromkeys(x for x in body.captured if x in tape.active))
        self.starts_active = {at for at, x in enumerate(self.initial) if x in tape.active}
        known = outer_symbols([self.trips, *self.initial, *body.captured])
        pairs = zip(body.graph.inputs[2:], body.graph.results[1:], strict=False)
        self.histories = [_History(parameter, result, known) for parameter, result in pairs]
        self.outputs = self._run_forward()

    def _run_forward(self) -> list[Value]:
        b, count, graph = self.b, len(self.initial), self.body.graph
        keeping = {history: history.carried for history in self.histories if history.carried is not None}

        def step(turn: Value, again: Value, *state: Value) -> list[Value]:
            results = Tape(b).trace(self.body, [turn, again, *state[:count]])
            kept = dict(zip(keeping, state[count:], strict=True))
            saved = [history.save(b, x, kept.get(history)) for history, x in zip(self.histories, state, strict=False)]
            longer, stacked = [x for x, _ in saved if x is not None], [x for _, x in saved]
            return [*results[: 1 + count], *longer, *results[1 + count :], *stacked, turn]

        body = b.subgraph([*(x.type for x in graph.inputs), *keeping.values()], step)
        empty = [b.SequenceEmpty(dtype=x.dtype) for x in body.graph.inputs[2 + count :]]
        operands = [self.trips, self.condition, *self.initial, *empty]
        *results, turns = b.emit("Loop", operands, {"body": body}, len(body.graph.outputs) - 1)
        finals, kept = results[:count], dict(zip(keeping, results[count:], strict=False))
        stacks = results[count + len(keeping) :]
        for history, final, stack in zip(self.histories, finals, stacks[len(stacks) - count :], strict=True):
            history.kept, history.stack = kept.get(history, final), stack
        is_counted = runs_every_turn(self.condition, graph)
        self.turns = b.Max(b.Reshape(self.trips, b.vector([])), 0) if self.trips and is_counted else b.dim(turns, 0)
        outputs = [*finals, *stacks[: len(stacks) - count]][: len(self.node.outputs)]
        for old, new in zip(self.node.outputs, outputs, strict=True):
            new.type = old.type
        return outputs

    def _state_that_matters(self, dys: Operands) -> list[int]:
        """The positions that both vary with what is watched, and bear on an output that has a gradient."""
        graph = self.body.graph
        parameters, sources = graph.inputs[2:], _sources(graph)[1:]
        inner = {x for x, outer in zip(graph.captures, self.body.captured, strict=True) if outer in self.captured}
        varying, needed = set(self.starts_active), {at for at, dy in enumerate(dys) if dy is not None}
        for _ in parameters:
            inner.update(parameters[at] for at in varying)
            varying.update(at for at in range(len(parameters)) if sources[at] & inner)
            reached = set().union(*(sources[at] for at in needed))
            needed.update(at for at, parameter in enumerate(parameters) if parameter in reached)
        return [at for at in sorted(varying & needed) if carries_gradient(parameters[at])]

    def pull(self, given: Operands) -> Iterator[tuple[Value, Value]]:
        _refuse_random(self.node)
        b, count = self.b, len(self.initial)
        dys = [*given, *[None] * (len(self.body.graph.outputs) - 1 - len(given))]
        carried = self._state_that_matters(dys)
        rows: list[Row] = []
        summed: set[Value] = set()

        def step(back: Value, again: Value, *current: Value) -> list[Value]:
            turn = self.turns - 1 - back
            state = [history.restore(b, turn) for history in self.histories]
            tape = Tape(b, [*(state[at] for at in carried), *self.captured], by_rows=self.captured)
            results = tape.trace(self.body, [turn, b.constant(True), *state])[1:]
            seeds = [(results[at], dy) for at, dy in zip(carried, current, strict=False)]
            seeds += [(y, b.Gather(dy, turn)) for y, dy in zip(results[count:], dys[count:], strict=True) if dy]
            totals = tape.gradients((y, tape.typed_like(y, b.Identity(dy))) for y, dy in seeds)
            rows[:] = tape.rows
            summed.update(totals)
            sums = zip(self.captured, current[len(carried) :], strict=True)
            return [
                again,
                *(totals.get(state[at]) or zeros_like(b, state[at]) for at in carried),
                *(added(b, total, totals[x]) if x in totals else total for x, total in sums),
                *(part for row in rows for part in (row.position, row.gradient)),
            ]

        start = [dys[at] or zeros_like(b, self.outputs[at]) for at in carried]
        finals = iter(b.loop(self.turns, None, [*start, *(zeros_like(b, x) for x in self.captured)], step))
        yield from [(self.initial[at], next(finals)) for at in carried]
        yield from [(x, total) for x, total in zip(self.captured, finals, strict=False) if x in summed]
        for whole, _, _ in rows:
            indices, stacked = next(finals), next(finals)
            stacked = b.reshape(stacked, [self.turns, *b.dims(whole)[1:]])  # with no turn, it has lost its sizes
            yield whole, added_along(b, stacked, indices, 0, b.dim(whole, 0))


def _sources(graph: Graph) -> list[set[Value]]:
    """For each result, the parameters and captures that it is computed from by more than their shapes."""
    sources: dict[Value | None, set[Value]] = {x: {x} for x in (*graph.inputs, *graph.captures)}
    for node in graph.nodes:
        inputs: Sequence[Value | None] = () if has_trait(node.op, Trait.IGNORES_ELEMENTS) else node.inputs
        sources.update(dict.fromkeys(node.outputs, set().union(*(sources.get(x, ()) for x in inputs))))
    return [sources.get(result, set()) for result in graph.results]


def record_loop(tape: Tape, node: Node, operands: Operands, attrs: Attributes) -> tuple[list[Value], Pullback]:
    loop = _LoopGradient(tape, node, operands, attrs["body"])
    return loop.outputs, loop.pull


RECORDERS.update(If=record_if, Loop=record_loop)
