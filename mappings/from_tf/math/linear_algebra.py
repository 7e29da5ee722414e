"""tf.linalg: determinants, factorisations and solvers."""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, FLOAT64, INT64, DType, is_complex
from graphferry.ir.ops.linalg import matrix_steps as steps
from graphferry.ir.ops.linalg.matrix_steps import grid, identity, magnitude
from graphferry.ir.value import Value
from graphferry.mappings.from_tf.registry import from_tf

SINGULAR = "a singular matrix gives infinities or NaN, not an error"
NO_COMPLEX = "complex matrices execute, but do not convert"
WIDEST_JACOBI = 15  # columns; past this, TensorFlow's SVD changes its method
MOST_ROOT_ITERATIONS = 100


@from_tf("MatrixDeterminant")
def determinant(b: Builder, x: Value) -> Value:
    if x.dtype == FLOAT32:
        return b.Det(x)
    pivots, sign = _pivots(b, _wide(b, x))
    return b.cast(sign * b.ReduceProd(pivots, [-1], keepdims=0), x.dtype)


@from_tf("LogMatrixDeterminant")
def log_determinant(b: Builder, x: Value) -> list[Value]:
    pivots, sign = _pivots(b, _wide(b, x))
    sizes = magnitude(b, pivots)
    logarithm = b.ReduceSum(b.Log(sizes), [-1], keepdims=0)
    sign = sign * b.ReduceProd(pivots / b.cast(sizes, pivots.dtype), [-1], keepdims=0)
    results = b.Where(b.Abs(logarithm) < np.inf, sign, 0), b.Where(b.IsNaN(logarithm), -np.inf, logarithm)
    return [b.cast(result, x.dtype) for result in results]


@from_tf("Cholesky")
def cholesky(b: Builder, x: Value) -> Value:
    return b.cast(b.Cholesky(_wide(b, x)), x.dtype)


@from_tf("Lu", limits="a singular matrix is factorised, not rejected")
def lu(b: Builder, x: Value, *, output_idx_type: DType) -> list[Value]:
    factors, sources = b.many("Lu", _wide(b, x), outputs=2)
    return [b.cast(factors, x.dtype), b.cast(sources, output_idx_type)]


@from_tf("Qr")
def qr(b: Builder, x: Value, *, full_matrices: bool) -> list[Value]:
    return [b.cast(factor, x.dtype) for factor in b.many("Qr", _wide(b, x), outputs=2, full=full_matrices)]


@from_tf("MatrixInverse", limits=SINGULAR)
def inverse(b: Builder, x: Value, *, adjoint: bool = False) -> Value:
    return solve(b, x, identity(b, x, b.dim(x, -1), b.dim(x, -1)), adjoint=adjoint)


@from_tf("MatrixSolve", limits=SINGULAR)
def solve(b: Builder, x: Value, right: Value, *, adjoint: bool = False) -> Value:
    factors, sources = b.many("Lu", _wide(b, steps.adjoint(b, x) if adjoint else x), outputs=2)
    right = steps.permuted(b, _wide(b, right), b.Unsqueeze(sources, [-1]), -2)
    halfway = b.TriangularSolve(b.Where(b.Equal(*grid(b, x)), 1, factors), right, lower=True)
    return b.cast(b.TriangularSolve(factors, halfway, lower=False), x.dtype)


@from_tf("MatrixTriangularSolve", limits=SINGULAR)
def solve_triangular(b: Builder, x: Value, right: Value, *, lower: bool, adjoint: bool) -> Value:
    matrix = _wide(b, steps.adjoint(b, x) if adjoint else x)
    return b.cast(b.TriangularSolve(matrix, _wide(b, right), lower=lower != adjoint), x.dtype)


@from_tf("BandedTriangularSolve", limits=SINGULAR)
def solve_banded(b: Builder, bands: Value, right: Value, *, lower: bool, adjoint: bool) -> Value:
    count, columns = b.dim(bands, -2), b.arange(b.dim(bands, -1))
    rows = b.Unsqueeze(columns, [1])
    band = rows - columns if lower else rows - columns + count - 1
    flat = b.reshape(bands, [b.Shape(bands, end=-2), count * b.dim(bands, -1)])
    stored = b.Gather(flat, b.Clip(band, 0, count - 1) * b.dim(bands, -1) + rows, axis=-1)
    return solve_triangular(b, b.Where((band >= 0) & (band < count), stored, 0), right, lower=lower, adjoint=adjoint)


@from_tf("TridiagonalSolve", ignores=("partial_pivoting",), limits=f"{SINGULAR}; perturb_singular is refused")
def solve_tridiagonal(b: Builder, diagonals: Value, right: Value) -> Value:
    rows, columns = grid(b, right)[0], grid(b, diagonals)[1]
    matrix = b.constant(0, right.dtype)
    for index, offset in enumerate((1, 0, -1)):
        by_row = b.Unsqueeze(b.Gather(diagonals, index, axis=-2), [-1])
        matrix = b.Where(b.Equal(rows + offset, columns), by_row, matrix)
    return solve(b, matrix, right)


@from_tf("TridiagonalMatMul")
def multiply_tridiagonal(b: Builder, above: Value, main: Value, below: Value, right: Value) -> Value:
    above, main, below = (b.move_axis(band, -1, -2) for band in (above, main, below))
    from_next = b.Pad(b.narrow(above, -2, 0, -1) * b.narrow(right, -2, 1), [0, 1], None, [-2])
    from_previous = b.Pad(b.narrow(below, -2, 1) * b.narrow(right, -2, 0, -1), [1, 0], None, [-2])
    return main * right + from_next + from_previous


