"""Reductions with any body. Those that an IR op computes are told by their formulas."""

import functools
import re
from collections.abc import Sequence

import numpy as np

from graphferry.ir import dtypes
from graphferry.ir.builder import END, Builder
from graphferry.ir.dtypes import BOOL, INT32, DType
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.broadcasts import Operand, arranged, compact, spread
from graphferry.mappings.from_stablehlo.registry import HloRegion, Result, Takes, from_stablehlo

REDUCERS = {"add": "ReduceSum", "multiply": "ReduceProd", "maximum": "ReduceMax", "minimum": "ReduceMin"}
_ON_BOOLEANS = {"or": "maximum", "add": "maximum", "and": "minimum", "multiply": "minimum"}


def combiner(body: HloRegion, dtype: DType) -> str | None:
    """The key in REDUCERS of the one op that `body` is."""
    found = re.fullmatch(r"(\w+)\((?:x0,x1|x1,x0)\)", " ".join(body.formulas()))
    name = found and (_ON_BOOLEANS.get(found[1], found[1]) if dtype == BOOL else found[1])
    return name if name in REDUCERS else None


def is_identity(initial: Value, name: str) -> bool:
    known, dtype = initial.constant(), initial.dtype
    if name in ("add", "multiply"):
        return known is not None and known == (name == "multiply")
    bound = dtypes.lowest if name == "maximum" else dtypes.highest
    return known is not None and not dtypes.is_complex(dtype) and known == bound(dtype)


@from_stablehlo("reduce", takes=Takes.BROADCASTS)
def reduce(
    b: Builder, *operands: Operand, dimensions: Ints, regions: Sequence[HloRegion], results: Sequence[Result]
) -> list[Value]:
    values = [b.cast(spread(b, x), each.dtype) for x, each in zip(operands, [*results, *results], strict=True)]
    inputs, initials = values[: len(results)], values[len(results) :]
    if len(inputs) == 2 and len(dimensions) == 1 and _counts_along(operands[1], dimensions[0]):
        found = _arg_extreme(b, inputs, initials, dimensions[0], regions[0])
        if found is not None:
            return found
    return reduced(b, inputs, initials, sorted(dimensions), regions[0])


def reduced(b: Builder, inputs: Sequence[Value], initials: Sequence[Value], axes: Ints, body: HloRegion) -> list[Value]:
    x, name = inputs[0], combiner(body, inputs[0].dtype)
    if name is None or (dtypes.is_complex(x.dtype) and name != "add"):
        return _pairwise(b, inputs, initials, axes, body)
    if all(x.shape[axis] == 1 for axis in axes):
        y = b.Squeeze(x, list(axes)) if axes else x
    else:
        y = b.emit(REDUCERS[name], [x, list(axes)], {"keepdims": 0})[0]
    return [y] if is_identity(initials[0], name) else body.mapped(initials[0], y)


def _pairwise(
    b: Builder, inputs: Sequence[Value], initials: Sequence[Value], axes: Ints, body: HloRegion
) -> list[Value]:
    """Neighbours are combined until one is left, which keeps their order and takes few steps."""
    rank, sizes = inputs[0].rank, b.dims(inputs[0])
    kept = [axis for axis in range(rank) if axis not in axes]
    rest = [sizes[axis] for axis in kept]
    count = functools.reduce(b.Mul, (sizes[axis] for axis in axes), b.constant(1))
    rows = [
        b.Concat(b.Expand(first, b.vector([1, *rest])), b.reshape(x, [count, *rest]), axis=0)
        for x, first in zip((arranged(b, x, range(rank), [*axes, *kept]) for x in inputs), initials, strict=True)
    ]

    def halve(*parts: Value) -> list[Value]:
        even = b.dim(parts[0], 0) / 2 * 2
        sides = [b.Slice(x, [start], [even], [0], [2]) for start in (0, 1) for x in parts]
        combined = (b.Expand(y, b.Shape(sides[0])) for y in body.mapped(*sides))
        return [b.Concat(y, b.narrow(x, 0, even, END), axis=0) for x, y in zip(parts, combined, strict=True)]

    def step(_turn: Value, _again: Value, *parts: Value) -> list[Value]:
        halves = halve(*parts)
        return [b.dim(halves[0], 0) > 1, *halves]

    if count.tensor is None:
        rows = b.loop(None, count > 0, rows, step)
    while count.tensor is not None and rows[0].shape[0] != 1:
        rows = halve(*rows)
    return [b.reshape(x, rest) for x in rows]


def _counts_along(x: Operand, axis: int) -> bool:
    """Whether `x` is an iota."""
    steps = compact(x)
    if steps.rank != x.rank - axis or any(size != 1 for size in steps.shape[1:]) or steps.shape[0] == 1:
        return False
    if (known := steps.constant()) is not None:
        return np.array_equal(known.ravel(), np.arange(known.size))
    while node := steps.produced_by("Unsqueeze", "Cast"):
        steps = node.input(0)
    counter = steps.produced_by("Range")
    return counter is not None and [counter.input(0).ints(), counter.input(2).ints()] == [[0], [1]]


def _arg_extreme(
    b: Builder, inputs: Sequence[Value], initials: Sequence[Value], axis: int, body: HloRegion
) -> list[Value] | None:
    """JAX's argmax and argmin: the first NaN wins, or else the first of the best."""
    x = inputs[0]
    for direction, name, op in (("GT", "maximum", "ArgMax"), ("LT", "minimum", "ArgMin")):
        wins = f"or({direction}(x0,x2),NE(x0,x0))"
        formulas = [f"select({wins},x0,x2)", f"select(or({wins},and(EQ(x0,x2),LT(x1,x3))),x1,x3)"]
        if body.formulas() == formulas and is_identity(initials[0], name) and initials[1].ints() == [0]:
            index = b.emit(op, [b.cast(x, INT32) if x.dtype == BOOL else x], {"axis": axis, "keepdims": 0})[0]
            if dtypes.is_float(x.dtype):
                flags = b.cast(b.IsNaN(x), INT32)
                has_nan = b.ReduceMax(flags, [axis], keepdims=0) > 0
                index = b.Where(has_nan, b.ArgMax(flags, axis=axis, keepdims=0), index)
            best = b.Squeeze(b.GatherElements(x, b.Unsqueeze(index, [axis]), axis=axis), [axis])
            return [best, b.cast(index, inputs[1].dtype)]
    return None


@from_stablehlo("map")
def map_elements(b: Builder, *inputs: Value, regions: Sequence[HloRegion]) -> Value:
    return b.Expand(regions[0].mapped(*inputs)[0], b.Shape(inputs[0]))
