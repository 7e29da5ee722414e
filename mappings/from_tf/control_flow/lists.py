"""TensorList ops."""

from dataclasses import replace
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT32, INT64, DType
from graphferry.ir.errors import InvalidModel, Unsupported
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.control_flow.flattening import Lost, RaggedList, VariantList
from graphferry.mappings.from_tf.control_flow.list_elements import Elements, PartialShape, are_equal, partial_shape
from graphferry.mappings.from_tf.control_flow.list_forms import (
    MOST_UNROLLED,
    Pooled,
    Stacked,
    TensorList,
    appended,
    blank,
    counted,
    listed,
)
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.sparse.packed_ragged import Packed


def as_list(x: object) -> TensorList:
    if isinstance(x, Lost):
        raise x.refusal()
    if not isinstance(x, TensorList):
        raise Unsupported("its input is not a list that the model makes itself")
    return x


def told(b: Builder, x: object, hint: PartialShape) -> TensorList:
    """The list `x`, with what an op that reads it knows about the elements."""
    return as_list(x).told(as_list(x).elements.told(b, hint))


def scalar(b: Builder, x: Value) -> Value:
    return x if x.maybe_shape == () else b.reshape(x, [])


def scattered(b: Builder, target: TensorList, indices: Value, items: Value, *, grows: bool) -> TensorList:
    _check_dtype(target, items)
    if counted(b, indices) is None:
        return target.scatter(b, indices, items, grows=grows)
    return target.fill(b, items, b.dim(items, 0), grows=grows)


def gathered(b: Builder, source: TensorList, indices: Value) -> Value:
    count = counted(b, indices)
    is_all = count is not None and are_equal(count, source.length(b))
    return source.stack(b) if is_all else source.gather(b, indices)


def split(b: Builder, elements: Elements, x: Value, lengths: Value) -> TensorList:
    """The list of the pieces of `x` along its first axis."""
    (count,) = lengths.static_shape or (None,)
    if count is not None and count <= MOST_UNROLLED:
        pieces = b.many("Split", x, lengths, axis=0, outputs=count) if count else []
        return listed(elements, b.constant(count), dict(enumerate(pieces)))
    ends = b.CumSum(lengths, 0)

    def piece(turn: Value) -> Value:
        return b.narrow(x, 0, b.Gather(ends, turn) - b.Gather(lengths, turn), b.Gather(ends, turn))

    total = b.dim(lengths, 0)
    return Pooled(elements, False, appended(b, b.SequenceEmpty(dtype=x.dtype), total, piece), b.arange(total))


def _check_dtype(target: TensorList, item: Value) -> None:
    if item.dtype != target.elements.dtype:
        raise InvalidModel(f"a list of {target.elements.dtype} cannot hold {item.type}")


def _hint(b: Builder, shape: Value) -> PartialShape:
    """For an op that can do without it."""
    return None if shape.static_shape is None else partial_shape(b, shape)


@from_tf("EmptyTensorList", limits="max_num_elements is not checked")
def empty(b: Builder, shape: Value, _: Value, *, element_dtype: DType) -> TensorList | Lost:
    return reserve(b, shape, b.constant(0), element_dtype=element_dtype)


@from_tf("TensorListReserve")
def reserve(b: Builder, shape: Value, count: Value, *, element_dtype: DType) -> TensorList | Lost:
    if element_dtype.names:
        return VariantList("a list can hold tensors, but not lists, optionals or handles", scalar(b, count))
    return blank(Elements(element_dtype, partial_shape(b, shape)), scalar(b, count))


@from_tf("TensorListFromTensor")
def from_tensor(b: Builder, x: Value | Packed, shape: Value) -> TensorList | Packed:
    return x if isinstance(x, Packed) else Stacked(Elements(x.dtype, _hint(b, shape)), False, x)


@from_tf("TensorListSplit")
def list_split(b: Builder, x: Value, shape: Value, lengths: Value) -> TensorList:
    return split(b, Elements(x.dtype, _hint(b, shape)), x, lengths)


@from_tf("TensorListScatter", "TensorListScatterV2")
def scatter(b: Builder, items: Value, indices: Value, shape: Value, count: Value | None = None) -> TensorList:
    size = b.constant(0) if count is None else b.Max(scalar(b, count), 0)
    return scattered(b, blank(Elements(items.dtype, _hint(b, shape)), size), indices, items, grows=True)


