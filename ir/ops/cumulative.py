"""Running sums and products along an axis."""

from collections.abc import Callable

import numpy as np

from graphferry.ir.dtypes import Array
from graphferry.ir.registry import infer, kernel
from graphferry.ir.types import TensorType
from graphferry.ir.value import Value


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
