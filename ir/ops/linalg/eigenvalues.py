"""Singular values and eigenvalues, with their vectors. ONNX has none of them.

The vectors are defined up to their signs. The decompositions, which are for real matrices, rotate in the order that
TensorFlow does, and so come to its signs; the kernels are much faster, and have LAPACK's.
"""

from typing import Any, NamedTuple

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, Array, is_complex
from graphferry.ir.errors import Unsupported
from graphferry.ir.ops.gradient_parts import transposed, zeros_like
from graphferry.ir.ops.linalg.factorizations import reflection, triangularize
from graphferry.ir.ops.linalg.matrix_steps import (
    adjoint,
    any_of,
    column_at,
    diagonal,
    element_at,
    grid,
    identity,
    iterate,
    largest_first,
    matrix_shape,
    permuted,
    repeat,
)
from graphferry.ir.registry import Gradients, declare, decomposition, gradient, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value

declare(Trait.NO_GRADIENT, "Eig")
MOST_SWEEPS = 100  # convergence is quadratic, and takes about ten
MOST_SHIFTS_PER_ROW = 30


class Rotation(NamedTuple):
    cosine: Value
    sine: Value

    def apply(self, b: Builder, x: Value, p: Value, q: Value, axis: int) -> Value:
        """Turn rows or columns `p` and `q` into `cos p - sin q` and `sin p + cos q`."""
        first, second, at = b.Gather(x, [p], axis=axis), b.Gather(x, [q], axis=axis), grid(b, x)[axis]
        x = b.Where(b.Equal(at, p), self.cosine * first - self.sine * second, x)
        return b.Where(b.Equal(at, q), self.sine * first + self.cosine * second, x)


@infer("Svd")
def svd_types(x: Value, *, full: int) -> list[TensorType]:
    *batch, rows, columns = matrix_shape(x)
    inner = dims.minimum(rows, columns)
    return [x.typed([*batch, inner]), *(x.typed([*batch, size, size if full else inner]) for size in (rows, columns))]


@kernel("Svd", widens=True)
def svd_kernel(x: Array, *, full: int) -> tuple[Array, ...]:
    is_finite = np.asarray(np.isfinite(x).all((-2, -1), keepdims=True))
    u, values, v = np.linalg.svd(np.where(is_finite, x, 0), full_matrices=bool(full))
    u, v = np.where(is_finite, u, np.nan), np.where(is_finite, v.conj().mT, np.nan)
    return np.where(is_finite[..., 0], values, np.nan), u, v


@decomposition("Svd")
def svd(b: Builder, x: Value, *, full: int) -> list[Value]:
    """The values in descending order, U and V. A QR factorisation makes the matrix square for Jacobi's method."""
    x, scale = _scaled(b, x)
    rows, columns = b.dim(x, -2), b.dim(x, -1)
    inner = b.Min(rows, columns)

    def tall(matrix: Value) -> list[Value]:
        q, r, swaps = triangularize(b, matrix, b.dim(matrix, -2) if full else inner, pivots=True)
        return [q, b.narrow(r, -2, 0, inner), swaps]

    def wide() -> list[Value]:
        q, r, swaps = tall(adjoint(b, x))
        return [swaps, adjoint(b, r), q]

    def square() -> list[Value]:
        return [identity(b, x, inner, inner), x, identity(b, x, inner, inner)]

    left, core, right = b.if_(rows > columns, lambda: tall(x), lambda: b.if_(rows < columns, wide, square))
    values, u, v = _diagonalize(b, b.reshape(core, [b.Shape(x, end=-2), inner, inner]))
    u, v = (
        b.Concat(b.narrow(q, -1, 0, inner) @ w, b.narrow(q, -1, inner), axis=-1) for q, w in ((left, u), (right, v))
    )
    return [b.Squeeze(values * scale, [-2]), *(b.Where(b.IsNaN(scale), np.nan, vectors) for vectors in (u, v))]


@infer("Eigh", "Eig")
def eigen_types(x: Value) -> list[TensorType]:
    return [x.typed(matrix_shape(x, square=True)[:-1]), x.typed(x.shape)]


@kernel("Eigh", widens=True)
def eigh_kernel(x: Array) -> tuple[Array, ...]:
    return tuple(np.linalg.eigh(x))


