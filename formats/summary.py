"""What a model's file says of it, which can be told even if the model cannot be imported."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphferry.ir import dtypes
from graphferry.ir.dtypes import DType
from graphferry.ir.graph import Graph
from graphferry.ir.types import spelt


class Ports(NamedTuple):
    """Types by name."""

    inputs: dict[str, str]
    outputs: dict[str, str]

    @classmethod
    def of(cls, graph: Graph) -> "Ports":
        return cls(*({str(x.name): spelt(x.type) for x in side} for side in (graph.inputs, graph.outputs)))


class FlowNode(NamedTuple):
    names: set[str]  # its own, and those of the nodes in its branches and bodies
    inputs: list[str]
    outputs: list[str]


class Flow(NamedTuple):
    """How tensors pass between the nodes of the main graph, under the names that a cut takes."""

    inputs: list[str]
    outputs: list[str]
    nodes: list[FlowNode]  # producers first

    def without(self, names: set[str]) -> tuple[list[str], list[str]] | None:
        """The inputs and outputs of a cut that leaves out the nodes of these names. None if one is unknown."""
        removed = [node for node in self.nodes if not names.isdisjoint(node.names)]
        if not names <= {name for node in removed for name in node.names}:
            return None
        inputs = dict.fromkeys([*self.inputs, *(tensor for node in removed for tensor in node.outputs)])
        varying = set(inputs)
        for node in self.nodes:
            varying.update(() if varying.isdisjoint(node.inputs) else node.outputs)
        ends = [*self.outputs, *(tensor for node in removed for tensor in node.inputs if tensor in varying)]
        return list(inputs), [tensor for tensor in dict.fromkeys(ends) if tensor not in inputs]


class Delegation(NamedTuple):
    """How a runtime shares a model between a fast library and its own kernels. Each hand-over costs time."""

    delegate: str
    parts: int  # that the delegate takes
    left: dict[str, int]  # how many nodes of each op it leaves


@dataclass(frozen=True)
class Summary:
    producer: str | None
    opsets: dict[str, int]
    signatures: dict[str, dict[str, Ports]]  # by tag, then by name
    signature: str | None  # that the fields below describe
    declared: Ports
    ops: Counter[str]
    parameters: int
    flow: Flow | None
    delegation: Delegation | None = None


def count_parameters(stored: Iterable[tuple[DType, Sequence[int]]]) -> int:
    """Floats and quantised integers. Scalars, strings and the integers of shapes and indices are left out."""
    return sum(math.prod(shape) for dtype, shape in stored if shape and _is_weight(dtype))


def _is_weight(dtype: DType) -> bool:
    return dtypes.is_float(dtype) or dtypes.is_complex(dtype) or (dtypes.is_integer(dtype) and dtype.itemsize == 1)
