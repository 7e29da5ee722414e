"""Data formats and sliding windows, as convolutions, pools and patches share them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from graphferry.ir.builder import Builder
from graphferry.ir.errors import InvalidModel, ShapeMismatch, Unsupported
from graphferry.ir.ops.nn import windows
from graphferry.ir.ops.nn.windows import Size, at_least_zero, size_of, sizes_of
from graphferry.ir.types import Ints
from graphferry.ir.value import Value

T = TypeVar("T")


def fixed_size(x: Value, axis: int, what: str) -> int:
    dim = x.shape[axis]
    if not isinstance(dim, int):
        raise Unsupported(f"{what} must be fixed", remedy="Fix it with --shape NAME=DIMS, or shapes= in Python.")
    return dim


def ranked(b: Builder, x: Value, rank: int) -> Value:
    """`x` with the rank that an op requires of it."""
    if x.maybe_shape is None:
        return b.reshape(x, [b.dim(x, axis) for axis in range(rank)])
    if x.rank != rank:
        raise ShapeMismatch(f"an input must have rank {rank}, but has rank {x.rank}")
    return x


@dataclass(frozen=True)
class DataFormat:
    rank: int
    is_channels_first: bool = False

    @staticmethod
    def parse(data_format: str) -> DataFormat:
        if data_format not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
            raise Unsupported(f"the data format {data_format} is not supported")
        return DataFormat(len(data_format), data_format[1] == "C")

    @property
    def channel_axis(self) -> int:
        return 1 if self.is_channels_first else self.rank - 1

    def to_channels_first(self, b: Builder, x: Value) -> Value:
        return b.move_axis(ranked(b, x, self.rank), self.channel_axis, 1)

    def from_channels_first(self, b: Builder, x: Value) -> Value:
        return b.move_axis(x, 1, self.channel_axis)

    def spatial(self, per_axis: Sequence[T]) -> list[T]:
        if len(per_axis) != self.rank:
            raise InvalidModel(f"expected an entry for each of {self.rank} axes, but got {len(per_axis)}")
        return list(per_axis[2:] if self.is_channels_first else per_axis[1:-1])

    def spatial_only(self, per_axis: Ints, what: str, neutral: int = 1) -> list[int]:
        spatial = self.spatial(per_axis)
        if per_axis[0] != neutral or per_axis[self.channel_axis] != neutral:
            raise Unsupported(f"{what} along the batch or the channels is not supported")
        if min(spatial) < neutral:
            raise InvalidModel(f"{what} must be {neutral} or more, but is {min(spatial)}")
        return spatial

    def window(
        self, kernel: Sequence[Size], strides: Ints, padding: str, dilations: Ints = (), explicit_paddings: Ints = ()
    ) -> SpatialWindow:
        """`kernel` has the spatial axes alone; the rest are TensorFlow's attributes."""
        pairs = explicit_paddings if padding == "EXPLICIT" else [0] * 2 * self.rank
        return SpatialWindow(
            kernel,
            self.spatial_only(strides, "a stride"),
            self.spatial_only(dilations or [1] * self.rank, "a dilation"),
            None if padding == "SAME" else [x for at in (0, 1) for x in self.spatial_only(pairs[at::2], "padding", 0)],
        )


@dataclass(frozen=True)
class SpatialWindow:
    """A window that slides over the spatial axes of channels-first data."""

    kernel: Sequence[Size]
    strides: Ints
    dilations: Ints
    fixed_pads: Ints | None  # all beginnings, then all ends; None for SAME

    @property
    def extents(self) -> list[Size]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    def pads(self, sizes: Sequence[Size]) -> list[Size]:
        if self.fixed_pads is not None:
            return list(self.fixed_pads)
        axes = zip(self.kernel, self.strides, self.dilations, sizes, strict=True)
        pairs = [windows.Window(k, stride, gap, auto_pad="SAME_UPPER").pads(size) for k, stride, gap, size in axes]
        return [pair[side] for side in (0, 1) for pair in pairs]

    def padding_attrs(self, b: Builder, x: Value) -> dict[str, Any] | None:
        """ONNX's attributes for the padding, if it has any that every runtime reads as TensorFlow does."""
        pads = self.pads(sizes_of(b, x)[2:])
        known = pads if all(isinstance(pad, int) for pad in pads) else b.vector(pads).ints()
        if known is not None:
            return {"pads": known}
        has_gaps = any(isinstance(k, Value) or k < s for k, s in zip(self.kernel, self.strides, strict=True))
        return None if has_gaps or max(self.dilations) > 1 else {"auto_pad": "SAME_UPPER"}

    def pad(self, b: Builder, x: Value, fill: float | None = None, mode: str = "constant") -> Value:
        pads, count = self.pads(sizes_of(b, x)[2:]), len(self.kernel)
        if all(pad == 0 for pad in pads):
            return x
        return b.Pad(x, [0, 0, *pads[:count], 0, 0, *pads[count:]], fill, mode=mode)

    def patches(self, b: Builder, x: Value, fill: float | None = None) -> Value:
        """Every window of `x`, as [batch, channels, *positions, *kernel]."""
        padded, count = self.pad(b, x, fill), len(self.kernel)
        for axis in reversed(range(count)):
            stop = size_of(b, padded, 2 + axis) - self.extents[axis] + 1
            starts = b.Range(0, at_least_zero(stop), self.strides[axis])
            taps = b.arange(self.kernel[axis]) * self.dilations[axis]
            padded = b.Gather(padded, b.Unsqueeze(starts, [1]) + taps, axis=2 + axis)
        return b.Transpose(padded, perm=[0, 1, *range(2, padded.rank, 2), *range(3, padded.rank, 2)])
