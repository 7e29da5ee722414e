"""Resolves selections whose outcome is known before the graph runs."""

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import keeps_shape, scalar_of
from graphferry.ir.passes.rewriter import Replacement, Rules

SELECTIONS = Rules("resolve selections")


@SELECTIONS.rule("Where")
def take_constant_side(b: Builder, node: Node) -> Replacement:
    condition = node.input(0).tensor
    if condition is None or condition.size != 1:
        return None
    side = node.input(1 if condition.numpy().item() else 2)
    return side if keeps_shape(node, side) else None


@SELECTIONS.rule("Where")
def swap_sides(b: Builder, node: Node) -> Replacement:
    negation = node.input(0).produced_by("Not") if b.is_conditional else None  # the masked step of a loop
    return negation and b.Where(negation.input(0), node.input(2), node.input(1))


@SELECTIONS.rule("Where")
def cast_condition(b: Builder, node: Node) -> Replacement:
    condition, sides = node.input(0), [node.input(1), node.input(2)]
    spelt = [repr(scalar_of(side)) for side in sides if side.is_literal]  # repr tells 0.0 from -0.0
    is_indicator = spelt in (["1", "0"], ["1.0", "0.0"]) and keeps_shape(node, condition)
    return b.cast(condition, node.output.dtype) if is_indicator else None


@SELECTIONS.rule("Concat")
def drop_empty_parts(b: Builder, node: Node) -> Replacement:
    parts = [x for x in node.inputs if x is not None and x.shape[node.attrs["axis"]] != 0]
    return b.Concat(*parts, **node.attrs) if 0 < len(parts) < len(node.inputs) else None


@SELECTIONS.rule("Gather")
def take_part_of_stack(b: Builder, node: Node) -> Replacement:
    stack, index, axis = node.input(0).produced_by("Concat"), node.input(1), node.attrs["axis"]
    if stack is None or index.maybe_shape != () or (positions := index.ints()) is None:
        return None
    count, rank = len(stack.inputs), stack.output.rank
    if stack.attrs["axis"] % rank != axis % rank or stack.output.shape[axis] != count:
        return None
    if not -count <= positions[0] < count or any(stack.input(at).shape[axis] != 1 for at in range(count)):
        return None
    return b.Squeeze(stack.input(positions[0]), [axis])
