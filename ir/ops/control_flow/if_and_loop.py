"""If and Loop. `Builder.if_` and `Builder.loop` make them."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from graphferry.ir import dims
from graphferry.ir.deadline import check_deadline
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import INT64, Array
from graphferry.ir.errors import InvalidModel
from graphferry.ir.graph import Body, Graph
from graphferry.ir.registry import declare, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType, Type, join, restrict, symbols_in, tensor_type
from graphferry.ir.value import Value

declare(Trait.BOUND_TO_DTYPE, "If", "Loop")
_ENDLESS = 2**53  # exporters write the largest int64 for no trip count


class Closure(Protocol):
    """How a kernel sees a subgraph: a function of the subgraph's inputs."""

    graph: Graph

    def __call__(self, *arguments: Any) -> list[Any]: ...


def outer_symbols(values: Sequence[Value | None]) -> set[str]:
    """The symbols that mean the same inside a subgraph that is given `values` and outside it."""
    names: set[str] = set()
    for value in values:
        if value is not None:
            names.update(symbols_in(value.type))
            names.update(*map(dims.symbols, () if value.symbolic is None else value.symbolic.flat))
    return names


@infer("If")
def if_type(condition: Value, *, then_branch: Body, else_branch: Body) -> list[Type]:
    then, otherwise = then_branch.graph.results, else_branch.graph.results
    if len(then) != len(otherwise):
        raise InvalidModel(f"one branch gives {len(then)} values and the other {len(otherwise)}")
    return [join(a.type, b.type) for a, b in zip(then, otherwise, strict=True)]


@kernel("If", folds=False)
def choose(condition: Array, *, then_branch: Closure, else_branch: Closure) -> tuple[Any, ...]:
    return tuple((then_branch if condition.item() else else_branch)())


def runs_every_turn(condition: Value | None, body: Graph) -> bool:
    """Whether only the trip count can end a loop."""

    def is_true(value: Value) -> bool:
        content = value.constant()
        return content is not None and bool(content.all())

    again = body.results[0]
    while identity := again.produced_by("Identity"):
        again = identity.input(0)
    return (condition is None or is_true(condition)) and (again is body.inputs[1] or is_true(again))


@infer("Loop")
def loop_type(trips: Value | None, condition: Value | None, *initial: Value, body: Body) -> list[Type]:
    known = outer_symbols([trips, *initial, *body.captured])
    count = (trips.sizes() or [None])[0] if trips is not None and runs_every_turn(condition, body.graph) else None
    turns: Dim = dims.unknown() if count is None else dims.maximum(count, 0)
    types = [restrict(parameter.type, known) for parameter in body.graph.inputs[2:]]
    for stacked in body.graph.results[1 + len(initial) :]:
        # With no turn taken, runtimes cannot know a dynamic size of what is stacked, and make it 0.
        each = restrict(stacked.type, known if dims.is_nonnegative(turns - 1) else set())
        if not isinstance(each, TensorType):
            raise InvalidModel(f"a loop can stack tensors, but not {each}")
        types.append(tensor_type(each.dtype, None if each.shape is None else (turns, *each.shape)))
    return types


@kernel("Loop", folds=False)
def repeat(trips: Array | None, condition: Array | None, *initial: Any, body: Closure) -> tuple[Any, ...]:
    state, count = list(initial), len(initial)
    stacks: list[list[Array]] = [[] for _ in body.graph.results[1 + count :]]
    again = np.array(True) if condition is None else condition.reshape(())
    turn, limit = 0, np.inf if trips is None else trips.item()
    if again and limit > _ENDLESS and runs_every_turn(None, body.graph):
        raise InvalidModel("the loop never ends: it has no trip count, and its condition never changes")
    while turn < limit and again:
        check_deadline()
        again, *results = body(np.array(turn, INT64), again, *state)
        again, state = again.reshape(()), results[:count]
        for stack, item in zip(stacks, results[count:], strict=True):
            stack.append(item)
        turn += 1
    return (*state, *map(_stack, stacks, body.graph.results[1 + count :]))


def _stack(items: list[Array], each: Value) -> Array:
    if items:
        return np.stack(items)
    return np.empty([0, *(size if isinstance(size, int) else 0 for size in each.maybe_shape or ())], each.dtype)
