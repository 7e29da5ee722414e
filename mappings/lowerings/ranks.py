"""Gives a rank to an input whose rank inference lost, where the op admits only one."""

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Node
from graphferry.ir.ops.arrays.shapes import count_of
from graphferry.ir.passes.rewriter import Replacement

_LIKE_INPUT = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "DeformConv": 1, "QLinearConv": 3}
_LIKE_INPUT |= {"GatherElements": 1, "GridSample": 1, "ScatterElements": 1}


def _implied_rank(node: Node) -> int | None:
    if node.op in _LIKE_INPUT:
        return len(node.input(_LIKE_INPUT[node.op]).maybe_shape or ()) or None
    if node.op in ("AveragePool", "LpPool", "MaxPool"):
        return len(node.attrs["kernel_shape"]) + 2
    if node.op == "Resize" and not node.attrs.get("axes"):
        return next(filter(None, (x and count_of(x) for x in node.inputs[2:])), None)
    return 4 if node.op in ("DepthToSpace", "SpaceToDepth") else None


def with_implied_rank(b: Builder, node: Node) -> Replacement:
    rank = _implied_rank(node)
    if rank is None or node.input(0).maybe_shape is not None:
        return None
    x = node.input(0)
    return b.repeat(node, [b.reshape(x, b.Reshape(b.Shape(x), [rank])), *node.inputs[1:]])
