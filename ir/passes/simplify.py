"""Removes ops that do nothing, and merges neighbours that one op can stand for."""

import numpy as np

from graphferry.ir import dims, dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import DType
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import either_order, keeps_shape, permutation, scalar_of, sole_producer
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.registry import producer_with
from graphferry.ir.traits import Trait
from graphferry.ir.types import broadcast_shapes
from graphferry.ir.value import Value

SIMPLIFY = Rules("simplify")


@SIMPLIFY.rule("Identity", "PreventGradient", "StopGradient", "Concat", "Max", "Min", "Sum")
def drop_single_input_op(b: Builder, node: Node) -> Replacement:
    return node.input(0) if len(node.inputs) == 1 else None


@SIMPLIFY.rule("WithGradientOf")
def drop_gradient_model(b: Builder, node: Node) -> Replacement:
    return node.input(0)


@SIMPLIFY.rule("Cast")
def drop_needless_cast(b: Builder, node: Node) -> Replacement:
    x = node.input(0)
    if x.dtype == node.output.dtype:
        return x
    inner = x.produced_by("Cast")
    if inner is None or not _holds_exactly(inner.input(0).dtype, x.dtype):
        return None
    source, target = inner.input(0).dtype, node.output.dtype
    # Out of range, an integer wraps where a float does not; and each prints in its own way.
    if target.kind not in "biuf" or (x.dtype.kind == "f" and source.kind != "f" and not _holds_exactly(source, target)):
        return None
    return b.Cast(inner.input(0), **node.attrs)


def _holds_exactly(source: DType, target: DType) -> bool:
    if (
        source.kind not in "biuf"
        or target.kind not in "biuf"
        or 1 in (x.itemsize for x in (source, target) if x.kind == "f")
    ):
        return False
    return np.can_cast(source, target) and not (source.kind in "iu" and source.itemsize == 8 and target.kind == "f")


@SIMPLIFY.rule("Expand", "Tile", Trait.RESHAPES)
def drop_op_that_keeps_shape(b: Builder, node: Node) -> Replacement:
    return node.input(0) if keeps_shape(node, node.input(0)) else None


@SIMPLIFY.rule("Slice")
def drop_whole_slice(b: Builder, node: Node) -> Replacement:
    steps = node.optional_input(4)
    is_forward = steps is None or set(steps.ints() or [0]) == {1}
    return node.input(0) if is_forward and keeps_shape(node, node.input(0)) else None


@SIMPLIFY.rule("Pad")
def drop_empty_pad(b: Builder, node: Node) -> Replacement:
    pads = node.input(1).ints()
    return node.input(0) if pads is not None and not any(pads) else None


@SIMPLIFY.rule("Split")
def drop_single_split(b: Builder, node: Node) -> Replacement:
    return node.input(0) if len(node.outputs) == 1 else None


@SIMPLIFY.rule(Trait.RESHAPES)
def merge_reshapes(b: Builder, node: Node) -> Replacement:
    inner = producer_with(node.input(0), Trait.RESHAPES)
    if inner is None:
        return None
    x = inner.input(0)
    if keeps_shape(node, x):
        return x
    target = constant_target(x, node.output)
    if target is not None:
        return b.Reshape(x, target)
    return b.Reshape(x, node.input(1), allowzero=1) if node.attrs.get("allowzero") else None


@SIMPLIFY.rule("Reshape")
def use_constant_shape(b: Builder, node: Node) -> Replacement:
    target = None if node.input(1).is_literal else constant_target(node.input(0), node.output)
    return None if target is None else b.Reshape(node.input(0), target)


def constant_target(x: Value, result: Value) -> list[int] | None:
    """A constant that reshapes `x` to the shape of `result` at every size, zero included."""
    if result.maybe_shape is None or 0 in result.shape:
        return None
    if sum(isinstance(dim, dims.Sym) for dim in result.shape) <= 1:
        return [dim if isinstance(dim, int) else -1 for dim in result.shape]
    source = x.maybe_shape or ()
    copies = [isinstance(dim, int) or dim in source[axis : axis + 1] for axis, dim in enumerate(result.shape)]
    return [dim if isinstance(dim, int) else 0 for dim in result.shape] if all(copies) else None


