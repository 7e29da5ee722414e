"""Rewrites that let an older opset hold a node, where they are shorter than the op's decomposition or it has none."""

from graphferry.ir.builder import END, Builder
from graphferry.ir.graph import Node
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.value import Value

DOWNGRADES = Rules("downgrade")


@DOWNGRADES.rule("Shape")
def slice_of_shape(b: Builder, node: Node) -> Value:
    return b.narrow(b.Shape(node.input(0)), 0, node.attrs["start"], node.attrs.get("end", END))


@DOWNGRADES.rule("Split")
def uneven_split(b: Builder, node: Node) -> Replacement:
    x, axis, count = node.input(0), node.attrs["axis"], len(node.outputs)
    size = b.dim(x, axis)
    each = (size + (count - 1)) / count
    ends = b.Min(each * list(range(count + 1)), size)
    return b.many("Split", x, b.narrow(ends, 0, 1) - b.narrow(ends, 0, 0, -1), axis=axis, outputs=count)