@from_tf("MatrixSolveLs", limits=f"without fast, {NO_COMPLEX}")
def least_squares(b: Builder, x: Value, right: Value, regularizer: Value, *, fast: bool) -> Value:
    if not fast:
        values, u, v = b.many("Svd", x, outputs=3, full=False)
        values = b.Unsqueeze(steps.real_part(b, values), [-1])
        noise = b.ReduceMax(values, [-2]) * b.cast(b.dim(values, -2), values.dtype) * float(np.finfo(x.dtype).eps)
        return v @ (b.cast(b.Where(values > noise, b.Reciprocal(values), 0), x.dtype) * (steps.adjoint(b, u) @ right))

    def solve_regularized(gram: Value, target: Value) -> Value:
        return solve(b, b.Where(b.Equal(*grid(b, gram)), gram + b.cast(regularizer, x.dtype), gram), target)

    turned = steps.adjoint(b, x)
    return b.if_(
        b.dim(x, -2) >= b.dim(x, -1),
        lambda: [solve_regularized(turned @ x, turned @ right)],
        lambda: [turned @ solve_regularized(x @ turned, right)],
    )[0]


@from_tf("MatrixSquareRoot", limits="a matrix with a zero or a negative eigenvalue gives NaN")
def square_root(b: Builder, x: Value) -> Value:
    """Denman and Beavers's iteration, in double precision, which converges to the root and to its inverse."""
    matrix = b.cast(x, np.result_type(x.dtype, FLOAT64))

    def norm(part: Value) -> Value:
        return b.ReduceSum(magnitude(b, part), [-2, -1])

    def refine(root: Value, reciprocal: Value) -> list[Value]:
        better = (root + inverse(b, reciprocal)) / 2
        return [steps.any_of(b, norm(better - root) > norm(root) * 1e-12), better, (reciprocal + inverse(b, root)) / 2]

    initial = [matrix, identity(b, matrix, b.dim(x, -1), b.dim(x, -1))]
    root = steps.iterate(b, MOST_ROOT_ITERATIONS, initial, refine)[0]
    # The test is loose enough for a target that computes float64 in float32.
    return b.cast(b.Where(norm(root @ root - matrix) <= norm(matrix) * 1e-4, root, np.nan), x.dtype)


def _step_by_step(b: Builder, op: str, x: Value, attrs: dict[str, bool], count: int) -> list[Value]:
    """The decomposition's values and vectors, with the op's gradient: that of an iteration is not to be trusted."""
    found, (values, *vectors) = b.decompose(op, [x], attrs, count), b.emit(op, [x], attrs, count)
    signs = [
        b.Where(b.ReduceSum(a * c, [-2]) < 0, -1, b.constant(1, x.dtype))
        for a, c in zip(found[1:], vectors, strict=True)
    ]
    return list(map(b.WithGradientOf, found, [values, *map(b.Mul, vectors, signs)]))


@from_tf("Svd", limits=f"{NO_COMPLEX}; for them, or over {WIDEST_JACOBI} columns, the vectors' signs may differ")
def svd(b: Builder, x: Value, *, compute_uv: bool, full_matrices: bool) -> list[Value]:
    if not compute_uv:
        return [b.cast(b.Svd(_wide(b, x), full=False), x.dtype), *[b.constant(0, x.dtype)] * 2]
    columns = x.shape[-1]
    is_large = isinstance(columns, int) and columns > WIDEST_JACOBI
    if is_complex(x.dtype) or is_large or not isinstance(columns, int):
        b.note(f"Singular vectors may have other signs than TensorFlow's if complex or over {WIDEST_JACOBI} columns.")
    if is_complex(x.dtype) or is_large:
        results = b.many("Svd", _wide(b, x), outputs=3, full=full_matrices)
    else:
        results = _step_by_step(b, "Svd", _wide(b, x), {"full": full_matrices}, 3)
    return [b.cast(result, x.dtype) for result in results]


@from_tf("SelfAdjointEigV2", limits=f"{NO_COMPLEX}; rounding can change the sign of a vector")
def hermitian_eigen(b: Builder, x: Value, *, compute_v: bool) -> list[Value]:
    if not compute_v:
        return [b.cast(b.Eigh(_wide(b, x)), x.dtype), b.constant(0, x.dtype)]
    b.note("Eigenvectors may have other signs than TensorFlow's.")
    results = b.many("Eigh", x, outputs=2) if is_complex(x.dtype) else _step_by_step(b, "Eigh", _wide(b, x), {}, 2)
    return [b.cast(result, x.dtype) for result in results]


@from_tf("Eig", limits="ONNX cannot express it; values come by rising magnitude, and vectors in any phase")
def eigen(b: Builder, x: Value, *, compute_v: bool, Tout: DType) -> list[Value]:
    b.note("Eigenvalues may have another order than TensorFlow's, and eigenvectors other phases.")
    values, vectors = b.many("Eig", b.cast(x, Tout), outputs=2)
    return [values, vectors if compute_v else b.constant(0, Tout)]


def _wide(b: Builder, x: Value) -> Value:
    return b.cast(x, FLOAT32) if x.dtype.itemsize < 4 else x


def _pivots(b: Builder, x: Value) -> tuple[Value, Value]:
    """The diagonal of U in an LU factorisation, and the sign of its permutation."""
    factors, sources = b.many("Lu", x, outputs=2)
    rows, columns = grid(b, x)
    is_inverted = (rows < columns) & (b.Unsqueeze(sources, [-1]) > b.Unsqueeze(sources, [-2]))
    parity = b.Mod(b.ReduceSum(b.cast(is_inverted, INT64), [-2, -1], keepdims=0), 2)
    return b.Squeeze(steps.diagonal(b, factors), [-2]), b.cast(1 - parity * 2, x.dtype)
