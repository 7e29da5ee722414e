"""TensorFlow nodes and functions, as emitters make them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphferry.ir.dtypes import DType
from graphferry.ir.types import TensorType, Type

TfShape = tuple[int | None, ...] | None
PARAMETER = "_Arg"


@dataclass(eq=False, slots=True)
class TfNode:
    op: str
    inputs: Sequence[TfTensor]
    attrs: dict[str, Any]
    dtypes: Sequence[DType]
    name: str  # a wish: it may be invalid or taken
    function: TfFunction
    is_stateful: bool = False


class TfTensor(NamedTuple):
    node: TfNode
    position: int = 0

    @property
    def dtype(self) -> DType:
        return self.node.dtypes[self.position]


@dataclass(eq=False, slots=True)
class TfFunction:
    """A function, or the whole graph. Its nodes use tensors of enclosing functions directly.

    Whoever calls it lists those in `captures`, and passes them after the `parameters`.
    """

    name: str
    parameters: list[TfTensor] = field(default_factory=list)
    results: list[TfTensor] = field(default_factory=list)
    captures: list[TfTensor] = field(default_factory=list)
    shared: dict[object, TfTensor] = field(default_factory=dict)  # constants and shapes, each made once
    shapes: dict[TfTensor, TfShape] = field(default_factory=dict)  # of parameters and captures

    def nodes(self) -> list[TfNode]:
        """Its own nodes that the results depend on, producers first."""
        order: list[TfNode] = []
        seen: set[TfNode] = set()
        stack: list[tuple[TfNode | None, Iterable[TfTensor]]] = [(None, iter(self.results))]
        while stack:
            for node, _ in stack[-1][1]:
                if node.function is self and node not in seen:
                    seen.add(node)
                    stack.append((node, iter(node.inputs)))
                    break
            else:
                if (finished := stack.pop()[0]) is not None:
                    order.append(finished)
        return order

    def outer_tensors(self) -> list[TfTensor]:
        used = [*(tensor for node in self.nodes() for tensor in node.inputs), *self.results]
        return list(dict.fromkeys(tensor for tensor in used if tensor.node.function is not self))


def shape_of(type: Type) -> TfShape:
    """A sequence or an optional is a scalar variant."""
    if not isinstance(type, TensorType):
        return ()
    return None if type.shape is None else tuple(size if isinstance(size, int) else None for size in type.shape)
