"""The decorators that register how an IR op becomes TensorFlow ops."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Replacement
from graphferry.ir.registry import Rule, Table

F = TypeVar("F", bound=Callable[..., Any])


class Emitter(NamedTuple):
    rule: Rule
    when: Callable[[Node], bool] | None


EMITTERS: Table[Emitter] = Table("graphferry.mappings.to_tf")
LOWERINGS: Table[Rule] = Table("graphferry.mappings.to_tf")


def to_tf(*ops: str, when: Callable[[Node], bool] | None = None) -> Callable[[F], F]:
    """Register `(t: TfBuilder, *inputs: Value, **attrs) -> TfTensor | Sequence[TfTensor]` for IR ops.

    The emitter gets the attributes that it names as keywords, and the IR node as `node`. A node for which `when`
    does not hold is lowered or decomposed instead.
    """

    def decorate(function: F) -> F:
        EMITTERS.entries.update(dict.fromkeys(ops, Emitter(Rule(function), when)))
        return function

    return decorate


def lowering(*ops: str) -> Callable[[F], F]:
    """Register `(b: Builder, *inputs: Value, **attrs)`, which restates a node that no emitter takes in other IR ops.

    It may return None to leave the node to its decomposition.
    """

    def decorate(function: F) -> F:
        LOWERINGS.entries.update(dict.fromkeys(ops, Rule(function)))
        return function

    return decorate


def is_emitted(node: Node) -> bool:
    emitter = EMITTERS.loaded().get(node.op)
    return emitter is not None and (emitter.when is None or emitter.when(node))


def lower(b: Builder, node: Node) -> Replacement:
    rule = LOWERINGS.loaded().get(node.op)
    return rule and rule.function(b, *node.operands, **rule.select(node.arguments(), node=node))
