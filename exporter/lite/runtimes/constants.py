"""Stores what a runtime cannot compute from constants, or would have to keep in its working memory."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT16
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.rewriter import Replacement, recount_users, rewrite
from graphferry.ir.value import Value
from graphferry.mappings.to_lite.calls import Scaled
from graphferry.mappings.to_lite.kernels import KernelSet
from graphferry.mappings.to_lite.quantized.weights import stored
from graphferry.mappings.to_lite.selection import Selector


def _running(graph: Graph, select: Selector) -> set[Node]:
    """The nodes that become operators. An integer kernel stands for the DequantizeLinear of its weights."""
    needed = {x.producer for x in graph.results}
    running: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in needed:
            running.add(node)
            operands = (x.levels if isinstance(x, Scaled) else x for x in select(node).inputs)
            needed.update(x.producer for x in operands if isinstance(x, Value))
            running.update(*(_running(part, select) for part in node.subgraphs))
    return running


def store_constants(graph: Graph, kernels: KernelSet) -> None:
    running = _running(graph, Selector(kernels))

    def store(b: Builder, node: Node) -> Replacement:
        if node not in running or any(user.op == "Return" for y in node.outputs for user in y.users):
            return None
        if node.op != "DequantizeLinear" or node.input(0).tensor is None:
            return [stored(b, y) for y in node.outputs] if all(y.tensor is not None for y in node.outputs) else None
        if node.input(0).dtype == FLOAT16 and kernels.keeps_float16:
            return None
        b.note(f"Weights are stored as float32 where {kernels.name} has no kernel for them as they were.")
        (reals,) = b.decompose(node.op, node.operands, node.attrs, 1)
        return None if reals.tensor is None else stored(b, reals, node.input(0).name)

    rewrite(graph, "store constants", store)
    recount_users(graph)
