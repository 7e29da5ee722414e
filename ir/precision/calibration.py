"""Runs the float graph on samples, and keeps a summary whose size does not depend on their number."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphferry.ir.dtypes import FLOAT32, Array
from graphferry.ir.graph import Graph, Node
from graphferry.ir.ops.nn.windows import output_sizes, windows_of
from graphferry.ir.precision.grids import Observed
from graphferry.ir.precision.layers import Layer, editable
from graphferry.ir.progress import tracked
from graphferry.ir.value import Value

Feed = Mapping[str, Any]
Run = Callable[[Graph, Feed], Mapping[str, Any]]  # the IR has no runtime of its own

_KEPT_ELEMENTS = 1 << 16  # of a tensor, over all samples
_PATCHES = 2048  # of a layer's input, over all samples
_MOMENT_WORK = 1 << 30  # weights times the width of a block; large models get narrower blocks
_HEADROOM = 8  # standard errors
_WIDTHS = (32, 256)


class Moments(NamedTuple):
    """Of the numbers that a layer's columns multiply."""

    mean: Array  # [groups, columns]
    second: Array  # [groups, blocks, width, width], within blocks of columns
    patches: int  # that they were taken from

    def divided(self, factors: Array) -> "Moments":
        """`factors` has one for each channel."""
        by_column = np.repeat(factors, self.mean.size // len(factors)).reshape(self.mean.shape)
        spread = in_blocks(by_column, self.second.shape[-1], fill=1)
        return Moments(self.mean / by_column, self.second / (spread[..., None] * spread[..., None, :]), self.patches)


class Calibration(NamedTuple):
    spreads: dict[Value, Observed]
    moments: dict[Layer, Moments]


def in_blocks(columns: Array, width: int, fill: float = 0) -> Array:
    """The last axis as two."""
    if spare := -columns.shape[-1] % width:
        columns = np.concatenate([columns, np.full((*columns.shape[:-1], spare), fill, columns.dtype)], -1)
    return columns.reshape(*columns.shape[:-1], -1, width)


def calibrate(
    graph: Graph, axes: Mapping[Value, int | None], layers: Sequence[Layer], samples: Collection[Feed], run: Run
) -> Calibration:
    """`axes` has the values to watch, with their channel axes. The inputs of `layers` must be among them."""
    rng = np.random.default_rng(0)
    width = int(np.clip(_MOMENT_WORK // max(sum(layer.size for layer in layers), 1), *_WIDTHS))
    watches = {value: _TensorWatch(axis, len(samples), rng) for value, axis in axes.items()}
    patches = {layer: _PatchWatch(layer, width, len(samples), rng) for layer in layers}
    inputs = {value: str(value.name) for value in graph.inputs if value in axes}
    showing, names = _showing(graph, [value for value in axes if value not in inputs])
    for feed in tracked("Calibrating", samples):
        results = run(showing, feed) if names else {}
        seen = {value: results[name] for value, name in names.items()} | {x: feed[name] for x, name in inputs.items()}
        for value, watch in watches.items():
            seen[value] = watch.add(seen[value])
        for layer, patch in patches.items():
            patch.add(seen[layer.node.input(0)])
    return Calibration(
        {value: watch.spread() for value, watch in watches.items()},
        {layer: patch.moments() for layer, patch in patches.items() if patch.count},
    )


def _showing(graph: Graph, values: Iterable[Value]) -> tuple[Graph, dict[Value, str]]:
    copy, twins = editable(graph)
    copy.sink.inputs, copy.sink.outputs = [], []
    names = {value: f"watched {index}" for index, value in enumerate(values)}
    for value, name in names.items():
        assert value.producer is not None
        copy.add_output(twins[value.producer].outputs[value.producer.outputs.index(value)], name)
    return copy, names


class _Quota:
    """Spreads a number of draws evenly over the samples."""

    def __init__(self, samples: int) -> None:
        self._samples, self._turn = samples, 0

    def next(self, total: int) -> int:
        self._turn += 1
        return math.ceil(total * self._turn / self._samples) - math.ceil(total * (self._turn - 1) / self._samples)


def _places(count: int, wanted: int, rng: np.random.Generator) -> Array:
    return np.arange(count) if count <= wanted else rng.integers(0, count, wanted)


class _TensorWatch:
    def __init__(self, axis: int | None, samples: int, rng: np.random.Generator) -> None:
        self._axis, self._quota, self._rng = axis, _Quota(samples), rng
        self._low = self._high = np.zeros(1, FLOAT32)
        self._extremes, self._count = np.zeros((2, 2, 1)), 0  # sums of each sample's lows and highs, and of squares
        self._rows: list[Array] = []
        self._positions = 0

    def add(self, x: Array) -> Array:
        """Returns `x` without infinities and NaN, which no range can hold."""
        if not x.size:
            return x
        axis = self._axis
        cube = x.reshape(1, 1, -1) if axis is None else x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
        low, high = cube.min((0, 2)), cube.max((0, 2))
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            return self.add(np.nan_to_num(x, posinf=0, neginf=0))
        self._low, self._high = np.minimum(self._low, low), np.maximum(self._high, high)
        ends = np.array([low, high], float)
        self._extremes, self._count = self._extremes + np.array([ends, ends * ends]), self._count + 1
        before, channels, after = cube.shape
        self._positions += before * after
        if wanted := self._quota.next(max(_KEPT_ELEMENTS // channels, 32)):
            outer, inner = np.divmod(_places(before * after, wanted, self._rng), after)
            self._rows.append(cube[outer, :, inner])
        return x

    def spread(self) -> Observed:
        """A channel whose extremes vary from sample to sample is expected to reach further than it was seen to."""
        rows = np.concatenate(self._rows) if self._rows else np.zeros((1, len(self._low)), FLOAT32)
        mean, square = self._extremes / max(self._count, 1)
        below, above = _HEADROOM * np.sqrt(np.maximum(square - mean * mean, 0) / max(self._count, 1))
        low, high = np.maximum(self._low - below, self._low.min()), np.minimum(self._high + above, self._high.max())
        return Observed(low.astype(FLOAT32), high.astype(FLOAT32), rows, len(rows) / max(self._positions, len(rows)))


class _PatchWatch:
    def __init__(self, layer: Layer, widest: int, samples: int, rng: np.random.Generator) -> None:
        self._layer, self._quota, self._rng = layer, _Quota(samples), rng
        columns = layer.size // layer.shape[layer.axis]
        blocks = math.ceil(columns / widest)
        self._width = math.ceil(columns / blocks)
        self._sum = np.zeros((layer.groups, columns))
        self._products = np.zeros((layer.groups, blocks, self._width, self._width), FLOAT32)
        self._pending: list[Array] = []  # one large product is faster than many small ones
        self.count = 0

    def add(self, x: Array) -> None:
        # A filter of one channel has few columns, and needs few patches.
        wanted = self._quota.next(min(_PATCHES, 8 * self._width + 192))
        if not x.size or not wanted:
            return
        if self._layer.node.op == "Conv":
            rows = _patches(self._layer.node, x, self._layer.shape[2:], wanted, self._rng)
        else:
            rows = x.reshape(-1, x.shape[-1])
            rows = rows[_places(len(rows), wanted, self._rng)]
        self._pending.append(rows.reshape(len(rows), *self._sum.shape))
        self.count += len(rows)
        if sum(map(len, self._pending)) >= 4 * self._width:
            self._flush()

    def _flush(self) -> None:
        if self._pending:
            rows, self._pending = np.concatenate(self._pending), []
            self._sum += rows.sum(0)
            blocks = np.ascontiguousarray(in_blocks(rows, self._width).transpose(1, 2, 0, 3))
            self._products += blocks.swapaxes(2, 3) @ blocks

    def moments(self) -> Moments:
        self._flush()
        return Moments(self._sum / self.count, self._products / self.count, self.count)


def _patches(conv: Node, x: Array, kernel: Sequence[int], wanted: int, rng: np.random.Generator) -> Array:
    """`[patches, channels, taps]`: what the filters see at some places, padding included."""
    windows = windows_of(conv.attrs, kernel)
    grid = (len(x), *output_sizes(x.shape, windows))
    items, *places = np.unravel_index(_places(math.prod(grid), wanted, rng), grid)
    taps = np.indices(kernel).reshape(len(kernel), -1)
    flat, is_inside = np.zeros((1, 1), int), np.ones((1, 1), bool)
    for window, length, place, tap in zip(windows, x.shape[2:], places, taps, strict=True):
        at = place[:, None] * window.stride + tap * window.dilation - window.pads(length)[0]
        flat, is_inside = flat * length + at.clip(0, length - 1), is_inside & (at >= 0) & (at < length)
    picked = x.reshape(*x.shape[:2], -1)[items[:, None], :, flat]
    return np.asarray(picked * is_inside[..., None]).swapaxes(1, 2)
