"""Builds what needs a rank for operands whose rank only a run can tell: one branch for each rank that fits."""

from collections.abc import Callable, Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.errors import Error
from graphferry.ir.evaluation import FAULTS
from graphferry.ir.types import TensorType
from graphferry.ir.value import RankUnknown, Value

HIGHEST_RANK = 6
_MOST_UNRANKED = 2  # each multiplies the branches

Build = Callable[[list[Any]], Sequence[Any]]


def at_any_rank(b: Builder, operands: Sequence[Any], build: Build) -> list[Any]:
    """`build(operands)`, which may be called several times. It is as if all were tensors of known rank."""
    try:
        return list(build(list(operands)))
    except RankUnknown as refusal:
        unranked = [x for x in dict.fromkeys(x for x in operands if isinstance(x, Value)) if _is_unranked(x)]
        if not 0 < len(unranked) <= _MOST_UNRANKED or not all(x is None or isinstance(x, Value) for x in operands):
            raise
        x = refusal.value if refusal.value in unranked else unranked[0]

        def at(rank: int) -> list[Any]:
            ranked = b.reshape(x, b.reshape(b.Shape(x), [rank]))  # fails in a run with another rank
            return at_any_rank(b, [ranked if each is x else each for each in operands], build)

        ranks = [rank for rank in range(HIGHEST_RANK + 1) if _fits(b, at, rank)]
        if not ranks:
            raise

    def chosen(first: int, *others: int) -> list[Any]:
        if not others:
            return at(first)
        return b.if_(b.Equal(b.rank(x), first), lambda: at(first), lambda: chosen(*others))

    if len(ranks) > 1:
        b.note(f"A tensor's rank is unknown, so an op has a branch for each rank up to {HIGHEST_RANK}.")
    return chosen(*ranks)


def _is_unranked(x: Value) -> bool:
    return isinstance(x.type, TensorType) and x.maybe_shape is None


def _fits(b: Builder, at: Callable[[int], list[Any]], rank: int) -> bool:
    """A trial, whose nodes nothing uses. It excuses no ill-shaped op, as a branch would."""
    outer, b.is_conditional = (b.is_conditional, b.created), False
    b.created = None
    try:
        results = at(rank)
        return bool(results) and all(isinstance(y, Value) for y in results)
    except (Error, *FAULTS):
        return False
    finally:
        b.is_conditional, b.created = outer
