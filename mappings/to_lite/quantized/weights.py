"""Weights that are stored as float16 or as integers stay so, and are widened only in the run."""

import math

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT16, FLOAT32
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import permutation
from graphferry.ir.passes.rewriter import Replacement, Rules
from graphferry.ir.registry import has_trait, producer_with
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

NARROW_WEIGHTS = Rules("keep weights narrow")


def is_stored(x: Value) -> bool:
    """Whether it depends on no input."""
    while x.tensor is None and (node := producer_with(x, Trait.REARRANGES)):
        if any(y is not None and y.tensor is None for y in node.inputs[1:]):
            return False
        x = node.input(0)
    source = x.produced_by("DequantizeLinear")
    return x.tensor is not None or (
        source is not None and all(y is None or y.tensor is not None for y in source.inputs)
    )


def stored(b: Builder, x: Value, name: str | None = None) -> Value:
    """What is computed from constants, as a constant of its own."""
    assert x.tensor is not None
    return x if x.is_literal else b.constant(x.tensor, name=name)


@NARROW_WEIGHTS.rule("Cast")
def hide_from_folding(b: Builder, node: Node) -> Replacement:
    x = node.input(0)
    if x.tensor is None or (x.dtype, node.output.dtype) != (FLOAT16, FLOAT32) or x.rank < 2 or x.tensor.size < 2:
        return None
    return b.DequantizeLinear(stored(b, x), b.constant(1.0))


@NARROW_WEIGHTS.rule("QuantizeLinear")
def quantize_now(b: Builder, node: Node) -> Replacement:
    if any(x is not None and x.tensor is None for x in node.inputs):
        return None
    levels = b.decompose(node.op, node.operands, node.attrs, 1)[0]
    return None if levels.tensor is None else stored(b, levels, node.input(0).name)


def _axis_after(node: Node, axis: int) -> int | None:
    """Where an axis of the input is in the output, if it comes through whole."""
    if node.op == "Transpose":
        return permutation(node).index(axis)
    old, new = node.input(0).static_shape, node.output.static_shape
    if not has_trait(node.op, Trait.RESHAPES) or old is None or new is None:
        return None
    before = math.prod(old[:axis])
    return next((at for at, size in enumerate(new) if size == old[axis] and math.prod(new[:at]) == before), None)


@NARROW_WEIGHTS.rule(Trait.REARRANGES)
def rearrange_as_stored(b: Builder, node: Node) -> Replacement:
    source = node.input(0).produced_by("DequantizeLinear")
    if source is None or not is_stored(source.output) or source.attrs["block_size"]:
        return None
    levels, scale, attrs = source.input(0), source.input(1), dict(source.attrs)
    if scale.static_shape not in ((), (1,)):
        attrs["axis"] = _axis_after(node, attrs["axis"] % levels.rank)
        if attrs["axis"] is None:
            return None
    moved = b.repeat(node, [levels, *node.inputs[1:]])
    if node.op != "Gather" and any(x.tensor is None for x in moved):
        return None
    parts = (x if x.tensor is None else stored(b, x, levels.name) for x in moved)
    return [b.emit(source.op, [part, *source.inputs[1:]], attrs)[0] for part in parts]
