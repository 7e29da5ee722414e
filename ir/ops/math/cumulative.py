"""Running sums and products along an axis."""

from collections.abc import Callable

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, Array, lowest
from graphferry.ir.registry import Gradients, declare, gradient, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value

declare(Trait.ADDITIVE, "CumSum")
declare(Trait.MODULAR, "CumProd", "CumSum")


@infer("CumSum", "CumProd", "LogCumSumExp")
def cumulative_type(x: Value, axis: Value | None = None) -> TensorType:
    return x.typed(x.maybe_shape)


def _accumulator(combine: np.ufunc) -> Callable[..., Array]:
    def accumulate(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
        rows = np.moveaxis(x, axis.item(), 0)[:: -1 if reverse else 1]
        if exclusive:
            rows = np.concatenate([np.full_like(rows[:1], combine.identity), rows[:-1]])
        return np.moveaxis(combine.accumulate(rows, dtype=x.dtype)[:: -1 if reverse else 1], 0, axis.item())

    return accumulate


kernel("CumSum", widens=True)(_accumulator(np.add))
kernel("CumProd", widens=True)(_accumulator(np.multiply))


@kernel("LogCumSumExp", widens=True)
def log_cum_sum_exp(x: Array, *, axis: int) -> Array:
    return np.logaddexp.accumulate(x, axis)


@gradient("CumSum")
def cum_sum_gradient(b: Builder, dy: Value, y: Value, x: Value, axis: Value, *, exclusive: int, reverse: int) -> Value:
    return b.CumSum(dy, axis, exclusive=exclusive, reverse=not reverse)


@gradient("CumProd")
def cum_prod_gradient(
    b: Builder, dy: Value, y: Value, x: Value, axis: Value, *, exclusive: int, reverse: int
) -> Gradients:
    """Nothing is divided by a zero: the products are taken again without the first, and later ones have no effect."""
    is_zero = b.Equal(x, 0)
    is_first = is_zero & b.Equal(b.CumSum(b.cast(is_zero, INT64), axis, reverse=reverse), 1)
    skipping = b.CumProd(b.Where(is_first, 1, x), axis, exclusive=exclusive, reverse=reverse)
    at_first, elsewhere = (
        b.CumSum(dy * products, axis, exclusive=exclusive, reverse=not reverse) for products in (skipping, y)
    )
    return b.Where(is_first, at_first, elsewhere / b.Where(is_zero, 1, x))


@gradient("LogCumSumExp")
def log_cum_sum_exp_gradient(b: Builder, dy: Value, y: Value, x: Value, *, axis: int) -> Gradients:
    """The sum stays in logarithms, where it cannot overflow, so each sign of `dy` is taken on its own."""

    def positive_part(terms: Value) -> Value:
        logs = b.Where(terms > 0, b.Log(b.Where(terms > 0, terms, 1)) - y, lowest(x.dtype))
        return b.Exp(x + b.flip(b.LogCumSumExp(b.flip(logs, [axis]), axis=axis), [axis]))

    return positive_part(dy) - positive_part(-dy)
