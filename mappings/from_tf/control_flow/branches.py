"""If, Case and optionals."""

from collections.abc import Callable, Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, STRING
from graphferry.ir.errors import InvalidModel
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.shapes import zero
from graphferry.mappings.from_tf.control_flow.flattening import Flattener, Lost, Maybe, as_read, layout_for
from graphferry.mappings.from_tf.control_flow.list_elements import zeros
from graphferry.mappings.from_tf.registry import from_tf

Function = Callable[..., list[Any]]
Branch = Callable[[], list[Value]]


class _NotATensor(Exception):
    """A branch gives something that needs a layout."""


@from_tf("ToBool")
def to_bool(b: Builder, x: Value) -> Value:
    """A scalar is true unless it is zero or empty text; any other tensor, unless it has no elements."""
    if x.maybe_shape:
        return b.Size(x) > 0
    if x.maybe_shape == ():
        return _is_nonzero(b, x)
    return b.if_(b.rank(x) > 0, lambda: [b.Size(x) > 0], lambda: [_is_nonzero(b, b.reshape(x, []))])[0]


def _is_nonzero(b: Builder, x: Value) -> Value:
    return ~b.Equal(x, zero(b, x.dtype)) if x.dtype == STRING else b.cast(x, BOOL)


@from_tf("If", "StatelessIf", ignores=["output_shapes"])
def if_(b: Builder, condition: Value, inputs: list[Any], *, then_branch: Function, else_branch: Function) -> list[Any]:
    condition = to_bool(b, condition)
    if (known := condition.constant()) is not None:
        return [as_read(x) for x in (then_branch if known else else_branch)(*inputs)]
    return _either(b, [then_branch, else_branch], inputs, lambda branches: b.if_(condition, *branches))


@from_tf("Case", "StatelessCase", ignores=["output_shapes"])
def case(b: Builder, index: Value, inputs: list[Any], *, branches: Sequence[Function]) -> list[Any]:
    """An index that is out of range picks the last branch."""
    last = len(branches) - 1
    index = b.Where(index < 0, last, index)
    if (known := index.ints()) is not None or last == 0:
        return [as_read(x) for x in branches[min((known or [0])[0], last)](*inputs)]

    def bisect(options: Sequence[Branch], first: int = 0) -> list[Value]:
        if len(options) == 1:
            return options[0]()
        half = len(options) // 2
        low, high = options[:half], options[half:]
        return b.if_(index < first + half, lambda: bisect(low, first), lambda: bisect(high, first + half))

    return _either(b, branches, inputs, bisect)


def _either(
    b: Builder, functions: Sequence[Function], inputs: list[Any], choose: Callable[[list[Branch]], list[Value]]
) -> list[Any]:
    def plain(function: Function) -> Branch:
        def trace() -> list[Value]:
            results = [as_read(x) for x in function(*inputs)]
            if not all(isinstance(x, Value) for x in results):
                raise _NotATensor
            return results

        return trace

    def laid_out(function: Function, layouts: list[Flattener]) -> Branch:
        def trace() -> list[Value]:
            pairs = zip(layouts, function(*inputs), strict=True)
            return [part for layout, x in pairs for part in layout.parts(b, as_read(x))]

        return trace

    try:
        return choose([plain(function) for function in functions])
    except _NotATensor:
        pass
    found = [_results_of(b, function, inputs) for function in functions]
    if len({*map(len, found)}) > 1:
        raise InvalidModel("its branches give different numbers of values")
    layouts = [layout_for(alternatives) for alternatives in zip(*found, strict=True)]
    parts = iter(choose([laid_out(function, layouts) for function in functions]))
    return [layout.rebuild(parts) for layout in layouts]


def _results_of(b: Builder, function: Function, inputs: list[Any]) -> list[Any]:
    """Trace a branch only to see what kinds of thing it gives."""
    results: list[Any] = []

    def trace() -> list[Value]:
        results.extend(map(as_read, function(*inputs)))
        return []

    b.subgraph((), trace)
    return results


@from_tf("OptionalFromValue")
def optional_from_value(b: Builder, values: list[Any]) -> Maybe:
    return Maybe(b.constant(True), values)


@from_tf("OptionalNone")
def optional_none(b: Builder) -> Maybe:
    return Maybe(b.constant(False), None)


@from_tf("OptionalHasValue")
def optional_has_value(b: Builder, optional: Maybe | Lost) -> Value:
    if isinstance(optional, Lost):
        raise optional.refusal()
    return optional.is_present


@from_tf("OptionalGetValue", limits="an empty optional is not an error")
def optional_get_value(
    b: Builder, optional: Maybe | Lost, *, output_types: Sequence[Any], output_shapes: Sequence[Any]
) -> list[Any]:
    if isinstance(optional, Lost):
        raise optional.refusal()
    if optional.values is not None:
        return list(optional.values)
    if not b.is_conditional:
        raise InvalidModel("the optional is empty")
    pairs = zip(output_types, output_shapes, strict=True)
    return [zeros(b, [size or 0 for size in shape or ()], dtype) for dtype, shape in pairs]
