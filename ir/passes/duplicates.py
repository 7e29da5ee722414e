"""Computes each common subexpression once."""

from collections.abc import Hashable

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.evaluation import SMALL
from graphferry.ir.graph import Graph, Node
from graphferry.ir.passes.rewriter import Replacement, is_used, rewrite
from graphferry.ir.registry import may_be_random
from graphferry.ir.value import Value


def merge_duplicates(graph: Graph) -> None:
    earliest: dict[Hashable, Node] = {}
    offered: set[Node] = set()
    constants: dict[Value, Hashable] = {}

    def input_key(value: Value | None) -> Hashable:
        # Weights that happen to be equal stay apart: fine-tuning must be able to move one alone.
        if value is None or not value.is_literal or value.tensor is None or value.tensor.size > SMALL:
            return value
        if value not in constants:
            is_weight = value.name is not None and value.tensor.size > 1
            constants[value] = value if is_weight else _frozen(value.tensor.numpy())
        return constants[value]

    def merge(b: Builder, node: Node) -> Replacement:
        if node in offered or node.subgraphs or may_be_random(node.op):
            return None
        offered.add(node)  # a second offer could match a node that depends on this one
        attrs = tuple(sorted((name, _frozen(attr)) for name, attr in node.attrs.items()))
        key = (node.graph, node.op, len(node.outputs), attrs, *map(input_key, node.inputs))
        twin = earliest.get(key)
        if twin is not None and is_used(twin):
            return twin.outputs
        earliest[key] = node
        return None

    rewrite(graph, "merge duplicates", merge)


def _frozen(data: object) -> Hashable:
    if isinstance(data, np.ndarray):
        return (data.dtype, data.shape, tuple(data.flat) if data.dtype == object else data.tobytes())
    return data.hex() if isinstance(data, float) else data if isinstance(data, Hashable) else id(data)
