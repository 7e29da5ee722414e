"""Sums, products, reductions and set operations of sparse tensors."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT32, INT64, is_complex
from graphferry.ir.ops.arrays.rows import chosen, kept, longest, spread, tally
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.axes import scalar
from graphferry.mappings.from_tf.arrays.scatters import scatter, scatter_rows
from graphferry.mappings.from_tf.arrays.shapes import strides_of
from graphferry.mappings.from_tf.math.elementwise import conjugate
from graphferry.mappings.from_tf.math.segments import segment_sum
from graphferry.mappings.from_tf.registry import from_tf
from graphferry.mappings.from_tf.sparse.entries import UNCHECKED, distinct, flat_positions, reorder

_MEMBERSHIPS = {"a-b": (1, 1), "b-a": (2, 2), "intersection": (3, 3), "union": (1, 3)}  # 1 for a, plus 2 for b


@from_tf(
    *(f"SparseSegment{kind}{count}" for kind in ("Sum", "Mean", "SqrtN") for count in ("", "WithNumSegments")),
    ignores=["sparse_gradient"],
)
def segments(b: Builder, x: Value, rows: Value, ids: Value, given: Value | None = None, *, op: str) -> Value:
    ids, dtype = b.vector([ids]), FLOAT32 if x.dtype.itemsize < 4 else x.dtype
    count = longest(b, ids + 1) if given is None else scalar(b, given)
    sums = segment_sum(b, b.cast(b.Gather(x, b.vector([rows])), dtype), ids, count)
    if "Sum" not in op:
        sizes = b.cast(b.Max(tally(b, ids, count), 1), dtype)
        sums /= b.reshape(b.Sqrt(sizes) if "SqrtN" in op else sizes, [count, b.Expand(1, [b.rank(x) - 1])])
    return b.cast(sums, x.dtype)


@from_tf("SparseTensorDenseMatMul")
def multiply(
    b: Builder, indices: Value, values: Value, shape: Value, dense: Value, *, adjoint_a: bool, adjoint_b: bool
) -> Value:
    rows, inner = (b.Gather(b.cast(indices, INT64), int(axis), axis=1) for axis in (adjoint_a, not adjoint_a))
    dense = conjugate(b, b.Transpose(dense, perm=[1, 0])) if adjoint_b else dense
    terms = b.Unsqueeze(conjugate(b, values) if adjoint_a else values, [1]) * b.Gather(dense, inner)
    return segment_sum(b, terms, rows, b.Gather(shape, int(adjoint_a)))


@from_tf("SparseTensorDenseAdd")
def add_to_dense(b: Builder, indices: Value, values: Value, shape: Value, dense: Value) -> Value:
    return scatter(b, dense, indices, values, "add")


@from_tf("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def with_dense(b: Builder, indices: Value, values: Value, shape: Value, dense: Value, *, op: str) -> Value:
    sizes = b.vector([b.Expand(1, [b.Size(shape) - b.rank(dense)]), b.Shape(dense)])
    partners = b.Gather(b.reshape(dense, [-1]), flat_positions(b, b.Min(indices, sizes - 1), sizes))
    return b.emit(op.removeprefix("SparseDenseCwise"), [values, partners])[0]


def _aligned(b: Builder, first: Value, x: Value, second: Value, y: Value) -> tuple[Value, Value, Value, Value]:
    """The indices that either tensor has, the values of each there, and which of those indices both have."""
    indices, groups = distinct(b, b.Concat(first, second, axis=0))
    count, middle = b.dim(indices, 0), b.Size(x)
    x = segment_sum(b, x, b.narrow(groups, 0, 0, middle), count)
    y = segment_sum(b, y, b.narrow(groups, 0, middle), count)
    return indices, x, y, tally(b, groups, count) > 1


@from_tf("SparseAdd", limits="the indices must be ordered and distinct, as TensorFlow documents")
def add(
    b: Builder, first: Value, x: Value, shape: Value, second: Value, y: Value, _: Value, least: Value
) -> list[Value]:
    indices, x, y, is_shared = _aligned(b, first, x, second, y)
    sums = x + y
    magnitudes = b.ComplexAbs(sums) if is_complex(x.dtype) else b.Abs(sums)
    return [*kept(b, ~is_shared | (magnitudes >= b.cast(least, magnitudes.dtype)), indices, sums), shape]


@from_tf("SparseSparseMaximum", "SparseSparseMinimum")
def extreme(
    b: Builder, first: Value, x: Value, _: Value, second: Value, y: Value, __: Value, *, op: str
) -> list[Value]:
    indices, x, y = _aligned(b, first, x, second, y)[:3]
    return [indices, b.Max(x, y) if "Max" in op else b.Min(x, y)]


def _reduced(b: Builder, values: Value, groups: Value, count: Value, kind: str) -> Value:
    """A group with no values gives 0."""
    if kind == "Sum":
        return segment_sum(b, values, groups, count)
    return scatter_rows(b, scatter_rows(b, b.full([count], 0, values.dtype), groups, values), groups, values, "max")


@from_tf("SparseReduceSum", "SparseReduceMax", "SparseReduceSumSparse", "SparseReduceMaxSparse")
def reduce(
    b: Builder, indices: Value, values: Value, shape: Value, axes: Value, *, op: str, keep_dims: bool
) -> Value | list[Value]:
    kind, rank = "Sum" if "Sum" in op else "Max", b.Size(shape)
    stays = b.Equal(tally(b, b.Mod(b.vector([axes]), rank), rank), 0)
    indices, shape = indices * b.cast(stays, INT64), b.Where(stays, shape, 1)
    shown = b.arange(rank) if keep_dims else chosen(b, stays)
    if not op.endswith("Sparse"):
        flat = _reduced(b, values, flat_positions(b, indices, shape), b.ReduceProd(shape, keepdims=0), kind)
        return b.reshape(flat, b.Gather(shape, shown))
    indices, groups = distinct(b, indices)
    return [
        b.Gather(indices, shown, axis=1),
        _reduced(b, values, groups, b.dim(indices, 0), kind),
        b.Gather(shape, shown),
    ]


@from_tf("SparseSoftmax")
def softmax(b: Builder, indices: Value, values: Value, shape: Value) -> Value:
    indices, values = reorder(b, indices, values, shape)
    rows, groups = distinct(b, b.narrow(indices, 1, 0, -1))
    powers = b.Exp(values - b.Gather(_reduced(b, values, groups, b.dim(rows, 0), "Max"), groups))
    return powers / b.Gather(segment_sum(b, powers, groups, b.dim(rows, 0)), groups)


def _members(b: Builder, *tensor: Value) -> tuple[Value, Value, Value]:
    """Of a dense or sparse tensor whose last axis holds sets: the set of each value, the values, the sets' shape."""
    if len(tensor) == 1:
        values = b.reshape(tensor[0], [-1])
        return b.arange(b.Size(values)) / b.Max(b.dim(tensor[0], -1), 1), values, b.Shape(tensor[0], end=-1)
    shape = b.narrow(tensor[2], 0, 0, -1)
    return flat_positions(b, b.narrow(tensor[0], 1, 0, -1), shape), tensor[1], shape


