"""Shapes, and ops that arrange elements."""

import math

import numpy as np
import pytest

import graphferry
from harness.differential import case
from harness.draw import ANY, FLOATS, INDICES, WIDE_FLOATS
from harness.tensorflow import tf


def anything(draw, shape=None):
    return draw.tensor(shape, draw.choice(ANY))


def indices(draw, values):
    return draw.operand(values, draw.choice(INDICES))


@case("Shape", "Size", "Rank", "ZerosLike", "OnesLike", unranked=True)
def test_function_of_the_shape(draw):
    attrs = {"out_type": draw.choice(INDICES)} if draw.op in ("Shape", "Size") else {}
    return draw.call(anything(draw), **attrs)


@case("ShapeN", unranked=True)
def test_shapes(draw):
    return draw.call([draw.tensor(), draw.tensor()], draw.choice(INDICES))


@case("BroadcastArgs")
def test_broadcast_shape(draw):
    shape = draw.shape()
    return draw.call(*(draw.operand(draw.broadcastable(shape), static=()) for _ in range(2)))


@case("Reshape", unranked=True)
def test_reshape(draw):
    shape = draw.shape()
    cut = draw.integer(0, len(shape))
    target = [int(size) for size in draw.rng.permutation([*shape[:cut], math.prod(shape[cut:])])]
    if draw.flag():
        target[draw.axis(len(target))] = -1
    is_ambiguous = 0 in target and -1 in target  # a stated limit, unless the sizes are constant
    return draw.call(anything(draw, shape), np.int32(target) if is_ambiguous else indices(draw, target))


@case("Reshape")
def test_an_empty_tensor_takes_any_size(draw):
    x = draw.input(np.zeros((0, 2), "f"), static=[])
    return draw.call(x, [tf.shape(x)[0], draw.input(np.int32(draw.integer(3, 5)))])


@case("Reshape", unranked=True)
def test_flatten_by_a_computed_shape(draw):
    shape = [draw.integer(0, 2), *draw.shape((0, 3), empty=False)]
    x = draw.input(draw.array(shape), static=[] if shape[0] else range(1, len(shape)) or True)
    return draw.call(x, [tf.shape(x)[0], -1])


@case("ExpandDims", unranked=True)
def test_expand_dims(draw):
    shape = draw.shape()
    axis = draw.axis(len(shape) + 1)
    return draw.call(anything(draw, shape), indices(draw, draw.choice([axis, [axis]])))


@case("Squeeze", unranked=True)
def test_squeeze(draw):
    shape = draw.shape(high=2)
    axes = [axis - len(shape) * draw.flag() for axis, size in enumerate(shape) if size == 1 and draw.flag()]
    return draw.call(anything(draw, shape), axes)


@pytest.mark.parametrize("declared", [[2, 3], [None, 3]])
def test_squeezing_a_dim_that_is_not_one_is_an_error(declared):
    with tf.Graph().as_default() as graph:
        tf.squeeze(tf.compat.v1.placeholder(tf.float32, [None, 3], "x"), [0], name="y")
    with pytest.raises(graphferry.Error, match=r"'y'.*(?i:squeeze)"):
        imported = graphferry.import_graph(graph.as_graph_def(), shapes={"x": declared})
        graphferry.run(imported, {"x": np.zeros((2, 3), np.float32)})


@case("Pack", unranked=True)
def test_pack(draw):
    shape, dtype = draw.shape(), draw.choice(ANY)
    return draw.call([draw.tensor(shape, dtype) for _ in range(draw.integer(1, 3))], draw.axis(len(shape) + 1))


@case("Unpack", unranked=True)
def test_unpack(draw):
    shape = draw.shape((1, 4), empty=False)
    axis = draw.axis(len(shape))
    return draw.call(anything(draw, shape), shape[axis], axis)


@case("Concat", "ConcatV2", "ConcatOffset", unranked=True)
def test_concat(draw):
    shape, dtype = draw.shape((1, 4)), draw.choice(ANY)
    axis, parts = draw.axis(len(shape)), []
    for _ in range(draw.integer(2, 4)):
        shape[axis] = draw.integer(0, 3)
        parts.append(draw.operand(shape) if draw.op == "ConcatOffset" else draw.tensor(shape, dtype))
    return draw.call(parts, axis) if draw.op == "ConcatV2" else draw.call(axis, parts)


@case("ParallelConcat")
def test_parallel_stack(draw):
    shape = draw.shape(empty=False)
    return tf.parallel_stack([draw.input(draw.array(shape), static=True) for _ in range(3)])


@case("Transpose", "ConjugateTranspose")
def test_transpose(draw):
    shape = draw.shape()
    plain = ANY if draw.op == "Transpose" else ("float32", "int32")  # on some others, TensorFlow aborts
    x = draw.tensor(shape, draw.choice((*plain, "complex64", "complex64")))
    return draw.call(x, indices(draw, draw.rng.permutation(len(shape))))


@case("Tile", unranked=True)
def test_tile(draw):
    shape = draw.shape()
    return draw.call(anything(draw, shape), indices(draw, draw.shape(len(shape), high=2)))


@case("BroadcastTo", unranked=True)
def test_broadcast_to(draw):
    shape = draw.shape()
    return draw.call(anything(draw, draw.broadcastable(shape)), indices(draw, shape))


@case("Fill", unranked=True)
def test_fill(draw):
    return draw.call(indices(draw, draw.shape()), draw.operand(draw.array([], draw.choice(ANY), edges=True)))


