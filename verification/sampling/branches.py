"""Which branches of a graph its sample inputs take."""

import contextlib
from collections.abc import Sequence
from typing import Any

from graphferry.executor.feeds import arrange_feeds
from graphferry.executor.numpy_backend import compile_graph
from graphferry.ir.errors import Error
from graphferry.ir.graph import Graph, Node
from graphferry.verification.sampling.samples import Feeds


class Branches:
    """Follows the graph in the executor, as no runtime says which way it went."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        # An If that only a mapper or a decomposition made is no branch of the source.
        origins = [node.origin for node in graph.walk() if node.op == "If" and node.origin is not None]
        self._choices = {str(origin) for origin in origins if any(op in origin.op for op in ("If", "Case", "Merge"))}
        self._taken: dict[Node, set[bool]] = {}
        self._program = None
        if self._choices:
            with contextlib.suppress(Error):
                self._program = compile_graph(graph, self._observe)

    def follow(self, feeds: Feeds) -> bool:
        """Whether `feeds` take a branch that no earlier ones took."""
        before = sum(map(len, self._taken.values()))
        if self._program is not None:
            with contextlib.suppress(Error):
                self._program(*arrange_feeds(self._graph, feeds))
        return sum(map(len, self._taken.values())) > before

    @property
    def one_sided(self) -> list[str]:
        """The nodes of which just one branch has run."""
        return list(dict.fromkeys(str(node) for node, taken in self._taken.items() if len(taken) == 1))

    def _observe(self, node: Node, inputs: Sequence[Any], _: object) -> None:
        if node.op == "If" and str(node) in self._choices:
            self._taken.setdefault(node, set()).add(bool(inputs[0].all()))
