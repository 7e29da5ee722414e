"""Cholesky, LU and QR factorisations, and solving triangular systems. ONNX has none of them."""

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, Array, is_complex
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.gradient_parts import mirrored, sum_to, transposed, zeros_like
from graphferry.ir.ops.linalg.matrix_steps import (
    adjoint,
    column_at,
    conjugate,
    diagonal,
    element_at,
    for_each_matrix,
    grid,
    identity,
    largest_first,
    magnitude,
    matrix_shape,
    permuted,
    real_part,
    repeat,
    row_at,
    squared_magnitude,
)
from graphferry.ir.ops.nn.windows import Size, size_of
from graphferry.ir.registry import Gradients, decomposition, gradient, infer, kernel
from graphferry.ir.types import TensorType, broadcast_shapes
from graphferry.ir.value import Value


@infer("Cholesky")
def cholesky_type(x: Value) -> TensorType:
    return x.typed(matrix_shape(x, square=True))


@decomposition("Cholesky")
def cholesky(b: Builder, x: Value) -> Value:
    """Reads the lower triangle. A matrix that is not positive definite gives NaN there."""
    rows, columns = grid(b, x)

    def step(k: Value, rest: Value) -> list[Value]:
        column = column_at(b, rest, k)
        root = b.cast(b.Sqrt(real_part(b, row_at(b, column, k))), x.dtype)
        column = b.Where(b.Equal(rows, k), root, column / root)
        later = b.Where(columns > k, rest - column * adjoint(b, column), rest)
        return [b.Where(b.Equal(columns, k), column, later)]

    (factor,) = repeat(b, size_of(b, x, -1), [x], step)
    has_failed = b.IsNaN(b.ReduceSum(real_part(b, diagonal(b, factor)), [-1]))
    return b.Where(rows >= columns, b.Where(has_failed, np.nan, factor), 0)


@infer("Lu")
def lu_types(x: Value) -> list[TensorType]:
    return [x.typed(matrix_shape(x, square=True)), TensorType(INT64, x.shape[:-1])]


@decomposition("Lu")
def lu(b: Builder, x: Value) -> list[Value]:
    """Both factors in one matrix, less the ones on L's diagonal, and for each of its rows the row of `x`."""
    rows, columns = grid(b, x)

    def step(k: Value, work: Value, sources: Value) -> list[Value]:
        order = largest_first(b, magnitude(b, column_at(b, work, k)), rows, k, axis=-2)
        work = permuted(b, work, order, -2)
        pivot = element_at(b, work, k, k)
        multiples = column_at(b, work, k) / b.Where(magnitude(b, pivot) > 0, pivot, 1)
        reduced = b.Where(b.Equal(columns, k), multiples, work - multiples * row_at(b, work, k))
        return [b.Where((rows > k) & (columns >= k), reduced, work), permuted(b, sources, order, -2)]

    factors, sources = repeat(b, size_of(b, x, -1), [x, for_each_matrix(b, x, rows)], step)
    return [factors, b.Squeeze(sources, [-1])]


@infer("TriangularSolve")
def solution_type(x: Value, right: Value) -> TensorType:
    batch = broadcast_shapes(matrix_shape(x, square=True)[:-2], matrix_shape(right)[:-2])
    return x.typed([*batch, dims.agree(x.shape[-1], right.shape[-2], "the rows of a system"), right.shape[-1]])


@decomposition("TriangularSolve")
def substitute(b: Builder, x: Value, right: Value, *, lower: int) -> Value:
    rows, count = grid(b, x)[0], size_of(b, x, -1)

    def step(turn: Value, work: Value) -> list[Value]:
        k = turn if lower else count - 1 - turn
        solved = row_at(b, work, k) / element_at(b, x, k, k)
        pending = b.Where(rows > k if lower else rows < k, work - column_at(b, x, k) * solved, work)
        return [b.Where(b.Equal(rows, k), solved, pending)]

    return repeat(b, count, [for_each_matrix(b, x, right)], step)[0]


@infer("Qr")
def qr_types(x: Value, *, full: int) -> list[TensorType]:
    *batch, rows, columns = matrix_shape(x)
    inner = rows if full else dims.minimum(rows, columns)
    return [x.typed([*batch, rows, inner]), x.typed([*batch, inner, columns])]


@kernel("Qr", widens=True)
def qr_kernel(x: Array, *, full: int) -> tuple[Array, ...]:
    return tuple(np.linalg.qr(x, "complete" if full else "reduced"))


