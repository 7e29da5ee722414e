"""Expands the ops that a consumer of the graph cannot take."""

from collections.abc import Callable

from graphferry.ir.builder import Builder
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph, Node, blocker_of
from graphferry.ir.passes.rewriter import Replacement, Rewrite, rewrite
from graphferry.ir.ranks import at_any_rank
from graphferry.ir.registry import definition
from graphferry.ir.value import RankUnknown, Value


def legalize(graph: Graph, supported: Callable[[Node], bool], consumer: str, lower: Rewrite | None = None) -> None:
    """Rewrite `graph` in place until `supported` holds for every node.

    `lower` is tried first, then the op's decomposition. What remains is refused, all ops in one error.
    """

    def decidable(results: list[Value]) -> list[Value]:
        if results[0].producer is not None:
            supported(results[0].producer)  # raises while it needs a rank
        return results

    def expand(b: Builder, node: Node) -> Replacement:
        try:
            if supported(node):
                return None
        except RankUnknown:
            return at_any_rank(b, node.operands, lambda operands: decidable(b.repeat(node, operands)))
        try:
            lowered = lower(b, node) if lower else None
        except RankUnknown:
            lowered = None
        if lowered is None and definition(node.op).decompose is not None:
            return at_any_rank(
                b, node.operands, lambda xs: b.decompose(node.op, xs, node.arguments(), len(node.outputs))
            )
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
