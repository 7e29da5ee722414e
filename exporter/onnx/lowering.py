"""Rewrites a graph until an ONNX target takes it."""

from collections.abc import Iterable
from dataclasses import replace

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes import legalize
from graphferry.ir.passes.duplicates import merge_duplicates
from graphferry.ir.passes.folding import FOLDING
from graphferry.ir.passes.legalize import Blockers
from graphferry.ir.passes.rewriter import Rules, apply
from graphferry.ir.target import Target
from graphferry.ir.types import OptionalType
from graphferry.ir.value import Value


def lower(graph: Graph, target: Target, repairs: Rules | None = None, *, tidies: bool) -> Blockers:
    target = _remembering(target)
    nodes = list(graph.walk())  # walking a large graph takes long, and most need no change
    # What an ONNX source says as it stands keeps its speed, and the behaviour that its author saw.
    trusted = set(nodes) if "onnx" in graph.metadata else set()
    has_changed = _match_optionals(nodes) or not all(map(target.supports, nodes))
    if has_changed:
        if blockers := legalize.lower(graph, target):
            return blockers
        nodes = list(graph.walk())
    is_guarded = legalize.guard(graph, target, (node for node in nodes if node not in trusted))
    has_changed |= is_guarded
    if has_changed and tidies:
        if is_guarded:
            legalize.lower(graph, target)
        apply(graph, FOLDING)
        merge_duplicates(graph)
    if repairs is not None:
        has_changed |= legalize.guard(graph, replace(target, guards=repairs), graph.walk() if has_changed else nodes)
    has_changed |= _separate_results(graph, graph.walk() if has_changed else nodes)
    return legalize.lower(graph, target) if has_changed and not all(map(target.supports, graph.walk())) else {}


def _remembering(target: Target) -> Target:
    """Each pass asks about every node again."""
    supported: dict[Node, list[Value | None]] = {}

    def supports(node: Node) -> bool:
        if supported.get(node) != node.inputs:
            if not target.supports(node):
                return False
            supported[node] = list(node.inputs)
        return True

    return replace(target, supports=supports)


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
