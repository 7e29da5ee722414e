"""Matrix products."""

from graphferry.ir.dtypes import INT32, INT64
from graphferry.ir.graph import Node
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.builder import LARGEST_INT32, Operand, TfBuilder
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import to_tf


def _has_rank(x: Value, rank: int) -> bool:
    return x.maybe_shape is not None and x.rank == rank


def _of_any_ranks(t: TfBuilder, x: Value, y: Value) -> TfTensor:
    """Either may turn out to be a vector, which TensorFlow's products refuse."""

    def one_if_vector(operand: Value) -> TfTensor:
        return t.Fill(t.ExpandDims(t.cast(t.Equal(t.Rank(operand), 1), INT32), 0), t.constant(1, INT64))

    def part(sizes: TfTensor, start: int, stop: int = LARGEST_INT32) -> TfTensor:
        return t.StridedSlice(sizes, [start], [stop], [1])

    left = t.Reshape(x, t.ConcatV2([one_if_vector(x), t.shape(x)], 0))
    product = t.BatchMatMulV2(left, t.Reshape(y, t.ConcatV2([t.shape(y), one_if_vector(y)], 0)))
    sizes = [part(t.shape(product), 0, -2), part(t.shape(x), -2, -1), part(part(t.shape(y), 1), -1)]
    return t.Reshape(product, t.ConcatV2(sizes, 0))


@to_tf("MatMul")
def matmul(t: TfBuilder, x: Value, y: Value) -> TfTensor:
    if x.maybe_shape is None or y.maybe_shape is None:
        return _of_any_ranks(t, x, y)
    left: Operand = t.ExpandDims(x, 0) if _has_rank(x, 1) else x
    right: Operand = t.ExpandDims(y, 1) if _has_rank(y, 1) else y
    are_matrices = all(_has_rank(operand, 1) or _has_rank(operand, 2) for operand in (x, y))
    product = (t.MatMul if are_matrices else t.BatchMatMulV2)(left, right)
    added = [axis for axis, operand in ((-2, x), (-1, y)) if _has_rank(operand, 1)]
    return t.Squeeze(product, squeeze_dims=added) if added else product


def _is_dense_layer(node: Node) -> bool:
    bias = node.optional_input(2)
    if node.attrs["alpha"] != 1 or not _has_rank(node.input(0), 2):
        return False
    return bias is None or (node.attrs["beta"] == 1 and bias.maybe_shape == node.output.shape[1:] == bias.static_shape)


@to_tf("Gemm", when=_is_dense_layer)
def gemm(t: TfBuilder, x: Value, w: Value, bias: Value | None = None, *, transA: int, transB: int) -> TfTensor:
    product = t.MatMul(x, w, transpose_a=bool(transA), transpose_b=bool(transB))
    return product if bias is None else t.BiasAdd(product, bias)


@to_tf("Det")
def determinant(t: TfBuilder, x: Value) -> TfTensor:
    return t.MatrixDeterminant(x)
