"""What a consumer of graphs takes: an opset in a runtime, TensorFlow, a backend. `passes.legalize` serves them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Rewrite, Rules


@dataclass(frozen=True)
class Target:
    name: str  # as in "NAME cannot express these ops"
    supports: Callable[[Node], bool]  # may raise RankUnknown; the node is then built for each rank that fits
    rewrites: Sequence[Rewrite] = ()  # for a node that it does not support: tried in turn, before the decomposition
    last_resorts: Sequence[Rewrite] = ()  # tried after the decomposition, as they lose precision or speed
    guards: Rules | None = None  # for nodes that it takes and gets wrong
