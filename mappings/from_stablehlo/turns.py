"""What is known of a loop's counter while its body is traced.

JAX's scan is a while loop that slices its inputs and updates its outputs at a clamped index. Knowing the index to be
the turn, mappers read a row with a plain Gather, and the loop stacks its outputs.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.value import Value


class RowWrite(NamedTuple):
    target: Value
    row: Value
    is_backwards: bool


@dataclass
class Turn:
    value: Value
    count: Dim
    flipped: dict[Value, Value]  # the tensors that the loop scans, reversed outside it
    writes: dict[Value, RowWrite] = field(default_factory=dict)  # by the updated tensor
    symbol: Dim = field(default_factory=dims.unknown)

    def enter(self, b: Builder) -> None:
        self.value.symbolic = np.array(self.symbol, object)
        b.graph.cache[Turn] = self

    @staticmethod
    def of(b: Builder) -> Turn | None:
        return b.graph.cache.get(Turn)

    @property
    def backwards(self) -> Dim:
        return self.count - 1 - self.symbol


def is_nonnegative(b: Builder, size: Dim | None) -> bool:
    """At every turn, if `size` depends on one."""
    if size is None:
        return False
    turn = Turn.of(b)
    return dims.is_nonnegative(size) or (turn is not None and dims.is_nonnegative(size - turn.backwards))


def are_within(b: Builder, x: Value, low: Value, high: Value) -> bool:
    """Whether these are small integer tensors, and `x` provably needs no clamping."""
    elements = [each.elements() for each in (x, low, high)]
    if x.symbolic is None or any(each is None for each in elements):
        return False
    triples = np.broadcast(*elements)  # type: ignore[arg-type]
    return all(
        size == most or (is_nonnegative(b, size - least) and is_nonnegative(b, most - size))
        for size, least, most in triples
    )
