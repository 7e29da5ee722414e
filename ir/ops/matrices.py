"""Matrix products, and other ops on the last two axes."""

import numpy as np

from graphferry.ir import dims, dtypes
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT64, Array
from graphferry.ir.errors import ShapeMismatch
from graphferry.ir.registry import decomposition, infer, kernel
from graphferry.ir.types import Shape, TensorType, broadcast_shapes
from graphferry.ir.value import Value


def product_shape(left: Shape, right: Shape) -> Shape:
    if not left or not right:
        raise ShapeMismatch("a matrix product cannot take a scalar")
    dims.agree(left[-1], right[-2:][0], "the inner dims of a matrix product")
    return (*broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:])


@infer("MatMul")
def infer_matmul(x: Value, y: Value) -> TensorType:
    return x.typed(product_shape(x.shape, y.shape))


@kernel("MatMul", widens=True)
def matmul(x: Array, y: Array) -> Array:
    if x.ndim > 2 and y.ndim == 2 and x.size:  # one large product is faster than a batch of small ones
        return (x.reshape(-1, x.shape[-1]) @ y).reshape(*x.shape[:-1], y.shape[1])
    return np.matmul(x, y)


@infer("Gemm")
def infer_gemm(x: Value, w: Value, bias: Value | None = None, *, transA: int, transB: int) -> TensorType:
    right = w.typed([None, None]).shape if w.maybe_shape is None else w.shape
    if right is None or len(right) != 2:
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
