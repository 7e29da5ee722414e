"""The decorators that register how an IR op becomes TensorFlow ops."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Replacement
from graphferry.ir.registry import Rule, Table
from graphferry.ir.target import Target
from graphferry.mappings.lowerings.ranks import with_implied_rank

F = TypeVar("F", bound=Callable[..., Any])


class Entry(NamedTuple):
    rule: Rule
    when: Callable[[Node], bool] | None = None


EMITTERS: Table[Entry] = Table("graphferry.mappings.to_tf")
LOWERINGS: Table[Entry] = Table("graphferry.mappings.to_tf")


def to_tf(*ops: str, when: Callable[[Node], bool] | None = None) -> Callable[[F], F]:
    """Register `(t: TfBuilder, *inputs: Value, **attrs) -> TfTensor | Sequence[TfTensor]` for IR ops.

    The emitter gets the attributes that it names as keywords, and the IR node as `node`. A node for which `when`
    does not hold is lowered or decomposed instead.
    """

    def decorate(function: F) -> F:
        EMITTERS.entries.update(dict.fromkeys(ops, Entry(Rule(function), when)))
        return function

    return decorate


def lowering(*ops: str) -> Callable[[F], F]:
    """Register `(b: Builder, *inputs: Value, **attrs)`, which restates a node that no emitter takes in other IR ops.

    It may return None to leave the node to its decomposition.
    """

    def decorate(function: F) -> F:
        LOWERINGS.entries.update(dict.fromkeys(ops, Entry(Rule(function))))
        return function

    return decorate


def _rule_for(table: Table[Entry], node: Node) -> Rule | None:
    entry = table.loaded().get(node.op)
    return entry.rule if entry and (entry.when is None or entry.when(node)) else None


def _lower(b: Builder, node: Node) -> Replacement:
    rule = _rule_for(LOWERINGS, node)
    return None if rule is None else rule.function(b, *node.operands, **rule.select(node.arguments(), node=node))


TENSORFLOW = Target("TensorFlow", lambda node: _rule_for(EMITTERS, node) is not None, (with_implied_rank, _lower))
