"""The 256 values that a quantised activation can have, and how to choose them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphferry.ir.builder import Builder
from graphferry.ir.dtypes import FLOAT32, INT8, UINT8, Array, DType, lowest
from graphferry.ir.graph import Node
from graphferry.ir.passes.matching import scalar_of
from graphferry.ir.value import Value

STEPS = 255
_SHRINKINGS = np.linspace(1, 0.25, 31)
# Clipping hits the strongest responses, always in one direction, and unseen data reaches further than the samples do.
_CLIPPING_PENALTY = 32
_NARROWEST = 1e-12  # so that the product of two scales is still a normal float


class ByteGrid(NamedTuple):
    scale: float
    zero: int  # how many steps lie below zero

    @classmethod
    def over(cls, low: float, high: float) -> ByteGrid:
        low, high = min(low, 0), max(high, 0)
        scale = float(np.float32(max(high - low, _NARROWEST) / STEPS if high > low else 1 / STEPS))
        return cls(scale, round(-low / scale))

    @classmethod
    def of(cls, node: Node) -> ByteGrid | None:
        """That of a QuantizeLinear or a DequantizeLinear, if it is one of 8 bits for the whole tensor."""
        dtype = (node.output if node.op == "QuantizeLinear" else node.input(0)).dtype
        scale, zero = scalar_of(node.input(1)), scalar_of(node.input(2)) if node.optional_input(2) else 0
        is_grid = dtype in (INT8, UINT8) and scale is not None and zero is not None
        return cls(float(scale or 0), int((zero or 0) - lowest(dtype))) if is_grid else None

    def centred(self) -> ByteGrid:
        """One that reaches as far, with zero in the middle."""
        return ByteGrid(float(np.float32(self.scale * max(self.zero / 128, (STEPS - self.zero) / 127))), 128)

    def parameters(self, dtype: DType) -> tuple[Array, Array]:
        """The scale and the zero point."""
        return np.array(self.scale, FLOAT32), np.array(self.zero + lowest(dtype), dtype)

    def quantized(self, b: Builder, x: Value, dtype: DType) -> Value:
        if (content := x.constant()) is None:
            return b.QuantizeLinear(x, *self.parameters(dtype))
        levels = np.clip(np.rint(content / self.scale) + self.zero, 0, STEPS) + lowest(dtype)
        return b.constant(levels.astype(dtype), name=x.name)

    def dequantized(self, b: Builder, levels: Value) -> Value:
        return dequantized(b, levels, *self.parameters(levels.dtype))

    def simulated(self, b: Builder, x: Value) -> Value:
        """`x` on this grid, by float ops that no runtime takes for an invitation to use integer kernels."""
        return b.Clip(b.Round(x / self.scale), -self.zero, STEPS - self.zero) * self.scale


def dequantized(b: Builder, levels: Value, scale: Array, zero: Array | None, **attrs: int) -> Value:
    # With a name, a weight's zero points are its own. ONNX Runtime fails on shared ones when it makes them unsigned.
    name = "zero_point" if levels.is_literal else None
    parameters = [b.constant(scale), *([] if zero is None else [b.constant(zero, name=name)])]
    return b.emit("DequantizeLinear", [levels, *parameters], attrs)[0]


class Observed(NamedTuple):
    """What calibration saw of one tensor."""

    low: Array  # by channel
    high: Array
    rows: Array  # the channels at some positions
    share: float  # of all positions, that `rows` holds

    def divided(self, factors: Array) -> Observed:
        return Observed(self.low / factors, self.high / factors, self.rows / factors, self.share)

    def clipped(self, low: float, high: float) -> Observed:
        return Observed(self.low.clip(low, high), self.high.clip(low, high), self.rows.clip(low, high), self.share)

    @property
    def peak(self) -> float:
        return float(max(-self.low.min(), self.high.max(), 0))


def best_grid(spreads: Sequence[Observed]) -> ByteGrid:
    """For tensors that share a grid: the range at which rounding and clipping together cost least."""
    low, high = min(0, *(float(x.low.min()) for x in spreads)), max(0, *(float(x.high.max()) for x in spreads))
    lows, highs = low * _SHRINKINGS, high * _SHRINKINGS
    rounded = sum(np.count_nonzero(x.rows) / x.share for x in spreads)
    below = sum(_clipping(-x.low, -x.rows, x.share, -lows) for x in spreads)
    above = sum(_clipping(x.high, x.rows, x.share, highs) for x in spreads)
    steps = (highs - lows[:, None]) / STEPS
    costs = rounded * steps**2 / 12 + _CLIPPING_PENALTY * np.add.outer(below, above)
    at_low, at_high = np.unravel_index(costs.argmin(), costs.shape)
    return ByteGrid.over(float(lows[at_low]), float(highs[at_high]))


def _clipping(peaks: Array, rows: Array, share: float, limits: Array) -> Array:
    """The squared error beyond each limit. The rows may well have missed the peaks."""
    tail = rows[rows > limits[-1]]
    counts, edges = np.histogram(tail.astype(float), 256) if tail.size else (np.zeros(1), np.zeros(2))
    values = np.concatenate([(edges[1:] + edges[:-1]) / 2, peaks])
    return np.square(np.maximum(values - limits[:, None], 0)) @ np.concatenate([counts / share, np.ones(len(peaks))])
