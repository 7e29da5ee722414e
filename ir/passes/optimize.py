"""The rewrites that every written model goes through, in their order."""

from graphferry.ir.graph import Graph
from graphferry.ir.passes.control_flow import CONTROL_FLOW
from graphferry.ir.passes.duplicates import merge_duplicates
from graphferry.ir.passes.folding import FOLDING
from graphferry.ir.passes.linear_fusions import LINEAR_FUSIONS
from graphferry.ir.passes.rewriter import apply
from graphferry.ir.passes.shape_arithmetic import rebuild_shapes
from graphferry.ir.passes.simplify import SIMPLIFY
from graphferry.ir.passes.transposes import sink_transposes


def optimize(graph: Graph) -> None:
    """Make `graph` smaller and faster, in place. Results change by float rounding at most."""
    merge_duplicates(graph)  # first, so that a weight that is transposed in many places is folded once
    apply(graph, FOLDING, SIMPLIFY, CONTROL_FLOW)
    rebuild_shapes(graph)
    sink_transposes(graph)
    apply(graph, FOLDING, SIMPLIFY, LINEAR_FUSIONS, CONTROL_FLOW)
    merge_duplicates(graph)
