"""The rewrites that every written model goes through, in their order."""

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.activation_fusions import ACTIVATION_FUSIONS
from graphferry.ir.passes.control_flow import CONTROL_FLOW
from graphferry.ir.passes.dilation_fusion import DILATION_FUSION
from graphferry.ir.passes.duplicates import merge_duplicates
from graphferry.ir.passes.folding import FOLDING
from graphferry.ir.passes.linear_fusions import LINEAR_FUSIONS
from graphferry.ir.passes.normalization_fusions import NORMALIZATION_FUSIONS
from graphferry.ir.passes.piecewise_fusions import PIECEWISE_FUSIONS
from graphferry.ir.passes.reduction_fusions import REDUCTION_FUSIONS
from graphferry.ir.passes.rewriter import Replacement, Rules, apply
from graphferry.ir.passes.selections import SELECTIONS
from graphferry.ir.passes.shape_arithmetic import rebuild_shapes
from graphferry.ir.passes.simplify import SIMPLIFY
from graphferry.ir.passes.transposes import sink_transposes
from graphferry.ir.progress import stage

_KEPT_FOR_PATTERNS = ("BatchToSpace", "OnGrid", "SpaceToBatch")
_UNMATCHED = Rules("open the ops that no pattern took")
# Each set, and the ops without which it finds nothing.
_FORMULAS = (
    (REDUCTION_FUSIONS, ("AveragePool", "ReduceSum")),
    (PIECEWISE_FUSIONS, ("Abs", "Exp", "Where")),
    (ACTIVATION_FUSIONS, ("Clip", "Erf", "Erfc", "HardSigmoid", "Tanh")),
    (NORMALIZATION_FUSIONS, ("LayerNormalization", "Sqrt")),
    (_UNMATCHED, _KEPT_FOR_PATTERNS),
)


@_UNMATCHED.rule(*_KEPT_FOR_PATTERNS)
def open_unmatched(b: Builder, node: Node) -> Replacement:
    return b.decompose(node.op, node.operands, node.attrs, 1)


def optimize(graph: Graph, *for_target: Rules, keeps_loops: bool = False) -> None:
    """Make `graph` smaller and faster, in place. Results change by float rounding at most.

    `for_target` are further rules, which bring in ops that only some targets run well. `keeps_loops` is for a graph
    whose recurrent ops have been lowered to loops.
    """
    stage("Optimising")
    merge_duplicates(graph)  # first, so that a weight that is transposed in many places is folded once
    apply(graph, *for_target, FOLDING, SIMPLIFY, SELECTIONS, CONTROL_FLOW, DILATION_FUSION)
    ops = {node.op for node in graph.walk()}
    if formulas := [rules for rules, signs in _FORMULAS if not ops.isdisjoint(signs)]:
        apply(graph, FOLDING, SIMPLIFY, *formulas)
    rebuild_shapes(graph)
    sink_transposes(graph)
    if "Loop" in ops and not keeps_loops:
        from graphferry.ir.passes.recurrent_loops import recover_recurrent_ops

        recover_recurrent_ops(graph)
    apply(graph, *for_target, FOLDING, SIMPLIFY, SELECTIONS, LINEAR_FUSIONS, CONTROL_FLOW)
    merge_duplicates(graph)
