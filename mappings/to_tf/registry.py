"""The decorators that register how an IR op becomes TensorFlow ops."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Replacement
from graphferry.ir.registry import Rule, Table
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


class Target(NamedTuple):
    """TensorFlow, or the part of it that TensorFlow Lite has builtin ops for."""

    is_lite: bool

    @property
    def name(self) -> str:
        return "TensorFlow Lite" if self.is_lite else "TensorFlow"

    def emits(self, node: Node) -> bool:
        return self._rule(EMITTERS, node) is not None

    def lower(self, b: Builder, node: Node) -> Replacement:
        rule = self._rule(LOWERINGS, node)
        if (ranked := with_implied_rank(b, node)) is not None or rule is None:
            return ranked
        lowered: Replacement = rule.function(b, *node.operands, **rule.select(node.arguments(), node=node))
        return lowered

    def _rule(self, table: Table[Entry], node: Node) -> Rule | None:
        entry = table.loaded().get(node.op)
        if entry is None or (self.is_lite and not entry.in_lite):
            return None
        return entry.rule if entry.when is None or entry.when(node) else None
