"""TensorList and TensorArray, on their own and in loops and branches."""

import numpy as np

from harness.differential import case
from harness.flow import in_both_forms
from harness.tensorflow import tf

raw = tf.raw_ops
DTYPES = ("float32", "float32", "int32", "int64", "float64", "bool", "string")


class Lists:
    """Draws a list by a random series of ops, and follows its length."""

    def __init__(self, draw):
        self.draw, self.dtype, self.shape = draw, draw.choice(DTYPES), draw.shape((1, 2), empty=False)
        self.typed = {"element_dtype": tf.as_dtype(self.dtype)}

    def declared(self):
        draw = self.draw
        sizes = [-1 if draw.flag(0.3) else size for size in self.shape]
        return draw.operand(-1 if draw.flag(0.2) else sizes)

    def items(self, *count):
        return self.draw.tensor([*count, *self.shape], self.dtype)

    def indices(self, below):
        return self.draw.integers(0, below - 1, self.draw.integer(0, 3))

    def new(self):
        draw, kind, self.length = self.draw, self.draw.integer(0, 4), self.draw.integer(0, 3)
        if kind == 0:
            size = draw.operand(self.length)
            return raw.TensorListReserve(element_shape=self.declared(), num_elements=size, **self.typed)
        if kind == 1:
            return raw.TensorListFromTensor(tensor=self.items(self.length), element_shape=self.declared())
        if kind == 2:
            self.length = 0
            return raw.EmptyTensorList(element_shape=self.declared(), max_num_elements=-1, **self.typed)
        at = self.indices(4)
        given = {"tensor": self.items(len(at)), "indices": draw.operand(at), "element_shape": self.declared()}
        self.length = max([self.length * (kind == 4), *(index + 1 for index in at)])
        if kind == 3:
            return raw.TensorListScatter(**given)
        return raw.TensorListScatterV2(**given, num_elements=draw.operand(self.length))

    def changed(self, handle):
        draw, kind = self.draw, self.draw.integer(0, 5)
        if kind == 0:
            self.length += 1
            return raw.TensorListPushBack(input_handle=handle, tensor=self.items())
        if kind == 1:
            self.length = draw.integer(0, 4)
            return raw.TensorListResize(input_handle=handle, size=draw.operand(self.length))
        if kind == 2:
            at = self.indices(self.length + 1)  # TensorFlow aborts on reading a gap that this op leaves
            self.length = max([self.length, *(index + 1 for index in at)])
            items = self.items(len(at))
            return raw.TensorListScatterIntoExistingList(input_handle=handle, tensor=items, indices=draw.operand(at))
        grows = kind == 3 or not self.length
        at = draw.integer(0, self.length - 1 + 2 * grows)
        self.length = max(self.length, at + 1)
        index, item = draw.operand(at), self.items()
        return raw.TensorListSetItem(input_handle=handle, index=index, item=item, resize_if_index_out_of_bounds=grows)

    def any(self):
        handle = self.new()
        for _ in range(self.draw.integer(0, 3)):
            handle = self.changed(handle)
        return handle

    def stacked(self, handle):
        return raw.TensorListStack(input_handle=handle, element_shape=self.declared(), **self.typed)


_MAKERS = ("EmptyTensorList", "TensorListReserve", "TensorListFromTensor", "TensorListScatter", "TensorListScatterV2")
_CHANGES = ("TensorListPushBack", "TensorListResize", "TensorListScatterIntoExistingList", "TensorListSetItem")


@case("TensorListStack", also=_MAKERS + _CHANGES)
def test_stack(draw):
    lists = Lists(draw)
    handle = lists.any()
    return lists.stacked(handle), raw.TensorListLength(input_handle=handle)


@case("TensorListGetItem", "TensorListGather", also=("TensorListLength",))
def test_reads(draw):
    lists = Lists(draw)
    handle = lists.any()
    last = max(lists.length - 1, 0)
    at = draw.integer(0, last) if draw.op == "TensorListGetItem" else lists.indices(last + 1)
    return draw.call(handle, draw.operand(at), lists.declared(), **lists.typed), raw.TensorListLength(
        input_handle=handle
    )


@case("TensorListPopBack")
def test_pop(draw):
    lists = Lists(draw)
    rest, item = draw.call(lists.any(), lists.declared(), **lists.typed)
    return lists.stacked(lists.changed(rest) if draw.flag() else rest), item


@case("TensorListElementShape")
def test_element_shape(draw):
    return draw.call(Lists(draw).any(), tf.as_dtype(draw.choice(["int32", "int64"])))


@case("TensorListConcatLists")
def test_concat_lists(draw):
    lists = Lists(draw)
    declared = lists.declared()
    lists.declared = lambda: declared
    return lists.stacked(draw.call(lists.any(), lists.any(), **lists.typed))


@case("TensorListConcat", "TensorListConcatV2", also=("TensorListSplit",))
def test_concat(draw):
    lists = Lists(draw)
    declared = [-1, *lists.shape[1:]]
    if draw.flag():
        lengths = draw.integers(0, 3, draw.integer(0, 3))
        x, lengths = (
            draw.tensor([sum(lengths), *lists.shape[1:]], lists.dtype),
            draw.operand(lengths, "int64", static=()),
        )
        handle = raw.TensorListSplit(tensor=x, element_shape=declared, lengths=lengths)
    else:
        handle = lists.any()
    if draw.op == "TensorListConcat":
        return draw.call(handle, element_shape=[None, *lists.shape[1:]], **lists.typed)
    return draw.call(handle, declared, tf.constant([], tf.int64), **lists.typed)


