"""The rules that carry an op between the IR's opset and other opsets or domains."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Body
from graphferry.ir.registry import Rule, Table
from graphferry.ir.types import Type
from graphferry.ir.value import Value

F = TypeVar("F", bound=Callable[..., Any])
EVER = 2**63
_PACKAGE = "graphferry.mappings.onnx_versions"
_UPGRADES: Table[list[tuple[int, Rule]]] = Table(_PACKAGE)


class Subgraph(NamedTuple):
    """A graph attribute, as an upgrade gets it."""

    trace: Callable[..., list[Value]]  # adds its nodes to the graph being built
    declared: Callable[[], list[Type]]  # the types that it declares for its inputs
    declared_rank: Callable[[int], int]  # of one input; 0 where none is declared

    def body(self, b: Builder, parameters: Sequence[Type]) -> Body:
        return b.subgraph(parameters, self.trace)


def upgrade(*ops: str, before: int = EVER, domain: str = "") -> Callable[[F], F]:
    """`(b, *inputs, **attrs) -> Value | Sequence[Value]`: what the op means in versions below `before`.

    The keywords `op` and `outputs` give a rule the op's name and its number of outputs.
    """

    def decorate(function: F) -> F:
        for op in ops:
            rules = _UPGRADES.entries.setdefault(f"{domain}:{op}", [])
            rules.append((before, Rule(function)))
            rules.sort(key=lambda entry: entry[0])
        return function

    return decorate


def upgrade_for(domain: str, op: str, version: int) -> Rule | None:
    """None when the op at that version means what the IR's op of that name does."""
    return next((rule for before, rule in _UPGRADES.loaded().get(f"{domain}:{op}", ()) if version < before), None)
