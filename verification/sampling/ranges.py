"""Reads off a graph which values an input may take."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.dims import Dim
from graphferry.ir.evaluation import SMALL
from graphferry.ir.graph import Body, Graph, Node
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value

# Ops that hand on the values of these inputs (None: of all).
_CARRIERS: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(["Cast", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Pad"], (0,)),
    **dict.fromkeys(["Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unique", "Unsqueeze"], (0,)),
    **dict.fromkeys(["Compress", "ReduceMax", "ReduceMin", "ReverseSequence"], (0,)),
    **dict.fromkeys(["Concat", "Max", "Min"]),
    "Where": (1, 2),
}
_SIZE_INPUTS = {"ConstantOfShape": 0, "Expand": 1, "Loop": 0, "Pad": 1, "Range": 1, "Reshape": 1, "Tile": 1, "TopK": 1}
_INDEXERS = ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")


@dataclass
class Usage:
    """What the graph does with the values of one input."""

    limits: list[Dim] = field(default_factory=list)  # it indexes axes of these sizes
    lengths: list[Dim] = field(default_factory=list)  # it counts the elements of such axes
    words: list[Any] = field(default_factory=list)  # it is looked up among, or compared with, these
    is_whole: bool = False  # a float that is cast to an integer
    is_size: bool = False


def find_usage(graph: Graph) -> dict[Value, Usage]:
    users: dict[Value, list[Node]] = {}
    for node in graph.walk():
        for value in dict.fromkeys(node.inputs):
            if value is not None and not value.is_literal:
                users.setdefault(value, []).append(node)
    return {value: _follow(value, users) for value in graph.inputs}


def _follow(start: Value, users: dict[Value, list[Node]]) -> Usage:
    usage, seen, pending = Usage(), {start}, [start]
    while pending:
        value = pending.pop()
        for node in users.get(value, ()):
            for index in (at for at, operand in enumerate(node.operands) if operand is value):
                _observe(usage, node, index)
            reached = [carried for carried in _carried(node, value) if carried not in seen]
            seen.update(reached)
            pending += reached
    return usage


def _carried(node: Node, value: Value) -> Iterator[Value]:
    if node.op in _CARRIERS:
        positions = _CARRIERS[node.op]
        if positions is None or any(node.optional_input(index) is value for index in positions):
            yield from node.outputs
    for body in node.arguments().values() if node.subgraphs else ():
        if isinstance(body, Body):
            pairs: list[tuple[Value | None, Value]] = [*zip(body.captured, body.graph.captures, strict=True)]
            pairs += zip(node.operands, body.graph.inputs, strict=False)
            yield from (inner for outer, inner in pairs if outer is value)


def _observe(usage: Usage, node: Node, index: int) -> None:
    shape = node.input(0).maybe_shape if node.inputs[0] is not None else None
    other = node.inputs[1 - index] if len(node.operands) == 2 else None
    if node.op in _INDEXERS and index == 1 and shape:
        usage.limits += [shape[node.attrs["axis"]]] if "axis" in node.attrs else shape
    elif node.op == "OneHot" and index == 0:
        usage.limits += node.input(1).ints() or []
    elif node.op in ("LSTM", "GRU", "RNN") and index == 4 and shape:
        usage.lengths.append(shape[node.attrs["layout"]])
    elif node.op == "ReverseSequence" and index == 1 and shape:
        usage.lengths.append(shape[node.attrs["time_axis"]])
    elif node.op == "Equal" and other is not None and other.tensor is not None and other.tensor.size <= SMALL:
        usage.words += other.tensor.numpy().ravel().tolist()
    elif node.op in ("LabelEncoder", "CategoryMapper", "OneHotEncoder"):
        usage.words += [key for name, keys in node.attrs.items() if name[:5] in ("keys_", "cats_") for key in keys]
    elif node.op == "Cast":
        usage.is_whole |= dtypes.is_integer(node.output.dtype)
    usage.is_size |= _SIZE_INPUTS.get(node.op) == index


def vocabulary(graph: Graph) -> list[str]:
    """The words that the graph's tables and constants hold."""
    words: dict[str, None] = {}
    for node in graph.walk():
        for value in node.inputs:
            if value is not None and value.is_literal and value.type == TensorType(dtypes.STRING, value.maybe_shape):
                words.update(dict.fromkeys(value.require_constant("a word").ravel()[:SMALL]))
        for name in ("keys_strings", "keys_tensor", "cats_strings", "pool_strings"):
            keys = np.array(node.attrs.get(name, ())[:SMALL], object)
            words.update(dict.fromkeys(key for key in keys.flat if isinstance(key, str)))
    return [word for word in words if word.isprintable()]
