"""Sparse and ragged ops against TensorFlow."""

import numpy as np

from harness.differential import case
from harness.draw import INDICES, WIDE_FLOATS
from harness.tensorflow import tf

SUMMED = (*WIDE_FLOATS, "int32", "int64")
MOVED = (*SUMMED, "string", "bool")


def sparse(draw, shape, dtype, *, is_ordered=True, index_dtype="int64", **options):
    indices = np.argwhere(draw.rng.random(shape) < draw.choice([0, 0.3, 0.5, 0.5, 1]))
    indices = indices if is_ordered else draw.rng.permutation(indices)
    values = draw.tensor([len(indices)], dtype, **options)
    return draw.input(indices, index_dtype, static=[1]), values, draw.operand(shape, index_dtype)


def splits(draw, rows):
    return np.cumsum([0, *draw.integers(0, 3, rows)])


def ragged(draw, depth):
    """The nested splits, and the number of values."""
    nested = [splits(draw, draw.integer(0, 4))]
    while len(nested) < depth:
        nested.append(splits(draw, nested[-1][-1]))
    return nested, int(nested[-1][-1])


@case("SparseToDense")
def test_to_dense(draw):
    dtype = draw.choice(MOVED)
    indices, values, shape = sparse(draw, draw.shape((1, 3)), dtype, index_dtype=draw.choice(INDICES))
    return draw.call(indices, shape, values if draw.flag(0.8) else draw.tensor([], dtype), draw.tensor([], dtype))


@case("SparseReshape")
def test_reshape(draw):
    shape = draw.shape((1, 3))
    indices, _, sizes = sparse(draw, shape, "float32", is_ordered=False)
    return draw.call(indices, sizes, draw.operand(draw.choice([[-1], [shape[-1], -1], [1, *shape[::-1]]]), "int64"))


@case("SparseReorder", "SparseFillEmptyRows")
def test_reorder(draw):
    dtype = draw.choice(MOVED)
    default = [draw.tensor([], dtype)] if "Fill" in draw.op else []
    return draw.call(*sparse(draw, draw.shape((1, 3)), dtype, is_ordered=False), *default)


@case("RaggedFillEmptyRows")
def test_fill_ragged(draw):
    rows, dtype = sorted(draw.integers(0, 4, draw.integer(0, 5))), draw.choice(MOVED)
    count = draw.operand(draw.integer(5, 6), "int64")
    return draw.call(draw.input(rows, "int64"), draw.tensor([len(rows)], dtype), count, draw.tensor([], dtype))


@case("SparseConcat")
def test_concat(draw):
    shape, dtype, parts = draw.shape((1, 3)), draw.choice(MOVED), []
    axis = draw.axis(len(shape))
    for _ in range(draw.integer(2, 3)):
        shape[axis] = draw.integer(0, 3)
        parts.append(sparse(draw, list(shape), dtype))
    return draw.call(*zip(*parts, strict=True), axis)


@case("SparseSlice", "SparseSplit")
def test_slice(draw):
    shape = draw.shape((1, 3), empty=False)
    x, axis = sparse(draw, shape, draw.choice(MOVED)), draw.axis(len(shape))
    if draw.op == "SparseSplit":
        return draw.call(draw.operand(axis, "int64"), *x, draw.integer(1, shape[axis]))
    return draw.call(*x, *(draw.operand(draw.integers(0, high, len(shape)), "int64") for high in (2, 4)))


@case(*(f"SparseSegment{kind}{count}" for kind in ("Sum", "Mean", "SqrtN") for count in ("", "WithNumSegments")))
def test_segments(draw):
    x, count = draw.tensor([3, *draw.shape((0, 2))], draw.choice([*WIDE_FLOATS, "float16"])), draw.integer(0, 12)
    rows, ids = draw.integers(0, 2, count), sorted(draw.integers(0, 4, count))
    given = [draw.operand(draw.integer(5, 6))] if "Num" in draw.op else []
    return draw.call(x, *(draw.input(each, draw.choice(INDICES)) for each in (rows, ids)), *given)


@case("SparseTensorDenseMatMul")
def test_product(draw):
    (rows, inner, columns), dtype = draw.shape(3), draw.choice([*WIDE_FLOATS, "complex64"])
    left, right = draw.flag(), draw.flag()
    x = sparse(draw, [inner, rows] if left else [rows, inner], dtype, is_ordered=False)
    return draw.call(*x, draw.tensor([columns, inner] if right else [inner, columns], dtype), left, right)


