"""What a consumer of graphs takes: an opset in a runtime, TensorFlow, a backend. `passes.legalize` serves them all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Rewrite, Rules
from graphferry.ir.registry import matches
from graphferry.ir.traits import Trait

Limit = Callable[[Node], bool]


@dataclass(frozen=True)
class Target:
    name: str  # as in "NAME cannot express these ops"
    supports: Callable[[Node], bool]  # may raise RankUnknown; the node is then built for each rank that fits
    rewrites: Sequence[Rewrite] = ()  # for a node that it does not support: tried in turn, before the decomposition
    last_resorts: Sequence[Rewrite] = ()  # tried after the decomposition, as they lose precision or speed
    guards: Rules | None = None  # for nodes that it takes and gets wrong

    def narrowed(
        self,
        name: str,
        supports: Callable[[Node], bool],
        *,
        rewrites: Sequence[Rewrite] = (),
        last_resorts: Sequence[Rewrite] = (),
        guards: Rules | None = None,
    ) -> Target:
        """A consumer that takes those of these nodes for which `supports` holds too. Its own rules come first."""
        return replace(
            self,
            name=name,
            supports=lambda node: self.supports(node) and supports(node),
            rewrites=(*rewrites, *self.rewrites),
            last_resorts=(*last_resorts, *self.last_resorts),
            guards=Rules.joined(guards, self.guards) if guards and self.guards else guards or self.guards,
        )


class Limits:
    """Tests by op, each of which tells that a node is beyond a consumer."""

    def __init__(self) -> None:
        self._limits: list[tuple[Sequence[str | Trait], Limit]] = []
        self._by_op: dict[str, list[Limit]] = {}

    def on(self, *ops: str | Trait) -> Callable[[Limit], Limit]:
        def decorate(limit: Limit) -> Limit:
            self._limits.append((ops, limit))
            self._by_op.clear()
            return limit

        return decorate

    def admit(self, node: Node) -> bool:
        if (limits := self._by_op.get(node.op)) is None:
            limits = self._by_op[node.op] = [limit for ops, limit in self._limits if matches(node.op, ops)]
        return not limits or not any(limit(node) for limit in limits)
