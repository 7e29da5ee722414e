"""Tells whether two parts of graphs are written alike."""

import zlib
from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from graphferry.ir.dtypes import STRING, Array
from graphferry.ir.graph import Graph, Node
from graphferry.ir.registry import has_trait
from graphferry.ir.traits import Trait
from graphferry.verification import dataflow

_LINEAR = Trait.LAYER | Trait.ADDITIVE | Trait.MOVES_DATA


def outline(nodes: Iterable[Node]) -> Counter[Hashable]:
    """Each op with its attributes and constants."""
    return Counter(_entry(node) for node in dataflow.with_inner(nodes) if node.op != "Identity")


def bends(nodes: Iterable[Node]) -> Counter[Hashable]:
    """The same for what is not linear, and for single numbers that are added: what ordinary values may not show."""
    found: Counter[Hashable] = Counter()
    for node in dataflow.with_inner(nodes):
        if node.output.tensor is not None or not any(map(dataflow.is_float_tensor, node.operands)):
            continue
        is_offset = node.op == "Add" and any(x and x.tensor and x.tensor.size == 1 for x in node.inputs)
        if is_offset or not (has_trait(node.op, _LINEAR) or node.op in ("Mul", "Shape") or dataflow.copies(node)):
            found[_entry(node)] += 1
    return found


def _entry(node: Node) -> Hashable:
    attrs = [
        (name, _digest(x) if isinstance(x, np.ndarray) else x)
        for name, x in sorted(node.attrs.items())
        if not isinstance(x, Graph)
    ]
    # What is computed from constants has an entry of its own.
    constants = [(at, _digest(x.tensor.numpy())) for at, x in enumerate(node.inputs) if x and x.tensor and x.is_literal]
    return node.op, repr(attrs), tuple(constants)


def _digest(array: Array) -> Hashable:
    content = repr(array.tolist()).encode(errors="replace") if array.dtype == STRING else array.tobytes()
    return array.size, zlib.crc32(content)
