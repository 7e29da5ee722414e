"""Rewrites a graph until one opset can hold it."""

import functools
from collections.abc import Iterable

from graphferry.exporter.onnx.casting import cast_around
from graphferry.exporter.onnx.dialect import Dialect
from graphferry.exporter.onnx.runtime_faults import guard_against_faults
from graphferry.exporter.onnx.substitutes import SUBSTITUTES
from graphferry.ir.builder import Builder
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.duplicates import merge_duplicates
from graphferry.ir.passes.folding import FOLDING
from graphferry.ir.passes.rewriter import Replacement, apply, rewrite
from graphferry.ir.registry import definition
from graphferry.ir.types import OptionalType
from graphferry.mappings.onnx_versions.downgrades import DOWNGRADES
from graphferry.mappings.onnx_versions.forms import form_at

# The nodes that remain beyond a dialect, each with the error that stopped its decomposition, if one did.
Blockers = dict[Node, Unsupported | None]
# Decomposed, these are many times slower, so they are rather computed in float32 than in float64.
_COSTLY = frozenset({"Conv", "ConvTranspose", "DeformConv"})


def lower(graph: Graph, dialect: Dialect, *, tidies: bool) -> Blockers:
    stuck: Blockers = {}
    nodes = list(graph.walk())  # walking a large graph takes long, and most need no change
    # What an ONNX source says as it stands keeps its speed, and the behaviour that its author saw.
    trusted = set(nodes) if "onnx" in graph.metadata else set()
    has_changed = _match_optionals(nodes) or not all(map(dialect.supports, nodes))
    if has_changed:
        _legalize(graph, dialect, stuck)
        nodes = list(graph.walk())
    if dialect.heeds_runtime and not stuck:
        has_changed |= guard_against_faults(graph, (node for node in nodes if node not in trusted))
    if has_changed and tidies:
        _legalize(graph, dialect, stuck)
        apply(graph, FOLDING)
        merge_duplicates(graph)
    if _separate_results(graph, graph.walk() if has_changed else nodes) or has_changed:
        _legalize(graph, dialect, stuck)
    return {node: stuck[node] for node in graph.walk() if node in stuck} if stuck else {}


def _legalize(graph: Graph, dialect: Dialect, stuck: Blockers) -> None:
    def replace(b: Builder, node: Node) -> Replacement:
        if node in stuck or dialect.supports(node):
            return None
        reason = None
        for way in _WAYS:
            try:
                if replacement := way(b, node, dialect):
                    return replacement
            except Unsupported as error:  # another way, or another opset, may do without
                error.locate(node=str(node))
                reason = error
        stuck[node] = reason
        return None

    if not all(map(dialect.supports, graph.walk())):
        rewrite(graph, "lower to ONNX", replace)


def _downgrade(b: Builder, node: Node, dialect: Dialect) -> Replacement:
    return DOWNGRADES(b, node) if form_at(node, dialect.opset) is None else None


def _cast_exactly(b: Builder, node: Node, dialect: Dialect) -> Replacement:
    return cast_around(b, node, dialect, may_round=node.op in _COSTLY)


def _substitute(b: Builder, node: Node, dialect: Dialect) -> Replacement:
    return SUBSTITUTES(b, node) if form_at(node, dialect.opset) else None


def _decompose(b: Builder, node: Node, dialect: Dialect) -> Replacement:
    if definition(node.op).decompose is None:
        return None
    return b.decompose(node.op, node.operands, node.arguments(), len(node.outputs))


# To do without a node, from the cheapest and most exact.
_WAYS = (_downgrade, _cast_exactly, _substitute, _decompose, functools.partial(cast_around, may_round=True))


def _match_optionals(nodes: Iterable[Node]) -> bool:
    """A subgraph must return an optional wherever its node gives one. Tells whether any did not."""
    has_changed = False
    for node in nodes:
        for part in node.subgraphs if node.op in ("If", "Loop") else ():
            for at, output in enumerate(node.outputs, len(part.outputs) - len(node.outputs)):
                result = part.sink.input(at)
                if isinstance(output.type, OptionalType) and not isinstance(result.type, OptionalType):
                    part.sink.inputs[at] = Builder(part).Optional(result)
                    has_changed = True
    return has_changed


def _separate_results(graph: Graph, nodes: Iterable[Node]) -> bool:
    """Give each output a node of its own to name it, and tell whether any lacked one."""
    has_changed = False
    for part in [graph, *(subgraph for node in nodes for subgraph in node.subgraphs)]:
        claimed = set()
        for at, (result, output) in enumerate(zip(part.results, part.outputs, strict=True)):
            is_passed_through = part is graph and result.name == output.name and result in graph.inputs
            if (result.producer is None or result in claimed) and not is_passed_through:
                part.sink.inputs[at] = Builder(part).add_node("Identity", [result], {}, [result.type])[0]
                has_changed = True
            claimed.add(result)
    return has_changed
