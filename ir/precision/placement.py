"""Decides which nodes run on integers, and so which values are rounded."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from graphferry.ir.dtypes import FLOAT32
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.matching import scalar_of
from graphferry.ir.precision.arithmetic import Arithmetic
from graphferry.ir.precision.layers import bias_of, data_slots, is_stored
from graphferry.ir.precision.recasting import data_dtype
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value

LARGEST_ORDINARY = 9999  # beyond this, a number that no product reads is taken for a mask


class Kernel(NamedTuple):
    """One integer op, with the bias and the clamp that it takes in."""

    slots: list[int]  # of its rounded inputs
    results: list[Value]  # that are rounded: none if it gives float


def is_float32(x: Value) -> bool:
    return isinstance(x.type, TensorType) and x.dtype == FLOAT32


def is_clamp(node: Node) -> bool:
    """One that a range around zero can stand for."""
    if node.op != "Clip":
        return node.op == "Relu"
    low, high = (scalar_of(x) if x else 0 for x in map(node.optional_input, (1, 2)))
    return low is not None and high is not None and low <= 0 <= high


def shares_scale(node: Node, arithmetic: Arithmetic) -> bool:
    is_selection = has_trait(node.op, Trait.MOVES_DATA) or (has_trait(node.op, Trait.ORDERS) and not is_clamp(node))
    return is_selection or arithmetic.keeps_scale(node)


def result_of(node: Node) -> Value:
    """What a kernel gives, after its bias and its clamp."""
    y = node.output
    if node.op == "MatMul" and (bias := bias_of(node)):
        y = bias[0].output
    takes_clamp = has_trait(node.op, Trait.LAYER) or (has_trait(node.op, Trait.ELEMENTWISE) and len(node.inputs) == 2)
    return y.only_user.output if takes_clamp and y.only_user is not None and is_clamp(y.only_user) else y


def place(
    graph: Graph, products: Collection[Node], arithmetic: Arithmetic, *, is_whole: bool, shunned: Collection[Value] = ()
) -> dict[Node, Kernel]:
    """`products` run on integers. Another op does if it stands between such ops, where it spares two conversions.

    With `is_whole`, every op does that can, from the inputs to the outputs. `shunned` values are never rounded.
    """
    kernels = {node: Kernel([0], [result_of(node)]) for node in products}
    offered = {x for node in products for x in (node.input(0), *kernels[node].results)}
    offered.update(x for x in graph.inputs if is_whole and is_float32(x))
    absorbed = {x for node in products for x in _absorbed(node)}
    followers = []
    for node in graph.nodes:
        if node in kernels or node in absorbed:
            continue
        if node.op == "DequantizeLinear" or (is_whole and any(x in offered for x in node.inputs)):
            offered.update(x for x in node.outputs if is_float32(x) and x.tensor is None)
        kernel = _follower(node, arithmetic, offered, is_whole)
        if kernel and not any(x in shunned for x in (*map(node.input, kernel.slots), *kernel.results)):
            kernels[node] = kernel
            followers.append(node)
            offered.update(kernel.results)
            absorbed.update(_absorbed(node))
    if is_whole:
        return kernels
    _prune(kernels, followers, {node.input(0) for node in products})
    for node in products:
        if arithmetic.gives_float(node) and not _feed_kernels(kernels[node].results, kernels):
            kernels[node] = Kernel([0], [])
    return kernels


def _absorbed(node: Node) -> Iterable[Node]:
    y = result_of(node)
    while y.producer is not None and y.producer is not node:
        yield y.producer
        y = next(x for x in y.producer.inputs if x is not None and not is_stored(x))


def _follower(node: Node, arithmetic: Arithmetic, offered: set[Value], is_whole: bool) -> Kernel | None:
    if data_dtype(node) != FLOAT32 or not all(map(is_float32, node.outputs)) or node.output.tensor is not None:
        return None
    if has_trait(node.op, Trait.LAYER) or any(x.maybe_shape is None for x in (node.input(0), *node.outputs)):
        return None
    slots = data_slots(node)
    settings = [x for at, x in enumerate(node.inputs) if x and at not in slots and is_float32(x)]
    if any(x.tensor is None for x in settings) or not arithmetic.has_integer_kernel(node):
        return None
    if not all(x in offered or (is_whole and _is_ordinary_constant(x)) for x in map(node.input, slots)):
        return None
    return Kernel(slots, [result_of(node), *node.outputs[1:]])


def _is_ordinary_constant(x: Value) -> bool:
    content = x.constant()
    return content is not None and bool(content.size) and bool((np.abs(content) <= LARGEST_ORDINARY).all())


def _feed_kernels(values: Iterable[Value], kernels: Collection[Node]) -> bool:
    return any(user in kernels for x in values for user in x.users)


def _prune(kernels: dict[Node, Kernel], followers: list[Node], rounded_anyway: set[Value]) -> None:
    """Rounding a result that only float ops read, or an input that only they give, would be loss for nothing."""
    count = None
    while count != len(kernels):
        count = len(kernels)
        for node in reversed(followers):
            if node in kernels and not _feed_kernels(kernels[node].results, kernels):
                del kernels[node]
        rounded = rounded_anyway.union(*(kernel.results for kernel in kernels.values()))
        for node in (x for x in followers if x in kernels):
            if not all(x in rounded or x.produced_by("DequantizeLinear") for x in map(node.input, kernels[node].slots)):
                rounded -= set(kernels.pop(node).results) - rounded_anyway
