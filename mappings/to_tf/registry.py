"""The decorators that register how an IR op becomes TensorFlow ops."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Replacement
from graphferry.ir.registry import Rule, Table
from graphferry.ir.target import Target
from graphferry.mappings.to_tf.ranks import with_implied_rank

F = TypeVar("F", bound=Callable[..., Any])


class Entry(NamedTuple):
    rule: Rule
    in_lite: bool
    when: Callable[[Node], bool] | None = None


EMITTERS: Table[Entry] = Table("graphferry.mappings.to_tf")
LOWERINGS: Table[Entry] = Table("graphferry.mappings.to_tf")


def to_tf(*ops: str, when: Callable[[Node], bool] | None = None, in_lite: bool = True) -> Callable[[F], F]:
    """Register `(t: TfBuilder, *inputs: Value, **attrs) -> TfTensor | Sequence[TfTensor]` for IR ops.

    The emitter gets the attributes that it names as keywords, and the IR node as `node`. A node for which `when`
    does not hold is lowered or decomposed instead, and so is any on its way to TensorFlow Lite unless `in_lite`.
    """

    def decorate(function: F) -> F:
        EMITTERS.entries.update(dict.fromkeys(ops, Entry(Rule(function), in_lite, when)))
        return function

    return decorate


def lowering(*ops: str, in_lite: bool = True) -> Callable[[F], F]:
    """Register `(b: Builder, *inputs: Value, **attrs)`, which restates a node that no emitter takes in other IR ops.

    It may return None to leave the node to its decomposition.
    """

    def decorate(function: F) -> F:
        LOWERINGS.entries.update(dict.fromkeys(ops, Entry(Rule(function), in_lite)))
        return function

    return decorate


def _target(name: str, admits: Callable[[Entry], bool]) -> Target:
    def rule_for(table: Table[Entry], node: Node) -> Rule | None:
        entry = table.loaded().get(node.op)
        return entry.rule if entry and admits(entry) and (entry.when is None or entry.when(node)) else None

    def lower(b: Builder, node: Node) -> Replacement:
        rule = rule_for(LOWERINGS, node)
        return None if rule is None else rule.function(b, *node.operands, **rule.select(node.arguments(), node=node))

    return Target(name, lambda node: rule_for(EMITTERS, node) is not None, (with_implied_rank, lower))


TENSORFLOW = _target("TensorFlow", lambda entry: True)
TENSORFLOW_LITE = _target("TensorFlow Lite", lambda entry: entry.in_lite)
