"""Factorisations, which come from TensorFlow models and go back to the ops they came from."""

from graphferry.ir.dtypes import INT64
from graphferry.ir.ops.math.complex_numbers import part_dtype
from graphferry.ir.value import Value
from graphferry.mappings.to_tf.builder import TfBuilder
from graphferry.mappings.to_tf.program import TfTensor
from graphferry.mappings.to_tf.registry import to_tf


@to_tf("Cholesky")
def cholesky(t: TfBuilder, x: Value) -> TfTensor:
    return t.Cholesky(x)


@to_tf("TriangularSolve")
def triangular_solve(t: TfBuilder, x: Value, right: Value, *, lower: int) -> TfTensor:
    return t.MatrixTriangularSolve(x, right, lower=bool(lower))


@to_tf("Qr")
def qr(t: TfBuilder, x: Value, *, full: int) -> list[TfTensor]:
    return t.many("Qr", x, full_matrices=bool(full))


@to_tf("Svd")
def svd(t: TfBuilder, x: Value, *, full: int) -> list[TfTensor]:
    return t.many("Svd", x, full_matrices=bool(full))


@to_tf("Eigh")
def eigh(t: TfBuilder, x: Value) -> list[TfTensor]:
    return t.many("SelfAdjointEigV2", x)


@to_tf("Eig")
def eig(t: TfBuilder, x: Value) -> list[TfTensor]:
    """A real matrix is given as it is, which keeps TensorFlow's order of its eigenvalues."""
    cast = x.produced_by("Cast")
    is_real = cast is not None and cast.input(0).dtype == part_dtype(x.dtype)
    return t.many("Eig", cast.input(0) if cast and is_real else x, Tout=x.dtype)


@to_tf("Lu")
def lu(t: TfBuilder, x: Value) -> list[TfTensor]:
    return t.many("Lu", x, output_idx_type=INT64)
