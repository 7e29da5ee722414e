"""Pad: negative amounts crop first, and what is left is then extended."""

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dims import Dim
from graphferry.ir.dtypes import INT64, STRING, Array, DType
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.ops.gradient_parts import through_positions, zeros_like
from graphferry.ir.ops.nn.windows import trailing
from graphferry.ir.registry import Gradients, declare, decomposition, gradient, infer, kernel
from graphferry.ir.traits import Trait
from graphferry.ir.types import Ints, TensorType, axis_in
from graphferry.ir.value import Value

declare(Trait.MOVES_DATA, "Pad")


@infer("Pad")
def pad_type(x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None, *, mode: str) -> TensorType:
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise InvalidModel(f"Pad has no mode {mode!r}")
    padded = range(x.rank) if axes is None else axes.ints()
    if padded is None:
        return x.typed([None] * x.rank)
    amounts = pads.sizes() or [None] * (2 * len(padded))
    if len(amounts) != 2 * len(padded):
        raise ShapeMismatch(f"Pad needs {2 * len(padded)} amounts, but gets {len(amounts)}")
    shape: list[Dim | None] = list(x.shape)
    for axis, before, after in zip(padded, amounts, amounts[len(padded) :], strict=False):
        size = None if before is None or after is None else x.shape[axis_in(axis, x.rank)] + before + after
        if isinstance(size, int) and size < 0:
            raise ShapeMismatch(f"Pad crops more than all of axis {axis}")
        shape[axis_in(axis, x.rank)] = size
    return x.typed(shape)


@kernel("Pad")
def pad(x: Array, pads: Array, fill: Array | None = None, axes: Array | None = None, *, mode: str) -> Array:
    amounts = np.zeros((x.ndim, 2), int)
    amounts[slice(None) if axes is None else axes] = pads.reshape(2, -1).T
    crops = np.maximum(-amounts, 0)
    kept = trailing(x, map(slice, crops[:, 0], np.maximum(x.shape - crops[:, 1], 0)))
    shape = np.array(x.shape, int) + amounts.sum(1)
    if not amounts.any():
        return x
    if mode != "constant" and shape.all():
        return np.pad(kept, np.maximum(amounts, 0), mode)  # type: ignore[call-overload]
    result = np.full(shape, blank(x.dtype) if fill is None or not fill.size else fill.flat[0], x.dtype)
    if kept.size:
        starts = np.maximum(amounts[:, 0], 0)
        result[tuple(map(slice, starts, starts + kept.shape))] = kept
    return result


def blank(dtype: DType) -> str | int:
    """What ONNX fills with where nothing else is given."""
    return "" if dtype == STRING else 0


@decomposition("Pad")
def pad_by_gathering(
    b: Builder, x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None, *, mode: str
) -> Value:
    padded = None if axes is None else axes.ints()
    if axes is not None and padded is None:  # spread the amounts over all axes
        amounts = b.Reshape(pads, [2, -1])
        pads = b.ScatterElements(b.full([2, x.rank], 0, INT64), b.Expand(axes, b.Shape(amounts)), amounts, axis=1)
        pads = b.Reshape(pads, [-1])
    padded = list(range(x.rank)) if padded is None else padded
    fill = b.constant(blank(x.dtype), x.dtype) if fill is None else b.reshape(fill, [])
    for index, axis in enumerate(padded):
        before, after = b.Gather(pads, index), b.Gather(pads, index + len(padded))
        if before.ints() == after.ints() == [0]:
            continue
        size = b.dim(x, axis)
        positions = b.Range(-before, size + after, 1)
        if mode == "constant":
            border = b.Expand(fill, _with_unit_axis(b, x, axis))
            x = b.Concat(x, border, axis=axis)
            sources = b.Where((positions < 0) | (positions >= size), size, positions)
        else:
            first = b.Max(-before, 0)
            sources = first + _folded(b, positions - first, size + b.Min(after, 0) - first, mode)
        x = b.Gather(x, sources, axis=axis)
    return x


def _with_unit_axis(b: Builder, x: Value, axis: int) -> Value:
    """The shape of `x`, whose rank may be unknown, with a 1 at `axis`."""
    after = [] if axis == -1 else [b.Shape(x, start=axis + 1)]
    return b.vector([b.Shape(x, end=axis), 1, *after])


def _folded(b: Builder, positions: Value, size: Value, mode: str) -> Value:
    """Where in 0 ... size - 1 each position reads from."""
    if mode == "edge":
        return b.Min(b.Max(positions, 0), size - 1)
    if mode == "wrap":
        return b.Mod(positions, b.Max(size, 1))
    period = b.Max(2 * size - 2, 1)
    phase = b.Mod(positions, period)
    return b.Min(phase, period - phase)


@decomposition("CenterCropPad")
def center_crop_pad(b: Builder, x: Value, shape: Value, *, axes: Ints | None = None) -> Value:
    chosen = list(range(x.rank) if axes is None else axes)
    growth = b.cast(shape, INT64) - b.Gather(b.Shape(x), chosen)
    before = growth / 2  # towards zero, so that an odd element is added or dropped at the end
    return b.Pad(x, b.Concat(before, growth - before, axis=0), None, None if axes is None else chosen)


@gradient("Pad")
def pad_gradient(
    b: Builder,
    dy: Value,
    y: Value,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str,
) -> Gradients:
    if mode != "constant":
        return [through_positions(b, dy, x, lambda positions: b.Pad(positions, pads, None, axes, mode=mode)), None, 0]

    def of_fill() -> Value:
        assert fill is not None
        return b.reshape(b.ReduceSum(dy * b.Pad(zeros_like(b, x), pads, 1, axes)), b.Shape(fill))

    return [b.Pad(dy, -pads, None, axes), None, of_fill]
