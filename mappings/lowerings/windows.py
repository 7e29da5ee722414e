"""What convolutions and pools share. TensorFlow's CPU kernels take two or three spatial axes, channels last."""

from collections.abc import Sequence
from typing import NamedTuple

from graphferry.ir.builder import END, Builder
from graphferry.ir.dims import Dim
from graphferry.ir.ops.nn.windows import Size, Window, explicit_pads
from graphferry.ir.value import Value

Pairs = Sequence[tuple[Size, Size]]
MOST_SPATIAL_AXES = 3


class Sliding(NamedTuple):
    """The windows of a node as TensorFlow sees them: a single spatial axis gets one of size 1 before it."""

    windows: list[Window]
    pads: Pairs
    places: list[Dim]
    is_same: bool  # whether TensorFlow's SAME pads just so

    @classmethod
    def of(cls, b: Builder, x: Value, windows: list[Window], result: Value) -> "Sliding":
        axes = list(zip(windows, x.shape[2:], result.shape[2:], explicit_pads(b, x, windows), strict=True))
        pads = [_needed(*axis) for axis in axes]
        is_same = all(_is_same(*axis[:3], pair) for axis, pair in zip(axes, pads, strict=True))
        if len(windows) > 1:
            return cls(windows, pads, list(result.shape[2:]), is_same)
        return cls([Window(1, windows[0].stride), *windows], [(0, 0), *pads], [1, result.shape[2]], is_same)

    @property
    def is_padded(self) -> bool:
        return any(amount != 0 for pair in self.pads for amount in pair)

    def each(self, field: str) -> list[int]:
        """An attribute such as `strides`, which has an entry for the batch and the channels too."""
        return [1, *(getattr(window, field) for window in self.windows), 1]

    def padded(self, b: Builder, x: Value, fill: float = 0, *, allows_same: bool = True) -> tuple[Value, str]:
        """The input and the `padding` attribute for a TensorFlow op."""
        if self.is_padded and self.is_same and allows_same:
            return x, "SAME"
        return pad(b, x, self.pads, fill), "VALID"


def _needed(window: Window, length: Dim, places: Dim, pair: tuple[Size, Size]) -> tuple[Size, Size]:
    """`ceil_mode` gets padding that is enough for any length. A known length may need less."""
    if window.ceil_mode and isinstance(length, int) and isinstance(places, int):
        return pair[0], max((places - 1) * window.stride + window.span - length - pair[0], 0)
    return pair


def _is_same(window: Window, length: Dim, places: Dim, pair: tuple[Size, Size]) -> bool:
    same = Window(window.size, window.stride, window.dilation, auto_pad="SAME_UPPER")
    return window.auto_pad == "SAME_UPPER" or (same.places(length) == places and same.pads(length)[0] == pair[0])


def pad(b: Builder, x: Value, pairs: Pairs, fill: float = 0) -> Value:
    """Pad the spatial axes of a channels-last `x`. A negative amount crops."""
    amounts = [amount for side in zip((0, 0), *pairs, (0, 0), strict=True) for amount in side]
    if all(amount == 0 for amount in amounts):
        return x
    if all(isinstance(amount, int) and amount <= 0 for amount in amounts):
        return b.Slice(x, [-before for before in amounts[: x.rank]], [after or END for after in amounts[x.rank :]])
    return b.Pad(x, amounts, b.constant(fill, x.dtype) if fill else None)


def to_channels_last(b: Builder, x: Value) -> Value:
    y = b.move_axis(x, 1, -1)
    return b.Unsqueeze(y, [1]) if x.rank == 3 else y


def to_channels_first(b: Builder, y: Value, rank: int) -> Value:
    return b.move_axis(b.Squeeze(y, [1]) if rank == 3 else y, -1, 1)


def to_channels_last_weights(b: Builder, w: Value) -> Value:
    """`[a, b, *taps]` as `[*taps, b, a]`."""
    moved = b.Transpose(w, perm=[*range(2, w.rank), 1, 0])
    return b.Unsqueeze(moved, [0]) if w.rank == 3 else moved


def is_cropped_as_same(window: Window, crop: tuple[Size, Size]) -> bool:
    total = window.span - window.stride
    return bool(crop == ((total // 2, total - total // 2) if total >= 0 else (0, total)))