@SIMPLIFY.rule("Transpose")
def merge_transposes(b: Builder, node: Node) -> Replacement:
    x, perm = node.input(0), permutation(node)
    inner = x.produced_by("Transpose")
    if inner is not None:
        x, perm = inner.input(0), [permutation(inner)[axis] for axis in perm]
    if perm == sorted(perm):
        return x
    return None if inner is None else b.Transpose(x, perm=perm)


@SIMPLIFY.rule("Add", "Sub", "Mul", "Div", "Pow")
def drop_neutral_operand(b: Builder, node: Node) -> Replacement:
    neutral = 0 if node.op in ("Add", "Sub") else 1
    pairs = either_order(node) if node.op in ("Add", "Mul") else [(node.input(0), node.input(1))]
    for x, other in pairs:
        if other.is_literal and (other.rank == 0 or keeps_shape(node, x)) and scalar_of(other) == neutral:
            return x
    return None


@SIMPLIFY.rule("Einsum")
def drop_einsum_of_a_scalar(b: Builder, node: Node) -> Replacement:
    return node.input(0) if len(node.inputs) == 1 and node.input(0).maybe_shape == () else None


@SIMPLIFY.rule("Not", "Neg")
def drop_double_negation(b: Builder, node: Node) -> Replacement:
    inner = node.input(0).produced_by(node.op)
    return inner and inner.input(0)


@SIMPLIFY.rule("Add", "Sub", "Mul", "Div", "And", "Or", "Equal", "Less", "Greater", "Where")
def leave_broadcast_to_op(b: Builder, node: Node) -> Replacement:
    inputs = [node.input(index) for index in range(len(node.inputs))]
    for index, value in enumerate(inputs):
        if expand := value.produced_by("Expand"):
            fewer = [*inputs[:index], expand.input(0), *inputs[index + 1 :]]
            if broadcast_shapes(*(x.shape for x in fewer)) == node.output.shape:
                return b.repeat(node, fewer)
    return None


@SIMPLIFY.rule("Min", "Max")
def merge_bounds_into_clip(b: Builder, node: Node) -> Replacement:
    if not dtypes.is_float(node.output.dtype):
        return None
    for x, bound in either_order(node):
        inner = sole_producer(x, "Max", "Relu") if node.op == "Min" else sole_producer(x, "Min")
        limit = scalar_of(bound) if inner is not None and bound.maybe_shape == () else None
        if inner is None or limit is None:
            continue
        pairs = [(inner.input(0), b.constant(0, x.dtype))] if inner.op == "Relu" else either_order(inner)
        for source, other in pairs:
            if other.maybe_shape == () and (inner_limit := scalar_of(other)) is not None:
                low, high = (inner_limit, limit) if node.op == "Min" else (limit, inner_limit)
                return b.Clip(source, low, high) if low <= high else None
    return None


@SIMPLIFY.rule("Reshape")
def keep_batch_dims_in_matmul(b: Builder, node: Node) -> Replacement:
    """Undoes tensordot's flattening of the leading dims."""
    product = sole_producer(node.input(0), "MatMul")
    flatten = product and product.input(0).produced_by("Reshape")
    if product is None or flatten is None or product.input(1).rank != 2:
        return None
    x, weight = flatten.input(0), product.input(1)
    fits = x.rank > 0 and x.shape[-1] == weight.shape[0] and node.output.shape == (*x.shape[:-1], weight.shape[1])
    return b.MatMul(x, weight) if fits else None


@SIMPLIFY.rule("Gather")
def take_only_row(b: Builder, node: Node) -> Replacement:
    inner, index = node.input(0).produced_by("Unsqueeze"), node.input(1)
    if inner is None or index.maybe_shape != () or index.ints() not in ([0], [-1]):
        return None
    return inner.input(0) if inner.input(1).ints() == [node.attrs["axis"]] else None
