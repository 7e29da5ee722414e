"""The decorators that register how an IR op becomes builtin ops."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Replacement
from graphferry.ir.ranks import at_any_rank
from graphferry.ir.registry import Rule, Table
from graphferry.ir.types import TensorType
from graphferry.ir.value import RankUnknown, Value
from graphferry.mappings.to_lite.calls import BUILTIN_OP, BuiltinCall

F = TypeVar("F", bound=Callable[..., Any])
SELECTORS: Table[list[Rule]] = Table("graphferry.mappings.to_lite")
RESTATEMENTS: Table[list[Rule]] = Table("graphferry.mappings.to_lite")


def _register(table: Table[list[Rule]], ops: tuple[str, ...]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for op in ops:
            table.entries.setdefault(op, []).append(Rule(function))
        return function

    return decorate


def to_lite(*ops: str) -> Callable[[F], F]:
    """Register `(*inputs: Value, **attrs) -> BuiltinCall | None`: one builtin op that computes what the node does.

    It gets the attributes that it names as keywords, and the IR node as `node`. It need not mind dtypes and ranks:
    the first call that the runtime has a kernel for is taken.
    """
    return _register(SELECTORS, ops)


def restatement(*ops: str) -> Callable[[F], F]:
    """Register `(b: Builder, *inputs: Value, **attrs)`, which spells a node that no kernel takes in other ops.

    It may return None to leave the node to the next restatement, or to its decomposition.
    """
    return _register(RESTATEMENTS, ops)


@to_lite(BUILTIN_OP)
def as_it_is(*inputs: Value | None, builtin: Any) -> BuiltinCall:
    lacks_bias = builtin.op == "FULLY_CONNECTED" and len(inputs) == 2  # the builder drops a last input of None
    return BuiltinCall(builtin.op, [*inputs, None] if lacks_bias else inputs, dict(builtin.options))


def calls_for(node: Node) -> Iterator[BuiltinCall]:
    for rule in SELECTORS.loaded().get(node.op, ()):
        if found := rule.function(*node.operands, **rule.select(node.arguments(), node=node)):
            yield found


def restate(b: Builder, node: Node) -> Replacement:
    def at_known_ranks(operands: list[Value | None]) -> list[Value]:
        _ = [x.shape for x in operands if x and isinstance(x.type, TensorType)]  # raises while one is unknown
        return b.repeat(node, operands)

    for rule in RESTATEMENTS.loaded().get(node.op, ()):
        try:
            if replacement := rule.function(b, *node.operands, **rule.select(node.arguments(), node=node)):
                return replacement
        except RankUnknown:
            if node.subgraphs or all(x is None or x.maybe_shape is not None for x in node.operands):
                raise
            return at_any_rank(b, node.operands, at_known_ranks)
    return None
