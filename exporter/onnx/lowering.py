"""Rewrites a graph until one opset can hold it, and chooses that opset."""

from graphferry.exporter.onnx import kernels
from graphferry.exporter.onnx.casting import cast_around
from graphferry.exporter.onnx.dialect import Dialect
from graphferry.ir.builder import Builder
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.legalize import legalize
from graphferry.ir.passes.rewriter import Replacement
from graphferry.ir.registry import definition
from graphferry.ir.schemas import OPSET
from graphferry.mappings.onnx_versions.downgrades import DOWNGRADES
from graphferry.mappings.onnx_versions.forms import form_at

OLDEST_OPSET, DEFAULT_OPSET = 13, 18


def lower(graph: Graph, opset: int | None) -> tuple[Graph, Dialect]:
    for candidate in [opset] if opset else range(DEFAULT_OPSET, kernels.NEWEST_RUNTIME_OPSET + 1):
        dialect, lowered = Dialect.of(candidate), graph.copy()

        def rule(b: Builder, node: Node, dialect: Dialect = dialect) -> Replacement:
            if form_at(node, dialect.opset) is None and form_at(node, OPSET) is not None:
                return DOWNGRADES(b, node)
            may_round = definition(node.op).decompose is None or "Conv" in node.op or "Pool" in node.op
            return cast_around(b, node, dialect, may_round=may_round)

        try:
            legalize(lowered, dialect.supports, "ONNX", rule)
        except Unsupported as error:
            refusal = error
            continue
        return lowered, dialect
    raise refusal
