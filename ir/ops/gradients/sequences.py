"""Gradients of sequences and optionals. That of a sequence is a sequence; that of an optional is its content's."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.ops.gradients.parts import zeros_like
from graphferry.ir.registry import Gradients, gradient
from graphferry.ir.value import Value

gradient("Optional", "OptionalGetElement")(lambda b, dy, y, x: dy)
gradient("SequenceConstruct")(lambda b, dy, y, *items: [b.SequenceAt(dy, at) for at in range(len(items))])


def _from_front(b: Builder, position: Value, sequence: Value) -> Value:
    position = b.reshape(b.cast(position, INT64), [])
    return b.Where(position < 0, position + b.SequenceLength(sequence), position)


@gradient("SequenceInsert")
def insert(b: Builder, dy: Value, y: Value, sequence: Value, item: Value, position: Value | None = None) -> Gradients:
    at = position and _from_front(b, position, sequence)
    return [b.SequenceErase(dy, at), b.SequenceAt(dy, at or -1)]


@gradient("SequenceErase")
def erase(b: Builder, dy: Value, y: Value, sequence: Value, position: Value | None = None) -> Gradients:
    at = position and _from_front(b, position, sequence)
    return b.SequenceInsert(dy, zeros_like(b, b.SequenceAt(sequence, at or -1)), at)


@gradient("SequenceAt")
def item_at(b: Builder, dy: Value, y: Value, sequence: Value, position: Value) -> Gradients:
    at = _from_front(b, position, sequence)
    return b.SequenceInsert(b.SequenceErase(zeros_like(b, sequence), at), dy, at)


@gradient("SplitToSequence")
def split(
    b: Builder, dy: Value, y: Value, x: Value, sizes: Value | None = None, *, axis: int, keepdims: int
) -> Gradients:
    return b.if_(
        b.SequenceLength(y) > 0,  # nothing tells the shape of an empty sequence
        lambda: [b.ConcatFromSequence(dy, axis=axis, new_axis=sizes is None and not keepdims)],
        lambda: [zeros_like(b, x)],
    )


@gradient("ConcatFromSequence")
def concat(b: Builder, dy: Value, y: Value, sequence: Value, *, axis: int, new_axis: int) -> Gradients:
    if new_axis:
        return b.SplitToSequence(dy, axis=axis, keepdims=0)
    (sizes,) = b.loop(
        b.SequenceLength(sequence), None, [], lambda turn, again: [again, b.dim(b.SequenceAt(sequence, turn), axis)]
    )
    return b.SplitToSequence(dy, sizes, axis=axis)
