"""The decorator that registers how a StableHLO op becomes IR, and what a mapper is given."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol, TypeVar

from graphferry.ir.dtypes import DType
from graphferry.ir.registry import Rule, Table
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.broadcasts import Operand

F = TypeVar("F", bound=Callable[..., Any])


class Takes(Enum):
    TENSORS = auto()
    ELEMENTS = auto()  # tensors that broadcast against each other, as the op is elementwise
    BROADCASTS = auto()  # each operand as it comes, which may be a `Broadcast`


class Result(Protocol):
    """The type that the module declares."""

    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> Sequence[Any]: ...  # ints, and None for a dynamic size


class HloRegion(Protocol):
    """A region of the op, or a function that it names. Calling it adds its ops to the builder's current graph."""

    def __call__(self, *arguments: Operand) -> list[Operand]: ...

    def mapped(self, *arguments: Value) -> list[Value]:
        """A function of scalars, applied to each element of tensors that broadcast against each other."""

    def formulas(self) -> list[str]:
        """Its results, spelt as in `select(LT(x0,x1),x0,0.0)`. A comparison in total order ends in `!`."""


class HloMapper(NamedTuple):
    rule: Rule
    takes: Takes
    limits: str


HLO_MAPPERS: Table[HloMapper] = Table("graphferry.mappings.from_stablehlo")


def short_name(op: str) -> str:
    return op.removeprefix("stablehlo.")


def from_stablehlo(*ops: str, takes: Takes = Takes.TENSORS, limits: str = "") -> Callable[[F], F]:
    """Register `(b: Builder, *operands, **attrs) -> Operand | list[Operand]`. A custom call is named `@TARGET`.

    The mapper gets those keywords that it names: attributes, entries of a custom call's configuration, `op`,
    `regions`, `results`, the first of those as `result`, and the number of `devices` that the module is for.
    """

    def decorate(function: F) -> F:
        HLO_MAPPERS.entries.update(dict.fromkeys(ops, HloMapper(Rule(function), takes, limits)))
        return function

    return decorate
