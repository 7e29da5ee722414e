"""Expands the ops that a consumer of the graph cannot take."""

from collections.abc import Callable

from graphferry.ir.builder import Builder
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph, Node, blocker_of
from graphferry.ir.passes.rewriter import Replacement, Rewrite, rewrite
from graphferry.ir.registry import definition


def legalize(graph: Graph, supported: Callable[[Node], bool], consumer: str, lower: Rewrite | None = None) -> None:
    """Rewrite `graph` in place until `supported` holds for every node.

    `lower` is tried first, then the op's decomposition. What remains is refused, all ops in one error.
    """

    def expand(b: Builder, node: Node) -> Replacement:
        if supported(node):
            return None
        lowered = lower(b, node) if lower else None
        if lowered is None and definition(node.op).decompose is not None:
            return b.decompose(node.op, node.operands, node.arguments(), len(node.outputs))
        return lowered

    rewrite(graph, f"legalize for {consumer}", expand)
    blockers: dict[str, list[Node]] = {}
    for node in graph.walk():
        if not supported(node):
            blockers.setdefault(node.op, []).append(node)
    if blockers:
        lines = [f"  {op}: {len(nodes)}, such as node {nodes[0]}" for op, nodes in sorted(blockers.items())]
        raise Unsupported(
            "\n".join([f"{consumer} cannot express these ops:", *lines]),
            file=graph.source,
            remedy="Cut the model before or after them with --inputs and --outputs.",
        ).listing(blocker_of(nodes, f"{consumer} cannot express {op}") for op, nodes in sorted(blockers.items()))
