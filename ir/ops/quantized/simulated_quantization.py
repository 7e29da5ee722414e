"""Marks a value as another one rounded to a grid, so that a writer can put real quantisation in its place."""

from graphferry.ir.builder import Builder
from graphferry.ir.registry import Gradients, decomposition, gradient
from graphferry.ir.value import Value


@decomposition("OnGrid")
def on_grid(
    b: Builder,
    rounded: Value,
    x: Value,
    step: Value,
    zero: Value,
    unrounded: Value,
    *,
    first: int,
    last: int,
    ties_up: bool,
) -> Value:
    """`rounded` is `step * (level - zero)`, for the nearest level to `x` from attribute `first` to `last`.

    `step` and `zero` broadcast against `x`. With the attribute `ties_up`, a tie goes up rather than to even.
    Gradients take the way through `unrounded`, as if that were the result.
    """
    return rounded


@gradient("OnGrid")
def straight_through(b: Builder, dy: Value, y: Value, *_: Value) -> Gradients:
    return [0, 0, 0, 0, dy]