@decomposition("Qr")
def qr(b: Builder, x: Value, *, full: int) -> list[Value]:
    inner = b.dim(x, -2) if full else b.Min(b.dim(x, -2), b.dim(x, -1))
    q, r, _ = triangularize(b, x, inner, pivots=False)
    return [q, b.narrow(r, -2, 0, inner)]


def triangularize(b: Builder, x: Value, width: Size, *, pivots: bool) -> list[Value]:
    """The first `width` columns of Q, all of R, and the permutation matrix P, such that x P = Q R."""
    (rows, columns), count = grid(b, x), b.Min(b.dim(x, -2), b.dim(x, -1))

    def reduce(k: Value, r: Value, normals: Value, swaps: Value) -> list[Value]:
        if pivots:
            norms = b.ReduceSum(b.Where(rows >= k, squared_magnitude(b, r), 0), [-2])
            order = largest_first(b, norms, columns, k, axis=-1)
            r, swaps = permuted(b, r, order, -1), permuted(b, swaps, order, -1)
        normal, factor = reflection(b, column_at(b, r, k), k)
        # The leading 1 of a normal need not be stored, which makes room for the factor.
        stored = b.Where(b.Equal(rows, k), factor, normal)
        return [r - factor * normal * (adjoint(b, normal) @ r), b.Where(b.Equal(columns, k), stored, normals), swaps]

    swaps = identity(b, x, b.dim(x, -1), b.dim(x, -1)) if pivots else b.constant(0)
    r, normals, swaps = repeat(b, count, [x, x, swaps], reduce)

    def accumulate(turn: Value, q: Value) -> list[Value]:
        k = count - 1 - turn
        normal = b.Where(b.Equal(rows, k), 1, column_at(b, normals, k))
        return [q - conjugate(b, element_at(b, normals, k, k)) * normal * (adjoint(b, normal) @ q)]

    (q,) = repeat(b, count, [identity(b, x, b.dim(x, -2), width)], accumulate)
    return [q, b.Where(rows <= columns, r, 0), swaps]


def reflection(b: Builder, column: Value, k: Value) -> tuple[Value, Value]:
    """Householder's v and t: I - t v v* clears `column` below row `k`, with LAPACK's choice of sign."""
    rows, head = grid(b, column)[0], row_at(b, column, k)
    below = b.Where(rows > k, column, 0)
    tail, real_head = b.ReduceSum(squared_magnitude(b, below), [-2]), real_part(b, head)
    is_clear = tail + squared_magnitude(b, head - b.cast(real_head, head.dtype)) <= float(np.finfo(head.dtype).tiny)
    length = b.Sqrt(squared_magnitude(b, head) + tail)
    image = b.cast(b.Where(real_head >= 0, -length, length), head.dtype)
    normal = b.Where(b.Equal(rows, k), 1, b.Where(is_clear, 0, below / (head - image)))
    return normal, b.Where(is_clear, 0, conjugate(b, (image - head) / image))


@gradient("TriangularSolve")
def triangular_solve_gradient(b: Builder, dy: Value, y: Value, x: Value, right: Value, *, lower: int) -> Gradients:
    solved = b.TriangularSolve(transposed(b, x), dy, lower=not lower)
    return [lambda: sum_to(b, b.Trilu(-solved @ transposed(b, y), upper=not lower), x), sum_to(b, solved, right)]


@gradient("Cholesky")
def cholesky_gradient(b: Builder, dy: Value, y: Value, x: Value) -> Gradients:
    if is_complex(x.dtype):
        return None
    upper = transposed(b, y)
    half = b.TriangularSolve(upper, mirrored(b, upper @ dy), lower=0)
    return b.TriangularSolve(upper, transposed(b, half), lower=0) * 0.5


@gradient("Qr")
def qr_gradient(b: Builder, dys: list[Value | None], ys: list[Value], x: Value, *, full: int) -> Gradients:
    (q, r), (rows, columns) = ys, x.shape[-2:]
    is_tall = isinstance(rows, int) and isinstance(columns, int) and rows > columns
    if is_complex(x.dtype) or not (rows == columns or (is_tall and not full)):
        raise Unsupported("Qr has a gradient only for real matrices that are square, or tall with a reduced result")
    dq, dr = (dy or zeros_like(b, y) for dy, y in zip(dys, ys, strict=True))
    total = dq + q @ mirrored(b, r @ transposed(b, dr) - transposed(b, dq) @ q)
    return transposed(b, b.TriangularSolve(r, transposed(b, total), lower=0))