@case("SparseTensorDenseAdd", "SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def test_with_dense(draw):
    shape, dtype = draw.shape((1, 3)), draw.choice(SUMMED)
    dense = draw.tensor(draw.broadcastable(shape) if "Cwise" in draw.op else shape, dtype, low=1)
    return draw.call(*sparse(draw, shape, dtype, is_ordered=False), dense)


@case("SparseAdd", "SparseSparseMaximum", "SparseSparseMinimum")
def test_with_sparse(draw):
    shape, dtype = draw.shape((1, 3)), draw.choice(SUMMED)
    least = [draw.operand(draw.integer(0, 3), dtype)] if draw.op == "SparseAdd" else []
    return draw.call(*sparse(draw, shape, dtype), *sparse(draw, shape, dtype), *least)


@case("SparseReduceSum", "SparseReduceMax", "SparseReduceSumSparse", "SparseReduceMaxSparse")
def test_reduce(draw):
    shape = draw.shape((1, 3), empty=False)
    x = sparse(draw, shape, draw.choice(SUMMED), is_ordered=False)
    return draw.call(*x, draw.operand(draw.axes(len(shape), fewest=1)), draw.flag())


@case("SparseSoftmax")
def test_softmax(draw):
    return draw.call(*sparse(draw, draw.shape((2, 3)), draw.choice(WIDE_FLOATS), is_ordered=draw.flag(), high=200))


@case("SetSize", "DenseToDenseSetOperation", "DenseToSparseSetOperation", "SparseToSparseSetOperation")
def test_sets(draw):
    shape, dtype = draw.shape((1, 2), empty=False), draw.choice(["int32", "int64", "uint8", "string"])
    if draw.op == "SetSize":
        return draw.call(*sparse(draw, [*shape, 4], dtype))
    inputs = []
    for kind in draw.op.removesuffix("SetOperation").split("To"):
        full = [*shape, draw.integer(1, 6)]
        inputs += sparse(draw, full, dtype) if kind == "Sparse" else [draw.tensor(full, dtype)]
    return draw.call(*inputs, draw.choice(["a-b", "b-a", "union", "intersection"]))


@case("SparseBincount", "RaggedBincount", *(f"{kind}CountSparseOutput" for kind in ("Dense", "Sparse", "Ragged")))
def test_counts(draw):
    shape, dtype = draw.shape((1, 2), empty=False), draw.choice(INDICES)
    if draw.op.startswith("Ragged"):
        nested, count = ragged(draw, 1)
        x = draw.input(nested[0]), draw.tensor([count], dtype, low=0)
    else:
        x = sparse(draw, shape, dtype, low=0) if draw.op.startswith("Sparse") else [draw.tensor(shape, dtype, low=0)]
    values, is_binary = x[len(x) > 1], draw.flag(0.3)
    weights = tf.cast(values * 3 + 1 if not is_binary and draw.flag() else tf.zeros([0]), draw.choice(SUMMED))
    if "Bincount" in draw.op:
        return draw.call(*x, draw.operand(draw.integer(1, 9), dtype), weights, is_binary)
    return draw.call(*x, weights, is_binary, draw.integer(-1, 12), draw.choice([-1, -1, 0, 5, 14]))


@case("RaggedRange", unranked=True)
def test_range(draw):
    rows, dtype = draw.integer(0, 4), draw.choice(SUMMED)
    shapes = [draw.choice([[], [rows]]) for _ in range(3)]
    steps = draw.input(draw.rng.choice([-2, -1, 1, 1.5, 3], shapes[2]), dtype)
    return draw.call(draw.tensor(shapes[0], dtype), draw.tensor(shapes[1], dtype), steps, draw.choice(INDICES))


@case("RaggedGather", "RaggedTensorToSparse")
def test_nested(draw):
    (nested, count), dtype = ragged(draw, draw.integer(1, 3)), draw.choice(INDICES)
    x = [draw.input(each, dtype) for each in nested], draw.tensor([count, *draw.shape((0, 2))], draw.choice(MOVED))
    if draw.op == "RaggedTensorToSparse":
        return draw.call(*x)
    shape = draw.shape((1, 3))
    indices = draw.tensor(shape, draw.choice(INDICES), low=0, high=max(len(nested[0]) - 2, 0))
    return draw.call(*x, indices, len(nested) + len(shape) - 1)


@case("RaggedTensorToTensor")
def test_ragged_to_dense(draw):
    (nested, count), dtype, element = (
        ragged(draw, draw.integer(1, 3)),
        draw.choice(MOVED),
        draw.shape((0, 1), empty=False),
    )
    kinds, partitions = [], []
    for each in nested:
        if draw.flag():
            if not kinds:
                kinds, partitions = ["FIRST_DIM_SIZE"], [len(each) - 1]
            kinds.append("VALUE_ROWIDS")
            partitions.append(np.repeat(np.arange(len(each) - 1), np.diff(each)))
        else:
            kinds.append("ROW_SPLITS")
            partitions.append(each)
    shape = draw.choice([-1, [draw.choice([-1, -1, 1, 2, 5]) for _ in range(len(nested) + 1)] + element])
    values, default = draw.tensor([count, *element], dtype), draw.tensor(draw.broadcastable(element), dtype)
    return draw.call(draw.operand(shape, "int64"), values, default, [draw.input(x, "int64") for x in partitions], kinds)


@case("RaggedTensorToVariant", "RaggedTensorFromVariant")
def test_map_over_rows(draw):
    nested, count = ragged(draw, draw.integer(1, 3))
    if len(nested[0]) == 1:
        raise ValueError("with no rows, TensorFlow forgets the shape of the values")
    values = draw.input(draw.array([count, 2], draw.choice(SUMMED)), static=[1])
    x = tf.RaggedTensor.from_nested_row_splits(values, [draw.input(each, "int64") for each in nested], validate=False)
    if draw.flag():
        return tf.map_fn(tf.reduce_sum, x, fn_output_signature=x.dtype)
    row = tf.RaggedTensorSpec(x.shape[1:], x.dtype, x.ragged_rank - 1)
    return tf.map_fn(lambda each: each[1:] * 2, x, fn_output_signature=row)
