"""Moves transposes through the ops that do not care about layout, until they meet and cancel.

Mappers wrap each op that does care in a pair of transposes. This leaves them only where layouts really differ.
"""

from collections.abc import Callable, Sequence

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.axis_rules import MOVES_AXES, inverse
from graphferry.ir.passes.folding import FOLDING
from graphferry.ir.passes.matching import permutation, sole_producer
from graphferry.ir.passes.rewriter import Replacement, Rules, apply, rewrite
from graphferry.ir.passes.simplify import SIMPLIFY, constant_target
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

_FARTHEST_HOIST = 6  # ops

_SINKING = Rules("sink transposes")
TIDYING = Rules("tidy transposes")


def sink_transposes(graph: Graph) -> None:
    settled: set[Node] = set()  # each node is passed once, which keeps two transposes from trading places for ever

    def sink(b: Builder, node: Node) -> Replacement:
        replacement = FOLDING(b, node) or SIMPLIFY(b, node)
        if replacement is not None or node in settled:
            return replacement
        replacement = _SINKING(b, node)
        settled.update(b.created or ())
        return replacement

    if any(node.op == "Transpose" for node in graph.walk()):
        rewrite(graph, "sink transposes", sink)
        apply(graph, FOLDING, SIMPLIFY, TIDYING)


@_SINKING.rule(*MOVES_AXES)
def _sink_below_first_input(b: Builder, node: Node) -> Replacement:
    transpose = node.input(0).produced_by("Transpose")
    return transpose and MOVES_AXES[node.op](b, node, transpose.input(0), permutation(transpose))


@_SINKING.rule(Trait.ELEMENTWISE, "Concat")
def _sink_below_all_inputs(b: Builder, node: Node) -> Replacement:
    inputs = [value for value in node.inputs if value is not None]
    transposes = [x.producer for x in inputs if x.producer and x.producer.op == "Transpose" and x.tensor is None]
    leader = next((transpose for transpose in transposes if transpose.output.rank == node.output.rank), None)
    if leader is None:
        return None
    perm = permutation(leader)
    undo = inverse(perm)
    removed = sum(permutation(transpose) == perm for transpose in transposes)
    if sum(not _is_free(x, undo) for x in inputs) >= removed:
        return None
    attrs = node.attrs | {"axis": perm[node.attrs["axis"]]} if node.op == "Concat" else node.attrs
    moved = b.emit(node.op, [x and _transposed(b, x, undo) for x in node.inputs], attrs)[0]
    return b.Transpose(moved, perm=perm)


def _is_free(x: Value, perm: Sequence[int]) -> bool:
    """Whether transposing `x` adds no work at run time."""
    inner = x.produced_by("Transpose")
    if inner is not None and x.rank == len(perm) and (inverse(permutation(inner)) == perm or x.only_user is not None):
        return True
    shape = (1,) * (len(perm) - x.rank) + x.shape
    return x.tensor is not None or _moves_only_ones(shape, perm) or _transposed_already(x, perm) is not None


def _moves_only_ones(shape: Sequence[object], perm: Sequence[int]) -> bool:
    order = [axis for axis in perm if shape[axis] != 1]
    return order == sorted(order)


def _transposed_already(x: Value, perm: Sequence[int]) -> Value | None:
    users = x.users if len(x.users) < 16 and not x.is_literal else ()  # a scan of many users would be quadratic
    return next((y.output for y in users if y.op == "Transpose" and y.output.users and permutation(y) == perm), None)


def _transposed(b: Builder, x: Value, perm: Sequence[int]) -> Value:
    if all(size == 1 for size in x.shape):
        return x
    if x.rank < len(perm):
        x = b.Unsqueeze(x, list(range(len(perm) - x.rank)))
    return _transposed_already(x, perm) or b.Transpose(x, perm=perm)


@TIDYING.rule("Transpose")
def hoist_into_other_transposes(b: Builder, node: Node) -> Replacement:
    """Where sinking split one transpose into two, or one above could cancel this one, move back up."""
    perm = permutation(node)

    def plan(x: Value, reach: int) -> Callable[[], Value] | None:
        if x is not node.input(0) and _is_free(x, perm):
            return lambda: _transposed(b, x, perm)
        producer = sole_producer(x, Trait.ELEMENTWISE) if reach and x.rank == len(perm) else None
        if producer is None:
            return None
        parts = [(lambda: None) if value is None else plan(value, reach - 1) for value in producer.inputs]
        steps = [part for part in parts if part is not None]
        return (lambda: b.repeat(producer, [step() for step in steps])[0]) if len(steps) == len(parts) else None

    build = None if _moves_only_ones(node.input(0).shape, perm) else plan(node.input(0), _FARTHEST_HOIST)
    return build and build()


@TIDYING.rule("Transpose")
def reshape_instead(b: Builder, node: Node) -> Replacement:
    x = node.input(0)
    target = constant_target(x, node.output) if _moves_only_ones(x.shape, permutation(node)) else None
    return None if target is None else b.Reshape(x, target)


@TIDYING.rule("MatMul", "Gemm")
def reorder_rows_of_weight(b: Builder, node: Node) -> Replacement:
    """A dense layer on flattened features can take them in any order."""
    flatten, weight = sole_producer(node.input(0), "Reshape", "Flatten"), node.input(1)
    transpose = flatten and sole_producer(flatten.input(0), "Transpose")
    if flatten is None or transpose is None or not weight.is_literal or weight.only_user is None:
        return None
    perm, features = permutation(transpose), transpose.output.shape[1:]
    sizes = [size for size in features if isinstance(size, int)]
    if perm[0] != 0 or node.attrs.get("transA") or weight.rank != 2 or len(sizes) < len(features) or 0 in sizes:
        return None
    if flatten.output.shape[1:] != (count := int(np.prod(sizes)),):
        return None
    rows = np.arange(count).reshape(sizes).transpose([axis - 1 for axis in inverse(perm)[1:]]).ravel()
    reordered = b.Gather(weight, rows, axis=node.attrs.get("transB", 0))
    return b.repeat(node, [b.Reshape(transpose.input(0), [-1, count]), reordered, *node.inputs[2:]])
