"""Sequences, which are lists at run time, and optionals, which are None when they are empty."""

import functools
from typing import Any

import numpy as np

from graphferry.ir import dims, dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import BOOL, FLOAT32, INT64, Array
from graphferry.ir.errors import InvalidModel
from graphferry.ir.ops.gradient_parts import zeros_like
from graphferry.ir.registry import Gradients, declare, gradient, infer, kernel, symbolic
from graphferry.ir.traits import Trait
from graphferry.ir.types import OptionalType, SequenceType, TensorType, Type, axis_in, join, tensor_type
from graphferry.ir.value import Value

declare(Trait.ADDITIVE, "ConcatFromSequence", "SequenceAt", "SequenceConstruct")
declare(Trait.ADDITIVE, "SequenceErase", "SequenceInsert", "SplitToSequence")
declare(Trait.IGNORES_ELEMENTS, "OptionalHasElement", "SequenceEmpty", "SequenceLength")


def sequence_type(value: Value) -> SequenceType:
    if not isinstance(value.type, SequenceType):
        raise InvalidModel(f"expected a sequence, but got {value.type}")
    return value.type


@infer("SequenceEmpty")
def empty_type(*, dtype: int | None = None) -> SequenceType:
    return SequenceType(FLOAT32 if dtype is None else dtypes.from_onnx(dtype), None, 0)


@infer("SequenceConstruct")
def construct_type(*items: Value) -> SequenceType:
    return functools.reduce(_with_item, items, SequenceType(items[0].dtype, None, 0))


@kernel("SequenceEmpty", "SequenceConstruct")
def construct(*items: Array) -> list[Array]:
    return list(items)


def _with_item(sequence: SequenceType, item: Value) -> SequenceType:
    if item.dtype != sequence.dtype:
        raise InvalidModel(f"a {sequence} cannot hold {item.type}")
    joined = join(sequence, SequenceType(item.dtype, item.maybe_shape, 1))
    assert isinstance(joined, SequenceType)
    return SequenceType(item.dtype, joined.shape, None if sequence.length is None else sequence.length + 1)


@infer("SequenceInsert")
def insert_type(sequence: Value, item: Value, position: Value | None = None) -> SequenceType:
    return _with_item(sequence_type(sequence), item)


@kernel("SequenceInsert")
def insert(sequence: list[Array], item: Array, position: Array | None = None) -> list[Array]:
    at = len(sequence) if position is None else position.item()
    if abs(at) > len(sequence):
        raise IndexError(f"position {at} is outside a sequence of {len(sequence)}")
    return [*sequence[:at], item, *sequence[at:]]


@infer("SequenceErase")
def erase_type(sequence: Value, position: Value | None = None) -> SequenceType:
    type = sequence_type(sequence)
    return SequenceType(type.dtype, type.shape, type.length - 1 if type.length else None)


@kernel("SequenceErase")
def erase(sequence: list[Array], position: Array | None = None) -> list[Array]:
    rest = sequence.copy()
    del rest[-1 if position is None else position.item()]
    return rest


@infer("SequenceAt")
def item_type(sequence: Value, position: Value) -> TensorType:
    return sequence_type(sequence).element()


@kernel("SequenceAt")
def item_at(sequence: list[Array], position: Array) -> Array:
    return sequence[position.item()]


@infer("SequenceLength")
def length_type(sequence: Value) -> TensorType:
    return TensorType(INT64, ())


@symbolic("SequenceLength")
def known_length(sequence: Value) -> Dim | None:
    return sequence_type(sequence).length


@kernel("SequenceLength")
def length(sequence: list[Array]) -> int:
    return len(sequence)


@infer("SplitToSequence")
def split_type(x: Value, split: Value | None = None, *, axis: int, keepdims: int) -> SequenceType:
    if x.maybe_shape is None:
        return SequenceType(x.dtype)
    axis = axis_in(axis, x.rank)
    count, size = (x.shape[axis], 1) if split is None else _parts(x.shape[axis], split)
    kept = [] if split is None and not keepdims else [size]
    return SequenceType(x.dtype, (*x.shape[:axis], *kept, *x.shape[axis + 1 :]), count)


def _parts(total: Dim, split: Value) -> tuple[Dim | None, Dim | None]:
    """How many parts there are, and their size if they all have the same."""
    sizes = split.sizes() or [None]
    if split.maybe_shape:
        return split.shape[0], sizes[0] if len(set(sizes)) == 1 else None
    if not isinstance(size := sizes[0], int) or size <= 0:
        return None, None
    return dims.ceil_divide(total, size), size if total % size == 0 else None


