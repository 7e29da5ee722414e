"""A runtime of TensorFlow Lite files, as the legaliser sees it."""

import math

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Node
from graphferry.ir.passes.folding import FOLDING
from graphferry.ir.passes.rewriter import Replacement
from graphferry.ir.target import Target
from graphferry.ir.value import Value
from graphferry.ir.weights import stored_bytes
from graphferry.mappings.lowerings.ranks import with_implied_rank
from graphferry.mappings.to_lite.arrays.gathering import strings_by_position
from graphferry.mappings.to_lite.arrays.ranks import FEWER_AXES, has_too_many_axes
from graphferry.mappings.to_lite.calls import name_of
from graphferry.mappings.to_lite.control_flow.loops import unrolled
from graphferry.mappings.to_lite.kernels import MOST_DELEGATED_AXES, KernelSet
from graphferry.mappings.to_lite.math.elementwise import GUARDS
from graphferry.mappings.to_lite.quantized.weights import is_stored
from graphferry.mappings.to_lite.registry import restate
from graphferry.mappings.to_lite.retyping import booleans_as_numbers, in_computed_dtype
from graphferry.mappings.to_lite.selection import plain_call

_MOST_UNROLLED = 1024  # nodes, where there is WHILE
_MOST_UNROLLED_BYTES = 1 << 19  # of a turn's weights, as XNNPACK packs a copy for each op
_MOST_UNROLLED_WITHOUT_LOOPS = 50_000


def _is_empty(x: Value | None) -> bool:
    return x is not None and 0 in (x.maybe_shape or ()) and x.static_shape is not None


def _is_void(node: Node) -> bool:
    """But for the copy that an empty output needs."""
    return all(map(_is_empty, node.outputs)) and not (name_of(node) == "RESHAPE" and not node.input(0).producer)


def _without_empty_tensors(b: Builder, node: Node) -> Replacement:
    """Many kernels fail on them. They are constants, and so is most of what is computed from them."""

    def constant(x: Value) -> Value:
        return b.constant(np.empty(x.static_shape or (), x.dtype))

    if _is_void(node):
        return list(map(constant, node.outputs))
    if not node.subgraphs and any(x and _is_empty(x) and not x.is_literal for x in node.inputs):
        return b.repeat(node, [constant(x) if x and _is_empty(x) else x for x in node.inputs])
    return None


def _weight_bytes(loop: Node) -> int:
    captured = (x for x in loop.bodies()["body"].captured if is_stored(x))
    return stored_bytes(loop.subgraphs[0]) + sum(math.prod(x.static_shape or ()) * x.dtype.itemsize for x in captured)


def lite_target(kernels: KernelSet) -> Target:
    def supports(node: Node) -> bool:
        return not _is_void(node) and plain_call(node, kernels) is not None

    def unroll(b: Builder, node: Node) -> Replacement:
        if node.op != "Loop":
            return None
        if "WHILE" not in kernels.kernels:
            return unrolled(b, node, _MOST_UNROLLED_WITHOUT_LOOPS)
        return unrolled(b, node, _MOST_UNROLLED) if _weight_bytes(node) <= _MOST_UNROLLED_BYTES else None

    def merge_axes(b: Builder, node: Node) -> Replacement:
        return FEWER_AXES(b, node) if has_too_many_axes(node, min(kernels.highest_rank, MOST_DELEGATED_AXES)) else None

    rewrites = (_without_empty_tensors, FOLDING, unroll, with_implied_rank, in_computed_dtype, merge_axes)
    last_resorts = (strings_by_position, *kernels.last_resorts, booleans_as_numbers)
    guards = None if kernels.is_static else GUARDS  # which are for XNNPACK
    return Target(kernels.name, supports, (*rewrites, *kernels.rewrites, restate), last_resorts, guards)
