"""StableHLO's own factorisation, solver and Fourier transform."""

from graphferry.ir.builder import Builder
from graphferry.ir.ops.linalg.matrix_steps import adjoint, conjugate, grid
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.registry import from_stablehlo
from graphferry.mappings.from_tf.math import linear_algebra, signals


@from_stablehlo("cholesky")
def cholesky(b: Builder, x: Value, *, lower: bool = False) -> Value:
    return linear_algebra.cholesky(b, x) if lower else adjoint(b, linear_algebra.cholesky(b, adjoint(b, x)))


@from_stablehlo("triangular_solve")
def triangular_solve(
    b: Builder, x: Value, right: Value, *, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> Value:
    """Solving from the right is solving the transposed system from the left."""
    x = b.Where(b.Equal(*grid(b, x)), 1, x) if unit_diagonal else x
    x = conjugate(b, x) if transpose_a == "ADJOINT" else x
    if (transpose_a == "NO_TRANSPOSE") != left_side:
        x, lower = b.move_axis(x, -1, -2), not lower
    right = right if left_side else b.move_axis(right, -1, -2)
    y = linear_algebra.solve_triangular(b, x, right, lower=lower, adjoint=False)
    return y if left_side else b.move_axis(y, -1, -2)


@from_stablehlo("fft")
def fourier_transform(b: Builder, x: Value, *, fft_type: str, fft_length: Ints) -> Value:
    return signals.transform(b, x, b.vector(fft_length), op=fft_type + ["", "2D", "3D"][len(fft_length) - 1])
