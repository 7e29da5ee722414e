"""TF1's TensorArray and Stack.

An array's content travels in its `flow`, which TensorFlow passes from each op to the next only to order them.
"""

from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT32, DType
from graphferry.ir.errors import Unsupported
from graphferry.ir.graph import Graph
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.control_flow import lists
from graphferry.mappings.from_tf.control_flow.list_elements import Elements
from graphferry.mappings.from_tf.control_flow.list_forms import TensorList, blank
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.state.resources import Resource, node_name

Shape = tuple[int | None, ...] | None


class _Array:
    """The handle."""

    def __init__(self, b: Builder, start: TensorList, *, grows: bool) -> None:
        self.start = start
        self.grows = grows
        self._home = b.graph
        self._newer: dict[tuple[Graph, TensorList], TensorList] = {}
        self._at_home = {start}
        self._outdated: set[TensorList] = set()  # by a write in a branch or a loop

    def content(self, b: Builder, flow: object) -> TensorList:
        """An op that is given an old flow still sees the writes that came before it."""
        content = lists.as_list(flow)
        while (b.graph, content) in self._newer:
            content = self._newer[b.graph, content]
        if b.graph is self._home and content in self._outdated:
            raise Unsupported("the array is written in a branch or a loop, whose flow this op is not given")
        return content

    def written(self, b: Builder, flow: object, content: TensorList) -> TensorList:
        self._newer[b.graph, self.content(b, flow)] = content
        if b.graph is self._home:
            self._at_home.add(content)
        else:
            self._outdated |= self._at_home
        return content


@from_tf("TensorArrayV3", ignores=["clear_after_read", "identical_element_shapes", "tensor_array_name"])
def tensor_array(b: Builder, size: Value, *, dtype: DType, element_shape: Shape, dynamic_size: bool) -> list[Any]:
    start = blank(Elements(dtype, element_shape), lists.scalar(b, size))
    return [_Array(b, start, grows=dynamic_size), start]


@from_tf("TensorArrayWriteV3")
def write(b: Builder, array: _Array, index: Value, item: Value, flow: object) -> TensorList:
    content = lists.set_item(b, array.content(b, flow), index, item, resize_if_index_out_of_bounds=array.grows)
    return array.written(b, flow, content)


@from_tf("TensorArrayScatterV3")
def scatter(b: Builder, array: _Array, indices: Value, items: Value, flow: object) -> TensorList:
    return array.written(b, flow, lists.scattered(b, array.content(b, flow), indices, items, grows=array.grows))


@from_tf("TensorArraySplitV3")
def split(b: Builder, array: _Array, x: Value, lengths: Value, flow: object) -> TensorList:
    return array.written(b, flow, lists.split(b, array.content(b, flow).elements, x, lengths))


@from_tf("TensorArrayReadV3")
def read(b: Builder, array: _Array, index: Value, flow: object) -> Value:
    return array.content(b, flow).get(b, lists.scalar(b, index))


@from_tf("TensorArrayGatherV3")
def gather(b: Builder, array: _Array, indices: Value, flow: object, *, element_shape: Shape) -> Value:
    return lists.gathered(b, lists.told(b, array.content(b, flow), element_shape), indices)


@from_tf("TensorArrayConcatV3")
def concat(b: Builder, array: _Array, flow: object, *, element_shape_except0: Shape) -> tuple[Value, Value]:
    hint = None if element_shape_except0 is None else (None, *element_shape_except0)
    return lists.told(b, array.content(b, flow), hint).concat(b)


@from_tf("TensorArraySizeV3")
def size(b: Builder, array: _Array, flow: object) -> Value:
    return b.cast((array.content(b, flow) if array.grows else array.start).length(b), INT32)


@from_tf("TensorArrayCloseV3", "StackCloseV2", "StackClose")
def close(b: Builder, handle: object) -> None:
    """It only frees memory."""


class _Stack(Resource):
    PARTS = ("",)


@from_tf("StackV2", "Stack", ignores=["stack_name"], limits="max_size is not checked")
def stack(b: Builder, *_: Value, elem_type: DType) -> Resource:
    fresh = _Stack(node_name(b))
    fresh.content = (b.SequenceEmpty(dtype=elem_type),)
    return fresh


@from_tf("StackPushV2", "StackPush", ignores=["swap_memory"])
def push(b: Builder, stack: _Stack, item: Any) -> Value:
    if not isinstance(item, Value):
        raise Unsupported("a stack can hold tensors, but not handles or flows")
    stack.content = (b.SequenceInsert(stack.read()[0], item),)
    return item


@from_tf("StackPopV2", "StackPop")
def pop(b: Builder, stack: _Stack) -> Value:
    (items,) = stack.read()
    stack.content = (b.SequenceErase(items),)
    return b.SequenceAt(items, -1)
