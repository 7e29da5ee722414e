"""The large weights of a graph, and how each is used."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from graphferry.ir.dtypes import FLOAT32, Array
from graphferry.ir.graph import Graph, Node
from graphferry.ir.registry import definition, has_trait
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value

Use = tuple[Node, int]  # a node, and a position among its inputs
_NEXT_TO_NOTHING = 0.02
_SMALLEST_TABLE = 1024  # elements


@dataclass(eq=False)
class Layer:
    """A weight with the nodes that use it. It is rounded, or kept wide, as a whole."""

    nodes: list[Node]
    slot: int  # where the nodes take it
    axis: int  # of the weight: each slice along it is a row, with a scale of its own

    @property
    def node(self) -> Node:
        return self.nodes[0]

    @property
    def weight(self) -> Value:
        return self.node.input(self.slot)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weight.static_shape or ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def name(self) -> str:
        """A fused node has the name of its last part, such as an Add. Its weight's name then says more."""
        origin = self.node.origin
        if origin is not None and (origin.op == self.node.op or not self.weight.name):
            return origin.name
        return self.weight.name or self.node.op

    @property
    def is_product(self) -> bool:
        """Whether each row gives one channel of the result, from the node's first input."""
        is_grouped_transpose = self.node.op == "ConvTranspose" and self.node.attrs["group"] != 1
        is_batched = self.node.op == "MatMul" and len(self.shape) != 2
        is_layer = has_trait(self.node.op, Trait.LAYER) and self.slot == 1
        return is_layer and not is_grouped_transpose and not is_batched and is_plain(self.node)

    @property
    def is_table(self) -> bool:
        return self.node.op == "Gather" and self.slot == 0 and self.node.attrs["axis"] == 0

    @property
    def is_rounded_already(self) -> bool:
        return not self.weight.is_literal

    @property
    def groups(self) -> int:
        return int(self.node.attrs.get("group", 1))

    def matrix(self) -> Array:
        """The weight, a row for each slice along `axis`. A filter's columns go by channel, then by tap."""
        return np.moveaxis(self.weight.require_constant("a weight"), self.axis, 0).reshape(self.shape[self.axis], -1)

    def shaped(self, matrix: Array) -> Array:
        """The reverse of `matrix`."""
        others = [size for axis, size in enumerate(self.shape) if axis != self.axis]
        return np.ascontiguousarray(np.moveaxis(matrix.reshape(-1, *others), 0, self.axis))


def is_stored(x: Value) -> bool:
    """A constant, which the source may hold quantised."""
    node = x.produced_by("DequantizeLinear")
    return (node.input(0) if node else x).tensor is not None


def is_plain(node: Node) -> bool:
    return not node.attrs.get("transA") and node.attrs.get("alpha", 1) == node.attrs.get("beta", 1) == 1


def find_layers(graph: Graph) -> list[Layer]:
    """In subgraphs too. A product whose weight the source has quantised is one, as its input may yet be float."""
    layers: dict[tuple[Value, str, int, int], Layer] = {}
    for node in graph.walk():
        for slot, weight in enumerate(node.operands):
            if weight is not None and (axis := _row_axis(node, slot, weight)) is not None:
                layers.setdefault((weight, node.op, slot, axis), Layer([], slot, axis)).nodes.append(node)
    return [x for x in layers.values() if x.weight.is_literal or (x.is_product and stored_scales(x) is not None)]


def smallest(layers: Iterable[Layer], among: Iterable[Layer]) -> list[Layer]:
    """As many of `layers` as together are next to nothing in size."""
    by_size, allowance = sorted(layers, key=lambda layer: layer.size), _NEXT_TO_NOTHING * sum(x.size for x in among)
    return [x for x, total in zip(by_size, accumulate(x.size for x in by_size), strict=True) if total <= allowance]


def _row_axis(node: Node, slot: int, weight: Value) -> int | None:
    shape = weight.static_shape or ()
    if not is_stored(weight) or len(shape) < 2 or weight.dtype != FLOAT32 or not all(shape):
        return None
    if has_trait(node.op, Trait.LAYER) and slot < 2:
        if node.op == "MatMul":
            return weight.rank - 2 + slot
        if node.op == "Gemm":
            return slot ^ bool(node.attrs["transB" if slot else "transA"])
        return None if slot == 0 else 0 if node.op == "Conv" else 1
    if math.prod(shape) < _SMALLEST_TABLE:
        return None
    if node.op == "Gather":
        return 0 if slot == 0 and weight.shape[1:] != (1,) else None
    return 1 if has_trait(node.op, Trait.RECURRENT) and slot in (1, 2) else None


def stored_scales(layer: Layer) -> Array | None:
    """The scale of each row, if the source holds the weight in 8 bits."""
    node = layer.weight.produced_by("DequantizeLinear")
    scales = node and node.input(1).constant()
    if node is None or scales is None or node.input(0).dtype.kind not in "iu" or node.input(0).dtype.itemsize != 1:
        return None
    is_by_row = scales.size == 1 or (scales.ndim == 1 and node.attrs["axis"] % layer.weight.rank == layer.axis)
    return np.broadcast_to(scales.ravel(), layer.shape[layer.axis]) if is_by_row else None


def channel_axis(node: Node, x: Value) -> int:
    """Of a product's input or result."""
    return x.rank - 1 if node.op == "MatMul" else 1


def bias_of(node: Node) -> Use | None:
    """Where a product's constant bias is taken: by itself, or after a MatMul by an Add."""
    user = node if node.op != "MatMul" else node.output.only_user
    if user is None or (user is not node and user.op != "Add"):
        return None
    slot = 2 if user is node else 1 - user.inputs.index(node.output)
    bias = user.optional_input(slot)
    is_vector = bias is not None and bias.maybe_shape == (node.output.shape[channel_axis(node, node.output)],)
    return (user, slot) if bias is not None and is_stored(bias) and is_vector else None


def like_first(node: Node) -> Iterator[int]:
    """The positions of the inputs that must have the first one's dtype."""
    schema = definition(node.op).schema
    if schema is not None and schema.inputs and (variable := schema.input(0).variable):
        yield from (at for at, x in enumerate(node.operands) if x and schema.input(at).variable == variable)


def data_slots(node: Node) -> list[int]:
    """`like_first`, less settings such as a Pad's fill."""
    schema = definition(node.op).schema
    return [at for at in like_first(node) if schema and not schema.fewest_inputs <= at < len(schema.inputs)]


def editable(graph: Graph) -> tuple[Graph, dict[Node, Node]]:
    """A copy, and its counterpart of each node."""
    copy = graph.copy()
    return copy, dict(zip((*graph.walk(), graph.sink), (*copy.walk(), copy.sink), strict=True))


def set_input(node: Node, slot: int, value: Value) -> None:
    node.detach()
    node.inputs += [None] * (slot + 1 - len(node.inputs))
    node.inputs[slot] = value
    node.attach()


def redirect(users: list[Node], old: Value, new: Value) -> None:
    for user in users:
        for slot in [at for at, x in enumerate(user.inputs) if x is old]:
            set_input(user, slot, new)