@case("Empty")
def test_empty(draw):
    return draw.call(draw.operand(draw.shape()), draw.choice((*FLOATS, *INDICES, "bool")), init=True)


@case("Range")
def test_range(draw):
    dtype = draw.choice((*WIDE_FLOATS, *INDICES))
    start, delta = draw.integer(-9, 9), draw.choice([1, 2, -1, -3] if dtype in INDICES else [0.1, 0.25, -0.3, 1])
    limit = start + delta * draw.integer(0, 300) + draw.choice([0, delta / 2])
    return draw.call(*(draw.operand(bound, dtype) for bound in (start, limit, delta)))


@case("LinSpace")
def test_linear_space(draw):
    dtype = draw.choice(WIDE_FLOATS)
    return draw.call(draw.tensor([], dtype), draw.tensor([], dtype), indices(draw, draw.integer(1, 6)))


@case("DataFormatDimMap", "DataFormatVecPermute")
def test_data_format(draw):
    formats = draw.choice([("NHWC", "NCHW"), ("NCHW", "NHWC"), ("NDHWC", "NCDHW"), ("NHWC", "NCWH")])
    rank = len(formats[0])
    if draw.op == "DataFormatDimMap":
        return draw.call(draw.tensor(None, "int32", low=-rank, high=rank - 1), *formats)
    return draw.call(draw.tensor([draw.choice([rank, rank - 2]), *draw.choice([[], [2]])], "int32"), *formats)


@case("Pad", "PadV2", unranked=True)
def test_pad(draw):
    shape, dtype = draw.shape(), draw.choice(ANY)
    draw.know_ranks(dtype == "string")
    paddings = indices(draw, draw.array([len(shape), 2], "int32", low=0, high=2))
    fill = [draw.operand(draw.array([], dtype, edges=True))] if draw.op == "PadV2" else []
    return draw.call(draw.tensor(shape, dtype), paddings, *fill)


@case("MirrorPad", unranked=True)
def test_mirror_pad(draw):
    shape, mode = draw.shape(), draw.choice(["REFLECT", "SYMMETRIC"])
    paddings = np.reshape([draw.integers(0, max(size - (mode == "REFLECT"), 0), 2) for size in shape], [-1, 2])
    return draw.call(anything(draw, shape), indices(draw, paddings), mode)


@case("SpaceToBatchND", "BatchToSpaceND", "SpaceToBatch", "BatchToSpace")
def test_blocks(draw):
    is_general = draw.op.endswith("ND")
    block = draw.integers(1, 3, draw.integer(1, 3)) if is_general else [draw.integer(2, 3)] * 2
    tiles, amounts = draw.integers(2, 3, len(block)), draw.array([len(block), 2], "int32", low=0, high=1)
    (batch,), rest = draw.shape(1), draw.shape((0, 2) if is_general else 1)
    if draw.op.startswith("Space"):
        shape = [batch, *(np.multiply(tiles, block) - amounts.sum(1)).tolist(), *rest]
    else:
        shape = [batch * math.prod(block), *tiles, *rest]
    x, amounts = draw.tensor(shape, draw.choice((*FLOATS, "int32"))), indices(draw, amounts)
    return draw.call(x, indices(draw, block), amounts) if is_general else draw.call(x, amounts, block[0])


def band(draw, rows, columns):
    """k, its alignment, and the shape of the packed diagonals."""
    low, high = sorted(draw.integers(1 - rows, columns - 1, 2))
    width = min(rows + min(high, 0), columns - max(low, 0))
    attrs = {"align": draw.choice(["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"])} if "V3" in draw.op else {}
    return (low if low == high else [low, high]), attrs, [width] if low == high else [high - low + 1, width]


@case("MatrixDiagV2", "MatrixDiagV3", "MatrixDiagPartV2", "MatrixDiagPartV3", "MatrixSetDiagV2", "MatrixSetDiagV3")
def test_bands(draw):
    batch, size, dtype = draw.shape((0, 2)), draw.shape(2, empty=False), draw.choice((*FLOATS, *INDICES, "bool"))
    k, attrs, packed = band(draw, *size)
    k, fill = draw.operand(draw.choice([k, [k, k]]) if isinstance(k, int) else k), draw.operand(draw.array([], dtype))
    if "Part" in draw.op:
        return draw.call(draw.tensor(batch + size, dtype), k, fill, **attrs)
    if "Set" in draw.op:
        return draw.call(draw.tensor(batch + size, dtype), draw.tensor(batch + packed, dtype), k, **attrs)
    rows, columns = (draw.operand(draw.choice([-1, each])) for each in size)
    return draw.call(draw.tensor(batch + packed, dtype), k, rows, columns, fill, **attrs)


@case("MatrixDiag", "MatrixDiagPart", "MatrixSetDiag", "MatrixBandPart", unranked=True)
def test_main_diagonal(draw):
    shape, dtype = draw.shape((2, 4)), draw.choice((*FLOATS, *INDICES, "bool", "complex64"))
    inputs = [draw.tensor(shape, dtype, edges=True)]
    if draw.op == "MatrixSetDiag":
        inputs.append(draw.tensor([*shape[:-2], min(shape[-2:])], dtype))
    if draw.op == "MatrixBandPart":
        inputs += [draw.operand(draw.integer(-2, size)) for size in shape[-2:]]
    return draw.call(*inputs)


@case("Diag", "DiagPart", unranked=True)
def test_tensor_diagonal(draw):
    shape = draw.shape((1, 2)) * (2 if draw.op == "DiagPart" else 1)
    return draw.call(draw.tensor(shape, draw.choice((*WIDE_FLOATS, *INDICES)), edges=True))
