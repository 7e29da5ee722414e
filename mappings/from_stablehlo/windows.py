"""Reductions over sliding windows: pooling, running sums, and any other."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import INT64, is_float
from graphferry.ir.tensors import Tensor
from graphferry.ir.types import Ints
from graphferry.ir.value import Value
from graphferry.mappings.from_stablehlo.broadcasts import arranged
from graphferry.mappings.from_stablehlo.idioms import is_same_padding
from graphferry.mappings.from_stablehlo.indexing import scattered_rows
from graphferry.mappings.from_stablehlo.reductions import combiner, is_identity, reduced
from graphferry.mappings.from_stablehlo.registry import HloRegion, Result, from_stablehlo
from graphferry.mappings.from_stablehlo.shapes import padded

_MOST_POOLED_AXES = 3


class _Windows(NamedTuple):
    """Int64 vectors, with an entry for each axis."""

    sizes: Value
    strides: Value
    gaps: Value  # the dilation of the input
    dilations: Value
    low: Value
    high: Value

    @classmethod
    def of(cls, b: Builder, vectors: Sequence[Value], pads: Value) -> "_Windows":
        return cls(*(b.vector([x]) for x in (*vectors, b.Gather(pads, 0, axis=1), b.Gather(pads, 1, axis=1))))

    @classmethod
    def fixed(cls, b: Builder, rank: int, padding: Tensor | None, *vectors: Ints) -> "_Windows":
        pads = b.constant(padding or np.zeros((rank, 2), int))
        return cls.of(b, [b.vector(each or [1] * rank) for each in vectors], pads)

    def by_axis(self) -> list[tuple[Any, ...]]:
        return list(zip(*(x.sizes() or () for x in self), strict=True))

    def active(self) -> list[int]:
        return [axis for axis, each in enumerate(self.by_axis()) if each != (1, 1, 1, 1, 0, 0)]

    def contents(self, b: Builder, x: Value, fill: Value) -> Value:
        """Each window, along further axes after those of `x`: one for each active axis."""
        rank, x = x.rank, padded(b, x, fill, self.low, self.high, self.gaps - 1)
        for axis in self.active():
            size, stride, dilation = (b.Gather(each, axis) for each in (self.sizes, self.strides, self.dilations))
            starts = b.Range(0, b.Max(b.dim(x, axis) - (size - 1) * dilation, 0), stride)
            x = b.move_axis(b.Gather(x, b.Unsqueeze(starts, [1]) + b.arange(size) * dilation, axis=axis), axis + 1, -1)
        assert x.rank == rank + len(self.active())
        return x


@from_stablehlo("reduce_window")
def reduce_window(
    b: Builder,
    *operands: Value,
    regions: Sequence[HloRegion],
    results: Sequence[Result],
    window_dimensions: Ints,
    window_strides: Ints = (),
    base_dilations: Ints = (),
    window_dilations: Ints = (),
    padding: Tensor | None = None,
) -> list[Value]:
    steps = (window_dimensions, window_strides, base_dilations, window_dilations)
    return _reduced(b, operands, _Windows.fixed(b, operands[0].rank, padding, *steps), regions[0], results)


@from_stablehlo("@stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(
    b: Builder, *operands: Value, regions: Sequence[HloRegion], results: Sequence[Result]
) -> list[Value]:
    return _reduced(b, operands[:-5], _Windows.of(b, operands[-5:-1], operands[-1]), regions[0], results)


def _reduced(
    b: Builder, operands: Sequence[Value], windows: _Windows, body: HloRegion, results: Sequence[Result]
) -> list[Value]:
    operands = [b.cast(x, each.dtype) for x, each in zip(operands, [*results, *results], strict=True)]
    inputs, initials = operands[: len(results)], operands[len(results) :]
    x, name = inputs[0], combiner(body, inputs[0].dtype)
    if name is not None and is_identity(initials[0], name) and windows.active():
        y = _running(b, x, windows, name) or _pooled(b, x, windows, name, initials[0])
        if y is not None:
            return [y]
    contents = [windows.contents(b, *pair) for pair in zip(inputs, initials, strict=True)]
    return reduced(b, contents, initials, range(x.rank, contents[0].rank), body)


def _running(b: Builder, x: Value, windows: _Windows, name: str) -> Value | None:
    """A window as long as its axis, with one end padded, gives running totals."""
    axis, *others = windows.active()
    length = x.shape[axis]
    for reverse, pads in enumerate([(length - 1, 0), (0, length - 1)]):
        if not others and name in ("add", "multiply") and windows.by_axis()[axis] == (length, 1, 1, 1, *pads):
            return (b.CumSum if name == "add" else b.CumProd)(x, axis, reverse=reverse)
    return None


def _pooled(b: Builder, x: Value, windows: _Windows, name: str, fill: Value) -> Value | None:
    spatial = windows.active()
    if len(spatial) < x.rank - 2:  # as when an image is pooled along its width alone
        spatial = sorted([*spatial, *(a for a in range(1, x.rank) if a not in spatial)][: x.rank - 2])
    sizes, strides, gaps, dilations, low, high = zip(*(windows.by_axis()[axis] for axis in spatial), strict=True)
    is_fixed = all(isinstance(each, int) for each in (*sizes, *strides, *dilations)) and set(gaps) == {1}
    if not is_float(x.dtype) or name == "multiply" or not is_fixed or len(spatial) > _MOST_POOLED_AXES:
        return None
    pads, is_dense = [*low, *high], set(dilations) == {1}
    attrs: dict[str, Any] = {"kernel_shape": sizes, "strides": strides, "dilations": None if is_dense else dilations}
    # A pool takes no window that lies in the padding alone.
    if is_dense and all(isinstance(pad, int) and 0 <= pad < size for pad, size in zip(pads, sizes * 2, strict=True)):
        attrs["pads"] = pads
    elif is_dense and is_same_padding([x.shape[axis] for axis in spatial], sizes, strides, pads):
        attrs["auto_pad"] = "SAME_UPPER"
    else:
        x = padded(b, x, fill, windows.low, windows.high)
    order = [*(axis for axis in range(x.rank) if axis not in spatial), *spatial]
    added = list(range(2 + len(spatial) - x.rank))
    y = arranged(b, x, range(x.rank), order)
    y = b.Unsqueeze(y, added) if added else y
    if name == "add":
        y = b.AveragePool(y, count_include_pad=1, **attrs)
    else:
        y = b.MaxPool(y, **attrs) if name == "maximum" else -b.MaxPool(-y, **attrs)
    y = arranged(b, b.Squeeze(y, added) if added else y, order, range(x.rank))
    return y * math.prod(sizes) if name == "add" else y


@from_stablehlo("select_and_scatter")
def select_and_scatter(
    b: Builder,
    x: Value,
    source: Value,
    initial: Value,
    *,
    regions: Sequence[HloRegion],
    window_dimensions: Ints,
    window_strides: Ints = (),
    padding: Tensor | None = None,
) -> Value:
    """Each window's elements are tried in order. Padding, whose position is -1, is never chosen."""
    windows = _Windows.fixed(b, x.rank, padding, window_dimensions, window_strides, (), ())
    positions = b.reshape(b.arange(b.Size(x)), b.Shape(x))
    count = math.prod(window_dimensions)
    values, places = (
        b.reshape(windows.contents(b, each, fill), [b.Size(source), count])
        for each, fill in ((x, b.constant(0, x.dtype)), (positions, b.constant(-1, INT64)))
    )
    best, chosen = b.Gather(values, 0, axis=1), b.Gather(places, 0, axis=1)
    for index in range(1, count):
        value, place = b.Gather(values, index, axis=1), b.Gather(places, index, axis=1)
        stays = (place < 0) | ((chosen >= 0) & regions[0].mapped(best, value)[0])
        best, chosen = b.Where(stays, best, value), b.Where(stays, chosen, place)
    start, flat = b.Expand(initial, [b.Size(x)]), b.reshape(source, [b.Size(source)])
    return b.reshape(scattered_rows(b, [start], chosen, chosen >= 0, [flat], regions[1])[0], b.Shape(x))
