"""The rewrites that every written model goes through."""

from graphferry.ir.graph import Graph
from graphferry.ir.passes.rewriter import recount_users


def optimize(graph: Graph) -> None:
    recount_users(graph)