@kernel("SplitToSequence")
def split_to_sequence(x: Array, split: Array | None = None, *, axis: int, keepdims: int) -> list[Array]:
    total = x.shape[axis]
    if split is None or split.ndim == 0:
        step = 1 if split is None else split.item()
        if step <= 0:
            raise ValueError(f"it cannot make parts of size {step}")
        starts = list(range(0, total, step))
    elif split.sum() == total and (split >= 0).all():
        starts = (np.cumsum(split) - split).tolist()
    else:
        raise ValueError(f"it cannot split a size of {total} into {split.tolist()}")
    parts = np.split(x, starts, axis)[1:]
    return [part.squeeze(axis) for part in parts] if split is None and not keepdims else parts


@infer("ConcatFromSequence")
def concat_type(sequence: Value, *, axis: int, new_axis: int) -> TensorType:
    type = sequence_type(sequence)
    if type.shape is None:
        return TensorType(type.dtype, None)
    shape, axis = list(type.shape), axis_in(axis, len(type.shape) + bool(new_axis))
    size = 1 if new_axis else shape.pop(axis)
    shape.insert(axis, None if size is None or type.length is None else size * type.length)
    return tensor_type(type.dtype, shape)


@kernel("ConcatFromSequence")
def concat(sequence: list[Array], *, axis: int, new_axis: int) -> Array:
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


@infer("Optional")
def optional_type(content: Value | None = None, *, type: Type | None = None) -> OptionalType:
    type = type if content is None else content.type
    if type is None:
        raise InvalidModel("an empty Optional needs its attribute 'type'")
    return OptionalType(type)


@kernel("Optional")
def optional(content: Any = None) -> Any:
    return content


@infer("OptionalHasElement")
def presence_type(optional: Value | None = None) -> TensorType:
    return TensorType(BOOL, ())


@symbolic("OptionalHasElement")
def known_presence(optional: Value | None = None) -> bool | None:
    return None if optional is None or isinstance(optional.type, OptionalType) else True


@kernel("OptionalHasElement")
def is_present(optional: object = None) -> bool:
    return optional is not None


@infer("OptionalGetElement")
def content_type(optional: Value) -> Type:
    return optional.type.content if isinstance(optional.type, OptionalType) else optional.type


@kernel("OptionalGetElement")
def content_of(optional: Any) -> Any:
    if optional is None:
        raise ValueError("the optional is empty")
    return optional


gradient("Optional", "OptionalGetElement")(lambda b, dy, y, x: dy)


gradient("SequenceConstruct")(lambda b, dy, y, *items: [b.SequenceAt(dy, at) for at in range(len(items))])


def _from_front(b: Builder, position: Value, sequence: Value) -> Value:
    position = b.reshape(b.cast(position, INT64), [])
    return b.Where(position < 0, position + b.SequenceLength(sequence), position)


@gradient("SequenceInsert")
def insert_gradient(
    b: Builder, dy: Value, y: Value, sequence: Value, item: Value, position: Value | None = None
) -> Gradients:
    at = position and _from_front(b, position, sequence)
    return [b.SequenceErase(dy, at), b.SequenceAt(dy, at or -1)]


@gradient("SequenceErase")
def erase_gradient(b: Builder, dy: Value, y: Value, sequence: Value, position: Value | None = None) -> Gradients:
    at = position and _from_front(b, position, sequence)
    return b.SequenceInsert(dy, zeros_like(b, b.SequenceAt(sequence, at or -1)), at)


@gradient("SequenceAt")
def item_at_gradient(b: Builder, dy: Value, y: Value, sequence: Value, position: Value) -> Gradients:
    at = _from_front(b, position, sequence)
    return b.SequenceInsert(b.SequenceErase(zeros_like(b, sequence), at), dy, at)


@gradient("SplitToSequence")
def split_gradient(
    b: Builder, dy: Value, y: Value, x: Value, sizes: Value | None = None, *, axis: int, keepdims: int
) -> Gradients:
    return b.if_(
        b.SequenceLength(y) > 0,  # nothing tells the shape of an empty sequence
        lambda: [b.ConcatFromSequence(dy, axis=axis, new_axis=sizes is None and not keepdims)],
        lambda: [zeros_like(b, x)],
    )


@gradient("ConcatFromSequence")
def concat_gradient(b: Builder, dy: Value, y: Value, sequence: Value, *, axis: int, new_axis: int) -> Gradients:
    if new_axis:
        return b.SplitToSequence(dy, axis=axis, keepdims=0)
    (sizes,) = b.loop(
        b.SequenceLength(sequence), None, [], lambda turn, again: [again, b.dim(b.SequenceAt(sequence, turn), axis)]
    )
    return b.SplitToSequence(dy, sizes, axis=axis)
