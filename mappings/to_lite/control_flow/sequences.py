"""Sequences as tensors, since TensorFlow Lite's lists are not builtin.

A sequence whose items are known one by one dissolves into them. Any other is packed: the elements of all its items in
one vector, and a table with a row for each item, which holds its rank and then its sizes, padded with ones.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64
from graphferry.ir.graph import Body, Graph, Node
from graphferry.ir.passes.rewriter import Replacement, Rules, apply
from graphferry.ir.registry import definition, infer
from graphferry.ir.types import SequenceType, Type, tensor_type
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.sequences import split_to_sequence
from graphferry.mappings.to_lite.control_flow.loops import unrolled

_PACKED, _PARTS = "PackedSequence", "SequenceParts"
_HIGHEST_RANK = 8
_MOST_ITEMS, _MOST_UNROLLED_NODES = 256, 2048
_KNOWN, _UNKNOWN = Rules("dissolve sequences"), Rules("pack sequences")


def lower_sequences(graph: Graph) -> None:
    if any(_is_sequence(y) for node in graph.walk() for y in node.outputs):
        apply(graph, _KNOWN)
        apply(graph, _UNKNOWN)


def _is_sequence(x: Value | None) -> bool:
    return x is not None and isinstance(x.type, SequenceType)


def _items(sequence: Value) -> list[Value] | None:
    made = sequence.produced_by("SequenceConstruct", "SequenceEmpty")
    return made and [x for x in made.inputs if x is not None]


@_KNOWN.rule("Identity")
def drop_copy(b: Builder, node: Node) -> Replacement:
    return node.input(0) if _is_sequence(node.output) else None


@_KNOWN.rule("SequenceMap", "Scan", "Loop")
def open_loop(b: Builder, node: Node) -> Replacement:
    if not any(map(_is_sequence, (*node.inputs, *node.outputs))):
        return None
    if definition(node.op).decompose is not None:
        return b.decompose(node.op, node.operands, node.arguments(), len(node.outputs))
    return unrolled(b, node, _MOST_UNROLLED_NODES)


@_KNOWN.rule("SplitToSequence")
def split_into_items(b: Builder, node: Node) -> Replacement:
    x, sizes, axis = node.input(0), node.optional_input(1), node.attrs["axis"]
    assert isinstance(node.output.type, SequenceType)
    count = node.output.type.length
    if not isinstance(count, int) or not 0 < count <= _MOST_ITEMS:
        return None
    if sizes is None:
        items = [b.Gather(x, [at] if node.attrs["keepdims"] else at, axis=axis) for at in range(count)]
    elif sizes.rank:
        items = b.many("Split", x, b.cast(sizes, INT64), axis=axis, outputs=count)
    else:
        items = [b.narrow(x, axis, sizes * at, sizes * (at + 1)) for at in range(count)]
    return b.SequenceConstruct(*items)


@_KNOWN.rule("SequenceAt", "SequenceInsert", "SequenceErase", "SequenceLength", "ConcatFromSequence")
def on_known_items(b: Builder, node: Node) -> Replacement:
    items, position = _items(node.input(0)), node.optional_input(2 if node.op == "SequenceInsert" else 1)
    if items is None or (position is not None and position.tensor is None):
        return None
    at = None if position is None else position.require_constant("a position").item()
    if node.op == "SequenceLength":
        return b.constant(len(items))
    if node.op == "SequenceInsert":
        items.insert(len(items) if at is None else at, node.input(1))
        return b.SequenceConstruct(*items)
    if not -len(items) <= (at or 0) < len(items):
        return None
    if node.op == "ConcatFromSequence":
        return (
            b.stack(items, node.attrs["axis"]) if node.attrs["new_axis"] else b.Concat(*items, axis=node.attrs["axis"])
        )
    item = items.pop(-1 if at is None else at)
    return (
        item if node.op == "SequenceAt" else b.SequenceConstruct(*items) if items else b.SequenceEmpty(dtype=item.dtype)
    )


@infer(_PACKED)
def packed_type(elements: Value, table: Value, *, type: Type) -> Type:
    return type


def _packed(b: Builder, elements: Value, table: Value, like: Value) -> Value:
    return b.emit(_PACKED, [elements, table], {"type": like.type})[0]


def _parts(sequence: Value) -> tuple[Value, Value]:
    made = sequence.produced_by(_PACKED)
    assert made is not None
    return made.input(0), made.input(1)


def _row(b: Builder, item: Value) -> Value:
    ones = b.full([_HIGHEST_RANK - b.rank(item)], 1, INT64)
    return b.Reshape(b.vector([b.rank(item), b.Shape(item), ones]), [1, 1 + _HIGHEST_RANK])


def _shape_in(b: Builder, row: Value, sequence: Value) -> Value:
    assert isinstance(sequence.type, SequenceType)
    shape = sequence.type.shape
    if shape is None:
        return b.narrow(row, 0, 1, b.Gather(row, 0) + 1)
    return b.vector([size if isinstance(size, int) else b.Gather(row, at) for at, size in enumerate(shape, 1)])


def _offset(b: Builder, table: Value, position: Value) -> Value:
    counts = b.ReduceProd(b.Slice(table, [0, 1], [position, 1 + _HIGHEST_RANK]), [1], keepdims=0)
    return b.ReduceSum(counts, keepdims=0)


def _position(b: Builder, given: Value, table: Value) -> Value:
    at = b.reshape(b.cast(given, INT64), [])
    return b.Where(at < 0, at + b.dim(table, 0), at)


def _spliced(b: Builder, x: Value, start: Value, stop: Value, *new: Value) -> Value:
    return b.Concat(b.narrow(x, 0, 0, start), *new, b.narrow(x, 0, stop), axis=0)


@_UNKNOWN.rule("SequenceEmpty", "SequenceConstruct")
def construct(b: Builder, node: Node) -> Replacement:
    items = _items(node.output) or []
    elements = b.Concat(np.empty(0, node.output.dtype), *(b.Reshape(x, [-1]) for x in items), axis=0)
    table = b.Concat(np.empty((0, 1 + _HIGHEST_RANK), INT64), *(_row(b, x) for x in items), axis=0)
    return _packed(b, elements, table, node.output)


@_UNKNOWN.rule("SequenceAt", "SequenceInsert", "SequenceErase", "SequenceLength")
def on_packed_items(b: Builder, node: Node) -> Replacement:
    if not node.input(0).produced_by(_PACKED):
        return None
    (elements, table), given = _parts(node.input(0)), node.optional_input(2 if node.op == "SequenceInsert" else 1)
    if node.op == "SequenceLength":
        return b.dim(table, 0)
    if node.op == "SequenceInsert" and given is None:
        elements = b.Concat(elements, b.Reshape(node.input(1), [-1]), axis=0)
        return _packed(b, elements, b.Concat(table, _row(b, node.input(1)), axis=0), node.output)
    at = _position(b, given or b.constant(-1), table)
    start, stop = _offset(b, table, at), _offset(b, table, at + 1)
    if node.op == "SequenceAt":
        return b.reshape(b.narrow(elements, 0, start, stop), _shape_in(b, b.Gather(table, at), node.input(0)))
    if node.op == "SequenceErase":
        return _packed(b, _spliced(b, elements, start, stop), _spliced(b, table, at, at + 1), node.output)
    elements = _spliced(b, elements, start, start, b.Reshape(node.input(1), [-1]))
    return _packed(b, elements, _spliced(b, table, at, at, _row(b, node.input(1))), node.output)


@_UNKNOWN.rule("SplitToSequence")
def split_in_loop(b: Builder, node: Node) -> Replacement:
    return split_to_sequence(b, node.input(0), node.optional_input(1), **node.attrs)


@_UNKNOWN.rule("ConcatFromSequence")
def join(b: Builder, node: Node) -> Replacement:
    sequence, axis = node.input(0), node.attrs["axis"]
    if not sequence.produced_by(_PACKED):
        return None
    elements, table = _parts(sequence)
    shape = _shape_in(b, b.Gather(table, 0), sequence)
    if node.attrs["new_axis"]:
        stacked = b.reshape(elements, [b.dim(table, 0), shape])
        return b.move_axis(stacked, 0, axis) if axis else stacked
    if axis == 0:
        return b.reshape(elements, [b.ReduceSum(b.Gather(table, 1, axis=1)), b.narrow(shape, 0, 1)])

    def step(turn: Value, again: Value, joined: Value) -> list[Value]:
        return [again, b.Concat(joined, b.SequenceAt(sequence, turn + 1), axis=axis)]

    return b.loop(b.dim(table, 0) - 1, None, [b.SequenceAt(sequence, 0)], step)[0]


def _split(values: Iterable[Value]) -> list[Value]:
    return [part for x in values for part in (_parts(x) if _is_sequence(x) else [x])]


def _joined(b: Builder, flat: Iterable[Value], like: Sequence[Value]) -> list[Value]:
    rest = iter(flat)
    return [_packed(b, next(rest), next(rest), x) if _is_sequence(x) else next(rest) for x in like]


def _unpacked(b: Builder, results: Iterable[Value]) -> list[Value]:
    """What makes these is packed only later, when the new subgraph is rewritten."""
    return [y for x in results for y in (b.many(_PARTS, x, outputs=2) if _is_sequence(x) else [x])]


@infer(_PARTS)
def parts_types(sequence: Value) -> list[Type]:
    return [tensor_type(sequence.dtype, [None]), tensor_type(INT64, [None, 1 + _HIGHEST_RANK])]


@_UNKNOWN.rule(_PARTS)
def take_parts(b: Builder, node: Node) -> Replacement:
    return _parts(node.input(0)) if node.input(0).produced_by(_PACKED) else None


def _on_parts(b: Builder, body: Body) -> Callable[..., list[Value]]:
    def trace(*arguments: Value) -> list[Value]:
        inner = Body(body.graph, _joined(b, _split(body.captured), body.captured))
        return _unpacked(b, b.inline(inner, _joined(b, arguments, body.graph.inputs)))

    return trace


@_UNKNOWN.rule("If", "Loop")
def pass_parts(b: Builder, node: Node) -> Replacement:
    sequences = [x for x in node.inputs if x is not None and _is_sequence(x)]
    if not any(map(_is_sequence, (*sequences, *node.outputs))) or not all(x.produced_by(_PACKED) for x in sequences):
        return None
    traced = {name: _on_parts(b, body) for name, body in node.bodies().items()}
    if node.op == "If":
        return _joined(b, b.if_(node.input(0), traced["then_branch"], traced["else_branch"]), node.outputs)
    state = _split(x for x in node.operands[2:] if x is not None)
    return _joined(b, b.loop(node.optional_input(0), node.optional_input(1), state, traced["body"]), node.outputs)
