"""Slice and Pad."""

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import END, Builder
from graphferry.ir.dtypes import INT32, INT64
from graphferry.ir.graph import Node
from graphferry.ir.ops.arrays.shapes import count_of
from graphferry.ir.passes.matching import scalar_of
from graphferry.ir.value import Value
from graphferry.mappings.lowerings.axes import pad_every_axis
from graphferry.mappings.to_lite.calls import BuiltinCall, builtin, builtin_like, call, int32, ints
from graphferry.mappings.to_lite.kernels import KERNELS, carrier
from graphferry.mappings.to_lite.registry import restatement, to_lite

_FAR = 2**30  # beyond any size, and a kernel can still add one to it


def _constant_bounds(node: Node) -> list[tuple[int, int, int]] | None:
    """The start, end and step along each axis, within the axis where its size is known."""
    x, starts, ends, axes, steps = (node.optional_input(at) for at in range(5))
    assert x is not None and starts is not None and ends is not None
    first, last, count = starts.ints(), ends.ints(), count_of(starts) or 0
    chosen, strides = range(count) if axes is None else axes.ints(), [1] * count if steps is None else steps.ints()
    if first is None or last is None or chosen is None or strides is None or x.maybe_shape is None or not x.rank:
        return None
    given = {axis % x.rank: bounds for axis, *bounds in zip(chosen, first, last, strides, strict=True)}
    found = []
    for axis, size in enumerate(x.shape):
        start, end, step = (max(-_FAR, min(bound, _FAR)) for bound in given.get(axis, (0, END, 1)))
        if isinstance(size, int):
            start, end, _ = slice(max(start, -size), end, step).indices(size)
            end = -size - 1 if end < 0 else end
        elif step < 0 and start < -1:  # before the first element, ONNX starts at it and the kernel gives nothing
            return None
        # XNNPACK reads an end of 0 as no end, but leaves alone what has a step.
        found.append((start, end, 2 if end == 0 and step == 1 else step))
    return found


@to_lite("Slice")
def block(x: Value, *_: Value | None, node: Node) -> BuiltinCall | None:
    bounds = _constant_bounds(node)
    if bounds is None or x.static_shape is None or any(step != 1 for _, _, step in bounds):
        return None
    return call(
        "SLICE", x, ints([start for start, _, _ in bounds]), ints([max(end - start, 0) for start, end, _ in bounds])
    )


@to_lite("Slice")
def strided_slice(x: Value, *_: Value | None, node: Node) -> BuiltinCall | None:
    if (bounds := _constant_bounds(node)) is None:
        return None
    is_open = [end == _FAR and step > 0 for _, end, step in bounds]
    starts, ends, steps = ints(bounds).T
    mask = sum(flag << axis for axis, flag in enumerate(is_open))
    return call("STRIDED_SLICE", x, starts, np.where(is_open, 0, ends).astype(INT32), steps, end_mask=mask)


@restatement("Slice")
def slice_at_computed_bounds(
    b: Builder,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
    *,
    node: Node,
) -> Value | None:
    if count_of(starts) == 0:
        return x
    if _constant_bounds(node) is not None:
        return None
    rank = b.rank(x)
    chosen = b.arange(b.Size(starts)) if axes is None else b.Mod(b.vector([axes]), rank)
    sources = b.ScatterElements(b.full([rank], 0, INT64), chosen, b.arange(b.Size(chosen)) + 1)

    def spread(given: Value | None, default: int) -> Value:
        if given is None:
            return b.full([rank], default, INT32)
        vector, sizes = b.vector([given]), given.sizes() or [None]
        if any(size is None or (isinstance(size, int) and abs(size) > _FAR) for size in sizes):
            vector = b.Clip(vector, -_FAR, _FAR)
        if sources.ints() == list(range(1, (count_of(vector) or 0) + 1)):
            return int32(b, vector)
        return b.Gather(int32(b, default, vector), b.Abs(sources))

    first = spread(starts, 0)
    if steps is not None and min(steps.ints() or [0]) <= 0:
        first = b.Max(first, -int32(b, b.Shape(x)))
    return builtin_like(b, "STRIDED_SLICE", [x, first, spread(ends, _FAR), spread(steps, 1)], node.output)


def _has_fill(fill: Value | None) -> bool:
    return fill is not None and count_of(fill) != 0 and scalar_of(fill) != 0


@to_lite("Pad")
def pad(
    x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None, *, mode: str
) -> BuiltinCall | None:
    known = pads.ints()
    if not known or axes is not None or min(known) < 0:
        return None
    pairs = ints(known).reshape(2, -1).T
    if mode == "constant":
        return call("PADV2", x, pairs, fill) if _has_fill(fill) else call("PAD", x, pairs)
    fits = all(not isinstance(size, int) or pair.max() < size for size, pair in zip(x.shape, pairs, strict=True))
    return call("MIRROR_PAD", x, pairs, mode="REFLECT") if mode == "reflect" and fits else None


@restatement("Pad")
def crop_and_pad(
    b: Builder, x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None, *, mode: str, node: Node
) -> Value | None:
    if axes is not None:
        return pad_every_axis(b, x, pads, fill, axes, mode=mode)
    known = pads.ints()
    if known is not None and not any(known):
        return x
    if known is not None and min(known) < 0:
        crops, count = [min(amount, 0) for amount in known], len(known) // 2
        kept = b.Slice(x, [-crop for crop in crops[:count]], [crop or END for crop in crops[count:]])
        is_whole = mode != "constant" or all(
            min(pair) >= 0 or max(pair) <= 0 for pair in zip(known, known[count:], strict=False)
        )
        if is_whole or (
            x.static_shape is not None
            and all(-crop <= size for crop, size in zip(crops, x.static_shape * 2, strict=True))
        ):
            return b.Pad(kept, [max(amount, 0) for amount in known], fill, mode=mode)
    kernel = KERNELS["PAD"]
    if known is not None or mode != "constant" or carrier(x.dtype).name not in kernel.versions:
        return None
    if (count_of(pads) or 2 * x.rank) > 2 * kernel.highest_rank:
        return None
    may_crop = not all(amount is not None and dims.is_nonnegative(amount) for amount in pads.sizes() or [None])
    sides = b.reshape(pads, [2, b.Size(pads) / 2])
    pairs = b.Transpose(b.cast(b.Max(sides, 0) if may_crop else sides, INT32), perm=[1, 0])
    inputs = [x, pairs, b.reshape(fill, [])] if fill is not None and _has_fill(fill) else [x, pairs]
    op = "PADV2" if len(inputs) > 2 else "PAD"
    if not may_crop:
        return builtin_like(b, op, inputs, node.output)
    y = builtin(b, op, inputs, x.dtype, None if x.maybe_shape is None else [None] * x.rank)
    before, after = (b.Gather(b.Max(-sides, 0), side) for side in (0, 1))
    return b.Slice(y, before, b.Shape(y) - after)
