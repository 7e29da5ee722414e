"""Matrix products, and other ops on the last two axes."""

import numpy as np

from graphferry.ir import dims, dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT64, INT64, Array, is_complex
from graphferry.ir.errors import ShapeMismatch
from graphferry.ir.ops.arrays.padding import blank
from graphferry.ir.ops.gradient_parts import sum_to, transposed
from graphferry.ir.registry import Gradients, declare, decomposition, gradient, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import Shape, TensorType, broadcast_shapes
from graphferry.ir.value import Value

declare(Trait.MOVES_DATA, "Trilu")
declare(Trait.LAYER, "Gemm", "MatMul")
declare(Trait.MODULAR, "EyeLike", "MatMul")


def product_shape(left: Shape, right: Shape) -> Shape:
    if not left or not right:
        raise ShapeMismatch("a matrix product cannot take a scalar")
    dims.agree(left[-1], right[-2:][0], "the inner dims of a matrix product")
    return (*broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:])


@infer("MatMul")
def matmul_type(x: Value, y: Value) -> TensorType:
    return x.typed(product_shape(x.shape, y.shape))


@kernel("MatMul", widens=True)
def matmul(x: Array, y: Array) -> Array:
    if x.ndim > 2 and y.ndim == 2 and x.size:  # one large product is faster than a batch of small ones
        return (x.reshape(-1, x.shape[-1]) @ y).reshape(*x.shape[:-1], y.shape[1])
    return np.matmul(x, y)


@infer("Gemm")
def gemm_type(x: Value, w: Value, bias: Value | None = None, *, transA: int, transB: int) -> TensorType:
    right = (dims.unknown(), dims.unknown()) if w.maybe_shape is None else w.shape
    if len(right) != 2:
        raise ShapeMismatch(f"Gemm needs a matrix as its second input, but gets {w.type}")
    left = (*x.shape[:-2], *x.shape[-2:][::-1]) if transA else x.shape
    return x.typed(product_shape(left, right[::-1] if transB else right))


@decomposition("Gemm")
def gemm(
    b: Builder, x: Value, w: Value, bias: Value | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Value:
    left = b.move_axis(x, -1, -2) if transA and x.rank > 1 else x
    terms = [(left @ (b.Transpose(w, perm=[1, 0]) if transB else w), alpha)]
    if bias is not None and beta != 0:
        terms.append((bias, beta))
    needs_fractions = dtypes.is_integer(x.dtype) and any(factor % 1 for _, factor in terms)
    terms = [(b.cast(term, FLOAT64) if needs_fractions else term, factor) for term, factor in terms]
    first, *rest = (term if factor == 1 else term * factor for term, factor in terms)
    return b.cast(sum(rest, first), x.dtype)


@decomposition("GroupedMatMul")
def grouped_matmul(
    b: Builder, x: Value, weights: Value, groups: Value, bias: Value | None = None, *, transB: int
) -> Value:
    """Each group multiplies the rows that chose it, as a matrix for each row would not fit in memory."""
    chosen, width = b.Reshape(groups, [-1]), b.dim(weights, 1 if transB else 2)
    choices = b.Max(b.dim(groups, 1), 1)

    def step(group: Value, again: Value, result: Value) -> list[Value]:
        slots = b.Gather(b.NonZero(b.Equal(b.cast(chosen, INT64), group)), 0)
        offset = None if bias is None else b.Gather(bias, group)
        products = b.Gemm(b.Gather(x, slots / choices), b.Gather(weights, group), offset, transB=transB)
        return [again, b.ScatterND(result, b.Unsqueeze(slots, [1]), products)]

    (result,) = b.loop(b.dim(weights, 0), None, [b.full([b.Size(groups), width], 0, x.dtype)], step)
    return b.reshape(result, [b.Shape(groups), width])


def _diagonal_numbers(b: Builder, x: Value) -> Value:
    """Column less row, for each element of a matrix in `x`."""
    return b.arange(b.dim(x, -1)) - b.Unsqueeze(b.arange(b.dim(x, -2)), [1])


@infer("Trilu")
def triangle_type(x: Value, k: Value | None = None) -> TensorType:
    if x.rank < 2:
        raise ShapeMismatch(f"Trilu needs matrices, but gets {x.type}")
    return x.typed(x.shape)


@decomposition("Trilu")
def triangle(b: Builder, x: Value, k: Value | None = None, *, upper: int) -> Value:
    diagonals, last = _diagonal_numbers(b, x), 0 if k is None else b.reshape(k, [])
    return b.Where(diagonals >= last if upper else diagonals <= last, x, blank(x.dtype))


@decomposition("EyeLike")
def eye_like(b: Builder, x: Value, *, k: int, dtype: int | None = None) -> Value:
    return b.cast(b.Equal(_diagonal_numbers(b, x), k), x.dtype if dtype is None else dtypes.from_onnx(dtype))


@infer("Det")
def determinant_type(x: Value) -> TensorType:
    if x.rank < 2 or dims.differ(*x.shape[-2:]):
        raise ShapeMismatch(f"Det needs square matrices, but gets {x.type}")
    return x.typed(x.shape[:-2])


@kernel("Det", widens=True)
def determinant(x: Array) -> Array:
    return np.linalg.det(x)


@gradient("MatMul")
def matmul_gradient(b: Builder, dy: Value, y: Value, left: Value, right: Value) -> Gradients:
    # A vector counts as a matrix of one column on the right, and of one row on the left.
    columns, dy = (b.Unsqueeze(x, [-1]) if right.rank == 1 else x for x in (right, dy))
    rows, dy = (b.Unsqueeze(x, [-2]) if left.rank == 1 else x for x in (left, dy))

    def of_left() -> Value:
        total = sum_to(b, dy @ transposed(b, columns), rows)
        return b.Squeeze(total, [0]) if left.rank == 1 else total

    def of_right() -> Value:
        if columns.rank == 2 and rows.rank > 2:  # one product, rather than a matrix for each sample and their sum
            total = transposed(b, b.Flatten(rows, axis=rows.rank - 1)) @ b.Flatten(dy, axis=rows.rank - 1)
        else:
            total = sum_to(b, transposed(b, rows) @ dy, columns)
        return b.Squeeze(total, [1]) if right.rank == 1 else total

    return [of_left, of_right]


_MOST_COFACTOR_ROWS = 8  # their cost grows with the fifth power


@gradient("Det")
def determinant_gradient(b: Builder, dy: Value, y: Value, x: Value) -> Gradients:
    if is_complex(x.dtype):
        return None
    if isinstance(size := x.shape[-1], int) and size <= _MOST_COFACTOR_ROWS:
        # A cofactor is the determinant with one row replaced by a unit vector. This holds for singular matrices too.
        unit = np.eye(size, dtype=x.dtype)
        variants = b.Where(unit[:, None, :, None] > 0, unit[:, None, :], b.Unsqueeze(x, [-4, -3]))
        return b.Unsqueeze(dy, [-2, -1]) * b.Det(variants)
    square = b.reshape(x, [*b.dims(x)[:-1], b.dim(x, -2)])  # Qr's own gradient needs to know that
    q, r = b.many("Qr", square, full=0, outputs=2)
    return b.Unsqueeze(dy * y, [-2, -1]) * transposed(b, b.TriangularSolve(r, transposed(b, q), lower=0))