@kernel("Eig")
def eig_kernel(x: Array) -> tuple[Array, Array]:
    """Of complex matrices, in ascending order of magnitude."""
    values, vectors = np.linalg.eig(x)
    order = np.argsort(np.abs(values), kind="stable")
    return np.take_along_axis(values, order, -1), np.take_along_axis(vectors, order[..., None, :], -1)


@decomposition("Eigh")
def eigh(b: Builder, x: Value) -> list[Value]:
    """Ascending, from the lower triangle: reflections make the matrix tridiagonal, and shifted QR steps diagonal."""
    (rows, columns), size = grid(b, x), b.dim(x, -1)
    x, scale = _scaled(b, b.Where(rows >= columns, x, adjoint(b, x)))

    def reflect(k: Value, work: Value, vectors: Value) -> list[Value]:
        normal, factor = reflection(b, column_at(b, work, k), k + 1)
        mirror = factor * adjoint(b, normal)
        work = work - normal * (mirror @ work)
        return [work - (work @ normal) * mirror, vectors - (vectors @ normal) * mirror]

    def shift(work: Value, vectors: Value) -> list[Value]:
        work, is_coupled = _deflated(b, work)
        return [any_of(b, is_coupled), *_chase_bulge(b, work, vectors, is_coupled)]

    state = repeat(b, size - 1, [x, identity(b, x, size, size)], reflect)
    work, vectors = iterate(b, b.Where(size > 1, size * MOST_SHIFTS_PER_ROW, 0), state, shift)
    values, vectors = _descending(b, -diagonal(b, work), vectors)
    return [b.Squeeze(-values * scale, [-2]), vectors]


def _scaled(b: Builder, x: Value) -> tuple[Value, Value]:
    """`x` over its largest magnitude, and that magnitude: NaN unless all of the matrix is finite."""
    if is_complex(x.dtype):
        raise Unsupported("the singular values and eigenvalues of complex matrices cannot be written in simpler ops")
    largest = b.Max(b.ReduceMax(b.Abs(x), [-2, -1]), _tiny(x))
    x = x / largest
    return x, b.Where(b.IsNaN(b.ReduceSum(x, [-2, -1])), np.nan, largest)


def _tiny(x: Value) -> float:
    return float(np.finfo(x.dtype).tiny)


def _epsilon(x: Value) -> float:
    return float(np.finfo(x.dtype).eps)


def _descending(b: Builder, values: Value, *vectors: Value) -> list[Value]:
    """A selection sort, which decides the order of equal values."""
    positions = grid(b, values)[1]

    def select(k: Value, *state: Value) -> list[Value]:
        order = largest_first(b, state[0], positions, k, axis=-1)
        return [permuted(b, part, order, -1) for part in state]

    values, order = repeat(b, b.dim(values, -1), [values, b.Expand(positions, b.Shape(values))], select)
    return [values, *(permuted(b, part, order, -1) for part in vectors)]


def _diagonalize(b: Builder, x: Value) -> list[Value]:
    """The singular values of square matrices as a row, U and V."""
    (rows, columns), size = grid(b, x), b.dim(x, -1)
    pairs = b.NonZero(rows > columns)

    def is_large(part: Value, work: Value) -> Value:
        largest = b.ReduceMax(b.Abs(diagonal(b, work)), [-1])
        return b.Abs(part) > b.Max(largest * (2 * _epsilon(x)), _tiny(x))

    def rotate(turn: Value, work: Value, u: Value, v: Value) -> list[Value]:
        p, q = (b.Gather(b.Gather(pairs, side), turn) for side in (0, 1))
        block = [element_at(b, work, row, column) for row in (p, q) for column in (p, q)]
        is_needed = is_large(b.Max(b.Abs(block[1]), b.Abs(block[2])), work)
        left, right = (_only_where(b, is_needed, rotation) for rotation in _two_by_two(b, *block))
        work = right.apply(b, left.apply(b, work, p, q, -2), p, q, -1)
        return [work, left.apply(b, u, p, q, -1), right.apply(b, v, p, q, -1)]

    def sweep(*state: Value) -> list[Value]:
        work, u, v = repeat(b, size * (size - 1) / 2, state, rotate)
        return [any_of(b, is_large(work, work) & ~b.Equal(rows, columns)), work, u, v]

    work, u, v = iterate(b, MOST_SWEEPS, [x, identity(b, x, size, size), identity(b, x, size, size)], sweep)
    values = diagonal(b, work)
    return _descending(b, b.Abs(values), b.Where(values < 0, -u, u), v)


