"""Sequences as TensorFlow's tensor lists, and optionals as its optionals."""

from collections.abc import Sequence

from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import INT32, INT64, DType
from graphferry.ir.graph import Node
from graphferry.ir.types import OptionalType, SequenceType
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.sequences import collect, split_to_sequence
from graphferry.mappings.to_tf.builder import Operand, TfBuilder
from graphferry.mappings.to_tf.gathering import from_front
from graphferry.mappings.to_tf.kernels import carrier, dtype_of
from graphferry.mappings.to_tf.program import TfTensor, shape_of
from graphferry.mappings.to_tf.registry import lowering, to_tf

ElementShape = Sequence[Dim | None] | None
_ANY_SHAPE = -1


def element_shape(shape: ElementShape) -> list[int] | int:
    return _ANY_SHAPE if shape is None else [size if isinstance(size, int) else -1 for size in shape]


def _shape_in(sequence: Value) -> ElementShape:
    assert isinstance(sequence.type, SequenceType)
    return sequence.type.shape


def empty_list(t: TfBuilder, dtype: DType, shape: list[int] | int = _ANY_SHAPE) -> TfTensor:
    return t.EmptyTensorList(shape, -1, element_dtype=dtype)


def stack_list(t: TfBuilder, items: Operand, dtype: DType, shape: ElementShape) -> TfTensor:
    """TensorFlow stacks an empty list only if it is told the whole shape; unknown sizes are then 0."""
    partial = element_shape(shape)
    sizes = t.constant(partial)
    if isinstance(partial, int) or -1 in partial:
        is_empty = t.Equal(t.TensorListLength(items), 0)
        if isinstance(partial, int):  # a scalar stands for an unknown rank, and a vector for a known one
            sizes = t.Fill(t.Fill(t.ExpandDims(t.cast(is_empty, INT32), 0), 0), -1)
        else:
            sizes = t.SelectV2(is_empty, [max(size, 0) for size in partial], sizes)
    return t.TensorListStack(items, sizes, element_dtype=carrier(dtype))


@to_tf("SequenceEmpty", "SequenceConstruct")
def construct(t: TfBuilder, *items: Value, node: Node) -> TfTensor:
    sequence = empty_list(t, carrier(node.output.dtype))
    for item in items:
        sequence = t.TensorListPushBack(sequence, item)
    return sequence


@to_tf("SequenceLength")
def length(t: TfBuilder, sequence: Value) -> TfTensor:
    return t.cast(t.TensorListLength(sequence), INT64)


@to_tf("SequenceAt")
def item_at(t: TfBuilder, sequence: Value, position: Value) -> TfTensor:
    index = t.Reshape(from_front(t, position, t.TensorListLength(sequence)), [])
    shape = element_shape(_shape_in(sequence))
    return t.TensorListGetItem(sequence, index, shape, element_dtype=carrier(sequence.dtype))


@to_tf("SequenceInsert", when=lambda node: node.optional_input(2) is None)
def append(t: TfBuilder, sequence: Value, item: Value) -> TfTensor:
    return t.TensorListPushBack(sequence, item)


@to_tf("SequenceErase", when=lambda node: node.optional_input(1) is None)
def drop_last(t: TfBuilder, sequence: Value) -> TfTensor:
    return t.TensorListResize(sequence, t.Sub(t.TensorListLength(sequence), 1))


def _split_at(b: Builder, sequence: Value, position: Value) -> tuple[Value, Value]:
    """The items before `position`, and their number."""
    index = b.reshape(b.cast(position, INT64), [])
    index = b.Where(index < 0, index + b.SequenceLength(sequence), index)
    return collect(b, b.SequenceEmpty(dtype=sequence.dtype), index, lambda at: b.SequenceAt(sequence, at)), index


def _with_rest(b: Builder, head: Value, sequence: Value, first: Value) -> Value:
    return collect(b, head, b.SequenceLength(sequence) - first, lambda at: b.SequenceAt(sequence, first + at))


@lowering("SequenceInsert")
def insert(b: Builder, sequence: Value, item: Value, position: Value) -> Value:
    head, index = _split_at(b, sequence, position)
    return _with_rest(b, b.SequenceInsert(head, item), sequence, index)


@lowering("SequenceErase")
def erase(b: Builder, sequence: Value, position: Value) -> Value:
    head, index = _split_at(b, sequence, position)
    return _with_rest(b, head, sequence, index + 1)


@to_tf("ConcatFromSequence", when=lambda node: node.attrs["axis"] == 0)
def join(t: TfBuilder, sequence: Value, *, new_axis: int) -> TfTensor:
    if new_axis:
        return stack_list(t, sequence, sequence.dtype, _shape_in(sequence))
    return t.TensorListConcatV2(sequence, _ANY_SHAPE, [], element_dtype=carrier(sequence.dtype))


@lowering("ConcatFromSequence")
def join_along_first_axis(b: Builder, sequence: Value, *, axis: int, new_axis: int) -> Value:
    if new_axis:
        return b.move_axis(b.ConcatFromSequence(sequence, axis=0, new_axis=1), 0, axis)
    start, count = b.SequenceEmpty(dtype=sequence.dtype), b.SequenceLength(sequence)
    turned = collect(b, start, count, lambda at: b.move_axis(b.SequenceAt(sequence, at), axis, 0))
    return b.move_axis(b.ConcatFromSequence(turned, axis=0), 0, axis)


lowering("SplitToSequence")(split_to_sequence)


@to_tf("Optional")
def optional(t: TfBuilder, x: Value | None = None) -> TfTensor:
    return t.OptionalNone() if x is None else t.OptionalFromValue([x])


@to_tf("OptionalHasElement")
def has_element(t: TfBuilder, x: Value | None = None) -> TfTensor:
    return t.OptionalHasValue(x) if x is not None and isinstance(x.type, OptionalType) else t.constant(x is not None)


@to_tf("OptionalGetElement")
def get_element(t: TfBuilder, x: Value) -> Operand:
    if not isinstance(x.type, OptionalType):
        return x
    return t.OptionalGetValue(x, output_types=[dtype_of(x.type.content)], output_shapes=[shape_of(x.type.content)])