@case("TensorArrayV3", also=[f"TensorArray{op}V3" for op in ("Write", "Read", "Scatter", "Gather", "Size", "Close")])
@in_both_forms
def test_tensor_array(draw):
    lists, grows = Lists(draw), draw.flag()
    shape = lists.shape if draw.flag() else None
    array = tf.TensorArray(lists.dtype, draw.operand(0 if grows else 4), grows, False, element_shape=shape)
    order = [int(at) for at in draw.rng.permutation(4)]
    array = array.scatter(draw.operand(order[:2]), lists.items(2)).write(draw.operand(order[2]), lists.items())
    results = [array.size(), array.read(draw.operand(order[1])), array.gather(draw.operand(order[:3]))]
    results += [array.stack()] if shape else []
    with tf.control_dependencies(results), tf.control_dependencies([array.close()]):
        return [tf.identity(x) for x in results]


@case("TensorArraySplitV3", also=("TensorArrayConcatV3",))
@in_both_forms
def test_tensor_array_of_pieces(draw):
    lengths = draw.integers(0, 3, draw.integer(1, 3))
    x = draw.tensor([sum(lengths), 2], draw.choice(DTYPES))
    array = tf.TensorArray(x.dtype, len(lengths), clear_after_read=False, infer_shape=False)
    array = array.split(x, draw.operand(lengths, static=()))
    return array.read(0), raw.TensorArrayConcatV3(handle=array.handle, flow_in=array.flow, dtype=x.dtype)


@case("TensorArrayWriteV3")
@in_both_forms
def test_old_flow_sees_an_earlier_write(draw):
    x = draw.input(draw.array([2]), static=True)
    array = tf.TensorArray(x.dtype, 2, element_shape=[2])
    with tf.control_dependencies([array.write(1, x).flow]):
        return array.read(1)


@case("TensorListSetItem", "TensorArrayWriteV3", unranked=True)
@in_both_forms
def test_map_and_scan(draw):
    x = draw.tensor(draw.shape((1, 3)))
    first = tf.reduce_sum(x, 0)
    return tf.map_fn(lambda row: row * 2, x), tf.scan(lambda total, row: total + row, x, first, reverse=draw.flag())


@case("TensorListSetItem", "TensorArrayWriteV3")
@in_both_forms
def test_written_once_a_turn(draw):
    x, grows = draw.tensor(draw.shape((0, 2)), draw.choice(DTYPES)), draw.flag()
    start, turns = draw.choice([0, 0, 1]), draw.input(draw.integer(0, 4), static=True)
    array = tf.TensorArray(x.dtype, 0 if grows else 4, grows, element_shape=x.shape)
    array = array.write(0, x) if start and draw.flag() else array
    item = (lambda i: x + tf.cast(i, x.dtype)) if x.dtype.is_numeric else (lambda i: x)
    return tf.while_loop(lambda i, _: i < turns, lambda i, a: (i + 1, a.write(i, item(i))), [start, array])[1].stack()


@case("TensorListPushBack", "TensorListSetItem")
def test_loop_without_turns_keeps_the_declared_shape(draw):
    x, turns = draw.tensor(draw.shape((1, 2))), draw.input(draw.choice([0, 0, 2]), static=True)
    shape, size = tf.shape(x) if x.shape.rank else [-1], draw.integer(1, 2)
    handle = raw.TensorListReserve(element_shape=shape, num_elements=draw.choice([0, size]), element_dtype=x.dtype)

    def step(i, handle):
        item = x * tf.cast(i + 1, x.dtype)
        if draw.op == "TensorListPushBack":
            return i + 1, draw.call(handle, item)
        return i + 1, draw.call(handle, 0 if size == 1 else i, item)

    handle = tf.while_loop(lambda i, _: i < turns, step, [0, handle])[1]
    return raw.TensorListStack(input_handle=handle, element_shape=-1, element_dtype=x.dtype)


@case("TensorListConcatV2", "TensorArrayConcatV3")
@in_both_forms
def test_elements_of_different_shapes(draw):
    x, turns = draw.tensor([4, 2]), draw.input(draw.integer(0, 4), static=True)
    array = tf.TensorArray(x.dtype, turns, infer_shape=False, element_shape=[None, 2])
    return tf.while_loop(lambda i, _: i < turns, lambda i, a: (i + 1, a.write(i, x[:i])), [0, array])[1].concat()


@case("TensorListGetItem", "TensorArrayReadV3")
@in_both_forms
def test_read_and_written_in_nested_control_flow(draw):
    x, turns = draw.tensor([2]), draw.input(draw.integer(1, 4), static=True)
    array = tf.TensorArray(x.dtype, 1, True, False, element_shape=x.shape).write(0, x)

    def inner(j, array):
        last = array.read(array.size() - 1)
        return j + 1, tf.cond(j % 2 > 0, lambda: array, lambda: array.write(array.size(), last * 2 + np.float32(1)))

    def outer(i, array):
        return i + 1, tf.while_loop(lambda j, _: j < i, inner, [0, array])[1]

    return tf.while_loop(lambda i, array: (i < turns) & (array.size() < 4), outer, [0, array])[1].stack()


@case("TensorListSetItem")
def test_map_over_strings(draw):
    return tf.map_fn(lambda row: tf.strings.join([row, "!"]), draw.tensor(draw.shape((1, 2), low=2), "string"))


@case("TensorListStack")
def test_an_empty_stack_has_the_shape_that_is_fed(draw):
    shape, typed = draw.input(np.int32([3]), static=True), {"element_dtype": tf.float32}
    empty = raw.EmptyTensorList(element_shape=shape, max_num_elements=-1, **typed)
    reserved = raw.TensorListReserve(element_shape=shape, num_elements=draw.input(np.int32(0)), **typed)
    return draw.call(raw.TensorListConcatLists(input_a=empty, input_b=reserved, **typed), shape, **typed)
