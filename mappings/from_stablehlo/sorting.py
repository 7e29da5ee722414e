"""Sorting with any comparator, and the largest elements."""

from collections.abc import Sequence

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import BOOL, INT32, INT64, is_complex, is_float
from graphferry.ir.errors import Unsupported
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.registry import HloRegion, Result, from_stablehlo

_UNORDERED_NAN = "where NaN comes is left to the runtime"


@from_stablehlo("sort", limits="a comparator other than JAX's own needs memory for each pair of elements")
def sort(b: Builder, *inputs: Value, regions: Sequence[HloRegion], dimension: int = -1) -> list[Value]:
    """Always stable."""
    axis, formula = dimension % inputs[0].rank, regions[0].formulas()[0]
    count = next((n for n in range(1, len(inputs) + 1) if formula == _lexicographic(inputs[:n])), None)
    order = _by_pairs(b, inputs, axis, regions[0]) if count is None else _by_keys(b, inputs[:count], axis)
    return [b.GatherElements(x, order, axis=axis) for x in inputs]


def _lexicographic(keys: Sequence[Value]) -> str:
    """The comparator that JAX writes. It takes all zeros as one, and all NaNs as one that comes last."""
    formula = ""
    for at, key in reversed(list(enumerate(keys))):
        sides, mark = [f"x{2 * at}", f"x{2 * at + 1}"], ""
        if is_float(key.dtype):
            zero = np.zeros((), key.dtype)
            sides, mark = [f"select(NE({x},{x}),nan,select(EQ({x},{zero}),{zero},{x}))" for x in sides], "!"
        less, equal = (f"{name}{mark}({','.join(sides)})" for name in ("LT", "EQ"))
        formula = f"or({less},and({equal},{formula}))" if formula else less
    return "" if any(is_complex(key.dtype) for key in keys) else formula


def _by_keys(b: Builder, keys: Sequence[Value], axis: int) -> Value:
    """One stable pass for each key, from the last to the first."""
    order = None
    for key in reversed(keys):
        for part in (b.Where(b.IsNaN(key), np.inf, key), b.IsNaN(key)) if is_float(key.dtype) else (key,):
            part = b.cast(part, INT32) if part.dtype == BOOL else part
            step = _ascending(b, b.GatherElements(part, order, axis=axis) if order else part, axis)
            order = b.GatherElements(order, step, axis=axis) if order else step
    assert order is not None
    return order


def _ascending(b: Builder, x: Value, axis: int) -> Value:
    return b.many("TopK", x, b.Shape(x, start=axis, end=axis + 1), axis=axis, largest=0, outputs=2)[1]


def _by_pairs(b: Builder, inputs: Sequence[Value], axis: int, less: HloRegion) -> Value:
    """An element's place is the number of those that are less than it."""
    pairs = [b.Unsqueeze(x, [at]) for x in inputs for at in (axis, axis + 1)]
    shape = b.Max(b.Shape(pairs[0]), b.Shape(pairs[1]))
    is_less = b.Expand(less.mapped(*pairs)[0], shape * b.Min(b.Shape(pairs[0]) * b.Shape(pairs[1]), 1))
    places = b.ReduceSum(b.cast(is_less, INT64), [axis + 1], keepdims=0)
    return _ascending(b, b.reshape(places, b.Shape(inputs[0])), axis)


@from_stablehlo("chlo.top_k", "@mhlo.topk", "@stablehlo.dynamic_top_k", limits=_UNORDERED_NAN)
def top_k(b: Builder, x: Value, count: Value | None = None, *, k: int = 0, largest: bool = True) -> list[Value]:
    keys = b.cast(x, INT32) if x.dtype == BOOL else x
    values, indices = b.many("TopK", keys, b.vector([count or k]), axis=-1, largest=largest, outputs=2)
    return [b.cast(values, x.dtype), b.cast(indices, INT32)]


@from_stablehlo("@ApproxTopK", "@stablehlo.dynamic_approx_top_k", limits=f"exact, as on a CPU; {_UNORDERED_NAN}")
def approximate_top_k(
    b: Builder, x: Value, payload: Value, *rest: Value, reduction_dim: int, regions: Sequence[HloRegion], result: Result
) -> list[Value]:
    """After the two initial values may come k."""
    count = result.shape[reduction_dim]
    if count is None and len(rest) < 3:
        raise Unsupported("an approximate top k of a dynamic axis must be aggregated", remedy="Set aggregate_to_topk.")
    count = rest[2] if count is None else count
    largest = regions[0].formulas()[0].startswith("GT")
    values, order = b.many("TopK", x, b.vector([count]), axis=reduction_dim, largest=largest, outputs=2)
    return [values, b.GatherElements(payload, order, axis=reduction_dim)]
