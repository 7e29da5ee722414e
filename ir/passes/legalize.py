"""Rewrites a graph until a target takes it."""

from collections.abc import Iterable

from graphferry.ir.builder import Builder
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph, Node, blocker_of
from graphferry.ir.passes.rewriter import Replacement, rewrite
from graphferry.ir.ranks import at_any_rank
from graphferry.ir.registry import definition
from graphferry.ir.target import Target
from graphferry.ir.value import RankUnknown, Value

# The nodes that remain beyond a target, each with the error that stopped its last rewrite, if one did.
Blockers = dict[Node, Unsupported | None]


def legalize(graph: Graph, target: Target) -> None:
    """Lower `graph` in place and guard it. What remains beyond `target` is refused, all ops in one error."""
    blockers = lower(graph, target)
    if not blockers and guard(graph, target, graph.walk()):
        blockers = lower(graph, target)
    if not blockers:
        return
    error = next(filter(None, blockers.values()), None) or _refusal(blockers, target)
    error.locate(file=graph.source)
    raise error


def lower(graph: Graph, target: Target) -> Blockers:
    """Restate in place each node that `target` does not support, as far as that goes."""
    stuck: Blockers = {}

    def decidable(results: list[Value]) -> list[Value]:
        if results[0].producer is not None:
            target.supports(results[0].producer)  # raises while it needs a rank
        return results

    def restate(b: Builder, node: Node) -> Replacement:
        stuck.pop(node, None)
        try:
            if target.supports(node):
                return None
        except RankUnknown:
            return at_any_rank(b, node.operands, lambda operands: decidable(b.repeat(node, operands)))
        stuck[node] = None
        for way in (*target.rewrites, _decompose, *target.last_resorts):
            try:
                if replacement := way(b, node):
                    return replacement
            except Unsupported as error:  # another way may do without
                error.locate(node=str(node))
                stuck[node] = error
        return None

    rewrite(graph, f"legalize for {target.name}", restate)
    return {node: stuck[node] for node in graph.walk() if node in stuck} if stuck else {}


def guard(graph: Graph, target: Target, nodes: Iterable[Node]) -> bool:
    """Give each of `nodes` its guard, once. Tells whether any needed one."""
    if (guards := target.guards) is None:
        return False
    suspects = {node for node in nodes if node.op in guards}
    guarded = []

    def wrap(b: Builder, node: Node) -> Replacement:
        if node not in suspects:
            return None
        suspects.remove(node)
        if replacement := guards(b, node):
            guarded.append(node)
        return replacement

    if suspects:
        rewrite(graph, guards.name, wrap)
    return bool(guarded)


def _decompose(b: Builder, node: Node) -> Replacement:
    if definition(node.op).decompose is None:
        return None
    return at_any_rank(b, node.operands, lambda xs: b.decompose(node.op, xs, node.arguments(), len(node.outputs)))


def _refusal(blockers: Blockers, target: Target) -> Unsupported:
    by_op: dict[str, list[Node]] = {}
    for node in sorted(blockers, key=lambda node: node.op):
        by_op.setdefault(node.op, []).append(node)
    lines = [f"  {op}: {len(nodes)}, such as node {nodes[0]}" for op, nodes in by_op.items()]
    return Unsupported(
        "\n".join([f"{target.name} cannot express these ops:", *lines]),
        remedy="Cut the model before or after them with --inputs and --outputs.",
    ).listing(blocker_of(nodes, f"{target.name} cannot express {op}") for op, nodes in by_op.items())
