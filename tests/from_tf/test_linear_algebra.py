"""tf.linalg against TensorFlow. The matrices are well conditioned, so that results can be compared closely."""

import numpy as np

from harness.differential import case
from harness.draw import COMPLEX, WIDE_FLOATS
from harness.tensorflow import tf

DTYPES = (*WIDE_FLOATS, *WIDE_FLOATS, *COMPLEX)


def square_shape(draw):
    *batch, size = draw.shape((1, 3))
    return [*batch, size, size]


def dominant(draw, shape, dtype):
    return draw.array(shape, dtype, low=-1, high=1) + np.eye(*shape[-2:], dtype=dtype) * (max(shape[-2:]) + 1)


def invertible(draw, shape, dtype):
    """Its rows are shuffled, so that it needs pivoting."""
    return draw.input(draw.rng.permutation(dominant(draw, shape, dtype), axis=-2))


def right_sides(draw, shape, dtype):
    return draw.tensor([*shape[:-1], draw.integer(1, 3)], dtype)


@case("MatrixDeterminant", "LogMatrixDeterminant", "Lu")
def test_elimination(draw):
    return draw.call(invertible(draw, square_shape(draw), draw.choice(DTYPES)))


@case("MatrixDeterminant", "LogMatrixDeterminant")
def test_singular_determinant(draw):
    values = draw.array([2, 3, 3], draw.choice(WIDE_FLOATS))
    values[0, :, draw.integer(0, 2)] = 0
    return draw.call(draw.input(values))


@case("MatrixInverse", "MatrixSolve")
def test_solve(draw):
    shape, dtype = square_shape(draw), draw.choice(DTYPES)
    right = [right_sides(draw, shape, dtype)] if draw.op == "MatrixSolve" else []
    return draw.call(invertible(draw, shape, dtype), *right, adjoint=draw.flag())


@case("Cholesky")
def test_cholesky(draw):
    values = dominant(draw, square_shape(draw), draw.choice(DTYPES))
    # Where it fails, TensorFlow leaves the upper triangle uninitialised, and marks a complex result in no way.
    if values.dtype.kind != "c" and draw.flag(0.25):
        values[..., -1:, -1:] *= -1
        return tf.linalg.band_part(draw.call(draw.input(values)), -1, 0)
    return draw.call(draw.input(values))


@case("MatrixSquareRoot")
def test_square_root(draw):
    return draw.call(draw.input(dominant(draw, square_shape(draw), draw.choice(DTYPES))))


@case("MatrixTriangularSolve", "BandedTriangularSolve")
def test_triangular_solve(draw):
    (*batch, size, _), dtype, lower = square_shape(draw), draw.choice(DTYPES), draw.flag()
    values = dominant(draw, [*draw.broadcastable(batch), size, size], dtype)
    if "Banded" in draw.op:
        values = draw.array([*values.shape[:-2], draw.integer(1, max(size, 1)), size], dtype, low=1)
    right = right_sides(draw, [*draw.broadcastable(batch), size, size], dtype)
    return draw.call(draw.input(values), right, lower=lower, adjoint=draw.flag())


@case("TridiagonalSolve", "TridiagonalMatMul")
def test_tridiagonal(draw):
    (*batch, size), dtype = draw.shape((1, 3), high=5, empty=False), draw.choice(DTYPES)
    diagonals = draw.array([*batch, 3, size], dtype, low=-1, high=1) + np.array([[0], [4], [0]], dtype)
    right = draw.tensor([*batch, size, draw.integer(1, 3)], dtype)
    if draw.op == "TridiagonalSolve":
        return draw.call(draw.input(diagonals), right, partial_pivoting=draw.flag())
    return draw.call(*map(draw.input, np.split(diagonals, 3, -2)), right)


@case("MatrixSolveLs", unwritable="complex matrices")
def test_least_squares(draw):
    shape, dtype, fast = draw.shape((2, 3), empty=False), draw.choice(DTYPES), draw.flag()
    values = dominant(draw, shape, dtype)
    values[..., 0] *= fast or draw.flag()  # only the slow method takes a deficient rank
    regularizer = draw.operand(draw.choice([0, 0.5]), "float64")
    return draw.call(draw.input(values), right_sides(draw, shape, dtype), regularizer, fast=fast)


@case("Qr")
def test_qr(draw):
    return draw.call(draw.tensor(draw.shape((2, 4), empty=False), draw.choice(DTYPES)), full_matrices=draw.flag())


@case("Svd", rtol=1e-3)  # the vectors of close values are that sensitive
def test_singular_vectors(draw):
    x = draw.tensor(draw.shape((2, 3), high=5, empty=False), draw.choice(WIDE_FLOATS))
    return draw.call(x, full_matrices=draw.flag())


@case("Svd", unwritable="complex matrices")
def test_singular_values(draw):
    x = draw.tensor(draw.shape((2, 3)), draw.choice(DTYPES), edges=draw.flag(0.2))
    return draw.call(x, compute_uv=False)[0]


@case("Svd", unwritable="complex matrices")
def test_pseudo_inverse(draw):
    values, u, v = draw.call(draw.input(dominant(draw, [draw.integer(3, 18), 16], draw.choice(DTYPES)), static=True))
    return tf.matmul(v / values, u, adjoint_b=True)


@case("SelfAdjointEigV2", unwritable="complex matrices", rtol=1e-3)
def test_hermitian_eigen(draw):
    x = draw.tensor(square_shape(draw), draw.choice(DTYPES))
    if draw.flag(0.3):
        return draw.call(x, compute_v=False)[0]
    values, vectors = draw.call(x)
    return values, vectors * tf.math.conj(vectors[..., :1, :])  # free of their signs


@case("Eig", unwritable="Eig", rtol=1e-3)
def test_eigen(draw):
    dtype = draw.choice(COMPLEX)
    values, vectors = draw.call(draw.tensor(square_shape(draw), dtype), Tout=dtype)
    return values, vectors * tf.math.conj(vectors[..., :1, :])  # free of their phases
