"""Ops that write to a tensor by index. Repeated indices apply in order."""

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, INT64
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.arrays.shapes import strides_of, zero
from graphferry.mappings.from_tf.registry import from_tf

REDUCTIONS = {
    "ScatterNdNonAliasingAdd": "add",
    "TensorScatterAdd": "add",
    "TensorScatterMax": "max",
    "TensorScatterMin": "min",
    "TensorScatterSub": "add",
    "TensorScatterUpdate": "none",
}
_ON_BOOLS = {"add": "max", "mul": "min"}


def scatter_rows(b: Builder, x: Value, rows: Value, updates: Value, reduction: str = "none") -> Value:
    """`x[rows] = updates`, or a reduction of the two. `rows` may have any shape.

    This is ScatterElements, as ONNX Runtime's ScatterND has a race on repeated indices.
    """
    count, row_shape = b.Size(rows), b.Shape(x, start=1)
    shape = b.vector([count, row_shape])
    column = b.reshape(b.cast(rows, INT64), [count, b.Expand(1, [b.Size(row_shape)])])
    indices = column if x.maybe_shape is not None and x.rank == 1 else b.Expand(column, shape)
    reduction = _ON_BOOLS.get(reduction, reduction) if x.dtype == BOOL else reduction
    return b.ScatterElements(x, indices, b.reshape(updates, shape), reduction=reduction)


def address_rows(b: Builder, x: Value, indices: Value, policy: str = "") -> tuple[Value, Value]:
    """`x` with the axes that `indices` address merged into one, and each index as a position along that.

    Under the policy IGNORE, an index that is out of range becomes -1.
    """
    indices, shape, depth = b.cast(indices, INT64), b.Shape(x), b.dim(indices, -1)
    addressed = b.narrow(shape, 0, 0, depth)
    rows = b.reshape(x, [b.ReduceProd(addressed), b.narrow(shape, 0, depth)])
    positions = b.ReduceSum(indices * strides_of(b, addressed), [-1], keepdims=0)
    if policy == "IGNORE":
        strays = b.ReduceSum(b.cast((indices < 0) | (indices >= addressed), INT64), [-1], keepdims=0)
        positions = b.Where(strays > 0, -1, positions)
    return rows, positions


def scatter(b: Builder, x: Value, indices: Value, updates: Value, reduction: str = "none", policy: str = "") -> Value:
    """ScatterND. As in TensorFlow, a vector of indices is a column."""
    if indices.maybe_shape is not None and indices.rank == 1:
        indices = b.Unsqueeze(indices, [1])
    rows, positions = address_rows(b, x, indices, policy)
    if policy != "IGNORE":
        return b.reshape(scatter_rows(b, rows, positions, updates, reduction), b.Shape(x))
    with_spare_row = scatter_rows(b, b.Pad(rows, [0, 1], zero(b, x.dtype), [0]), positions, updates, reduction)
    return b.reshape(b.narrow(with_spare_row, 0, 0, -1), b.Shape(x))


@from_tf(*REDUCTIONS)
def scatter_into(b: Builder, x: Value, indices: Value, updates: Value, *, op: str, bad_indices_policy: str) -> Value:
    updates = 0 - updates if op == "TensorScatterSub" else updates
    return scatter(b, x, indices, updates, REDUCTIONS[op], bad_indices_policy)


@from_tf("ScatterNd")
def scatter_into_zeros(b: Builder, indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str) -> Value:
    zeros = b.Expand(zero(b, updates.dtype), b.vector([shape]))
    return scatter(b, zeros, indices, updates, "add", bad_indices_policy)


@from_tf("InplaceUpdate", "InplaceAdd", "InplaceSub", limits="other readers of the input see it unchanged")
def update_rows(b: Builder, x: Value, rows: Value, updates: Value, *, op: str) -> Value:
    updates = 0 - updates if op == "InplaceSub" else updates
    return scatter_rows(
        b, x, b.Mod(b.cast(rows, INT64), b.dim(x, 0)), updates, "none" if op == "InplaceUpdate" else "add"
    )


@from_tf("InvertPermutation")
def invert_permutation(b: Builder, perm: Value) -> Value:
    return scatter_rows(b, perm, perm, b.cast(b.arange(b.Size(perm)), perm.dtype))


@from_tf("DynamicStitch", "ParallelDynamicStitch")
def stitch(b: Builder, indices: list[Value], parts: list[Value]) -> Value:
    row_shape = b.narrow(b.Shape(parts[0]), 0, b.rank(indices[0]))
    positions = b.vector(indices)
    rows = [b.reshape(part, [b.Size(index), row_shape]) for index, part in zip(indices, parts, strict=True)]
    count = b.ReduceMax(b.vector([positions, -1])) + 1
    return scatter_rows(b, b.Expand(zero(b, parts[0].dtype), [count, row_shape]), positions, b.Concat(*rows, axis=0))
