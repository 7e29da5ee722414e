"""The LAPACK routines that JAX calls on a CPU. Options are character codes; the last result is a status, 0 if sound."""

from collections.abc import Iterable

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT32, is_complex
from graphferry.ir.ops.linalg import matrix_steps as steps
from graphferry.ir.ops.linalg.factorizations import reflection
from graphferry.ir.ops.linalg.matrix_steps import adjoint, column_at, grid, row_at
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.linear_algebra import cholesky, triangular_solve
from graphferry.mappings.from_stablehlo.registry import from_stablehlo
from graphferry.mappings.from_tf.math.linear_algebra import NO_COMPLEX, solve_tridiagonal

_SIGNS = f"{NO_COMPLEX}; a vector may have the other sign"


def _routine(real: str, complex: str = "") -> Iterable[str]:
    return [f"@lapack_{kind}{real if kind in 'sd' else complex or real}_ffi" for kind in "sdcz"]


def _status(b: Builder, x: Value) -> Value:
    return b.full(b.Shape(x, end=-2), 0, INT32)


def _diagonal_length(b: Builder, x: Value) -> Value:
    return b.Min(b.dim(x, -2), b.dim(x, -1))


@from_stablehlo(*_routine("potrf"))
def factor_positive(b: Builder, x: Value, *, uplo: int) -> list[Value]:
    """The other triangle stays as it was, and a failure makes all of the matrix NaN."""
    (rows, columns), factor = grid(b, x), cholesky(b, x, lower=chr(uplo) == "L")
    has_failed = b.IsNaN(b.ReduceSum(steps.real_part(b, factor), [-2, -1], keepdims=0))
    return [b.Where(rows >= columns if chr(uplo) == "L" else rows <= columns, factor, x), b.cast(has_failed, INT32)]


@from_stablehlo(*_routine("trsm"))
def solve_triangular(
    b: Builder, x: Value, right: Value, scale: Value | None = None, *, side: int, uplo: int, trans_x: int, diag: int
) -> Value:
    return triangular_solve(
        b,
        x,
        right * scale if scale else right,
        left_side=chr(side) == "L",
        lower=chr(uplo) == "L",
        unit_diagonal=chr(diag) == "U",
        transpose_a={"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}[chr(trans_x)],
    )


@from_stablehlo(*_routine("getrf"))
def factor_with_pivots(b: Builder, x: Value) -> list[Value]:
    """Unlike the op Lu, it takes any shape, and gives the row, counted from 1, that each step swapped in."""
    (rows, columns), count = grid(b, x), _diagonal_length(b, x)

    def step(k: Value, work: Value, swaps: Value) -> list[Value]:
        column = column_at(b, work, k)
        sizes = b.Abs(b.Real(column)) + b.Abs(b.Imag(column)) if is_complex(x.dtype) else b.Abs(column)
        order = steps.largest_first(b, sizes, rows, k, axis=-2)
        work = steps.permuted(b, work, order, -2)
        pivot = steps.element_at(b, work, k, k)
        multiples = column_at(b, work, k) / b.Where(steps.magnitude(b, pivot) > 0, pivot, 1)
        reduced = b.Where(b.Equal(columns, k), multiples, work - multiples * row_at(b, work, k))
        return [b.Where((rows > k) & (columns >= k), reduced, work), b.Where(b.Equal(rows, k), order, swaps)]

    factors, swaps = steps.repeat(b, count, [x, steps.for_each_matrix(b, x, rows)], step)
    return [factors, b.cast(b.narrow(b.Squeeze(swaps, [-1]), -1, 0, count) + 1, INT32), _status(b, x)]


@from_stablehlo(*_routine("geqrf"))
def factor_by_reflections(b: Builder, x: Value) -> list[Value]:
    """R, with each reflection's normal below the diagonal, and their factors."""
    (rows, columns), count = grid(b, x), _diagonal_length(b, x)

    def step(k: Value, work: Value, factors: Value) -> list[Value]:
        normal, factor = reflection(b, column_at(b, work, k), k)
        work = b.Where(columns >= k, work - factor * normal * (adjoint(b, normal) @ work), work)
        is_here = b.Equal(columns, k)
        return [b.Where(is_here & (rows > k), normal, work), b.Where(is_here, steps.conjugate(b, factor), factors)]

    packed, factors = steps.repeat(b, count, [x, b.narrow(x, -2, 0, 1)], step)
    return [packed, b.narrow(b.Squeeze(factors, [-2]), -1, 0, count)]


@from_stablehlo(*_routine("orgqr", "ungqr"))
def multiply_reflections(b: Builder, packed: Value, factors: Value) -> Value:
    rows, count = grid(b, packed)[0], b.dim(factors, -1)

    def step(turn: Value, q: Value) -> list[Value]:
        k = count - 1 - turn
        normal = b.Where(rows > k, column_at(b, packed, k), b.cast(b.Equal(rows, k), packed.dtype))
        return [q - column_at(b, b.Unsqueeze(factors, [-2]), k) * normal * (adjoint(b, normal) @ q)]

    return steps.repeat(b, count, [steps.identity(b, packed, b.dim(packed, -2), b.dim(packed, -1))], step)[0]


@from_stablehlo(*_routine("syevd", "heevd"), limits=_SIGNS)
def hermitian_eigen(b: Builder, x: Value, *, uplo: int) -> list[Value]:
    values, vectors = b.many("Eigh", x if chr(uplo) == "L" else adjoint(b, x), outputs=2)
    b.note("Eigenvectors may have other signs than JAX's.")
    return [vectors, steps.real_part(b, values), _status(b, x)]


@from_stablehlo(*_routine("gesdd"), limits=_SIGNS)
def singular_values(b: Builder, x: Value, *, mode: int) -> list[Value]:
    values, u, v = b.many("Svd", x, outputs=3, full=chr(mode) == "A")
    if chr(mode) != "N":
        b.note("Singular vectors may have other signs than JAX's.")
    return [x, steps.real_part(b, values), u, adjoint(b, v), _status(b, x)]


@from_stablehlo(*_routine("gtsv"))
def solve_three_diagonals(b: Builder, below: Value, main: Value, above: Value, right: Value) -> list[Value]:
    return [below, main, above, solve_tridiagonal(b, b.stack([above, main, below], -2), right), _status(b, right)]
