"""Gradients of real determinants and factorisations. Cholesky's is symmetric, as in TensorFlow."""

from typing import Any

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import is_complex
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.gradients.parts import sum_to, transposed, zeros_like
from graphferry.ir.registry import Gradients, gradient
from graphferry.ir.value import Value

_MOST_COFACTOR_ROWS = 8  # their cost grows with the fifth power


def _mirrored(b: Builder, x: Value) -> Value:
    """The symmetric matrix that has the lower triangle of `x`."""
    return b.Trilu(x, upper=0) + transposed(b, b.Trilu(x, -1, upper=0))


def _is_diagonal(b: Builder, count: Value) -> Value:
    return b.Equal(b.Unsqueeze(b.arange(count), [1]), b.arange(count))


def _safely_inverted(b: Builder, x: Value) -> Value:
    """TensorFlow's reciprocal for the gaps between eigenvalues, which is 0 for a gap of 0."""
    return b.Where(b.Equal(x, 0), 0, x) / (x * x + 1e-20)


@gradient("Det")
def determinant(b: Builder, dy: Value, y: Value, x: Value) -> Gradients:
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


@gradient("TriangularSolve")
def triangular_solve(b: Builder, dy: Value, y: Value, x: Value, right: Value, *, lower: int) -> Gradients:
    solved = b.TriangularSolve(transposed(b, x), dy, lower=not lower)
    return [lambda: sum_to(b, b.Trilu(-solved @ transposed(b, y), upper=not lower), x), sum_to(b, solved, right)]


@gradient("Cholesky")
def cholesky(b: Builder, dy: Value, y: Value, x: Value) -> Gradients:
    if is_complex(x.dtype):
        return None
    upper = transposed(b, y)
    half = b.TriangularSolve(upper, _mirrored(b, upper @ dy), lower=0)
    return b.TriangularSolve(upper, transposed(b, half), lower=0) * 0.5


@gradient("Qr")
def qr(b: Builder, dys: list[Value | None], ys: list[Value], x: Value, *, full: int) -> Gradients:
    (q, r), (rows, columns) = ys, x.shape[-2:]
    is_tall = isinstance(rows, int) and isinstance(columns, int) and rows > columns
    if is_complex(x.dtype) or not (rows == columns or (is_tall and not full)):
        raise Unsupported("Qr has a gradient only for real matrices that are square, or tall with a reduced result")
    dq, dr = (dy or zeros_like(b, y) for dy, y in zip(dys, ys, strict=True))
    total = dq + q @ _mirrored(b, r @ transposed(b, dr) - transposed(b, dq) @ q)
    return transposed(b, b.TriangularSolve(r, transposed(b, total), lower=0))


@gradient("Eigh")
def eigh(b: Builder, dys: Any, ys: Any, x: Value) -> Gradients:
    if isinstance(ys, Value):
        dys, ys = [dys, None], b.many("Eigh", x, outputs=2)
    if is_complex(x.dtype):
        return None
    (values, vectors), (of_values, of_vectors) = ys, dys
    inner = b.Where(_is_diagonal(b, b.dim(x, -1)), b.Unsqueeze(of_values or zeros_like(b, values), [-2]), 0)
    if of_vectors is not None:
        gaps = b.Unsqueeze(values, [-2]) - b.Unsqueeze(values, [-1])
        inner = inner + _safely_inverted(b, gaps) * (transposed(b, vectors) @ of_vectors)
    total = vectors @ inner @ transposed(b, vectors)
    return b.Trilu(total, upper=0) + b.Trilu(transposed(b, total), -1, upper=0)  # only that triangle is read


@gradient("Svd")
def svd(b: Builder, dys: Any, ys: Any, x: Value, *, full: int) -> Gradients:
    if isinstance(ys, Value):
        dys, ys = [dys, None, None], b.many("Svd", x, full=0, outputs=3)
    has_spare_vectors = full and x.shape[-2] != x.shape[-1]
    if is_complex(x.dtype) or (has_spare_vectors and any(dys[1:])):
        raise Unsupported("Svd has no gradient for complex matrices, or for the full vectors of oblong ones")
    (values, u, v), (of_values, du, dv) = ys, dys
    count, row = b.dim(values, -1), b.Unsqueeze(values, [-2])
    u, v = b.narrow(u, -1, 0, count), b.narrow(v, -1, 0, count)
    total = u * b.Unsqueeze(of_values or zeros_like(b, values), [-2]) @ transposed(b, v)
    inverse_gaps = _safely_inverted(b, row * row - transposed(b, row * row))

    def turned(own: Value, of_own: Value, other: Value) -> Value:
        """How the vectors of one side turn among themselves, and out of the space that they span."""
        overlap = transposed(b, own) @ of_own
        within = own @ (inverse_gaps * (overlap - transposed(b, overlap)) * row)
        return (within + (of_own - own @ overlap) * _safely_inverted(b, row)) @ transposed(b, other)

    total = total if du is None else total + turned(u, du, v)
    return total if dv is None else total + transposed(b, turned(v, dv, u))
