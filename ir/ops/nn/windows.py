"""The arithmetic of sliding windows, for convolutions and pools.

Each formula takes plain ints (kernels), symbolic dims (inference) or int64 scalars of a graph (decompositions).
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphferry.ir import dims
from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import Array
from graphferry.ir.errors import InvalidModel, ShapeMismatch
from graphferry.ir.graph import Attributes
from graphferry.ir.value import Value, active_builder

Size: TypeAlias = Any  # an int, a symbolic dim or a Value; a formula gives the kind that it is given
_MOST_PADDING = 1 << 22  # elements; a tiny model must not fill the memory while it is folded
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


class Window(NamedTuple):
    """How a window slides along one axis."""

    size: Size
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    auto_pad: str = "NOTSET"
    ceil_mode: bool = False

    @property
    def span(self) -> Size:
        """The distance that the window covers, holes included."""
        return (self.size - 1) * self.dilation + 1

    @property
    def is_same(self) -> bool:
        return self.auto_pad.startswith("SAME")

    def pads(self, length: Size) -> tuple[Size, Size]:
        """The padding before and after an axis of `length`, with `auto_pad` worked out."""
        if not self.is_same:
            return self.before, self.after
        if self.stride == 1 or self.span == 1:
            total = self.span - 1
        else:
            total = at_least_zero((self.places(length) - 1) * self.stride + self.span - length)
        return self.split(total)

    def split(self, total: Size) -> tuple[Size, Size]:
        half = quotient(total, 2)
        return (half, total - half) if self.auto_pad == "SAME_UPPER" else (total - half, half)

    def reach(self, length: Size) -> tuple[Size, Size]:
        """`pads`, lengthened so that a VALID window without `ceil_mode` stops at the same places."""
        if self.ceil_mode and not self.is_same:
            # No window may start beyond the input, hence the cap.
            return self.before, min(self.after + self.stride - 1, self.span - 1)
        return self.pads(length)

    def places(self, length: Size) -> Size:
        """The size of the output."""
        if self.is_same:
            return quotient(length + (self.stride - 1), self.stride)
        count = quotient(length + (sum(self.reach(length)) + self.stride - self.span), self.stride)
        if isinstance(count, int) and count < 0:
            raise ShapeMismatch(f"a window that spans {self.span} does not fit an axis of size {length}")
        return count


def quotient(size: Size, divisor: Size) -> Size:
    """`size // divisor`, for a size that is not negative."""
    if divisor == 1:
        return size
    return size / divisor if isinstance(size, Value) or isinstance(divisor, Value) else size // divisor


def at_least_zero(size: Size) -> Size:
    return active_builder.get().emit("Max", [size, 0])[0] if isinstance(size, Value) else dims.maximum(size, 0)


def per_axis(attrs: Attributes, name: str, count: int, least: int) -> Sequence[int]:
    """An attribute that holds `count` ints, each `least` unless it is given."""
    numbers: Sequence[int] = attrs.get(name) or (least,) * count
    if len(numbers) != count or min(numbers, default=least) < least:
        raise InvalidModel(f"{name} must hold {count} numbers of {least} or more, but is {list(numbers)}")
    return numbers


def windows_of(attrs: Attributes, kernel_shape: Sequence[Size] | None = None) -> list[Window]:
    """A window for each spatial axis, from the attributes of a Conv or a pool."""
    if kernel_shape is None:
        kernel_shape = per_axis(attrs, "kernel_shape", len(attrs["kernel_shape"]), 1)
    count = len(kernel_shape)
    auto_pad = attrs.get("auto_pad") or "NOTSET"
    if auto_pad not in _AUTO_PADS:
        raise InvalidModel(f"auto_pad must be one of {', '.join(_AUTO_PADS)}, but is {auto_pad!r}")
    pads = per_axis(attrs if auto_pad == "NOTSET" else {}, "pads", 2 * count, 0)
    strides, dilations = per_axis(attrs, "strides", count, 1), per_axis(attrs, "dilations", count, 1)
    columns = zip(kernel_shape, strides, dilations, pads[:count], pads[count:], strict=True)
    return [Window(*column, auto_pad, bool(attrs.get("ceil_mode"))) for column in columns]


def output_sizes(shape: Sequence[Size], windows: Sequence[Window]) -> list[Size]:
    """The spatial sizes that windows leave of a channels-first `shape`."""
    if len(shape) != len(windows) + 2:
        raise ShapeMismatch(f"a window of {len(windows)} dims needs rank {len(windows) + 2}, but gets {len(shape)}")
    return [window.places(length) for window, length in zip(windows, shape[2:], strict=True)]


def size_of(b: Builder, x: Value, axis: int) -> int | Value:
    """The size of an axis: an int if it is static, else a scalar that is computed when the graph runs."""
    size = None if x.maybe_shape is None else x.shape[axis]
    return size if isinstance(size, int) else b.dim(x, axis)


def sizes_of(b: Builder, x: Value) -> list[Size]:
    return [size_of(b, x, axis) for axis in range(x.rank)]


def explicit_pads(
    b: Builder,
    x: Value,
    windows: Sequence[Window],
    formula: Callable[[Window, Size], tuple[Size, Size]] = Window.reach,
) -> list[tuple[Size, Size]]:
    """What to put before and after each spatial axis so that VALID windows give the same result.

    They are ints where possible, else scalars that are computed when the graph runs.
    """
    pairs = []
    for axis, window in enumerate(windows, 2):
        is_static_window = isinstance(window.size, int) and x.maybe_shape is not None
        pair = formula(window, x.shape[axis]) if is_static_window else None
        is_static = pair is not None and all(isinstance(amount, int) for amount in pair)
        pairs.append(pair if pair and is_static else formula(window, size_of(b, x, axis)))
    return pairs


def pad_spatially(b: Builder, x: Value, pairs: Sequence[tuple[Size, Size]], fill: float = 0) -> Value:
    """Pad the spatial axes of a channels-first `x`. A negative amount crops."""
    amounts = [amount for side in zip((0, 0), (0, 0), *pairs, strict=True) for amount in side]
    if all(amount == 0 for amount in amounts):
        return x
    return b.Pad(x, amounts, b.constant(fill, x.dtype) if fill else None)


def tap_positions(b: Builder, window: Window, places: Size) -> Value:
    """Where each tap of the window falls in the padded axis, as int64 `[taps, places]`."""
    return b.Unsqueeze(b.arange(window.size) * window.dilation, [1]) + b.arange(places) * window.stride


def tap_grids(b: Builder, windows: Sequence[Window], places: Sequence[Size]) -> Iterator[Value]:
    """`tap_positions` for each axis, shaped to broadcast to `[*taps, *places]`."""
    for axis, (window, count) in enumerate(zip(windows, places, strict=True)):
        shape: list[Size] = [1] * (2 * len(windows))
        shape[axis], shape[axis + len(windows)] = window.size, count
        yield b.reshape(tap_positions(b, window, count), shape)


def gather_taps(b: Builder, padded: Value, axis: int, window: Window) -> Value:
    """Replace an axis that is padded already by the two axes `[taps, places]`."""
    places = Window(window.size, window.stride, window.dilation).places(size_of(b, padded, axis))
    return b.Gather(padded, tap_positions(b, window, places), axis=axis)


def trailing(x: Array, slices: Iterable[slice]) -> Array:
    """A view of `x` with its last axes sliced."""
    index: Any = (..., *slices)
    return x[index]


def pad_array(x: Array, pairs: Sequence[tuple[int, int]], fill: float = 0) -> Array:
    """Pad the trailing axes. Several times faster than `np.pad`."""
    if not any(map(any, pairs)):
        return x
    leading, lengths = x.shape[: -len(pairs)], x.shape[-len(pairs) :]
    shape = (*leading, *(n + sum(pair) for n, pair in zip(lengths, pairs, strict=True)))
    if math.prod(shape) > _MOST_PADDING + 1024 * x.size:
        raise ValueError(f"its pads are out of all proportion: they turn the shape {x.shape} into {shape}")
    padded = np.full(shape, fill, x.dtype)
    trailing(padded, (slice(before, before + n) for n, (before, _) in zip(lengths, pairs, strict=True)))[...] = x
    return padded


def tap_slices(windows: Sequence[Window], places: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    """For each tap in row-major order, the elements of the padded axes that it visits."""
    return itertools.product(
        *(
            [slice(start, start + count * w.stride, w.stride) for start in range(0, w.span, w.dilation)]
            for w, count in zip(windows, places, strict=True)
        )
    )
