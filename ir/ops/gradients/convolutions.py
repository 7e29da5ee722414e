"""Gradients of convolutions. Conv and ConvTranspose each give the other's gradient for its data."""

import math
from collections.abc import Sequence
from typing import Any

from graphferry.ir.builder import Builder
from graphferry.ir.ops.gradients.parts import transposed
from graphferry.ir.ops.nn.convolutions import transposed_crops
from graphferry.ir.ops.nn.windows import (
    Window,
    explicit_pads,
    gather_taps,
    pad_spatially,
    quotient,
    sizes_of,
    windows_of,
)
from graphferry.ir.registry import Gradients, gradient
from graphferry.ir.value import Value


def _sliding(attrs: dict[str, Any]) -> dict[str, Any]:
    return {name: attrs.get(name) for name in ("dilations", "group", "strides")}


def _of_bias(b: Builder, dy: Value, bias: Value | None) -> Value:
    assert bias is not None
    return b.reshape(b.ReduceSum(dy, [0, *range(2, dy.rank)], keepdims=0), b.Shape(bias))


def _of_filters(b: Builder, padded: Value, dy: Value, w: Value, windows: Sequence[Window], group: int) -> Value:
    """The patches of all samples, times the gradient at the place of each."""
    patches = padded
    for index, window in enumerate(windows):
        axis, is_single = 2 + 2 * index, window.size == 1 and window.stride == 1
        patches = b.Unsqueeze(patches, [axis]) if is_single else gather_taps(b, patches, axis, window)
    (filters, *depths), (batch, _, *places) = sizes_of(b, w), sizes_of(b, dy)
    count = batch * math.prod(places)
    patches = b.Transpose(patches, perm=[1, *range(2, patches.rank, 2), 0, *range(3, patches.rank, 2)])
    slopes = b.reshape(b.move_axis(dy, 1, 0), [group, quotient(filters, group), count])
    return b.reshape(slopes @ transposed(b, b.reshape(patches, [group, math.prod(depths), count])), b.Shape(w))


@gradient("Conv")
def conv(b: Builder, dy: Value, y: Value, x: Value, w: Value, bias: Value | None = None, **attrs: Any) -> Gradients:
    windows = windows_of(attrs, sizes_of(b, w)[2:])
    pads = explicit_pads(b, x, windows)

    def of_data() -> Value:
        befores, afters = [before for before, _ in pads], []
        for window, (before, after), length, places in zip(
            windows, pads, sizes_of(b, x)[2:], sizes_of(b, y)[2:], strict=True
        ):
            # A stride may stop short of the end.
            afters.append(after if window.stride == 1 else (places - 1) * window.stride + window.span - before - length)
        if all(isinstance(crop, int) for crop in (*befores, *afters)):
            crops, extras = [*befores, *(max(crop, 0) for crop in afters)], [max(-crop, 0) for crop in afters]
            return b.ConvTranspose(dy, w, pads=crops, output_padding=extras, **_sliding(attrs))
        whole = b.ConvTranspose(dy, w, **_sliding(attrs))
        return pad_spatially(b, whole, [(-before, -after) for before, after in zip(befores, afters, strict=True)])

    return [
        of_data,
        lambda: _of_filters(b, pad_spatially(b, x, pads), dy, w, windows, attrs["group"]),
        lambda: _of_bias(b, dy, bias),
    ]


@gradient("ConvTranspose")
def conv_transpose(
    b: Builder, dy: Value, y: Value, x: Value, w: Value, bias: Value | None = None, **attrs: Any
) -> Gradients:
    windows = windows_of(attrs, sizes_of(b, w)[2:])
    whole = pad_spatially(b, dy, transposed_crops(sizes_of(b, x)[2:], windows, attrs))
    return [
        lambda: b.Conv(whole, w, **_sliding(attrs)),
        lambda: _of_filters(b, whole, x, w, windows, attrs["group"]),
        lambda: _of_bias(b, dy, bias),
    ]