def _distinct_members(b: Builder, sets: Value, values: Value) -> tuple[Value, Value, Value]:
    """The sets and values of the distinct pairs in their order, and which of them each pair is."""
    ordered, _, ranks = b.many("Unique", values, outputs=3)
    pairs, groups = distinct(b, b.stack([sets, ranks], 1))
    return b.Gather(pairs, 0, axis=1), b.Gather(ordered, b.Gather(pairs, 1, axis=1)), groups


@from_tf("SetSize", ignores=["validate_indices"], limits=UNCHECKED)
def set_size(b: Builder, *tensor: Value) -> Value:
    sets, values, shape = _members(b, *tensor)
    sizes = tally(b, _distinct_members(b, sets, values)[0], b.ReduceProd(shape, keepdims=0))
    return b.reshape(b.cast(sizes, INT32), shape)


@from_tf(
    *(f"{kinds}SetOperation" for kinds in ("DenseToDense", "DenseToSparse", "SparseToSparse")),
    ignores=["validate_indices"],
    limits=UNCHECKED,
)
def combine_sets(b: Builder, *inputs: Value, op: str, set_operation: str) -> list[Value]:
    taken = 1 if op.startswith("Dense") else 3
    (first, x, shape), (second, y, _) = _members(b, *inputs[:taken]), _members(b, *inputs[taken:])
    sets, values, groups = _distinct_members(b, b.vector([first, second]), b.Concat(x, y, axis=0))
    sides = (b.narrow(groups, 0, 0, b.Size(x)), b.narrow(groups, 0, b.Size(x)))
    in_first, in_second = (b.Min(tally(b, side, b.Size(sets)), 1) for side in sides)
    membership, (low, high) = in_first + 2 * in_second, _MEMBERSHIPS[set_operation.lower()]
    sets, values = kept(b, (membership >= low) & (membership <= high), sets, values)
    sizes, divisors = tally(b, sets, b.ReduceProd(shape, keepdims=0)), b.Max(shape, 1)
    leading = b.Mod(b.Unsqueeze(sets, [1]) / strides_of(b, divisors), divisors)
    indices = b.Concat(leading, b.Unsqueeze(spread(b, sizes).columns, [1]), axis=1)
    return [indices, values, b.vector([shape, longest(b, sizes)])]
