"""Slicing, splitting, reversing and rolling."""

import numpy as np

import graphferry
from harness.differential import case
from harness.draw import ANY, FLOATS, INDICES
from harness.tensorflow import tf


@case("Slice", unranked=True)
def test_slice(draw):
    shape, dtype = draw.shape(), draw.choice(INDICES)
    begin = [draw.integer(0, size) for size in shape]
    sizes = [draw.integer(-1, size - start) for size, start in zip(shape, begin, strict=True)]
    return draw.call(draw.tensor(shape, draw.choice(ANY)), draw.operand(begin, dtype), draw.operand(sizes, dtype))


def slice_of(draw, rank):
    """begin, end and strides, then the masks."""
    count, dtype = draw.integer(1, rank + 1), draw.choice(INDICES)
    masks = {
        f"{name}_mask": sum(draw.flag(chance) << at for at in range(count))
        for name, chance in {"begin": 0.4, "end": 0.5, "new_axis": 0.2, "shrink_axis": 0.25}.items()
    }
    masks["ellipsis_mask"] = draw.flag() << draw.integer(0, count - 1)
    shrinks = [masks["shrink_axis_mask"] >> at & 1 for at in range(count)]
    strides = [1 if shrink else draw.choice([1, 1, 2, -1, -2]) for shrink in shrinks]
    begin = [draw.integer(-2, 1) if shrink else draw.integer(-6, 5) for shrink in shrinks]
    return [draw.operand(vector, dtype) for vector in (begin, draw.integers(-6, 5, count), strides)], masks


@case("StridedSlice", unranked=True)
def test_strided_slice(draw):
    shape = draw.shape(low=2)
    vectors, masks = slice_of(draw, len(shape))
    return draw.call(draw.tensor(shape, draw.choice(ANY)), *vectors, **masks)


@case("TensorStridedSliceUpdate", "StridedSliceGrad", unranked=True)
def test_write_to_a_slice(draw):
    shape = draw.shape((1, 4), low=2)
    x, (vectors, masks) = draw.tensor(shape, draw.choice((*FLOATS, *INDICES))), slice_of(draw, len(shape))
    new = tf.raw_ops.StridedSlice(input=x * 2, begin=vectors[0], end=vectors[1], strides=vectors[2], **masks)
    return draw.call(tf.shape(x, vectors[0].dtype) if "Grad" in draw.op else x, *vectors, new, **masks)


def test_a_computed_shape_keeps_its_named_dims():
    with tf.Graph().as_default() as source:
        x = tf.compat.v1.placeholder(tf.float32, [None, None, 6], "x")
        shape = tf.shape(x)
        tf.reshape(x[:, :, 1:5], tf.concat([shape[:1], [shape[1] * 2, shape[-1] // 3]], 0), name="y")
    graph = graphferry.import_graph(source.as_graph_def())
    batch, steps, _ = graph.inputs[0].shape
    assert graph.outputs[0].shape == (batch, steps * 2, 2)


@case("Split", "SplitV", unranked=True)
def test_split(draw):
    shape, count = draw.shape((1, 4)), draw.integer(1, 3)
    axis = draw.axis(len(shape))
    sizes = [shape[axis]] * count if draw.op == "Split" else draw.integers(0, 3, count)
    shape[axis] = sum(sizes)
    x = draw.tensor(shape, draw.choice(ANY))
    if draw.op == "Split":
        return draw.call(draw.operand(axis), x, count)
    if draw.flag():
        sizes[draw.axis(count)] = -1
    return draw.call(x, draw.operand(sizes, draw.choice(INDICES)), draw.operand(axis), count)


@case("ReverseV2", "Reverse", unranked=True)
def test_reverse(draw):
    shape = draw.shape()
    axes = draw.array([len(shape)], "bool") if draw.op == "Reverse" else np.array(draw.axes(len(shape)), "int32")
    return draw.call(draw.tensor(shape, draw.choice(ANY)), draw.operand(axes, static=draw.choice([True, ()])))


@case("ReverseSequence")
def test_reverse_sequence(draw):
    shape = draw.shape((2, 4))
    batch, time = (int(axis) for axis in draw.rng.permutation(len(shape))[:2])
    lengths = draw.tensor([shape[batch]], draw.choice(INDICES), low=0, high=shape[time])
    return draw.call(draw.tensor(shape, draw.choice((*FLOATS, *INDICES, "bool"))), lengths, time, batch)


@case("Roll")
def test_roll(draw):
    shape, count = draw.shape((1, 4)), draw.choice([[], [1], [2], [3]])
    axes = draw.array(count, "int32", low=-len(shape), high=len(shape) - 1)
    shifts = draw.array(count, draw.choice(INDICES))
    return draw.call(draw.tensor(shape, draw.choice(ANY)), draw.operand(shifts), draw.operand(axes))
