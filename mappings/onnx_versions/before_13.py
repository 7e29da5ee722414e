"""Rewrites for opsets 11 and 12, where axes and sizes are attributes."""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, INT64
from graphferry.ir.graph import Node
from graphferry.ir.ops.arrays.rows import chosen, splits_of
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.value import Value
from graphferry.mappings.onnx_versions.downgrades import sizes_except

BEFORE_13 = Rules("downgrade below opset 13")


@BEFORE_13.rule("Hardmax", "LogSoftmax", "Softmax")
def with_axis_last(b: Builder, node: Node) -> Value:
    axis = node.attrs["axis"]
    return b.move_axis(b.many(node.op, b.move_axis(node.input(0), axis, -1), axis=-1)[0], -1, axis)


@BEFORE_13.rule("Squeeze")
def squeeze_by_reshape(b: Builder, node: Node) -> Value:
    x, axes = node.input(0), b.vector([node.input(1)])
    unless_given = chosen(b, b.Equal(b.Shape(x), 1) & b.Equal(b.Size(axes), 0))
    return b.reshape(x, sizes_except(b, x, b.vector([axes, unless_given])))


@BEFORE_13.rule("Unsqueeze")
def unsqueeze_by_reshape(b: Builder, node: Node) -> Value:
    x, axes = node.input(0), b.vector([node.input(1)])
    rank = b.rank(x) + b.Size(axes)
    is_old = b.ScatterElements(b.full([rank], True, BOOL), axes, b.full(b.Shape(axes), False, BOOL))
    return b.reshape(x, b.ScatterElements(b.full([rank], 1, INT64), chosen(b, is_old), b.Shape(x)))


@BEFORE_13.rule("Split")
def split_by_slices(b: Builder, node: Node) -> Replacement:
    if (sizes := node.optional_input(1)) is None:
        return None
    ends, x, axis = splits_of(b, sizes), node.input(0), node.attrs["axis"]
    return [b.narrow(x, axis, b.Gather(ends, at), b.Gather(ends, at + 1)) for at in range(len(node.outputs))]


@BEFORE_13.rule("GreaterOrEqual", "LessOrEqual")
def strictly_or_equal(b: Builder, node: Node) -> Value:
    x, y = node.input(0), node.input(1)
    strict, opposite = (b.Greater, b.Less) if node.op == "GreaterOrEqual" else (b.Less, b.Greater)
    return ~opposite(x, y) if x.dtype.kind in "iu" else strict(x, y) | b.Equal(x, y)


@BEFORE_13.rule("ArgMax", "ArgMin")
def first_of_reversed(b: Builder, node: Node) -> Value:
    x, axis = node.input(0), node.attrs["axis"]
    return b.dim(x, axis) - 1 - b.emit(node.op, [b.flip(x, [axis])], node.attrs | {"select_last_index": 0})[0]


@BEFORE_13.rule("GatherND")
def batch_as_indices(b: Builder, node: Node) -> Value:
    x, indices = node.input(0), node.input(1)
    column = b.vector([b.narrow(b.Shape(indices), 0, 0, -1), 1])
    positions = [
        b.Expand(b.Unsqueeze(b.arange(b.dim(indices, axis)), np.arange(1, indices.rank - axis)), column)
        for axis in range(node.attrs["batch_dims"])
    ]
    return b.GatherND(x, b.Concat(*positions, indices, axis=-1))