def _only_where(b: Builder, condition: Value, rotation: Rotation) -> Rotation:
    return Rotation(b.Where(condition, rotation.cosine, 1), b.Where(condition, rotation.sine, 0))


def _two_by_two(b: Builder, pp: Value, pq: Value, qp: Value, qq: Value) -> tuple[Rotation, Rotation]:
    """Rotations of the rows and of the columns that make a 2 by 2 matrix diagonal."""
    trace, skew = pp + qq, qp - pq
    length = b.Sqrt(trace * trace + skew * skew) * b.Sign(skew)
    c, s = _only_where(b, b.Abs(length) > 0, Rotation(trace / length, skew / length))  # makes it symmetric
    first, coupling, last = c * pp + s * qp, c * pq + s * qq, c * qq - s * pq
    ratio = (first - last) / (b.Abs(coupling) * 2)
    tangent = b.Where(ratio > 0, -b.Sign(coupling), b.Sign(coupling)) / (b.Abs(ratio) + b.Sqrt(ratio * ratio + 1))
    cosine = b.Reciprocal(b.Sqrt(tangent * tangent + 1))
    right = _only_where(b, b.Abs(coupling) >= _tiny(pp), Rotation(cosine, tangent * cosine))
    return Rotation(c * right.cosine + s * right.sine, c * right.sine - s * right.cosine), right


def _deflated(b: Builder, work: Value) -> tuple[Value, Value]:
    """A tridiagonal matrix less its negligible couplings, and as a row, which columns keep one to the next."""
    rows, columns = grid(b, work)
    sizes, below = b.Abs(diagonal(b, work)), b.Where(b.Equal(rows, columns + 1), work, 0)
    scaled = below / _epsilon(work)
    below = b.Where(scaled * scaled > sizes + adjoint(b, sizes), below, 0)
    return b.Where(b.Equal(rows, columns), work, below + adjoint(b, below)), b.ReduceSum(b.Abs(below), [-2]) > 0


def _chase_bulge(b: Builder, work: Value, vectors: Value, is_coupled: Value) -> list[Value]:
    """One implicit QR step, with Wilkinson's shift, on the last block that is still coupled."""
    rows, columns = grid(b, work)
    end = b.ReduceMax(b.cast(is_coupled, INT64) * (columns + 1), [-1])
    start = b.ReduceMax(b.cast(~is_coupled & (columns < end), INT64) * (columns + 1), [-1])

    def corner(up: int, left: int) -> Value:
        return b.ReduceSum(b.Where(b.Equal(rows, end - up) & b.Equal(columns, end - left), work, 0), [-2, -1])

    gap, square = (corner(1, 1) - corner(0, 0)) / 2, corner(0, 1) * corner(0, 1)
    radius = b.Sqrt(gap * gap + square)
    shift = corner(0, 0) - square / (gap + b.Where(gap < 0, -radius, radius))

    def rotate(k: Value, work: Value, vectors: Value) -> list[Value]:
        is_first, before = b.Equal(start, k), b.Max(k - 1, 0)
        x = b.Where(is_first, element_at(b, work, k, k) - shift, element_at(b, work, k, before))
        z = b.Where(is_first, element_at(b, work, k + 1, k), element_at(b, work, k + 1, before))
        length = b.Sqrt(x * x + z * z)
        rotation = _only_where(b, (start <= k) & (end > k) & (b.Abs(z) > 0), Rotation(x / length, -z / length))
        work = rotation.apply(b, rotation.apply(b, work, k, k + 1, -2), k, k + 1, -1)
        return [work, rotation.apply(b, vectors, k, k + 1, -1)]

    return repeat(b, b.dim(work, -1) - 1, [work, vectors], rotate)


def _is_diagonal(b: Builder, count: Value) -> Value:
    return b.Equal(b.Unsqueeze(b.arange(count), [1]), b.arange(count))


def _safely_inverted(b: Builder, x: Value) -> Value:
    """TensorFlow's reciprocal for the gaps between eigenvalues, which is 0 for a gap of 0."""
    return b.Where(b.Equal(x, 0), 0, x) / (x * x + 1e-20)


@gradient("Eigh")
def eigh_gradient(b: Builder, dys: Any, ys: Any, x: Value) -> Gradients:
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
def svd_gradient(b: Builder, dys: Any, ys: Any, x: Value, *, full: int) -> Gradients:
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
