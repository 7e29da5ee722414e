"""Small questions that rewrites ask about values."""

from collections.abc import Iterator

from graphferry.ir import dtypes
from graphferry.ir.graph import Node
from graphferry.ir.registry import matches
from graphferry.ir.traits import Trait
from graphferry.ir.value import Value


def scalar_of(value: Value | None) -> float | None:
    """The number, if `value` is a real constant with one element."""
    if value is None or value.tensor is None or value.tensor.size != 1:
        return None
    is_real = dtypes.is_float(value.dtype) or dtypes.is_integer(value.dtype)
    return value.tensor.numpy().item() if is_real else None


def sole_producer(value: Value | None, *ops: str | Trait) -> Node | None:
    """The node of one of `ops` that gives `value`, if a single node uses what it computes."""
    producer = value and value.producer
    if producer is None or not matches(producer.op, ops) or sum(len(output.users) for output in producer.outputs) != 1:
        return None
    return producer


def either_order(node: Node) -> Iterator[tuple[Value, Value]]:
    """The two operands of a commutative op, both ways round."""
    if len(node.inputs) == 2:
        yield node.input(0), node.input(1)
        yield node.input(1), node.input(0)


def keeps_shape(node: Node, x: Value) -> bool:
    return x.maybe_shape is not None and x.maybe_shape == node.output.maybe_shape


def permutation(transpose: Node) -> list[int]:
    perm = transpose.attrs.get("perm")
    return list(reversed(range(transpose.input(0).rank)) if perm is None else perm)