@from_tf("TensorListScatterIntoExistingList")
def scatter_into(b: Builder, target: object, items: Value, indices: Value) -> TensorList:
    return scattered(b, as_list(target), indices, items, grows=True)


@from_tf("TensorListSetItem")
def set_item(b: Builder, target: Any, index: Value, item: Any, *, resize_if_index_out_of_bounds: bool) -> Any:
    if isinstance(item, Packed) and isinstance(target, RaggedList | VariantList) and not item.is_batched:
        return _set_ragged(b, target, scalar(b, index), item.pieces(b), grows=resize_if_index_out_of_bounds)
    if isinstance(target, Lost):
        return target
    _check_dtype(as_list(target), item)
    return target.set(b, scalar(b, index), item, grows=resize_if_index_out_of_bounds)


def _set_ragged(b: Builder, target: RaggedList | VariantList, at: Value, pieces: list[Value], *, grows: bool) -> Any:
    if isinstance(target, VariantList):
        shapes = [(None, *(dim if isinstance(dim, int) else None for dim in x.shape[1:])) for x in pieces]
        each = [Elements(x.dtype, shape) for x, shape in zip(pieces, shapes, strict=True)]
        target = RaggedList([blank(elements, target.size) for elements in each])
    return RaggedList([column.set(b, at, x, grows=grows) for column, x in zip(target.columns, pieces, strict=True)])


@from_tf("TensorListPushBack")
def push_back(b: Builder, target: Any, item: Value) -> Any:
    if isinstance(target, Lost):
        return target
    _check_dtype(as_list(target), item)
    return target.push(b, item)


@from_tf("TensorListPopBack")
def pop_back(b: Builder, source: Any, shape: Value) -> list[Any]:
    last = as_list(source).length(b) - 1
    shorter = replace(source.resize(b, last), has_gaps=source.has_gaps)
    return [shorter, told(b, source, _hint(b, shape)).get(b, last)]


@from_tf("TensorListResize")
def resize(b: Builder, source: object, size: Value) -> TensorList:
    return as_list(source).resize(b, scalar(b, size))


@from_tf("TensorListConcatLists")
def concat_lists(b: Builder, first: object, second: object) -> TensorList:
    head, tail = as_list(first).pooled(b), as_list(second).pooled(b)
    pool = appended(b, head.pool, b.SequenceLength(tail.pool), lambda turn: b.SequenceAt(tail.pool, turn))
    slots = b.Where(tail.slots < 0, tail.slots, tail.slots + b.SequenceLength(head.pool))
    return Pooled(head.elements, head.has_gaps or tail.has_gaps, pool, b.Concat(head.slots, slots, axis=0))


@from_tf("TensorListLength")
def length(b: Builder, source: object) -> Value:
    return b.cast(as_list(source).length(b), INT32)


@from_tf("TensorListElementShape")
def element_shape(b: Builder, source: object, *, shape_type: DType) -> Value:
    shape = as_list(source).elements.shape
    known = b.constant(-1, INT64) if shape is None else b.vector([-1 if size is None else size for size in shape])
    return b.cast(known, shape_type)


@from_tf("TensorListGetItem")
def get_item(b: Builder, source: object, index: Value, shape: Value) -> Value | Packed:
    if isinstance(source, Packed):
        return source.row(b, scalar(b, index))
    return told(b, source, _hint(b, shape)).get(b, scalar(b, index))


@from_tf("TensorListGather")
def gather(b: Builder, source: object, indices: Value, shape: Value) -> Value:
    return gathered(b, told(b, source, _hint(b, shape)), indices)


@from_tf("TensorListStack", ignores=["num_elements"])
def stack(b: Builder, source: object, shape: Value) -> Value | Packed:
    if isinstance(source, RaggedList):
        return Packed.of_rows(b, [column.concat(b) for column in source.columns])
    return told(b, source, _hint(b, shape)).stack(b)


@from_tf("TensorListConcat")
def concat(b: Builder, source: object, *, element_shape: tuple[int | None, ...] | None) -> tuple[Value, Value]:
    return told(b, source, element_shape).concat(b)


@from_tf("TensorListConcatV2", limits="leading_dims only for a list with every element set")
def concat_v2(b: Builder, source: object, shape: Value, leading_dims: Value) -> tuple[Value, Value]:
    if as_list(source).has_gaps and leading_dims.static_shape != (0,):
        raise Unsupported("leading_dims is not supported for a list that may have unset elements")
    return told(b, source, _hint(b, shape)).concat(b)
